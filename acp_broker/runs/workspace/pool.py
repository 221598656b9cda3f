"""Idle copies, kept so that the next run need copy only what differs. Everything here blocks."""

import os
import time
from contextlib import suppress
from pathlib import Path

from acp_broker.runs.workspace.copies import Copy
from acp_broker.runs.workspace.files import Unmeasurable, delete_folder
from acp_broker.runs.workspace.places import POOL, key_of
from acp_broker.runs.workspace.record import CONTENTS, CopyRecord, drop_record, load_record
from acp_broker.runs.workspace.tree import EMPTY, differing
from acp_broker.runs.workspace.watching import stop_watching

MAX_IDLE_SECONDS = 7 * 86400
_MAX_WASTED_BYTES = 64 << 20
_TREE = "tree"


def take(checkout: Path, path: Path, folder: Path) -> Copy:
    """An idle copy or else an empty one, at `path` and with its record in `folder`. It has yet to be refreshed."""
    for parent in (path.parent, folder.parent):
        parent.mkdir(mode=0o700, exist_ok=True)
    for idle in _idle(folder.parent.parent / POOL / key_of(checkout)):
        try:
            idle.rename(folder)
        except FileNotFoundError:  # another run was first
            continue
        with suppress(OSError, Unmeasurable):
            if record := load_record(folder):
                drop_record(folder)
                (folder / _TREE).rename(path)
                return Copy(checkout, path, folder, record)
        delete_folder(folder)
    folder.mkdir()
    path.mkdir()
    return Copy(checkout, path, folder, CopyRecord())


def give_back(copy: Copy, at_most: int) -> None:
    """The copy must have been looked at since its last change, and its record must have been dropped."""
    record, pool = copy.record, copy.folder.parent.parent / POOL / key_of(copy.checkout)
    wasted = (copy.folder / CONTENTS).stat().st_size - 2 * record.first_size
    if len(_idle(pool)) >= at_most or wasted > _MAX_WASTED_BYTES:
        stop_watching(record.name)
        return
    record.stale |= {*differing(record.own, copy.latest), *record.updated, *record.conflicts}
    usual = copy.folder.stat().st_mode
    for folder, listing in copy.latest.items():
        # The run may have made it read-only.
        if not listing[0] or listing[0] != record.own.get(folder, EMPTY)[0]:
            (copy.path / folder).chmod(usual)
    record.own = copy.latest
    for folder in (folder for folder, listing in record.own.items() if listing[4]):
        delete_folder(copy.path / folder / ".git")
    (copy.folder / "wanted").unlink(missing_ok=True)
    copy.path.rename(copy.folder / _TREE)
    pool.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Under a name that no run takes until the record is there, and that is no longer the run's.
    half_way = copy.folder.rename(pool / f".{os.urandom(8).hex()}")
    record.save(half_way)
    half_way.rename(pool / half_way.name[1:])
    prune(pool.parent.parent, MAX_IDLE_SECONDS)


def prune(home: Path, older_than: float) -> None:
    for idle in (home / POOL).glob("*/*"):
        with suppress(OSError):
            if time.time() - idle.stat().st_mtime >= older_than:
                delete_folder(idle.rename(idle.with_name(f".{os.urandom(8).hex()}")))
                idle.parent.rmdir()


def _idle(pool: Path) -> list[Path]:
    """The one that was used last comes first, since it differs least."""
    found = {}
    for idle in pool.glob("[!.]*"):
        with suppress(FileNotFoundError):
            found[idle] = idle.stat().st_mtime_ns
    return sorted(found, key=found.__getitem__, reverse=True)
