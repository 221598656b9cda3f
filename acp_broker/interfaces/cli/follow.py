"""Following one run to its end, and printing its result."""

import sys
from collections.abc import Awaitable, Callable

import click

from acp_broker.broker.broker import Broker
from acp_broker.broker.handle import RunHandle
from acp_broker.contract.events import EventType
from acp_broker.interfaces.cli.common import show_json, show_pages
from acp_broker.interfaces.cli.describe import outcome_lines, progress_line
from acp_broker.interfaces.cli.progress import progress_lines, write_lines
from acp_broker.interfaces.lifetime import parent_is_gone, stopping_on_signals
from acp_broker.support.concurrency import background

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
    write_lines(outcome_lines(run))
    return run.exit_code


async def _print_progress(handle: RunHandle) -> None:
    async with progress_lines() as report:
        async for event in handle.events(PROGRESS_TYPES):
            if line := progress_line(handle.id, event):
                report(line)
