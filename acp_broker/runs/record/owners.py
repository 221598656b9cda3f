"""Telling live brokers from dead ones. Each holds a lock on a file, and so do the keepers of its agents."""

import os
from pathlib import Path

from acp_broker.support.locks import try_lock


class Owner:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self.name = os.urandom(6).hex()
        self._file = folder / self.name
        self.lock = os.open(self._file, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        try_lock(self.lock)

    def show_life(self) -> None:
        os.utime(self.lock)

    def retire(self) -> None:
        self._file.unlink(missing_ok=True)
        os.close(self.lock)


def time_of_death(folder: Path, name: str) -> float | None:
    """When the owner last showed life, or None while it or any of its agents' processes lives."""
    try:
        with (folder / name).open("rb") as file:
            return os.fstat(file.fileno()).st_mtime if try_lock(file.fileno(), shared=True) else None
    except FileNotFoundError:
        return 0
