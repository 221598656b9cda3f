"""Following one run to its end, and printing its result."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import anyio.to_thread
import click

from acp_broker.broker.broker import Broker
from acp_broker.broker.handle import RunHandle
from acp_broker.contract.events import EventType
from acp_broker.interfaces.cli.common import show_json, show_pages
from acp_broker.interfaces.cli.describe import outcome_lines, progress_line
from acp_broker.interfaces.lifetime import parent_is_gone, stopping_on_signals
from acp_broker.support.concurrency import Signal, background
from acp_broker.support.text import printable

PROGRESS_TYPES: tuple[EventType, ...] = ("status", "tool", "plan", "denied", "question", "check", "steer", "notice")


async def see_through(broker: Broker, start: Callable[[], Awaitable[RunHandle]], *, as_json: bool) -> int:
    async with stopping_on_signals(broker, parent_is_gone) as stopped, background() as tasks:
        handle = await start()

        async def leave_anothers_run() -> None:
            # A key can lead to a run of another process, which a signal to this one does not stop.
            await stopped.event.wait()
            await broker.idle()
            if not (await handle.status()).is_final:
                raise click.Abort

        tasks.start_soon(leave_anothers_run)
        if sys.stderr.isatty():
            from acp_broker.interfaces.cli.terminal import show_live

            await show_live(broker, handle, PROGRESS_TYPES)
        else:
            await _print_progress(handle)
        run = await handle.wait()
    if as_json:
        show_json(run)
    else:
        await show_pages(lambda cursor: broker.transcript(run.id, "answer", cursor))
        sys.stdout.flush()
    _write_progress(outcome_lines(run))
    return run.exit_code


async def _print_progress(handle: RunHandle) -> None:
    lines: list[str] = []
    changed = Signal()
    is_over = False

    async def keep_writing() -> None:
        while await changed.until(lambda: lines or is_over) and not is_over:
            batch = lines.copy()
            lines.clear()
            # In a thread, since a pipe that nobody reads must not stop the clock.
            await anyio.to_thread.run_sync(_write_progress, batch)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_writing)
        async for event in handle.events(PROGRESS_TYPES):
            if line := progress_line(handle.id, event):
                lines.append(line)
                changed.fire()
        is_over = True
        changed.fire()
    _write_progress(lines)


def _write_progress(lines: list[str]) -> None:
    with suppress(OSError):
        sys.stderr.write(printable("".join(f"{line}\n" for line in lines)))
        sys.stderr.flush()
