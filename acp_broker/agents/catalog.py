"""The agents that a task can name: built-in adapters, and the profiles in the config. In a test, only stubs."""

import os
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

from acp_broker.agents.adapter import Adapter, Dialect, Setup, built_in, built_in_names, merge
from acp_broker.agents.programs import find_program
from acp_broker.contract.calls import AgentInfo
from acp_broker.contract.config import Config, Profile, load_config
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.process.launch import Kept
from acp_broker.support.text import suggestion
from acp_broker.testing import stand_ins

_DEFAULT_ORDER = ("claude", "codex", "gemini")
_STUB = "stub"


class Agent(NamedTuple):
    name: str
    family: str
    """The agent that it extends in the end. A family shares a login, and so a quota."""
    adapter: Adapter
    profile: Profile
    tap: Callable[["Agent", Kept, bool], None] | None = None
    """Is handed each of its processes before anything is said to it, and whether its commands are confined."""
    unset: tuple[str, ...] = ()
    """Variables of ours that it must not get."""

    @property
    def prefix(self) -> list[str]:
        """The launcher's words, if it is a plain command. It starts the agent where we cannot look."""
        launcher = self.profile.launcher or []
        return [] if launcher in (["bubblewrap"], ["own"], ["none"]) else launcher

    @property
    def dialect_name(self) -> str | None:
        """The built-in adapter by whose rules its frames are read."""
        is_own = self.family in built_in_names() and built_in(self.family).dialect is self.adapter.dialect
        return self.family if is_own else None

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
    names = [*config.agents, *built_in_names()]
    if (stubs := stand_ins.current()) is not None:
        names = [name for name in (*names, *stubs) if _stand_in_for(config, name, stubs)]
    return list(dict.fromkeys(names))


def find_agent(config: Config, name: str | None, field: str = "agent") -> Agent:
    name = name or config.default_agent or _first_available(config)
    if name is None:
        raise InvalidInput(
            f"agent: none is named, and none of {', '.join(_DEFAULT_ORDER)} is installed. "
            "Name one, or run `acp-broker install claude`"
        )
    *_, family = lineage = _lineage(config, name, field)
    profile = _profile_of(config, lineage)
    if family in built_in_names():
        adapter = built_in(family)
    else:
        adapter = Adapter.model_construct(description="An agent from the config", command=[])
    if profile.command:
        adapter = adapter.model_copy(update={"command": profile.command, "package": None, "cli": None})
    if profile.terminal:
        adapter = adapter.model_copy(update={"terminal": profile.terminal})
    if (stubs := stand_ins.current()) is not None:
        if (stand_in := _stand_in_for(config, name, stubs)) is None:
            raise Refused(
                f"{field}: {name!r} is not stubbed, and a test starts no real agent. Call stub_agent({name!r}, ...)"
            )
        adapter = _adapter_for(stand_in, adapter)
        profile = profile.model_copy(update={"launcher": None})
    return Agent(name, family, _in_recorded_dialect(adapter), profile)


def _profile_of(config: Config, lineage: list[str]) -> Profile:
    fields: dict[str, Any] = {}
    for layer in filter(None, map(config.agents.get, reversed(lineage))):
        own = {key: getattr(layer, key) for key in layer.model_fields_set}
        fields |= own | {key: merge(fields.get(key), own[key]) for key in own.keys() & {"env", "pass_env"}}
    return Profile.model_construct(**fields)


def _stand_in_for(config: Config, name: str, stubs: dict[str, stand_ins.StandIn]) -> stand_ins.StandIn | None:
    """The one whose command the agent has, or else the one for its name or the nearest that it extends."""
    lineage = _lineage(config, name)
    command = _profile_of(config, lineage).command
    fitting = [stub for stub in stubs.values() if stub.command == command]
    fitting += [stubs[each] for each in lineage if each in stubs]
    if lineage[-1] == _STUB and command is None:
        fitting.append(stand_ins.StandIn(built_in(_STUB).command))
    return next(iter(fitting), None)


def _adapter_for(stand_in: stand_ins.StandIn, replaced: Adapter) -> Adapter:
    """A scenario is plain ACP, whichever agent it stands in for. It offers any model and effort that a task names."""
    return Adapter.model_construct(
        description=f"A stub in place of: {replaced.description}",
        command=stand_in.command,
        dialect=Dialect.model_construct(
            sends_late_chunks=stand_in.sends_late_chunks, reports_cost=replaced.dialect.reports_cost
        ),
        setup=[
            Setup.model_construct(when=[name], env={f"ACP_BROKER_STUB_{name.upper()}": "{{" + name + "}}"})
            for name in ("model", "effort")
        ],
    )


def _in_recorded_dialect(adapter: Adapter) -> Adapter:
    """The frames of a cassette must be read as those of the agent that it was recorded from."""
    start = next((index for index, word in enumerate(adapter.command) if _STUB in word), len(adapter.command))
    for word in adapter.command[start + 1 :]:
        from acp_broker.testing.stub.cassette import header_of

        header = header_of(word)
        if header.get("sandboxed") is True:
            # A replay runs no command, and must get the answers that the recorded agent got.
            adapter = adapter.model_copy(update={"setup": [Setup.model_construct(confines_commands=True)]})
        if (name := header.get("agent")) in built_in_names():
            return adapter.model_copy(update={"dialect": built_in(name).dialect})
    return adapter


def _lineage(config: Config, name: str, field: str = "agent") -> list[str]:
    """`name`, what it extends, and so on."""
    lineage = [name]
    while (profile := config.agents.get(name)) and profile.extends and profile.extends != name:
        field, name = f"agents.{name}.extends", profile.extends
        if name in lineage:
            raise InvalidInput(f"{field}: goes in a circle: {' -> '.join([*lineage, name])}")
        lineage.append(name)
    if name not in built_in_names() and name not in (stand_ins.current() or ()):
        if profile is None:
            raise InvalidInput(f"{field}: there is no agent {name!r}, {suggestion(name, agent_names(config))}")
        if profile.command is None:
            raise InvalidInput(f"agents.{name}: needs a command, or an agent that it extends")
    return lineage


def _first_available(config: Config) -> str | None:
    if (stubs := stand_ins.current()) is not None:
        # Where none is stubbed, the first is named in the refusal.
        return next((name for name in _DEFAULT_ORDER if name in stubs), _DEFAULT_ORDER[0])
    return next((name for name in _DEFAULT_ORDER if find_agent(config, name).is_available), None)
