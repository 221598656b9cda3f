"""One attempt at a task on a worker: claim it, run it in a worktree of its own, and publish the result."""

from contextlib import nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import anyio.lowlevel
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.interfaces.temporal.lease import Lease
from acp_broker.interfaces.temporal.messages import MIN_RUN_BYTES, Began, Briefing, Job, fitted
from acp_broker.interfaces.temporal.remote import Claim, Remote
from acp_broker.interfaces.temporal.stages import Stages
from acp_broker.interfaces.temporal.workflow import PlanWorkflow
from acp_broker.runs import outcome
from acp_broker.runs.branches import in_git
from acp_broker.runs.order import Order, PlanStep, make_order
from acp_broker.runs.workspace import worktrees
from acp_broker.runs.workspace.worktrees import Worktree
from acp_broker.support.concurrency import background

_PROGRESS_INTERVAL = 0.5
_QUERY_PATIENCE = (2, 2, 4, 8, 16, 32)


class Site(NamedTuple):
    """What a worker's attempts share."""

    broker: Broker
    client: Client
    remote: Remote
    stages: Stages
    queue: str


class Abandoned(Exception):
    """The attempt has no result, and the task needs another."""


class Attempt:
    def __init__(self, site: Site, job: Job) -> None:
        self._site = site
        self._job = job
        self._number = activity.info().attempt
        self._lease = Lease(site.client)
        self._plan = site.client.get_workflow_handle_for(PlanWorkflow.run, job.plan)
        self._run_id: str | None = None
        self._background = ""
        self._is_briefed = anyio.Event()

    async def make(self) -> Run:
        async with background() as tasks:

            async def stop_without_lease() -> None:
                await self._lease.keep()
                tasks.cancel_scope.cancel()

            tasks.start_soon(stop_without_lease)
            await self._lease.granted.wait()
            claim = await in_git(self._site.remote.claim, self._job, self._number)
            if isinstance(claim, Run):
                return claim
            await self._stop_earlier_attempts()
            return await self._work(claim)
        raise Abandoned("The worker's heartbeats did not get through, so it stopped the run")

    async def _stop_earlier_attempts(self) -> None:
        """`cancel` returns once a run's tree is gone, also if an earlier worker process on this machine started it."""
        broker, cursor = self._site.broker, None
        while True:
            page = await broker.list("live", cursor=cursor)
            for run in page.runs:
                if (run.plan, run.plan_task) == (self._job.plan, self._job.name):
                    await broker.cancel(run.id)
            if not (cursor := page.next_cursor):
                return

    async def _work(self, claim: Claim) -> Run:
        job, (broker, _, remote, stages, _) = self._job, self._site
        stage = stages.of_attempt(job, self._number, remote.root, claim.base)
        stage.path.parent.mkdir(mode=0o700, exist_ok=True)
        await in_git(worktrees.create, stage, broker.config.bring)
        is_published = False
        try:
            run = await self._run_in(stage)
            if run.status == "interrupted":
                raise Abandoned("The worker stopped")
            if run.workspace.branch:
                run = await broker.apply(run.id)
            has_work = await in_git(worktrees.commit_work, stage, f"Run {run.id}")
            work = run.workspace.branch if run.workspace.conflicts else stage.ref if has_work else None
            await anyio.lowlevel.checkpoint()  # where a lost lease ends the attempt
            run = await in_git(remote.publish, job, claim, fitted(run, job.max_run_bytes), work)
            is_published = True
            return run
        finally:
            await (stages.remove(stage) if is_published else stages.put_away(stage, self._run_id))

    async def _run_in(self, stage: Worktree) -> Run:
        broker = self._site.broker
        try:
            order = self._order(stage.path)
        except (InvalidInput, Refused) as error:
            hint = "Change the task, or the worker's config, --access or --allow-command."
            return self._job.unstarted(outcome.failure("launch", f"The worker refused it: {error}", hint))
        await anyio.lowlevel.checkpoint()
        handle = await broker.spawn_order(order)
        self._run_id = handle.id

        async def obey_cancel() -> None:
            await self._lease.cancelled.wait()
            await handle.cancel()

        async def brief() -> None:
            began = Began(name=self._job.name, attempt=self._number, run_id=handle.id, queue=self._site.queue)
            await self._plan.signal(PlanWorkflow.began, began)
            briefing = await self._ask_for_briefing()
            self._background = briefing.background
            for text in briefing.steers:
                tasks.start_soon(handle.steer, text)
            self._is_briefed.set()

        try:
            # Before the agent is briefed, so that `prune` finds its edits even if this process is killed.
            self._site.stages.record(stage, handle.id)
            async with background() as tasks:
                tasks.start_soon(obey_cancel)
                tasks.start_soon(brief)
                while not (run := await handle.wait(_PROGRESS_INTERVAL)).is_final:
                    self._lease.progress = [fitted(run, MIN_RUN_BYTES)]
                    if run.question:  # `wait` returns at once while it is open
                        await anyio.sleep(_PROGRESS_INTERVAL)
            return run
        finally:
            with anyio.CancelScope(shield=True):
                await handle.cancel()

    async def _ask_for_briefing(self) -> Briefing:
        # A query that is handed to a lost worker is never answered, so ask again soon.
        for seconds in _QUERY_PATIENCE:
            with suppress(RPCError):
                timeout = timedelta(seconds=seconds)
                return await self._plan.query(PlanWorkflow.briefing, self._job.name, rpc_timeout=timeout)
        raise Abandoned("No worker told it the results of the tasks before")

    def _order(self, folder: Path) -> Order:
        broker = self._site.broker
        ceilings = [ceiling._replace(roots=[folder]) for ceiling in broker.caller.ceilings]
        caller = broker.caller._replace(ceilings=tuple(ceilings), folder=folder)

        def order_with(**fields: Any) -> Order:
            return make_order(broker.config, state_folder(), parse(Task, self._job.task | fields), caller)

        async def await_briefing() -> str:
            await self._is_briefed.wait()
            return self._background

        order = order_with(workspace="in_place")
        if order.task.setup:
            # The broker runs `setup`, and keeps its files out of the work, only in a worktree that it makes.
            order = order_with(workspace="worktree")
        # The worktree's history is in the clone, which a sandbox must not hide.
        clone = self._site.remote.root
        choices = tuple(choice._replace(needs=choice.needs._replace(original_root=clone)) for choice in order.choices)
        step = PlanStep(self._job.plan, self._job.name, True, await_briefing, nullcontext())
        return order._replace(choices=choices, step=step)
