"""Hearing from the kernel of names that come and go in folders, so that a quiet project need not be looked through."""

import ctypes
import os
import struct
from collections.abc import Callable
from contextlib import suppress

_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _ONLY_FOLDERS, _DONT_FOLLOW, _IS_FOLDER = 0x4000, 0x1000000, 0x2000000, 0x40000000
_EVENT = struct.Struct("iIII")


class FolderWatch:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}

    def add(self, folder: str) -> None:
        if self._descriptor >= 0:
            events = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLY_FOLDERS | _DONT_FOLLOW
            number = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), events)
            self._folders[number] = folder
            if number < 0 and os.access(folder, os.R_OK):
                self.close()

    def has_news(self, matters: Callable[[str], bool]) -> bool:
        """Whether a folder, or a file that matters, has come or gone. Past the kernel's limits, one always may have."""
        found = self._descriptor < 0
        with suppress(BlockingIOError):
            while self._descriptor >= 0 and (data := os.read(self._descriptor, 1 << 16)):
                position = 0
                while position < len(data) and not found:
                    number, kind, _, size = _EVENT.unpack_from(data, position)
                    position += _EVENT.size + size
                    name = os.fsdecode(data[position - size : position].rstrip(b"\0"))
                    found = bool(kind & (_IS_FOLDER | _OVERFLOW)) or matters(f"{self._folders.get(number)}/{name}")
        return found

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
