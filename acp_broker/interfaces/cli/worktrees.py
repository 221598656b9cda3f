"""`acp-broker diff`, `apply`, `undo` and `prune`."""

import sys
from typing import Any

import click

from acp_broker.broker.broker import Broker
from acp_broker.interfaces.cli import common
from acp_broker.interfaces.cli.common import chosen_config, config_option, json_option, with_broker
from acp_broker.interfaces.cli.reports import show_run

_WHOLE = 64 << 20


@click.command()
@click.argument("id")
@click.option("--stat", is_flag=True, help="Print only each file's counts of lines.")
@json_option
@config_option
def diff(id: str, stat: bool, as_json: bool, config: str | None) -> None:
    async def work(broker: Broker) -> None:
        if stat:
            page = await broker.diff(id, limit=_WHOLE, stat=True)
            common.show_json(page) if as_json else common.show(page.text.rstrip("\n"))
        elif as_json:
            common.show_json(await broker.diff(id, limit=_WHOLE))
        else:
            # A patch must stay exact for `git apply`, unless it goes to a terminal.
            await common.show_pages(lambda cursor: broker.diff(id, cursor), is_exact=not sys.stdout.isatty())

    with_broker(chosen_config(config), work)


@click.command()
@click.argument("id")
@click.option("--commit", is_flag=True, help="Also commit the run's work, on the branch that is checked out.")
@click.option("--branch", metavar="NAME", help="Commit it on this new branch, and change no file.")
@click.option("-m", "--message", metavar="TEXT", help="Make it one commit, with this message.")
@click.option("--verify/--no-verify", default=True, help="Run a `verify` that passed again if the checkout has moved.")
@json_option
@config_option
def apply(id: str, as_json: bool, config: str | None, **how: Any) -> int:
    """It waits for a run that is writing to the checkout. On a conflict it changes nothing and exits 1."""
    run = with_broker(chosen_config(config), lambda broker: broker.apply(id, **how))
    show_run(run, as_json=as_json)
    return int(bool(run.workspace.conflicts))


@click.command()
@click.argument("id")
@json_option
@config_option
def undo(id: str, as_json: bool, config: str | None) -> None:
    """Later edits are kept. If one builds on the run's, nothing changes. `apply` brings the changes back."""
    show_run(with_broker(chosen_config(config), lambda broker: broker.undo(id)), as_json=as_json)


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
