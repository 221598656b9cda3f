"""`acp-broker serve`."""

from typing import Any

import click

from acp_broker.interfaces import stdio
from acp_broker.interfaces.cli.common import ceiling_options, chosen_config, config_option, with_broker


@click.command()
@ceiling_options
@config_option
def serve(config: str | None, **ceiling: Any) -> int:
    return with_broker(chosen_config(config), stdio.serve, keep_warm=True, **ceiling)
