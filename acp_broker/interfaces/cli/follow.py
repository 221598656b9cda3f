"""Following one run to its end, and printing its result."""

import sys
from collections.abc import Awaitable, Callable

import anyio
import click

from acp_broker.broker.broker import Broker
from acp_broker.broker.handle import RunHandle
from acp_broker.contract.events import EventType
from acp_broker.interfaces.cli.common import show_json, show_pages
from acp_broker.interfaces.cli.describe import outcome_lines, progress_line
from acp_broker.interfaces.cli.progress import progress_lines
from acp_broker.interfaces.lifetime import parent_is_gone, stopping_on_signals
from acp_broker.support.concurrency import background

PROGRESS_TYPES: tuple[EventType, ...] = ("status", "tool", "plan", "denied", "question", "check", "steer", "notice")


async def see_through(broker: Broker, start: Callable[[], Awaitable[RunHandle]], *, as_json: bool) -> int:
    async with progress_lines(lambda: stopped.event.is_set()) as report:
        async with stopping_on_signals(broker, parent_is_gone) as stopped, background() as tasks:
            handle = await start()
            tasks.start_soon(_leave_anothers_run, broker, handle, stopped.event)
            await _show_progress(broker, handle, report)
            run = await handle.wait()
        if as_json:
            show_json(run)
        else:
            await show_pages(lambda cursor: broker.transcript(run.id, "answer", cursor))
        sys.stdout.flush()
        for line in outcome_lines(run):
            report(line)
    return run.exit_code


async def _show_progress(broker: Broker, handle: RunHandle, report: Callable[[str], None]) -> None:
    if sys.stderr.isatty():
        from acp_broker.interfaces.cli.terminal import show_live

        await show_live(broker, handle, PROGRESS_TYPES)
        return
    async for event in handle.events(PROGRESS_TYPES):
        if line := progress_line(handle.id, event):
            report(line)


async def _leave_anothers_run(broker: Broker, handle: RunHandle, stopped: anyio.Event) -> None:
    """A key can lead to a run of another process, which a signal to this one does not stop."""
    await stopped.wait()
    await broker.idle()
    if not (await handle.status()).is_final:
        raise click.Abort
