"""Asking the person. A dialog gives what they chose or typed, or None if they backed out."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from acp_broker.contract.run import Run
from acp_broker.interfaces.top.words import heading

_FRAME_HEIGHT = 9
"""The lines of a dialog other than its body."""


class Dialog(ModalScreen[str | None]):
    DEFAULT_CSS = """
    Dialog { align: center middle; }
    Dialog > Vertical {
        width: 96%; max-width: 110; height: auto; padding: 0 1; border: round $primary; background: $surface;
    }
    Dialog .heading { height: 2; text-wrap: nowrap; text-overflow: ellipsis; }
    Dialog VerticalScroll { height: auto; margin-bottom: 1; scrollbar-size-vertical: 1; }
    Dialog Footer { dock: none; }
    """
    BINDINGS = [
        Binding("escape", "dismiss", "Back"),
        Binding("up", "scroll_body(-1)", show=False),
        Binding("down", "scroll_body(1)", show=False),
    ]

    def __init__(self, verb: str, run: Run, body: Text) -> None:
        super().__init__()
        self._verb, self._run, self._body = verb, run, body

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = f"{self._verb} {self._run.id}"
            yield Static(heading(self._run), classes="heading")
            yield VerticalScroll(Static(self._body))
            yield from self.fields()
            yield Footer()

    def fields(self) -> ComposeResult:
        return ()

    def on_resize(self) -> None:
        # Textual sizes the box wrongly around a limit that is given as a share of the screen.
        self.query_one(VerticalScroll).styles.max_height = max(self.app.size.height - _FRAME_HEIGHT, 1)

    def action_scroll_body(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)


class PermissionDialog(Dialog):
    # Neither Enter nor `a` allows anything: they open things, and may be pressed once too often.
    BINDINGS = [
        ("y", "dismiss('allow')", "Allow"),
        ("r", "dismiss('allow_for_run')", "Allow for this run"),
        ("n", "dismiss('deny')", "Deny"),
    ]


class ConfirmDialog(Dialog):
    BINDINGS = [("y", "dismiss('yes')", "Do it"), ("n", "dismiss", "Leave it")]


class TextDialog(Dialog):
    AUTO_FOCUS = "Input"

    def __init__(self, verb: str, run: Run, body: Text, draft: str, placeholder: str) -> None:
        super().__init__(verb, run, body)
        self._input = Input(draft, placeholder, select_on_focus=False)

    def fields(self) -> ComposeResult:
        yield self._input

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip():
            self.dismiss(event.value)
