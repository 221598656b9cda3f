"""The broker: every interface is a thin layer over these methods."""

import builtins
import copy
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import anyio
import anyio.lowlevel
import anyio.to_thread

from acp_broker.agents.catalog import describe_agents, find_agent, load_checked_config
from acp_broker.agents.recipe import Started
from acp_broker.broker.handle import RunHandle
from acp_broker.broker.supervisor import Supervisor, Watcher
from acp_broker.broker.view import POLL_INTERVAL, View, is_final
from acp_broker.contract import calls
from acp_broker.contract.config import Config
from acp_broker.contract.errors import BrokerError, Refused
from acp_broker.contract.events import EVENT_TYPES, Action, Event, EventType
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.run import Delivery, Run, Status
from acp_broker.contract.task import Access, SteerMode, Task, as_task
from acp_broker.runs import changes, outcome
from acp_broker.runs.caller import Caller, PathLike, caller_of_process, ceiling_of
from acp_broker.runs.live import LiveRun
from acp_broker.runs.order import Order, make_order
from acp_broker.runs.record import answer, pages, transcript
from acp_broker.runs.record.store import Store

if TYPE_CHECKING:
    from acp_broker.broker.planning import Planner
    from acp_broker.contract.plan import Plan, PlanRun

Tasks = Iterable[Task | Mapping[str, Any]]


