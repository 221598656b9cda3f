"""Hearing from Linux of what happens in folders, so that a quiet project need not be looked through."""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

NAMES = 0x40 | 0x80 | 0x100 | 0x200
"""A name was moved out, moved in, made or deleted."""
CONTENTS = 0x2 | 0x4 | 0x8
"""A file was written, had its mode or times set, or was closed after writing."""
_OVERFLOW, _ONLY_FOLDERS, _DONT_FOLLOW, _IS_FOLDER = 0x4000, 0x1000000, 0x2000000, 0x40000000
_GONE = 0x8000
_EVENT = struct.Struct("iIII")


class Event(NamedTuple):
    folder: str
    name: str
    is_folder: bool


class FolderWatch:
    def __init__(self, kinds: int) -> None:
        self._libc = ctypes.CDLL(None)
        self._kinds = kinds | _ONLY_FOLDERS | _DONT_FOLLOW
        self._descriptor: int = (
            self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1
        )
        self._folders: dict[int, str] = {}

    @property
    def size(self) -> int:
        return len(self._folders)

    def add(self, path: str, known_as: str) -> bool:
        """Whether it is watched now. The kernel has limits."""
        if self._descriptor < 0:
            return False
        number: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), self._kinds)
        if number >= 0:
            self._folders[number] = known_as
        return number >= 0

    def news(self) -> set[Event] | None:
        """What has happened since the last call, or None if anything may have."""
        found, is_whole = set(), self._descriptor >= 0
        with suppress(BlockingIOError):
            while self._descriptor >= 0 and (data := os.read(self._descriptor, 1 << 16)):
                position = 0
                while position < len(data):
                    number, kind, _, size = _EVENT.unpack_from(data, position)
                    position += _EVENT.size + size
                    name = os.fsdecode(data[position - size : position].rstrip(b"\0"))
                    found.add(Event(self._folders.get(number, ""), name, bool(kind & _IS_FOLDER)))
                    is_whole &= not kind & _OVERFLOW
                    if kind & _GONE:
                        self._folders.pop(number, None)
        return found if is_whole else None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
