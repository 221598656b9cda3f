"""The broker: every interface is a thin layer over these methods."""

import builtins
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Any, Literal, Self

import anyio
import anyio.lowlevel

from acp_broker.agents.catalog import describe_agents, find_agent, load_checked_config
from acp_broker.agents.recipe import Started
from acp_broker.broker.handle import RunHandle
from acp_broker.broker.supervisor import Supervisor, Watcher
from acp_broker.contract import calls
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.events import EVENT_TYPES, Event, EventType
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.run import LIVE_STATUSES, Delivery, Run, Status
from acp_broker.contract.task import SteerMode, Task, as_task
from acp_broker.runs import outcome
from acp_broker.runs.live import LiveRun
from acp_broker.runs.order import Order, make_order
from acp_broker.runs.record import answer, transcript
from acp_broker.runs.record.store import Store
from acp_broker.support.concurrency import background

_POLL_INTERVAL = 0.05


class Broker:
    """Runs agents, inside `async with`. Leaving the block stops its runs.

    `config` is a `Config` or the path of a config file; by default the user's. `home` is the state folder.
    """

    def __init__(
        self, config: Config | str | os.PathLike[str] | None = None, *, home: str | os.PathLike[str] | None = None
    ) -> None:
        self.config = config if isinstance(config, Config) else load_checked_config(config)
        self._home = Path(home).absolute() if home else state_folder()
        self._entered: tuple[Store, Supervisor] | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            store = stack.enter_context(closing(Store(self._home)))
            stack.callback(setattr, self, "_entered", None)
            self._entered = store, await stack.enter_async_context(Supervisor(store, self.config.limits).running())
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        return await self._exit.__aexit__(*exception)

    async def delegate(self, goal: str | Task, **fields: Any) -> Run:
        """Run a task to its end. `fields` are those of `Task`. Cancelling the call cancels the run."""
        return (await self._see_through([make_order(self.config, self._home, as_task(goal, **fields))]))[0]

    async def delegate_many(self, tasks: Iterable[Task | Mapping[str, Any]]) -> builtins.list[Run]:
        """Run several tasks to their ends. If one of them is wrong, none starts."""
        given = [task if isinstance(task, Task) else dict(task) for task in tasks]
        orders = []
        for index, task in enumerate(parse(calls.Batch, {"tasks": given}).tasks):
            try:
                orders.append(make_order(self.config, self._home, task))
            except InvalidInput as error:
                raise InvalidInput(f"tasks[{index}].{error}") from None
        return await self._see_through(orders)

    async def spawn(self, goal: str | Task, **fields: Any) -> RunHandle:
        """Start a task, or queue it, and return at once."""
        return await self.spawn_order(make_order(self.config, self._home, as_task(goal, **fields)))

    async def spawn_order(self, order: Order, head_start: Started | None = None) -> RunHandle:
        """`spawn` for a task that is already checked, and whose agent may already be starting."""
        if head_start:
            self._supervisor.spares.add(head_start)
        (live,) = self._supervisor.admit([order])
        await anyio.lowlevel.cancel_shielded_checkpoint()
        return RunHandle(self, live.id)

    async def wait(
        self, ids: Sequence[str], mode: calls.WaitMode = "all", timeout: float | None = None
    ) -> builtins.list[Run]:
        """The runs, once all or any of them are final, or as they stand at `timeout`."""
        params = parse(calls.WaitParams, {"ids": builtins.list(ids), "mode": mode, "timeout": timeout})
        full_ids = [self._full_id(prefix) for prefix in params.ids]
        owned = {run_id: live for run_id in full_ids if (live := self._supervisor.live.get(run_id))}
        with anyio.move_on_after(params.timeout):
            if mode == "all":
                for run_id in full_ids:
                    await self._until_final(run_id)
            else:
                await self._until_one_is_final(full_ids)
        # A result that could not be stored is still known to the run itself.
        return [owned[run_id].snapshot() if run_id in owned else self._store.get(run_id) for run_id in full_ids]

    async def status(self, id: str) -> Run:
        run_id = self._full_id(id)
        live = self._supervisor.live.get(run_id)
        return live.snapshot() if live else self._store.get(run_id)

    async def steer(self, id: str, text: str, mode: SteerMode = "auto") -> Delivery:
        """Add to a run's goal, and return how the text was delivered."""
        params = parse(calls.SteerParams, {"id": id, "text": text, "mode": mode})
        live = self._own(params.id)
        return await live.steer(params.text, params.mode) if live else "undelivered"

    async def cancel(self, id: str) -> Run:
        """Stop a run, and return it once none of its processes is left."""
        if live := self._own(id):
            live.stop(outcome.CANCELLED)
        return (await self.wait([id]))[0]

    async def list(
        self,
        status: Status | Literal["live"] | None = None,
        limit: int = calls.DEFAULT_LIST_LENGTH,
        cursor: str | None = None,
    ) -> calls.RunPage:
        """The runs of all of the user's brokers, newest first."""
        parse(calls.ListParams, {"status": status, "limit": limit, "cursor": cursor})
        statuses: Sequence[Status] = LIVE_STATUSES if status == "live" else [status] if status else []
        found = self._store.newest(limit + 1, cursor, statuses)
        runs = [live.snapshot() if (live := self._supervisor.live.get(run.id)) else run for run in found[:limit]]
        return calls.RunPage(runs=runs, next_cursor=runs[-1].id if len(found) > limit else None)

    async def transcript(
        self, id: str, part: calls.TranscriptPart = "log", cursor: int = 0, limit: int = calls.DEFAULT_PAGE_BYTES
    ) -> calls.TextPage:
        """One page of a run's log, or of its whole answer."""
        parse(calls.TranscriptParams, {"id": id, "part": part, "cursor": cursor, "limit": limit})
        read_page = answer.read_page if part == "answer" else transcript.read_page
        text, next_cursor = read_page(self._store.folder_of(self._full_id(id)), cursor, limit)
        return calls.TextPage(text=text, next_cursor=next_cursor)

    async def events(
        self, id: str, types: Collection[EventType] = EVENT_TYPES, *, follow: bool = True
    ) -> AsyncIterator[Event]:
        """A run's events from its start to its end, or without `follow` to now. A slow reader misses none."""
        run_id, offset = self._full_id(id), 0
        while True:
            was_final = self._is_final(run_id)
            events, offset, has_more = transcript.read_events(self._store.folder_of(run_id), offset, 1 << 18, types)
            for event in events:
                yield event
            if has_more:
                await anyio.lowlevel.checkpoint()
            elif was_final or not follow:
                return
            else:
                with anyio.move_on_after(_POLL_INTERVAL):
                    await self._until_final(run_id)

    async def agents(self) -> builtins.list[calls.AgentInfo]:
        return describe_agents(self.config)

    async def install(self, agent: str, report: Callable[[str], None] = lambda _: None) -> None:
        """Install an agent's adapter now, rather than on first use."""
        from acp_broker.agents.install import install

        await install(find_agent(self.config, agent), report)

    async def doctor(self, agent: str | None = None) -> builtins.list[calls.Checkup]:
        """Shake hands with one agent, or with all that the user has. No model is called."""
        from acp_broker.broker.doctor import examine_all

        return await examine_all(self.config, self._home, agent)

    def watch(self, watcher: Watcher) -> None:
        """Tell `watcher`, which must not block, of this broker's runs as they progress and finish."""
        self._supervisor.watchers.append(watcher)

    async def idle(self) -> None:
        """Return when this broker has no live run."""
        await self._supervisor.changed.until(lambda: not self._supervisor.live)

    def stop(self, status: Literal["cancelled", "interrupted"] = "interrupted") -> None:
        """End all live runs with this status, and take no more."""
        self._supervisor.stop_all(outcome.CANCELLED if status == "cancelled" else outcome.BROKER_STOPPED)

    @property
    def _store(self) -> Store:
        return self._parts[0]

    @property
    def _supervisor(self) -> Supervisor:
        return self._parts[1]

    @property
    def _parts(self) -> tuple[Store, Supervisor]:
        if self._entered is None:
            raise RuntimeError("A Broker works only inside `async with`")
        return self._entered

    def _full_id(self, prefix: str) -> str:
        if isinstance(prefix, str) and prefix in self._supervisor.live:
            return prefix
        return self._store.full_id(parse(calls.OneRun, {"id": prefix}).id)

    def _own(self, prefix: str) -> LiveRun | None:
        """The live run, or None if it is final."""
        run_id = self._full_id(prefix)
        if run_id not in self._supervisor.live and not self._is_final(run_id):
            raise Refused(f"Run {run_id} belongs to another broker")
        return self._supervisor.live.get(run_id)

    def _is_final(self, run_id: str) -> bool:
        return run_id not in self._supervisor.live and self._store.is_left_alone(run_id)

    async def _until_final(self, run_id: str) -> None:
        if live := self._supervisor.live.get(run_id):
            await live.finished.wait()
        else:
            while not self._is_final(run_id):  # noqa: ASYNC110 - another process owns it
                await anyio.sleep(_POLL_INTERVAL)

    async def _until_one_is_final(self, run_ids: Sequence[str]) -> None:
        found = anyio.Event()

        async def watch(run_id: str) -> None:
            await self._until_final(run_id)
            found.set()

        async with background() as tasks:
            for run_id in run_ids:
                tasks.start_soon(watch, run_id)
            await found.wait()

    async def _see_through(self, orders: Sequence[Order]) -> builtins.list[Run]:
        admitted = self._supervisor.admit(orders)
        try:
            for live in admitted:
                await live.finished.wait()
        except anyio.get_cancelled_exc_class():
            for live in admitted:
                live.stop(outcome.CANCELLED)
            raise
        return [live.snapshot() for live in admitted]


def delegate(goal: str | Task, **fields: Any) -> Run:
    """Run one task to its end and return the result. It blocks, and works from any thread."""
    from anyio.from_thread import start_blocking_portal

    async def run_alone() -> Run:
        async with Broker() as broker:
            return await broker.delegate(goal, **fields)

    # The loop gets a thread of its own, since the caller's may already have one.
    with start_blocking_portal() as portal:
        return portal.call(run_alone)
