"""A broker of this process's own, as a host's model may use it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from acp_broker.broker.broker import Broker
from acp_broker.broker.operations import perform
from acp_broker.contract.run import Run
from acp_broker.interfaces.lifetime import parent_is_gone, stopping_on_signals
from acp_broker.interfaces.mcp.backend import Backend, InputNeeded, takes_requests
from acp_broker.interfaces.mcp.person import Person
from acp_broker.interfaces.mcp.pipes import serve_until_input_ends
from acp_broker.support.concurrency import background

_ROOTS_PATIENCE = 5
_STARTING_TOOLS = ("delegate", "resume")


async def serve_host(broker: Broker) -> int:
    """Serve until the host goes or a signal comes, and return the exit code."""

    async def serve(backend: Backend) -> None:
        await serve_until_input_ends(backend, broker.config.limits.max_frame_bytes)
        broker.stop()
        stopped.event.set()

    # Hosts stop their servers with SIGINT too, and that is no user's cancel.
    async with stopping_on_signals(broker, parent_is_gone, ctrl_c_cancels=False) as stopped, background() as tasks:
        tasks.start_soon(serve, Host(broker, tasks))
        await stopped.event.wait()
        await broker.idle()
    return 128 + stopped.signal if stopped.signal else 0


class Host(Backend):
    """`broker` has a ceiling. Unless that names folders, the host's are added to it."""

    def __init__(self, broker: Broker, tasks: TaskGroup) -> None:
        self._broker = broker
        self._person = Person(broker, tasks)
        self._cwd = Path.cwd()
        self._roots: list[Path] | None = None

    async def call(self, method: str, params: dict[str, Any]) -> Any:
        caller = self._broker.caller
        *outer, own = caller.ceilings
        offered = self._roots or [self._cwd]
        own = own._replace(roots=own.roots or offered)
        model = caller._replace(
            ceilings=(*outer, own),
            is_model=True,
            can_ask=self._person.session is not None,
            folder=next(filter(own.contains, [self._cwd, *offered, *(own.roots or ())])),
        )
        return (await perform(self._broker.on_behalf_of(model), method, params)).model_dump(mode="json")

    async def meet(self, session: ServerSession, params: types.CallToolRequestParams) -> None:
        offers = session.client_capabilities or types.ClientCapabilities()
        # A host that names no mode has forms.
        if offers.elicitation and (offers.elicitation.form is not None or offers.elicitation.url is None):
            self._person.session = session
        responses = params.input_responses or {}
        await self._person.take(responses)
        if isinstance(listed := responses.get("roots"), types.ListRootsResult):
            self._roots = _folders(listed)
        # The user can add a folder at any time, so the host is asked again whenever work starts.
        if offers.roots and not params.request_state and (self._roots is None or params.name in _STARTING_TOOLS):
            if not takes_requests(session):
                raise InputNeeded({"roots": types.ListRootsRequest()})
            self._roots = self._roots or []
            with anyio.move_on_after(_ROOTS_PATIENCE), suppress(MCPError, ValidationError):
                self._roots = _folders(await session.send_request(types.ListRootsRequest(), types.ListRootsResult))

    def is_with_user(self, run: Run) -> bool:
        return self._person.has_question_of(run)

    async def news(self) -> None:
        await self._person.changed.wait()

    async def input_needed(self, ids: list[str]) -> InputNeeded:
        await self._person.changed.until(lambda: self._person.requests(ids))
        return InputNeeded(self._person.requests(ids))


def _folders(listed: types.ListRootsResult) -> list[Path]:
    addresses = [urlsplit(str(root.uri)) for root in listed.roots]
    return [Path(os.path.realpath(unquote(each.path))) for each in addresses if each.netloc in ("", "localhost")]
