"""What a run gets from its broker."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

import anyio

from acp_broker.agents.catalog import Agent
from acp_broker.agents.recipe import Started
from acp_broker.contract.config import Limits
from acp_broker.runs.claim import Claims
from acp_broker.runs.order import Choice
from acp_broker.runs.record.store import Store


class Services:
    def __init__(self, limits: Limits, store: Store, start_agent: Callable[[Choice], Started]) -> None:
        self.limits = limits
        self.store = store
        self.start_agent = start_agent
        self.claims = Claims()
        self.slots = anyio.Semaphore(limits.max_concurrent, fast_acquire=True)
        self._agent_slots: dict[str, anyio.Semaphore] = {}

    def slot_of(self, agent: Agent) -> AbstractAsyncContextManager[object]:
        """A profile may cap how many of its runs are live."""
        if agent.profile.max_concurrent is None:
            return nullcontext()
        return self._agent_slots.setdefault(agent.name, anyio.Semaphore(agent.profile.max_concurrent))
