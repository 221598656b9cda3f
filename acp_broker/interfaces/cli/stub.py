"""`acp-broker stub`."""

import gc

import click

from acp_broker.testing.stub import main


@click.command()
@click.argument("scenario", required=False)
def stub(scenario: str | None) -> int:
    """SCENARIO is a TOML or JSON file of steps."""
    gc.enable()
    return main(scenario)
