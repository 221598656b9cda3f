"""Reading and writing non-blocking descriptors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
import anyio.lowlevel

from acp_broker.support.concurrency import Signal

_READ_SIZE = 64 * 1024


async def read_some(descriptor: int) -> bytes:
    """The next bytes to arrive, or none at the end."""
    await anyio.lowlevel.checkpoint()
    while True:
        try:
            return os.read(descriptor, _READ_SIZE)
        except BlockingIOError:
            await anyio.wait_readable(descriptor)
        except OSError:
            # A reset socket and a closed terminal both report their end as an error.
            return b""


class Outbox:
    """Writes in order and never makes the sender wait, so a reader that stalls cannot stall us."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unsent = bytearray()
        self._changed = Signal()
        self._closing = False
        self.broken = False

    @property
    def is_empty(self) -> bool:
        return not self._unsent

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    def put(self, data: bytes) -> None:
        if self.broken or self._closing:
            return
        was_empty = self.is_empty
        self._unsent += data
        if was_empty:
            self._write()

    async def drain(self) -> None:
        await self._changed.until(lambda: self.is_empty)

    def close(self) -> None:
        """Drop what is unsent, and leave the descriptor free for its owner to close."""
        self._closing = True
        self._unsent.clear()
        anyio.notify_closing(self._descriptor)
        self._changed.fire()

    async def keep_writing(self) -> None:
        with suppress(anyio.ClosedResourceError):
            while not self._closing:
                if self.is_empty:
                    await self._changed.wait()
                else:
                    await anyio.wait_writable(self._descriptor)
                    self._write()

    def _write(self) -> None:
        if self._closing:
            return
        try:
            del self._unsent[: os.write(self._descriptor, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.broken = True
            self._unsent.clear()
        self._changed.fire()


@contextmanager
def non_blocking(*descriptors: int) -> Iterator[None]:
    # The mode belongs to the pipe or terminal, which outlives us, so it is put back.
    modes = {descriptor: os.get_blocking(descriptor) for descriptor in descriptors}
    for descriptor in descriptors:
        os.set_blocking(descriptor, False)
    try:
        yield
    finally:
        for descriptor, was_blocking in modes.items():
            os.set_blocking(descriptor, was_blocking)
