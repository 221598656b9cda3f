"""The baseline of a plain folder: a record of every file in it, as long as they are few enough."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acp_broker.runs.workspace.files import Candidate, Folder, Record, Unmeasurable, record_files

MAX_ENTRIES = 20_000
MAX_SECONDS = 0.5
_ALLOWANCE_AFTER = 5  # the run may have added files, and its start no longer waits on us


def record_scan(root: Path, store: Path) -> None:
    started_ns = time.time_ns()
    record_files(Folder(root), store, started_ns, _list_files(root, MAX_ENTRIES, MAX_SECONDS), favoured=())


def scan_candidates(root: Path, store: Path) -> Iterator[Candidate]:
    listed = _list_files(root, MAX_ENTRIES * _ALLOWANCE_AFTER, MAX_SECONDS * _ALLOWANCE_AFTER)
    return Record(store).candidates(Folder(root), listed)


def _list_files(root: Path, max_entries: int, max_seconds: float) -> list[str]:
    deadline = time.monotonic() + max_seconds
    files: list[str] = []
    folders = [""]
    for folder in folders:
        with suppress(OSError), os.scandir(root / folder) as entries:  # unreadable, or gone meanwhile
            for entry in entries:
                if len(files) + len(folders) > max_entries or time.monotonic() > deadline:
                    raise Unmeasurable(f"{root} is too large to scan")
                if entry.name == ".git":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    files.append(folder + entry.name)
    return files
