"""Reaching a run from any process."""

import json

import jsonschema
import psutil
import pytest

from acp_broker import Broker, InvalidInput, Refused
from acp_broker.broker.operations import OPERATIONS
from tests.support import is_alive, wait_until

pytestmark = pytest.mark.anyio


def test_a_detached_run_is_driven_from_other_processes(lab, monkeypatch):
    monkeypatch.setenv("ACP_BROKER_HOME", str(lab.root / ("a long name " * 12)))
    steps = [
        {"touch": "ready"},
        {"wait_for_steer": True},
        {"run": "truncate -s0 made", "ask": True},
        {"say": "{steer}"},
    ]
    agent = lab.agent(*steps, {"hang": True}, steering=True, pid_file="pids")
    run_id = lab.cli("run", "-a", agent, "--detach", "--ask", "--label", "batch", "--timeout", "1h", "Go").stdout[:-1]
    follower = lab.start("logs", "-f", run_id)
    wait_until((lab.workspace / "ready").exists)
    owner = psutil.Process(lab.pids()[0]).parent().ppid()
    assert lab.cli("wait", run_id, "--timeout", "0").returncode == 75
    assert lab.cli_json("extend", run_id, "2h")["activity"]["seconds_left"] > 10_000
    assert lab.cli("steer", run_id, "Use tabs").stdout == "injected\n"
    assert "truncate -s0 made" in lab.cli("wait", run_id).stdout
    assert "did you mean 'allow'" in lab.cli("answer", run_id, "alow").stderr
    assert lab.cli_json("answer", run_id, "allow")["status"] == "running"
    assert any(b"message" in line for line in follower.stdout)
    assert "made" in lab.cli("diff", run_id).stdout
    assert lab.cli_json("cancel", run_id)["status"] == "cancelled"
    assert not lab.survivors()
    assert (lab.cli("wait", run_id).returncode, follower.wait()) == (130, 0)
    assert [run["id"] for run in lab.cli_json("ps", "--label", "batch")] == [run_id]
    assert lab.cli_json("ps", "--label", "other") == []
    assert lab.cli("steer", run_id, "Too late").returncode == 1
    wait_until(lambda: not is_alive(owner))


def test_a_detached_run_outlives_serve_and_is_announced_while_that_lasts(lab):
    agent = lab.agent("waits_for_gate")
    client = lab.serve()
    quick = client.call("spawn", goal="Go", agent="stub", detach=True)
    assert client.notification("run/finished")["id"] == quick["id"]
    assert "did you mean 'stub'" in client.error("spawn", goal="Go", agent="stab", detach=True)["message"]
    slow = client.call("spawn", goal="Go", agent=agent, detach=True)
    client.process.stdin.close()
    client.process.wait()
    (lab.workspace / "go").touch()
    assert lab.cli("wait", slow["id"]).returncode == 0


async def test_a_key_gives_the_same_run_in_any_broker(lab):
    agent = lab.agent({"say": "Done."})
    racers = [lab.start("run", "-a", agent, "--key", "k", "--json", "Go") for _ in range(3)]
    (run_id,) = {json.loads(racer.communicate()[0])["id"] for racer in racers}
    async with Broker() as broker:
        assert (await broker.delegate("Go", agent=agent, key="k")).id == run_id
        with pytest.raises(InvalidInput, match=f"key: .*another task.*{run_id}"):
            await broker.delegate("Something else", agent=agent, key="k")
    assert len(lab.prompts(agent)) == 1


async def test_extend_moves_the_deadline(lab):
    agent = lab.agent({"sleep": 1.5}, {"say": "Done."})
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent, timeout=1)
        await handle.extend("30s")
        assert (await handle.wait()).status == "completed"
        with pytest.raises(Refused, match="resume"):
            await handle.extend(1)


async def test_a_transcript_in_pages(lab):
    agent = lab.agent(*({"tool": f"Step {number}."} for number in range(50)), {"say": "Done."})
    async with Broker() as broker:
        run = await broker.delegate("Go", agent=agent)
        pages, cursor = [], 0
        while cursor is not None:
            page = await broker.transcript(run.id, cursor=cursor, limit=500)
            pages.append(page.text)
            cursor = page.next_cursor
        assert len(pages) > 3
        assert "".join(pages) == (await broker.transcript(run.id)).text


def test_a_ceiling_on_serve(lab):
    agent = lab.agent({"say": "{prompt}"})
    lab.configure(defaults={"access": "full", "allow_commands": ["rm *"]})
    client = lab.serve("--access", "edit", "--allow-command", "pytest *", "--root", lab.workspace)
    (lab.workspace / "link").symlink_to(lab.root)
    for fields in (
        {"access": "full"},
        {"allow_commands": ["*"]},
        {"cwd": "link"},
        {"files": ["../config.toml"]},
        {"allow_hosts": ["*"]},
        {"setup": "curl x"},
    ):
        error = client.error("delegate", goal="Go", agent=agent, **fields)
        assert (error["code"], error["message"].split(":")[0]) == (-32001, *fields)
    brief = client.call("delegate", goal="Go", agent=agent)["summary"]
    assert "full access" not in brief
    assert "rm *" not in brief
    assert client.call("delegate", goal="Go", agent=agent, allow_commands=["pytest -q"])["status"] == "completed"


def test_discover_describes_every_method(lab):
    client = lab.serve()
    document = client.call("rpc.discover")
    methods = {method["name"]: method for method in document["methods"]}
    assert methods.keys() == OPERATIONS.keys()
    assert [param["name"] for param in methods["delegate"]["params"] if param["required"]] == ["goal"]
    schema = {**methods["delegate"]["result"]["schema"], "components": document["components"]}
    run = client.call("delegate", goal="Go", agent="stub")
    jsonschema.validate(run, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**run, "status": "odd"}, schema)
