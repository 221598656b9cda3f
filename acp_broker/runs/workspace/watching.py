"""Scanning a tree again at the cost of what has happened in it, where the kernel can say that."""

import os
import threading
from collections.abc import Hashable

from acp_broker.runs.workspace.tree import Skips, Tree, scan
from acp_broker.support.inotify import CONTENTS, NAMES, FolderWatch

# The user's editors and servers need watches too.
_MAX_TREES = 12
_MAX_FOLDERS = 40_000

_watches: dict[Hashable, "TreeWatch"] = {}
_finding = threading.RLock()


class TreeWatch:
    def __init__(self) -> None:
        self._kernel = FolderWatch(NAMES | CONTENTS)
        self._tree: Tree = {}
        self._watched: set[str] = set()
        self._turn = threading.Lock()

    def scan(self, root: str, earlier: Tree, *, is_ours: bool, skips: Skips | None = None) -> Tree:
        """`earlier` only saves time, at the first scan."""
        with self._turn:
            news = self._kernel.news()
            quiet = set() if news is None else self._watched - {event.folder for event in news}
            # A write under another of its names is told only to the folder of that name.
            if any(_has_other_names(f"{root}/{each.folder}{each.name}") for each in news or () if not each.is_folder):
                quiet = set()
            room = _MAX_FOLDERS - sum(each._kernel.size for each in list(_watches.values()))

            def watch(folder: str) -> None:
                nonlocal room
                room -= folder not in self._watched
                is_watched = room >= 0 and self._kernel.add(f"{root}/{folder}"[:-1], folder)
                (self._watched.add if is_watched else self._watched.discard)(folder)

            tree, self._tree = self._tree or earlier, {}
            try:
                self._tree = scan(root, tree, is_ours=is_ours, skips=skips, quiet=quiet, before_reading=watch)
            finally:
                self._watched &= self._tree.keys()
            return self._tree

    def close(self) -> None:
        with self._turn:
            self._kernel.close()


def watch_of(key: Hashable) -> TreeWatch:
    """The same key must mean the same folder, though that may have been renamed, and the same `skips`."""
    with _finding:
        watch = _watches[key] = _watches.pop(key) if key in _watches else TreeWatch()
        if len(_watches) > _MAX_TREES:
            stop_watching(next(iter(_watches)))
    return watch


def stop_watching(key: Hashable) -> None:
    with _finding:
        watch = _watches.pop(key, None)
    if watch:
        # The kernel takes some milliseconds over it.
        threading.Thread(target=watch.close, daemon=True).start()


def is_on_a_disk(folder: str) -> bool:
    """Nobody hears what another machine does to a shared folder, and those have no device of their own."""
    return os.major(os.stat(folder).st_dev) != 0


def _has_other_names(file: str) -> bool:
    try:
        return os.lstat(file).st_nlink > 1
    except OSError:
        return False
