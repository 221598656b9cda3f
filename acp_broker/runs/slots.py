"""How many runs work at once. A run takes a slot and a place under its agent's cap together, or waits for both."""

import itertools
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from acp_broker.agents.catalog import Agent
from acp_broker.runs.family import Family


class _Want(NamedTuple):
    number: int
    agent: str
    cap: int | None
    is_orchestrator: bool
    parent: Family | None
    granted: anyio.Event


class Slots:
    """A child can have its parent's own slot and is not kept out by orchestrators, so waiting never deadlocks."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._working: Counter[tuple[str, bool]] = Counter()
        self._borrowers: dict[Family, _Want] = {}
        # Those in one line wait for the same thing, so only the first of each need be looked at.
        self._lines: dict[object, dict[int, _Want]] = {}
        self._numbers = itertools.count()

    @asynccontextmanager
    async def take(self, agent: Agent, parent: Family | None, *, is_orchestrator: bool) -> AsyncIterator[None]:
        cap = agent.profile.max_concurrent
        want = _Want(next(self._numbers), agent.name, cap, is_orchestrator, parent, anyio.Event())
        self._lines.setdefault(_line_of(want), {})[want.number] = want
        self._let_in()
        try:
            if not want.granted.is_set():
                await want.granted.wait()
            yield
        finally:
            self._give_back(want) if want.granted.is_set() else self._leave_line(want)
            self._let_in()

    def _let_in(self) -> None:
        while want := min(
            filter(self._fits, (next(iter(line.values())) for line in self._lines.values())), default=None
        ):
            self._leave_line(want)
            self._working[want.agent, want.is_orchestrator] += 1
            if want.parent and want.parent not in self._borrowers:
                self._borrowers[want.parent] = want
            else:
                self._free -= 1
            want.granted.set()

    def _fits(self, want: _Want) -> bool:
        rivals = self._working[want.agent, False] + (0 if want.parent else self._working[want.agent, True])
        can_borrow = want.parent is not None and want.parent not in self._borrowers
        return (self._free > 0 or can_borrow) and (want.cap is None or rivals < want.cap)

    def _give_back(self, want: _Want) -> None:
        self._working[want.agent, want.is_orchestrator] -= 1
        if want.parent and self._borrowers.get(want.parent) is want:
            del self._borrowers[want.parent]
        else:
            self._free += 1

    def _leave_line(self, want: _Want) -> None:
        line = self._lines[_line_of(want)]
        del line[want.number]
        if not line:
            del self._lines[_line_of(want)]


def _line_of(want: _Want) -> object:
    return want.parent, want.agent if want.cap else None
