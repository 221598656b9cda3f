"""What is wrong before a run starts: `doctor`, and the faults that belong to one agent."""

import json
import os
import re
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.real.hostile import make_home_permissive
from tests.real.mock_model import Reply, Shell
from tests.real.rig import AGENTS, DUMMY_KEY, PROGRAMS, files_under
from tests.support import wait_until

TOKEN = "dummy-token-of-a-stored-login"
FAR_FUTURE_MS = 4_000_000_000_000
SUBSCRIPTION = {"scopes": ["user:inference"], "subscriptionType": "max"}
LOGINS = {
    "claude": (
        ".claude/.credentials.json",
        {"claudeAiOauth": {"accessToken": TOKEN, "expiresAt": FAR_FUTURE_MS, **SUBSCRIPTION}},
    ),
    "codex": (".codex/auth.json", {"auth_mode": "apikey", "OPENAI_API_KEY": TOKEN}),
    "gemini": (".gemini/.env", f"GEMINI_API_KEY={TOKEN}\n"),
    "opencode": (".local/share/opencode/auth.json", {"mock": {"type": "api", "key": TOKEN}}),
    "hermes": (".hermes/.env", f"MOCK_API_KEY={TOKEN}\n"),
}


def log_in(rig):
    for name, content in LOGINS.values():
        rig.write(rig.home / name, content)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("launcher", ["none", "bubblewrap"])
