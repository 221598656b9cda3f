"""The agents that a task can name: built-in adapters, and the profiles in the config."""

import os
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

from acp_broker.agents.adapter import Adapter, built_in, built_in_names, merge
from acp_broker.agents.launch import Kept
from acp_broker.agents.programs import find_program
from acp_broker.contract.calls import AgentInfo
from acp_broker.contract.config import Config, Profile, load_config
from acp_broker.contract.errors import InvalidInput
from acp_broker.support.text import suggestion

_DEFAULT_ORDER = ("claude", "codex", "gemini")


class Agent(NamedTuple):
    name: str
    family: str
    """The agent that it extends in the end. A family shares a login, and so a quota."""
    adapter: Adapter
    profile: Profile
    tap: Callable[["Agent", Kept], None] | None = None
    """Is handed each of its processes before anything is said to it, to record the conversation."""

    @property
    def prefix(self) -> list[str]:
        """The launcher's words, if it is a plain command. It starts the agent where we cannot look."""
        launcher = self.profile.launcher or []
        return [] if launcher in (["bubblewrap"], ["none"]) else launcher

    @property
    def is_installed(self) -> bool:
        return bool(self.prefix) or find_program(self.adapter) is not None

    @property
    def is_available(self) -> bool:
        return self.is_installed or bool(self.adapter.cli and shutil.which(self.adapter.cli))


def load_checked_config(path: str | os.PathLike[str] | None = None) -> Config:
    return load_config(path, _check_profiles)


def _check_profiles(config: Config) -> None:
    for name in config.agents:
        _lineage(config, name)
    if config.default_agent:
        _lineage(config, config.default_agent, "default_agent")


def describe_agents(config: Config) -> list[AgentInfo]:
    agents = [find_agent(config, name) for name in agent_names(config)]
    default = config.default_agent or _first_available(config)
    return [
        AgentInfo(
            name=agent.name,
            description=agent.profile.description or agent.adapter.description,
            installed=agent.is_installed,
            available=agent.is_available,
            tested=agent.adapter.tested,
            default=agent.name == default,
        )
        for agent in agents
    ]


def agent_names(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.agents, *built_in_names()]))


def find_agent(config: Config, name: str | None, field: str = "agent") -> Agent:
    name = name or config.default_agent or _first_available(config)
    if name is None:
        raise InvalidInput(
            f"agent: none is named, and none of {', '.join(_DEFAULT_ORDER)} is installed. "
            "Name one, or run `acp-broker install claude`"
        )
    *_, family = lineage = _lineage(config, name, field)
    fields: dict[str, Any] = {}
    for layer in filter(None, map(config.agents.get, reversed(lineage))):
        own = {key: getattr(layer, key) for key in layer.model_fields_set}
        fields |= own | {key: merge(fields.get(key), own[key]) for key in own.keys() & {"env", "pass_env"}}
    profile = Profile.model_construct(**fields)
    if family in built_in_names():
        adapter = built_in(family)
    else:
        adapter = Adapter.model_construct(description="An agent from the config", command=[])
    if profile.command:
        adapter = adapter.model_copy(update={"command": profile.command, "package": None, "cli": None})
    if profile.terminal:
        adapter = adapter.model_copy(update={"terminal": profile.terminal})
    return Agent(name, family, adapter, profile)


def _lineage(config: Config, name: str, field: str = "agent") -> list[str]:
    """`name`, what it extends, and so on."""
    lineage = [name]
    while (profile := config.agents.get(name)) and profile.extends and profile.extends != name:
        field, name = f"agents.{name}.extends", profile.extends
        if name in lineage:
            raise InvalidInput(f"{field}: goes in a circle: {' -> '.join([*lineage, name])}")
        lineage.append(name)
    if name not in built_in_names():
        if profile is None:
            raise InvalidInput(f"{field}: there is no agent {name!r}, {suggestion(name, agent_names(config))}")
        if profile.command is None:
            raise InvalidInput(f"agents.{name}: needs a command, or an agent that it extends")
    return lineage


def _first_available(config: Config) -> str | None:
    return next((name for name in _DEFAULT_ORDER if find_agent(config, name).is_available), None)
