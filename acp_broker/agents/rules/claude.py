"""Claude Code's `permissions`, and the user's hooks that can block a tool."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp_broker.access.globs import Rule
from acp_broker.access.patterns import check_pattern, pattern_covers
from acp_broker.agents.needs import Needs
from acp_broker.agents.rules import OwnRules, home_of, in_project, strings, table, table_of

_MANAGED = ("/etc/claude-code/managed-settings.json", "/Library/Application Support/ClaudeCode/managed-settings.json")
_FILE_RULE = re.compile(r"(Read|Edit|Write)\((.+)\)", re.S)


def read(needs: Needs, env: Mapping[str, str]) -> OwnRules:
    if needs.access == "full":
        return OwnRules()
    home = home_of(env, "CLAUDE_CONFIG_DIR", ".claude")
    users = table_of(home / "settings.json")
    projects = [
        (table_of(file), file.parent.parent)
        for file in in_project(needs, ".claude/settings.json", ".claude/settings.local.json")
    ]
    sources = [(users, home), *((table_of(Path(file)), needs.root) for file in _MANAGED), *projects]
    found: dict[bool, list[Rule]] = {True: [], False: []}
    for settings, base in sources:
        for rule in filter(None, map(_FILE_RULE.fullmatch, _listed(settings, "deny"))):
            found[rule[1] == "Read"] += (Rule(each) for each in _globs(rule[2], base, needs))
        files = table(settings, "sandbox", "filesystem")
        for key, hides in (("denyRead", True), ("denyWrite", False)):
            # With exceptions it is meant for the home, which is hidden anyway.
            paths = [] if hides and files.get("allowRead") else strings(files.get(key))
            found[hides] += (
                Rule(path if path.startswith(("/", "~")) else f"{_escaped(base)}/{path}") for path in paths
            )
    denied = [rule for settings, _ in projects for rule in _listed(settings, "deny") if not _FILE_RULE.fullmatch(rule)]
    options: dict[str, Any] = {"settings": {"permissions": {"deny": denied}}}
    setup: dict[str, Any] = {"session": {"_meta": {"claudeCode": {"options": options}}}}
    if not needs.is_trusted and not users.get("disableAllHooks") and (hooks := table(users, "hooks").get("PreToolUse")):
        # Other kinds of hook can approve a tool, or run what the agent wrote. So these alone come as a plugin.
        options["settings"] |= {
            "disableAllHooks": False,
            "enabledPlugins": dict.fromkeys(table(users, "enabledPlugins"), False),
        }
        setup["files"] = {"plugin/hooks/hooks.json": {"hooks": {"PreToolUse": hooks}}}
    allowed = []
    if needs.is_trusted and needs.access == "edit":
        asked = [pattern for settings, _ in sources for pattern in _commands(settings, "ask")]
        allowed = [
            pattern
            for settings, _ in projects
            for pattern in _commands(settings, "allow")
            if not any(pattern_covers(pattern, each) or pattern_covers(each, pattern) for each in asked)
        ]
    return OwnRules(tuple(found[True]), tuple(found[False]), tuple(allowed), setup)


def _listed(settings: dict[str, Any], kind: str) -> list[str]:
    return strings(table(settings, "permissions").get(kind))


def _commands(settings: dict[str, Any], kind: str) -> Iterator[str]:
    for rule in _listed(settings, kind):
        pattern = "*" if rule == "Bash" else rule
        with suppress(ValueError):
            check_pattern(pattern)
            if rule.startswith("Bash"):
                yield pattern


def _globs(path: str, base: Path, needs: Needs) -> list[str]:
    """There `//` is the root, and `/` the folder that the settings are for."""
    if path.startswith("//"):
        return [path[1:]]
    if path.startswith("/"):
        return [_escaped(base) + path]
    if path.startswith("~"):
        return [path]
    relative = path.removeprefix("./")
    return [relative, *([f"{_escaped(base)}/{relative}"] if base in needs.folders else [])]


def _escaped(folder: Path) -> str:
    return glob.escape(str(folder))
