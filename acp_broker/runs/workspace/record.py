"""What the broker knows of one copy: how it and its checkout looked when it was made, and its first bytes."""

import marshal
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acp_broker.runs.workspace.copying import digest_of
from acp_broker.runs.workspace.files import Large, Unmeasurable, Version
from acp_broker.runs.workspace.tree import Tree

_FORMAT_VERSION = 1
_MARSHAL_VERSION = 4
_FILE = "record"
CONTENTS = "contents"

Kept = Any
"""A version of a file in `Contents`, or None for no file."""


@dataclass
class CopyRecord:
    name: str = field(default_factory=lambda: os.urandom(8).hex())
    """It stays the same from run to run."""
    source: Tree = field(default_factory=dict)
    own: Tree = field(default_factory=dict)
    base: dict[str, Kept] = field(default_factory=dict)
    """What the run's work is measured against. It lacks generated files, and in them only `own` shows a change."""
    stale: set[str] = field(default_factory=set)
    """Files to copy again before the next use, whatever their stamps say."""
    behind: set[str] = field(default_factory=set)
    """Files that began as they were at another time, or in another commit."""
    updated: dict[str, Kept] = field(default_factory=dict)
    """Files whose base has caught up with the checkout, each with its first one."""
    conflicts: dict[str, tuple[Kept, ...]] = field(default_factory=dict)
    """For each that the agent was asked to settle: the checkout's version, its own, and what it was left with."""
    left_out: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    head: str | None = None
    """The commit that the work began on, in the user's own repository."""
    started_ns: int = 0
    first_size: int = 0
    """Of the contents, when all of them were in use."""

    def follow_move(self, old: Path, new: Path) -> None:
        """Large files are kept only as the places where the checkout has them."""
        for path, kept in self.base.items():
            if kept and kept[1] < 0 and kept[2] and kept[2][0] == f"{old}/{path}":
                self.base[path] = (kept[0], -1, (f"{new}/{path}", *kept[2][1:]), *kept[3:])

    def save(self, folder: Path) -> None:
        (folder / f"{_FILE}.new").write_bytes(marshal.dumps((_FORMAT_VERSION, vars(self)), _MARSHAL_VERSION))
        (folder / f"{_FILE}.new").replace(folder / _FILE)


def load_record(folder: Path) -> CopyRecord | None:
    try:
        version, fields = marshal.loads((folder / _FILE).read_bytes())
    except FileNotFoundError:
        return None
    except (EOFError, ValueError, TypeError):
        raise Unmeasurable(f"{folder / _FILE} is damaged") from None
    if version > _FORMAT_VERSION:
        raise Unmeasurable(f"{folder} has format {version}, from a newer acp-broker. Upgrade to open it")
    return CopyRecord(**fields)


def _found_again(large: Large, digest: str) -> Large:
    with suppress(OSError):
        found = os.lstat(large.file)
        if found.st_size == large.size and digest_of(large.file) == digest:
            return large._replace(mtime_ns=found.st_mtime_ns)
    return large


def drop_record(folder: Path) -> None:
    """A copy without one is half made or half put away, and holds no work."""
    (folder / _FILE).unlink(missing_ok=True)


class Contents:
    """One file to which versions are only ever added."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / CONTENTS).open("a+b")

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def put(self, version: Version | None) -> Kept:
        if version is None:
            return None
        if version.content is None:
            return version.mode, -1, version.large and tuple(version.large)
        return version.mode, self._file.tell(), self._file.write(version.content)

    def get(self, kept: Kept) -> Version | None:
        if kept is None:
            return None
        mode, offset, size, *digest = kept
        if offset < 0:
            large = size and Large(*size)
            return Version(mode, None, _found_again(large, digest[0]) if any(digest) and not large.is_there else large)
        self._file.seek(offset)
        content = self._file.read(size)
        self._file.seek(0, 2)
        if len(content) != size:
            raise Unmeasurable(f"{self._file.name} is damaged")
        return Version(mode, content)
