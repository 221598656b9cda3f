"""`acp-broker acp`."""

from functools import partial
from typing import Any

import click

from acp_broker.interfaces.cli.common import ceiling_options, chosen_config, config_option, with_broker
from acp_broker.interfaces.editor.lead import LOGIN_FLAG, become_lead, find_lead
from acp_broker.interfaces.editor.server import serve
from acp_broker.runs.caller import ceiling_of


@click.command()
@click.option("-a", "--agent", metavar="AGENT", help="The lead. By default, the config's default agent.")
@ceiling_options
@config_option
@click.option(LOGIN_FLAG, "as_lead", is_flag=True, hidden=True)
@click.argument("arguments", nargs=-1, metavar="")
def acp(agent: str | None, config: str | None, as_lead: bool, arguments: tuple[str, ...], **ceiling: Any) -> int:
    """The lead's children get at most what the flags give: by default edit, the config's allow_commands and the
    session's folder."""
    settings = chosen_config(config)
    lead = find_lead(settings, agent)
    if as_lead:
        become_lead(lead, list(arguments))
    if arguments:
        raise click.UsageError(f"Unexpected argument {arguments[0]!r}. The lead is named with -a.")
    return with_broker(settings, partial(serve, agent=lead, ceiling=ceiling_of(settings, **ceiling)), keep_warm=True)
