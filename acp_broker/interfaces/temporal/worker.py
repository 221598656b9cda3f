"""A Temporal worker around a broker."""

import asyncio
import os
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import timedelta

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from acp_broker.agents.failure import AgentFailure
from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.folders import state_folder
from acp_broker.contract.run import Run
from acp_broker.interfaces.lifetime import stopping_on_signals
from acp_broker.interfaces.temporal.attempt import Abandoned, Attempt, Site
from acp_broker.interfaces.temporal.connection import connected
from acp_broker.interfaces.temporal.messages import Job, Steering
from acp_broker.interfaces.temporal.packing import redactor_here
from acp_broker.interfaces.temporal.remote import Overtaken, Remote
from acp_broker.interfaces.temporal.stages import Stages
from acp_broker.interfaces.temporal.workflow import RUN_TASK, STEER_RUN, PlanWorkflow
from acp_broker.runs.record.store import Store
from acp_broker.support.concurrency import background

# How long a plan waits for the worker that last ran its workflow, which may be dead, before another takes over.
_STICKY_TIMEOUT = timedelta(seconds=1)
_SHUTDOWN_PATIENCE = 10


async def serve(broker: Broker, address: str, remote_name: str, queue: str, report: Callable[[str], None]) -> None:
    """Until a signal comes. The tasks in hand are then stopped, and go to other workers."""
    remote = Remote(remote_name)
    remote.check_can_merge()
    with closing(Store(state_folder())) as store:
        stages = Stages(store, broker.config)
        stages.hand_over_after_crash()
        async with connected(address) as client:
            site = Site(broker, client, remote, stages, f"{queue}-{os.urandom(6).hex()}")
            own, shared = _workers(site, queue, report)
            signals = stopping_on_signals(broker, lambda: False, ctrl_c_cancels=False)
            async with signals as stopped, background() as tasks, own, shared:
                report(f"Waiting for tasks on the queue {queue}")
                await stopped.event.wait()
                tasks.start_soon(_leave_regardless, broker)


async def _leave_regardless(broker: Broker) -> None:
    """The SDK's shutdown cannot be cancelled, and waits for a server that may be out of reach."""
    await broker.idle()
    await anyio.sleep(_SHUTDOWN_PATIENCE)
    os._exit(1)


def _workers(site: Site, queue: str, report: Callable[[str], None]) -> tuple[Worker, Worker]:
    broker, client = site.broker, site.client

    @activity.defn(name=RUN_TASK)
    async def run_task(job: Job) -> Run:
        # The SDK's cancellation would break through the shields around stopping a tree. The lease hears of it too.
        attempt = asyncio.create_task(Attempt(site, job).make())
        while not attempt.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([attempt])
        try:
            return attempt.result()
        except (Abandoned, Overtaken, AgentFailure, BrokerError) as error:
            why = error.message if isinstance(error, AgentFailure) else str(error)
            report(f"Gave up on {job.name} of plan {job.plan}: {why}")
        raise ApplicationError(redactor_here(broker.config).text(why), category=ApplicationErrorCategory.BENIGN)

    @activity.defn(name=STEER_RUN)
    async def steer_run(run_id: str, steering: Steering) -> str:
        return await broker.steer(run_id, steering.text, steering.mode)

    shared = Worker(
        client,
        task_queue=queue,
        workflows=[PlanWorkflow],
        activities=[run_task],
        max_concurrent_activities=broker.config.limits.max_concurrent,
        sticky_queue_schedule_to_start_timeout=_STICKY_TIMEOUT,
        # The server hands work to the open polls of a worker that is cut off, and each costs a timeout.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        # A fan-out would otherwise all go to whichever worker ran the workflow.
        disable_eager_activity_execution=True,
    )
    return Worker(client, task_queue=site.queue, activities=[steer_run]), shared
