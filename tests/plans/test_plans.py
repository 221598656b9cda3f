import json
import signal

import pytest

from acp_broker import Broker, InvalidInput, Refused, load_plan
from acp_broker.broker.remote import call_broker
from tests.plans.support import diamond, statuses, write_plan, writers_in_turn, writes_until_killed
from tests.support import until, until_status, wait_until

pytestmark = pytest.mark.anyio


def test_a_task_gets_the_summaries_outputs_and_changes_of_those_before(lab):
    lab.repository()
    tasks = {
        "join": {"goal": "Join", "agent": lab.agent({"run": "cat a b > c"}, {"say": "{prompt}"}), "after": ["a", "b"]},
        "a": {"goal": "A", "agent": lab.agent({"write": "a", "text": "1"}, {"say": "Wrote the first."})},
        "b": {"goal": "B", "agent": lab.agent({"write": "b", "text": "2"}, {"say": "[7]"}), "output_schema": {}},
    }
    result = lab.cli_json("plan", "run", write_plan(lab, tasks))
    assert (list(result), list(result["runs"])) == (["id", "runs"], ["join", "a", "b"])
    assert all(part in result["runs"]["join"]["summary"] for part in ("Wrote the first.", "Its output: [7]"))
    assert all(run["workspace"]["merged"] for run in result["runs"].values())
    assert (lab.workspace / "c").read_text() == "12"
    assert lab.cli_json("plan", "status", result["id"][:4]) == result


async def test_a_task_starts_when_its_own_predecessors_end(lab):
    slow = lab.agent({"hang": True})
    tasks = {"slow": {"agent": slow}, "quick": {}, "next": {"after": ["quick"]}, "last": {"after": ["slow"]}}
    async with Broker() as broker:
        tasks = {name: {"goal": name, "agent": "stub", "access": "read", **task} for name, task in tasks.items()}
        plan = await broker.run_plan(tasks, wait=False)
        await broker.wait([plan.runs["next"].id])
        assert list(statuses((await broker.plan_status(plan.id)).runs).values()) == [
            "running",
            *["completed"] * 2,
            "queued",
        ]
        with pytest.raises(Refused, match="still running"):
            await broker.resume_plan(plan.id)
        assert list(statuses((await broker.cancel_plan(plan.id)).runs).values())[::3] == ["cancelled"] * 2


def test_a_failure_blocks_its_dependents_and_the_rest_go_on(lab):
    flaky = lab.agent({"run": f"test -e {lab.root}/mended || kill $PPID"}, {"say": "Done."})
    echo = lab.agent({"say": "{prompt}"})
    tasks = {
        "bad": {"goal": "Go", "agent": flaky},
        "child": {"goal": "Go", "agent": echo, "after": ["bad"]},
        "grandchild": {"goal": "Go", "agent": echo, "after": ["child"]},
        "tolerant": {"goal": "Go", "agent": echo, "after": ["bad"], "tolerate_failures": True},
    }
    result = lab.serve().call("run_plan", tasks=tasks)
    assert list(statuses(result["runs"]).values()) == ["failed", "blocked", "blocked", "completed"]
    assert "is failed" in result["runs"]["tolerant"]["summary"]
    assert (lab.cli("plan", "resume", result["id"]).returncode, len(lab.prompts(flaky))) == (1, 1)
    (lab.root / "mended").touch()
    assert lab.cli("plan", "resume", result["id"], "--retry-failed").returncode == 0
    assert len(lab.prompts(echo)) == 3


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"a": {"after": ["b"]}, "b": {"after": ["a"]}}, "cycle: a, b, a"),
        ({"a": {"after": ["a"]}}, "cycle"),
        ({"build": {}, "b": {"after": ["biuld"]}}, "tasks.b.after: there is no task 'biuld', did you mean 'build'"),
        ({"a": {"afer": []}}, "tasks.a.afer: unknown key, did you mean 'after'"),
        ({"a": {}, "b": {"cwd": "missing"}}, "tasks.b.cwd"),
        ({"a": {"workspace": "worktree"}, "b": {"after": ["a"]}}, "need its changes"),
        ({}, "at least 1"),
    ],
)
async def test_a_wrong_plan_is_refused_before_anything_starts(lab, tasks, message):
    lab.repository()
    async with Broker() as broker:
        with pytest.raises(InvalidInput, match=message):
            await broker.run_plan({name: {"goal": "Go", "agent": "stub", **task} for name, task in tasks.items()})
        assert (await broker.list()).runs == []


def test_files_as_people_save_them(tmp_path):
    (tmp_path / "a.toml").write_bytes('[tasks.a]\r\ngoal = """é\r\nb"""\r\ntimeout = "2m"\r\n'.encode("utf-8-sig"))
    (tmp_path / "a.JSON").write_text('{"tasks": {"a": {"goal": "é\\nb", "timeout": 120}}}', encoding="utf-16")
    assert load_plan(tmp_path / "a.toml") == load_plan(tmp_path / "a.JSON")
    (tmp_path / "twice.json").write_text('{"tasks": {"a": {"goal": "1"}, "a": {"goal": "2"}}}')
    with pytest.raises(InvalidInput, match="'a' is there twice"):
        load_plan(tmp_path / "twice.json")


