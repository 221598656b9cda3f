"""Putting a child's question to the person at the editor."""

from collections.abc import Callable

from acp_broker.agents.acp.shapes import text_at
from acp_broker.contract.run import Question, Run
from acp_broker.interfaces.editor.client import Editor, fenced, tool_content
from acp_broker.interfaces.editor.link import Frame, Table
from acp_broker.interfaces.editor.views import name_of, title_of
from acp_broker.support.text import printable

_DENY = "deny"
_VERDICTS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "allow_for_run", "name": "Allow for this run", "kind": "allow_always"},
    {"optionId": _DENY, "name": "Deny", "kind": "reject_once"},
]


class Asking:
    """One question. Anything but a clear answer is a denial."""

    def __init__(self, editor: Editor, session_id: str, run: Run, question: Question) -> None:
        self.question = question
        self.is_with_person = False
        self._editor = editor
        self._session_id = session_id
        self._run = run
        self._call_id: str | None = None
        self._request: Frame | None = None
        # A form's detail has a line for each field, and the choices are only those of the first.
        self._choices = [] if "\n" in (question.detail or "") else question.choices

    def put(self, on_reply: Callable[[str], object]) -> None:
        if self.question.kind == "permission":
            self._offer(_VERDICTS, on_reply)
        elif self._editor.has_forms:
            self._elicit(on_reply)
        elif self._choices:
            options = [{"optionId": each, "name": printable(each), "kind": "allow_once"} for each in self._choices]
            self._offer([*options, {"optionId": _DENY, "name": "Decline", "kind": "reject_once"}], on_reply)
        else:
            self._show(f"The lead can answer, or you can with `acp-broker answer {self._run.id} REPLY`.")

    def close(self, status: str = "completed") -> None:
        if self._request and self._request.id and self._editor.unanswered.pop(self._request.id, None):
            self._editor.notify("$/cancel_request", requestId=self._request.id)
            status = "failed"
        if self._call_id:
            self._editor.update(self._session_id, "tool_call_update", toolCallId=self._call_id, status=status)
        self._call_id = None

    def _offer(self, options: list[Table], on_reply: Callable[[str], object]) -> None:
        def hear(response: Frame) -> None:
            chosen = text_at(response.message, "result.outcome.optionId")
            is_selected = text_at(response.message, "result.outcome.outcome") == "selected"
            reply = chosen if is_selected and chosen and any(chosen == each["optionId"] for each in options) else _DENY
            self.close("failed" if reply == _DENY else "completed")
            on_reply(reply)

        self._ask("session/request_permission", hear, toolCall=self._show(), options=options)

    def _elicit(self, on_reply: Callable[[str], object]) -> None:
        def hear(response: Frame) -> None:
            is_accepted = text_at(response.message, "result.action") == "accept"
            reply = text_at(response.message, "result.content.reply") if is_accepted else None
            on_reply(_DENY if reply is None else reply)

        field = {"type": "string", "title": "Answer", **({"enum": self._choices} if self._choices else {})}
        schema = {"type": "object", "properties": {"reply": field}, "required": ["reply"]}
        parts = (f"{title_of(self._run)} asks:", self.question.text, self.question.detail)
        message = printable("\n\n".join(filter(None, parts)))
        self._ask("elicitation/create", hear, mode="form", message=message, requestedSchema=schema)

    def _ask(self, method: str, hear: Callable[[Frame], None], **params: object) -> None:
        self.is_with_person = True
        self._request = self._editor.new_request(method, sessionId=self._session_id, **params)
        self._editor.ask(self._request, hear)

    def _show(self, note: str | None = None) -> Table:
        detail = self.question.detail
        self._call_id = f"acp-broker-{self._run.id}-{self.question.id}"
        call = {
            "toolCallId": self._call_id,
            "title": printable(f"{name_of(self._run)} asks: {self.question.text}"),
            # The editor's standing approval of a kind of call was given to the lead, not to its children.
            "kind": "other",
            "status": "pending",
            "content": tool_content(detail and fenced(detail, "diff" if detail.startswith("--- ") else ""), note),
        }
        self._editor.update(self._session_id, "tool_call", **call)
        return call
