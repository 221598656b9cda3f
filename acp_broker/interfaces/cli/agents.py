"""`acp-broker agents` and `install`."""

import click

from acp_broker.contract.calls import AgentInfo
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


def _state(agent: AgentInfo) -> str:
    state = "installed" if agent.installed else "installs on first use" if agent.available else "not installed"
    return f"{state}, default" if agent.default else state
