"""The application: it reads the runs again and again, and has its screens show them."""

from textual.app import App
from textual.binding import Binding

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError
from acp_broker.interfaces.top.board import Board
from acp_broker.interfaces.top.controls import Controls, tell
from acp_broker.interfaces.top.screens import RunScreen, TreeScreen

REFRESH_INTERVAL = 0.5


class Top(App[None]):
    TITLE = "acp-broker top"
    ENABLE_COMMAND_PALETTE = False
    # Above the details, which would otherwise be hidden just as they change.
    CSS = "ToastRack { margin-bottom: 5; }"
    BINDINGS = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self, broker: Broker, interval: float = REFRESH_INTERVAL) -> None:
        super().__init__()
        self._broker = broker
        self._interval = interval
        self._board = Board(broker)
        self._trouble: str | None = None

    async def on_mount(self) -> None:
        await self._read_runs()
        await self.push_screen(TreeScreen(self._broker, self._board, Controls(self, self._broker)))
        self.set_interval(self._interval, self._read_runs)

    async def _read_runs(self) -> None:
        screens = [screen for screen in self.screen_stack if isinstance(screen, RunScreen)]
        try:
            await self._board.refresh(keep=[screen.subject.id for screen in screens if screen.subject])
            self._trouble = None
        except BrokerError as error:
            if str(error) != self._trouble:
                tell(self, error)
            self._trouble = str(error)
        for screen in screens:
            screen.redraw()


async def show_top(broker: Broker) -> int:
    app = Top(broker)
    await app.run_async()
    return app.return_code or 0
