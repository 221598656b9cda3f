"""Passing frames between the editor and the lead, as the bytes that they are unless we have something to add."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from anyio.abc import TaskGroup

from acp_broker.agents.acp.handshake import PROTOCOL_VERSION
from acp_broker.agents.acp.shapes import at, tables_at, text_at
from acp_broker.broker.broker import Broker
from acp_broker.contract.run import Run
from acp_broker.interfaces.editor.children import Child
from acp_broker.interfaces.editor.client import Editor
from acp_broker.interfaces.editor.commands import with_ours
from acp_broker.interfaces.editor.lead import LOGIN_FLAG, Lead
from acp_broker.interfaces.editor.link import Frame, Table, failure
from acp_broker.interfaces.editor.session import Session
from acp_broker.rpc.errors import INTERNAL_ERROR, INVALID_PARAMS
from acp_broker.rpc.framing import decode
from acp_broker.runs.caller import Ceiling

# How nearly every line from a lead begins. Such a line is not parsed, unless it lists the lead's commands.
_UPDATE_OPENINGS = (b'{"jsonrpc":"2.0","method":"session/update"', b'{"jsonrpc": "2.0", "method": "session/update"')
_COMMAND_LIST = b'"available_commands_update"'
_OPENING = ("session/new", "session/load", "session/resume", "session/fork")
_CLOSING = ("session/close", "session/delete")


class Relay:
    def __init__(self, broker: Broker, ceiling: Ceiling, editor: Editor, lead: Lead, tasks: TaskGroup) -> None:
        self._new_session = partial(Session, broker, ceiling, editor, lead, tasks)
        self._editor = editor
        self._lead = lead
        self._tasks = tasks
        self._sessions: dict[str, Session] = {}
        self._closing: list[Session] = []
        self._opening = 0
        self._early_commands: dict[str, list[Table]] = {}
        """Lists that came before the response that names their session."""
        broker.watch(self._hear)

    async def from_editor(self, frame: Frame) -> None:
        method, session_id = frame.message.get("method"), text_at(frame.params, "sessionId")
        session = self._sessions.get(session_id or "")
        if method is None:
            # Hermes answers notifications with errors. They settle nothing, and so go no further.
            self._editor.settle(frame)
        elif session is None and (found := self._child_with(session_id)):
            self._to_child(frame, *found)
        elif method == "initialize":
            self._editor.meet(frame.params)
            if frame.params.get("protocolVersion") != PROTOCOL_VERSION:
                frame = frame.with_params(protocolVersion=PROTOCOL_VERSION)
            self._lead.ask(frame, lambda response: self._editor.send(_with_our_login(response)))
        elif method in _OPENING and frame.id is not None and (cwd := text_at(frame.params, "cwd")) and "\0" not in cwd:
            await self._open(frame, cwd, session_id if method in ("session/load", "session/resume") else None)
        elif session and method == "session/prompt" and frame.id is not None:
            session.prompt(frame)
        elif session and method == "session/cancel":
            session.turns.cancel(frame)
        elif session_id and session and method in _CLOSING:
            self._lead.ask(frame, partial(self._close, session_id))
        elif not (method == "$/cancel_request" and self._withdraw(frame)):
            self._lead.ask(frame, self._editor.send)

    async def pass_on_leads_output(self) -> None:
        editor = self._editor
        async for lines in self._lead.batches(self._lead.on_oversize):
            odd = [
                index
                for index, line in enumerate(lines)
                if not line.startswith(_UPDATE_OPENINGS) or _COMMAND_LIST in line
            ]
            passed = 0
            for index in odd:
                editor.send_lines(lines[passed:index])
                passed = index + 1
                if noise := self._from_lead(lines[index]).strip():
                    await self._lead.log(noise + b"\n")
            editor.send_lines(lines[passed:])
            # The lead waits for a slow editor, as it would without us.
            await editor.outbox.drain()

    def fail(self, cause: str) -> bool:
        """Answer all that the lead no longer can, and say whether the editor has now been given the cause."""
        error = {"code": INTERNAL_ERROR, "message": cause}
        answered = sum(session.turns.close(error) for session in self._sessions.values())
        for request_id in list(self._lead.unanswered):
            answered += self._lead.settle(Frame.of(id=request_id, error=error))
        for request_id, on_response in list(self._editor.unanswered.items()):
            if on_response == self._lead.send:
                self._editor.notify("$/cancel_request", requestId=request_id)
        return answered > 0

    def start_no_turns(self) -> None:
        for session in self._sessions.values():
            session.turns.close()

    async def until_children_are_shown_ended(self) -> None:
        for session in [*self._sessions.values(), *self._closing]:
            await session.children.until_none_is_live()

    def _from_lead(self, line: bytes) -> bytes:
        """Returns the part of the line that is no frame, such as a banner."""
        if (found := _frame_in(line)) is None:
            return line
        frame, noise = found
        if "method" not in frame.message:
            if not self._lead.settle(frame):
                self._editor.send(frame)
        elif at(frame.params, "update.sessionUpdate") == "available_commands_update":
            self._editor.send(self._with_our_commands(frame))
        else:
            self._editor.ask(frame, self._lead.send)
        return noise

    def _with_our_commands(self, frame: Frame) -> Frame:
        session_id = text_at(frame.params, "sessionId") or ""
        theirs = tables_at(frame.params, "update.availableCommands")
        if session := self._sessions.get(session_id):
            session.commands.leads_own = theirs
        elif self._opening:
            self._early_commands[session_id] = theirs
        else:
            return frame
        return frame.with_params(update={**frame.params["update"], "availableCommands": with_ours(theirs)})

    async def _open(self, request: Frame, cwd: str, known_id: str | None) -> None:
        def opened(response: Frame) -> None:
            self._opening -= 1
            self._editor.send(response)
            session_id = known_id or text_at(response.message, "result.sessionId")
            if session_id and "result" in response.message:
                self._sessions[session_id] = session
                session.work_in(cwd)
                session.begin(session_id, self._early_commands.pop(session_id, []))
            elif session is not earlier:
                session.close()

        earlier = self._sessions.get(known_id or "")
        session = earlier or self._new_session()
        if session is not earlier:
            session.work_in(cwd)
            try:
                await self._tasks.start(session.keep_door_open)
            except OSError as error:
                self._editor.send(failure(request.id, INTERNAL_ERROR, f"No socket for the delegation tools: {error}"))
                return
        ours = session.mcp_server
        servers = [server for server in tables_at(request.params, "mcpServers") if server.get("name") != ours["name"]]
        self._opening += 1
        self._lead.ask(request.with_params(mcpServers=[*servers, ours]), opened)

    def _close(self, session_id: str, response: Frame) -> None:
        async def answer_once_stopped(session: Session) -> None:
            await session.children.until_none_is_live()
            self._closing.remove(session)
            self._editor.send(response)

        if "result" in response.message and (session := self._sessions.pop(session_id, None)):
            session.close()
            self._closing.append(session)
            self._tasks.start_soon(answer_once_stopped, session)
        else:
            self._editor.send(response)

    def _withdraw(self, frame: Frame) -> bool:
        return any(session.turns.withdraw(frame.params.get("requestId"), frame) for session in self._sessions.values())

    def _child_with(self, session_id: str | None) -> tuple[Session, Child] | None:
        pairs = ((session, child) for session in self._sessions.values() for child in session.children.all.values())
        return next((pair for pair in pairs if pair[1].view.session_id == session_id), None)

    def _to_child(self, frame: Frame, session: Session, child: Child) -> None:
        if frame.id is not None:
            self._editor.send(failure(frame.id, INVALID_PARAMS, "A subagent's session takes only session/cancel"))
        elif frame.message["method"] == "session/cancel" and child.is_live:
            session.children.cancel(child)

    def _hear(self, _: str, runs: Sequence[Run]) -> None:
        for session in [*self._sessions.values(), *self._closing]:
            for run in runs:
                session.children.hear(run)


def _frame_in(line: bytes) -> tuple[Frame, bytes] | None:
    for start in dict.fromkeys((0, max(line.find(b'{"'), 0))):
        with suppress(ValueError):
            message = decode(line[start:])
            if isinstance(message, dict) and ("id" in message or "method" in message):
                return Frame(message, line[start:]), line[:start]
    return None


def _with_our_login(response: Frame) -> Frame:
    methods = tables_at(response.message, "result.authMethods")
    in_terminal = [method for method in methods if method.get("type") == "terminal"]
    for method in in_terminal:
        arguments = method.get("args")
        method["args"] = [LOGIN_FLAG, "--", *(arguments if isinstance(arguments, list) else ())]
    return Frame.of(**response.message) if in_terminal else response
