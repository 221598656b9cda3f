"""A running program and all that it starts, owned by an `async with` block."""

import codecs
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import anyio.to_thread

from acp_broker.process.launch import Kept, Launch
from acp_broker.rpc.pipes import read_some
from acp_broker.support.concurrency import Signal, background


class ProcessTree:
    def __init__(self, kept: Kept) -> None:
        self.kept = kept
        self.exit_code: int | None = None
        self.launch_error: str | None = None
        self.gone = False
        self.changed = Signal()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["ProcessTree"]:
        """Leaving the block, in any way, ends the whole tree and waits until it is gone."""
        try:
            async with background() as tasks:
                tasks.start_soon(self._follow_keeper)
                try:
                    yield self
                finally:
                    with anyio.CancelScope(shield=True):
                        await self.stop()
        finally:
            self.kept.release()

    async def stop(self) -> None:
        self.kept.stop()
        await self.wait()

    async def wait(self, timeout: float | None = None) -> bool:
        return await self.changed.until(lambda: self.gone, timeout)

    def describe_exit(self) -> str:
        if self.exit_code is None:
            return "was lost"
        if self.exit_code >= 0:
            return f"exited with code {self.exit_code}"
        from signal import strsignal

        return f"was killed by signal {-self.exit_code} ({strsignal(-self.exit_code)})"

    async def _follow_keeper(self) -> None:
        with anyio.CancelScope(shield=True):
            report = b""
            while data := await read_some(self.kept.control.fileno()):
                report += data
            match report.split():
                case [b"exited", code, *_]:
                    self.exit_code = int(code)
                case [b"failed", errno, *_]:
                    self.launch_error = os.strerror(int(errno))
            if not report.endswith(b"clean\n"):
                from acp_broker.process.strays import kill_strays

                await anyio.to_thread.run_sync(kill_strays, self.kept.marker)
            self.gone = True
            self.changed.fire()


@contextmanager
def starting() -> Iterator[Kept]:
    """A keeper for a program that the block starts. It is let go if the block raises."""
    kept = Kept()
    try:
        yield kept
    except BaseException:
        kept.release()
        raise


def start(launch: Launch) -> Kept:
    with starting() as kept:
        kept.start(launch)
    return kept


async def read_text(descriptor: int, on_text: Callable[[str], None]) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while data := await read_some(descriptor):
        on_text(decoder.decode(data))


async def run_to_end(
    kept: Kept, on_output: Callable[[str], None], locks: tuple[int, ...] = (), run_folder: Path | None = None
) -> ProcessTree:
    """See a command through with no input, passing on what it prints, and return its ended tree."""
    async with ProcessTree(kept).running() as tree, anyio.create_task_group() as readers:
        tree.kept.hold(locks)
        if run_folder:
            tree.kept.belong_to(run_folder)
        tree.kept.close_stdin()
        readers.start_soon(read_text, tree.kept.stdout, on_output)
        readers.start_soon(read_text, tree.kept.stderr, on_output)
        await tree.wait()
    return tree