class Broker:
    """Runs agents, inside `async with`. Leaving the block stops its runs.

    `config` is a `Config` or the path of a config file, by default the user's. `home` is the state folder.
    `access` and the keywords after it, up to `roots`, set a ceiling on what tasks may ask for. With `keep_warm`, the
    agent that was last used is started again ahead of the next run.
    """

    def __init__(
        self,
        config: Config | PathLike | None = None,
        *,
        home: PathLike | None = None,
        access: Access | None = None,
        allow_commands: Sequence[str] | None = None,
        allow_paths: Sequence[PathLike] | None = None,
        allow_hosts: Sequence[str] | None = None,
        protect: Sequence[str] | None = None,
        hide: Sequence[str] | None = None,
        roots: Sequence[PathLike] | None = None,
        keep_warm: bool = True,
    ) -> None:
        self._keep_warm = keep_warm
        self.config = config if isinstance(config, Config) else load_checked_config(config)
        self.caller = caller_of_process(os.getpid())
        self._home = Path(home).absolute() if home else state_folder()
        self._ceiling = None
        bounds: dict[str, Any] = {"access": access, "allow_commands": allow_commands, "allow_paths": allow_paths}
        bounds |= {"allow_hosts": allow_hosts, "protect": protect, "hide": hide, "roots": roots}
        if any(value is not None for value in bounds.values()):
            self._ceiling = ceiling_of(self.config, **bounds)
            self.caller = self.caller._replace(ceilings=(*self.caller.ceilings, self._ceiling))
        self._parts: list[tuple[Store, Supervisor]] = []

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            store = stack.enter_context(closing(Store(self._home)))
            stack.callback(self._parts.clear)
            supervisor = Supervisor(self.config, store, self._handlers_for, keep_warm=self._keep_warm)
            self._parts.append((store, await stack.enter_async_context(supervisor.running())))
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        return await self._exit.__aexit__(*exception)

    async def delegate(self, goal: str | Task, **fields: Any) -> Run:
        """Run a task to its end. `fields` are those of `Task`. Cancelling the call cancels the run."""
        return (await self._see_through([self._order(as_task(goal, **fields))]))[0]

    async def delegate_many(self, tasks: Tasks) -> builtins.list[Run]:
        """Run several tasks to their ends. If one of them is wrong, none starts."""
        return await self._see_through(self._orders(tasks))

    async def spawn(self, goal: str | Task, *, detach: bool = False, **fields: Any) -> RunHandle:
        """Start a task, or queue it, and return at once. A detached run has a broker of its own."""
        task = as_task(goal, **fields)
        if detach:
            return RunHandle(self, await self._detach("spawn", task.model_dump(exclude_unset=True)))
        return await self.spawn_order(self._order(task))

    async def spawn_many(self, tasks: Tasks) -> builtins.list[RunHandle]:
        """Start several tasks as one batch, and return at once."""
        return [RunHandle(self, run_id) for run_id in self._view.supervisor.admit(self._orders(tasks))[0]]

    async def spawn_order(self, order: Order, head_start: Started | None = None) -> RunHandle:
        """`spawn` for a task that is already checked, and whose agent may already be starting."""
        supervisor = self._view.supervisor
        if head_start:
            supervisor.spares.add_head_start(head_start)
        (run_id,), _ = supervisor.admit([order])
        await anyio.lowlevel.cancel_shielded_checkpoint()
        return RunHandle(self, run_id)

    async def resume(self, id: str, text: str | None = None, **fields: Any) -> Run:
        """Continue a final run in a new one. `fields` are task fields, and `wait` or `detach` as on the wire."""
        from acp_broker.broker.resuming import order_to_resume

        params = parse(calls.ResumeParams, {"id": id, "text": text, **fields})
        if params.detach:
            call = {**params.model_dump(exclude_unset=True), "detach": False, "wait": False}
            return self._view.get(await self._detach("resume", call))
        order = order_to_resume(self.config, self._view, params)
        return (await self._see_through([order]))[0] if params.wait else await (await self.spawn_order(order)).status()

    async def run_plan(
        self, tasks: "Plan | Mapping[str, Any]", *, wait: bool = True, detach: bool = False
    ) -> "PlanRun":
        """Run a graph of tasks by name. Each has the fields of `Task`, and `after` and `tolerate_failures`."""
        from acp_broker.contract.plan import Plan

        plan = tasks if isinstance(tasks, Plan) else parse(Plan, {"tasks": dict(tasks)})
        if detach:
            return await self.plan_status(
                await self._detach("run_plan", {**plan.model_dump(exclude_unset=True), "wait": False})
            )
        return await self._plan_result(*self._planner.start(plan), wait=wait)

    async def resume_plan(
        self, id: str, *, retry_failed: bool = False, wait: bool = True, detach: bool = False
    ) -> "PlanRun":
        """Carry on with a plan that was cut short. Nothing that completed is repeated."""
        plan_id = self._planner.resolve(id)
        if detach:
            await self._detach("resume_plan", {"id": plan_id, "retry_failed": retry_failed, "wait": False})
            return await self.plan_status(plan_id)
        return await self._plan_result(
            plan_id, await self._planner.resume(plan_id, retry_failed=retry_failed), wait=wait
        )

    async def plan_status(self, id: str) -> "PlanRun":
        return await self._plan_result(self._planner.resolve(id), [], wait=False)

    async def cancel_plan(self, id: str) -> "PlanRun":
        """Stop a plan's runs, and keep workers from picking it up."""
        await self._planner.cancel(plan_id := self._planner.resolve(id))
        return await self.plan_status(plan_id)

    async def unserved_plans(self) -> dict[str, int]:
        """The plans that were interrupted and that no broker has picked up, with their counts of such tasks."""
        return self._view.unserved_plans()

    async def pick_up_plan(self, id: str) -> None:
        """Start on a plan's interrupted tasks, as a worker does: what a person cancelled stays so."""
        await self._planner.resume(self._planner.resolve(id), only_interrupted=True)

    async def wait(
        self, ids: Sequence[str], mode: calls.WaitMode = "all", timeout: float | str | None = None
    ) -> builtins.list[Run]:
        """The runs once all or any are final, or one has a question, or as they stand at `timeout`."""
        given = ids if isinstance(ids, str) else builtins.list(ids)
        params = parse(calls.WaitParams, {"ids": given, "mode": mode, "timeout": timeout})
        view = self._view
        return self._seen(await view.wait([view.resolve(prefix) for prefix in params.ids], mode, params.timeout))

    async def status(self, id: str) -> Run:
        return self._seen([self._view.get(self._view.resolve(id))])[0]

    async def steer(self, id: str, text: str, mode: SteerMode = "auto") -> Delivery:
        """Add to a run's goal, and return how the text was delivered."""
        parse(calls.SteerParams, {"id": id, "text": text, "mode": mode})
        view = self._view
        if live := view.own(run_id := view.resolve_to_direct(id)):
            return await live.steer(text, mode)
        steered = await view.ask_owner(run_id, "steer", text=text, mode=mode)
        return calls.Steered(**steered).delivery if steered else "undelivered"

    async def cancel(self, id: str) -> Run:
        """Stop a run and its descendants, and return it once none of their processes is left."""
        view = self._view
        if live := view.own(run_id := view.resolve_to_direct(id)):
            live.stop(outcome.CANCELLED)
        else:
            await view.ask_owner(run_id, "cancel")
        await view.until(run_id, is_final)
        return self._seen([view.get(run_id)])[0]

    async def extend(self, id: str, duration: float | str) -> Run:
        """Move a live run's deadline later. A child's never passes its parent's."""
        seconds = parse(calls.ExtendParams, {"id": id, "duration": duration}).duration
        view = self._view
        if live := view.own(run_id := view.resolve_to_direct(id)):
            live.state.extend(seconds)
        elif not await view.ask_owner(run_id, "extend", duration=seconds):
            raise Refused(f"Run {run_id} has ended. `resume` continues it with a fresh deadline")
        return view.get(run_id)

    async def answer(self, id: str, reply: str | dict[str, Any], question: str | None = None) -> Run:
        """Answer a waiting run: `allow`, `allow_for_run` or `deny` to a permission, else the value or `decline`."""
        parse(calls.AnswerParams, {"id": id, "reply": reply, "question": question})
        view, caller = self._view, self.caller
        if live := view.own(run_id := view.resolve_to_direct(id)):
            rights = live.state.permissions.rights

            def may_allow(action: Action, offer: Sequence[str]) -> bool:
                ceilings = caller.ceilings if caller.is_model else ()
                return all(
                    ceiling.allows(action, rights.workspace, rights.mcp_servers) and all(map(ceiling.covers, offer))
                    for ceiling in ceilings
                )

            live.state.questions.answer(reply, question, may_allow)
        elif caller.is_model and not caller.parent:
            raise Refused(f"Run {run_id} has another parent. A person can answer it with `acp-broker answer`")
        elif not await view.ask_owner(run_id, "answer", reply=reply, question=question):
            raise Refused(f"Run {run_id} has ended")
        return view.get(run_id)

    async def apply(
        self,
        id: str,
        *,
        commit: bool = False,
        branch: str | None = None,
        message: str | None = None,
        verify: bool = True,
    ) -> Run:
        """Merge a final run's worktree into the checkout. On a conflict nothing changes, and `workspace` says so.

        With `commit` its work is also committed. With `branch` it is committed there, and no file changes.
        """
        from acp_broker.broker.delivery import Deliverer

        given = {"commit": commit, "branch": branch, "message": message, "verify": verify}
        params = parse(calls.ApplyParams, {"id": self._view.resolve_to_direct(id), **given})
        return await Deliverer(self.config, self._view).apply(params)

    async def undo(self, id: str) -> Run:
        """Take back a final run's changes, all or none, and keep later edits. `apply` brings them back."""
        from acp_broker.broker.delivery import Deliverer

        return await Deliverer(self.config, self._view).undo(self._view.resolve_to_direct(id))

    async def prune(self, older_than: float | str | None = None, discard: Sequence[str] = ()) -> calls.Pruned:
        """Delete old transcripts, worktrees that hold no work, and those of the runs in `discard`."""
        from acp_broker.broker import housekeeping

        params = parse(calls.PruneParams, {"older_than": older_than, "discard": builtins.list(discard)})
        if self.caller.is_model:
            raise Refused("Only a person or a program may prune")
        age = self.config.limits.keep_transcripts if params.older_than is None else params.older_than
        return await housekeeping.prune(
            self.config, self._view, age, [self._view.resolve(prefix) for prefix in params.discard]
        )

    async def list(
        self,
        status: Status | Literal["live"] | None = None,
        *,
        label: str | None = None,
        parent: str | None = None,
        limit: int = calls.DEFAULT_LIST_LENGTH,
        cursor: str | None = None,
    ) -> calls.RunPage:
        """The runs of all of the user's brokers, newest first."""
        given = {"status": status, "label": label, "parent": parent, "limit": limit, "cursor": cursor}
        return self._view.page(parse(calls.ListParams, given))

    async def transcript(
        self, id: str, part: calls.TranscriptPart = "log", cursor: int = 0, limit: int = calls.DEFAULT_PAGE_BYTES
    ) -> calls.TextPage:
        """One page of a run's log, or of its whole answer."""
        parse(calls.TranscriptParams, {"id": id, "part": part, "cursor": cursor, "limit": limit})
        view = self._view
        folder = view.store.folder_of(run_id := view.resolve(id))
        if part == "answer":
            text, next_cursor = pages.read_page(folder / answer.FILE_NAME, cursor, limit)
        else:
            view.check_is_kept(run_id)
            text, next_cursor = transcript.read_page(folder, cursor, limit)
        return calls.TextPage(text=text, next_cursor=next_cursor)

    async def diff(
        self, id: str, cursor: int = 0, limit: int = calls.DEFAULT_PAGE_BYTES, *, stat: bool = False
    ) -> calls.TextPage:
        """One page of a run's changes as a patch: for a live run, those so far."""
        parse(calls.DiffParams, {"id": id, "cursor": cursor, "limit": limit, "stat": stat})
        view = self._view
        folder = view.store.folder_of(run_id := view.resolve(id))
        view.check_is_kept(run_id)
        if cursor == 0 and (live := view.own(run_id)):
            await live.refresh_diff()
        elif cursor == 0 and view.get(run_id).is_unmerged:
            from acp_broker.broker.delivery import Deliverer

            await Deliverer(self.config, view).refresh(run_id)
        elif cursor == 0:
            await view.ask_owner(run_id, "diff", limit=1)
        if stat and cursor == 0:
            await anyio.to_thread.run_sync(changes.write_stat, folder)
        text, next_cursor = pages.read_page(folder / (changes.STAT_FILE if stat else changes.DIFF_FILE), cursor, limit)
        return calls.TextPage(text=text, next_cursor=next_cursor)

    async def events(
        self, id: str, types: Collection[EventType] = EVENT_TYPES, *, follow: bool = True
    ) -> AsyncIterator[Event]:
        """A run's events from its start to its end, or without `follow` to now. A slow reader misses none."""
        view, offset = self._view, 0
        view.check_is_kept(run_id := view.resolve(id))
        while True:
            was_over = view.is_over(run_id)
            events, offset, has_more = transcript.read_events(view.store.folder_of(run_id), offset, 1 << 18, types)
            for event in events:
                yield event
            if has_more:
                await anyio.lowlevel.checkpoint()
            elif was_over or not follow:
                return
            else:
                with anyio.move_on_after(POLL_INTERVAL):
                    await view.until(run_id, is_final)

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

    def on_behalf_of(self, caller: Caller) -> Self:
        """The same broker and runs, as another caller may use them."""
        other = copy.copy(self)
        other.caller = caller
        return other

    def watch(self, watcher: Watcher) -> None:
        """Tell `watcher`, which must not block, of this broker's runs as they progress, ask and finish."""
        self._view.supervisor.watchers.append(watcher)

    async def idle(self) -> None:
        """Return when this broker has no live run."""
        supervisor = self._view.supervisor
        await supervisor.changed.until(lambda: not supervisor.live)

    def stop(self, status: Literal["cancelled", "interrupted"] = "interrupted") -> None:
        """End all live runs with this status, and take no more."""
        self._view.supervisor.stop_all(outcome.CANCELLED if status == "cancelled" else outcome.BROKER_STOPPED)

    @property
    def _view(self) -> View:
        if not self._parts:
            raise RuntimeError("A Broker works only inside `async with`")
        return View(*self._parts[0], self.caller)

    def _handlers_for(self, caller: Caller) -> Mapping[str, Any]:
        from acp_broker.broker.operations import handlers_for

        return handlers_for(self.on_behalf_of(caller))

    def _order(self, task: Task) -> Order:
        return make_order(self.config, self._home, task, self.caller)

    def _orders(self, tasks: Tasks) -> builtins.list[Order]:
        given = [task if isinstance(task, Task) else dict(task) for task in tasks]
        orders = []
        for index, task in enumerate(parse(calls.Batch, {"tasks": given}).tasks):
            try:
                orders.append(self._order(task))
            except BrokerError as error:
                raise type(error)(f"tasks[{index}].{error}") from None
        return orders

    def _seen(self, runs: builtins.list[Run]) -> builtins.list[Run]:
        """An orchestrator is not prompted with what it has already been given."""
        if parent := self._view.own(self.caller.parent or ""):
            for run in runs:
                parent.state.family.has_seen(run)
        return runs

    @property
    def _planner(self) -> "Planner":
        from acp_broker.broker.planning import Planner

        return Planner(self.config, self._view)

    async def _plan_result(self, plan_id: str, started: Sequence[LiveRun], *, wait: bool) -> "PlanRun":
        if wait:
            await self._await_all([step.run_id for step in self._planner.book.steps(plan_id).values()], started)
        result = self._planner.result(plan_id)
        self._seen(builtins.list(result.runs.values()))
        return result

    async def _see_through(self, orders: Sequence[Order]) -> builtins.list[Run]:
        run_ids, started = self._view.supervisor.admit(orders)
        await self._await_all(run_ids, started)
        return self._seen([self._view.get(run_id) for run_id in run_ids])

    async def _await_all(self, run_ids: Sequence[str], started: Sequence[LiveRun]) -> None:
        """Cancelling this cancels the runs that the call itself started."""
        try:
            for run_id in run_ids:
                await self._view.until(run_id, is_final)
        except anyio.get_cancelled_exc_class():
            for live in started:
                live.stop(outcome.CANCELLED)
            raise

    async def _detach(self, method: str, params: dict[str, Any]) -> str:
        from acp_broker.broker.detaching import detach

        if self.caller.is_model:
            raise Refused("detach: a run that a model starts may not outlive its parent")
        run_id = await detach(self.config, self._home, self._ceiling, method, params)
        if self._view.supervisor.watchers and not method.endswith("plan"):
            self._view.supervisor.tasks.start_soon(self._view.relay_news, run_id)
        return run_id
