"""Orchestrators. Their tools are MCP calls on the run's door, so these stubs knock on it directly."""

import json
import shlex
import sys

import anyio
import pytest

from acp_broker import Broker, Refused
from acp_broker.broker.remote import call_broker
from tests.support import ACP_BROKER, until, until_status

pytestmark = pytest.mark.anyio

ECHO = {"steps": [{"say": "{prompt}"}]}


def lead(lab, *steps):
    """An agent that plays these steps, and ends its first turn once `go` exists."""
    first = [*steps, {"touch": str(lab.root / "ready")}, {"wait_for_file": str(lab.root / "go")}, {"say": "Delegated."}]
    return lab.agent(turns=[{"steps": first}, ECHO])


async def door_of(lab, handle):
    door = lab.state / "runs" / handle.id / "door" / "socket"
    await until(lambda: door.exists() and (lab.root / "ready").exists())

    async def call(method, /, **params):
        return await call_broker(door, method, params)

    return call


async def test_a_child_starts_from_its_parents_work_and_its_result_prompts_the_parent(lab):
    lab.repository()
    usage = {"usage": {"input": 5}, "cost": 1}
    parent = lead(lab, {"write": "draft", "text": "x\n"})
    child = lab.agent({"wait_for_file": str(lab.root / "finish")}, {"run": "cp draft copy"}, {"say": "Copied."}, usage)
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator", idle_timeout=5)
        call = await door_of(lab, handle)
        spawned = await call("spawn", goal="Copy it", agent=child)
        (lab.root / "go").touch()
        await until_status(handle, lambda run: run.activity.tool == "waiting for its children")
        (lab.root / "finish").touch()
        run = await handle.wait()
    assert (spawned["parent"], spawned["depth"]) == (run.id, 2)
    assert all(part in run.summary for part in (spawned["id"], "completed", "Copied."))
    assert [change.path for change in run.changes] == ["copy", "draft"]


async def test_a_result_that_the_parent_has_seen_does_not_prompt_it_and_usage_adds_up(lab):
    parent = lead(lab, {"usage": {"input": 2}, "cost": 0.5})
    child = lab.agent({"say": "Hi"}, {"usage": {"input": 5}, "cost": 1})
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator")
        call = await door_of(lab, handle)
        await call("delegate_many", tasks=[{"goal": "Go", "agent": child}] * 2)
        (lab.root / "go").touch()
        run = await handle.wait()
    assert (run.summary, run.usage.cost_usd) == ("Delegated.", 0.5)
    assert (run.tree_usage.input_tokens, run.tree_usage.cost_usd) == (12, 2.5)


async def test_rights_only_narrow(lab):
    lab.configure(mcp_servers={"db": {"command": ["db"]}}, limits={"max_children": 2})
    parent, hanging = lead(lab), lab.agent({"hang": True})
    asking = lab.agent({"run": "pytest -q", "ask": True}, {"run": "rm -r x", "ask": True})
    async with Broker() as broker:
        stranger = await broker.spawn("Go", agent=hanging, access="read")
        bounds = {"access": "read", "allow_commands": ["pytest *"], "timeout": 100}
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator", **bounds)
        call = await door_of(lab, handle)
        for fields, message in [
            ({"access": "edit"}, "access"),
            ({"allow_commands": ["rm *"]}, "allow_commands"),
            ({"mcp_servers": ["db"]}, "mcp_servers"),
            ({"cwd": ".."}, "outside"),
            ({"setup": "rm -r x"}, "setup"),
            ({"allow_hosts": ["example.com"]}, "allow_hosts"),
            ({"allow_paths": [".."]}, "allow_paths"),
            ({"role": "orchestrator"}, "max_depth"),
            ({"detach": True}, "outlive"),
        ]:
            with pytest.raises(Refused, match=message):
                await call("spawn", goal="Go", agent=hanging, **fields)
        for other in (stranger.id, handle.id):
            for method, params in [("status", {}), ("cancel", {}), ("steer", {"text": "x"}), ("transcript", {})]:
                with pytest.raises(ValueError, match="no run has the id"):
                    await call(method, id=other, **params)
        child = await call("spawn", goal="Go", agent=asking, ask=True, allow_commands=[], timeout=1000)
        assert [run["id"] for run in (await call("list"))["runs"]] == [child["id"]]
        await call("wait", ids=[child["id"]])
        assert (await call("extend", id=child["id"], duration=500))["activity"]["seconds_left"] <= 100
        await call("answer", id=child["id"], reply="allow")
        await call("wait", ids=[child["id"]])
        with pytest.raises(Refused, match="more than the caller may allow"):
            await call("answer", id=child["id"], reply="allow")
        await call("spawn", goal="Go", agent=hanging)
        with pytest.raises(Refused, match="max_children"):
            await call("spawn", goal="Go", agent=hanging)


