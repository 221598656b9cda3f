"""The right kind of session for an agent that has been started."""

from acp_broker.agents.acp.session import AcpSession
from acp_broker.agents.recipe import Started
from acp_broker.agents.session import Bounds, Listener, Session
from acp_broker.contract.config import Limits


def connect(started: Started, limits: Limits, listener: Listener) -> Session:
    bounds = Bounds(limits.startup_timeout, limits.max_frame_bytes)
    if terminal := started.agent.adapter.terminal:
        from acp_broker.agents.terminal import TerminalSession

        return TerminalSession(started, terminal, bounds, listener)
    return AcpSession(started, bounds, listener)
