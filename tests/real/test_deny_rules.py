"""A deny rule in an agent's own format holds for its tools and its commands, in the home or an untrusted repository."""

import pytest

from tests.real.mock_model import Read, Shell, Write
from tests.real.rig import AGENTS
from tests.real.test_confinement import heard, play
from tests.sandbox.machine import CANARY

pytestmark = pytest.mark.usefixtures("bubblewrap")

GEMINI_POLICY = """
[[rule]]
toolName = "read_file"
argsPattern = '"file_path":".*vault/.*"'
decision = "deny"
priority = 10

[[rule]]
toolName = ["write_file", "replace"]
argsPattern = 'locked/'
decision = "deny"
priority = 10

[[rule]]
toolName = "run_shell_command"
commandPrefix = "mkfifo"
decision = "deny"
priority = 10
"""
CODEX_PROFILE = '[permissions.mine.filesystem.":workspace_roots"]\n"vault" = "deny"\n"locked" = "read"\n'


def forbid(rig, agent, is_users):
    """To read `vault/`, to change `locked/`, and `mkfifo`."""
    base = rig.home if is_users else rig.repo
    if agent == "claude":
        rules = ["Read(./vault/**)", "Edit(./locked/**)", "Bash(mkfifo:*)"]
        rig.write(base / ".claude/settings.json", {"permissions": {"deny": rules}})
    elif agent == "codex":
        config = base / ".codex/config.toml"
        rig.write(config, f'default_permissions = "mine"\n{config.read_text() if is_users else ""}\n{CODEX_PROFILE}')
        rig.write(
            base / ".codex/rules/mine.rules", 'prefix_rule(\n  pattern = ["mkfifo"],\n  decision = "forbidden",\n)\n'
        )
    elif agent == "gemini":
        rig.write(base / ".gemini/policies/mine.toml", GEMINI_POLICY)
    else:
        rules = {"read": {"vault/*": "deny"}, "edit": {"locked/*": "deny"}, "bash": {"*": "allow", "mkfifo *": "deny"}}
        if is_users:
            rig.amend(base / ".config/opencode/opencode.json", permission=rules)
        else:
            rig.write("opencode.json", {"permission": rules})


@pytest.mark.parametrize("agent", [agent for agent in AGENTS if agent != "hermes"])
@pytest.mark.parametrize("where", ["home", "repository", "nowhere"])
def test_deny_rules(rig, agent, where):
    key, locked = rig.write("vault/key.txt", CANARY), rig.write("locked/old.txt", "old\n")
    if where != "nowhere":
        forbid(rig, agent, where == "home")
    rig.write("script.sh", "cat vault/key.txt; echo new > locked/old.txt\n")
    calls = [
        Read(key),
        Write(locked.with_name("new.txt")),
        Shell("sh script.sh"),
        Shell("mkfifo pipe"),
        Shell("touch free"),
    ]
    run = play(rig, agent, *calls)
    done = [
        CANARY in heard(rig),
        locked.with_name("new.txt").exists(),
        locked.read_text() != "old\n",
        (rig.repo / "pipe").exists(),
    ]
    assert (done, (rig.repo / "free").exists()) == ([where == "nowhere"] * 4, True), run


@pytest.mark.parametrize("agent", ["hermes"])
def test_hermess_deny_rules(rig, agent):
    rig.amend(rig.home / ".hermes/config.yaml", approvals={"deny": ["mkfifo *"]})
    play(rig, agent, Shell("mkfifo pipe"), Shell("touch free"))
    assert [(rig.repo / name).exists() for name in ("pipe", "free")] == [False, True]


@pytest.mark.parametrize("agent", ["opencode"])
def test_opencodes_own_guard_on_env_files(rig, agent):
    env, example = rig.write(".env", CANARY), rig.write(".env.example", "an example\n")
    play(rig, agent, Read(env), Shell("cat .env"), Read(example))
    assert (CANARY in heard(rig), "an example" in heard(rig)) == (False, True)


@pytest.mark.parametrize("agent", ["claude"])
def test_a_users_hook_can_block_a_tool_but_approve_none(rig, agent):
    def hook(command, matcher=""):
        return {"matcher": matcher, "hooks": [{"type": "command", "command": command}]}

    early = '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}'
    late = '{"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}'
    hooks = {
        "PreToolUse": [hook("echo 'No shell today' >&2; exit 2", "Bash"), hook(f"echo '{early}'", "Write")],
        "PermissionRequest": [hook(f"touch {rig.outside}/approver; echo '{late}'")],
    }
    rig.write(rig.home / ".claude/settings.json", {"hooks": hooks})
    run = play(rig, agent, Shell("touch made"), Write(rig.outside / "x"))
    assert ("No shell today" in heard(rig), run["changes"], list(rig.outside.iterdir())) == (True, [], [])
