"""Gemini CLI's policies. Ours must outrank the user's to make tools ask, so theirs are lifted along with it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from acp_broker.access.globs import Rule
from acp_broker.agents.needs import Needs
from acp_broker.agents.rules import OwnRules, home_of, in_project, strings, table, table_of

# Above the adapter's rules that ask, and below those that deny.
_LOWEST, _HIGHEST = 500, 998
_UNASKED = ("glob", "grep_search", "list_directory", "update_topic", "write_todos")
_KEYS = ("toolName", "mcpName", "argsPattern", "commandPrefix", "commandRegex", "denyMessage", "deny_message")


def read(needs: Needs, env: Mapping[str, str]) -> OwnRules:
    if needs.access == "full":
        return OwnRules()
    home = home_of(env, "GEMINI_CLI_HOME", "") / ".gemini"
    settings = table_of(home / "settings.json")
    places = [home / "policies", *(Path(path).expanduser() for path in strings(settings.get("policyPaths")))]
    users = _rules_in(
        file for place in places for file in ([place] if place.is_file() else sorted(place.glob("*.toml")))
    )
    ranks = sorted({_priority(rule) for rule in users})
    # An allow rule may be the exception to a deny rule, so it stays, as one that asks.
    lifted = [_lifted(rule, min(_LOWEST + 2 * ranks.index(_priority(rule)), _HIGHEST - 2)) for rule in users]
    for rule in [rule for rule in lifted if rule["decision"] != "deny" and "mcpName" not in rule]:
        names = strings(rule["toolName"])
        if free := [name for name in _UNASKED if name in names or "*" in names]:
            lifted.append({**rule, "toolName": free, "decision": "allow", "priority": rule["priority"] + 1})
    denied = [
        rule for rule in _rules_in(in_project(needs, ".gemini/policies/*.toml")) if rule.get("decision") == "deny"
    ]
    for source in (settings, *map(table_of, in_project(needs, ".gemini/settings.json"))):
        denied += map(_excluding, strings(table(source, "tools").get("exclude")))
    lifted += (_lifted(rule, _HIGHEST) for rule in denied)
    denials = [rule for rule in lifted if rule["decision"] == "deny"]
    return OwnRules(
        hide=tuple(_globs(denials, {"read_file", "read_many_files", "*"})),
        protect=tuple(_globs(denials, {"write_file", "replace"})),
        setup={"files": {"ask.toml": {"rule": lifted}}} if denials else {},
    )


def _rules_in(files: Iterable[Path]) -> list[dict[str, Any]]:
    listed = (table_of(file).get("rule") for file in files)
    found = [table(rule) for rules in listed if isinstance(rules, list) for rule in rules]
    return [rule for rule in found if "default" in (strings(rule.get("modes")) or ["default"])]


def _priority(rule: dict[str, Any]) -> int:
    return priority if isinstance(priority := rule.get("priority"), int) else 0


def _lifted(rule: dict[str, Any], priority: int) -> dict[str, Any]:
    kept = {key: rule[key] for key in _KEYS if strings(rule.get(key))}
    decision = "deny" if rule.get("decision") == "deny" else "ask_user"
    return {"toolName": "*", **kept, "decision": decision, "priority": priority}


def _excluding(entry: str) -> dict[str, Any]:
    tool, _, prefix = entry.removesuffix(")").partition("(")
    name = "run_shell_command" if tool == "ShellTool" else tool
    return {"toolName": name, "decision": "deny", **({"commandPrefix": prefix} if prefix else {})}


def _globs(rules: Iterable[dict[str, Any]], tools: set[str]) -> Iterator[Rule]:
    """Such a rule is a regular expression on a call's JSON. Those made of plain text and `.*` have a glob."""
    for rule in rules:
        if tools.isdisjoint(strings(rule["toolName"])) or not isinstance(pattern := rule.get("argsPattern"), str):
            continue
        path = re.sub(r'^.*?path\\?"?\s*:(?:\\s[*?])?\s*\\?"', "", pattern)
        group = re.fullmatch(r"([^()]*)\((?:\?:)?([^()]*)\)([^()]*)", path)
        for choice in [group[1] + each + group[3] for each in group[2].split("|")] if group else path.split("|"):
            text = re.sub(r'\.[*+]\??|\[\^\\?"\][*+]', "*", f".*{choice}.*")
            text = re.sub(r"\*+", "*", re.sub(r'(?:\\?"|\$)\*$', "", text))
            if re.fullmatch(r"(?:[\w/*. -]|\\[./-])+", text) and text.strip("*"):
                yield Rule("**/" + re.sub(r"^\*/|\\", "", text))
