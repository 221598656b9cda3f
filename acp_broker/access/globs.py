"""The globs of `hide` and `protect`, which read much like the lines of a .gitignore.

One without a slash matches a name at any depth. One with a slash starts at the workspace, unless it starts with `/`
or `~/`. `*` stays within a name and `**` spans folders. All that is in a matching folder matches too.
"""

import glob
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

_States = frozenset[tuple[str, ...]]
"""For each way in which a path may yet match, the names that must follow. An empty tuple is a match."""


class Rule(NamedTuple):
    glob: str
    exceptions: tuple[str, ...] = ()


class Globs:
    """Rules, anchored in each of the folders that hold a copy of the workspace."""

    def __init__(self, rules: Iterable[Rule], workspaces: Iterable[Path]) -> None:
        def states(globs: Iterable[str]) -> _States:
            return frozenset(PurePath(absolute(each, folder)).parts for each in globs for folder in folders)

        folders = list(workspaces)
        self._rules = [(states([rule.glob]), states(rule.exceptions)) for rule in rules]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def match(self, path: str) -> bool:
        """Whether an absolute path, and so all that is in it, matches."""
        return any(
            () in _after(states, path) and not any(rest[:1] != ("**",) for rest in _after(exceptions, path))
            for states, exceptions in self._rules
        )

    def lead_into(self, folder: str) -> bool:
        """Whether a glob spells out the way to something in `folder`."""
        return any(rest[:1] != ("**",) for states, _ in self._rules for rest in _after(states, folder))

    def starts(self) -> set[str]:
        """For each glob, its path up to the first wildcard."""
        return {_fixed_part(names) for states, _ in self._rules for names in states}


def absolute(pattern: str, workspace: Path) -> str:
    pattern = pattern.rstrip("/") or "/"
    if pattern.startswith("~/") or pattern == "~":
        pattern = glob.escape(os.path.expanduser("~")) + pattern[1:]
    elif "/" not in pattern and pattern not in (".", ".."):
        pattern = f"**/{pattern}"
    names = PurePath(os.path.normpath(os.path.join(glob.escape(str(workspace)), pattern))).parts
    while names[-1] == "**":
        names = names[:-1]
    # Paths are compared once their links are resolved.
    fixed = _fixed_part(names)
    return os.path.join(glob.escape(os.path.realpath(fixed)), *names[len(PurePath(fixed).parts) :])


def for_a_copy(globs: Sequence[str], original: Path, copy: Path) -> list[str]:
    """With those that match in `copy` whatever the absolute ones among them match in `original`."""
    states = frozenset(PurePath(absolute(each, original)).parts for each in globs if each.startswith(("/", "~")))
    rests = sorted(_after(states, str(original))) if copy != original else []
    return list(dict.fromkeys([*globs, *(os.path.join(glob.escape(str(copy)), *rest) for rest in rests)]))


def check_glob(pattern: str) -> None:
    if pattern.startswith("!"):
        raise ValueError(f"{pattern!r}: a glob cannot make an exception to another. Name only what is meant")
    if any("," in part.partition("}")[0] for part in pattern.split("{")[1:]):
        raise ValueError(f"{pattern!r}: braces are not expanded. Give each choice as a glob of its own")


def _fixed_part(names: tuple[str, ...]) -> str:
    fixed = []
    for name in names:
        plain = name.replace("[*]", "*").replace("[?]", "?").replace("[[]", "[")
        if glob.escape(plain) != name:
            break
        fixed.append(plain)
    return os.path.join(*fixed)


@lru_cache(4096)
def _after(states: _States, path: str) -> _States:
    """Name by name and with no backtracking, since a model may have written the glob."""
    folder, name = os.path.split(path)
    before = _after(states, folder) if name else states
    if () in before:
        return before
    found = set()
    for rest in before:
        while rest[0] == "**":
            found.add(rest)
            rest = rest[1:]
        if fnmatchcase(name or "/", rest[0]):
            found.add(rest[1:])
    return frozenset(found)
