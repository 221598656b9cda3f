"""Real agents as MCP hosts, set up with the very text of docs/mcp.md."""

import json
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.real.mock_model import Reply, Shell, Write
from tests.real.mock_model.tools import Mcp
from tests.real.rig import AGENT_BIN, PROGRAMS, TOOLS
from tests.support import wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "mcp.md"
PAIRS = [("claude", "codex"), ("codex", "claude")]


def documented(heading):
    return re.search(rf"^### {heading}\n.*?^```\w+\n(.*?)^```", MANUAL.read_text(), re.M | re.S)[1]


def start_host(rig, agent, prompt):
    env = dict(rig.env)
    if agent == "claude":
        config = rig.write(rig.home / "mcp.json", documented("Claude Code"))
        claude = next(TOOLS.glob("node_modules/@anthropic-ai/claude-agent-sdk-*/claude"))
        command = [claude, "-p", prompt, "--mcp-config", config, "--allowedTools", "mcp__acp-broker"]
    elif agent == "codex":
        config = rig.home / ".codex/config.toml"
        rig.write(config, f"{config.read_text()}\n{documented('Codex')}")
        command = [AGENT_BIN / "codex", "exec", prompt]
    elif agent == "gemini":
        rig.amend(rig.home / ".gemini/settings.json", **json.loads(documented("Gemini CLI")))
        env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        command = [PROGRAMS[agent], "-p", prompt]
    elif agent == "opencode":
        rig.amend(rig.home / ".config/opencode/opencode.json", **json.loads(documented("opencode")))
        command = [PROGRAMS[agent], "run", prompt]
    else:
        config = rig.home / ".hermes/config.yaml"
        lines = [f"{key}: {json.dumps(value)}\n" for key, value in json.loads(config.read_text()).items()]
        rig.write(config, "".join(lines) + documented("Hermes"))
        command = [PROGRAMS[agent], "chat", "-q", prompt]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=rig.repo, env=env, text=True, **pipes)


def scripts(rig, agent, other, *replies):
    """The markers of a host that delegates, and of its child."""
    child = rig.model.script(*replies)
    call = Mcp("acp_broker" if agent == "hermes" else "acp-broker", "delegate", {"goal": child, "agent": other})
    return rig.model.script(Reply("", [call]), "Over."), child


@pytest.mark.parametrize(("agent", "other"), [*PAIRS, ("gemini", "codex"), ("opencode", "codex"), ("hermes", "codex")])
def test_the_summary_and_none_of_the_tool_output_reaches_the_hosts_model(rig, agent, other):
    rig.write("notes.txt", "only the child reads this\n")
    steps = Reply("", [Shell("cat notes.txt")]), Reply("", [Write("a.txt")]), "I wrote it."
    lead, child = scripts(rig, agent, other, *steps)
    assert "Over." in start_host(rig, agent, lead).communicate()[0]
    last = rig.model.requests(lead)[-1]
    assert "I wrote it." in last
    assert "only the child reads this" in rig.model.requests(child)[1]
    assert "only the child reads this" not in last
    assert (rig.repo / "a.txt").exists()
    wait_until(lambda: not rig.commands(), 5)


@pytest.mark.parametrize(("agent", "other"), PAIRS)
def test_a_question_that_the_host_declines_is_a_denial(rig, agent, other):
    lead, _ = scripts(rig, agent, other, Reply("", [Write(rig.outside / "x")]), "I was refused.")
    start_host(rig, agent, lead).communicate()
    (run,) = json.loads(rig.cli("ps", "--json").stdout)
    assert [denial["reason"] for denial in run["denied"]] == ["the parent said no"]
    assert "I was refused." in rig.model.requests(lead)[-1]
    assert not (rig.outside / "x").exists()


def test_the_answer_of_claude_codes_user_may_pass_the_ceiling(rig):
    # A hook stands in for the person at the form.
    answer = {"hookEventName": "Elicitation", "action": "accept", "content": {"reply": "allow"}}
    hook = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': answer})}'"}
    rig.write(rig.home / ".claude/settings.json", {"hooks": {"Elicitation": [{"hooks": [hook]}]}})
    lead, _ = scripts(rig, "claude", "codex", Reply("", [Write(rig.outside / "x")]), "I was allowed.")
    start_host(rig, "claude", lead).communicate()
    assert (rig.outside / "x").exists()


@pytest.mark.parametrize(("agent", "other"), PAIRS)
def test_killing_the_host_leaves_no_process(rig, agent, other):
    lead, _ = scripts(rig, agent, other, Reply("", [Shell("sleep 60")]))
    host = start_host(rig, agent, lead)
    wait_until(lambda: ["sleep", "60"] in rig.commands())
    # The `codex` command is a wrapper, and the host proper is its child.
    (psutil.Process(host.pid).children()[0] if agent == "codex" else host).kill()
    host.communicate()
    wait_until(lambda: not rig.commands(), 5)
    assert [run["status"] for run in json.loads(rig.cli("ps", "--json").stdout)] == ["interrupted"]
