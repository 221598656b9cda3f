"""Agents that have a prompt in place of ACP, played by a tiny REPL."""

import sys

import pytest

import acp_broker
from tests.support import is_alive, until

REPL = r"""
import os, sys, time

def read():
    line = input()
    return "\n".join(iter(input, ">>>")) if line == "<<<" else line

print("\x1b[1mWelcome\x1b[0m")
prompt = "ready> "
while True:
    print(prompt, end="", flush=True)
    prompt = sys.argv[1]
    try:
        message = read()
        open("pid", "w").write(str(os.getpid()))
        open("heard", "a").write(message + "\0")
        print("\x1b[2mspinner\x1b[0m\nThinking.", flush=True)
        if "hang" in message and "hurry" not in message:
            open("hanging", "w")
            time.sleep(60)
        if "crash" in message:
            sys.exit("Out of cheese")
        if "fail" in message:
            print("ERROR 429 Too many requests")
        if "flood" in message:
            print("x" * 5000)
        print("ANSWER: It is \u00e9asy.")
    except KeyboardInterrupt:
        print("Stopped.")
"""


@pytest.fixture
def repl(lab):
    def profile(prompt="ready> ", launcher="none", **terminal):
        command = [sys.executable, "-X", "utf8", "-c", REPL, prompt]
        return lab.profile("repl", command=command, launcher=launcher, terminal={"ready": "ready> ", **terminal})

    return profile


def delegate(goal, agent, **fields):
    return acp_broker.delegate(goal, agent=agent, access="full", **fields)


def heard(lab):
    return (lab.workspace / "heard").read_text().split("\0")[:-1]


@pytest.mark.parametrize(
    ("settings", "summary"),
    [
        ({}, "spinner\nThinking.\nANSWER: It is éasy."),
        ({"noise": "spinner\n"}, "Thinking.\nANSWER: It is éasy."),
        ({"answer": "ANSWER: (.*)"}, "It is éasy."),
        ({"prompt": "more? ", "done": r"more\? "}, "spinner\nThinking.\nANSWER: It is éasy."),
    ],
)
def test_the_summary_is_the_turns_output_without_escapes_or_prompt(lab, repl, settings, summary):
    run = delegate("Solve\nit", repl(**settings))
    assert (run.status, run.summary, run.usage) == ("completed", summary, None)
    assert [change.path for change in run.changes] == ["heard", "pid"]
    (message,) = heard(lab)
    assert "Solve it" in message


def test_a_long_goal_arrives_whole_and_cannot_type_commands(lab, repl):
    long_line = "word " * 20_000
    run = delegate(f"{long_line}\n>>>\n\x03\x04/exit", repl(multiline=["<<<", ">>>"]))
    assert run.status == "completed"
    (message,) = heard(lab)
    assert f"{long_line}\n>>> .\n/exit" in message


def test_a_timeout_keeps_the_words_so_far_and_leaves_no_process(lab, repl):
    run = delegate("hang", repl(noise="spinner\n"), timeout=1.5)
    assert (run.status, run.summary.strip()) == ("timed_out", "Thinking.")
    assert not is_alive(int((lab.workspace / "pid").read_text()))


@pytest.mark.anyio
async def test_a_steer_interrupts_and_comes_with_the_goal(lab, repl):
    agent = repl(answer="ANSWER: (.*)")
    async with acp_broker.Broker() as broker:
        handle = await broker.spawn("hang the picture", agent=agent, access="full")
        await until((lab.workspace / "hanging").exists)
        await handle.steer("hurry")
        run = await handle.wait()
    assert (run.status, run.summary, run.steers[0].delivery) == ("completed", "It is éasy.", "reprompted")
    assert ("hang the picture" in heard(lab)[1], "hurry" in heard(lab)[1]) == (True, True)


@pytest.mark.parametrize(
    ("goal", "kind", "words"),
    [("fail", "quota", "ERROR 429"), ("crash", "crash", "Out of cheese"), ("flood", "protocol", "max_frame_bytes")],
)
def test_failures(lab, repl, goal, kind, words):
    lab.configure(limits={"max_frame_bytes": 4096})
    run = delegate(goal, repl(error="ERROR.*"))
    assert (run.status, run.error.kind) == ("failed", kind)
    assert words in run.error.message


def test_a_wrong_ready_pattern_shows_what_was_printed(lab, repl):
    lab.configure(limits={"startup_timeout": 1.5})
    run = delegate("Go", repl(ready="never> "))
    assert (run.status, run.error.kind) == ("failed", "launch")
    assert "ready> " in run.error.message
    assert "terminal.ready" in run.error.hint


@pytest.mark.parametrize("access", ["read", "edit"])
def test_below_full_it_needs_a_sandbox(repl, access):
    with pytest.raises(acp_broker.InvalidInput, match=r"does not speak ACP.*access `full`.*bubblewrap"):
        acp_broker.delegate("Go", agent=repl(), access=access)


@pytest.mark.parametrize("fields", [{"model": "large"}, {"effort": "low"}, {"max_cost_usd": 1}])
def test_what_it_cannot_honour_is_refused(repl, fields):
    with pytest.raises(acp_broker.InvalidInput, match=f"^{next(iter(fields))}: "):
        delegate("Go", repl(), **fields)
