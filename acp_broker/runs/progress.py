"""Folding an agent's events into a small state, however many there are."""

import time
from collections import Counter, deque

from acp_broker.contract.events import AgentEvent, Diagnosed, Exchanged, Noticed, Planned, Said, Thought, ToolCalled
from acp_broker.contract.run import PlanProgress
from acp_broker.runs.record.recorder import Recorder
from acp_broker.runs.record.redaction import Redactor
from acp_broker.support.text import one_line

EDIT_KINDS = ("edit", "delete", "move")
_TITLE_CHARS = 200
_RECENT_TOOLS = 30
# A to-do list is often ticked off after the answer.
_BOOKKEEPING_KINDS = ("think", "other")


class Progress:
    def __init__(self, recorder: Recorder, redactor: Redactor) -> None:
        self.open_tools: dict[str, str] = {}
        self.tool_calls: Counter[str] = Counter()
        self.recent_tools: deque[str] = deque(maxlen=_RECENT_TOOLS)
        self.plan: PlanProgress | None = None
        self.last_heard = time.monotonic()
        self.answered = False
        """Whether the agent has said something since it last worked, was steered or was denied something."""
        self.has_edited = False
        """By the agent's own word, which counts only where changes cannot be measured."""
        self.replies = 0
        """Counts the model's replies, as far as their starts can be told apart."""
        self.awaits_reply = False
        self._recorder = recorder
        self._redactor = redactor

    def begin_turn(self) -> None:
        self.awaits_reply = True
        self.last_heard = time.monotonic()

    def shorten(self, text: str) -> str:
        # Redacted first: a secret that is cut in two is no longer recognised.
        return one_line(self._redactor.text(text), _TITLE_CHARS)

    def observe(self, event: AgentEvent) -> None:
        if isinstance(event, Diagnosed):
            self._recorder.stderr(event.text)
            return
        self.last_heard = time.monotonic()
        # The commonest first, and not by `match`, whose class patterns cost several times as much.
        if isinstance(event, Exchanged):
            self._recorder.frame(*event)
        elif isinstance(event, ToolCalled):
            self._follow_tool(event)
        elif isinstance(event, Said):
            self.answered = True
            self._hear_model(is_new_reply=event.starts_message and not self._recorder.is_streaming("thought"))
            self._recorder.end_stream("thought")
            self._recorder.stream("message", event.text, starts=event.starts_message)
        elif isinstance(event, Thought):
            self._hear_model()
            self._recorder.stream("thought", event.text)
        elif isinstance(event, Planned):
            self.plan = PlanProgress(done=event.done, total=event.total, step=event.step and self.shorten(event.step))
            self._recorder.note("plan", f"{event.done}/{event.total} {self.plan.step or ''}".rstrip())
        elif isinstance(event, Noticed):
            self._recorder.note("notice", event.text.strip())

    def _hear_model(self, *, is_new_reply: bool = False) -> None:
        if not self.open_tools and (self.awaits_reply or is_new_reply):
            self.replies += 1
        self.awaits_reply = False

    def _follow_tool(self, call: ToolCalled) -> None:
        if call.is_new:
            self._hear_model()
            self._recorder.end_stream("thought")
            self.tool_calls[call.kind] += 1
            self.answered &= call.kind in _BOOKKEEPING_KINDS
        title = self.shorten(call.title)
        if title and title != self.open_tools.get(call.id):
            self._recorder.note("tool", title)
        if call.state == "open":
            self.open_tools[call.id] = title
            return
        self.open_tools.pop(call.id, None)
        self.awaits_reply = not self.open_tools
        if call.state == "completed" and call.kind in EDIT_KINDS:
            self.has_edited = True
        self.recent_tools.append(f"{title} ({call.state})")
        if call.state == "failed":
            self._recorder.note("tool", f"{title} (failed)")
