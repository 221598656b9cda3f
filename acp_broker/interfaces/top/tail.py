"""The end of a run's log, in bounded memory however long the log is."""

from collections import deque

from acp_broker.contract.events import Event, EventType
from acp_broker.runs.record.transcript import EventPrinter
from acp_broker.support.text import clip

MAX_LINES = 2000
_LINE_CHARS = 2000
_EVENT_CHARS = 200_000


class Tail:
    def __init__(self) -> None:
        self.lines: deque[tuple[EventType, str]] = deque(maxlen=MAX_LINES)
        self.revision = 0
        self._printer = EventPrinter()
        self._is_line_open = False

    def add(self, event: Event) -> None:
        if len(event.text) > _EVENT_CHARS:
            event = event._replace(text=clip(event.text, _EVENT_CHARS))
        first, *rest = self._printer.text_of(event).split("\n")
        kind, begun = self.lines.pop() if self._is_line_open else (event.type, "")
        self._append(kind, begun + first)
        for line in rest:
            self._append(event.type, line)
        self._is_line_open = bool(rest[-1] if rest else begun + first)
        self.revision += 1

    def _append(self, kind: EventType, line: str) -> None:
        self.lines.extend((kind, line[start : start + _LINE_CHARS]) for start in range(0, len(line), _LINE_CHARS))
