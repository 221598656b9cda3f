"""Copying files from a checkout, byte for byte but for the paths that must lead into the copy.

It is also a program, so that a large job can have several cores. That reads a marshalled `Job` and writes `Copied`.
"""

import marshal
import os
import re
import stat
import sys
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

_OLD = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MAX_DIGESTED_BYTES = 256 << 20
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Job(NamedTuple):
    checkout: str
    spellings: list[str]
    """Of the checkout's path, which tools may have reached through a link."""
    copy: str
    contents: str
    """The file that gets the bytes of what tools have not generated."""
    max_bytes: int
    """A larger file is not read into memory."""
    folders: list[tuple[str, list[str], bool]]
    """Each with the names to copy, and whether tools have generated it."""


class Copied(NamedTuple):
    kept: dict[str, Any]
    """As `Contents.put` gives them."""
    relocated: list[str]
    """The files that name the copy, and so must be made again when it gets another name."""
    unreadable: list[str]


def naming(folders: list[bytes]) -> re.Pattern[bytes]:
    return re.compile(rb"(?<![\w.-])(?:%s)(?![\w.+-])" % b"|".join(map(re.escape, folders)))


class _Copier:
    def __init__(self, job: Job, contents: int) -> None:
        self.copied = Copied({}, [], [])
        self._job, self._contents = job, contents
        self._spellings, self._new = list(map(os.fsencode, job.spellings)), os.fsencode(job.copy)
        self._names_checkout = naming(self._spellings)

    def copy_folder(self, folder: str, names: list[str], is_generated: bool) -> None:
        found: dict[str, tuple[int, bytes]] = {}
        with ExitStack() as opened, suppress(FileNotFoundError, NotADirectoryError):
            opened.callback(os.close, source := os.open(f"{self._job.checkout}/{folder}", os.O_RDONLY))
            opened.callback(os.close, target := os.open(f"{self._job.copy}/{folder}", os.O_RDONLY))
            for name in names:
                try:
                    version = self._copy_file(folder, name, source, target, is_generated)
                except FileNotFoundError:  # it has just gone, which the next look shows
                    continue
                except PermissionError:
                    self.copied.unreadable.append(folder + name)
                    continue
                if version and not is_generated:
                    found[folder + name] = version
        # One write, since other processes append too.
        joined = b"".join(content for _, content in found.values())
        if os.write(self._contents, joined) < len(joined):
            raise OSError(f"no room for {self._job.contents}")
        offset = os.lseek(self._contents, 0, os.SEEK_CUR) - len(joined)
        for path, (mode, content) in found.items():
            self.copied.kept[path] = (mode, offset, len(content))
            offset += len(content)

    def _copy_file(
        self, folder: str, name: str, source: int, target: int, is_generated: bool
    ) -> tuple[int, bytes] | None:
        try:
            old = os.open(name, _OLD, dir_fd=source)
        except OSError:
            kind = os.lstat(name, dir_fd=source).st_mode
            if stat.S_ISREG(kind):
                raise
            return self._copy_link(folder, name, source, target) if stat.S_ISLNK(kind) else None
        try:
            found = os.fstat(old)
            if not stat.S_ISREG(found.st_mode):
                return None
            is_large = found.st_size > self._job.max_bytes
            content = b"" if is_large else os.read(old, found.st_size)
        finally:
            os.close(old)
        mode, path, written_ns = found.st_mode & 0o777, folder + name, found.st_mtime_ns
        if is_generated and any(map(content.__contains__, self._spellings)) and b"\0" not in content:
            content = self._relocate(path, content)
            # Python would take the compiled file of the same size and time for this one's.
            written_ns -= (1 + int.from_bytes(os.urandom(2))) * 10**9 if name.endswith(".py") else 0
        new = os.open(name, _NEW, 0o600, dir_fd=target)
        try:
            if is_large:
                import shutil

                shutil.copyfile(original := f"{self._job.checkout}/{path}", f"{self._job.copy}/{path}")
                digest = None if is_generated else digest_of(f"{self._job.copy}/{path}")
                self.copied.kept[path] = (stat.S_IFREG | mode, -1, (original, found.st_size, found.st_mtime_ns), digest)
            elif os.write(new, content) < len(content):
                raise OSError(f"no room for {path}")
            os.chmod(new, mode)
            os.utime(new, ns=(found.st_atime_ns, written_ns))
        finally:
            os.close(new)
        return None if is_large else (stat.S_IFREG | mode, content)

    def _copy_link(self, folder: str, name: str, source: int, target: int) -> tuple[int, bytes]:
        link, found = os.readlink(os.fsencode(name), dir_fd=source), os.lstat(name, dir_fd=source)
        from_top = os.path.normpath(os.path.join(os.fsencode(folder), link))
        leads_to = link
        if self._names_checkout.match(link):
            leads_to = self._relocate(folder + name, link)
        elif from_top.startswith(b"../") and not os.path.isabs(link):
            leads_to = os.path.normpath(os.path.join(os.fsencode(self._job.checkout), from_top))
        os.symlink(leads_to, name, dir_fd=target)
        os.utime(name, ns=(found.st_atime_ns, found.st_mtime_ns), dir_fd=target, follow_symlinks=False)
        return stat.S_IFLNK, link

    def _relocate(self, path: str, content: bytes) -> bytes:
        """So that editable installs, scripts' first lines and build files lead to the copy's code."""
        self.copied.relocated.append(path)
        return self._names_checkout.sub(lambda _: self._new, content)


def digest_of(file: str) -> str | None:
    """By which a large file is known again after it has only been touched."""
    import hashlib

    with open(file, "rb") as opened:
        is_quick = os.fstat(opened.fileno()).st_size <= _MAX_DIGESTED_BYTES
        return hashlib.file_digest(opened, "sha1").hexdigest() if is_quick else None


def copy_files(job: Job) -> Copied:
    parent, contents = os.getppid(), os.open(job.contents, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        copier = _Copier(job, contents)
        for folder in job.folders:
            if __name__ == "__main__" and os.getppid() != parent:
                sys.exit("the broker has gone")
            copier.copy_folder(*folder)
    finally:
        os.close(contents)
    return copier.copied


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(marshal.dumps(tuple(copy_files(Job(*marshal.loads(sys.stdin.buffer.read()))))))
    except OSError as error:
        sys.exit(str(error))
