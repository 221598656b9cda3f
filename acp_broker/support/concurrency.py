"""Two small additions to anyio."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


class Signal:
    """Wakes whoever waits for some state to change. Firing costs nothing while nobody waits."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def fire(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        if self._event is None:
            self._event = anyio.Event()
        await self._event.wait()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for `condition`, and say whether it holds."""
        with anyio.move_on_after(timeout):
            while not condition():
                await self.wait()
        return bool(condition())


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group whose tasks end with the block, and which raises a lone error as itself."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
        raise error from error.__cause__
