"""`acp-broker wait`, `steer`, `answer`, `extend` and `cancel`. They reach any run, whichever process owns it."""

import click

from acp_broker.contract.calls import Steered
from acp_broker.contract.task import SteerMode
from acp_broker.interfaces.cli.common import (
    chosen_config,
    config_option,
    json_option,
    show,
    show_json,
    tell,
    with_broker,
)
from acp_broker.interfaces.cli.describe import status_lines
from acp_broker.interfaces.cli.reports import show_run
from acp_broker.interfaces.cli.task_flags import text_or_stdin

_STILL_LIVE = 75


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--any", "for_any", is_flag=True, help="Return when one has ended.")
@click.option("--timeout", metavar="DURATION", help="Return after this long, and leave the runs to go on.")
@json_option
@config_option
def wait(ids: tuple[str, ...], for_any: bool, timeout: str | None, as_json: bool, config: str | None) -> int:
    """It exits 75 if they are still live, and else as the first run that did not complete."""
    runs = with_broker(chosen_config(config), lambda broker: broker.wait(ids, "any" if for_any else "all", timeout))
    if as_json:
        show_json(runs)
    else:
        show("\n\n".join("\n".join(status_lines(run)) for run in runs))
    final = [run for run in runs if run.is_final]
    if len(final) < (1 if for_any else len(runs)):
        return _STILL_LIVE
    return next((run.exit_code for run in final if run.exit_code), 0)


@click.command()
@click.argument("id")
@click.argument("text")
@click.option("--mode", default="auto", metavar="auto|queue|interrupt", help="When it is delivered. Default: auto.")
@json_option
@config_option
def steer(id: str, text: str, mode: SteerMode, as_json: bool, config: str | None) -> int:
    """It prints how the text was delivered, and exits 1 if it was not."""
    text = text_or_stdin(text)
    delivery = with_broker(chosen_config(config), lambda broker: broker.steer(id, text, mode))
    if as_json:
        show_json(Steered(delivery=delivery))
    else:
        show(delivery)
    if delivery == "undelivered":
        tell(f"The run ended before the text reached its model. `acp-broker resume {id} TEXT` carries on with it.")
    return int(delivery == "undelivered")


@click.command()
@click.argument("id")
@click.argument("reply")
@click.option("--question", metavar="ID", help="Answer only if this is still the open question.")
@json_option
@config_option
def answer(id: str, reply: str, question: str | None, as_json: bool, config: str | None) -> None:
    """To a permission: allow, allow_for_run or deny. To a question: the value, a JSON object of values, or decline."""
    show_run(with_broker(chosen_config(config), lambda broker: broker.answer(id, reply, question)), as_json=as_json)


@click.command()
@click.argument("id")
@click.argument("duration")
@json_option
@config_option
def extend(id: str, duration: str, as_json: bool, config: str | None) -> None:
    show_run(with_broker(chosen_config(config), lambda broker: broker.extend(id, duration)), as_json=as_json)


@click.command()
@click.argument("id")
@json_option
@config_option
def cancel(id: str, as_json: bool, config: str | None) -> None:
    show_run(with_broker(chosen_config(config), lambda broker: broker.cancel(id)), as_json=as_json)