@pytest.mark.parametrize("picked_up_by", ["resume", "workers"])
def test_a_diamond_survives_the_death_of_its_owner(lab, picked_up_by):
    lab.repository()
    tasks = diamond(lab)
    owner = lab.start("plan", "run", write_plan(lab, tasks))
    wait_until(
        lambda: len(list(lab.root.glob("*.ready"))) == 5 and len(lab.cli_json("ps", "--status", "completed")) == 6
    )
    owner.kill()
    (plan_id,) = {run["plan"] for run in lab.cli_json("ps")}
    wait_until(lambda: f"Nobody serves plan {plan_id}, which has 6 interrupted" in lab.cli("ps").stdout)
    next((lab.root / "history").iterdir()).unlink()
    (lab.root / "go").touch()
    if picked_up_by == "resume":
        assert lab.cli("plan", "resume", plan_id).returncode == 0
    else:
        workers = [lab.start("worker") for _ in range(3)]
        wait_until(lambda: set(statuses(lab.cli_json("plan", "status", plan_id)["runs"]).values()) == {"completed"})
        for worker in workers:
            worker.send_signal(signal.SIGINT)
        assert sum(worker.communicate()[1].count(b"Picked up") for worker in workers) == 1
    assert sorted(run["plan_task"] for run in lab.cli_json("ps", "--status", "completed")) == sorted(tasks)
    assert {name: (lab.workspace / name).read_text() for name in tasks} == {name: name for name in tasks}
    assert [len(lab.prompts(task["agent"])) for task in tasks.values()] == [1] * 6 + [2] * 5 + [1]
    assert ("Nobody" in lab.cli("ps").stdout, lab.git("branch", "--list", "acp-broker/*")) == (False, "")


async def test_work_that_had_passed_is_merged_and_not_done_again(lab):
    lab.repository()
    holder, agent = lab.agent({"hang": True}), lab.agent({"run": "echo once >> log"})
    async with Broker() as broker:
        await until_status(await broker.spawn("Hold", agent=holder), lambda run: run.status == "running")
        plan = await broker.run_plan({"a": {"goal": "Go", "agent": agent}}, wait=False)
        await until(lambda: any((run["activity"] or {}).get("tool") == "merging" for run in lab.cli_json("ps")))
    async with Broker() as broker:
        assert statuses((await broker.resume_plan(plan.id)).runs) == {"a": "completed"}
    assert ((lab.workspace / "log").read_text(), len(lab.prompts(agent))) == ("once\n", 1)


def test_a_detached_plan_is_cancelled_from_elsewhere(lab):
    tasks = {
        "a": {"goal": "Go", "agent": lab.agent({"hang": True})},
        "b": {"goal": "Go", "agent": "stub", "after": ["a"]},
    }
    plan_id = lab.cli("plan", "run", "--detach", write_plan(lab, tasks)).stdout.strip()
    result = json.loads(lab.cli("plan", "cancel", plan_id, "--json").stdout)
    assert statuses(result["runs"]) == {"a": "cancelled", "b": "cancelled"}


async def test_an_orchestrators_plan_keeps_to_max_children_as_it_goes(lab):
    lab.configure(limits={"max_children": 1})
    parent, child = lab.agent({"hang": True}), lab.agent("waits_for_gate")
    async with Broker() as broker:
        handle = await broker.spawn("Lead", agent=parent, role="orchestrator")
        door = lab.state / "runs" / handle.id / "door" / "socket"
        await until(door.exists)
        tasks = {name: {"goal": "Go", "agent": child} for name in "abc"}
        plan = await call_broker(door, "run_plan", {"tasks": tasks, "wait": False})
        await until((lab.workspace / "ready").exists)
        assert list(statuses((await broker.plan_status(plan["id"])).runs).values()) == ["running", "queued", "queued"]
        (lab.workspace / "go").touch()
        runs = await broker.wait([run["id"] for run in plan["runs"].values()])
    assert {(run.status, run.parent) for run in runs} == {("completed", handle.id)}


def test_a_task_is_steered_by_its_name(lab):
    agent = lab.agent({"touch": "ready"}, {"wait_for_steer": True}, {"say": "Heard: {steer}"}, steering=True)
    owner = lab.start("plan", "run", "--json", write_plan(lab, {"port": {"goal": "Go", "agent": agent}}))
    wait_until((lab.workspace / "ready").exists)
    plan_id = lab.cli_json("ps")[0]["plan"]
    assert lab.cli("plan", "steer", plan_id, "port", "Keep the names").stdout == "injected\n"
    assert "Keep the names" in json.loads(owner.communicate()[0])["runs"]["port"]["summary"]


async def test_a_retry_starts_only_when_the_stalled_tree_is_gone(lab):
    stubborn = dict.fromkeys(("ignore_cancel", "ignore_eof", "ignore_sigterm"), True)
    agent = lab.agent(*writes_until_killed(lab), {"say": "Done."}, **stubborn)
    async with Broker() as broker:
        plan = await broker.run_plan({"a": {"goal": "Go", "agent": agent, "retries": 1, "idle_timeout": 0.5}})
    assert [attempt.error.kind for attempt in plan.runs["a"].attempts] == ["stall"]
    assert len(writers_in_turn(lab)) == 2
