"""A run's children."""

from collections.abc import Callable
from typing import Protocol

from acp_broker.contract.run import Run, Usage
from acp_broker.runs.outcome import CANCELLED, Ending


class Child(Protocol):
    id: str

    @property
    def tree_usage(self) -> list[Usage | None]: ...

    def stop(self, ending: Ending) -> None: ...


class Family:
    def __init__(self, seconds_left: Callable[[], float], on_change: Callable[[], None]) -> None:
        self.seconds_left = seconds_left
        self.live: dict[str, Child] = {}
        self.news: dict[str, Run] = {}
        """Children that have finished or have a question, and that the parent has not seen so."""
        self._asking: set[str] = set()
        self._past_usage: list[Usage | None] = []
        self._on_change = on_change

    @property
    def usage(self) -> list[Usage | None]:
        """One entry for each descendant that has been prompted."""
        return [*self._past_usage, *(usage for child in self.live.values() for usage in child.tree_usage)]

    @property
    def all_have_questions(self) -> bool:
        return bool(self.live) and len(self._asking) == len(self.live)

    def adopt(self, child: Child) -> None:
        self.live[child.id] = child
        self._on_change()

    def hear(self, run: Run) -> None:
        (self._asking.add if run.question else self._asking.discard)(run.id)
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
