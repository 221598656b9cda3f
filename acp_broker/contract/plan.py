"""A plan is a graph of tasks."""

import json
import os
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from acp_broker.contract.config import read_toml
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.model import Input, Name, parse
from acp_broker.contract.run import Result, Run
from acp_broker.contract.task import Task
from acp_broker.support.text import some, suggestion


class PlanTask(Task):
    after: list[Name] = Field(default=[], description="Tasks that must complete first.")
    tolerate_failures: bool = Field(default=False, description="Start even if some of those do not complete.")

    @property
    def task(self) -> Task:
        return Task(**self.model_dump(exclude_unset=True, exclude={"after", "tolerate_failures"}))


class Plan(Input):
    tasks: dict[Name, PlanTask] = Field(min_length=1, description="Tasks by name.")

    @model_validator(mode="after")
    def _is_a_graph_without_cycles(self) -> Self:
        for name, task in self.tasks.items():
            if unknown := next((each for each in task.after if each not in self.tasks), None):
                raise ValueError(f"tasks.{name}.after: there is no task {unknown!r}, {suggestion(unknown, self.tasks)}")
        keys = Counter(task.key for task in self.tasks.values() if task.key)
        if repeated := next((key for key, count in keys.items() if count > 1), None):
            raise ValueError(f"several tasks have the key {repeated!r}")
        try:
            TopologicalSorter({name: task.after for name, task in self.tasks.items()}).prepare()
        except CycleError as cycle:
            raise ValueError(f"tasks wait for each other in a cycle: {some(cycle.args[1])}") from None
        return self


class RunPlanParams(Plan):
    wait: bool = Field(default=True, description="Return when all is final, rather than at once.")
    detach: bool = False


class OnePlan(Input):
    id: Name = Field(description="The plan's id, or a unique prefix of it.")


class ResumePlanParams(OnePlan):
    retry_failed: bool = Field(default=False, description="Also run again what failed, timed out or was blocked.")
    wait: bool = True
    detach: bool = False


class PlanRun(Result):
    id: str
    runs: dict[str, Run]
    """The latest run of each task."""

    @property
    def exit_code(self) -> int:
        codes = {run.exit_code for run in self.runs.values()}
        return 130 if 130 in codes else int(codes != {0})


def load_plan(path: str | os.PathLike[str]) -> Plan:
    file = Path(path)
    return parse(Plan, _read_json(file) if file.suffix.lower() == ".json" else read_toml(file), source=str(file))


def _read_json(file: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table:
                raise ValueError(f"the key {key!r} is there twice")
            table[key] = value
        return table

    try:
        return json.loads(file.read_bytes(), object_pairs_hook=without_repeats)
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{file}: not valid JSON: {error}") from None
