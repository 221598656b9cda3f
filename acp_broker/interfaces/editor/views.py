"""Showing a child: as a session of its own where the editor has subagents, and else as a tool call."""

import itertools
from collections import deque
from typing import Any

from acp_broker.contract.events import Event, EventType
from acp_broker.contract.run import Run
from acp_broker.interfaces.cli.describe import activity, outcome_lines
from acp_broker.interfaces.editor.client import Editor, fenced, text_block, tool_content
from acp_broker.interfaces.editor.link import Table
from acp_broker.rpc.errors import INTERNAL_ERROR
from acp_broker.support.text import one_line, printable

_RECENT_STEPS = 5
_FAILED = " (failed)"
_STOP_REASONS = {"max_tokens": "max_tokens", "max_turns": "max_turn_requests", "refusal": "refusal"}


def name_of(run: Run) -> str:
    return f"{run.agent} [{run.id}]"


def title_of(run: Run) -> str:
    return printable(f"{name_of(run)}: {one_line(run.goal, 80)}")


class ToolCallView:
    event_types: tuple[EventType, ...] = ("tool", "denied", "check", "steer", "notice")

    def __init__(self, editor: Editor, parent_session: str, run: Run) -> None:
        self.session_id = parent_session
        """Where the run's requests and its own children go."""
        self._editor = editor
        self._id = f"acp-broker-{run.id}"
        self._steps: deque[str] = deque(maxlen=_RECENT_STEPS)

    def announce(self, run: Run) -> None:
        self._send("tool_call", title=title_of(run), kind="other", status="pending", rawInput={"goal": run.goal})

    def show_event(self, event: Event) -> None:
        self._steps.append(f"{event.type}: {one_line(event.text, 200)}")

    def show_progress(self, run: Run) -> None:
        # The next one replaces it, so an editor that is behind can do without.
        if self._editor.outbox.is_empty:
            content = tool_content(fenced("\n".join([*self._steps, f"now: {activity(run)}"])))
            self._send("tool_call_update", status="in_progress", content=content)

    def show_end(self, run: Run) -> None:
        content = tool_content(run.summary, fenced("\n".join(outcome_lines(run))))
        self._send("tool_call_update", status="completed" if run.status == "completed" else "failed", content=content)

    def _send(self, kind: str, /, **fields: Any) -> None:
        self._editor.update(self.session_id, kind, toolCallId=self._id, **fields)


class SubagentView:
    event_types: tuple[EventType, ...] = ("message", "thought", "plan", *ToolCallView.event_types)

    def __init__(self, editor: Editor, parent_session: str, run: Run) -> None:
        self.session_id = f"acp-broker-{run.id}"
        self._editor = editor
        self._parent = parent_session
        self._ids = map(str, itertools.count(1))
        self._message_ids: dict[EventType, str] = {}
        self._tool_id = self._tool_status = ""
        self._told: Table = {}

    def announce(self, run: Run) -> None:
        self._told = {}
        self._patch(title=title_of(run), capabilities={"cancel": {}}, cwd=run.workspace.path)
        self._show_message("goal", run.goal, senderSessionId=self._parent)

    def show_event(self, event: Event) -> None:
        kind, text = event.type, printable(event.text)
        if kind == "steer":
            self._show_message(next(self._ids), text)
        elif kind == "plan":
            self._send("plan", entries=[{"content": text, "priority": "medium", "status": "in_progress"}])
        elif kind in ("message", "thought"):
            self._end_tool("completed")
            if not (event.continues and kind in self._message_ids):
                self._message_ids[kind] = next(self._ids)
            self._send(f"agent_{kind}_chunk", content=text_block(text), messageId=self._message_ids[kind])
        elif kind == "tool" and text.endswith(_FAILED):
            self._end_tool("failed", is_certain=True)
        elif kind == "tool":
            # A transcript has no entry for a call that succeeds, so what comes next is the sign.
            self._end_tool("completed")
            self._tool_id, self._tool_status = next(self._ids), "in_progress"
            self._send("tool_call", toolCallId=self._tool_id, title=text, status=self._tool_status)
        else:
            self._editor.say(self.session_id, f"{kind}: {text}")

    def show_progress(self, run: Run) -> None:
        if run.activity and run.activity.tool is None:
            self._end_tool("completed")
        self._patch(cwd=run.workspace.path, state={"state": "requires_action" if run.question else "running"})

    def show_end(self, run: Run) -> None:
        self._end_tool("completed" if run.status == "completed" else "failed")
        self._editor.say(self.session_id, fenced("\n".join(outcome_lines(run))))
        self._patch(capabilities={}, state={"state": "idle", **_ending(run)})

    def _show_message(self, message_id: str, text: str, **sender: str) -> None:
        fields = {"messageId": message_id, "recipientSessionId": self.session_id, **sender}
        self._send("session_message", content=[text_block(text)], **fields)

    def _end_tool(self, status: str, *, is_certain: bool = False) -> None:
        if self._tool_status == "in_progress" or (self._tool_status == "completed" and is_certain):
            self._tool_status = status
            self._send("tool_call_update", toolCallId=self._tool_id, status=status)

    def _patch(self, **fields: Any) -> None:
        if changed := {name: value for name, value in fields.items() if self._told.get(name) != value}:
            self._told |= changed
            self._editor.update(self._parent, "subagent_update", sessionId=self.session_id, **changed)

    def _send(self, kind: str, /, **fields: Any) -> None:
        self._editor.update(self.session_id, kind, **fields)


View = ToolCallView | SubagentView


def _ending(run: Run) -> Table:
    if run.error is None or run.status == "cancelled":
        return {"stopReason": "cancelled" if run.error else "end_turn"}
    if reason := _STOP_REASONS.get(run.error.kind):
        return {"stopReason": reason}
    message = printable(f"{run.status}: {run.error.message} {run.error.hint}")
    return {"stopReason": "error", "error": {"code": INTERNAL_ERROR, "message": message}}
