"""Translating an agent's notifications into events."""

import re
from collections.abc import Iterable
from typing import Any

from acp_broker.agents.acp.options import Options
from acp_broker.agents.acp.shapes import at, tables_at, text_at
from acp_broker.agents.acp.tools import ToolCalls
from acp_broker.agents.acp.usage import Meter
from acp_broker.agents.adapter import Dialect
from acp_broker.agents.session import Listener
from acp_broker.contract.events import Noticed, Planned, Said, Thought, ToolCalled
from acp_broker.support.text import join_surrogates

_MESSAGE = "agent_message_chunk"
_THOUGHT = "agent_thought_chunk"
_KEPT_CHARS = 4000
_MAX_ERROR_CHARS = 1000


class Updates:
    def __init__(self, dialect: Dialect, mcp_servers: Iterable[str], listener: Listener) -> None:
        self.options = Options()
        self.meter = Meter(dialect)
        self.tools = ToolCalls(dialect, mcp_servers)
        self.session_id: str | None = None
        self.credential: str | None = None
        self.is_logged_out = False
        self.gave_up = False
        """The agent is retrying a failed request for longer than a run should wait."""
        self.count = 0
        """Grows with whatever the model says or does."""
        self.turn_failed = False
        self.last_words = ""
        """The end of this turn's last message or notice, where agents put the cause of a failure."""
        self._dialect = dialect
        self._listener = listener
        self._model: str | None = None
        self._prompted = False
        self._stream: tuple[Any, Any, Any] = (None, None, None)
        self._parts: list[str] = []
        self._message_id: Any = None
        self._message_is_over = True

    @property
    def model(self) -> str | None:
        """The one really in effect, where the agent's own setting is only an alias for it."""
        if self._dialect.model_in_setup and (chosen := self.options.current("model")):
            return chosen.partition(":")[2] or chosen
        return self._model or self.meter.model

    def begin_turn(self) -> None:
        self._prompted = self._message_is_over = True
        self.turn_failed = False
        self.last_words = ""
        self.tools.begin_turn()

    def failure_text(self) -> str | None:
        """The provider's words, if the turn that seems to have ended well did not."""
        words, pattern = self.last_words.strip(), self._dialect.failure_text
        looks_like_error = pattern and len(words) < _MAX_ERROR_CHARS and re.match(pattern, words, re.IGNORECASE)
        return (words or "The provider failed.") if self.turn_failed or looks_like_error else None

    def take_chunk(self, message: Any) -> bool:
        """Take `message` if it is a piece of streamed text. Pieces are joined until the next flush."""
        try:
            params = message["params"]
            update = params["update"]
            # A tool call's frame is as common, and an exception costs more than this test.
            if "toolCallId" in update:
                return False
            text = update["content"]["text"]
            stream = (update["sessionUpdate"], update.get("messageId"), params.get("sessionId"))
        except (KeyError, TypeError):
            return False
        if type(text) is not str:
            return False
        if stream != self._stream:
            if stream[0] not in (_MESSAGE, _THOUGHT) or message.get("method") != "session/update":
                return False
            self.flush(is_last=True)
            self._stream = stream
        self._parts.append(text)
        return True

    def flush(self, *, is_last: bool = False) -> None:
        if not self._parts:
            return
        text = "".join(self._parts)
        self._parts.clear()
        if not text.isascii():
            if "\ud800" <= text[-1] <= "\udbff" and not is_last:
                # Its other half opens the next chunk.
                self._parts.append(text[-1])
                text = text[:-1]
            text = join_surrogates(text)
        if text:
            self._take_text(text)

    def take_notification(self, method: Any, params: Any) -> None:
        if method == "session/update":
            update = params.get("update") if isinstance(params, dict) else None
            if isinstance(update, dict) and self._is_ours(params.get("sessionId")):
                self._take_update(update)
        elif method == "_auth/status_update":
            # `detail` names a variable or an account, never a value.
            parts = [text_at(params, f"authStatus.{key}") for key in ("label", "detail")]
            self.credential = ", ".join(filter(None, parts))
        elif method == "auth/status_update":
            self.is_logged_out = at(params, "state") == "unauthenticated"

    def end_message(self) -> None:
        self._message_is_over = True

    def pass_on(self, calls: Iterable[ToolCalled]) -> None:
        for call in calls:
            if call.is_new:
                self.count += 1
                self._message_is_over = True
            self._listener.observe(call)

    def _is_ours(self, session_id: Any) -> bool:
        return session_id == self.session_id or session_id is None or self.session_id is None

    def _take_text(self, text: str) -> None:
        kind, message_id, session_id = self._stream
        if not self._is_ours(session_id):
            return
        if kind == _THOUGHT:
            self.count += 1
            self._listener.observe(Thought(text))
            if self._dialect.last_retry and (retry := re.search(self._dialect.last_retry, text)):
                self.turn_failed = self.gave_up = True
                self.last_words = retry[0][-_KEPT_CHARS:]
        elif not self._prompted or self._is_notice(text, message_id):
            self.last_words = text[-_KEPT_CHARS:]
            self._listener.observe(Noticed(text))
        else:
            self._take_message(text, message_id)

    def _is_notice(self, text: str, message_id: Any) -> bool:
        if message_id is None:
            return self._dialect.notices_lack_message_id
        pattern = self._dialect.notice_text
        return bool(pattern and message_id != self._message_id and re.match(pattern, text))

    def _take_message(self, text: str, message_id: Any) -> None:
        self.count += 1
        starts = self._message_is_over or (message_id is not None and self._message_id not in (None, message_id))
        if starts:
            # Blank text after a tool call is no answer, and must not push out the last one.
            if text.isspace():
                return
            text = text.lstrip("\r\n")
        self._message_is_over = False
        self._message_id = message_id
        self.last_words = (("" if starts else self.last_words) + text)[-_KEPT_CHARS:]
        self._listener.observe(Said(text, starts))

    def _take_update(self, update: dict[str, Any]) -> None:
        match update.get("sessionUpdate"):
            case "tool_call" | "tool_call_update":
                if self._prompted:
                    self.pass_on(self.tools.update(update))
                return
            case "plan" if self._prompted:
                entries = tables_at(update, "entries")
                done = sum(entry.get("status") == "completed" for entry in entries)
                current = next((entry for entry in entries if entry.get("status") == "in_progress"), None)
                self._listener.observe(Planned(done, len(entries), text_at(current, "content")))
            case "notice":
                parts = (text_at(update, "title"), text_at(update, "description"))
                self._listener.observe(Noticed(": ".join(filter(None, parts))))
            case "usage_update":
                self.meter.note_cost(update)
                self._message_is_over |= self._dialect.usage_ends_message
            case "config_option_update" | "current_mode_update":
                self.options.learn(update)
        self._model = text_at(update, self._dialect.model_path) or self._model
        self.turn_failed |= any(at(update, path) == value for path, value in self._dialect.failure_sign.items())
