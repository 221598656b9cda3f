"""The editor: what it can show, and the updates that we write to it ourselves."""

import os
import re
from typing import Any

from acp_broker.agents.acp.shapes import at, text_at
from acp_broker.interfaces.editor.link import Link, Table
from acp_broker.support.text import printable

# No capability says these things, so the clients are known by name.
_HEADLESS = ("hermes-agent", "acpx")
_TEXT_ONLY = ("hermes-agent",)


class Editor(Link):
    has_subagents = False
    has_forms = False
    is_headless = False
    """It leaves, or stops listening, once its prompt is answered."""
    reads_only_text = False
    """It ignores stop reasons."""

    def meet(self, initialize: Table) -> None:
        name = text_at(initialize, "clientInfo.name")
        self.has_subagents = isinstance(at(initialize, "clientCapabilities.subagents"), dict)
        self.has_forms = isinstance(at(initialize, "clientCapabilities.elicitation.form"), dict)
        self.is_headless, self.reads_only_text = name in _HEADLESS, name in _TEXT_ONLY

    def update(self, session_id: str, kind: str, /, **fields: Any) -> None:
        self.notify("session/update", sessionId=session_id, update={"sessionUpdate": kind, **fields})

    def say(self, session_id: str, text: str) -> None:
        # An editor that ignores message ids runs this on from the lead's last words.
        content = text_block(f"\n\n{printable(text)}\n\n")
        self.update(session_id, "agent_message_chunk", content=content, messageId=os.urandom(8).hex())


def text_block(text: str) -> Table:
    return {"type": "text", "text": text}


def tool_content(*texts: str | None) -> list[Table]:
    return [{"type": "content", "content": text_block(printable(text))} for text in texts if text]


def fenced(text: str, language: str = "") -> str:
    """Editors render Markdown, in which a command could hide a part of itself."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
