"""`acp-broker ps`, `status` and `logs`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from acp_broker.broker.records import Records
from acp_broker.contract.calls import DEFAULT_LIST_LENGTH, ListParams
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.interfaces.cli.common import (
    chosen_config,
    config_option,
    json_option,
    show,
    show_json,
    show_pages,
    tell,
    with_broker,
)
from acp_broker.interfaces.cli.describe import run_table, status_lines
from acp_broker.runs.caller import caller_of_process
from acp_broker.runs.record.store import Store
from acp_broker.runs.record.transcript import EventPrinter

if TYPE_CHECKING:
    from acp_broker.broker.broker import Broker


@click.command()
@click.option("--status", metavar="STATUS", help="Only runs with this status, or all 'live' ones.")
@click.option("--label", help="Only runs with this label.")
@click.option("--parent", metavar="ID", help="Only this run's children.")
@click.option("-n", "--limit", default=DEFAULT_LIST_LENGTH, show_default=True, help="The most runs to list.")
@json_option
@config_option
def ps(as_json: bool, config: str | None, **filters: Any) -> None:
    with _records(config) as records:
        runs, unserved = records.page(parse(ListParams, filters)).runs, records.unserved_plans()
    if as_json:
        show_json(runs)
    else:
        show("\n".join(run_table(runs)))
    for plan_id, count in unserved.items():
        # Beside JSON it must not be on standard output.
        (tell if as_json else show)(
            f"Nobody serves plan {plan_id}, which has {count} interrupted tasks. "
            f"Run `acp-broker plan resume {plan_id}` or `acp-broker worker`."
        )


@click.command()
@click.argument("id")
@json_option
@config_option
def status(id: str, as_json: bool, config: str | None) -> None:
    with _records(config) as records:
        show_run(records.store.get(records.resolve(id)), as_json=as_json)


@contextmanager
def _records(config: str | None) -> Iterator[Records]:
    # A broken config is reported by every command, so that it is found early.
    chosen_config(config)
    with closing(Store(state_folder())) as store:
        yield Records(store, caller_of_process(os.getpid()))


def show_run(run: Run, *, as_json: bool) -> None:
    if as_json:
        show_json(run)
    else:
        show("\n".join(status_lines(run)))


@click.command()
@click.argument("id")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@click.option("--answer", is_flag=True, help="Print only the agent's last message, whole.")
@json_option
@config_option
def logs(id: str, follow: bool, answer: bool, as_json: bool, config: str | None) -> None:
    """With --json, each line is one event."""

    async def print_log(broker: Broker) -> None:
        printer = EventPrinter()
        async for event in broker.events(id, follow=follow):
            if as_json:
                show_json(event._asdict())
            else:
                show(printer.text_of(event), end="")
            if follow:
                sys.stdout.flush()
        show(printer.finish(), end="")

    async def print_answer(broker: Broker) -> None:
        await show_pages(lambda cursor: broker.transcript(id, "answer", cursor))

    if answer and (as_json or follow):
        raise click.UsageError("--answer goes without --json and --follow.")
    with_broker(chosen_config(config), print_answer if answer else print_log)
