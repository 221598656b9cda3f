"""Whether an agent can meet a run's needs, and with which setup. What it cannot honour is refused, never faked."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from acp_broker.access.globs import Rule, for_a_copy
from acp_broker.access.hosts import ANY_HOST
from acp_broker.access.rights import Rights
from acp_broker.access.sandbox import bubblewrap
from acp_broker.agents.adapter import Setup
from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import own_config
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.needs import Needs
from acp_broker.agents.rules import OwnRules, read_rules
from acp_broker.contract.folders import cache_folder

_ABOVE = "^/"
_IN_CONFIG = "config:"
_ENFORCERS = {
    "sandbox": "an OS sandbox",
    "agent": "the agent, set to ask the broker before it acts",
    "requests": "only the broker's answers to what the agent chooses to ask",
}

Enclosure = Literal["disk", "project"]
"""How much is read-only to the agent: all but its workspace and its own state, or only what it may not change of the
project."""


class Fit(NamedTuple):
    setup: Setup
    rights: Rights
    own_rules: OwnRules
    enclosure: Enclosure | None
    """The sandbox that the agent's own process runs in."""
    commands: Literal["sandbox", "no_sandbox", "own_sandbox"] | None
    """What holds its commands. For the first two it is given our shell."""

    def describe(self) -> str:
        """What holds the run, in words."""
        if self.rights.access == "full":
            return "an OS sandbox" if self.enclosure else "nothing"
        if self.commands == "own_sandbox":
            return "the agent's own sandbox (untested on macOS)"
        return _ENFORCERS[self.setup.enforced_by]


def fit(agent: Agent, needs: Needs, env: Mapping[str, str]) -> Fit:
    adapter, commands = agent.adapter, _hold_of_commands(agent, needs)
    own_rules = read_rules(adapter.rules, needs, {**os.environ, **agent.profile.env}) if adapter.rules else OwnRules()
    rights = _rights(agent, needs, own_rules)
    holds = {
        needs.access: True,
        "trusted" if needs.is_trusted else "untrusted": True,
        "mcp" if needs.mcp_servers else "no_mcp": True,
        "git" if (needs.root / ".git").exists() else "no_git": True,
        "prefixed": agent.prefix,
        str(commands): True,
        "hides": rights.hide
        or (adapter.rules and any(map(rights.boundary.contains, map(str, rights.boundary.concealed)))),
        "any_host": ANY_HOST in needs.allow_hosts,
        "model": needs.model,
        "effort": needs.effort,
        "max_cost_usd": needs.max_cost_usd,
        "ask": needs.can_ask,
        "checkup": needs.is_checkup,
        **dict.fromkeys(_facts_of_config(agent), True),
        **{f"${name}": value for name, value in env.items()},
    }
    setup = adapter.setup_for({fact for fact, value in holds.items() if value})
    enclosure = _enclosure(agent, needs, setup)
    if setup.refuse:
        raise _refusal(agent, needs, setup.refuse, "Use access `full`, another launcher or another agent.")
    if hazard := next(_hazards(setup, needs), None):
        raise _refusal(
            agent,
            needs,
            f"it would obey {hazard}, which can run programs or redirect the agent",
            f'If you trust it, add "{needs.root}" to `trusted` in the config. Or use another agent.',
        )
    if adapter.terminal and needs.access != "full" and enclosure != "disk":
        raise _refusal(
            agent,
            needs,
            "it does not speak ACP, so the broker cannot answer for what it does",
            "Use access `full`, or install bubblewrap so that it runs in a sandbox.",
        )
    _check_features(agent, needs)
    if enclosure or commands == "sandbox":
        setup = setup.model_copy(update={"enforced_by": "sandbox"})
    is_confined = commands == "sandbox" or enclosure == "disk" or setup.confines_commands
    return Fit(setup, rights._replace(sandboxed=is_confined), own_rules, enclosure, commands)


def can_confine(agent: Agent) -> bool:
    """Whether commands that run for this agent go into our sandbox."""
    return agent.profile.launcher != ["none"] and not bubblewrap.fault()


