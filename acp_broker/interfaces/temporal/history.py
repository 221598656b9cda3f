"""A plan's runs, read from its workflow's history. That takes no worker, where a query would."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowExecutionStatus, WorkflowHandle
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.service import RPCError, RPCStatusCode

from acp_broker.contract.errors import UnknownRun
from acp_broker.contract.plan import PlanRun
from acp_broker.contract.run import Run
from acp_broker.interfaces.temporal.messages import Began, Spec, ended
from acp_broker.interfaces.temporal.workflow import ENDED, PLAN, RUN_TASK
from acp_broker.runs import outcome
from acp_broker.support.text import one_line

T = TypeVar("T")

_TERMINATED = outcome.CANCELLED._replace(message="The plan's workflow ended before this task did.")


class History:
    spec: Spec

    def __init__(self, handle: WorkflowHandle[Any, None], hear: Callable[[Run], None] = lambda _: None) -> None:
        self.runs: dict[str, Run] = {}
        self._handle = handle
        self._hear = hear
        self._scheduled: set[int] = set()

    async def read(self, *, to_end: bool) -> PlanRun:
        """The plan as it stands, or once it is over."""
        try:
            description = await self._handle.describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            description = None
        if description is None or description.workflow_type != PLAN:
            raise UnknownRun(f"id: Temporal has no plan with the whole id {one_line(self._handle.id, 40)!r}")
        async for event in self._handle.fetch_history_events(wait_new_event=to_end):
            self._take(event)
        if to_end or description.status != WorkflowExecutionStatus.RUNNING:
            self.runs |= {name: ended(run, _TERMINATED) for name, run in self.runs.items() if not run.is_final}
        for pending in description.raw_description.pending_activities:
            if pending.activity_type.name == RUN_TASK and pending.heartbeat_details.payloads:
                run = _decode(pending.heartbeat_details.payloads, Run)
                if run.id == self.runs[str(run.plan_task)].id:  # else they are still those of an attempt that was lost
                    self._update(run)
        return PlanRun(id=self.spec.id, runs=self.runs)

    def _take(self, event: HistoryEvent) -> None:
        match event.WhichOneof("attributes"):
            case "workflow_execution_started_event_attributes":
                self.spec = _decode(event.workflow_execution_started_event_attributes.input.payloads, Spec)
                self.runs = {name: job.unstarted() for name, job in self.spec.jobs().items()}
            case "workflow_execution_signaled_event_attributes":
                began = _decode(event.workflow_execution_signaled_event_attributes.input.payloads, Began)
                self._update(self.runs[began.name].model_copy(update={"id": began.run_id, "status": "running"}))
            case "activity_task_scheduled_event_attributes":
                if event.activity_task_scheduled_event_attributes.activity_type.name == RUN_TASK:
                    self._scheduled.add(event.event_id)
            case "activity_task_completed_event_attributes":
                completed = event.activity_task_completed_event_attributes
                if completed.scheduled_event_id in self._scheduled:
                    self._update(_decode(completed.result.payloads, Run))
            case "workflow_properties_modified_event_attributes":
                memo = event.workflow_properties_modified_event_attributes.upserted_memo
                self._update(_decode([memo.fields[ENDED]], Run))

    def _update(self, run: Run) -> None:
        name = str(run.plan_task)
        if run.is_final or not self.runs[name].is_final:
            self.runs[name] = run
            self._hear(run)


def _decode(payloads: Sequence[Payload], kind: type[T]) -> T:
    value: T = pydantic_data_converter.payload_converter.from_payloads(payloads, [kind])[0]
    return value
