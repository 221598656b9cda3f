"""Each operation that a remote parent can call, declared once."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from acp_broker.broker.broker import Broker
from acp_broker.broker.handle import RunHandle
from acp_broker.contract import calls, plan
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.version import VERSION


class Operation(NamedTuple):
    summary: str
    params: type[BaseModel]
    result: type[BaseModel]


OPERATIONS = {
    "delegate": Operation("Run a task to its end.", Task, Run),
    "delegate_many": Operation("Run several tasks to their ends, as one batch.", calls.Batch, calls.Runs),
    "spawn": Operation("Start a task, or queue it, and return at once.", calls.SpawnParams, Run),
    "spawn_many": Operation("Start several tasks as one batch, and return at once.", calls.Batch, calls.Runs),
    "resume": Operation("Continue a final run in its own session and workspace.", calls.ResumeParams, Run),
    "run_plan": Operation("Run a graph of tasks.", plan.RunPlanParams, plan.PlanRun),
    "resume_plan": Operation("Carry on with a plan that was cut short.", plan.ResumePlanParams, plan.PlanRun),
    "plan_status": Operation("A plan's runs as they stand.", plan.OnePlan, plan.PlanRun),
    "cancel_plan": Operation("Stop a plan's runs.", plan.OnePlan, plan.PlanRun),
    "wait": Operation("Wait until all or any are final, or one has a question.", calls.WaitParams, calls.Runs),
    "status": Operation("A run as it stands.", calls.OneRun, Run),
    "steer": Operation("Add to a live run's goal.", calls.SteerParams, calls.Steered),
    "cancel": Operation("Stop a run and its descendants.", calls.OneRun, Run),
    "extend": Operation("Move a live run's deadline later.", calls.ExtendParams, Run),
    "answer": Operation("Answer a waiting run's question.", calls.AnswerParams, Run),
    "apply": Operation("Merge a final run's worktree into the checkout.", calls.ApplyParams, Run),
    "undo": Operation("Take back a final run's changes.", calls.OneRun, Run),
    "list": Operation("Runs, newest first.", calls.ListParams, calls.RunPage),
    "transcript": Operation("A page of a run's log, or of its whole answer.", calls.TranscriptParams, calls.TextPage),
    "diff": Operation("A page of a run's changes as a patch.", calls.DiffParams, calls.TextPage),
    "prune": Operation("Delete old transcripts, and worktrees that hold no work.", calls.PruneParams, calls.Pruned),
    "agents": Operation("The agents that a task can name.", calls.NoParams, calls.Agents),
}


async def perform(broker: Broker, name: str, params: dict[str, Any]) -> BaseModel:
    """Call the broker's method of this name, and give its result the shape that goes on the wire."""
    operation = OPERATIONS[name]
    given = parse(operation.params, params)
    result = await getattr(broker, name)(**{field: getattr(given, field) for field in given.model_fields_set})
    if isinstance(result, RunHandle):
        return await result.status()
    if isinstance(result, BaseModel):
        return result
    if isinstance(result, list):
        result = [await item.status() if isinstance(item, RunHandle) else item for item in result]
    (field,) = operation.result.model_fields
    return operation.result(**{field: result})


def handlers_for(broker: Broker) -> dict[str, Callable[[dict[str, Any]], Awaitable[Any]]]:
    return {**{name: partial(perform, broker, name) for name in OPERATIONS}, "rpc.discover": _discover}


async def _discover(_: dict[str, Any]) -> dict[str, Any]:
    """The OpenRPC document."""
    uses = [(operation.params, "validation") for operation in OPERATIONS.values()]
    uses += [(operation.result, "serialization") for operation in OPERATIONS.values()]
    references, top = models_json_schema(cast(Any, uses), ref_template="#/components/schemas/{model}")
    schemas = top["$defs"]

    def describe(name: str, operation: Operation) -> dict[str, Any]:
        params = schemas[references[operation.params, "validation"]["$ref"].rpartition("/")[2]]
        return {
            "name": name,
            "summary": operation.summary,
            "paramStructure": "by-name",
            "params": sorted(
                (
                    {"name": field, "required": field in params.get("required", ()), "schema": schema}
                    for field, schema in params["properties"].items()
                ),
                key=lambda param: not param["required"],
            ),
            "result": {"name": "result", "schema": references[operation.result, "serialization"]},
        }

    return {
        "openrpc": "1.3.2",
        "info": {"title": "acp-broker", "version": VERSION},
        "methods": [describe(*entry) for entry in OPERATIONS.items()],
        "components": {"schemas": schemas},
    }
