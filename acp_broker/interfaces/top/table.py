"""The table of runs. Only the lines in view are drawn, so their number costs little."""

from collections.abc import Mapping, Sequence

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from acp_broker.contract.run import Run
from acp_broker.interfaces.top.rows import Group, Row
from acp_broker.interfaces.top.words import cells

_WIDTH_FOR_IDS = 100
_MAX_AGENT_WIDTH = 12


class RunTable(ScrollView, can_focus=True):
    COMPONENT_CLASSES = {"table--heading", "table--selected"}
    DEFAULT_CSS = """
    RunTable { height: 1fr; overflow-x: hidden; scrollbar-size-vertical: 1; }
    RunTable > .table--heading { color: $text-muted; text-style: bold; }
    RunTable > .table--selected { background: $primary 40%; }
    """
    BINDINGS = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "turn_page(-1)", show=False),
        Binding("pagedown", "turn_page(1)", show=False),
        Binding("home", "select(0)", show=False),
        Binding("end", "select(-1)", show=False),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[Row] = []
        self._index = 0
        self._text_widths = {"STATUS": 0, "AGENT": 0}

    @property
    def selected(self) -> Run | Group | None:
        return self.rows[self._index].subject if self.rows else None

    def show(self, rows: Sequence[Row]) -> None:
        before, selected = self._index, self.selected
        places = {row.subject.id: index for index, row in enumerate(rows)}
        self.rows = rows
        self._index = places.get(selected.id if selected else "", max(min(before, len(rows) - 1), 0))
        runs = [row.subject for row in rows if isinstance(row.subject, Run)]
        self._text_widths = {
            "STATUS": max([len("completed"), *(len(run.status) for run in runs)]),
            "AGENT": min(max([len("AGENT"), *(len(run.agent) for run in runs)]), _MAX_AGENT_WIDTH),
        }
        self.virtual_size = Size(0, len(rows) + 1)
        if self._index != before:
            self.call_after_refresh(self._reveal)
        self.refresh()

    def select_next_waiting(self) -> bool:
        for index in (*range(self._index + 1, len(self.rows)), *range(len(self.rows))):
            if isinstance(run := self.rows[index].subject, Run) and run.question:
                self.action_select(index)
                return True
        return False

    def action_move(self, rows: int) -> None:
        self.action_select(max(min(self._index + rows, len(self.rows) - 1), 0))

    def action_turn_page(self, pages: int) -> None:
        self.action_move(pages * (self.size.height - 1))

    def action_select(self, index: int) -> None:
        self._index = index % max(len(self.rows), 1)
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def on_click(self, event: events.Click) -> None:
        if event.y and (index := self.scroll_offset.y + event.y - 1) < len(self.rows):
            self.action_select(index)

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y - 1
        if y == 0:
            return self._strip({name: Text(name) for name in self._widths()}, "table--heading")
        if index < len(self.rows):
            return self._strip(cells(self.rows[index]), "table--selected" if index == self._index else None)
        return Strip.blank(self.size.width, self.rich_style)

    def _reveal(self) -> None:
        top = min(max(self.scroll_offset.y, self._index - self.size.height + 2), self._index)
        self.scroll_to(y=top, animate=False, immediate=True)

    def _widths(self) -> dict[str, int]:
        width = self.scrollable_content_region.width
        left = {**({"ID": 8} if width >= _WIDTH_FOR_IDS else {}), **self._text_widths}
        right = {"LEFT": 6, "COST": 7}
        room = max(width - sum(each + 2 for each in (*left.values(), *right.values())) - 4, 8)
        return {**left, "GOAL": room - room * 9 // 20, "NOW": room * 9 // 20, **right}

    def _strip(self, texts: Mapping[str, Text], component: str | None) -> Strip:
        line = Text(" ")
        for name, width in self._widths().items():
            text = texts.get(name, Text())
            text.truncate(width, overflow="ellipsis")
            text.align("right" if name in ("LEFT", "COST") else "left", width)
            line.append(text).append("  ")
        style = self.get_component_rich_style(component) if component else self.rich_style
        return Strip(line.render(self.app.console)).adjust_cell_length(self.size.width).apply_style(style)
