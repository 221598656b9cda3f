"""Each operation that a remote parent can call, declared once."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from acp_broker.broker.broker import Broker
from acp_broker.contract import calls
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task


class Operation(NamedTuple):
    summary: str
    params: type[BaseModel]
    result: type[BaseModel]


OPERATIONS = {
    "delegate": Operation("Run a task to its end.", Task, Run),
    "delegate_many": Operation("Run several tasks to their ends.", calls.Batch, calls.Runs),
    "spawn": Operation("Start a task, or queue it, and return at once.", Task, Run),
    "wait": Operation("Wait for all or any of some runs.", calls.WaitParams, calls.Runs),
    "status": Operation("A run as it stands.", calls.OneRun, Run),
    "steer": Operation("Add to a live run's goal.", calls.SteerParams, calls.Steered),
    "cancel": Operation("Stop a run.", calls.OneRun, Run),
    "list": Operation("Runs, newest first.", calls.ListParams, calls.RunPage),
    "transcript": Operation("A page of a run's log, or of its whole answer.", calls.TranscriptParams, calls.TextPage),
    "agents": Operation("The agents that a task can name.", calls.NoParams, calls.Agents),
}


async def perform(broker: Broker, name: str, params: dict[str, Any]) -> BaseModel:
    """Call the broker's method of this name, and give its result the shape that goes on the wire."""
    operation = OPERATIONS[name]
    given = parse(operation.params, params)
    result = await getattr(broker, name)(**{field: getattr(given, field) for field in given.model_fields_set})
    if name == "spawn":
        return await broker.status(result.id)
    if isinstance(result, BaseModel):
        return result
    (field,) = operation.result.model_fields
    return operation.result(**{field: result})


def handlers_for(broker: Broker) -> dict[str, Callable[[dict[str, Any]], Awaitable[BaseModel]]]:
    return {name: partial(perform, broker, name) for name in OPERATIONS}