@pytest.mark.parametrize("ending", ["cancelled", "timed_out"])
async def test_an_ending_cascades(lab, ending):
    parent, child = lead(lab), lab.agent({"touch": "started"}, {"hang": True}, pid_file="pids")
    async with Broker() as broker:
        handle = await broker.spawn(
            "Lead", agent=parent, role="orchestrator", timeout=3 if ending == "timed_out" else 60
        )
        spawned = await (await door_of(lab, handle))("spawn", goal="Go", agent=child)
        await until((lab.workspace / "started").exists)
        run = await (handle.cancel() if ending == "cancelled" else handle.wait())
        assert (run.status, (await broker.status(spawned["id"])).status, lab.survivors()) == (ending, ending, [])


async def test_eight_orchestrators_with_children_do_not_deadlock(lab):
    parent = lead(lab)
    async with Broker() as broker:
        handles = [await broker.spawn("Lead", agent=parent, role="orchestrator", access="read") for _ in range(8)]
        with anyio.fail_after(50):
            for call in [await door_of(lab, handle) for handle in handles]:
                await call("spawn_many", tasks=[{"goal": "Go", "agent": "stub"}] * 2)
            (lab.root / "go").touch()
            await broker.wait([handle.id for handle in handles])
        assert [run.status for run in (await broker.list()).runs] == ["completed"] * 24


def own_broker(lab, *arguments):
    """A step that starts a broker with no environment but what finds the config, as Codex starts an MCP server."""
    settings = [f"ACP_BROKER_CONFIG={lab.config_file}", f"ACP_BROKER_HOME={lab.root / 'inner'}"]
    return {"run": shlex.join(["env", "-i", *settings, *ACP_BROKER, *arguments]) + " 2>&1"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
def test_a_broker_inside_a_run_takes_its_depth_and_rights(lab):
    lab.profile("endless", extends=lab.agent(own_broker(lab, "run", "-a", "endless", "Go"), {"say": "{output}"}))
    assert "past max_depth (2)" in lab.cli("run", "-a", "endless", "Go").stdout
    widening = own_broker(lab, "run", "-a", "stub", "--access", "full", "Go")
    assert "more than the caller has" in lab.delegate(widening, {"say": "{output}"}).summary


def test_a_command_inside_a_run_sees_no_stranger(lab):
    lab.delegate({"say": "A stranger."})
    run = lab.delegate({"run": shlex.join([*ACP_BROKER, "ps", "--json"])}, {"say": "{output}"})
    assert json.loads(run.summary) == []


async def test_a_capped_agent_in_the_queue_does_not_keep_a_child_out(lab):
    lab.configure(limits={"max_concurrent": 1})
    parent, capped = lead(lab), lab.agent({"say": "Done."}, profile={"max_concurrent": 1, "access": "read"})
    async with Broker() as broker:
        call = await door_of(lab, await broker.spawn("Lead", agent=parent, role="orchestrator"))
        await broker.spawn("Go", agent=capped)
        with anyio.fail_after(30):
            assert (await call("delegate", goal="Go", agent=capped))["status"] == "completed"


async def test_a_childs_question_stops_its_parents_clock(lab):
    parent, asking = lead(lab), lab.agent({"run": "x", "ask": True})
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator", ask=True)
        call = await door_of(lab, handle)
        await call("wait", ids=[(await call("spawn", goal="Go", agent=asking))["id"]])
        before = (await handle.status()).activity
        after = (await until_status(handle, lambda run: run.activity.idle_seconds > before.idle_seconds + 0.3)).activity
    assert after.seconds_left == pytest.approx(before.seconds_left, abs=0.11)


async def test_a_childs_unmerged_work_outlasts_its_parents_worktree(lab):
    lab.repository()
    parent, child = lead(lab), lab.agent({"write": "work"})
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator", workspace="worktree")
        run = await (await door_of(lab, handle))("delegate", goal="Go", agent=child, workspace="worktree")
        await handle.cancel()
        await broker.apply(run["id"])
    assert lab.git("status", "--short") == "?? work\n"


def test_a_broker_in_verify_is_a_child_of_the_run(lab):
    lab.repository()
    verify = shlex.join([*ACP_BROKER, "run", "-a", lab.agent({"write": "inner"}), "Go"])
    run = lab.delegate({"say": "Done."}, verify=verify, allow_commands=[verify], timeout=30)
    assert (run.status, lab.cli_json("ps")[0]["parent"]) == ("completed", run.id)
