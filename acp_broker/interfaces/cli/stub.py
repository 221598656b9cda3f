"""`acp-broker stub`."""

import gc

import click

from acp_broker.testing.stub import main


@click.command()
@click.option("--timed", is_flag=True, help="Play a cassette in recorded time, rather than at once.")
@click.option("--strict", is_flag=True, help="Count a prompt that differs from the cassette's as a divergence.")
@click.option("--log", metavar="FILE", help="Append every line received to this file.")
@click.argument("script", metavar="[SCENARIO | CASSETTE]", required=False)
def stub(script: str | None, log: str | None, timed: bool, strict: bool) -> int:
    """SCENARIO is a TOML or JSON file of steps. CASSETTE is what `run --record` or `record` wrote."""
    gc.enable()
    return main(script, log=log, timed=timed, strict=strict)
