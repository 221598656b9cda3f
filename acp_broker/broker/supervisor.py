"""The runs that this process owns: admitting them, and keeping the store up to date while they last."""

from __future__ import annotations

import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, Self

import anyio
from pydantic_core import from_json, to_json

from acp_broker.agents.environment import known_secrets
from acp_broker.broker.spares import Spares
from acp_broker.contract.config import Config, McpServer
from acp_broker.contract.errors import BrokerError, Refused, StorageError
from acp_broker.contract.run import Run, Workspace
from acp_broker.contract.task import Task
from acp_broker.rpc.sockets import listening
from acp_broker.runs import outcome
from acp_broker.runs.batch import batches_of
from acp_broker.runs.caller import Caller, caller_in, caller_of_process
from acp_broker.runs.claim import Claims
from acp_broker.runs.live import LiveRun
from acp_broker.runs.order import Order, make_order
from acp_broker.runs.record import transcript
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.record.retention import expire_transcripts
from acp_broker.runs.record.store import Entry, Store
from acp_broker.runs.services import Door, Services
from acp_broker.runs.slots import Slots
from acp_broker.runs.state import first_memo
from acp_broker.support.concurrency import Signal, background
from acp_broker.support.text import clip

_SAVE_INTERVAL = 0.25
_REFRESH_EVERY = 4
_SAVED_AT_ONCE = 8
_SAVE_PAUSE = 0.02
_EXPIRED_AT_ONCE = 20
_GOAL_CHARS = 1000
_DESCRIPTORS_PER_RUN = 32

Watcher = Callable[[Literal["progress", "question", "finished"], Sequence[Run]], None]


