"""Agents on the official SDKs, as peers that share no code with the broker."""

import sys
from pathlib import Path

import pytest

from acp_broker import Broker, delegate
from tests.interop.schema import conversation_in, official_schema
from tests.interop.tools import SDK, npm_file
from tests.support import until

HERE = Path(__file__).parent


@pytest.fixture(params=["python", "typescript"])
def agent(request, lab):
    if request.param == "python":
        command = [sys.executable, "-P", HERE / "python_agent.py"]
    else:
        command = [npm_file(".bin/node"), HERE / "typescript_agent.mjs", npm_file(SDK)]
    return lab.profile(request.param, command=list(map(str, command)))


def frames(run, sender):
    return [frame for side, frame in conversation_in(run.transcript) if side == sender]


def methods_sent(run):
    return [frame["method"] for frame in frames(run, "client") if "method" in frame]


def stop_reasons(run):
    return [reason for frame in frames(run, "agent") if (reason := frame.get("result", {}).get("stopReason"))]


def faults(run):
    """Those of the agent too, since a test with a wrong peer would show little."""
    schema, conversation = official_schema(), conversation_in(run.transcript)
    return schema.conversation_faults(conversation, "client") + schema.conversation_faults(conversation, "agent")


def test_text(agent):
    run = delegate("Greet", agent=agent)
    assert (run.status, run.summary) == ("completed", "Héllo, wörld 🌍")
    assert methods_sent(run) == ["initialize", "session/new", "session/set_title", "session/prompt", "session/close"]
    assert [frame for frame in frames(run, "agent") if "error" in frame] == []
    assert faults(run) == []


def test_tool_calls_with_one_allowed_and_one_denied(agent):
    run = delegate("WORK", agent=agent)
    assert (run.status, run.summary) == ("completed", "write: allow_once, push: reject_once")
    assert [(change.path, change.kind) for change in run.changes] == [("note.txt", "added")]
    assert [denial.title for denial in run.denied] == ["git push"]
    assert (run.tool_calls["search"], run.tool_calls["edit"]) == (1, 1)
    assert sum("result" in frame for frame in frames(run, "client")) == 2
    assert faults(run) == []


def test_a_method_that_the_broker_does_not_offer(agent):
    run = delegate("PEEK", agent=agent)
    assert run.summary == "error -32601"
    assert faults(run) == []


def test_cancel_at_timeout(agent, lab):
    # The deadline includes the SDK's start, which a busy machine can stretch past a short one.
    for timeout in (2, 8, 30):
        run = delegate("STALL", agent=agent, timeout=timeout)
        if (lab.workspace / "ready").exists():
            break
    assert run.status == "timed_out"
    assert methods_sent(run)[-3:] == ["session/prompt", "session/cancel", "session/close"]
    assert stop_reasons(run) == ["cancelled"]
    assert faults(run) == []


@pytest.mark.anyio
async def test_interrupt_steer(agent, lab):
    async with Broker() as broker:
        handle = await broker.spawn("STALL", agent=agent)
        await until((lab.workspace / "ready").exists)
        assert await handle.steer("STEERED", "interrupt") == "reprompted"
        run = await handle.wait()
    assert (run.status, run.summary) == ("completed", "Changed course.")
    assert stop_reasons(run) == ["cancelled", "end_turn"]
    assert faults(run) == []
