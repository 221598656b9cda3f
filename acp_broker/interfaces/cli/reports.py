"""`acp-broker ps`, `status` and `logs`."""

from typing import Any

import click

from acp_broker.broker.broker import Broker
from acp_broker.contract.calls import DEFAULT_LIST_LENGTH
from acp_broker.interfaces.cli.common import chosen_config, config_option, json_option, show, show_json, with_broker
from acp_broker.interfaces.cli.describe import run_table, status_lines
from acp_broker.interfaces.cli.follow import print_transcript


@click.command()
@click.option("--status", metavar="STATUS", help="Only runs with this status, or all 'live' ones.")
@click.option("-n", "--limit", default=DEFAULT_LIST_LENGTH, show_default=True, help="The most runs to list.")
@json_option
@config_option
def ps(as_json: bool, config: str | None, **filters: Any) -> None:
    runs = with_broker(chosen_config(config), lambda broker: broker.list(**filters)).runs
    if as_json:
        show_json(runs)
    else:
        show("\n".join(run_table(runs)))


@click.command()
@click.argument("id")
@json_option
@config_option
def status(id: str, as_json: bool, config: str | None) -> None:
    run = with_broker(chosen_config(config), lambda broker: broker.status(id))
    if as_json:
        show_json(run)
    else:
        show("\n".join(status_lines(run)))


@click.command()
@click.argument("id")
@click.option("--answer", is_flag=True, help="Print only the agent's last message, whole.")
@json_option
@config_option
def logs(id: str, answer: bool, as_json: bool, config: str | None) -> None:
    """With --json, each line is one event."""

    async def work(broker: Broker) -> None:
        if as_json:
            async for event in broker.events(id, follow=False):
                show_json(event._asdict())
        else:
            await print_transcript(broker, id, "answer" if answer else "log")

    if answer and as_json:
        raise click.UsageError("Give --answer or --json, not both.")
    with_broker(chosen_config(config), work)