class Supervisor:
    def __init__(
        self, config: Config, store: Store, handlers_for: Callable[[Caller], Mapping[str, Any]], *, keep_warm: bool
    ) -> None:
        self.live: dict[str, LiveRun] = {}
        self.unstored: dict[str, Run] = {}
        """Results that the store could not take."""
        self.spares = Spares(config.limits, keeps_warm=keep_warm)
        self.claims = Claims()
        self.changed = Signal()
        """Fires when a run comes, goes, or changes its status."""
        self.watchers: list[Watcher] = []
        self._config = config
        self._limits = config.limits
        self._store = store
        self._handlers_for = handlers_for
        slots = Slots(config.limits.max_concurrent)
        self._services = Services(
            config,
            store,
            self.claims,
            slots,
            anyio.Semaphore(config.limits.max_concurrent, fast_acquire=True),
            self.spares.take_or_start,
            self.spares.replace,
            self._publish,
            self._review,
            self._open_door,
        )
        self._is_stopping = self._is_listening = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        _make_room_for(self._limits.max_concurrent * _DESCRIPTORS_PER_RUN)
        ending = outcome.BROKER_STOPPED
        async with background() as self.tasks:
            self.tasks.start_soon(self._keep_saving)
            self.tasks.start_soon(self.spares.keep_tidy)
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

    def admit(
        self, orders: Sequence[Order], record: Callable[[list[str]], None] = lambda _: None
    ) -> tuple[list[str], list[LiveRun]]:
        """Accept all of `orders` or none, along with what `record` stores. Returns their ids, and the new runs."""
        parent = self.live.get(orders[0].caller.parent or "") if orders else None
        if self._is_stopping or (parent and parent.is_ending):
            raise Refused("The parent run is ending" if parent else "The broker is stopping")
        # Tasks of a batch mostly share their agents, and so their secrets.
        kinds = [(order.task.agent, *order.task.fallback) for order in orders]
        by_kind = {kind: self._redactor(order) for kind, order in dict(zip(kinds, orders, strict=True)).items()}
        redactors = [by_kind[kind] for kind in kinds]

        def check(admitted: list[Run | str]) -> None:
            self._check_room(orders, admitted)
            record(_ids(admitted))

        admitted = self._store.admit(list(map(self._entry, orders, redactors)), check)
        new = [(run, orders[index], redactors[index]) for index, run in enumerate(admitted) if isinstance(run, Run)]
        started = []
        for (run, order, redactor), batch in zip(new, batches_of([order for _, order, _ in new]), strict=True):
            family = parent.state.family if parent else None
            live = self.live[run.id] = LiveRun(run, order, redactor, self._services, family, batch)
            if family:
                family.adopt(live)
            self.tasks.start_soon(self._see_through, live)
            started.append(live)
        if not self._is_listening:
            self._is_listening = True
            self.tasks.start_soon(self._listen)
        with suppress(StorageError):
            expire_transcripts(self._store, self._limits.keep_transcripts, _EXPIRED_AT_ONCE)
        self.changed.fire()
        return _ids(admitted), started

    def stop_all(self, ending: outcome.Ending) -> None:
        self._is_stopping = True
        for live in self.live.values():
            live.stop(ending)

    def announce(self, kind: Literal["progress", "question", "finished"], runs: Sequence[Run]) -> None:
        for watcher in self.watchers:
            watcher(kind, runs)

    def _check_room(self, orders: Sequence[Order], admitted: list[Run | str]) -> None:
        count = sum(isinstance(run, Run) for run in admitted)
        if not count or orders[0].is_review:
            return
        if len(self.live) + count > self._limits.max_concurrent + self._limits.max_queued:
            raise Refused(f"The queue is full: max_queued is {self._limits.max_queued}")
        for order, run in zip(orders, admitted, strict=True):
            if order.earlier and isinstance(run, Run) and (rival := self._store.live_kin(run.id)):
                raise Refused(f"Run {rival} is already carrying on with run {order.earlier.run.id}")
        parent = orders[0].caller.parent
        # A plan keeps to the limit as it goes.
        starting = 1 if orders[0].step else count
        if parent and self._store.live_children(parent) - count + starting > self._limits.max_children:
            raise Refused(f"A run may have max_children ({self._limits.max_children}) live children. Wait for some")

    def _redactor(self, order: Order) -> Redactor:
        # All servers, since a parent may pass on what it saw of one that this task does not have.
        servers = self._services.config.mcp_servers.values()
        return Redactor(known_secrets([choice.agent for choice in order.choices], servers))

    def _entry(self, order: Order, redactor: Redactor) -> Entry:
        task, caller = order.task, order.caller

        def make_run(run_id: str) -> Run:
            return Run(
                id=run_id,
                agent=order.choices[0].agent.name,
                goal=clip(redactor.text(task.goal), _GOAL_CHARS),
                label=task.label and redactor.text(task.label),
                parent=caller.parent,
                depth=caller.depth + 1,
                resumed_from=order.earlier.run.id if order.earlier else None,
                plan=order.step.plan if order.step else None,
                plan_task=order.step.name if order.step else None,
                status="queued",
                created_at=round(time.time(), 3),
                workspace=Workspace(path=str(order.workspace)),
                transcript=str(self._store.folder_of(run_id) / transcript.FILE_NAME),
            )

        # The workspace's path stays whole, as it does in the Run: runs are found and confined by it.
        fields = from_json(redactor.json(task.model_dump_json().encode(), restorably=True)) | {"cwd": task.cwd}
        memo = redactor.json(first_memo(order).model_dump_json().encode())
        key = task.key and f"{caller.parent or ''}/{task.key}"
        return Entry(make_run, to_json(fields), memo, key, order.fingerprint if key else "")

    async def _see_through(self, live: LiveRun) -> None:
        try:
            await live.execute()
        finally:
            del self.live[live.id]
            if not live.is_stored:
                self.unstored[live.id] = live.snapshot()
            self.changed.fire()
        self._tell(live, "finished", live.snapshot())

    def _publish(self, run: Run) -> None:
        self.changed.fire()
        self._tell(self.live[run.id], "question" if run.question else None, run)
        self._store.save([run])

    def _tell(self, live: LiveRun, kind: Literal["question", "finished"] | None, run: Run) -> None:
        if live.parent:
            live.parent.hear(run)
            if live.order.is_review:
                live.parent.has_seen(run)
        if kind:
            self.announce(kind, [run])

    def _caller_in(self, run_id: str) -> Caller:
        live = self.live[run_id]
        caller = caller_in(live.snapshot(), live.order.task, live.order.max_depth)
        return caller._replace(is_enclosed=live.state.permissions.is_enclosed)

    async def _review(self, run_id: str, task: Task) -> Run:
        order = make_order(self._config, self._store.home, task, self._caller_in(run_id), is_review=True)
        _, (live,) = self.admit([order])
        await live.finished.wait()
        return live.snapshot()

    async def _listen(self) -> None:
        """Let other processes reach this one's runs."""

        def handlers_for(pid: int) -> Mapping[str, Any]:
            caller = caller_of_process(pid)
            return self._handlers_for(caller if caller.parent else Caller())

        # Without the socket the runs can still be seen from elsewhere, and a call that needs it says so.
        with suppress(OSError, BrokerError):
            async with listening(
                self._store.socket_of(self._store.owner.name), handlers_for, self._limits.max_frame_bytes
            ):
                await anyio.sleep_forever()

    @asynccontextmanager
    async def _open_door(self, run_id: str) -> AsyncIterator[Door]:
        """A socket of the run's own: whoever reaches it has that run's rights and sees only its descendants."""
        path = self._store.folder_of(run_id) / "door" / "socket"
        path.parent.mkdir()
        async with listening(path, lambda _: self._handlers_for(self._caller_in(run_id)), self._limits.max_frame_bytes):
            yield Door(
                McpServer(command=[sys.executable, "-P", "-m", "acp_broker", "mcp", "--door", str(path)]), path.parent
            )

    async def _keep_saving(self) -> None:
        saved: dict[str, int] = {}
        for tick in range(sys.maxsize):
            await self.changed.until(lambda: self.live)
            await anyio.sleep(_SAVE_INTERVAL)
            current = {run_id: live.state.revision for run_id, live in self.live.items() if live.state.revision}
            changed = {run_id for run_id, revision in current.items() if saved.get(run_id) != revision}
            saved = current
            # A silent run is saved now and then too, since its clocks move.
            due = list(changed if tick % _REFRESH_EVERY else current)
            with suppress(OSError):
                self._store.owner.show_life()
            # A few at a time, so that calls are answered in between.
            for start in range(0, len(due), _SAVED_AT_ONCE):
                lives = filter(None, map(self.live.get, due[start : start + _SAVED_AT_ONCE]))
                runs = [live.snapshot() for live in lives]
                if progressed := [run for run in runs if run.id in changed]:
                    self.announce("progress", progressed)
                # A run reports the trouble itself, when its result cannot be stored.
                with suppress(StorageError):
                    self._store.save(runs)
                await anyio.sleep(_SAVE_PAUSE)


def _ids(admitted: list[Run | str]) -> list[str]:
    return [run.id if isinstance(run, Run) else run for run in admitted]


def _make_room_for(descriptors: int) -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < descriptors:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors if hard < 0 else min(descriptors, hard), hard))
