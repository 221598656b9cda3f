"""Turning an agent and a run's needs into the exact way to start it."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from acp_broker.agents.adapter import FOLDER, Setup, merge
from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import environment_for, paths_of, secret_names
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.fit import Fit, fit
from acp_broker.agents.needs import Needs
from acp_broker.agents.programs import find_node, find_program, needs_node
from acp_broker.contract.folders import cache_folder
from acp_broker.process.launch import Kept, Launch

if TYPE_CHECKING:
    from acp_broker.access.sandbox.start import Shell
    from acp_broker.agents.enclosure import Enclosed

_PLACEHOLDER = r"\{\{(\$?\w+)\}\}"
_WITH_OUR_SHELL = ("sandbox", "no_sandbox")


class Started(NamedTuple):
    """An agent's process, to which nothing has been said yet."""

    agent: Agent
    needs: Needs
    fit: Fit
    secret_names: list[str]
    kept: Kept
    private: Path | None = None
    shell: "Shell | None" = None
    enclosure: "Enclosed | None" = None

    @property
    def setup(self) -> Setup:
        return self.fit.setup


def start_agent(agent: Agent, needs: Needs) -> Started:
    env = environment_for(agent)
    fitted = fit(agent, needs, env)
    command, program, node = command_of(agent)
    kept = Kept(on_terminal=agent.adapter.terminal is not None)
    private = None
    try:
        started = Started(agent, needs, fitted, secret_names(env), kept)
        launch = Launch(command, env, str(needs.workspace))
        if fitted.setup.model_fields_set:
            # Codex would take nothing for bubblewrap that is in its workspace, as the cache is where that is the home.
            is_in_reach = not fitted.enclosure and cache_folder().resolve().is_relative_to(needs.root)
            private = make_private_folder(
                kept.marker, in_temp=is_in_reach and not Path("/tmp").is_relative_to(needs.root)
            )
            launch = launch._replace(scratch=str(private))
            started, launch = _set_up(started._replace(private=private), launch, program, node)
        kept.start(launch)
        if agent.tap:
            agent.tap(agent, kept, fitted.rights.sandboxed)
        if started.enclosure:
            kept.remove_afterwards(started.enclosure.stand_ins)
    except BaseException:
        kept.release()
        if private:
            shutil.rmtree(private, ignore_errors=True)
        raise
    return started


def _set_up(started: Started, launch: Launch, program: str, node: str) -> tuple[Started, Launch]:
    agent, needs, fitted, env = started.agent, started.needs, started.fit, dict(launch.env)
    assert started.private
    values = {**needs._asdict(), "private": started.private, "program": program, "node": node}
    values |= {f"${name}": value for name, value in env.items()}
    values |= {"tag": started.kept.marker, "password": os.urandom(16).hex(), "folders": list(map(str, needs.folders))}
    values |= {"mcp_names": ",".join(needs.mcp_servers) or "none", "secrets": started.secret_names}
    if fitted.commands or agent.prefix:
        from acp_broker.agents.placeholders import placeholders_of

        values |= placeholders_of(fitted.rights)
    setup = Setup.model_construct(**merge(_fill(dict(fitted.setup), values), dict(fitted.own_rules.setup)))
    _write_private(started.private, agent, setup)
    if fitted.commands in _WITH_OUR_SHELL:
        # The agent runs git and the like by itself, unconfined, and a command may have put its own in the workspace.
        search_path = env.get("PATH", os.defpath).split(os.pathsep)
        outside = (each for each in search_path if os.path.isabs(each) and not fitted.rights.boundary.contains(each))
        env["PATH"] = os.pathsep.join(outside)
    env |= {name: value_of_variable(value, env.get(name)) for name, value in setup.env.items()}
    first, *rest = launch.argv
    launch = launch._replace(argv=[first, *(setup.node_args if first == node else ()), *rest, *setup.args], env=env)
    started = started._replace(fit=fitted._replace(setup=setup))
    if fitted.commands in _WITH_OUR_SHELL:
        from acp_broker.access.sandbox.start import add_shell

        rights = fitted.rights
        if agent.adapter.shell and agent.adapter.shell.file_tool_pattern:
            # Its file tools run its own program in the sandbox.
            modules = [folder for folder in Path(program).parents if folder.name == "node_modules"]
            rights = rights._replace(allow_paths=(*rights.allow_paths, *modules[-1:]))
        confines, is_enclosed = fitted.commands == "sandbox", fitted.enclosure is not None
        launch, shell = add_shell(launch, started.kept, rights.boundary, confines=confines, is_enclosed=is_enclosed)
        started = started._replace(shell=shell)
    if fitted.enclosure:
        from acp_broker.agents.enclosure import enclose

        launch, enclosure = enclose(launch, agent, needs, fitted)
        started = started._replace(enclosure=enclosure)
    return started, launch


def make_private_folder(name: str, *, in_temp: bool = False) -> Path:
    folder = Path("/tmp", f"acp-broker-{name}") if in_temp else cache_folder() / "private" / name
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


def _fill(value: Any, values: dict[str, Any]) -> Any:
    """A placeholder that stands alone keeps its type. One for a list makes an item or a key of each of its items."""

    def expand(item: Any) -> list[Any]:
        filled = _fill(item, values)
        return filled if isinstance(item, str) and isinstance(filled, list) else [filled]

    if isinstance(value, dict):
        return {key: _fill(item, values) for name, item in value.items() for key in expand(name)}
    if isinstance(value, list):
        return [filled for item in value for filled in expand(item)]
    if not isinstance(value, str):
        return value
    if (whole := re.fullmatch(_PLACEHOLDER, value)) and isinstance(values.get(whole[1]), float | list):
        return values[whole[1]]
    return re.sub(_PLACEHOLDER, lambda match: _text_of(match[1], values), value)


def _text_of(name: str, values: dict[str, Any]) -> str:
    value = values.get(name, "") if name.startswith("$") else values[name]
    return shlex.join(value) if isinstance(value, list) else str(value)


def _write_private(folder: Path, agent: Agent, setup: Setup) -> None:
    programs = {name: (FOLDER / source).read_text(encoding="utf-8") for name, source in setup.programs.items()}
    for name, content in (setup.files | programs).items():
        text = (
            content
            if isinstance(content, str)
            else _as_toml(content)
            if name.endswith(".toml")
            else json.dumps(content)
        )
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o700 if text.startswith("#!") else 0o600)
    if setup.copy_config_to:
        (folder / setup.copy_config_to).mkdir(parents=True, exist_ok=True)
        for file in filter(Path.is_file, paths_of(agent, [*agent.adapter.config_files, *setup.also_copy])):
            shutil.copy(file, folder / setup.copy_config_to)


def _as_toml(table: dict[str, Any]) -> str:
    """With `=` for `:`, JSON is an inline value."""
    return "".join(
        f"{key}={json.dumps(value, ensure_ascii=False, separators=(',', '='))}\n" for key, value in table.items()
    )


def value_of_variable(value: Any, inherited: str | None) -> str:
    if isinstance(value, str | float):
        return str(value)
    if isinstance(value, list):
        return os.pathsep.join(filter(None, [*value, inherited]))
    with suppress(ValueError):
        value = merge(json.loads(inherited or "{}"), value)
    return json.dumps(value)
