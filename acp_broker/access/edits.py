"""Commands that only make, move, copy or remove files in the workspace.

Every part of a command is judged against the disk as it is before the first one runs. That holds because no edit here
makes, moves or replaces a link, or opens a closed folder: each later path leads where it did, or nowhere.
"""

import os
import re
import unicodedata
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path

from acp_broker.access.expansion import expand
from acp_broker.access.paths import Boundary
from acp_broker.access.shell import expands

_MAX_FILES = 2000  # in all of a command's operands and the folders among them
_OPTIONS = {
    "chmod": r"-[Rv]+",
    "cp": r"-[afnprRv]+|--(recursive|force)",
    "mkdir": r"-[pv]+|--parents",
    "mv": r"-[fnv]+|--force",
    "rm": r"-[dfrRv]+|--(recursive|force)",
    "rmdir": r"-v",
    "touch": r"-[acm]+",
}
_MODE = re.compile(r"0?[0-7]{3}|[ugoa]*[-+=][rwxX]+(,[ugoa]*[-+=][rwxX]+)*")


class Edits:
    """Judges the edits of one command in order, and remembers what they change."""

    def __init__(self, boundary: Boundary, folders: Iterable[str]) -> None:
        self.has_made = False  # so a wildcard may match names that are not there yet
        self._boundary = boundary
        self._occupied = {up for folder in folders for up in _lineage(folder)}
        self._changed: set[Path] = set()
        self._above_changed: set[Path] = set()
        self._files_left = _MAX_FILES

    def admit(self, words: tuple[str, ...], cwd: str) -> bool:
        program, *arguments = words
        if program not in _OPTIONS:
            return False
        # Options come first: BSD takes a later one for a file.
        operands = list(dropwhile(re.compile(_OPTIONS[program]).fullmatch, arguments))
        is_recursive = any("R" in option for option in arguments[: len(arguments) - len(operands)])
        if operands[:1] == ["--"]:
            del operands[0]
        if program == "chmod" and not (operands and _MODE.fullmatch(operands.pop(0))):
            return False
        if not operands or not all(map(_is_plain, operands)):
            return False
        try:
            if program in ("mkdir", "touch"):
                return not any(map(expands, operands)) and all(self._make(os.path.join(cwd, each)) for each in operands)
            if program in ("cp", "mv"):
                *sources, target = operands
                if not sources or expands(target):
                    return False
                target = os.path.join(cwd, target)
                return all(self._copy(path, target, moves=program == "mv") for path in self._paths(sources, cwd))
            if program == "chmod":
                return all(self._set_mode(path, is_recursive=is_recursive) for path in self._paths(operands, cwd))
            return all(map(self._change, self._paths(operands, cwd)))
        except (OSError, _Untold):
            return False

    def _paths(self, words: list[str], cwd: str) -> list[str]:
        paths: list[str] = []
        for word in words:
            found = None if self.has_made and expands(word) else expand(word, cwd, self._boundary)
            if found is None or not all(map(_is_plain, found)):
                raise _Untold
            self._count(len(found))
            paths += (os.path.join(cwd, path) for path in found)
        return paths

    def _change(self, path: str) -> bool:
        if not self._boundary.may_change(path):
            return False
        place, *above = _lineage(path)
        self._changed.add(place)
        self._above_changed.update(above)
        return True

    def _make(self, path: str) -> bool:
        self.has_made = True
        if not self._change(path) or _is_closed(path):
            return False
        written = Path(path)
        if written.name.casefold() == "head":  # it would make its folder a repository to a later `git`
            return False
        # Links that no edit can remove are harmless, such as one on the way to the workspace.
        holders = (str(up.parent) for up in (written, *written.parents) if os.path.islink(up))
        return not any(self._boundary.contains(folder) or self._boundary.may_change(folder) for folder in holders)

    def _set_mode(self, path: str, *, is_recursive: bool) -> bool:
        if not self._boundary.may_change(path):
            return False
        return not any(_is_closed(path + name) for name in (self._tree(path) if is_recursive else [""]))

    def _copy(self, source: str, target: str, *, moves: bool) -> bool:
        boundary, name = self._boundary, Path(source).name
        may_take = boundary.may_search if os.path.isdir(source) else boundary.may_read
        if name == ".." or not may_take(source) or not boundary.may_read(target) or not os.path.exists(source):
            return False
        if self._is_changed(source) or _lineage(source)[0] in self._above_changed:
            return False
        tree = self._tree(source)
        if any(os.path.islink(Path(source + below)) for below in tree):
            return False
        # Moving a folder that a shell is in would change what its `..` means.
        if moves and (_lineage(source)[0] in self._occupied or not self._change(source)):
            return False
        is_folder, is_unsure = os.path.isdir(target), self._is_changed(target)
        places = []
        if is_folder or is_unsure or _lineage(target)[0] in self._above_changed:
            places.append(os.path.join(target, name))
        if not is_folder or is_unsure or (not moves and source.endswith(("/", "/."))):  # BSD's `cp -r a/ b` fills b
            places.append(target)
        return all(self._make(place + below) for place in places for below in tree)

    def _is_changed(self, path: str) -> bool:
        return not self._changed.isdisjoint(_lineage(path))

    def _tree(self, top: str) -> list[str]:
        """What to append to `top` to name it and all that is below it."""
        found = [""]
        for below in found:
            if os.path.isdir(top + below) and not (below and os.path.islink(top + below)):
                if _is_closed(top + below):
                    raise _Untold
                names = os.listdir(top + below)
                self._count(len(names))
                found += (f"{below}/{name}" for name in names)
        return found

    def _count(self, files: int) -> None:
        self._files_left -= files
        if self._files_left < 0:
            raise _Untold


class _Untold(Exception):
    """What the command would touch cannot be told."""


def _is_plain(operand: str) -> bool:
    """Not an option, and no `..` after a name: `mkdir -p a/../b` makes `a` too."""
    return operand[:1] not in ("", "-") and ".." not in dropwhile(("..", ".").__contains__, operand.split("/"))


def _is_closed(path: str) -> bool:
    """A folder whose links cannot be seen now."""
    return os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK)


def _lineage(path: str) -> list[Path]:
    """The place and those above it, spelt so that names which some file systems take for one are equal."""
    place = Path(unicodedata.normalize("NFD", os.path.realpath(path)).casefold())
    return [place, *place.parents]
