"""opencode's `permission` tables, in which the last rule that matches wins."""

import glob
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.access.globs import Rule
from acp_broker.agents.needs import Needs
from acp_broker.agents.rules import OwnRules, home_of, in_project, parse_table, strings, table, table_of

_NAMES = ("opencode.json", "opencode.jsonc")


class _Entry(NamedTuple):
    tool: str
    pattern: str
    action: str


# By itself it asks before it reads these. A build needs those that are source code.
_OWN_GUARD = (
    *(_Entry("read", pattern, "deny") for pattern in ("*.env", "*.env.*")),
    *(_Entry("read", f"*.env.{ending}", "allow") for ending in ("example", "*ts", "*js", "*sx", "py", "go", "rs")),
)


def read(needs: Needs, env: Mapping[str, str]) -> OwnRules:
    home = home_of(env, "XDG_CONFIG_HOME", ".config") / "opencode"
    files = [*(home / name for name in ("config.json", *_NAMES)), *map(Path, strings(env.get("OPENCODE_CONFIG")))]
    given = [
        parse_table(env.get(name, ""), Path(f"${name}")) for name in ("OPENCODE_CONFIG_CONTENT", "OPENCODE_PERMISSION")
    ]
    users = [
        entry for config in (*map(table_of, files), given[0], {"permission": given[1]}) for entry in _entries(config)
    ]
    project_files = in_project(needs, *_NAMES, *(f".opencode/{name}" for name in _NAMES))
    # Each is a list of its own, so that a repository's exception lifts none of the user's rules.
    lists = [users, *(list(_entries(table_of(file))) for file in project_files)]
    setup = {"files": {"rules.json": {"lists": lists}}}
    if needs.access == "full":
        return OwnRules(setup=setup)
    named = [entry for entry in users if entry.tool == "read" and (entry.pattern != "*" or entry.action == "deny")]
    named += (_Entry("read", ".env", "allow") for _ in needs.root.glob(".env/pyvenv.cfg"))
    hide = [rule for entries in ([*_OWN_GUARD, *named], *lists[1:]) for rule in _denied(entries, "read", needs)]
    protect = [rule for entries in lists for rule in _denied(entries, "edit", needs)]
    return OwnRules(tuple(hide), tuple(protect), setup=setup)


def _entries(config: dict[str, Any]) -> Iterator[_Entry]:
    for scope in (config, table(config, "agent", "build")):
        for tool, is_on in table(scope, "tools").items():
            if is_on is False:
                yield _Entry("edit" if tool in ("write", "patch") else tool, "*", "deny")
        permission = scope.get("permission")
        for tool, rules in ({"*": permission} if isinstance(permission, str) else table(permission)).items():
            patterns = {"*": rules} if isinstance(rules, str) else table(rules)
            yield from (_Entry(tool, pattern, str(action)) for pattern, action in patterns.items())


def _denied(entries: list[_Entry], tool: str, needs: Needs) -> Iterator[Rule]:
    own = [entry for entry in entries if fnmatchcase(tool, entry.tool)]
    for index, entry in enumerate(own):
        lifting = [later.pattern for later in own[index + 1 :] if later.action != "deny"]
        if entry.action == "deny" and "*" not in lifting:
            yield Rule(_glob(entry.pattern, needs), tuple(_glob(pattern, needs) for pattern in lifting))


def _glob(pattern: str, needs: Needs) -> str:
    """There a `*` spans folders, and a path starts at the top of the checkout."""
    pattern = pattern.replace("$HOME", "~").replace("[", "[[]")
    if pattern.startswith(("/", "~")):
        return pattern
    *folders, name = pattern.removesuffix("/*").split("/")
    spanning = [part for each in (*folders, name) for part in (["**", each] if each.startswith("*") else [each])]
    root = needs.root if not pattern.startswith("*") else None
    return "/".join([glob.escape(str(root)), *spanning] if root else spanning)
