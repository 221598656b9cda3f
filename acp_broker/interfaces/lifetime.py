"""When a broker that is a process of its own must stop."""

import os
import select
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from acp_broker.broker.broker import Broker
from acp_broker.support.concurrency import background
from acp_broker.support.origin import PARENT

_POLL_INTERVAL = 0.25


class Stopped:
    """Set once the broker has been told to stop."""

    def __init__(self) -> None:
        self.event = anyio.Event()
        self.signal: int | None = None


def parent_is_gone() -> bool:
    # Under nohup the user has asked that the command outlive its shell.
    return os.getppid() != PARENT and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN


@asynccontextmanager
async def stopping_on_signals(
    broker: Broker, is_abandoned: Callable[[], bool], *, ctrl_c_cancels: bool = True
) -> AsyncIterator[Stopped]:
    stopped = Stopped()

    async def receive(signals: AsyncIterator[signal.Signals]) -> None:
        async for number in signals:
            if not stopped.event.is_set():
                stopped.signal = number
                broker.stop("cancelled" if number == signal.SIGINT and ctrl_c_cancels else "interrupted")
                stopped.event.set()

    async def watch() -> None:
        while not is_abandoned():  # noqa: ASYNC110 - no portable event tells of it
            await anyio.sleep(_POLL_INTERVAL)
        broker.stop()
        stopped.event.set()

    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup) as signals:
        async with background() as tasks:
            tasks.start_soon(receive, signals)
            tasks.start_soon(watch)
            yield stopped


def nobody_reads() -> bool:
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))
