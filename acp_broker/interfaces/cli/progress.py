"""Plain lines of progress on standard error."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio.to_thread

from acp_broker.support.concurrency import Signal, background
from acp_broker.support.text import printable

_HURRIED_PATIENCE = 1


@asynccontextmanager
async def progress_lines(is_hurried: Callable[[], bool] = lambda: True) -> AsyncIterator[Callable[[str], None]]:
    """A way to report that never blocks, since a pipe that nobody reads must not stop the clock.

    Unless `is_hurried`, leaving the block waits until all is read.
    """
    lines: list[str] = []
    changed = Signal()
    is_writing = False

    def report(line: str) -> None:
        lines.append(line)
        changed.fire()

    async def keep_writing() -> None:
        nonlocal is_writing
        while await changed.until(lambda: lines):
            batch, is_writing = lines.copy(), True
            lines.clear()
            await anyio.to_thread.run_sync(write_lines, batch, abandon_on_cancel=True)
            is_writing = False
            changed.fire()

    async with background() as tasks:
        tasks.start_soon(keep_writing)
        yield report
        await changed.until(lambda: not (lines or is_writing), _HURRIED_PATIENCE if is_hurried() else None)


def write_lines(lines: list[str]) -> None:
    with suppress(OSError):
        sys.stderr.write(printable("".join(f"{line}\n" for line in lines)))
        sys.stderr.flush()
