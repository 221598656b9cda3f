"""What a caller does with a plan on Temporal."""

import os
import signal
import time
from collections.abc import Callable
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
from acp_broker.contract.model import Duration, Input, parse
from acp_broker.contract.plan import OnePlan, Plan, PlanRun
from acp_broker.contract.run import Delivery, Run
from acp_broker.contract.task import SteerMode
from acp_broker.interfaces.temporal.history import History
from acp_broker.interfaces.temporal.messages import Spec, Steering
from acp_broker.interfaces.temporal.packing import pack, redactor_here
from acp_broker.interfaces.temporal.remote import Remote, blocked, branch_of
from acp_broker.interfaces.temporal.workflow import PlanWorkflow
from acp_broker.runs import branches
from acp_broker.runs.branches import in_git
from acp_broker.runs.caller import caller_of_process
from acp_broker.runs.claim import Claims
from acp_broker.runs.workspace.merging import merge_into
from acp_broker.runs.workspace.repository import Repository, as_git_failure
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

    async def start(self, plan: Plan, remote_name: str, queue: str, heartbeat_timeout: str) -> PlanRun:
        remote = Remote(remote_name)
        spec = Spec(
            id=f"p{os.urandom(6).hex()[1:]}",
            heartbeat_timeout=parse(_Settings, {"heartbeat_timeout": heartbeat_timeout}).heartbeat_timeout,
            steps=pack(plan, remote.root, redactor_here(self._config)),
            snapshot=await branches.snapshot(remote.root),
            created_at=round(time.time(), 3),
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

    async def follow(self, plan_id: str, remote_name: str, report: Report, hear: Callable[[Run], None]) -> PlanRun:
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
        return await _collect(result, history.spec.snapshot, remote, report)

    def _handle(self, plan_id: str) -> WorkflowHandle[PlanWorkflow, None]:
        return self._client.get_workflow_handle_for(PlanWorkflow.run, parse(OnePlan, {"id": plan_id}).id)


async def _collect(result: PlanRun, snapshot: str, remote: Remote, report: Report) -> PlanRun:
    branch = branch_of(result.id)
    async with Claims().claim(remote.root, lambda: report(f"Waiting for another writer to {remote.root}")) as locks:
        tip = await in_git(remote.tip, result.id)
        if tip is None:
            report(f"Nothing to merge: {remote.name} has no branch {branch}. It is deleted once it has been merged")
            return result
        conflicts = await in_git(as_git_failure()(merge_into), Repository(remote.root), snapshot, tip, locks)
        if not conflicts:
            await in_git(remote.close, result.id)
            return result
    hint = "Nothing was changed. Settle those files and use `plan resume`, or merge the branch by hand."
    held_back = {name: run for name, run in result.runs.items() if run.workspace.merged}
    runs = {name: blocked(run, sorted(conflicts), "the checkout", hint) for name, run in held_back.items()}
    return PlanRun(id=result.id, runs=result.runs | runs)
