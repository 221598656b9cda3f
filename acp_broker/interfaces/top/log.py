"""A view that follows the end of a log."""

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from acp_broker.contract.events import Event
from acp_broker.interfaces.top.tail import MAX_LINES, Tail
from acp_broker.interfaces.top.words import plain
from acp_broker.runs.record.transcript import EventPrinter

_REDRAW_INTERVAL = 0.1
_MARGIN = len(EventPrinter().text_of(Event("message", 0, "")))
"""The width of a line's time and type."""
_STYLES = {
    "status": "bold",
    "prompt": "dim",
    "thought": "dim italic",
    "stderr": "dim",
    "tool": "cyan",
    "steer": "magenta",
    "question": "yellow",
    "denied": "red",
}


class LogView(ScrollView, can_focus=True):
    DEFAULT_CSS = "LogView { height: 1fr; overflow-x: hidden; overflow-y: scroll; scrollbar-size-vertical: 1; }"

    def __init__(self, tail: Tail) -> None:
        super().__init__()
        self._tail = tail
        self._shown = (0, 0)
        self._lines: list[tuple[str, str]] = []
        self._wrapped: dict[str, list[str]] = {}

    def on_mount(self) -> None:
        self.set_interval(_REDRAW_INTERVAL, self._catch_up)

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        style, text = self._lines[index] if index < len(self._lines) else ("", "")
        return (
            Strip([Segment(text, Style.parse(style))]).adjust_cell_length(self.size.width).apply_style(self.rich_style)
        )

    def _catch_up(self) -> None:
        width = self.scrollable_content_region.width
        is_resized = width != self._shown[1]
        # The text holds still for someone who has scrolled up to read it.
        if not width or not (is_resized or (self.is_vertical_scroll_end and self._tail.revision != self._shown[0])):
            return
        self._shown = (self._tail.revision, width)
        self._lines = self._lay_out(width, {} if is_resized else self._wrapped)
        self.virtual_size = Size(0, len(self._lines))
        self.scroll_to(y=len(self._lines), animate=False, immediate=True, force=True)
        self.refresh()

    def _lay_out(self, width: int, known: dict[str, list[str]]) -> list[tuple[str, str]]:
        lines: list[tuple[str, str]] = []
        self._wrapped = {}
        for kind, text in reversed(self._tail.lines):
            parts = self._wrapped[text] = known.get(text) or self._wrap(plain(text), width)
            lines += [(_STYLES.get(kind, ""), part) for part in reversed(parts)]
            if len(lines) >= MAX_LINES:
                lines.append(("reverse", " Earlier lines are left out. `acp-broker logs ID` prints them all. "))
                break
        return lines[::-1]

    def _wrap(self, text: Text, width: int) -> list[str]:
        if text.cell_len <= width:
            return [text.plain]
        head = text.plain[:_MARGIN] if width > 2 * _MARGIN and text.plain[:_MARGIN].isascii() else ""
        first, *rest = text[len(head) :].wrap(self.app.console, width - len(head))
        return [head + first.plain, *(" " * len(head) + line.plain for line in rest)]
