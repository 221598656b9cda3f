"""The right kind of session for an agent that has been started, and a server for its shell."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from anyio.lowlevel import checkpoint_if_cancelled

from acp_broker.agents.acp.session import AcpSession
from acp_broker.agents.recipe import Started
from acp_broker.agents.session import Bounds, CommandJudge, Listener, Session
from acp_broker.contract.config import Limits

Proof = Callable[[], Awaitable[None]]


def connect(started: Started, limits: Limits, listener: Listener) -> Session:
    bounds = Bounds(limits.startup_timeout, limits.max_frame_bytes)
    if terminal := started.agent.adapter.terminal:
        from acp_broker.agents.terminal import TerminalSession

        return TerminalSession(started, terminal, bounds, listener)
    return AcpSession(started, bounds, listener)


@asynccontextmanager
async def serving_shell(started: Started, judge: CommandJudge, aside: Path, patience: float) -> AsyncIterator[Proof]:
    """It gives the proof that the agent's commands are held, to be awaited before the first prompt."""
    if started.shell and (use := started.agent.adapter.shell):
        from acp_broker.agents.shell_server import ShellServer

        server = ShellServer(started.shell, use, started.agent, started.setup.env, judge, aside)
        async with server.serving(patience):
            judge.file_tools, judge.paused = server.file_tools, server.paused
            yield server.await_proof
    else:
        judge.file_tools, judge.paused = None, nullcontext
        yield checkpoint_if_cancelled
