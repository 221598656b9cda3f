"""The Python API, the queue and the store."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest

import acp_broker
from acp_broker import Broker, InvalidInput, Refused, StorageError, Task, UnknownRun
from tests.support import until, until_status, wait_until

pytestmark = pytest.mark.anyio


async def test_events_tell_the_whole_run_even_afterwards(lab):
    agent = lab.agent({"plan": ["Look", "Fix"], "done": 1}, {"tool": "Read a"}, {"say": "Done."})
    async with Broker() as broker:
        handle = await broker.spawn(Task(goal="Go", agent=agent))
        events = [event async for event in handle.events()]
        assert events == [event async for event in handle.events()]
    assert [event.type for event in events] == ["status", "prompt", "plan", "tool", "message", "status"]
    assert [event.text for event in events[2:]] == ["1/2 Fix", "Read a", "Done.", "completed"]


async def test_every_ending_frees_its_slot_exactly_once(lab):
    lab.configure(limits={"max_concurrent": 2})
    endings = {
        lab.agent({"say": "Done."}): "completed",
        lab.agent("max_tokens"): "incomplete",
        lab.agent({"run": "x", "ask": True}): "blocked",
        lab.agent({"crash": 1}): "failed",
        lab.profile("gone", command=["no-such-agent"]): "failed",
        lab.agent({"hang": True}, profile={"idle_timeout": 0.1}): "timed_out",
    }
    gate = lab.agent({"wait_for_file": "go"}, {"say": "Done."})
    async with Broker() as broker:
        runs = await broker.delegate_many([{"goal": "Go", "agent": agent, "access": "read"} for agent in endings])
        assert [run.status for run in runs] == list(endings.values())
        running, _, _, queued, _ = handles = [await broker.spawn("Go", agent=gate, access="read") for _ in range(5)]
        assert (await queued.cancel()).duration is None
        await running.cancel()
        await until_status(handles[2], lambda run: run.status == "running")
        statuses = [(await handle.status()).status for handle in handles]
        assert statuses == ["cancelled", "running", "running", "cancelled", "queued"]
        (lab.workspace / "go").touch()
        assert (await handles[-1].wait()).status == "completed"


async def test_time_in_the_queue_does_not_count(lab):
    lab.configure(limits={"max_concurrent": 1})
    slow, quick = lab.agent({"hang": True}), lab.agent({"say": "Done."})
    async with Broker() as broker:
        tasks = [{"goal": "Go", "agent": slow, "timeout": 1.5}, {"goal": "Go", "agent": quick, "timeout": 1.2}]
        assert [run.status for run in await broker.delegate_many(tasks)] == ["timed_out", "completed"]


async def test_a_full_queue_or_a_wrong_task_refuses_the_whole_batch(lab):
    lab.configure(limits={"max_concurrent": 1, "max_queued": 1})
    good = {"goal": "Go", "agent": "stub"}
    async with Broker() as broker:
        with pytest.raises(Refused, match="max_queued"):
            await broker.delegate_many([good] * 3)
        with pytest.raises(InvalidInput, match=r"tasks\[1\].agent: .*did you mean 'claude'"):
            await broker.delegate_many([good, {"goal": "Go", "agent": "cluade"}])
        assert (await broker.list()).runs == []


@pytest.mark.parametrize("in_git", [True, False])
async def test_writers_to_one_folder_take_turns_across_brokers_and_readers_do_not(lab, in_git):
    if in_git:
        lab.repository()
    (lab.workspace / "sub").mkdir()
    first, second = lab.agent("waits_for_gate"), lab.agent({"write": "b"})
    async with Broker() as one, Broker() as other:
        holder = await one.spawn("Go", agent=first, **IN_PLACE)
        await until((lab.workspace / "ready").exists)
        waiter = await other.spawn("Go", agent=second, cwd="sub", **IN_PLACE)
        assert (await other.delegate("Go", agent="stub", access="read")).status == "completed"
        assert (await waiter.status()).status == "queued"
        (lab.workspace / "go").touch()
        assert [change.path for change in (await waiter.wait()).changes] == ["b"]
        assert [change.path for change in (await holder.wait()).changes] == ["go", "ready"]


IN_PLACE = {"workspace": "in_place"}


async def test_wait_for_any_and_with_a_timeout(lab):
    slow = lab.agent({"hang": True})
    async with Broker() as broker:
        ids = [(await broker.spawn("Go", agent=agent, access="read")).id for agent in (slow, "stub")]
        assert [run.status for run in await broker.wait(ids, "any")] == ["running", "completed"]
        assert [run.status for run in await broker.wait(ids, timeout=0.01)] == ["running", "completed"]


async def test_leaving_the_block_stops_its_runs(lab):
    agent = lab.agent({"touch": "ready"}, {"hang": True}, pid_file="pids")

    async def leave_by_error():
        async with Broker() as broker:
            await broker.spawn("Go", agent=agent)
            await until((lab.workspace / "ready").exists)
            raise KeyError("the caller's own error")

    with pytest.raises(KeyError):
        await leave_by_error()
    assert not lab.survivors()
    assert lab.cli_json("ps")[0]["status"] == "interrupted"


async def test_cancelling_delegate_cancels_its_run(lab):
    agent = lab.agent({"touch": "ready"}, {"hang": True})
    async with Broker() as broker:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(broker.delegate, Task(goal="Go", agent=agent))
            await until((lab.workspace / "ready").exists)
            tasks.cancel_scope.cancel()
        (run,) = (await broker.list()).runs
        assert (await broker.wait([run.id]))[0].status == "cancelled"


async def test_the_blocking_call_works_inside_a_loop_and_from_threads(lab):
    assert acp_broker.delegate("Go", agent="stub").status == "completed"
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda goal: acp_broker.delegate(goal, agent="stub"), "abc"))
    assert [(run.goal, run.status) for run in runs] == [(goal, "completed") for goal in "abc"]


async def test_ids_by_prefix_and_lists_in_pages(lab):
    agent = lab.profile("gone", command=["no-such-agent"])
    async with Broker() as broker:
        runs = await broker.delegate_many([{"goal": "Go", "agent": agent, "access": "read"}] * 17)
        assert await broker.status(runs[0].id[:7]) == runs[0]
        initials = [run.id[0] for run in runs]
        with pytest.raises(UnknownRun, match="several"):
            await broker.status(max(initials, key=initials.count))
        with pytest.raises(UnknownRun, match="no run"):
            await broker.status("%")
        first = await broker.list(limit=10)
        second = await broker.list(limit=10, cursor=first.next_cursor)
        assert (first.runs + second.runs, second.next_cursor) == (runs[::-1], None)
        assert (await broker.list(status="live")).runs == []


def test_several_brokers_make_and_share_one_store(lab):
    processes = [lab.start("run", "-a", "stub", "--access", "read", f"Goal {number}") for number in range(6)]
    assert [process.wait() for process in processes] == [0] * 6
    assert sorted(run["goal"] for run in lab.cli_json("ps")) == [f"Goal {number}" for number in range(6)]
    assert {path.stat().st_mode & 0o077 for path in (lab.state, lab.state / "runs.db", lab.state / "runs")} == {0}


def test_another_process_sees_a_live_run(lab):
    lab.start("run", "-a", lab.agent("long_silent_build"), "Go")
    (run,) = wait_until(lambda: [run for run in lab.cli_json("ps") if (run["activity"] or {}).get("tool")])
    assert (run["status"], run["activity"]["tool"]) == ("running", "make all")


def test_a_store_from_a_newer_release_is_left_alone(lab):
    lab.cli("ps")
    with closing(sqlite3.connect(lab.state / "runs.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="newer"):
        acp_broker.delegate("Go", agent="stub")


def test_importing_the_package_loads_nothing_heavy():
    check = "import acp_broker, sys; assert not {'pydantic', 'anyio'} & set(sys.modules); acp_broker.Broker"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
