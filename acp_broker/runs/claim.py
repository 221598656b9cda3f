"""Taking turns at writing to a folder, within one broker and across all of them."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from acp_broker.support.locks import lock, try_lock


class Claims:
    """A claim is a lock on the folder itself, so it leaves no file. Each method gives the descriptors that hold it."""

    def __init__(self) -> None:
        self._queues: WeakValueDictionary[Path, anyio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def claim(
        self, folder: Path, on_wait: Callable[[], None] = lambda: None, *, with_above: bool = False
    ) -> AsyncIterator[list[int]]:
        """`with_above` also waits for writers to the folders above, such as the superproject of a submodule."""
        queue = self._queues.setdefault(folder, anyio.Lock(fast_acquire=True))
        if queue.locked():
            on_wait()
        async with queue:
            with ExitStack() as opened:
                locks = []
                for each in (*(folder.parents[::-1] if with_above else ()), folder):
                    with suppress(PermissionError):
                        locks.append(descriptor := _open(each, opened))
                        if not try_lock(descriptor, shared=each != folder):
                            on_wait()
                            await lock(descriptor, shared=each != folder)
                yield locks

    def try_claim(self, folder: Path, held: ExitStack) -> list[int] | None:
        if (queue := self._queues.get(folder)) and queue.locked():
            return None
        with ExitStack() as opened:
            locks = []
            for each in (*folder.parents[::-1], folder):
                with suppress(PermissionError):
                    locks.append(descriptor := _open(each, opened))
                    if not try_lock(descriptor, shared=each != folder):
                        return None
            held.push(opened.pop_all())
        return locks


def _open(folder: Path, opened: ExitStack) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    opened.callback(os.close, descriptor)
    return descriptor
