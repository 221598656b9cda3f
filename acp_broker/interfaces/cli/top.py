"""`acp-broker top`."""

import os

import click

from acp_broker.contract.errors import InvalidInput
from acp_broker.interfaces.cli.common import chosen_config, config_option, with_broker


@click.command()
@config_option
def top(config: str | None) -> int:
    """Enter follows a run's log. s steers it, a answers it and c cancels it. q quits, and stops nothing."""
    # Textual draws on standard error.
    if not all(map(os.isatty, (0, 1, 2))):
        raise InvalidInput("top needs a terminal. `acp-broker ps` lists the runs without one")
    from acp_broker.interfaces.top.app import show_top

    return with_broker(chosen_config(config), show_top)
