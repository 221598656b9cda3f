"""What a run gets from its broker."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import anyio

from acp_broker.agents.catalog import Agent
from acp_broker.agents.recipe import Started
from acp_broker.contract.config import Config, McpServer
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.runs.claim import Claims
from acp_broker.runs.family import Family
from acp_broker.runs.order import Choice
from acp_broker.runs.record.store import Store
from acp_broker.support.concurrency import background


class Slots:
    def __init__(self, count: int) -> None:
        self._shared = anyio.Semaphore(count, fast_acquire=True)
        self._by_agent: dict[str, anyio.Semaphore] = {}

    @asynccontextmanager
    async def take(self, agent: Agent, parent: Family | None) -> AsyncIterator[None]:
        """A child can always have its parent's own slot, so parents that wait for children never deadlock."""
        async with AsyncExitStack() as held:
            cap = agent.profile.max_concurrent
            if cap and not (parent and agent.name in parent.agents):
                await held.enter_async_context(self._by_agent.setdefault(agent.name, anyio.Semaphore(cap)))
            if parent is None:
                await held.enter_async_context(self._shared)
            else:
                await _take_either(held, parent.lent_slot, self._shared)
            yield


async def _take_either(held: AsyncExitStack, *semaphores: anyio.Semaphore) -> None:
    taken = anyio.Event()

    async def take(semaphore: anyio.Semaphore) -> None:
        await semaphore.acquire()
        if taken.is_set():
            semaphore.release()
        else:
            held.callback(semaphore.release)
            taken.set()

    async with background() as tasks:
        for semaphore in semaphores:
            tasks.start_soon(take, semaphore)
        await taken.wait()


class Services(NamedTuple):
    config: Config
    store: Store
    claims: Claims
    slots: Slots
    start_agent: Callable[[Choice], Started]
    keep_warm: Callable[[Choice], None]
    publish: Callable[[Run], None]
    """Store a run now, and tell whoever waits for it."""
    review: Callable[[str, Task], Awaitable[Run]]
    """Run a reviewer for the run with this id."""
    open_door: Callable[[str], AbstractAsyncContextManager[McpServer]]
    """The delegation tools, bound to the run with this id."""
