"""One attempt at a task on a worker: claim it, run it in a worktree of its own, and publish the result."""

from contextlib import nullcontext, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import anyio
import anyio.from_thread
import anyio.lowlevel
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.run import Check, Run
from acp_broker.contract.task import Task
from acp_broker.interfaces.temporal.lease import Lease
from acp_broker.interfaces.temporal.messages import MIN_RUN_BYTES, Began, Briefing, Job, fitted
from acp_broker.interfaces.temporal.packing import redactor_here
from acp_broker.interfaces.temporal.remote import Claim, Remote
from acp_broker.interfaces.temporal.stages import Stages
from acp_broker.interfaces.temporal.task_work import TaskWork
from acp_broker.interfaces.temporal.workflow import PlanWorkflow
from acp_broker.runs import changes, outcome
from acp_broker.runs.checks.trial import trial
from acp_broker.runs.landing import after_merge
from acp_broker.runs.order import Order, PlanStep, make_order
from acp_broker.runs.workspace.copies import Copy
from acp_broker.runs.workspace.places import prefix_in
from acp_broker.runs.worktrees import Worktree, in_git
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
        stage = stages.of_attempt(job, self._number, remote.root)
        copy, is_published = await stages.at(stage, claim.base), False
        scratch = TemporaryDirectory(prefix="acp-broker-")
        own = TaskWork(copy, remote, job.plan, claim.base, scratch.name)
        try:
            run = await self._run_in(stage, own)
            if run.status == "interrupted":
                raise Abandoned("The worker stopped")
            if run.workspace.branch:
                run = await broker.apply(run.id, verify=False)
            work = run.workspace.branch
            if not run.workspace.conflicts:
                work, conflicts = await in_git(own.commit, job.name)
                run = after_merge(run, conflicts) if conflicts else run
            if own.base != claim.base:
                run, claim = await self._without_others_work(run, copy), claim._replace(base=own.base)
            await anyio.lowlevel.checkpoint()  # where a lost lease ends the attempt
            has_passed = any(check.name == "verify" and check.passed for check in run.checks)
            check = partial(self._verify_from_thread, run, stage) if has_passed else None
            run = await in_git(remote.publish, job, claim, fitted(run, job.max_run_bytes), work, check)
            is_published = True
            return run
        finally:
            stage, found = stage._replace(last_user=self._run_id or ""), await in_git(copy.look, "")
            if self._run_id and found.changes.files and not is_published:
                stages.hand_to_its_run(stage)
                await stages.keep(stage, copy, found, stages.store.get(self._run_id))
            else:
                await stages.remove(stage, copy, found)
            scratch.cleanup()

    async def _without_others_work(self, run: Run, copy: Copy) -> Run:
        """It worked in place in its copy, so it was measured with all that came in there."""
        found = (await in_git(copy.look, prefix_in(copy.path, Path(run.workspace.path)))).changes
        fields = await in_git(changes.conclude, found, run, redactor_here(self._site.broker.config), copy.folder)
        self._site.stages.store.amend(run := run.model_copy(update=fields))
        return run

    def _verify_from_thread(self, run: Run, stage: Worktree, commit: str) -> Check:
        return anyio.from_thread.run(self._verify_at, run, stage, commit)

    async def _verify_at(self, run: Run, stage: Worktree, commit: str) -> Check:
        """In a copy of its own, so that the attempt's stays as the agent left it."""
        async with trial(stage.root, stage.path.name, self._site.broker.config, self._site.stages.store) as merged:
            await in_git(merged.copy.check_out, commit, False)
            return await merged.verify(run, self._order(merged.copy.path))

    async def _run_in(self, stage: Worktree, own: TaskWork) -> Run:
        broker = self._site.broker
        try:
            order = self._order(stage.path)
        except (InvalidInput, Refused) as error:
            hint = "Change the task, or the worker's config, --access or --allow-command."
            return self._job.unstarted(outcome.failure("launch", f"The worker refused it: {error}", hint))
        if order.step and order.is_writer and "worktree" not in (order.task.workspace, self._job.task.get("workspace")):
            order = order._replace(step=order.step._replace(catch_up=partial(in_git, own.catch_up)))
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
            self._site.stages.record(stage._replace(last_user=handle.id))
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
        step = PlanStep(self._job.plan, self._job.name, True, await_briefing, nullcontext())
        return order._replace(step=step)
