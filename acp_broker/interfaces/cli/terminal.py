"""Live progress on a terminal."""

from collections.abc import Collection
from queue import SimpleQueue

import anyio
import anyio.to_thread
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from acp_broker.broker.handle import RunHandle
from acp_broker.contract.events import EventType
from acp_broker.interfaces.cli.describe import activity, progress_line
from acp_broker.support.concurrency import background
from acp_broker.support.text import printable

_REFRESH_INTERVAL = 0.1
_STYLES = {"denied": "yellow", "steer": "cyan", "status": "bold"}


async def show_live(handle: RunHandle, types: Collection[EventType]) -> None:
    spinner = Spinner("dots")
    lines: SimpleQueue[Text | None] = SimpleQueue()

    def draw() -> None:
        # In a thread, since a paused terminal must not stop the clock.
        console = Console(stderr=True)
        with Live(spinner, console=console, transient=True, refresh_per_second=1 / _REFRESH_INTERVAL):
            while (line := lines.get()) is not None:
                console.print(line)

    async def keep_status() -> None:
        while True:
            spinner.text = _plain(activity(await handle.status()), "")
            await anyio.sleep(_REFRESH_INTERVAL)

    async with background() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, draw)
        tasks.start_soon(keep_status)
        try:
            async for event in handle.events(types):
                if line := progress_line(handle.id, event):
                    lines.put(_plain(line, _STYLES.get(event.type, "dim")))
        finally:
            lines.put(None)


def _plain(text: str, style: str) -> Text:
    """A `Text` holds no markup, so nothing that an agent wrote can style or control the display."""
    return Text(printable(text), style=style, no_wrap=True, overflow="ellipsis")
