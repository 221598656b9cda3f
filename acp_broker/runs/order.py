"""An order is a task with everything settled: its agent, its folder and the defaults that apply."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.agents.catalog import Agent, find_agent
from acp_broker.agents.recipe import Needs
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.task import Task, TaskSettings
from acp_broker.runs.access import Rights, check_pattern
from acp_broker.runs.workspace.measure import checkout_root


class Order(NamedTuple):
    task: Task
    agent: Agent
    workspace: Path
    checkout: Path | None

    @property
    def needs(self) -> Needs:
        return Needs(self.task.access, self.workspace, self.checkout or self.workspace)

    @property
    def rights(self) -> Rights:
        return Rights(self.task.access, self.workspace, tuple(self.task.allow_commands))


def make_order(config: Config, task: Task) -> Order:
    """Raises InvalidInput for all that can be known to be wrong before anything starts."""
    agent = find_agent(config, task.agent)
    workspace = _folder(task.cwd)
    inherited = {**_settings(config.defaults), **_settings(agent.profile)}
    task = task.model_copy(update={**inherited, **_settings(task), "agent": agent.name, "cwd": str(workspace)})
    for pattern in task.allow_commands:
        try:
            check_pattern(pattern)
        except ValueError as error:
            raise InvalidInput(f"allow_commands: {error}") from None
    return Order(task, agent, workspace, checkout_root(workspace))


def _settings(layer: TaskSettings | None) -> dict[str, Any]:
    if layer is None:
        return {}
    return {name: getattr(layer, name) for name in layer.model_fields_set & TaskSettings.model_fields.keys()}


def _folder(given: str | None) -> Path:
    try:
        folder = Path(os.path.realpath(os.path.expanduser(given or "."), strict=True))
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        str(folder).encode()
    except OSError as error:
        raise InvalidInput(
            f"cwd: {given or 'the current folder'}: {error.strerror}. Name a folder that exists"
        ) from None
    except UnicodeEncodeError:
        raise InvalidInput("cwd: its path is not UTF-8, so no agent can be told of it") from None
    return folder
