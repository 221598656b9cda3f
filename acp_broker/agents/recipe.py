"""Turning an agent and a run's needs into the exact way to start it."""

import json
import os
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.agents.adapter import Setup, merge
from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import inheritable
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.launch import Kept, Launch
from acp_broker.agents.programs import find_node, find_program, needs_node
from acp_broker.contract.folders import cache_folder
from acp_broker.contract.task import Access

_PLACEHOLDER = r"\{\{(\w+)\}\}"
_EACH_FOLDER = "{{folders}}"


class Needs(NamedTuple):
    access: Access
    workspace: Path
    root: Path
    """The top of the checkout that holds the workspace, or the workspace itself."""

    @property
    def folders(self) -> list[Path]:
        """From the root down to the workspace."""
        return [
            folder for folder in (*self.workspace.parents[::-1], self.workspace) if folder.is_relative_to(self.root)
        ]


class Started(NamedTuple):
    """An agent's process, to which nothing has been said yet."""

    agent: Agent
    needs: Needs
    setup: Setup
    kept: Kept


def start_agent(agent: Agent, needs: Needs, keeper: Kept | None = None) -> Started:
    kept = keeper or Kept()
    try:
        setup, launch = _prepare(agent, needs, kept.marker)
        kept.start(launch)
    except BaseException:
        kept.release()
        raise
    return Started(agent, needs, setup, kept)


def _prepare(agent: Agent, needs: Needs, marker: str) -> tuple[Setup, Launch]:
    adapter, profile = agent.adapter, agent.profile
    program, node = _locate(agent)
    switched_on = [names for switch, names in adapter.credentials_if.items() if switch in {*os.environ, *profile.env}]
    passed = chain(adapter.credentials, profile.pass_env, *switched_on)
    env = inheritable(os.environ, passed, adapter.config_files) | profile.env
    setup = adapter.setup_for({needs.access, *(f"${name}" for name, value in env.items() if value)})
    private = None
    if adapter.setup:
        private = cache_folder() / "private" / marker
        values = {
            "access": needs.access,
            "workspace": str(needs.workspace),
            "private": str(private),
            "program": os.path.realpath(program),
            "node": node or "node",
        }
        setup = Setup.model_construct(**_fill(dict(setup), values, [str(folder) for folder in needs.folders]))
        _write_private(private, setup.files)
        env |= {name: _variable(value, env.get(name)) for name, value in setup.env.items()}
    # Node is named rather than put on PATH, so that the project's own commands keep the user's version.
    argv = [*([node] if node else []), program, *adapter.command[1:], *setup.args]
    return setup, Launch(argv, env, str(needs.workspace), str(private) if private else None)


def _locate(agent: Agent) -> tuple[str, str | None]:
    package = agent.adapter.package
    mend = f"Run `acp-broker install {agent.name}`." if package else "Install it, or correct the agent's command."
    program = find_program(agent.adapter)
    if program is None:
        raise AgentFailure("launch", f"The program {agent.adapter.command[0]!r} is missing or not executable.", mend)
    if not (package and package.min_node and needs_node(program)):
        return program, None
    if node := find_node(package.min_node):
        return program, node
    raise AgentFailure("launch", f"{agent.name} needs Node {package.min_node} or newer.", mend)


def _fill(value: Any, values: dict[str, str], folders: list[str]) -> Any:
    def expand(item: Any) -> list[Any]:
        return folders if item == _EACH_FOLDER else [_fill(item, values, folders)]

    if isinstance(value, dict):
        return {key: _fill(item, values, folders) for name, item in value.items() for key in expand(name)}
    if isinstance(value, list):
        return [filled for item in value for filled in expand(item)]
    return re.sub(_PLACEHOLDER, lambda match: values[match[1]], value) if isinstance(value, str) else value


def _write_private(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(mode=0o700, parents=True)
    (folder / "tmp").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o700 if text.startswith("#!") else 0o600)


def _variable(value: Any, inherited: str | None) -> str:
    if isinstance(value, str):
        return value
    with suppress(ValueError):
        value = merge(json.loads(inherited or "{}"), value)
    return json.dumps(value)
