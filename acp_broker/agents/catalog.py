"""The agents that a task can name: built-in adapters, and the profiles in the config."""

import os
import shutil
from typing import NamedTuple

from acp_broker.agents.adapter import Adapter, built_in, built_in_names
from acp_broker.agents.programs import find_program
from acp_broker.contract.calls import AgentInfo
from acp_broker.contract.config import Config, Profile, load_config
from acp_broker.contract.errors import InvalidInput
from acp_broker.support.text import suggestion

_DEFAULT_ORDER = ("claude", "codex")


class Agent(NamedTuple):
    name: str
    adapter: Adapter
    profile: Profile

    @property
    def is_installed(self) -> bool:
        return find_program(self.adapter) is not None

    @property
    def is_available(self) -> bool:
        return self.is_installed or bool(self.adapter.cli and shutil.which(self.adapter.cli))


def load_checked_config(path: str | os.PathLike[str] | None = None) -> Config:
    return load_config(path, _check_profiles)


def _check_profiles(config: Config) -> None:
    for name, profile in config.agents.items():
        if profile.command is None and name not in built_in_names():
            raise InvalidInput(f"agents.{name}: needs a command")


def describe_agents(config: Config) -> list[AgentInfo]:
    agents = [find_agent(config, name) for name in _names(config)]
    default = config.default_agent or _first_available(config)
    return [
        AgentInfo(
            name=agent.name,
            description=agent.profile.description or agent.adapter.description,
            installed=agent.is_installed,
            available=agent.is_available,
            default=agent.name == default,
        )
        for agent in agents
    ]


def _names(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.agents, *built_in_names()]))


def find_agent(config: Config, name: str | None) -> Agent:
    name = name or config.default_agent or _first_available(config)
    if name is None:
        raise InvalidInput(
            f"agent: none is named, and none of {', '.join(_DEFAULT_ORDER)} is installed. "
            "Name one, or run `acp-broker install claude`"
        )
    profile = config.agents.get(name)
    if name in built_in_names():
        adapter = built_in(name)
    elif profile is None or profile.command is None:
        raise InvalidInput(f"agent: there is no agent {name!r}, {suggestion(name, _names(config))}")
    else:
        adapter = Adapter.model_construct(description="An ACP agent from the config", command=profile.command)
    if profile and profile.command:
        adapter = adapter.model_copy(update={"command": profile.command, "package": None, "cli": None})
    return Agent(name, adapter, profile or Profile.model_construct())


def _first_available(config: Config) -> str | None:
    return next((name for name in _DEFAULT_ORDER if find_agent(config, name).is_available), None)
