"""The life of `acp-broker acp`, which lasts while both the editor and the lead do."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import anyio

from acp_broker.agents.catalog import Agent
from acp_broker.agents.failure import AgentFailure
from acp_broker.broker.broker import Broker
from acp_broker.interfaces.editor.client import Editor
from acp_broker.interfaces.editor.lead import Lead, cannot_start, leading, log
from acp_broker.interfaces.editor.link import Frame, failure
from acp_broker.interfaces.editor.relay import Relay
from acp_broker.interfaces.lifetime import nobody_reads, parent_is_gone, stopping_on_signals
from acp_broker.rpc.errors import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR
from acp_broker.rpc.framing import decode
from acp_broker.rpc.pipes import non_blocking
from acp_broker.runs.caller import Ceiling
from acp_broker.support.concurrency import background

_STDIN, _STDOUT = 0, 1
_LAST_WORDS_PATIENCE = 0.5


async def serve(broker: Broker, agent: Agent, ceiling: Ceiling) -> int:
    """Serve until the editor goes, the lead ends or a signal comes, and return the exit code."""
    editor = Editor(_STDIN, _STDOUT, broker.config.limits.max_frame_bytes)
    server = _Server(broker, editor)

    async def work() -> None:
        await server.work(agent, ceiling)
        stopped.event.set()

    with non_blocking(_STDIN, _STDOUT):
        async with stopping_on_signals(broker, lambda: parent_is_gone() or nobody_reads()) as stopped:
            async with background() as tasks:
                tasks.start_soon(editor.outbox.keep_writing)
                tasks.start_soon(work)
                await stopped.event.wait()
                server.start_no_turns()
            await broker.idle()
    return 128 + stopped.signal if stopped.signal else int(server.cause is not None)


class _Server:
    def __init__(self, broker: Broker, editor: Editor) -> None:
        self.cause: str | None = None
        """Why there is no lead."""
        self._broker = broker
        self._editor = editor
        self._relay: Relay | None = None
        self._is_over = anyio.Event()
        self._output_ended = anyio.Event()

    def start_no_turns(self) -> None:
        if self._relay:
            self._relay.start_no_turns()

    async def work(self, agent: Agent, ceiling: Ceiling) -> None:
        async with AsyncExitStack() as stack:
            lead = None
            try:
                lead = await stack.enter_async_context(leading(agent, self._editor.max_frame_bytes))
            except (AgentFailure, OSError) as error:
                self.cause = cannot_start(agent, error)
                await log(f"{self.cause}\n".encode())
            tasks = await stack.enter_async_context(background())
            if lead:
                self._relay = Relay(self._broker, ceiling, self._editor, lead, tasks)
                tasks.start_soon(self._follow_lead, self._relay, lead)
            tasks.start_soon(self._follow_editor, lead)
            await self._is_over.wait()
            self.start_no_turns()
            self._broker.stop()
            with anyio.move_on_after(_LAST_WORDS_PATIENCE):
                if lead and self._relay:
                    await lead.outbox.drain()
                    lead.end_input()
                    await self._output_ended.wait()
                    await self._relay.until_children_are_shown_ended()
            # After a failure the editor is still there, and must get the cause however slowly it reads.
            with anyio.move_on_after(None if self.cause else _LAST_WORDS_PATIENCE):
                await self._editor.outbox.drain()

    async def _follow_editor(self, lead: Lead | None) -> None:
        async for frame in self._frames():
            if self.cause is None and lead and self._relay:
                await self._relay.from_editor(frame)
                await lead.outbox.drain()
            elif frame.id is not None and "method" in frame.message:
                self._editor.send(failure(frame.id, INTERNAL_ERROR, str(self.cause)))
                self._is_over.set()
        self._is_over.set()

    async def _follow_lead(self, relay: Relay, lead: Lead) -> None:
        await relay.pass_on_leads_output()
        self._output_ended.set()
        if self._is_over.is_set():
            return
        # A lead that has only closed its output is of no more use.
        if not await lead.tree.wait(_LAST_WORDS_PATIENCE):
            await lead.tree.stop()
        with anyio.move_on_after(_LAST_WORDS_PATIENCE):
            await lead.stderr_ended.wait()
        self.cause = lead.describe_end()
        self._broker.stop()
        is_told = relay.fail(self.cause)
        with anyio.move_on_after(_LAST_WORDS_PATIENCE):
            await log(f"{self.cause}\n".encode())
        # With no request open, the next one gets the cause. Otherwise the editor would only see us vanish.
        if is_told:
            self._is_over.set()

    async def _frames(self) -> AsyncIterator[Frame]:
        editor = self._editor
        too_long = f"The line is longer than max_frame_bytes ({editor.max_frame_bytes})"
        async for lines in editor.batches(lambda: editor.send(failure(None, INVALID_REQUEST, too_long))):
            for line in filter(bytes.strip, lines):
                try:
                    message = decode(line)
                except ValueError as error:
                    editor.send(failure(None, PARSE_ERROR, f"Parse error: {error}"))
                    continue
                if isinstance(message, dict):
                    yield Frame(message, line)
                else:
                    editor.send(failure(None, INVALID_REQUEST, "Invalid request: a message is an object"))
