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
    paths = [entry for config in configs for entry in _paths_of(config)]
    hide = tuple(Rule(path) for path, level in paths if level in ("deny", "none") and not path.startswith(":"))
    # Elsewhere `read` opens a path, and inside the workspace it takes writing away.
    protect = tuple(Rule(path) for path, level in paths if level == "read" and path.startswith("./"))
    return OwnRules(hide, protect, setup={"files": {"forbidden.rules": forbidden}} if forbidden else {})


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


def _paths_of(config: dict[str, Any]) -> Iterator[tuple[str, object]]:
    profile, seen = str(config.get("default_permissions")), set()
    while profile not in seen:
        seen.add(profile)
        for path, access in table(config, "permissions", profile, "filesystem").items():
            entries = access.items() if isinstance(access, dict) else [(".", access)]
            base = "." if path in (":workspace_roots", ":project_roots") else path
            yield from ((base if inner == "." else f"{base}/{inner}", level) for inner, level in entries)
        profile = str(table(config, "permissions", profile).get("extends"))
