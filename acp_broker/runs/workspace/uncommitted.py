"""Telling the user's uncommitted work in a checkout from what earlier runs merged into it. Everything here blocks."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from acp_broker.runs.workspace.files import Folder
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.threeway import Changes

_FORMAT_VERSION = 1
_MAX_REMEMBERED = 20_000
_PATHS_AT_ONCE = 500

_Blobs = dict[str, str | None]


class Uncommitted:
    """Of the paths that one merge changes, as they are before it."""

    def __init__(self, checkout: Repository, changes: Changes, records: Path) -> None:
        self._checkout = checkout
        self._changes = changes
        self._file = records / f"{sha256(os.fsencode(checkout.folder)).hexdigest()[:16]}.json"
        self._paths = {*changes.base, *changes.theirs}
        self._committed = self._in_head()
        merged = self._read_record()
        self._users = {
            path
            for path, blob in self._on_disk(self._paths).items()
            if blob != self._committed.get(path) and (path not in merged or blob != merged[path])
        }

    def taken_back(self) -> list[str]:
        """The user's files that the merge would delete, or return to their committed state."""
        base, theirs, renamed_from = self._changes
        after = {path: theirs[path].blob if path in theirs else None for path in self._users}
        return sorted(
            path
            for path in self._users - set(renamed_from.values())
            if after[path] in (None, self._committed.get(path))
            and after[path] != (base[path].blob if path in base else None)
            and (after[path] or os.path.lexists(self._checkout.folder / path))
        )

    def note_merged(self) -> None:
        """If this is lost, a later merge only waits for `apply` where it need not."""
        merged = {path: blob for path, blob in self._read_record().items() if path not in self._paths}
        merged |= self._on_disk(self._paths - self._users)
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            with NamedTemporaryFile("w", dir=self._file.parent, delete=False) as file:
                json.dump({"version": _FORMAT_VERSION, "blobs": dict([*merged.items()][-_MAX_REMEMBERED:])}, file)
            os.replace(file.name, self._file)

    def _read_record(self) -> _Blobs:
        with suppress(OSError, ValueError):
            if (record := json.loads(self._file.read_bytes()))["version"] == _FORMAT_VERSION:
                return dict(record["blobs"])
        return {}

    def _in_head(self) -> _Blobs:
        git, paths = self._checkout._replace(env={"GIT_LITERAL_PATHSPECS": "1"}), sorted(self._paths)
        starts = range(0, len(paths), _PATHS_AT_ONCE) if git.resolve("HEAD") else ()
        rows = (
            row for at in starts for row in git.fields("ls-tree", "-r", "HEAD", "--", *paths[at : at + _PATHS_AT_ONCE])
        )
        return {path: header.split()[2] for header, path in (row.split("\t", 1) for row in rows)}

    def _on_disk(self, paths: Collection[str]) -> _Blobs:
        folder = Folder(self._checkout.folder)
        with TemporaryDirectory(prefix="acp-broker-") as temporary:
            private = self._checkout.with_index(Path(temporary, "index"))
            private.update("--add --remove --info-only", filter(folder.stamp, paths))
            found = private.entries()
        return {path: found[path].blob if path in found else None for path in paths}
