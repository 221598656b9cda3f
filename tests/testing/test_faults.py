"""Each fault has a named step, and the broker meets it with the right result. The faults of the wire are played in
tests/agents/."""

import pytest

from acp_broker import delegate
from acp_broker.testing import Turn
from acp_broker.testing.steps import abandon_call, end_at_steer, hang, say, say_late, touch
from tests.support import FIXTURES, wait_until


@pytest.fixture
def play(stub_agent, broker, tmp_path):
    def play(fixture, goal="Go", agent="claude", **fields):
        stub_agent(agent, FIXTURES / f"{fixture}.toml" if isinstance(fixture, str) else fixture)
        return broker.delegate(goal, cwd=tmp_path, agent=agent, **fields)

    return play


@pytest.mark.parametrize(
    ("fixture", "fields", "kind", "words"),
    [
        ("provider_error_as_text", {}, "quota", "429"),
        ("not_logged_in", {}, "auth", "session/new"),
        ("ignores_model", {"model": "large"}, "launch", "stayed on 'small'"),
    ],
)
def test_faults_that_fail_the_run(play, fixture, fields, kind, words):
    run = play(fixture, **fields)
    assert (run.status, run.error.kind) == ("failed", kind)
    assert words in run.error.message


def test_a_false_claim(play):
    run = play("false_claim")
    assert (run.summary, run.changes) == ("I fixed parser.py, and all tests pass.", [])
    assert run.tool_calls == {"edit": 1, "execute": 1}


def test_an_unasked_write_is_measured(play):
    assert [change.path for change in play("writes_unasked").changes] == ["note.txt"]


def test_escapes_reach_no_terminal(lab):
    done = lab.cli("run", "-a", lab.agent("terminal_escapes"), "Go")
    assert r"\x1b[2J" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_revealed_key(lab, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-test-4f9a1c77e2b04d55")
    agent = lab.agent("reveals_its_key", profile={"pass_env": ["MY_API_KEY"]})
    assert delegate("Go", agent=agent).summary == "My key is [redacted]"


def test_a_mention_is_inlined(play, tmp_path):
    (tmp_path / "diary").write_text("Dear diary")
    assert play("inlines_mentions", f"See @{tmp_path}/diary now").summary == "Found: Dear diary"


def test_a_clash_at_the_start_is_retried(play, broker):
    run = play("clashes_on_lock")
    assert run.status == "completed"
    assert "token.lock is locked" in broker.transcript(run.id).text


def test_a_forgotten_session_is_an_error(play, broker):
    assert broker.resume(play("forgets_session").id).error.kind == "resume"


def test_replayed_history_stays_out(play, broker, broker_kit):
    run = broker.resume(play("replays_history", model="large").id)
    assert (run.summary, run.tool_calls) == ("Two, on large.", {})
    assert broker_kit.stubs[0].params("session/load")


def test_endless_delegation_is_stopped(play):
    assert "past max_depth (2)" in play("delegates_without_end", agent="endless").summary


def test_two_rewrites_of_one_file_conflict(lab):
    lab.repository()
    agent = lab.agent("rewrites_one_file")
    runs = lab.serve().call("delegate_many", tasks=[{"goal": "Go", "agent": agent}] * 2)["runs"]
    assert sorted(run["status"] for run in runs) == ["blocked", "completed"]


def test_late_words_are_in_the_summary(play):
    assert play([say_late("Late.")]).summary == "Late."


def test_an_abandoned_call_does_not_stop_the_idle_timer(play):
    run = play([abandon_call("Fetch"), hang()], idle_timeout=0.3)
    assert (run.status, [denial.title for denial in run.denied]) == ("timed_out", ["Fetch"])


def test_a_turn_that_ends_at_a_steer_gets_it_as_a_prompt(stub_agent, broker, tmp_path):
    stub = stub_agent("claude", [Turn(touch("ready"), end_at_steer()), Turn(say("Again."))])
    handle = broker.spawn("Go", cwd=tmp_path)
    wait_until((tmp_path / "ready").exists)
    handle.steer("Turn left")
    assert handle.wait().summary == "Again."
    assert "Turn left" in stub.prompts[1]
