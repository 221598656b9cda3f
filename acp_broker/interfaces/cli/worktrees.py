"""`acp-broker diff`, `apply` and `prune`."""

import sys

import click

from acp_broker.broker.broker import Broker
from acp_broker.interfaces.cli import common
from acp_broker.interfaces.cli.common import chosen_config, config_option, json_option, with_broker
from acp_broker.interfaces.cli.reports import show_run

_WHOLE = 64 << 20


@click.command()
@click.argument("id")
@json_option
@config_option
def diff(id: str, as_json: bool, config: str | None) -> None:
    async def work(broker: Broker) -> None:
        if as_json:
            common.show_json(await broker.diff(id, limit=_WHOLE))
        else:
            # A patch must stay exact for `git apply`, unless it goes to a terminal.
            await common.show_pages(lambda cursor: broker.diff(id, cursor), is_exact=not sys.stdout.isatty())

    with_broker(chosen_config(config), work)


@click.command()
@click.argument("id")
@json_option
@config_option
def apply(id: str, as_json: bool, config: str | None) -> int:
    """It waits for a run that is writing to the checkout. On a conflict it changes nothing and exits 1."""
    run = with_broker(chosen_config(config), lambda broker: broker.apply(id))
    show_run(run, as_json=as_json)
    return int(bool(run.workspace.conflicts))


@click.command()
@click.option("--older-than", metavar="DURATION", help="The age of transcripts to delete. Default: keep_transcripts.")
@click.option("--discard", metavar="ID", multiple=True, help="Delete this run's unmerged work too. Repeatable.")
@json_option
@config_option
def prune(older_than: str | None, discard: tuple[str, ...], as_json: bool, config: str | None) -> None:
    pruned = with_broker(chosen_config(config), lambda broker: broker.prune(older_than, discard))
    if as_json:
        common.show_json(pruned)
        return
    common.show(f"Deleted {pruned.transcripts} transcripts and {len(pruned.worktrees)} worktrees.")
    for branch in pruned.unmerged:
        common.show(f"Kept {branch}: its work is not merged. Use `apply`, or `prune --discard`.")
