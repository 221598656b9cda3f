"""`acp-broker serve`."""

import click

from acp_broker.interfaces import stdio
from acp_broker.interfaces.cli.common import chosen_config, config_option, with_broker


@click.command()
@config_option
def serve(config: str | None) -> int:
    return with_broker(chosen_config(config), stdio.serve)
