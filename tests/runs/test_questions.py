import pexpect
import pytest

from acp_broker import Broker, InvalidInput, Refused
from tests.support import ACP_BROKER, wait_until

pytestmark = pytest.mark.anyio

TOUCH = {"run": "truncate -s0 made", "ask": True}


async def test_each_reply_to_a_permission(lab):
    agent = lab.agent(TOUCH, TOUCH, TOUCH, TOUCH, {"say": "Done."})
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent, ask=True)
        run = await handle.wait()
        assert (run.status, run.question.kind, run.question.detail) == ("waiting", "permission", "truncate -s0 made")
        with pytest.raises(InvalidInput, match="did you mean 'allow'"):
            await handle.answer("alow")
        assert (await handle.answer("deny")).status == "running"
        await handle.wait()
        with pytest.raises(Refused, match="no longer open"):
            await handle.answer("allow", run.question.id)
        assert not (lab.workspace / "made").exists()
        await handle.answer("allow")
        await handle.wait()
        await handle.answer("allow_for_run")
        run = await handle.wait()
    assert (run.status, run.question, [denial.reason for denial in run.denied]) == (
        "completed",
        None,
        ["the parent said no"],
    )
    chosen = [frame["result"]["outcome"]["optionId"] for frame in lab.received(agent) if "result" in frame]
    assert chosen == ["reject", "allow", "allow", "allow"]


def test_nobody_answering_is_a_denial_and_the_wait_is_off_the_clocks(lab):
    lab.configure(limits={"question_timeout": 2})
    run = lab.delegate(TOUCH, {"say": "Done."}, ask=True, timeout=1.8, idle_timeout=1)
    assert (run.status, run.denied[0].reason, run.changes) == ("completed", "the question got no answer", [])


async def test_the_agents_own_question(lab):
    question = {"question": "Which one?", "choices": ["red", "blue"], "answered": [{"say": "{answer}"}]}
    agent = lab.agent({**question, "declined": [{"say": "Declined."}]})
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent, ask=True)
        asked = (await handle.wait()).question
        assert (asked.kind, asked.text, asked.choices) == ("question", "Which one?", ["red", "blue"])
        with pytest.raises(InvalidInput, match="green"):
            await handle.answer("green")
        await handle.answer("blue")
        assert (await handle.wait()).summary == "blue"
        assert (await broker.delegate("Go", agent=agent)).summary == "Declined."


@pytest.mark.parametrize("mode", ["auto", "interrupt"])
async def test_a_steer_settles_an_open_request_and_still_arrives(lab, mode):
    lab.configure(defaults={"ask": True})
    agent = lab.agent("request_open_at_steer_or_cancel")
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent)
        await handle.wait()
        assert await handle.steer("Use tabs", mode) != "undelivered"
        run = await handle.wait()
    assert (run.status, run.changes) == ("completed", [])
    assert "Use tabs" in run.summary


async def test_a_cancel_settles_an_open_request(lab):
    agent = lab.agent(TOUCH, cancel_waits_for_answer=True)
    async with Broker() as broker:
        handle = await broker.spawn("Go", agent=agent, ask=True)
        await handle.wait()
        run = await handle.cancel()
    answer, cancel = lab.received(agent)[3:5]
    assert (answer["result"]["outcome"], cancel["method"]) == ({"outcome": "cancelled"}, "session/cancel")
    assert (run.status, run.question) == ("cancelled", None)


def test_serve_announces_a_question(lab):
    agent = lab.agent(TOUCH, {"say": "Done."})
    client = lab.serve()
    waiting = client.begin("delegate", goal="Go", agent=agent, ask=True)
    client.call("answer", id=client.notification("run/question")["id"], reply="allow")
    assert client.response(waiting)["result"]["changes"][0]["path"] == "made"


def test_a_terminal_shows_the_command_or_diff_and_takes_the_answer(lab):
    outside = {"write": "../outside", "text": "new line\n", "ask": True}
    agent = lab.agent(TOUCH, TOUCH, outside, {"run": "truncate -s0 other", "ask": True}, {"say": "Done."})
    child = pexpect.spawn(ACP_BROKER[0], [*ACP_BROKER[1:], "run", "-a", agent, "Go"], encoding="utf-8", timeout=30)
    for shown, reply in (("truncate -s0 made", "a"), (r"\+new line", "n"), ("truncate -s0 other", None)):
        child.expect(f"(?s)asks.*{shown}.*for this run")
        if reply:
            child.sendline(reply)
    (run,) = wait_until(lambda: lab.cli_json("ps", "--status", "waiting"))
    lab.cli("answer", run["id"], "allow")
    child.expect("Done.")
    child.read()
    child.close()
    assert child.exitstatus == 0
    assert sorted(path.name for path in lab.workspace.iterdir()) == ["made", "other"]
    assert not (lab.root / "outside").exists()
