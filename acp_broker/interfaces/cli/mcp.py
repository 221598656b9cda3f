"""`acp-broker mcp`."""

import gc
from pathlib import Path
from typing import Any

import anyio
import click

from acp_broker.contract.config import Limits
from acp_broker.interfaces.cli.common import ceiling_options, chosen_config, config_option, with_broker


@click.command()
@ceiling_options
@config_option
@click.option("--door", type=Path, hidden=True, help="The socket of the orchestrator run that this server is for.")
def mcp(config: str | None, door: Path | None, access: str | None, **ceiling: Any) -> int:
    """The calling model gets at most what the flags give: by default edit, the config's allow_commands and the
    host's folder."""
    # The SDK takes half a second to import, which `--help` should not pay.
    from acp_broker.interfaces.mcp.backend import Door
    from acp_broker.interfaces.mcp.host import serve_host
    from acp_broker.interfaces.mcp.pipes import serve_until_input_ends

    if door is None:
        return with_broker(chosen_config(config), serve_host, keep_warm=True, access=access or "edit", **ceiling)
    gc.freeze()
    gc.enable()
    anyio.run(serve_until_input_ends, Door(door), Limits().max_frame_bytes)
    return 0
