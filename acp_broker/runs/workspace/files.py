"""Files as they are on disk, and a record of how they were."""

import json
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 4 << 20  # a larger file is only stat'ed
MAX_KEPT_BYTES = 16 << 20
MAX_KEPT_FILES = 1000
_CLOCK_TICK_NS = 2_000_000_000  # of the coarsest file system


class Unmeasurable(Exception):
    """This way of measuring cannot give an answer."""


class Stamp(NamedTuple):
    mode: int  # the type and the executable bit, which is all that git tracks
    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int


class Version(NamedTuple):
    mode: int | None
    content: bytes | None


UNKNOWN = Version(None, None)


class Candidate(NamedTuple):
    """A path that may have changed. A side is None where there was no file."""

    path: str
    before: Version | None
    after: Version | None


class Folder:
    """Reads the files and symlinks under a root, and never through a symlink."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._real_folders = {"": True}

    def has_folder(self, path: str) -> bool:
        if path not in self._real_folders:
            found = self._lstat(path)
            self._real_folders[path] = found is not None and stat.S_ISDIR(found.st_mode)
        return self._real_folders[path]

    def stamp(self, path: str) -> Stamp | None:
        found = self._lstat(path)
        if found is None or (kind := stat.S_IFMT(found.st_mode)) not in (stat.S_IFREG, stat.S_IFLNK):
            return None
        mode = kind | found.st_mode & stat.S_IXUSR
        return Stamp(mode, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)

    def version(self, path: str) -> Version | None:
        stamp = self.stamp(path)
        return stamp and Version(stamp.mode, self.content(path, stamp))

    def content(self, path: str, stamp: Stamp) -> bytes | None:
        if stamp.size > MAX_FILE_BYTES:
            return None
        file = self._root / path
        try:
            return os.readlink(bytes(file)) if stat.S_ISLNK(stamp.mode) else file.read_bytes()
        except OSError:
            return None

    def _lstat(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self._root}/{path}") if self.has_folder(path.rpartition("/")[0]) else None
        except OSError:
            return None


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def record_files(folder: Folder, store: Path, started_ns: int, paths: Iterable[str], favoured: Collection[str]) -> None:
    """Stamp every path, and keep as much content as the budget allows: the favoured first, then the newest."""
    stamps = {path: folder.stamp(path) for path in paths}
    present = [(path, stamp) for path, stamp in stamps.items() if stamp]
    present.sort(key=lambda file: (file[0] not in favoured, -file[1].ctime_ns))
    spans = {}
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (store / "contents").open("wb") as contents:
        for path, stamp in present[:MAX_KEPT_FILES]:
            offset = contents.tell()
            if offset + stamp.size <= MAX_KEPT_BYTES and (content := folder.content(path, stamp)) is not None:
                spans[path] = (offset, contents.write(content))
    (store / "files.json").write_text(json.dumps([started_ns, stamps, spans]))


class Record:
    """What `record_files` stored."""

    def __init__(self, store: Path) -> None:
        started_ns, stamps, spans = json.loads((store / "files.json").read_bytes())
        self.started_ns: int = started_ns
        self.stamps: dict[str, Stamp | None] = {path: stamp and Stamp(*stamp) for path, stamp in stamps.items()}
        self._spans: dict[str, list[int]] = spans
        self._contents = store / "contents"

    def candidates(self, folder: Folder, listed_now: Iterable[str]) -> Iterator[Candidate]:
        """Compare the recorded paths, and those listed now, with the disk. A path that is not recorded is new."""
        for path in {*self.stamps, *listed_now}:
            stamp = self.stamps.get(path)
            if folder.stamp(path) != stamp or self._stamp_may_hide_a_write(path):
                yield Candidate(path, stamp and Version(stamp.mode, self._kept(path)), folder.version(path))

    def _stamp_may_hide_a_write(self, path: str) -> bool:
        stamp = self.stamps.get(path)
        return stamp is not None and path in self._spans and stamp.ctime_ns > self.started_ns - _CLOCK_TICK_NS

    def _kept(self, path: str) -> bytes | None:
        if path not in self._spans:
            return None
        offset, size = self._spans[path]
        with self._contents.open("rb") as contents:
            contents.seek(offset)
            return contents.read(size)
