"""A run that a program has started and can follow."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection
from typing import TYPE_CHECKING, Any

from acp_broker.contract.events import EVENT_TYPES, Event, EventType
from acp_broker.contract.run import Delivery, Run
from acp_broker.contract.task import SteerMode

if TYPE_CHECKING:
    from acp_broker.broker.broker import Broker


class RunHandle:
    """The broker's methods for one run."""

    def __init__(self, broker: Broker, run_id: str) -> None:
        self.id = run_id
        self._broker = broker

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"

    async def status(self) -> Run:
        return await self._broker.status(self.id)

    async def steer(self, text: str, mode: SteerMode = "auto") -> Delivery:
        return await self._broker.steer(self.id, text, mode)

    async def cancel(self) -> Run:
        return await self._broker.cancel(self.id)

    async def extend(self, duration: float | str) -> Run:
        return await self._broker.extend(self.id, duration)

    async def answer(self, reply: str | dict[str, Any], question: str | None = None) -> Run:
        return await self._broker.answer(self.id, reply, question)

    async def wait(self, timeout: float | None = None) -> Run:
        """The run once it is final or has a question, or as it stands at `timeout`."""
        return (await self._broker.wait([self.id], timeout=timeout))[0]

    def events(self, types: Collection[EventType] = EVENT_TYPES) -> AsyncIterator[Event]:
        """All events from the start of the run to its end."""
        return self._broker.events(self.id, types)
