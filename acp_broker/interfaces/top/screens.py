"""The tree of runs, and one run with its log."""

import anyio.lowlevel
from rich.text import Text
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Footer, Static

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.run import Run
from acp_broker.interfaces.top.board import Board
from acp_broker.interfaces.top.controls import Controls, tell
from acp_broker.interfaces.top.log import LogView
from acp_broker.interfaces.top.rows import Group, arrange
from acp_broker.interfaces.top.table import RunTable
from acp_broker.interfaces.top.tail import Tail
from acp_broker.interfaces.top.words import details, tally

_EVENTS_AT_A_TIME = 200
_NO_RUNS = "No runs yet. Those that you start in any terminal appear here:\n\n  acp-broker run --detach 'GOAL'"


class RunScreen(Screen[None]):
    """A screen whose keys act on one run."""

    DEFAULT_CSS = """
    RunScreen > Static { padding: 0 1; background: $panel; text-wrap: nowrap; text-overflow: ellipsis; }
    RunScreen > #details { height: 4; background: $surface; }
    """
    BINDINGS = [
        ("s", "steer", "Steer"),
        ("a", "answer", "Answer"),
        ("c", "cancel", "Cancel"),
        ("u", "undo", "Undo"),
        ("q", "app.quit", "Quit"),
    ]

    def __init__(self, broker: Broker, board: Board, controls: Controls) -> None:
        super().__init__()
        self._broker, self._board, self._controls = broker, board, controls
        self._details = Static(id="details")
        self._possible: set[str] = set()

    @property
    def subject(self) -> Run | Group | None:
        raise NotImplementedError

    def on_mount(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        self._show_subject()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        # None greys the key out.
        return action not in ("steer", "answer", "cancel", "undo") or action in self._possible_actions() or None

    def action_steer(self) -> None:
        self._controls.steer(self._run)

    def action_answer(self) -> None:
        self._controls.answer(self._run)

    def action_cancel(self) -> None:
        self._controls.cancel(self._run)

    def action_undo(self) -> None:
        self._controls.undo(self._run)

    @property
    def _run(self) -> Run:
        run = self.subject
        assert isinstance(run, Run)
        return run

    def _possible_actions(self) -> set[str]:
        if not isinstance(run := self.subject, Run):
            return set()
        if run.is_final:
            return {"undo"} if run.changes and run.workspace.merged is not False and not run.workspace.undone else set()
        return {"steer", "cancel", "answer"} if run.question else {"steer", "cancel"}

    def _show_subject(self) -> None:
        self._details.update(details(self.subject) if self.subject else Text(_NO_RUNS), layout=False)
        if (possible := self._possible_actions()) != self._possible:
            self._possible = possible
            self.refresh_bindings()


class TreeScreen(RunScreen):
    BINDINGS = [("enter", "open", "Open"), ("w", "next_waiting", "Next waiting")]

    def __init__(self, broker: Broker, board: Board, controls: Controls) -> None:
        super().__init__(broker, board, controls)
        self._tally = Static()
        self._table = RunTable()
        self._folded: set[str] = set()

    @property
    def subject(self) -> Run | Group | None:
        return self._table.selected

    def compose(self) -> ComposeResult:
        yield from (self._tally, self._table, self._details, Footer())

    def redraw(self) -> None:
        board = self._board
        counts = tally(board.runs.values(), has_more_queued=board.has_more_queued)
        self._tally.update(Text.assemble(("acp-broker  ", "bold"), counts))
        self._table.show(arrange(board.runs, self._folded))
        self._show_subject()

    def on_run_table_moved(self) -> None:
        self._show_subject()

    def action_open(self) -> None:
        if isinstance(subject := self.subject, Group):
            self._folded ^= {subject.id}
            self.redraw()
        elif subject:
            self.app.push_screen(LogScreen(self._broker, self._board, self._controls, subject.id))

    def action_next_waiting(self) -> None:
        if not any(run.question for run in self._board.runs.values()):
            tell(self.app, "No run is waiting for an answer")
        elif not self._table.select_next_waiting():
            self._folded.clear()
            self.redraw()
            self._table.select_next_waiting()


class LogScreen(RunScreen):
    BINDINGS = [("escape", "app.pop_screen", "Back")]

    def __init__(self, broker: Broker, board: Board, controls: Controls, run_id: str) -> None:
        super().__init__(broker, board, controls)
        self._run_id = run_id
        self._tail = Tail()

    @property
    def subject(self) -> Run | None:
        return self._board.runs.get(self._run_id)

    def compose(self) -> ComposeResult:
        yield from (self._details, LogView(self._tail), Footer())

    def on_mount(self) -> None:
        self.run_worker(self._follow())

    async def _follow(self) -> None:
        try:
            async for event in self._broker.events(self._run_id):
                self._tail.add(event)
                # Keys must get their turn while a long log is read.
                if self._tail.revision % _EVENTS_AT_A_TIME == 0:
                    await anyio.lowlevel.checkpoint()
        except BrokerError as error:
            tell(self.app, error)
