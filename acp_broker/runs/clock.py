"""A run's deadline and idle timer."""

import time
from collections.abc import Callable

import anyio

from acp_broker.contract.task import Task
from acp_broker.runs.outcome import Ending
from acp_broker.runs.progress import Progress
from acp_broker.support.text import spell_duration

WARNING_SHARE = 0.9
# While a question stops a clock just short of a limit, the limit comes no nearer.
_SHORTEST_SLEEP = 0.02


class Clock:
    def __init__(self, task: Task, progress: Progress, parents_time: Callable[[], float]) -> None:
        self._parents_time = parents_time
        self.in_turn = False
        self._timeout = task.timeout
        self._idle_timeout = task.idle_timeout
        self._progress = progress
        self._began: float | None = None
        self._paused_at: float | None = None
        self._excused = 0.0

    @property
    def elapsed(self) -> float | None:
        return None if self._began is None else time.monotonic() - self._began

    @property
    def left(self) -> float:
        paused = 0 if self._paused_at is None else time.monotonic() - self._paused_at
        return min(self._timeout + self._excused + paused - (self.elapsed or 0), self._parents_time())

    @property
    def allowed(self) -> float:
        """All the time that the run has, from its start."""
        return min(self._timeout, self._parents_time() + (self.elapsed or 0))

    @property
    def silence(self) -> float:
        return time.monotonic() - self._progress.last_heard

    def start(self) -> None:
        self._began = self._progress.last_heard = time.monotonic()

    def extend(self, seconds: float) -> None:
        self._timeout += seconds

    def set_paused(self, is_paused: bool) -> None:
        if is_paused:
            self._paused_at = self._paused_at or time.monotonic()
        elif self._paused_at is not None:
            self._progress.last_heard = time.monotonic()
            self._excused += self._progress.last_heard - self._paused_at
            self._paused_at = None

    async def run_out(self, on_nearly_out: Callable[[], None]) -> Ending:
        # Limits only ever move later, so sleeping until one as it stands misses nothing.
        while self.left > 0:
            wait = self.left - self.allowed * (1 - WARNING_SHARE)
            if wait <= 0:
                on_nearly_out()
                wait = self.left
            await anyio.sleep(max(wait, _SHORTEST_SLEEP))
        during = next((f", during: {title}" for title in self._progress.open_tools.values() if title), "")
        message = f"The timeout of {spell_duration(self.allowed)} passed{during}."
        return Ending("timed_out", "timeout", message, "Raise `timeout`, or split the goal into smaller ones.")

    async def stall(self) -> Ending:
        while (patience := self._idle_timeout - (self.silence if self._expects_sound else 0)) > 0:  # noqa: ASYNC110
            await anyio.sleep(patience)
        message = f"The agent was silent for {spell_duration(self._idle_timeout)} with no tool call open."
        return Ending("timed_out", "stall", message, "Try again, or raise `idle_timeout`.")

    @property
    def _expects_sound(self) -> bool:
        return self.in_turn and self._paused_at is None and not self._progress.open_tools
