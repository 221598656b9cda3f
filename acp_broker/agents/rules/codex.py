"""Codex's `forbidden` rules, and the paths that its permission profiles deny."""

import ast
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acp_broker.access.globs import Rule
from acp_broker.agents.needs import Needs
from acp_broker.agents.rules import OwnRules, home_of, in_project, table, table_of, text_of, unreadable

_PARAMETERS = ("pattern", "decision", "match", "not_match", "justification")


def read(needs: Needs, env: Mapping[str, str]) -> OwnRules:
    if needs.access == "full":
        return OwnRules()
    home = home_of(env, "CODEX_HOME", ".codex")
    files = [*sorted(home.glob("rules/*.rules")), *in_project(needs, ".codex/rules/*.rules")]
    forbidden = "".join(rule for file in files for rule in _forbidden(file))
    configs = map(table_of, (home / "config.toml", *in_project(needs, ".codex/config.toml")))
    hide = tuple(Rule(path) for config in configs for path in _denied(config))
    return OwnRules(hide=hide, setup={"files": {"forbidden.rules": forbidden}} if forbidden else {})


def _forbidden(file: Path) -> Iterator[str]:
    """The files are Starlark, whose calls read as Python's. Nothing in them is run."""
    try:
        tree = ast.parse(text_of(file))
        constants = {
            target.id: statement.value
            for statement in tree.body
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "prefix_rule":
                given = dict(zip(_PARAMETERS, call.args, strict=False)) | {
                    str(each.arg): each.value for each in call.keywords
                }
                given = {name: constants.get(getattr(node, "id", ""), node) for name, node in given.items()}
                if "decision" in given and ast.literal_eval(given["decision"]) == "forbidden":
                    kept = (name for name in ("pattern", "decision", "justification") if name in given)
                    words = (f"{name}={json.dumps(ast.literal_eval(given[name]), ensure_ascii=False)}" for name in kept)
                    yield f"prefix_rule({', '.join(words)})\n"
    except SyntaxError as error:
        raise unreadable(file, f"{error.msg} in line {error.lineno}") from None
    except (ValueError, TypeError, RecursionError):
        raise unreadable(file, "a rule that may forbid something is computed, and not written out") from None


def _denied(config: dict[str, Any]) -> Iterator[str]:
    profile, seen = str(config.get("default_permissions")), set()
    while profile not in seen:
        seen.add(profile)
        for path, access in table(config, "permissions", profile, "filesystem").items():
            entries = access.items() if isinstance(access, dict) else [(".", access)]
            base = "." if path in (":workspace_roots", ":project_roots") else path
            for inner in (inner for inner, level in entries if level in ("deny", "none") and not base.startswith(":")):
                yield base if inner == "." else f"{base}/{inner}"
        profile = str(table(config, "permissions", profile).get("extends"))
