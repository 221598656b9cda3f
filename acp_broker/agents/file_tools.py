"""Keeping a sandbox still while the agent's own process works on a file, between our verdict and the tool's end."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import anyio
from anyio.abc import TaskGroup, TaskStatus

from acp_broker.support.concurrency import Signal

# For a tool whose end the agent does not report.
_LONGEST_PAUSE = 3


class FileToolGuard:
    def __init__(self, paused: Callable[[], AbstractAsyncContextManager[bool]], tasks: TaskGroup) -> None:
        self._paused = paused
        self._tasks = tasks
        self._deadlines: dict[str, float] = {}
        self._changed = Signal()
        self._turn = anyio.Lock(fast_acquire=True)
        self._is_still: bool | None = None
        """None while there is no pause."""

    async def begin(self, call_id: str) -> bool:
        """Whether the sandbox now stands still."""
        async with self._turn:
            self._deadlines[call_id] = float("inf")
            try:
                if self._is_still is None:
                    await self._tasks.start(self._hold)
            finally:
                self._deadlines[call_id] = anyio.current_time() + _LONGEST_PAUSE
                self._changed.fire()
            return bool(self._is_still)

    def end(self, call_id: str) -> None:
        if self._deadlines.pop(call_id, None):
            self._changed.fire()

    async def _hold(self, task_status: TaskStatus[None]) -> None:
        async with self._paused() as self._is_still:
            task_status.started()
            while (deadline := max(self._deadlines.values(), default=0)) > anyio.current_time():
                with anyio.CancelScope(deadline=deadline):
                    await self._changed.wait()
            self._deadlines.clear()
            self._is_still = None
