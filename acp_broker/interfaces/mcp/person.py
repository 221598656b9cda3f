"""Putting the runs' questions to the host's user, by elicitation."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.run import Question, Run
from acp_broker.interfaces.mcp.backend import takes_requests
from acp_broker.support.concurrency import Signal, background
from acp_broker.support.text import one_line, printable


class Person:
    """Answers as the broker's own caller, whom the model's ceiling does not bind."""

    def __init__(self, broker: Broker, tasks: TaskGroup) -> None:
        self.changed = Signal()
        self.session: ServerSession | None = None
        """Set once a host has said that it can ask its user."""
        self._broker = broker
        self._tasks = tasks
        self._open: dict[str, tuple[Run, Question]] = {}
        self._done: dict[str, str] = {}
        """Each run's latest question that the user has had, so that late news does not put it again."""
        broker.watch(self._hear)

    def has_question_of(self, run: Run) -> bool:
        return run.id in self._open and self._open[run.id][1] == run.question

    def requests(self, ids: Sequence[str]) -> types.InputRequests:
        """For a host that takes no requests: the questions of these runs, and of any run's descendants."""
        if self.session is None or takes_requests(self.session):
            return {}
        return {
            f"{run.id}/{question.id}": types.ElicitRequest(params=_form(run, question))
            for run, question in self._open.values()
            if run.id.startswith(tuple(ids)) or run.parent != self._broker.caller.parent
        }

    async def take(self, responses: types.InputResponses) -> None:
        for run, question in list(self._open.values()):
            if isinstance(response := responses.get(f"{run.id}/{question.id}"), types.ElicitResult):
                await self._answer(run, question, response)

    def _hear(self, _: str, runs: Sequence[Run]) -> None:
        for run in runs:
            question = run.question
            if question is None or self.session is None:
                self._open.pop(run.id, None)
                self._done.pop(run.id, None)
            elif not self.has_question_of(run) and self._done.get(run.id) != question.id:
                self._open[run.id] = run, question
                if takes_requests(self.session):
                    self._tasks.start_soon(self._ask, self.session, run, question)
        self.changed.fire()

    async def _ask(self, session: ServerSession, run: Run, question: Question) -> None:
        """It belongs to no call, since a person may take longer than a host lets one last."""

        async def withdraw_once_closed() -> None:
            await self.changed.until(lambda: not self.has_question_of(run))
            asking.cancel()

        form, response = _form(run, question), None
        async with background() as tasks:
            asking = anyio.CancelScope()
            tasks.start_soon(withdraw_once_closed)
            with asking, suppress(MCPError, ValidationError):
                response = await session.elicit_form(form.message, form.requested_schema)
        await self._answer(run, question, response)

    async def _answer(self, run: Run, question: Question, response: types.ElicitResult | None) -> None:
        """A question that the host could not put, or whose answer does not fit, is left to the model."""
        if self.has_question_of(run):
            del self._open[run.id]
            self._done[run.id] = question.id
            if response:
                reply = (response.content or {}).get("reply") if response.action == "accept" else None
                with suppress(BrokerError):
                    await self._broker.answer(run.id, "deny" if reply is None else str(reply), question.id)
            self.changed.fire()


def _form(run: Run, question: Question) -> types.ElicitRequestFormParams:
    field: dict[str, Any] = {"type": "string", "title": "Answer"}
    # A form's detail has a line for each field, and the choices are only those of the first.
    if question.choices and (question.kind == "permission" or "\n" not in (question.detail or "")):
        field["enum"] = question.choices
    parts = [f"{run.agent} (run {run.id}: {one_line(run.goal, 80)}) asks:", question.text, question.detail]
    return types.ElicitRequestFormParams(
        message=printable("\n\n".join(filter(None, parts))),
        requested_schema={"type": "object", "properties": {"reply": field}, "required": ["reply"]},
    )
