"""What a folder tree looked like, in enough detail to tell later which files have been touched."""

import errno
import os
import stat
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress

Listing = tuple[int, list[str], list[int], list[str], bool]
"""A folder's stamp, its files, their stamps, its folders, and whether it has a `.git`. Plain, for marshal."""
Tree = dict[str, Listing]
"""By folder: "" or "some/folder/". A folder comes before those in it."""

UNSURE = 0
"""The stamp of what changed so lately that it could change again and keep its times."""
EMPTY: Listing = (UNSURE, [], [], [], False)
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


Skips = Callable[[str, list[str]], Container[str]]
"""Picks from a folder's names."""


def scan(
    root: str,
    earlier: Tree,
    *,
    is_ours: bool,
    skips: Skips | None = None,
    quiet: Container[str] = (),
    before_reading: Callable[[str], None] = lambda _: None,
) -> Tree:
    """A folder that is `quiet` is as `earlier` has it, unless another has taken its place.

    In a tree that `is_ours`, a folder that was shut is opened, and a file's stamp is never unsure: a copied file has
    the time of its original, which any write changes.
    """
    found: Tree = {}
    now, waiting = time.time_ns(), [("", False)]
    for folder, is_same_folder in waiting:
        before = earlier.get(folder, EMPTY)
        is_quiet = folder in quiet and before is not EMPTY and UNSURE not in before[2]
        if is_quiet and (is_same_folder or stamp_of(f"{root}/{folder}"[:-1]) == before[0]):
            listing: Listing | None = before
        else:
            is_quiet = False
            before_reading(folder)
            listing = _read(f"{root}/{folder}"[:-1], folder, before, skips, now, is_ours)
        if listing:
            found[folder] = before if listing == before else listing
            waiting += [(f"{folder}{name}/", is_quiet) for name in listing[3]]
    return found


def _read(path: str, folder: str, before: Listing, skips: Skips | None, now: int, is_ours: bool) -> Listing | None:
    try:
        descriptor = _open(path, is_ours)
    except PermissionError:
        return EMPTY
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        return None
    try:
        own = _stamp(os.fstat(descriptor), now)
        _, files, _, folders, has_git = before if own and own == before[0] else _list(descriptor, folder, skips)
        return own, files, _stamps(descriptor, files, None if is_ours else now), folders, has_git
    finally:
        os.close(descriptor)


def differing(one: Tree, other: Tree) -> Iterator[str]:
    """The files that only one has, or that may not be the same."""
    for folder in one.keys() | other.keys():
        left, right = one.get(folder, EMPTY), other.get(folder, EMPTY)
        if (left is not right and left != right) or UNSURE in left[2]:
            ours, theirs = (dict(zip(side[1], side[2], strict=True)) for side in (left, right))
            yield from (folder + name for name in ours | theirs if not ours.get(name) or ours[name] != theirs.get(name))


def split(path: str) -> tuple[str, str]:
    end = path.rfind("/") + 1
    return path[:end], path[end:]


def folders_above(path: str) -> Iterator[str]:
    """Outermost first, without the root."""
    return (path[: end + 1] for end, char in enumerate(path) if char == "/")


class Stamps:
    """Looks files up in a tree."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._folders: dict[str, dict[str, int]] = {}

    def of(self, path: str) -> int | None:
        folder, name = split(path)
        if folder not in self._folders:
            _, files, stamps, _, _ = self._tree.get(folder, EMPTY)
            self._folders[folder] = dict(zip(files, stamps, strict=True))
        return self._folders[folder].get(name)


def stamp_of(file: str) -> int | None:
    with suppress(OSError):
        return _stamp(os.lstat(file), None)
    return None


def _open(path: str, is_ours: bool) -> int:
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags)
    except PermissionError:
        if not is_ours:
            raise
        os.chmod(path, stat.S_IRWXU)
        descriptor = os.open(path, flags)
    return descriptor


def _list(descriptor: int, folder: str, skips: Skips | None) -> Listing:
    entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(descriptor)}
    skipped = skips(folder, list(entries)) if skips else ()
    has_git = ".git" in entries and ".git" not in skipped
    names = [name for name in entries if name != ".git" and name not in skipped]
    return UNSURE, [name for name in names if not entries[name]], [], [name for name in names if entries[name]], has_git


def _stamps(descriptor: int, names: list[str], now: int | None) -> list[int]:
    try:
        found = [os.lstat(name, dir_fd=descriptor) for name in names]
    except OSError:  # one has just gone
        return [UNSURE] * len(names)
    return [_stamp(each, now) for each in found]


def _stamp(found: os.stat_result, now: int | None) -> int:
    changed = found.st_ctime_ns
    if now and now - changed < (_TICK_NS if changed % 1_000_000 else _COARSE_TICK_NS):
        return UNSURE
    return changed ^ found.st_mtime_ns >> 1 ^ found.st_ino << 24