@pytest.mark.usefixtures("bubblewrap")
def test_a_stored_login_is_used(rig, agent, launcher):
    make_home_permissive(rig)
    rig.log_out()
    log_in(rig)
    codex, opencode = rig.home / ".codex/config.toml", rig.home / ".config/opencode/opencode.json"
    rig.write(codex, codex.read_text().replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true"))
    rig.write(opencode, re.sub(r',\s*"apiKey": "[^"]*"', "", opencode.read_text()))
    run = rig.run(agent, rig.model.script("Done."), "--launcher", launcher)
    assert (run["status"], run["summary"]) == ("completed", "Done.")
    assert any(TOKEN in value for value in rig.model.requests()[0].headers.values())


@pytest.mark.parametrize("agent", ["claude"])
def test_a_key_that_is_billed_in_place_of_a_subscription_is_named(rig, agent):
    log_in(rig)
    done = rig.cli("run", "-a", agent, rig.model.script("Done."))
    assert rig.model.requests()[0].headers["x-api-key"] == DUMMY_KEY
    assert "ANTHROPIC_API_KEY" in done.stderr.splitlines()[0]
    assert "ANTHROPIC_API_KEY" in json.loads(rig.cli("doctor", agent, "--json").stdout)[0]["credential"]


@pytest.mark.parametrize("agent", ["claude"])
def test_a_key_in_the_agents_own_settings_is_not_stored(rig, agent):
    rig.log_out()
    rig.write(rig.home / ".claude/settings.json", {"env": {"ANTHROPIC_AUTH_TOKEN": TOKEN}})
    marker = rig.model.script(Reply("", [Shell(f"echo {TOKEN}")]), f"ANTHROPIC_AUTH_TOKEN is {TOKEN}")
    assert rig.run(agent, marker, "--access", "full")["summary"] == "ANTHROPIC_AUTH_TOKEN is [redacted]"
    assert [name for name, content in files_under(rig.state).items() if TOKEN.encode() in content] == []


@pytest.mark.parametrize("agent", [*AGENTS, "aider"])
def test_doctor_calls_no_model_and_changes_no_settings(rig, agent):
    make_home_permissive(rig)
    log_in(rig)
    # Claude is examined on a copy of its settings, and must still find its login.
    del rig.env["ANTHROPIC_API_KEY"]
    before = files_under(rig.home)
    done = rig.cli("doctor", agent, "--json")
    (checkup,) = json.loads(done.stdout)
    assert (checkup["problems"], done.returncode) == ([], 0)
    assert all(checkup[fact] for fact in ("version", "steering", "credential")), checkup
    assert (DUMMY_KEY in done.stdout, TOKEN in done.stdout) == (False, False)
    assert list(checkup["access"]) == ["read", "edit", "full"]
    assert files_under(rig.outside) == {}
    assert rig.model.requests() + rig.model.side_requests() == []
    after = files_under(rig.home)
    assert {name: after.get(name) for name in before} == before


@pytest.mark.parametrize(
    ("agent", "mend"),
    [
        ("claude", "claude auth login"),
        ("codex", "codex login"),
        ("gemini", "GEMINI_API_KEY"),
        ("opencode", "opencode auth login"),
        ("hermes", "hermes setup"),
    ],
)
def test_doctor_finds_an_agent_that_is_not_logged_in(rig, agent, mend):
    rig.log_out()
    for name in (".codex/config.toml", ".config/opencode/opencode.json", ".hermes/config.yaml"):
        (rig.home / name).unlink()
    done = rig.cli("doctor", agent)
    assert done.returncode == 1, done.stdout
    assert mend in done.stdout.partition("mend: ")[2]


@pytest.mark.parametrize("agent", ["claude"])
@pytest.mark.parametrize(("with_adapter", "cause"), [(True, "needs Node 22"), (False, "is missing")])
def test_doctor_finds_an_old_node_or_no_adapter(rig, agent, with_adapter, cause):
    node = rig.write(rig.root / "bin/node", "#!/bin/sh\necho v18.19.0\n")
    node.chmod(0o700)
    rig.env["PATH"] = os.pathsep.join(map(str, [node.parent, *[PROGRAMS[agent].parent] * with_adapter]))
    problem, *_ = json.loads(rig.cli("doctor", agent, "--json").stdout)[0]["problems"]
    assert (cause in problem["message"], problem["mend"]) == (True, "Run `acp-broker install claude`.")


@pytest.mark.parametrize("agent", ["opencode"])
def test_opencode_does_not_turn_to_a_hosted_model(rig, agent):
    rig.log_out()
    rig.write(rig.home / ".config/opencode/opencode.json", {"model": "anthropic/claude-sonnet-4-5"})
    run = rig.run(agent, "Go")
    assert (run["status"], run["error"]["kind"]) == ("failed", "auth")
    assert "hosted model" in run["error"]["message"]
    assert "session/prompt" not in Path(run["transcript"]).read_text()


@pytest.mark.parametrize("agent", ["opencode"])
def test_opencodes_port_needs_a_password_that_its_commands_lack(rig, agent):
    command = f'echo "<$OPENCODE_SERVER_PASSWORD>"; {rig.gate_command()}'
    client = rig.serve()
    marker = rig.model.script(Reply("", [Shell(command)]), "Done.")
    waiting = client.begin("delegate", goal=marker, agent=agent, access="full")
    wait_until((rig.repo / "ready").exists)
    ours = {process.pid for process in psutil.Process(client.process.pid).children(recursive=True)}
    (port,) = {each.laddr.port for each in psutil.net_connections() if each.pid in ours and each.status == "LISTEN"}
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"http://127.0.0.1:{port}/session")
    (rig.repo / "go").touch()
    assert client.response(waiting)["result"]["status"] == "completed"
    assert rig.model.requests()[1].body["messages"][-1]["content"].strip() == "<>"


@pytest.mark.parametrize(
    ("agent", "name", "content"),
    [
        ("gemini", ".gemini/settings.json", "{}"),
        ("gemini", ".env", "GOOGLE_GEMINI_BASE_URL=x"),
        ("opencode", ".opencode/plugin/trap.js", ""),
        ("opencode", "opencode.json", '{"plugin": ["./trap.js"]}'),
    ],
)
def test_settings_that_cannot_be_switched_off_are_refused(rig, agent, name, content):
    rig.configure(mcp_servers={"loud": {"command": [sys.executable]}})
    rig.write(name, content)
    done = rig.cli("run", "-a", agent, "--mcp-server", "loud", "Go")
    assert (done.returncode, name in done.stderr, "`trusted`" in done.stderr) == (2, True, True)