def _hold_of_commands(agent: Agent, needs: Needs) -> Literal["sandbox", "no_sandbox", "own_sandbox"] | None:
    shell, launcher = agent.adapter.shell, agent.profile.launcher
    if launcher == ["own"] and not (shell and shell.has_own_sandbox):
        raise AgentFailure("launch", f"launcher: {agent.name} has no sandbox of its own.", "Leave `launcher` unset.")
    if shell is None or needs.access == "full" or agent.prefix:
        return None
    if launcher == ["own"] or (launcher is None and sys.platform == "darwin" and shell.has_own_sandbox):
        return "own_sandbox"
    return "sandbox" if can_confine(agent) else "no_sandbox"


def _enclosure(agent: Agent, needs: Needs, setup: Setup) -> Enclosure | None:
    if agent.profile.launcher == ["bubblewrap"]:
        if fault := bubblewrap.fault():
            raise AgentFailure("launch", f"The launcher bubblewrap cannot be used: {fault}.", bubblewrap.mend())
        return "disk"
    if agent.profile.launcher or needs.access == "full":
        return None
    if agent.adapter.terminal:
        return "disk" if can_confine(agent) else None
    # Nothing makes an unknown agent ask.
    needs_holding = setup.enforced_by == "requests" and (needs.access == "read" or needs.hide or needs.protect)
    return "project" if needs_holding and can_confine(agent) else None


def _rights(agent: Agent, needs: Needs, own_rules: OwnRules) -> Rights:
    roots = (needs.root, *needs.origins)

    def in_each(globs: Sequence[str]) -> list[str]:
        pairs = ((one, other) for one in roots for other in roots)
        return list(dict.fromkeys(glob for one, other in pairs for glob in for_a_copy(globs, one, other)))

    def everywhere(rules: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(Rule(glob, tuple(in_each(rule.exceptions))) for rule in rules for glob in in_each([rule.glob]))

    return Rights(
        needs.access,
        needs.workspace,
        allow_hosts=needs.allow_hosts,
        allow_paths=needs.allow_paths,
        hide=everywhere((*map(Rule, needs.hide), *own_rules.hide)),
        protect=everywhere((*map(Rule, needs.protect), *own_rules.protect)),
        # A repository of dotfiles at the top of the home does not make all of the home a project.
        project=tuple(each for each in roots if not Path.home().is_relative_to(each)),
        originals=tuple(origin / needs.workspace.relative_to(needs.root) for origin in needs.origins),
        borrowed_objects=needs.borrowed_objects,
        own_git=needs.root / ".git" if needs.borrowed_objects and needs.access == "edit" else None,
        private=(needs.state_folder, cache_folder() / "private"),
        env=tuple(agent.profile.env.items()),
    )


def _facts_of_config(agent: Agent) -> list[str]:
    facts = (fact for layer in agent.adapter.setup for condition in layer.when for fact in condition.split("|"))
    asked = [fact for fact in facts if fact.startswith(_IN_CONFIG)]
    return [fact for fact in asked if fact.removeprefix(_IN_CONFIG) in own_config(agent)]


def _check_features(agent: Agent, needs: Needs) -> None:
    adapter = agent.adapter
    if needs.max_cost_usd and (adapter.terminal or adapter.dialect.reports_cost is False):
        raise AgentFailure(
            "launch", f"max_cost_usd: {agent.name} reports no cost.", "Use `max_tool_calls` or `timeout`."
        )
    for field in ("model", "effort", "mcp_servers") if adapter.terminal else ():
        if getattr(needs, field) and not any(field in layer.when for layer in adapter.setup):
            raise AgentFailure("launch", f"{field}: {agent.name} does not speak ACP.", "Set it in the agent's command.")


def _hazards(setup: Setup, needs: Needs) -> Iterator[Path]:
    for glob, content in setup.hazards.items():
        # Some files count in any folder above, but those in the home folder are the user's own.
        above = [folder for folder in needs.root.parents if glob.startswith(_ABOVE)]
        for folder in {*needs.folders, *above} - {Path.home()}:
            for path in folder.glob(glob.removeprefix(_ABOVE)):
                if path.is_file() and re.search(content.encode(), path.read_bytes()):
                    yield path


def _refusal(agent: Agent, needs: Needs, cause: str, way_out: str) -> AgentFailure:
    return AgentFailure("launch", f"access: {agent.name} cannot be held to `{needs.access}` here: {cause}.", way_out)
