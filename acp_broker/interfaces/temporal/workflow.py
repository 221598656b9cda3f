"""A plan as a workflow. Temporal replays this code, so it does no I/O and uses asyncio alone."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

from acp_broker.contract.run import Delivery, Run
from acp_broker.interfaces.temporal.messages import MAX_STEERS, Began, Briefing, Spec, Steering
from acp_broker.plans.schedule import await_turn
from acp_broker.runs import outcome
from acp_broker.runs.outcome import Ending
from acp_broker.support.text import clip

PLAN, RUN_TASK, STEER_RUN = "acp-broker-plan", "run_task", "steer_run"
ENDED = "ended"
"""The memo by which a result that no activity returned gets into the history."""
MAX_ATTEMPTS = 5
# A worker starts to stop its tree no later than the heartbeat times out, and stopping takes 2 s at most.
_TIME_TO_STOP = timedelta(seconds=5)
_NO_DEADLINE = timedelta(days=365)  # the worker's broker keeps the task's own
_MESSAGE_CHARS = 1000


@workflow.defn(name=PLAN, sandboxed=False)
class PlanWorkflow:
    @workflow.init
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._jobs = spec.jobs()
        self._runs: dict[str, Run] = {}
        self._has_ended = {name: asyncio.Event() for name in spec.steps}
        self._backgrounds: dict[str, str] = {}
        self._attempts: dict[str, Began] = {}
        self._steers: dict[str, list[Steering]] = defaultdict(list)
        self._opening_steers: dict[str, list[str]] = {}
        self._unheard: dict[str, list[Steering]] = defaultdict(list)

    @workflow.run
    async def run(self, spec: Spec) -> None:
        try:
            # Cancelling this cancels every task, and waits for them.
            await asyncio.gather(*map(self._see_through, spec.steps))
        finally:
            await workflow.wait_condition(workflow.all_handlers_finished)

    @workflow.signal
    def began(self, began: Began) -> None:
        if began.attempt >= self._attempts.get(began.name, began).attempt:
            self._attempts[began.name] = began
            self._opening_steers[began.name] = [steering.text for steering in self._steers[began.name]]
            self._unheard[began.name].clear()

    @workflow.query
    def briefing(self, name: str) -> Briefing:
        """A query, since the history would otherwise hold each result once more for every task after it."""
        return Briefing(background=self._backgrounds[name], steers=self._opening_steers[name])

    @workflow.update
    async def steer(self, steering: Steering) -> Delivery:
        name = steering.name
        if name in self._runs:
            return "undelivered"
        if len(self._steers[name]) >= MAX_STEERS:
            raise ApplicationError(f"A task on Temporal takes at most {MAX_STEERS} steers")
        self._steers[name].append(steering)
        if began := self._attempts.get(name):
            with suppress(ActivityError):  # its worker is gone
                delivery: Delivery = await workflow.execute_activity(
                    STEER_RUN,
                    args=[began.run_id, steering],
                    task_queue=began.queue,
                    schedule_to_start_timeout=timedelta(seconds=10),
                    start_to_close_timeout=timedelta(seconds=60),
                    retry_policy=RetryPolicy(maximum_attempts=1),
                )
                return delivery
        if name in self._runs:
            return "undelivered"
        if self._attempts.get(name) is began:
            self._unheard[name].append(steering)
        return "queued"

    async def _see_through(self, name: str) -> None:
        try:
            result = await self._run_in_turn(name)
        except (asyncio.CancelledError, ActivityError) as error:
            result = outcome.CANCELLED if is_cancelled_exception(error) else _given_up(error.__cause__)
        run = self._jobs[name].unstarted(result) if isinstance(result, Ending) else result
        if unheard := self._unheard[name]:
            run = run.model_copy(update={"steers": [*run.steers, *map(Steering.as_steer, unheard)]})
        if run is not result:
            workflow.upsert_memo({ENDED: run})
        self._runs[name] = run
        self._has_ended[name].set()

    async def _run_in_turn(self, name: str) -> Run | Ending:
        step = self._spec.steps[name]
        verdict = await await_turn(step.after, step.tolerate_failures, self._result_of)
        if isinstance(verdict, Ending):
            return verdict
        self._backgrounds[name] = verdict
        run: Run = await workflow.execute_activity(
            RUN_TASK,
            self._jobs[name],
            result_type=Run,
            activity_id=f"task-{self._jobs[name].slug}",
            start_to_close_timeout=_NO_DEADLINE,
            heartbeat_timeout=timedelta(seconds=self._spec.heartbeat_timeout),
            retry_policy=RetryPolicy(_TIME_TO_STOP, backoff_coefficient=1, maximum_attempts=MAX_ATTEMPTS),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return run

    async def _result_of(self, name: str) -> Run:
        await self._has_ended[name].wait()
        return self._runs[name]


def _given_up(cause: BaseException | None) -> Ending:
    if workflow.cancellation_reason() is not None:
        return outcome.CANCELLED
    message = f"No worker saw it through in {MAX_ATTEMPTS} attempts. The last: {clip(str(cause), _MESSAGE_CHARS)}"
    return outcome.failure("crash", message, "Look at what the workers printed.")
