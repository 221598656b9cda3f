"""What a run gets from its broker."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple

import anyio

from acp_broker.agents.recipe import Started
from acp_broker.contract.config import Config, McpServer
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.runs.claim import Claims
from acp_broker.runs.order import Choice
from acp_broker.runs.record.store import Store
from acp_broker.runs.slots import Slots


class Door(NamedTuple):
    server: McpServer
    folder: Path


class Services(NamedTuple):
    config: Config
    store: Store
    claims: Claims
    slots: Slots
    copies: anyio.Semaphore
    """Bounds the copies of checkouts that are in use."""
    start_agent: Callable[[Choice], Started]
    keep_warm: Callable[[Choice], None]
    publish: Callable[[Run], None]
    """Store a run now, and tell whoever waits for it."""
    review: Callable[[str, Task], Awaitable[Run]]
    """Run a reviewer for the run with this id."""
    open_door: Callable[[str], AbstractAsyncContextManager[Door]]
    """The delegation tools, bound to the run with this id."""
