"""What the broker does for a sandbox while the agent in it lives."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
import anyio.lowlevel
import anyio.to_thread

from acp_broker.agents.recipe import Started
from acp_broker.runs.state import RunState

if TYPE_CHECKING:
    from acp_broker.agents.enclosure import Enclosed

TAKEN_BACK = "taken-back"
"""The folder of a run that gets what its commands made and were not allowed to."""

Proof = Callable[[], Awaitable[None]]


@asynccontextmanager
async def holding(started: Started, state: RunState, patience: float) -> AsyncIterator[Proof]:
    """The agent must be gone before the block is left. It gives the proof to await before the first prompt."""
    if started.shell and (use := started.agent.adapter.shell):
        from acp_broker.agents.shell_server import ShellServer

        aside = state.folder / TAKEN_BACK
        server = ShellServer(started.shell, use, started.agent, started.setup.env, state.permissions, aside)
        async with server.serving(patience):
            yield server.await_proof
    else:
        async with sweeping(started.enclosure, state):
            yield anyio.lowlevel.checkpoint_if_cancelled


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
