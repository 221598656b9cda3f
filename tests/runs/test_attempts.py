"""Retries, fallbacks and budgets."""

import pytest

import acp_broker
from acp_broker import Broker, InvalidInput
from tests.support import STUB, until_status

ECHO = {"say": "{prompt}"}


def first_then(lab, first, second):
    """An agent that is `first` when it is first started, and `second` afterwards."""
    choose = 'if [ -e "$0" ]; then shift; else : > "$0"; fi; scenario=$1; shift $(($# - 4)); exec "$@" "$scenario"'
    scenarios = [str(lab.root / f"{name}.json") for name in (first, second)]
    return lab.profile("flaky", command=["sh", "-c", choose, str(lab.root / "started"), *scenarios, *STUB])


@pytest.mark.parametrize(("fault", "kind"), [({"crash": 1}, "crash"), ({"hang": True}, "stall")])
def test_a_retry_starts_afresh_with_the_progress_so_far(lab, fault, kind):
    agent = first_then(lab, lab.agent({"write": "a"}, fault), lab.agent(ECHO))
    run = acp_broker.delegate("The goal", agent=agent, retries=1, idle_timeout=0.3)
    assert (run.status, [attempt.error.kind for attempt in run.attempts]) == ("completed", [kind])
    assert all(part in run.summary for part in ("The goal", "Write a"))
    assert [change.path for change in run.changes] == ["a"]


def test_retries_run_out_and_do_not_cover_other_failures(lab):
    assert len(lab.delegate({"crash": 1}, retries=2).attempts) == 2
    assert lab.delegate({"fail": "Bad request"}, retries=2).attempts == []


@pytest.mark.parametrize("clash", [{"crash": 1, "stderr": "database is locked"}, {"fail": "token refresh failed"}])
def test_a_failure_before_the_prompt_is_retried_unasked(lab, clash):
    agent = first_then(lab, lab.agent(on_new_session=[clash]), lab.agent({"say": "Done."}))
    assert acp_broker.delegate("Go", agent=agent).status == "completed"


@pytest.mark.anyio
async def test_a_profile_caps_its_own_concurrency(lab):
    capped = lab.agent({"hang": True}, profile={"max_concurrent": 1, "access": "read"})
    async with Broker() as broker:
        first, second = [await broker.spawn("Go", agent=capped) for _ in range(2)]
        assert (await broker.delegate("Go", agent="stub")).status == "completed"
        assert (await second.status()).status == "queued"
        await first.cancel()
        await until_status(second, lambda run: run.status == "running")


def test_fallbacks_are_tried_in_turn_and_an_agent_out_of_quota_rests(lab):
    exhausted = lab.agent({"fail": "429 quota exceeded"}, models=["a", "big"])
    missing = lab.profile("missing", command=["no-such-agent"])
    working = lab.agent({"say": "On {model}."}, models=["b", "own"], profile={"model": "own"})
    run = acp_broker.delegate("Go", agent=exhausted, model="big", fallback=[missing, working])
    assert (run.status, run.agent, run.summary) == ("completed", working, "On own.")
    assert [(each.agent, each.error.kind) for each in run.attempts] == [(exhausted, "quota"), (missing, "launch")]
    assert acp_broker.delegate("Go", agent=exhausted, fallback=[working]).attempts == []
    assert acp_broker.delegate("Go", agent=exhausted).error.kind == "quota"


def test_a_refusal_does_not_fall_back(lab):
    assert lab.delegate("refusal", fallback=["stub"]).error.kind == "refusal"
    with pytest.raises(InvalidInput, match="fallback: there is no agent"):
        lab.delegate("refusal", fallback=["nobody"])


def test_the_call_past_the_budget_is_not_allowed(lab):
    writes = [{"write": name, "ask": True} for name in "abc"]
    run = lab.delegate(*writes, {"say": "Done."}, max_tool_calls=2)
    assert (run.status, run.error.kind) == ("incomplete", "budget")
    assert [change.path for change in run.changes] == ["a", "b"]
    assert lab.delegate(*writes, {"say": "Done."}, max_tool_calls=3).status == "completed"


def test_a_cost_budget(lab):
    run = lab.delegate({"usage": {}, "cost": 0.6}, {"hang": True}, max_cost_usd=0.5)
    assert (run.status, run.error.kind, run.usage.cost_usd) == ("incomplete", "budget", 0.6)
    assert "reported no cost" in lab.delegate({"say": "Done."}, max_cost_usd=0.5).error.message
    with pytest.raises(InvalidInput, match="codex reports no cost"):
        acp_broker.delegate("Go", agent="codex", max_cost_usd=1)


@pytest.mark.parametrize(
    ("fields", "steps"),
    [
        ({"timeout": 3}, []),
        ({"max_tool_calls": 1}, [{"tool": "Look"}]),
        ({"max_cost_usd": 1}, [{"usage": {}, "cost": 0.95}]),
    ],
)
def test_the_agent_is_told_to_wrap_up(lab, fields, steps):
    agent = lab.agent(*steps, {"wait_for_steer": True}, {"say": "{steer}"}, steering=True)
    run = acp_broker.delegate("Go", agent=agent, **fields)
    assert (run.status, run.steers) == ("completed", [])
    assert "wrap up" in run.summary
