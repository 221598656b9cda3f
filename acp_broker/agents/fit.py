"""Whether an agent can meet a run's needs, and with which setup. What it cannot honour is refused, never faked."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from acp_broker.agents import sandbox
from acp_broker.agents.adapter import Setup
from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import own_config
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.needs import Needs

_ABOVE = "^/"
_IN_CONFIG = "config:"


def fit(agent: Agent, needs: Needs, env: Mapping[str, str]) -> tuple[Setup, bool]:
    """The setup, and whether it runs under bubblewrap."""
    is_sandboxed = _is_sandboxed(agent, needs)
    holds = {
        needs.access: True,
        "trusted" if needs.is_trusted else "untrusted": True,
        "mcp" if needs.mcp_servers else "no_mcp": True,
        "git" if (needs.root / ".git").exists() else "no_git": True,
        "prefixed": agent.prefix,
        "model": needs.model,
        "effort": needs.effort,
        "max_cost_usd": needs.max_cost_usd,
        "ask": needs.can_ask,
        "checkup": needs.is_checkup,
        **dict.fromkeys(_facts_of_config(agent), True),
        **{f"${name}": value for name, value in env.items()},
    }
    setup = agent.adapter.setup_for({fact for fact, value in holds.items() if value})
    if setup.refuse:
        raise _refusal(agent, needs, setup.refuse, "Use access `full`, another launcher or another agent.")
    if hazard := next(_hazards(setup, needs), None):
        raise _refusal(
            agent,
            needs,
            f"it would obey {hazard}, which can run programs or redirect the agent",
            f'If you trust it, add "{needs.root}" to `trusted` in the config. Or use another agent.',
        )
    if agent.adapter.terminal and needs.access != "full" and not is_sandboxed:
        raise _refusal(
            agent,
            needs,
            "it does not speak ACP, so the broker cannot answer for what it does",
            "Use access `full`, or install bubblewrap so that it runs in a sandbox.",
        )
    _check_features(agent, needs)
    return (setup.model_copy(update={"enforced_by": "sandbox"}) if is_sandboxed else setup), is_sandboxed


def _facts_of_config(agent: Agent) -> list[str]:
    asked = [fact for layer in agent.adapter.setup for fact in layer.when if fact.startswith(_IN_CONFIG)]
    return [fact for fact in asked if fact.removeprefix(_IN_CONFIG) in own_config(agent)]


def _is_sandboxed(agent: Agent, needs: Needs) -> bool:
    launcher, adapter = agent.profile.launcher, agent.adapter
    if launcher == ["bubblewrap"]:
        if fault := sandbox.fault():
            raise AgentFailure("launch", f"The launcher bubblewrap cannot be used: {fault}.", sandbox.MEND)
        return True
    wants_it = needs.access != "full" and (adapter.sandbox.by_default or adapter.terminal is not None)
    return launcher is None and wants_it and not sandbox.fault()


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
