"""A run's children."""

from collections.abc import Callable
from typing import Protocol

import anyio

from acp_broker.contract.run import Run, Usage
from acp_broker.runs.outcome import CANCELLED, Ending


class Child(Protocol):
    id: str

    @property
    def tree_usage(self) -> list[Usage | None]: ...

    def stop(self, ending: Ending) -> None: ...


class Family:
    def __init__(self, agents: frozenset[str], on_change: Callable[[], None]) -> None:
        self.agents = agents
        """Of this run and its ancestors."""
        self.live: dict[str, Child] = {}
        self.news: dict[str, Run] = {}
        """Children that have finished or have a question, and that the parent has not seen so."""
        self.lent_slot = anyio.Semaphore(1, fast_acquire=True)
        self._past_usage: list[Usage | None] = []
        self._on_change = on_change

    @property
    def usage(self) -> list[Usage | None]:
        """One entry for each descendant that has been prompted."""
        return [*self._past_usage, *(usage for child in self.live.values() for usage in child.tree_usage)]

    def adopt(self, child: Child) -> None:
        self.live[child.id] = child

    def hear(self, run: Run) -> None:
        if run.is_final:
            self._past_usage += self.live.pop(run.id).tree_usage
        if run.is_final or run.question:
            self.news[run.id] = run
        else:
            self.news.pop(run.id, None)
        self._on_change()

    def has_seen(self, run: Run) -> None:
        if (latest := self.news.get(run.id)) and (latest.status, latest.question) == (run.status, run.question):
            del self.news[run.id]

    def stop_all(self, cause: Ending | None) -> None:
        passed_on = cause if cause and cause.status in ("timed_out", "interrupted") else CANCELLED
        ending = passed_on._replace(message="Its parent run ended.", hint=CANCELLED.hint)
        for child in self.live.values():
            child.stop(ending)
