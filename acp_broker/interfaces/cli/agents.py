"""`acp-broker agents`, `install` and `doctor`."""

import click

from acp_broker.contract.calls import AgentInfo, Checkup
from acp_broker.interfaces.cli import common
from acp_broker.interfaces.cli.common import chosen_config, config_option, json_option, with_broker
from acp_broker.interfaces.cli.describe import table


@click.command()
@json_option
@config_option
def agents(as_json: bool, config: str | None) -> None:
    found = with_broker(chosen_config(config), lambda broker: broker.agents())
    if as_json:
        common.show_json(found)
    else:
        rows = [(agent.name, _state(agent), agent.description) for agent in found]
        common.show("\n".join(table([("AGENT", "STATE", "DESCRIPTION"), *rows])))


@click.command()
@click.argument("agent")
@config_option
def install(agent: str, config: str | None) -> None:
    with_broker(chosen_config(config), lambda broker: broker.install(agent, common.tell))


@click.command()
@click.argument("agent", required=False)
@json_option
@config_option
def doctor(agent: str | None, as_json: bool, config: str | None) -> int:
    """It calls no model, and changes no login or settings file. It exits 1 if it finds a problem."""
    checkups = with_broker(chosen_config(config), lambda broker: broker.doctor(agent))
    if as_json:
        common.show_json(checkups)
    else:
        common.show("\n\n".join(map(_report, checkups)))
    return int(any(checkup.problems for checkup in checkups))


def _report(checkup: Checkup) -> str:
    facts = {"model": checkup.model, "credential": checkup.credential, "steers": checkup.steering, **checkup.access}
    lines = [
        " ".join(filter(None, (f"{checkup.agent}", checkup.version, "has a problem" if checkup.problems else "ok")))
    ]
    lines += [f"  {name}: {value}" for name, value in facts.items() if value]
    lines += [f"  problem: {problem.message}\n  mend: {problem.mend}" for problem in checkup.problems]
    return "\n".join(lines)


def _state(agent: AgentInfo) -> str:
    state = "installed" if agent.installed else "installs on first use" if agent.available else "not installed"
    return state + ("" if agent.tested else ", untested") + (", default" if agent.default else "")
