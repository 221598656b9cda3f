"""A program that moves staged files into a checkout: all of them, or none. It outlives a broker that is killed.

Arguments: the checkout and the staging folder, which has the files under `new/` and is deleted at the end.
Input: one line, a JSON list of [path, stamp when it was read, whether to write rather than delete it].
Output: a JSON list of the paths that have changed since; if there is one, the checkout was put back as it was.
"""

import json
import os
import shutil
import signal
import stat
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

Stamp = Sequence[int] | None
Step = tuple[str, Stamp, bool]


class Changed(Exception):
    """Someone else wrote to this path."""


def swap(steps: Sequence[Step], staging: str) -> None:
    for path, stamp, _ in steps:
        if stamp and _stamp(path) != stamp:
            raise Changed(path)
    with ExitStack() as undo:
        for number, (path, stamp, write) in enumerate(steps):
            _clear_way(path, undo)
            if not _matches(path, stamp):
                raise Changed(path)
            if write:
                _write(path, f"{staging}/new/{path}", f"{staging}/{number}" if stamp else None, undo)
            else:
                os.rename(path, f"{staging}/{number}")
                undo.callback(_restore, path, None, f"{staging}/{number}")
        for number, (path, stamp, _) in enumerate(steps):
            if stamp and not _matches(f"{staging}/{number}", stamp):  # written through a descriptor that was open
                raise Changed(path)
        undo.pop_all()
    for path, _, write in steps:
        if not write:
            with suppress(OSError):  # not empty
                os.removedirs(os.path.dirname(path))


def _clear_way(path: str, undo: ExitStack) -> None:
    """Make the folders above `path`, and remove the empty ones at it."""
    parts = path.split("/")
    for parent in ("/".join(parts[:end]) for end in range(1, len(parts))):
        if not os.path.lexists(parent):
            os.mkdir(parent)
            undo.callback(_remove_if_empty, parent)
        elif not _is_folder(parent):
            raise Changed(path)
    if _is_folder(path):
        for folder, _, files in os.walk(path, topdown=False):
            if files:
                raise Changed(path)
            mode = stat.S_IMODE(os.stat(folder).st_mode)
            os.rmdir(folder)
            undo.callback(os.makedirs, folder, mode, exist_ok=True)


def _write(path: str, staged: str, backup: str | None, undo: ExitStack) -> None:
    written = _stamp(staged)
    if backup:
        try:
            os.link(path, backup, follow_symlinks=False)  # so that the path is never missing
        except OSError:
            os.rename(path, backup)
    undo.callback(_restore, path, written, backup)
    os.rename(staged, path)


def _restore(path: str, written: Stamp, backup: str | None) -> None:
    if os.path.lexists(path):
        if not _matches(path, written):  # never replaced, or edited since
            return
        if not backup:
            os.unlink(path)
    if backup:
        os.rename(backup, path)


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _stamp(path: str) -> Stamp:
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode = stat.S_IFMT(found.st_mode) | found.st_mode & stat.S_IXUSR
    return [mode, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns]


def _matches(path: str, stamp: Stamp) -> bool:
    """Leaves out the ctime, which our own links and renames change."""
    found = _stamp(path)
    return (found and found[:-1]) == (stamp and stamp[:-1])


def main(root: str, staging: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    changed = []
    try:
        line = sys.stdin.readline()
        if line.endswith("\n"):  # else the broker died first
            os.chdir(root)
            swap(json.loads(line), staging)
    except Changed as error:
        changed = list(error.args)
    except OSError as error:
        sys.exit(str(error))
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    print(json.dumps(changed))


if __name__ == "__main__":
    main(*sys.argv[1:])
