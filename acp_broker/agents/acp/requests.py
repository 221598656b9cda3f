"""Answering what an agent asks of its client."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio

from acp_broker.agents.acp.shapes import at, tables_at, text_at
from acp_broker.agents.acp.updates import Updates
from acp_broker.agents.recipe import Started
from acp_broker.agents.session import Listener
from acp_broker.contract.errors import Refused
from acp_broker.contract.events import Form
from acp_broker.rpc.errors import RpcError

_MAX_DIFFED_CHARS = 200_000
_CANCELLED = {"outcome": {"outcome": "cancelled"}}


class Requests:
    def __init__(self, updates: Updates, listener: Listener, started: Started) -> None:
        self._started = started
        self.handlers = {"session/request_permission": self._decide, "elicitation/create": self._elicit}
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
        if self._started.needs.can_ask:
            action = action._replace(diff=_diff(tools.content_of(requested)))
        choice = reason = None
        with self._withdrawable():
            reason = await self._listener.judge(action)
            choice = "reject_once" if reason else "allow_once"
        self._updates.pass_on(tools.allow(requested) if choice == "allow_once" else tools.deny(requested))
        # Some agents announce no call for what was denied, and their next words would join the narration.
        self._updates.end_message()
        self._listener.caught_up()
        option_id = options.get(choice) if choice else None
        match self._started.setup.denial_reason if reason else None:
            case "error":
                raise RpcError(Refused.code, str(reason))
            case "option":
                option_id = reason
            case "file" if self._started.private and re.fullmatch(
                r"[\w-]{1,200}", name := str(requested.get("toolCallId"))
            ):
                (self._started.private / "denials").mkdir(exist_ok=True)
                (self._started.private / "denials" / name).write_text(str(reason), errors="replace")
        return _CANCELLED if option_id is None else {"outcome": {"outcome": "selected", "optionId": option_id}}

    async def _elicit(self, params: dict[str, Any]) -> Any:
        fields, required = at(params, "requestedSchema.properties"), at(params, "requestedSchema.required")
        if not (
            self.accepting and isinstance(fields, dict) and all(isinstance(each, dict) for each in fields.values())
        ):
            return {"action": "decline"}
        names = tuple(name for name in fields if isinstance(required, list) and name in required)
        with self._withdrawable():
            values = await self._listener.fill_in(Form(text_at(params, "message") or "", fields, names))
            return {"action": "decline"} if values is None else {"action": "accept", "content": values}
        return {"action": "cancel"}

    @contextmanager
    def _withdrawable(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._open.add(scope)
            try:
                yield
            finally:
                self._open.discard(scope)


def _diff(content: list[dict[str, Any]]) -> str | None:
    from difflib import unified_diff

    def lines(item: dict[str, Any], key: str) -> list[str]:
        return (text_at(item, key) or "")[:_MAX_DIFFED_CHARS].splitlines()

    shown: list[str] = []
    for item in content:
        if path := text_at(item, "path"):
            shown += unified_diff(lines(item, "oldText"), lines(item, "newText"), path, path, lineterm="")
    return "\n".join(shown) or None
