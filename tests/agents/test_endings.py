"""However a run ends, it ends on time and leaves no process."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

import acp_broker
from acp_broker import Broker
from acp_broker.process import launch
from tests.support import ACP_BROKER, is_alive, until, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")


@pytest.mark.parametrize(
    ("fixture", "phase", "summary"),
    [
        ("crash_in_initialize", "initialize", None),
        ("crash_in_new_session", "session/new", None),
        ("crash_in_turn", "the turn", "Partial answer."),
    ],
)
def test_a_crash_fails_at_once_with_its_cause(lab, fixture, phase, summary):
    run = lab.delegate(fixture, timeout=20)
    assert (run.status, run.error.kind, run.summary) == ("failed", "crash", summary)
    assert f"exited with code 3 during {phase}" in run.error.message
    assert f"fatal: crashed during {phase}" in run.error.message
    assert len(lab.pids()) >= 2
    assert not lab.survivors()


@pytest.mark.parametrize("fixture", ["never_initializes", "ignores_every_stop"])
def test_a_stubborn_agent_is_gone_within_two_seconds_of_the_deadline(lab, fixture):
    run = lab.delegate(fixture, timeout=1)
    assert (run.status, run.error.kind) == ("timed_out", "timeout")
    assert 1 <= run.duration < 3
    assert not lab.survivors()


def test_startup_timeout(lab):
    lab.configure(limits={"startup_timeout": 0.3})
    run = lab.delegate("never_initializes")
    assert (run.status, run.error.kind) == ("failed", "launch")
    assert "initialize within startup_timeout" in run.error.message


@pytest.mark.anyio
async def test_cancel_escalates_and_returns_when_all_is_stopped(lab):
    agent = lab.agent("ignores_every_stop")
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent)
        await until((lab.workspace / "ready").exists)
        began = time.monotonic()
        run = await handle.cancel()
        assert time.monotonic() - began < 2
        assert not lab.survivors()
    assert (run.status, run.summary) == ("cancelled", "Partial answer.")
    assert [frame["method"] for frame in lab.received(agent)][-2:] == ["session/cancel", "session/close"]


@linux_only
@pytest.mark.parametrize(
    ("ending", "status"), [("answers", "completed"), ("crashes", "failed"), ("hangs", "timed_out")]
)
def test_no_descendant_survives_and_no_bystander_is_touched(lab, ending, status):
    bystander = lab.start("60", program=["sleep"])
    run = lab.delegate(f"leaves_children_and_{ending}", idle_timeout=1)
    assert run.status == status
    assert len(lab.pids()) == 5
    assert not lab.survivors()
    assert bystander.poll() is None


@linux_only
def test_the_keeper_signals_only_its_own_unreaped_children(lab):
    """Their ids cannot have been reused, which no check of a list of pids can promise."""
    from acp_broker.process.keeper import is_child

    child = lab.start("60", program=["sleep"])
    assert is_child(child.pid)
    assert not is_child(os.getppid())
    child.kill()
    child.wait()
    assert not is_child(child.pid)


@linux_only
@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGTERM, "interrupted"),
        (signal.SIGHUP, "interrupted"),
        (signal.SIGKILL, "interrupted"),
        (signal.SIGINT, "cancelled"),
    ],
)
@pytest.mark.parametrize("interface", ["run", "serve"])
def test_a_signal_to_the_broker(lab, interface, number, status):
    agent = lab.agent("leaves_children_and_hangs")
    if interface == "run":
        process = lab.start("run", "-a", agent, "Go")
    else:
        client = lab.serve()
        client.begin("delegate", goal="Go", agent=agent)
        process = client.process
    wait_until(lambda: any(b"Partial" in file.read_bytes() for file in lab.state.glob("runs/*/answer.txt")))
    process.send_signal(number)
    wait_until(lambda: not lab.survivors(), patience=2)
    process.wait()
    (run,) = wait_until(lambda: [run for run in lab.cli_json("ps") if run["status"] != "running"])
    assert (run["status"], run["summary"]) == (status, "Partial answer.")
    assert "pids" in [change["path"] for change in run["changes"]]


@linux_only
def test_the_parent_of_run_vanishes(lab):
    agent = lab.agent("leaves_children_and_hangs")
    parent = lab.start("-c", '"$@" >/dev/null 2>&1; true', "sh", *ACP_BROKER, "run", "-a", agent, "Go", program=["sh"])
    wait_until((lab.workspace / "ready").exists)
    (broker,) = psutil.Process(parent.pid).children()
    parent.kill()
    wait_until(lambda: not lab.survivors(), patience=2)
    wait_until(lambda: not is_alive(broker.pid))
    assert [(run["status"], run["summary"]) for run in lab.cli_json("ps")] == [("interrupted", "Partial answer.")]


@pytest.mark.anyio
async def test_a_killed_keeper_still_leaves_nothing(lab):
    agent = lab.agent({"leave_child": "double_fork"}, {"touch": "ready"}, {"hang": True}, pid_file="pids")
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent)
        await until((lab.workspace / "ready").exists)
        psutil.Process(lab.pids()[0]).parent().kill()
        run = await handle.wait()
    assert (run.status, run.error.kind) == ("failed", "crash")
    assert not lab.survivors()


def test_an_answer_without_an_end_is_a_stall(lab):
    run = lab.delegate("answers_and_stalls", idle_timeout=0.3)
    assert (run.status, run.error.kind, run.summary) == ("timed_out", "stall", "Done.")


def test_a_silent_build_is_left_alone_until_the_deadline(lab):
    run = lab.delegate("long_silent_build", idle_timeout=0.3, timeout=1.5)
    assert (run.status, run.error.kind) == ("timed_out", "timeout")
    assert "make all" in run.error.message


def test_a_denied_call_that_is_never_closed_does_not_stop_the_idle_timer(lab):
    run = lab.delegate("denied_call_left_open", access="read", idle_timeout=0.3, timeout=20)
    assert run.error.kind == "stall"


def test_a_missing_program(lab):
    run = acp_broker.delegate("Go", agent=lab.profile("gone", command=["no-such-agent"]))
    assert (run.status, run.error.kind) == ("failed", "launch")
    assert "no-such-agent" in run.error.message


def test_a_program_that_cannot_be_executed(lab):
    program = lab.root / "agent"
    program.write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    run = acp_broker.delegate("Go", agent=lab.profile("broken", command=[str(program)]))
    assert (run.status, run.error.kind) == ("failed", "launch")
    assert "No such file" in run.error.message


def test_another_protocol_version(lab):
    run = acp_broker.delegate("Go", agent=lab.agent({"say": "Hi"}, protocol_version=2))
    assert (run.status, run.error.kind) == ("failed", "protocol")


def test_without_a_subreaper_strays_are_found_by_their_marker(lab, monkeypatch):
    """As on macOS."""
    source = Path(launch.KEEPER).read_text()
    assert 'sys.platform != "linux"' in source
    keeper = lab.root / "keeper.py"
    keeper.write_text(source.replace('sys.platform != "linux"', "True"))
    monkeypatch.setattr(launch, "KEEPER", str(keeper))
    monkeypatch.setattr("acp_broker.process.strays.kill_strays", lambda _: pytest.fail("the keeper did not finish"))
    steps = [{"leave_child": how} for how in ("plain", "setsid", "double_fork")]
    run = acp_broker.delegate("Go", agent=lab.agent(*steps, {"say": "Done."}, pid_file="pids"))
    assert (run.status, len(lab.pids()), lab.survivors()) == ("completed", 4, [])
