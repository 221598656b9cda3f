"""Reading the deny rules that people have written for their agents."""

import json

import pytest

from acp_broker.access.globs import Globs
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.needs import Needs
from acp_broker.agents.rules import read_rules


def guarded(tmp_path, agent, file, text, names):
    """For each name in the project: whether it is hidden (h), protected (p) or free (-)."""
    project, home = tmp_path / "project", tmp_path / "home"
    (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else json.dumps(text).encode())
    rules = read_rules(agent, Needs("edit", project, project, tmp_path), {"HOME": str(home)})
    hide, protect = (Globs(each, [project]) for each in (rules.hide, rules.protect))
    paths = [str(project / name) for name in names.split()]
    return "".join("h" if hide.match(path) else "p" if protect.match(path) else "-" for path in paths)


@pytest.mark.parametrize(
    ("agent", "file", "text", "names", "verdicts"),
    [
        (
            "claude",
            "project/.claude/settings.local.json",
            {"permissions": {"deny": ["Read(./.env)", "Edit(/docs/**)", "Read(//**/*.pem)", "Bash(rm:*)", 7]}},
            ".env a/.env docs/a a/docs/a x/k.pem rm",
            "hhp-h-",
        ),
        ("claude", "home/.claude/settings.json", {"permissions": {"deny": ["Read(/a)", "Write(b/*)"]}}, "a b/c", "-p"),
        (
            "claude",
            "home/.claude/settings.json",
            b'\xef\xbb\xbf{\r\n// mine\r\n"permissions": {"deny": ["Read(//x/*/y)", "Read(a)",],}, /* end */}\r\n',
            "a b",
            "h-",
        ),
        ("opencode", "project/opencode.json", b"", ".env a/.env.local .env.example src/app.env.d.ts", "hh--"),
        ("opencode", "project/.env/pyvenv.cfg", b"", ".env/bin/python sub/.env", "-h"),
        (
            "opencode",
            "home/.config/opencode/opencode.jsonc",
            {"permission": {"read": {"*.env": "allow"}, "edit": {"*": "deny", "docs/*": "allow"}}},
            ".env a.py docs/a.md docs src/docs/a",
            "pp--p",
        ),
        ("opencode", "project/opencode.json", {"permission": {"read": {"*.env": "allow"}}}, ".env", "h"),
        (
            "gemini",
            "home/.gemini/policies/a.toml",
            b'[[rule]]\ntoolName = "read_file"\ndecision = "deny"\nargsPattern = \'"file_path":".*\\.(pem|key)"\'\n',
            "a/b.pem c.key a.pem.txt",
            "hh-",
        ),
    ],
)
def test_rules_about_files(tmp_path, agent, file, text, names, verdicts):
    assert guarded(tmp_path, agent, file, text, names) == verdicts


@pytest.mark.parametrize(
    ("agent", "file", "text", "cause"),
    [
        ("claude", "project/.claude/settings.json", b'{\n"permissions": deny}', "line 2"),
        ("codex", "project/.codex/rules/a.rules", b'prefix_rule(pattern=["rm"]', "line 1"),
        ("codex", "home/.codex/rules/a.rules", b'prefix_rule(pattern=names(), decision="forbidden")', "computed"),
        ("gemini", "home/.gemini/policies/a.toml", b"[[rule]\n", "line 1"),
    ],
)
def test_rules_that_cannot_be_read_are_not_dropped_in_silence(tmp_path, agent, file, text, cause):
    with pytest.raises(AgentFailure, match=f"{file} may hold deny rules.*{cause}"):
        guarded(tmp_path, agent, file, text, "")
