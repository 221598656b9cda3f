"""What the broker does for a sandbox while the agent in it lives."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from acp_broker.agents.connect import Proof, serving_shell
from acp_broker.agents.recipe import Started
from acp_broker.runs.state import RunState

if TYPE_CHECKING:
    from acp_broker.agents.enclosure import Enclosed

TAKEN_BACK = "taken-back"
"""The folder of a run that gets what its commands made and were not allowed to."""


@asynccontextmanager
async def holding(started: Started, state: RunState, patience: float) -> AsyncIterator[Proof]:
    """The agent must be gone before the block is left."""
    async with (
        sweeping(None if started.shell else started.enclosure, state),
        serving_shell(started, state.permissions, state.folder / TAKEN_BACK, patience) as proof,
    ):
        yield proof


@asynccontextmanager
async def sweeping(enclosure: "Enclosed | None", state: RunState) -> AsyncIterator[None]:
    try:
        yield
    finally:
        if enclosure:
            with anyio.CancelScope(shield=True):
                moved = await anyio.to_thread.run_sync(enclosure.guarded.sweep, state.folder / TAKEN_BACK)
            for name, kept_at in moved.items():
                state.permissions.note_taken_back(name, kept_at)
