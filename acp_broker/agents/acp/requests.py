"""Answering what an agent asks of its client."""

from typing import Any

import anyio

from acp_broker.agents.acp.shapes import at, tables_at
from acp_broker.agents.acp.updates import Updates
from acp_broker.agents.session import Listener

_CANCELLED = {"outcome": {"outcome": "cancelled"}}


class Requests:
    def __init__(self, updates: Updates, listener: Listener) -> None:
        self.handlers = {"session/request_permission": self._decide}
        self.accepting = False
        """Outside a turn, and once it is cancelled, nobody watches what a grant would lead to."""
        self._updates = updates
        self._listener = listener
        self._open: set[anyio.CancelScope] = set()

    def withdraw(self) -> None:
        self.accepting = False
        for scope in self._open:
            scope.cancel()

    async def _decide(self, params: dict[str, Any]) -> Any:
        if not self.accepting:
            return _CANCELLED
        tools, requested = self._updates.tools, at(params, "toolCall")
        requested = requested if isinstance(requested, dict) else {}
        options = {str(option.get("kind")): option.get("optionId") for option in tables_at(params, "options")[::-1]}
        # "Always" is never chosen: it would outlast the run, in the agent's settings.
        action = tools.action(requested)._replace(once=options.get("allow_once") is not None)
        choice = None
        with anyio.CancelScope() as scope:
            self._open.add(scope)
            choice = "allow_once" if await self._listener.permit(action) else "reject_once"
        self._open.discard(scope)
        self._updates.pass_on(tools.allow(requested) if choice == "allow_once" else tools.deny(requested))
        self._listener.caught_up()
        option_id = options.get(choice) if choice else None
        return _CANCELLED if option_id is None else {"outcome": {"outcome": "selected", "optionId": option_id}}
