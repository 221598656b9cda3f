"""The runs that this process owns: admitting them, and keeping the store up to date while they last."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Literal, Self

import anyio

from acp_broker.broker.spares import Spares
from acp_broker.contract.config import Limits
from acp_broker.contract.errors import Refused, StorageError
from acp_broker.contract.run import Run, Workspace
from acp_broker.runs import outcome
from acp_broker.runs.live import LiveRun
from acp_broker.runs.order import Order
from acp_broker.runs.record import transcript
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.record.store import Store
from acp_broker.runs.services import Services
from acp_broker.runs.state import redactor_for
from acp_broker.support.concurrency import Signal, background
from acp_broker.support.text import clip

_SAVE_INTERVAL = 0.25
_GOAL_CHARS = 1000
_DESCRIPTORS_PER_RUN = 32

Watcher = Callable[[Literal["progress", "finished"], Sequence[Run]], None]


class Supervisor:
    def __init__(self, store: Store, limits: Limits) -> None:
        self.live: dict[str, LiveRun] = {}
        self.spares = Spares()
        self.changed = Signal()
        """Fires when a run comes or goes."""
        self.watchers: list[Watcher] = []
        self._store = store
        self._limits = limits
        self._services = Services(limits, store, self.spares.take_or_start)
        self._is_stopping = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        _make_room_for(self._limits.max_concurrent * _DESCRIPTORS_PER_RUN)
        ending = outcome.BROKER_STOPPED
        async with background() as self._tasks:
            self._tasks.start_soon(self._keep_saving)
            try:
                yield self
            except (KeyboardInterrupt, anyio.get_cancelled_exc_class()):
                ending = outcome.CANCELLED
                raise
            finally:
                # The runs are shielded, so the task group waits until each has cleaned up and stored its result.
                if not self._is_stopping:
                    self.stop_all(ending)
                self.spares.close()

    def admit(self, orders: Sequence[Order]) -> list[LiveRun]:
        """Accept all of `orders` or none."""
        if self._is_stopping:
            raise Refused("The broker is stopping")
        if len(self.live) + len(orders) > self._limits.max_concurrent + self._limits.max_queued:
            raise Refused(f"The queue is full: max_queued is {self._limits.max_queued}")
        # Tasks of a batch mostly share their agents and servers, and so their secrets.
        kinds = [(order.task.agent, *order.task.fallback, "", *order.task.mcp_servers) for order in orders]
        redactors = {kind: redactor_for(order) for kind, order in dict(zip(kinds, orders, strict=True)).items()}
        paired = [(order, redactors[kind]) for kind, order in zip(kinds, orders, strict=True)]
        runs = self._store.admit(
            [
                (partial(self._new_run, order, redactor), redactor.json(order.task.model_dump_json().encode()))
                for order, redactor in paired
            ]
        )
        admitted = [LiveRun(run, *pair, self._services) for run, pair in zip(runs, paired, strict=True)]
        for live in admitted:
            self.live[live.id] = live
            self._tasks.start_soon(self._see_through, live)
        self.changed.fire()
        return admitted

    def stop_all(self, ending: outcome.Ending) -> None:
        self._is_stopping = True
        for live in self.live.values():
            live.stop(ending)

    def _new_run(self, order: Order, redactor: Redactor, run_id: str) -> Run:
        return Run(
            id=run_id,
            agent=order.choices[0].agent.name,
            goal=clip(redactor.text(order.task.goal), _GOAL_CHARS),
            status="queued",
            created_at=round(time.time(), 3),
            workspace=Workspace(path=str(order.workspace)),
            transcript=str(self._store.folder_of(run_id) / transcript.FILE_NAME),
        )

    async def _see_through(self, live: LiveRun) -> None:
        try:
            await live.execute()
        finally:
            del self.live[live.id]
            self.changed.fire()
        for watcher in self.watchers:
            watcher("finished", [live.snapshot()])

    async def _keep_saving(self) -> None:
        saved: dict[str, int] = {}
        while True:
            await self.changed.until(lambda: self.live)
            await anyio.sleep(_SAVE_INTERVAL)
            current = {run_id: live.state.revision for run_id, live in self.live.items()}
            stale = [self.live[run_id] for run_id, revision in current.items() if saved.get(run_id, 0) != revision]
            # A run reports the trouble itself, when its result cannot be stored.
            with suppress(StorageError, OSError):
                self._store.owner.show_life()
                if runs := [live.snapshot() for live in stale]:
                    for watcher in self.watchers:
                        watcher("progress", runs)
                    self._store.save(runs)
                saved = current


def _make_room_for(descriptors: int) -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < descriptors:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors if hard < 0 else min(descriptors, hard), hard))
