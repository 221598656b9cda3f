"""A program that moves staged files into a checkout: all of them, or none. It outlives a broker that is killed.

Arguments: the checkout and the staging folder, which has the files under `new/` and is deleted at the end.
Input: a marshalled list of (path, stamp when it was read, whether to write rather than delete it).
Output: a marshalled list of the paths that have changed since; if there is one, the checkout was put back as it was.

Every merge waits for it, so it imports almost nothing.
"""

import _signal as signal  # type: ignore[import-not-found]
import marshal
import os
import stat
import sys

Stamp = tuple[int, ...] | None
Step = tuple[str, Stamp, bool]
Undo = list["Callable[[], None]"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Changed(Exception):
    """Someone else wrote to this path."""


def swap(steps: list[Step], staging: str) -> None:
    for path, stamp, _ in steps:
        if stamp and _stamp(path) != stamp:
            raise Changed(path)
    undo: Undo = []
    try:
        for number, (path, stamp, write) in enumerate(steps):
            _clear_way(path, undo)
            if not _matches(path, stamp):
                raise Changed(path)
            if write:
                _write(path, f"{staging}/new/{path}", f"{staging}/{number}" if stamp else None, undo)
            else:
                _set_aside(path, f"{staging}/{number}", undo)
        for number, (path, stamp, _) in enumerate(steps):
            if stamp and not _matches(f"{staging}/{number}", stamp):  # written through a descriptor that was open
                raise Changed(path)
    except BaseException:
        for step in reversed(undo):
            _try(step)
        raise
    for path, _, write in steps:
        if not write:
            _try(os.removedirs, os.path.dirname(path))


def _set_aside(path: str, backup: str, undo: Undo) -> None:
    os.rename(path, backup)
    undo.append(lambda: _restore(path, None, backup))


def _clear_way(path: str, undo: Undo) -> None:
    """Make the folders above `path`, and remove the empty ones at it."""
    parts = path.split("/")
    for parent in ("/".join(parts[:end]) for end in range(1, len(parts))):
        if not os.path.lexists(parent):
            _make_folder(parent, undo)
        elif not _is_folder(parent):
            raise Changed(path)
    if _is_folder(path):
        for folder, _, files in os.walk(path, topdown=False):
            if files:
                raise Changed(path)
            _remove_folder(folder, undo)


def _make_folder(folder: str, undo: Undo) -> None:
    os.mkdir(folder)
    undo.append(lambda: os.rmdir(folder))


def _remove_folder(folder: str, undo: Undo) -> None:
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    os.rmdir(folder)
    undo.append(lambda: os.makedirs(folder, mode, exist_ok=True))


def _write(path: str, staged: str, backup: str | None, undo: Undo) -> None:
    written = _stamp(staged)
    if backup:
        try:
            os.link(path, backup, follow_symlinks=False)  # so that the path is never missing
        except OSError:
            os.rename(path, backup)
    undo.append(lambda: _restore(path, written, backup))
    os.rename(staged, path)


def _restore(path: str, written: Stamp, backup: str | None) -> None:
    if os.path.lexists(path):
        if not _matches(path, written):  # never replaced, or edited since
            return
        if not backup:
            os.unlink(path)
    if backup:
        os.rename(backup, path)


def _try(step: "Callable[..., None]", *arguments: str) -> None:
    try:  # noqa: SIM105 - contextlib is slow to import
        step(*arguments)
    except OSError:
        pass


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _stamp(path: str) -> Stamp:
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode = stat.S_IFLNK if stat.S_ISLNK(found.st_mode) else stat.S_IFMT(found.st_mode) | found.st_mode & 0o777
    return mode, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns


def _matches(path: str, stamp: Stamp) -> bool:
    """Leaves out the ctime, which our own links and renames change."""
    found = _stamp(path)
    return (found and found[:-1]) == (stamp and stamp[:-1])


def main(root: str, staging: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    changed = []
    try:
        steps = marshal.loads(sys.stdin.buffer.read())
        os.chdir(root)
        swap(steps, staging)
    except (EOFError, ValueError):  # the broker died first
        pass
    except Changed as error:
        changed = list(error.args)
    except OSError as error:
        sys.exit(str(error))
    finally:
        for folder, inner, files in os.walk(staging, topdown=False):
            for name in (*inner, *files):
                _try(os.unlink, f"{folder}/{name}")
            _try(os.rmdir, folder)
    sys.stdout.buffer.write(marshal.dumps(changed))


if __name__ == "__main__":
    main(*sys.argv[1:])
