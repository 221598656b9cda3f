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
from acp_broker.interfaces.temporal.collecting import collect
from acp_broker.interfaces.temporal.history import History
from acp_broker.interfaces.temporal.messages import Spec, Steering
from acp_broker.interfaces.temporal.packing import pack, redactor_here
from acp_broker.interfaces.temporal.remote import Remote
from acp_broker.interfaces.temporal.snapshot import snapshot, unpublished
from acp_broker.interfaces.temporal.workflow import PlanWorkflow
from acp_broker.runs.caller import caller_of_process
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
        return await collect(result, history.spec, remote, self._config, report, is_unasked=is_unasked)

    def _handle(self, plan_id: str) -> WorkflowHandle[PlanWorkflow, None]:
        return self._client.get_workflow_handle_for(PlanWorkflow.run, parse(OnePlan, {"id": plan_id}).id)
