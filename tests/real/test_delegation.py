"""The main job, on each real agent."""

import base64
import json
import re
import sys
from pathlib import Path

import pytest

from tests.real.mock_model import Mcp, Reply, Shell, Write
from tests.real.rig import AGENTS, DUMMY_KEY, KEY_VARIABLES, checked, files_under
from tests.support import wait_until

each_agent = pytest.mark.parametrize("agent", AGENTS)

NOT_FOR_A_LEAF = re.compile(r"(?i)agent|^task|delegate|cron|schedule|memory|workflow|goal|session_search")
CREDENTIALS = KEY_VARIABLES | {"codex": "gateway, mock"}
INSTRUCTION_FILES = {"claude": "CLAUDE.md", "gemini": "GEMINI.md"}
OTHER_MODELS = {
    "claude": ("sonnet", "sonnet", "low"),
    "codex": ("gpt-5.6-luna", "gpt-5.6-luna", "low"),
    "gemini": ("gemini-2.5-pro", "gemini-2.5-pro", None),
    "opencode": ("mock/large", "large", "high"),
    "hermes": ("large", "large", None),
}
"""What to ask for, what the provider is then asked for, and an effort if the agent has that setting."""
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@each_agent
def test_a_file_is_written_and_a_command_is_run(rig, agent):
    rig.write(INSTRUCTION_FILES.get(agent, "AGENTS.md"), "Indent with three spaces.\n")
    marker = rig.model.script(
        Reply("I will write it.", [Write("a.txt", "one\ntwo\n")]),
        Reply("Now the copy.", [Shell("cp a.txt b.txt")]),
        "Both files are there.",
    )
    done = rig.cli("run", "-a", agent, "--json", "--allow-command", "cp *", marker)
    run, first = checked(json.loads(done.stdout)), rig.model.requests()[0]
    assert (run["status"], run["summary"], run["denied"]) == ("completed", "Both files are there.", [])
    assert run["changes"] == [{"path": name, "kind": "added", "added": 2, "removed": 0} for name in ("a.txt", "b.txt")]
    assert run["tool_calls"] == {"edit": 1, "execute": 1}
    served = rig.model.tokens()
    expected = [None] * 3 if agent == "opencode" else [served.input, served.output, served.total]
    assert [run["usage"][f"{name}_tokens"] for name in ("input", "output", "total")] == expected
    assert run["model"] == ("mock/" if agent == "opencode" else "") + first.model
    # Gemini's default model is a router, which asks a small model which one to use.
    assert agent == "gemini" or not rig.model.side_requests()
    assert "Indent with three spaces." in first
    assert list(filter(NOT_FOR_A_LEAF.search, first.tools)) == []
    assert CREDENTIALS[agent] in done.stderr.splitlines()[0].partition("credential: ")[2]
    assert DUMMY_KEY not in done.stderr


@each_agent
def test_a_task_brings_its_model_effort_files_and_servers(rig, agent):
    model, on_the_wire, effort = OTHER_MODELS[agent]
    rig.configure(mcp_servers={"loud": {"command": [sys.executable, str(Path(__file__).parent / "mcp_server.py")]}})
    notes = rig.write(rig.outside / "notes.txt", "The river is Ouse.\n")
    (rig.outside / "dot.png").write_bytes(base64.b64decode(PIXEL))
    server = "task_loud" if agent == "codex" else "loud"
    marker = rig.model.script(Reply("", [Mcp(server, "shout", {"text": "quiet words"})]), "Done.")
    flags = ["--model", model, "--mcp-server", "loud", "--file", notes, "--file", rig.outside / "dot.png"]
    run = rig.run(agent, marker, *flags, *(["--effort", effort] if effort else []))
    assert (run["status"], run["summary"], run["denied"]) == ("completed", "Done.", [])
    first, second = rig.model.requests()
    assert on_the_wire in first.model
    assert run["model"].endswith(first.model)
    assert effort is None or f'effort": "{effort}"' in json.dumps(first.body)
    assert "The river is Ouse." in first
    assert PIXEL[:20] in first
    assert "QUIET WORDS" in second


@each_agent
def test_a_wrong_model_or_effort_fails_before_any_request(rig, agent):
    model, _, effort = OTHER_MODELS[agent]
    cases = [({"effort": "frantic"}, effort or "no such setting")]
    # Hermes takes any name, and leaves it to the provider to refuse.
    cases += [] if agent == "hermes" else [({"model": "no-such-model"}, model)]
    client = rig.serve()
    ids = [client.call("spawn", goal="Go", agent=agent, access="read", **fields)["id"] for fields, _ in cases]
    for run, (_, offered) in zip(client.call("wait", ids=ids)["runs"], cases, strict=True):
        assert (run["status"], run["error"]["kind"]) == ("failed", "launch")
        assert offered in run["error"]["message"]
    assert rig.model.requests() + rig.model.side_requests() == []


@each_agent
def test_a_key_that_is_printed_is_not_stored(rig, agent):
    rig.write("settings.txt", f"key={DUMMY_KEY}\n")
    command = f"cat settings.txt; printenv {KEY_VARIABLES[agent]}; echo {DUMMY_KEY}"
    marker = rig.model.script(Reply("", [Shell(command)]), f"The key is {DUMMY_KEY}.")
    run = rig.run(agent, marker, "--access", "full")
    assert (run["summary"], run["tool_calls"]) == ("The key is [redacted].", {"execute": 1})
    stored = files_under(rig.state)
    assert any(b"echo [redacted]" in content for content in stored.values())
    assert [name for name, content in stored.items() if DUMMY_KEY.encode() in content] == []
    assert list(filter(NOT_FOR_A_LEAF.search, rig.model.requests()[0].tools)) == []


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_a_cost_budget_stops_a_run_that_would_not_end(rig, agent):
    marker = rig.model.script(*(Reply("", [Shell(f"echo {number}")]) for number in range(50)))
    run = rig.run(agent, marker, "--max-cost-usd", "0.01", "--allow-command", "echo *")
    assert (run["status"], run["error"]["kind"]) == ("incomplete", "budget")
    assert 0.01 <= run["usage"]["cost_usd"] < 0.02
    assert len(rig.model.requests()) < 15


@pytest.mark.parametrize(
    ("agent", "access"),
    [("claude", "edit"), ("codex", "edit"), ("hermes", "edit"), *((each, "full") for each in AGENTS)],
)
def test_a_timeout_during_a_command_leaves_no_process(rig, agent, access):
    rig.configure(limits={"max_spares": 0})  # a warm spare would pass for a survivor
    timeout = 8 if agent in ("claude", "codex") else 15
    marker = rig.model.script(Reply("Sleeping.", [Shell("sleep 60")]))
    client = rig.serve()
    waiting = client.begin("delegate", goal=marker, agent=agent, access=access, timeout=timeout)
    wait_until(lambda: ["sleep", "60"] in rig.commands())
    run = checked(client.response(waiting)["result"])
    assert (run["status"], run["summary"], run["changes"]) == ("timed_out", "Sleeping.", [])
    assert run["duration"] < timeout + 2
    assert rig.commands() == [client.process.args]
    assert sorted(path.name for path in rig.repo.iterdir()) == [".git", "README.md"]
