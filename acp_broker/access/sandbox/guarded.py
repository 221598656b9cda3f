"""The paths in a project that commands may not change or read, kept track of as they come and go.

Only what exists can be mounted read-only, and a stand-in would show in the user's checkout. So a guarded path that a
command has made is moved out of the workspace as soon as the command has ended.
"""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from acp_broker.access.paths import Boundary, names_settings, real
from acp_broker.contract.errors import InvalidInput

if TYPE_CHECKING:
    from acp_broker.support.inotify import FolderWatch

MAX_FOLDERS = 200_000
MAX_GUARDED = 500
_DEPENDENCY_FOLDERS = ("node_modules", "__pycache__")
_SIGNS_OF_GENERATED = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
# Within one tick of the clock a folder can change again and keep its time.
_TICK_NS = 20_000_000


class TooMany(InvalidInput):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The sandbox cannot hold: {cause}. Name folders in `hide` and `protect`, or a smaller `cwd`.")


class Guard(NamedTuple):
    is_hidden: bool
    link: str | None


class _Listing(NamedTuple):
    changed: int
    folders: list[str]
    guards: dict[str, Guard]


class GuardedPaths:
    def __init__(self, boundary: Boundary, watch: "FolderWatch | None" = None) -> None:
        self._watch = watch
        self.found: dict[str, Guard] = {}
        self._boundary = boundary
        self._root = str(boundary.root)
        self._is_writable = boundary.rights.access != "read"
        self._listings: dict[str, _Listing] = {}
        self._is_generated: dict[str, bool] = {}
        self._concealed = set(map(str, boundary.concealed))
        starts = [boundary.root] if self._is_writable or boundary.hide else []
        if boundary.hide:
            starts += (*boundary.rights.project, *boundary.rights.allow_paths)
            starts += (start for start in map(Path, boundary.hide.starts()) if boundary.shows(start))
        self._starts = [str(start) for start in dict.fromkeys(map(real, starts))]

    @property
    def hidden(self) -> list[Path]:
        return [real(path) for path, guard in self.found.items() if guard.is_hidden]

    @property
    def protected(self) -> list[Path]:
        """A link cannot be mounted on, so what it leads to is."""
        targets = (
            real(path) if guard.link else Path(path) for path, guard in self.found.items() if not guard.is_hidden
        )
        return [path for path in targets if self._boundary.root in (path, *path.parents) and self._is_writable]

    def adopt(self) -> None:
        """Take what is there now for the user's."""
        self.found = self._scan(is_limited=True)
        if len(self.found) > MAX_GUARDED:
            raise TooMany(f"{len(self.found):,} paths are hidden or protected, and at most {MAX_GUARDED} can be")

    def sweep(self, destination: Path) -> dict[str, Path | None]:
        """Move what has appeared to `destination`, and put links back. Returns each such path, with where it went."""
        # With no limit, or a command could hide a setting behind folders of its own.
        now, moved = self._scan(is_limited=False), dict[str, Path | None]()
        links = {path for path, guard in self.found.items() if guard.link}
        for path in sorted({*now, *links}) if self._is_writable else ():
            before = self.found.get(path)
            if (before and before.link == now.get(path, Guard(False, None)).link) or not self._is_inside(path):
                continue
            name = os.path.relpath(path, self._root)
            # It is gone again, or its folder has become a link, which the next sweep looks at afresh.
            with suppress(FileNotFoundError, NotADirectoryError), _opened(self._root, name) as place:
                moved[name] = _move(place, destination, name) if path in now else None
                if before and before.link:
                    os.symlink(before.link, place)
            now.pop(path, None)
            now |= {path: before} if before and before.link else {}
        self.found = now
        return moved

    def _is_inside(self, path: str) -> bool:
        return path.startswith(self._root.rstrip("/") + "/")

    def _may_be_guarded(self, path: str) -> bool:
        rules = (self._boundary.hide, self._boundary.protect)
        return names_settings(os.path.basename(path)) or any(globs.match(path) for globs in rules)

    def _has_news(self) -> bool:
        """Whether a folder, or a file that matters, may have come or gone."""
        news = self._watch.news() if self._watch else None
        return news is None or any(
            each.is_folder or self._may_be_guarded(f"{each.folder}/{each.name}") for each in news
        )

    def _scan(self, *, is_limited: bool) -> dict[str, Guard]:
        if not self._has_news() and self._listings:
            return dict(self.found)
        found: dict[str, Guard] = {}
        waiting, seen = list[str](), set[str]()
        for start in self._starts:
            if self._boundary.hide.match(start) and os.path.lexists(start):
                found[start] = Guard(True, None)
            elif start == self._root and self._boundary.protect.match(start):
                found[start] = Guard(False, None)
            waiting.append(start)
        while waiting:
            if is_limited and len(seen) > MAX_FOLDERS:
                raise TooMany(f"the project has over {MAX_FOLDERS:,} folders to look through")
            folder = waiting.pop()
            if folder not in seen and (listing := self._listing_of(folder)):
                seen.add(folder)
                found |= listing.guards
                waiting += listing.folders
        return found

    def _listing_of(self, folder: str) -> _Listing | None:
        try:
            status = os.lstat(folder)
            if (known := self._listings.get(folder)) and known.changed == status.st_ctime_ns:
                return known
            if not stat.S_ISDIR(status.st_mode):
                return None
            if self._is_writable and self._is_inside(f"{folder}/") and not os.access(folder, os.R_OK | os.X_OK):
                # A command may have shut it to keep what it holds from being found.
                os.chmod(folder, status.st_mode | stat.S_IRWXU)
            if self._watch and not self._watch.add(folder, folder) and os.access(folder, os.R_OK):
                self._watch.close()
            entries = list(os.scandir(folder))
        except OSError:
            return None
        is_settled = time.time_ns() - status.st_ctime_ns > _TICK_NS
        listing = self._listings[folder] = _Listing(status.st_ctime_ns if is_settled else 0, [], {})
        hide, protect = self._boundary.hide, self._boundary.protect
        may_change = self._is_writable and self._is_inside(f"{folder}/") and not protect.match(folder)
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            is_setting = names_settings(entry.name)
            is_skipped = is_folder and (entry.name == ".git" or self._skips(entry))
            is_hidden = bool(hide) and hide.match(entry.path) and not hide.match(folder)
            is_protected = may_change and (is_setting or (bool(protect) and protect.match(entry.path)))
            if is_hidden or is_protected:
                listing.guards[entry.path] = Guard(is_hidden, os.readlink(entry) if entry.is_symlink() else None)
            if is_folder and not (is_skipped or is_hidden or ((is_protected or is_setting) and not hide)):
                listing.folders.append(entry.path)
        return listing

    def _skips(self, folder: os.DirEntry[str]) -> bool:
        """Dependencies are many, and nobody's settings. It is decided once, since a command can make such a sign."""
        path, boundary = folder.path, self._boundary
        if path not in self._is_generated:
            self._is_generated[path] = (
                folder.name in _DEPENDENCY_FOLDERS
                or self._is_generated.get(os.path.dirname(path), False)
                or any(os.path.lexists(f"{path}/{sign}") for sign in _SIGNS_OF_GENERATED)
            )
        # A command can make any new folder look generated, so its own top is still looked at.
        if self._is_generated[path] and (
            folder.name in _DEPENDENCY_FOLDERS or self._is_generated.get(os.path.dirname(path))
        ):
            return not (boundary.hide.lead_into(path) or boundary.protect.lead_into(path))
        return path in self._concealed


@contextmanager
def _opened(root: str, name: str) -> Iterator[str]:
    """A way to `name` that follows no link, whatever a process in the background does to its folders meanwhile."""
    *folders, last = name.split(os.sep)
    with ExitStack() as descriptors:
        descriptors.callback(os.close, folder := os.open(root, os.O_PATH))
        for each in folders:
            descriptors.callback(
                os.close, folder := os.open(each, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=folder)
            )
        yield f"/proc/self/fd/{folder}/{last}"


def _move(path: str, folder: Path, name: str) -> Path:
    """Into a new folder each time, so that no link which was moved there before can lead it astray."""
    folder.mkdir(exist_ok=True)
    destination = Path(tempfile.mkdtemp(prefix="", dir=folder), name)
    destination.parent.mkdir(parents=True, exist_ok=True)
    for each in (f"{os.path.dirname(path)}/.", path):
        if not (os.path.islink(each) or os.access(each, os.W_OK)):
            os.chmod(each, os.stat(each).st_mode | stat.S_IWUSR)
    shutil.move(path, destination)
    return destination
