from asyncio import run

from orchestrator import fix

from acp_broker.testing.steps import crash, expect, hang, plan, say, wait_for_steer, write


def test_happy_path(stub_agent, tmp_path):
    claude = stub_agent("claude", [write("parser.py", text="fixed\n"), say("Fixed.")])
    result = run(fix("Fix the parser", tmp_path))
    assert (result.status, result.changes[0].path) == ("completed", "parser.py")
    assert "Fix the parser" in claude.prompts[0]


def test_timeout(stub_agent, tmp_path):
    stub_agent("claude", [hang()])
    assert run(fix("Fix the parser", tmp_path, timeout=0.3)).status == "timed_out"


def test_steer(stub_agent, tmp_path):
    stub_agent("claude", [plan(["Fix"]), wait_for_steer(), expect("steer", contains="Keep the names"), say("Kept.")])
    assert run(fix("Fix the parser", tmp_path, news="Keep the names")).summary == "Kept."


def test_crash(stub_agent, tmp_path):
    stub_agent("claude", [write("half.py"), crash(137)])
    stub_agent("codex", [expect("prompt", contains="half.py"), say("Finished.")])
    assert run(fix("Fix the parser", tmp_path)).summary == "Finished."
