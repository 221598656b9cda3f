"""What a caller does with a plan on Temporal."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import anyio
from pydantic import Field
from temporalio.client import (
    Client,
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)

from acp_broker.contract.config import Config
from acp_broker.contract.errors import Refused
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import Duration, Input, parse
from acp_broker.contract.plan import OnePlan, Plan, PlanRun
from acp_broker.contract.run import Delivery, Run
from acp_broker.contract.task import SteerMode
from acp_broker.interfaces.temporal.history import History
from acp_broker.interfaces.temporal.messages import Spec, Steering, ended
from acp_broker.interfaces.temporal.packing import pack, redactor_here
from acp_broker.interfaces.temporal.remote import Remote, blocked, branch_of
from acp_broker.interfaces.temporal.snapshot import snapshot, unpublished
from acp_broker.interfaces.temporal.workflow import PlanWorkflow
from acp_broker.runs import landing
from acp_broker.runs.caller import caller_of_process
from acp_broker.runs.claim import Claims
from acp_broker.runs.outcome import Ending
from acp_broker.runs.workspace.commits import changes_between
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import branch_of as checked_out_in
from acp_broker.runs.worktrees import in_git
from acp_broker.support.concurrency import background

_STEER_PATIENCE = 90

Report = Callable[[str], None]


class _Settings(Input):
    heartbeat_timeout: Annotated[Duration, Field(ge=1, le=86400)]


class Plans:
    def __init__(self, client: Client, config: Config) -> None:
        if caller_of_process(os.getpid()).depth:
            raise Refused("--temporal: an agent may not use it, since workers would not keep to the agent's rights")
        self._client = client
        self._config = config

    async def start(
        self, plan: Plan, remote_name: str, queue: str, heartbeat_timeout: str, *, may_push: bool
    ) -> PlanRun:
        remote = Remote(remote_name)
        spec = Spec(
            id=f"p{os.urandom(6).hex()[1:]}",
            heartbeat_timeout=parse(_Settings, {"heartbeat_timeout": heartbeat_timeout}).heartbeat_timeout,
            steps=pack(plan, remote.root, redactor_here(self._config)),
            remote=await in_git(remote.identity),
            branch=checked_out_in(remote.root),
            snapshot=await in_git(snapshot, remote.root),
            created_at=round(time.time(), 3),
        )
        if not may_push and (
            what := await in_git(unpublished, remote.root, spec.snapshot, await in_git(remote.published))
        ):
            raise Refused(
                f"--temporal: workers get the checkout through {remote.name}, and this would push {what}. "
                "If all who can read that remote may see them, add --push-unpublished"
            )
        await in_git(remote.open, spec.id, spec.snapshot)
        await self._client.start_workflow(PlanWorkflow.run, spec, id=spec.id, task_queue=queue)
        return await self.plan_status(spec.id)

    async def plan_status(self, plan_id: str) -> PlanRun:
        return await History(self._handle(plan_id)).read(to_end=False)

    async def steer(self, plan_id: str, name: str, text: str, mode: SteerMode) -> Delivery:
        steering = Steering(name=name, text=redactor_here(self._config).whole(text), mode=mode)
        try:
            with anyio.fail_after(_STEER_PATIENCE):
                delivery: Delivery = await self._handle(plan_id).execute_update(PlanWorkflow.steer, steering)
        except WorkflowUpdateFailedError as error:
            raise Refused(str(error.cause)) from None
        except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
            raise Refused("No worker answered. The steer may still arrive if one comes") from None
        return delivery

    async def cancel_plan(self, plan_id: str) -> PlanRun:
        """Returns once the workers have stopped its runs."""
        if not all(run.is_final for run in (await self.plan_status(plan_id)).runs.values()):
            await self._handle(plan_id).cancel()
        return await History(self._handle(plan_id)).read(to_end=True)

    async def follow(
        self, plan_id: str, remote_name: str, report: Report, hear: Callable[[Run], None], *, is_unasked: bool
    ) -> PlanRun:
        """Wait for the plan's end, and merge its changes into the checkout."""
        remote, history = Remote(remote_name), History(self._handle(plan_id), hear)
        with anyio.open_signal_receiver(signal.SIGINT) as interrupts:

            async def cancel_on_ctrl_c() -> None:
                await anext(interrupts)
                report("Cancelling the plan. Ctrl-C again leaves without waiting for the workers")
                await self._handle(plan_id).cancel()
                await anext(interrupts)
                raise Refused(f"Left plan {plan_id}, whose workers have yet to stop it")

            async with background() as tasks:
                tasks.start_soon(cancel_on_ctrl_c)
                result = await history.read(to_end=True)
        return await _collect(result, history.spec, remote, report, is_unasked=is_unasked)

    def _handle(self, plan_id: str) -> WorkflowHandle[PlanWorkflow, None]:
        return self._client.get_workflow_handle_for(PlanWorkflow.run, parse(OnePlan, {"id": plan_id}).id)


async def _collect(result: PlanRun, spec: Spec, remote: Remote, report: Report, *, is_unasked: bool) -> PlanRun:
    branch = branch_of(result.id)
    async with Claims().claim(remote.root, lambda: report(f"Waiting for another writer to {remote.root}")) as locks:
        tip = await in_git(remote.tip, result.id)
        if tip is None and spec.remote not in (None, await in_git(remote.identity)):
            raise Refused(f"--remote: {remote.name} is not the one that the plan was started with. Its work is there")
        if tip is None:
            report(f"Nothing to merge: {remote.name} has no branch {branch}. It is deleted once it has been merged")
            return result
        merged = {name: run for name, run in result.runs.items() if run.workspace.merged}
        try:
            landing.check_branch(remote.root, spec.branch if is_unasked else None)
            conflicts = await in_git(_merge, remote.root, spec, tip, locks, is_unasked)
        except landing.HeldBack as cause:
            hint = f"Nothing was changed. If the remote's branch {branch} is what you want, use `plan resume`."
            ending = Ending("blocked", "conflict", str(cause), hint)
            unmerged = {name: run.workspace.model_copy(update={"merged": False}) for name, run in merged.items()}
            runs = {
                name: ended(merged[name], ending).model_copy(update={"workspace": unmerged[name]}) for name in merged
            }
            return PlanRun(id=result.id, runs=result.runs | runs)
        if not conflicts:
            await in_git(remote.close, result.id)
            return result
    hint = "Nothing was changed. Settle those files and use `plan resume`, or merge the branch by hand."
    runs = {name: blocked(run, conflicts, "the checkout", hint) for name, run in merged.items()}
    return PlanRun(id=result.id, runs=result.runs | runs)


def _merge(root: Path, spec: Spec, tip: str, locks: list[int], is_unasked: bool) -> list[str]:
    with TemporaryDirectory(prefix="acp-broker-") as scratch:
        found = changes_between(Repository(root), spec.snapshot, tip, Path(scratch))
        return landing.merge(
            root, found._replace(started_ns=int(spec.created_at * 1e9)), locks, state_folder(), is_unasked
        )
