"""An order is a task with everything settled: its agent, its folder and the defaults that apply."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.agents.attachments import Attachment, read_attachments
from acp_broker.agents.catalog import Agent, find_agent
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.fit import fit
from acp_broker.agents.needs import Needs
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.task import Task, TaskSettings
from acp_broker.runs.access import Rights, check_pattern
from acp_broker.runs.workspace.measure import checkout_root
from acp_broker.support.text import suggestion


class Choice(NamedTuple):
    agent: Agent
    needs: Needs


class Order(NamedTuple):
    task: Task
    choices: tuple[Choice, ...]
    """The task's agent, then its fallbacks."""
    workspace: Path
    checkout: Path | None
    attachments: tuple[Attachment, ...]

    @property
    def rights(self) -> Rights:
        task = self.task
        return Rights(task.access, self.workspace, tuple(task.allow_commands), tuple(task.mcp_servers))


def make_order(config: Config, home: Path, task: Task) -> Order:
    """Raises InvalidInput for all that can be known to be wrong before anything starts."""
    agent = find_agent(config, task.agent)
    workspace = _folder(task.cwd)
    checkout = checkout_root(workspace)
    inherited = {**_settings(config.defaults), **_settings(agent.profile)}
    task = task.model_copy(update={**inherited, **_settings(task), "agent": agent.name, "cwd": str(workspace)})
    for pattern in task.allow_commands:
        try:
            check_pattern(pattern)
        except ValueError as error:
            raise InvalidInput(f"allow_commands: {error}") from None
    if unknown := next((name for name in task.mcp_servers if name not in config.mcp_servers), None):
        raise InvalidInput(
            f"mcp_servers: the config has no server {unknown!r}, {suggestion(unknown, config.mcp_servers)}"
        )
    needs = Needs(
        task.access,
        workspace,
        checkout or workspace,
        home,
        is_trusted=config.trusts(checkout or workspace),
        model=task.model,
        effort=task.effort,
        mcp_servers={name: config.mcp_servers[name] for name in task.mcp_servers},
        max_cost_usd=task.max_cost_usd,
    )
    choices = [Choice(agent, needs)]
    for other in (find_agent(config, name, "fallback") for name in task.fallback if name != agent.name):
        # One vendor's model names mean nothing to another's agent.
        choices.append(Choice(other, needs._replace(model=other.profile.model, effort=other.profile.effort)))
    for choice in choices:
        try:
            fit(*choice, {})
        except AgentFailure as failure:
            raise InvalidInput(f"{failure.message} {failure.hint}") from None
    return Order(task, tuple(choices), workspace, checkout, read_attachments(task.files, workspace))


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
