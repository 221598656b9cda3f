"""Making a plan fit to leave this machine. What cannot work elsewhere is refused before anything starts."""

import os
from pathlib import Path

from pydantic_core import from_json, to_json

from acp_broker.agents.catalog import agent_names
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.plan import Plan, PlanTask
from acp_broker.interfaces.temporal.messages import MAX_PLAN_BYTES, MAX_TASKS, Step
from acp_broker.runs.record.recall import redactor_now
from acp_broker.runs.record.redaction import Redactor


def redactor_here(config: Config) -> Redactor:
    """Temporal's history keeps all that it is sent, and which agent a task gets is up to a worker."""
    return redactor_now(config, agent_names(config))


def pack(plan: Plan, root: Path, redactor: Redactor) -> dict[str, Step]:
    if len(plan.tasks) > MAX_TASKS:
        raise InvalidInput(f"tasks: a plan on Temporal has at most {MAX_TASKS:,}, and this has {len(plan.tasks):,}")
    awaited = {name for task in plan.tasks.values() for name in task.after}
    steps = {}
    for name, task in plan.tasks.items():
        try:
            steps[name] = _step(task, root, redactor, is_awaited=name in awaited)
        except InvalidInput as error:
            raise InvalidInput(f"tasks.{name}.{error}") from None
    if (size := len(to_json(steps))) > MAX_PLAN_BYTES:
        raise InvalidInput(
            f"tasks: a plan on Temporal has at most {MAX_PLAN_BYTES:,} bytes, and this has {size:,}. "
            "Put long texts in the checkout, and name them in `files`"
        )
    return steps


def _step(task: PlanTask, root: Path, redactor: Redactor, *, is_awaited: bool) -> Step:
    if task.key:
        raise InvalidInput("key: workers share no record of keys, so a plan on Temporal cannot have one")
    if task.base:
        raise InvalidInput("base: workers start from the plan's own branch, so a plan on Temporal cannot have one")
    if is_awaited and task.workspace == "worktree" and task.access != "read":
        raise InvalidInput("workspace: the tasks after it need its changes, so use `auto`")
    for field, command in (("setup", task.setup), ("verify", task.verify)):
        if command and redactor.whole(command) != command:
            raise InvalidInput(f"{field}: it holds a secret, which Temporal would keep. Use a variable of the workers")
    folder = _inside(root, Path.cwd(), task.cwd or ".", "cwd")
    # For good: a worker that put secrets back would hand its own to whoever guessed their marks.
    fields = from_json(redactor.json(task.task.model_dump_json(exclude_unset=True).encode()))
    fields["cwd"] = os.path.relpath(folder, root)
    if task.files:
        fields["files"] = [os.path.relpath(_inside(root, folder, name, "files"), folder) for name in task.files]
    return Step(task=fields, after=task.after, tolerate_failures=task.tolerate_failures)


def _inside(root: Path, folder: Path, given: str, field: str) -> Path:
    path = Path(os.path.realpath(folder / os.path.expanduser(given)))
    if not path.is_relative_to(root):
        raise InvalidInput(f"{field}: {given} is outside {root}, and workers get only that checkout")
    if not path.exists():
        raise InvalidInput(f"{field}: there is no {given}")
    return path
