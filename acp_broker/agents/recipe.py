"""Turning an agent and a run's needs into the exact way to start it."""

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.agents import sandbox
from acp_broker.agents.adapter import Setup, merge
from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import environment_for, paths_of, secret_names
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.fit import fit
from acp_broker.agents.needs import Needs
from acp_broker.agents.programs import find_node, find_program, needs_node
from acp_broker.contract.folders import cache_folder
from acp_broker.process.launch import Kept, Launch

_PLACEHOLDER = r"\{\{(\$?\w+)\}\}"
_EACH_FOLDER = "{{folders}}"


class Started(NamedTuple):
    """An agent's process, to which nothing has been said yet."""

    agent: Agent
    needs: Needs
    setup: Setup
    is_sandboxed: bool
    secret_names: list[str]
    kept: Kept


def start_agent(agent: Agent, needs: Needs) -> Started:
    env = environment_for(agent)
    setup, is_sandboxed = fit(agent, needs, env)
    command, program, node = command_of(agent)
    kept = Kept(on_terminal=agent.adapter.terminal is not None)
    try:
        given_secrets, private = secret_names(env), None
        if setup.model_fields_set or is_sandboxed:
            private = make_private_folder(kept.marker)
            values = {**needs._asdict(), "private": private, "program": program, "node": node, "tag": kept.marker}
            values |= {f"${name}": value for name, value in env.items()}
            values["password"] = os.urandom(16).hex()
            values["mcp_names"] = ",".join(needs.mcp_servers) or "none"
            setup = Setup.model_construct(**_fill(dict(setup), values, [str(folder) for folder in needs.folders]))
            _write_private(private, agent, setup)
            env |= {name: value_of_variable(value, env.get(name)) for name, value in setup.env.items()}
        launch = Launch([*command, *setup.args], env, str(needs.workspace), str(private) if private else None)
        stand_ins = [path for path in paths_of(agent, agent.adapter.sandbox.never_left_empty) if not path.exists()]
        kept.start(sandbox.confine(launch, agent, needs) if is_sandboxed else launch)
        if agent.tap:
            agent.tap(agent, kept)
        kept.remove_afterwards(stand_ins if is_sandboxed else ())
    except BaseException:
        kept.release()
        raise
    return Started(agent, needs, setup, is_sandboxed, given_secrets, kept)


def make_private_folder(name: str) -> Path:
    folder = cache_folder() / "private" / name
    folder.mkdir(mode=0o700, parents=True)
    (folder / "tmp").mkdir()
    return folder


def command_of(agent: Agent) -> tuple[list[str], str, str]:
    """The words that start the agent, the file of its program, and the Node that runs it."""
    own = agent.adapter.command
    if agent.prefix:
        launcher = shutil.which(os.path.expanduser(agent.prefix[0]))
        if launcher is None:
            raise AgentFailure("launch", f"The launcher {agent.prefix[0]!r} is missing.", "Install it, or correct it.")
        words = [word.replace("{{python}}", sys.executable) for word in own]
        return (
            [os.path.abspath(launcher), *agent.prefix[1:], *words],
            os.path.realpath(shutil.which(own[0]) or "/"),
            "node",
        )
    program, node = _locate(agent)
    # Node is named rather than put on PATH, so that the project's own commands keep the user's version.
    return [*([node] if node else []), program, *own[1:]], os.path.realpath(program), node or "node"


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


def _fill(value: Any, values: dict[str, Any], folders: list[str]) -> Any:
    def expand(item: Any) -> list[Any]:
        return folders if item == _EACH_FOLDER else [_fill(item, values, folders)]

    if isinstance(value, dict):
        return {key: _fill(item, values, folders) for name, item in value.items() for key in expand(name)}
    if isinstance(value, list):
        return [filled for item in value for filled in expand(item)]
    if not isinstance(value, str):
        return value
    if (whole := re.fullmatch(_PLACEHOLDER, value)) and isinstance(values.get(whole[1]), float):
        return values[whole[1]]
    return re.sub(_PLACEHOLDER, lambda match: _text_of(match[1], values), value)


def _text_of(name: str, values: dict[str, Any]) -> str:
    return str(values.get(name, "") if name.startswith("$") else values[name])


def _write_private(folder: Path, agent: Agent, setup: Setup) -> None:
    for name, content in setup.files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o700 if text.startswith("#!") else 0o600)
    if setup.copy_config_to:
        (folder / setup.copy_config_to).mkdir(parents=True, exist_ok=True)
        for file in filter(Path.is_file, paths_of(agent, [*agent.adapter.config_files, *setup.also_copy])):
            shutil.copy(file, folder / setup.copy_config_to)


def value_of_variable(value: Any, inherited: str | None) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return os.pathsep.join(filter(None, [*value, inherited]))
    with suppress(ValueError):
        value = merge(json.loads(inherited or "{}"), value)
    return json.dumps(value)
