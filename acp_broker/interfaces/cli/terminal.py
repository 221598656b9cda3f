"""Live progress and questions on a terminal."""

import os
import sys
import termios
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import anyio
import anyio.lowlevel
import anyio.to_thread
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from acp_broker.broker.broker import Broker
from acp_broker.broker.handle import RunHandle
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.events import EventType
from acp_broker.contract.run import Question, Run
from acp_broker.interfaces.cli.describe import activity, progress_line
from acp_broker.support.concurrency import Signal, background
from acp_broker.support.text import printable

_REFRESH_INTERVAL = 0.1
_STYLES = {"denied": "yellow", "steer": "cyan", "status": "bold"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_PERMISSION_PROMPT = "Allow? [y]es, [a]llow for this run, [n]o: "


class _Display:
    """Draws in a thread, since a paused terminal must not stop the clock."""

    def __init__(self) -> None:
        self.spinner = Spinner("dots")
        self._console = Console(stderr=True)
        self._live = Live(self.spinner, console=self._console, transient=True, refresh_per_second=1 / _REFRESH_INTERVAL)
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._held: list[Text] | None = None

    def draw(self) -> None:
        with self._live:
            while job := self._jobs.get():
                job()

    def close(self) -> None:
        self._jobs.put(None)

    def print(self, line: Text) -> None:
        if self._held is None:
            self._jobs.put(partial(self._console.print, line))
        else:
            self._held.append(line)

    def prompt(self, text: Text) -> None:
        self._held = self._held or []
        self._jobs.put(self._live.stop)
        self._jobs.put(partial(self._console.print, text, end="", soft_wrap=True))

    def end_prompt(self) -> None:
        held, self._held = self._held or [], None
        self._jobs.put(self._live.start)
        for line in held:
            self.print(line)


async def show_live(broker: Broker, handle: RunHandle, types: Collection[EventType]) -> None:
    display = _Display()

    async def keep_status() -> None:
        while True:
            display.spinner.text = _plain(activity(await handle.status()), "")
            await anyio.sleep(_REFRESH_INTERVAL)

    async with background() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, display.draw)
        tasks.start_soon(keep_status)
        if sys.stdin.isatty():
            tasks.start_soon(_put_questions, broker, display)
            types = [each for each in types if each != "question"]
        try:
            await anyio.lowlevel.checkpoint()
            async for event in handle.events(types):
                if line := progress_line(handle.id, event):
                    display.print(_plain(line, _STYLES.get(event.type, "dim")))
        finally:
            display.close()


async def _put_questions(broker: Broker, display: _Display) -> None:
    """Those of the run's descendants too."""
    asking: list[Run] = []
    changed = Signal()

    def hear(kind: str, runs: Sequence[Run]) -> None:
        if kind == "question":
            asking.extend(runs)
            changed.fire()

    async def until_closed(run: Run, scope: anyio.CancelScope) -> None:
        while (await broker.status(run.id)).question == run.question:  # noqa: ASYNC110
            await anyio.sleep(_REFRESH_INTERVAL)
        display.prompt(Text("\n"))
        scope.cancel()

    broker.watch(hear)
    while await changed.until(lambda: asking):
        run = asking.pop(0)
        async with background() as tasks:
            tasks.start_soon(until_closed, run, tasks.cancel_scope)
            await _ask(broker, run, display)
        display.end_prompt()


async def _ask(broker: Broker, run: Run, display: _Display) -> None:
    question = run.question
    assert question
    # What was typed before the question was shown is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    display.prompt(_describe(run, question))
    while True:
        display.prompt(Text(_PERMISSION_PROMPT if question.kind == "permission" else "Answer, or `decline`: ", "bold"))
        await anyio.wait_readable(sys.stdin.fileno())
        reply = os.read(sys.stdin.fileno(), 1 << 16).decode(errors="replace").strip() or "deny"
        try:
            with suppress(Refused):
                await broker.answer(run.id, reply, question.id)
            return
        except InvalidInput as error:
            display.prompt(Text(printable(f"{error}\n"), "red"))


def _describe(run: Run, question: Question) -> Text:
    text = Text().append(printable(f"[{run.id}] {run.agent} asks: {question.text}\n"), "bold yellow")
    is_diff = (question.detail or "").startswith("--- ")
    for line in (question.detail or "").split("\n"):
        text.append(printable(f"  {line}\n"), _DIFF_STYLES.get(line[:1], "") if is_diff else "")
    return text


def _plain(text: str, style: str) -> Text:
    """A `Text` holds no markup, so nothing that an agent wrote can style or control the display."""
    return Text(printable(text), style=style, no_wrap=True, overflow="ellipsis")
