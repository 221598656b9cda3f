"""Noticing an agent's file changes as they happen, whatever made them."""

import stat
from base64 import b64encode
from collections.abc import Callable, Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.workspace.files import MAX_FILE_BYTES, Folder, Version
from acp_broker.runs.workspace.measure import take_baseline


class Watch:
    def __init__(
        self, root: Path, ignored: Collection[Path], leftovers: Collection[str], warn: Callable[[str], None]
    ) -> None:
        """`leftovers` are names that the agent's sandbox puts there empty, and that the broker takes away again."""
        self._root = root
        self._ignored = [path for path in ignored if not root.is_relative_to(path)]
        self._leftovers = leftovers
        self._warn = warn
        self._scratch = TemporaryDirectory(prefix="acp-broker-record-")
        self._baseline = take_baseline(root, Path(self._scratch.name))
        self._recorded: dict[str, Version | None] = {}

    def news(self, redactor: Redactor) -> list[dict[str, Any]]:
        """An entry for each file that has changed since the last call."""
        changes = self._baseline.differences()
        if changes is None:
            self._warn(f"{self._root} is too large to scan, so the cassette lacks its file changes.")
            return []
        folder, entries = Folder(self._root), []
        for path in sorted({*self._recorded, *(change.path.removeprefix(self._baseline.prefix) for change in changes)}):
            version = folder.version(path)
            if (path in self._recorded and self._recorded[path] == version) or self._is_ignored(path, version):
                continue
            self._recorded[path] = version
            name = redactor.whole(path)
            if version is None:
                entries.append({"file": name, "deleted": True})
            elif version.content is None or version.mode is None:
                self._warn(f"The cassette lacks {name}, which is unreadable or over {MAX_FILE_BYTES >> 20} MiB.")
            else:
                entries.append({"file": name, **_describe(version.mode, redactor.data(version.content))})
        # Deletions come first, since a file may take the place of a folder.
        return sorted(entries, key=lambda entry: "deleted" not in entry)

    def close(self) -> None:
        self._scratch.cleanup()

    def _is_ignored(self, path: str, version: Version | None) -> bool:
        is_leftover = path in self._leftovers and version is not None and not version.content
        return is_leftover or any(map((self._root / path).is_relative_to, self._ignored))


def _describe(mode: int, content: bytes) -> dict[str, Any]:
    if stat.S_ISLNK(mode):
        return {"link": content.decode(errors="replace")}
    executable = {"executable": True} if mode & stat.S_IXUSR else {}
    try:
        return {"text": content.decode(), **executable}
    except UnicodeDecodeError:
        return {"base64": b64encode(content).decode(), **executable}
