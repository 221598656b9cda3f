"""What the tools need of a broker."""

from pathlib import Path
from typing import Any

import anyio
from mcp import types
from mcp.server.session import ServerSession
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from acp_broker.broker.remote import call_broker
from acp_broker.contract.run import Run


class InputNeeded(Exception):
    """From MCP 2026-07-28 a server sends no requests. It ends the call with them, and the host calls again."""

    def __init__(self, requests: types.InputRequests) -> None:
        self.requests = requests


def takes_requests(session: ServerSession) -> bool:
    return session.protocol_version not in MODERN_PROTOCOL_VERSIONS


class Backend:
    """Only `call` is a must. The rest is for a backend that has a user to ask."""

    is_prompted = False
    """Whether the model is prompted with results after it ends its turn."""

    async def call(self, method: str, params: dict[str, Any]) -> Any:
        """One of the broker's operations, and its result as JSON."""
        raise NotImplementedError

    async def meet(self, session: ServerSession, params: types.CallToolRequestParams) -> None:
        """Learn what the host offers and has answered, before a tool runs."""

    def is_with_user(self, run: Run) -> bool:
        """Whether the run's question is the user's to answer."""
        return False

    async def news(self) -> None:
        """Return when a run may have changed."""

    async def input_needed(self, ids: list[str]) -> InputNeeded:
        """Return when a call that waits for these runs has to end so that the user can be asked."""
        while True:
            await anyio.sleep_forever()


class Door(Backend):
    """An orchestrator's own socket. The broker behind it holds the run to its rights and its subtree."""

    is_prompted = True

    def __init__(self, socket: Path) -> None:
        self._socket = socket

    async def call(self, method: str, params: dict[str, Any]) -> Any:
        return await call_broker(self._socket, method, params)
