"""Taking turns at writing to a folder, within one broker and across all of them."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from acp_broker.support.locks import lock, try_lock


class Claims:
    def __init__(self) -> None:
        self._queues: WeakValueDictionary[Path, anyio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def claim(self, folder: Path, in_git: bool, on_wait: Callable[[], None]) -> AsyncIterator[list[int]]:
        """Hold `folder`, and yield the locks that do. The lock is on the folder itself, so it leaves no file."""
        queue = self._queues.setdefault(folder, anyio.Lock(fast_acquire=True))
        if has_waited := queue.locked():
            on_wait()
        async with queue:
            with ExitStack() as opened:
                locks = []
                # Outside git nothing marks where a project begins, so a writer to a folder above is a rival too.
                for each in (*(() if in_git else folder.parents[::-1]), folder):
                    with suppress(PermissionError):
                        locks.append(descriptor := os.open(each, os.O_RDONLY))
                        opened.callback(os.close, descriptor)
                        if not try_lock(descriptor, shared=each != folder):
                            if not has_waited:
                                on_wait()
                            await lock(descriptor, shared=each != folder)
                yield locks
