"""Telling the user's uncommitted work in a checkout from what earlier runs merged into it. Everything here blocks."""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.checkout import is_checkout
from acp_broker.runs.workspace.files import MAX_LARGE_BYTES, Folder, Version, has_same_content
from acp_broker.runs.workspace.git import Entry
from acp_broker.runs.workspace.places import key_of
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import head_of
from acp_broker.runs.workspace.threeway import find_moves
from acp_broker.runs.workspace.tree import folders_above

_FORMAT_VERSION = 1
_MAX_REMEMBERED = 20_000


class Uncommitted:
    """Of the paths that one merge changes, as they are before it."""

    def __init__(self, root: Path, changes: ChangeSet, records: Path, parents_work: ChangeSet | None) -> None:
        """What a parent has done in place is not the user's either."""
        self._root = root
        self._changes = changes
        self._file = records / f"{key_of(root)}.json"
        self._committed = self._in_head()
        merged, folder = self._read_record(), Folder(root)
        on_disk = {change.path: folder.version(change.path) for change in changes.files}
        on_disk |= {path: before for path, before, _ in (parents_work.files if parents_work else ()) if path in on_disk}
        self._users = {
            path: version
            for path, version in on_disk.items()
            if merged.get(path, "") != _digest(version) and not self._is_committed(path, version)
        }

    def taken_back(self) -> list[str]:
        """The user's files that the merge would delete, or return to their committed state."""
        mine = [each for each in self._changes.files if each.path in self._users]
        gone = {path: before for path, before, after in mine if before and not after}
        moved = find_moves(gone, {path: after for path, before, after in self._changes.files if after and not before})
        return [
            path
            for path, before, after in mine
            if path not in moved
            and not (before and after and has_same_content(before, after))
            and (self._is_committed(path, after) if after else self._users[path])
        ]

    def note_merged(self) -> None:
        """If this is lost, a later merge only waits for `apply` where it need not."""
        paths, folder = {change.path for change in self._changes.files}, Folder(self._root)
        merged = {path: digest for path, digest in self._read_record().items() if path not in paths}
        merged |= {path: _digest(folder.version(path)) for path in paths - self._users.keys()}
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            with NamedTemporaryFile("w", dir=self._file.parent, delete=False) as file:
                json.dump({"version": _FORMAT_VERSION, "files": dict([*merged.items()][-_MAX_REMEMBERED:])}, file)
            os.replace(file.name, self._file)

    def _read_record(self) -> dict[str, str | None]:
        with suppress(OSError, ValueError, KeyError):
            if (record := json.loads(self._file.read_bytes()))["version"] == _FORMAT_VERSION:
                return dict(record["files"])
        return {}

    def _in_head(self) -> dict[str, tuple[str, Entry]]:
        """Each with the repository that has it, which may be a submodule."""
        by_repository = defaultdict(list)
        for path, *_ in self._changes.files:
            inner = (above for above in reversed([*folders_above(path)]) if is_checkout(self._root / above))
            top = next(inner, "")
            by_repository[top].append(path.removeprefix(top))
        found: dict[str, tuple[str, Entry]] = {}
        for top, paths in by_repository.items():
            if not is_checkout(self._root / top):
                continue
            repository = Repository(self._root / top)
            entries = repository.entries_in(head_of(repository.folder), paths)
            found |= {top + path: (top, entry) for path, entry in entries.items()}
        return found

    def _is_committed(self, path: str, version: Version | None) -> bool:
        if version is None or path not in self._committed:
            return version is None and path not in self._committed
        top, entry = self._committed[path]
        content = version.content
        if version.large and version.is_known and version.large.size <= MAX_LARGE_BYTES:
            content = Path(version.large.file).read_bytes()
        if content is None:
            return False
        digest = hashlib.sha1 if len(entry.blob) == hashlib.sha1().digest_size * 2 else hashlib.sha256
        if digest(b"blob %d\0%s" % (len(content), content)).hexdigest() == entry.blob:
            return True
        return Repository(self._root / top).store(content, path.removeprefix(top), writes=False) == entry.blob


def _digest(version: Version | None) -> str | None:
    if version is None:
        return None
    return str(version.large[1:]) if version.large else hashlib.sha256(version.content or b"").hexdigest()[:16]
