"""Files as they are on disk, and a record of how they were."""

import json
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 4 << 20  # a larger file is only stat'ed
MAX_LARGE_BYTES = 256 << 20  # up to which a larger one is saved for `undo`
MAX_KEPT_BYTES = 64 << 20
MAX_KEPT_FILES = 20_000
_CLOCK_TICK_NS = 2_000_000_000  # of the coarsest file system


class Unmeasurable(Exception):
    """This way of measuring cannot give an answer."""


class Stamp(NamedTuple):
    mode: int  # the type and the permissions
    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int


class Large(NamedTuple):
    """Content that is too large to hold in memory. It is in `file` only while that keeps its size and time."""

    file: str
    size: int
    mtime_ns: int

    @property
    def is_there(self) -> bool:
        try:
            found = os.lstat(self.file)
        except OSError:
            return False
        return (found.st_size, found.st_mtime_ns) == self[1:]


class Version(NamedTuple):
    mode: int | None
    content: bytes | None
    large: Large | None = None

    @property
    def is_known(self) -> bool:
        return self.content is not None or bool(self.large and self.large.is_there)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode or 0)


UNKNOWN = Version(None, None)


class Candidate(NamedTuple):
    """A path that may have changed. A side is None where there was no file."""

    path: str
    before: Version | None
    after: Version | None


def is_same(one: Version | None, other: Version | None) -> bool:
    """What is not known is not the same."""
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and has_same_content(one, other)


def changed(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted((each for each in candidates if not is_same(each.before, each.after)), key=lambda each: each.path)


def has_same_content(one: Version, other: Version) -> bool:
    if not (one.large and other.large):
        return one.content is not None and one.content == other.content and one.is_link == other.is_link
    if one.large.size != other.large.size or not (one.is_known and other.is_known):
        return one.large[1:] == other.large[1:]
    import filecmp

    return filecmp.cmp(one.large.file, other.large.file)


def write_version(version: Version, file: Path) -> None:
    """Where there is nothing yet."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if version.large:
        import shutil

        shutil.copyfile(version.large.file, file)
        if not version.large.is_there:
            raise Unmeasurable(f"{version.large.file} changed while it was being read")
        os.utime(file, ns=(version.large.mtime_ns,) * 2)
    elif version.content is None:
        raise Unmeasurable(f"the content of {file.name} is not known")
    elif version.is_link:
        os.symlink(version.content, file)
        return
    else:
        file.write_bytes(version.content)
    file.chmod(stat.S_IMODE(version.mode or 0))


def with_execution(mode: int, is_executable: bool) -> int:
    """A private file stays private."""
    if bool(mode & stat.S_IXUSR) == is_executable:
        return mode
    return mode | (mode & 0o444) >> 2 if is_executable else mode & ~0o111


def mode_of(found: os.stat_result) -> int:
    return stat.S_IFLNK if stat.S_ISLNK(found.st_mode) else stat.S_IFMT(found.st_mode) | found.st_mode & 0o777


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
        if found is None or stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFLNK):
            return None
        return Stamp(mode_of(found), found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)

    def version(self, path: str) -> Version | None:
        stamp = self.stamp(path)
        return stamp and Version(stamp.mode, self.content(path, stamp), self.large(path, stamp))

    def large(self, path: str, stamp: Stamp) -> Large | None:
        return Large(f"{self._root}/{path}", stamp.size, stamp.mtime_ns) if stamp.size > MAX_FILE_BYTES else None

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


def delete_folder(folder: Path) -> None:
    from acp_broker.process.keeper import remove_folder

    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    remove_folder(str(folder))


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
                before = stamp and Version(stamp.mode, self._kept(path), folder.large(path, stamp))
                yield Candidate(path, before, folder.version(path))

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
