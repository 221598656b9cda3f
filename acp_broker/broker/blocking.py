"""Delegating from code that is not async."""

from typing import Any

from anyio.from_thread import start_blocking_portal

from acp_broker.broker.broker import Broker
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task


def delegate(goal: str | Task, **fields: Any) -> Run:
    """Run one task to its end and return the result. It blocks, and works from any thread."""

    async def run_alone() -> Run:
        async with Broker(keep_warm=False) as broker:
            return await broker.delegate(goal, **fields)

    # The loop gets a thread of its own, since the caller's may already have one.
    with start_blocking_portal() as portal:
        return portal.call(run_alone)
