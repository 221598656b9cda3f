"""`acp-broker plan` and `worker`."""

from __future__ import annotations

import gc
from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import click
from click.core import ParameterSource

from acp_broker.broker.broker import Broker
from acp_broker.contract.calls import Steered, SteerParams
from acp_broker.contract.errors import BrokerError, InvalidInput, Refused
from acp_broker.contract.model import parse
from acp_broker.contract.plan import PlanRun, load_plan
from acp_broker.contract.run import Delivery, Run
from acp_broker.contract.task import SteerMode
from acp_broker.interfaces.cli import common
from acp_broker.interfaces.cli.common import chosen_config, config_option, json_option, with_broker
from acp_broker.interfaces.cli.describe import plan_lines, plan_progress_line
from acp_broker.interfaces.cli.progress import progress_lines
from acp_broker.interfaces.cli.task_flags import text_or_stdin
from acp_broker.interfaces.lifetime import parent_is_gone, stopping_on_signals
from acp_broker.support.text import suggestion

if TYPE_CHECKING:
    from acp_broker.interfaces.temporal.client import Plans

T = TypeVar("T")
Command = Callable[..., Any]

_WORKER_POLL = 0.5


def _check_temporal(_: click.Context, __: click.Parameter, address: str | None) -> str | None:
    if address == "":
        raise InvalidInput("--temporal: should be HOST:PORT")
    if address and find_spec("temporalio") is None:
        raise Refused("--temporal needs Temporal's SDK. In a clone of acp-broker: pip install '.[temporal]'")
    return address


def _with_temporal(*names: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that means nothing without --temporal."""

    def check(context: click.Context, option: click.Parameter, value: object) -> object:
        if context.get_parameter_source(str(option.name)) != ParameterSource.DEFAULT and not context.params["temporal"]:
            raise InvalidInput(f"{names[0]} needs --temporal")
        return value

    return click.option(*names, help=f"With --temporal: {help}", callback=check, show_default=True, **settings)


_detach_option = click.option("--detach", is_flag=True, help="Print the plan's id and leave it to go on by itself.")
_temporal_option = click.option(
    "--temporal", metavar="ADDRESS", is_eager=True, callback=_check_temporal, help="A Temporal server, as HOST:PORT."
)
_remote_option = _with_temporal("--remote", default="origin", metavar="NAME", help="the git remote for the changes.")
_queue_option = _with_temporal("--task-queue", default="acp-broker", metavar="NAME", help="one for each repository.")


@click.group()
def plan() -> None:
    pass


@plan.command()
@click.argument("file")
@_detach_option
@_temporal_option
@_remote_option
@_queue_option
@_with_temporal("--heartbeat-timeout", default="60s", metavar="DURATION", help="when a silent worker counts as lost.")
@_with_temporal("--push-unpublished", is_flag=True, help="push uncommitted work and new commits to the remote.")
@json_option
@config_option
def run(
    file: str,
    detach: bool,
    temporal: str | None,
    remote: str,
    task_queue: str,
    heartbeat_timeout: str,
    push_unpublished: bool,
    as_json: bool,
    config: str | None,
) -> int:
    """Run the plan in a TOML or JSON file."""
    graph = load_plan(file)
    if not temporal:
        return _follow(lambda broker: broker.run_plan(graph, wait=False, detach=detach), detach, as_json, config)
    started = _on_temporal(
        temporal,
        config,
        lambda plans: plans.start(graph, remote, task_queue, heartbeat_timeout, may_push=push_unpublished),
    )
    if detach:
        return _conclude(started, detach, as_json)
    common.tell(f"Plan {started.id} has {len(started.runs)} tasks, for the workers on the queue {task_queue}")
    return _conclude(_follow_on_temporal(temporal, config, started.id, remote, is_unasked=True), detach, as_json)


@plan.command()
@click.argument("id")
@click.option("--retry-failed", is_flag=True, help="Also run again what failed, timed out or was blocked.")
@_detach_option
@_temporal_option
@_remote_option
@json_option
@config_option
def resume(
    id: str, retry_failed: bool, detach: bool, temporal: str | None, remote: str, as_json: bool, config: str | None
) -> int:
    """Carry on with a plan that was cut short. Nothing that completed is repeated.

    A plan on Temporal goes on by itself, so there this waits for its end and merges its changes.
    """
    if temporal:
        if retry_failed or detach:
            raise InvalidInput("--temporal: resume only follows the plan, so it takes no --retry-failed or --detach")
        return _conclude(_follow_on_temporal(temporal, config, id, remote, is_unasked=False), detach, as_json)

    def start(broker: Broker) -> Awaitable[PlanRun]:
        return broker.resume_plan(id, retry_failed=retry_failed, wait=False, detach=detach)

    return _follow(start, detach, as_json, config)


@plan.command()
@click.argument("id")
@_temporal_option
@json_option
@config_option
def status(id: str, temporal: str | None, as_json: bool, config: str | None) -> None:
    """Show a plan's tasks."""
    show_plan(_ask(temporal, config, lambda plans: plans.plan_status(id)), as_json=as_json)


@plan.command()
@click.argument("id")
@click.argument("task")
@click.argument("text")
@click.option("--mode", default="auto", metavar="auto|queue|interrupt", help="When it is delivered. Default: auto.")
@_temporal_option
@json_option
@config_option
def steer(
    id: str, task: str, text: str, mode: SteerMode, temporal: str | None, as_json: bool, config: str | None
) -> int:
    """Add to a task's goal. It prints how the text was delivered, and exits 1 if it was not."""
    text = parse(SteerParams, {"id": id, "text": text_or_stdin(text), "mode": mode}).text

    async def work(plans: Broker | Plans) -> Delivery:
        runs = (await plans.plan_status(id)).runs
        if task not in runs:
            raise InvalidInput(f"task: the plan has no {task!r}, {suggestion(task, runs)}")
        if runs[task].is_final:
            return "undelivered"
        if isinstance(plans, Broker):
            return await plans.steer(runs[task].id, text, mode)
        return await plans.steer(id, task, text, mode)

    delivery = _ask(temporal, config, work)
    if as_json:
        common.show_json(Steered(delivery=delivery))
    else:
        common.show(delivery)
    return int(delivery == "undelivered")


@plan.command()
@click.argument("id")
@_temporal_option
@json_option
@config_option
def cancel(id: str, temporal: str | None, as_json: bool, config: str | None) -> None:
    """Stop a plan's runs, and keep workers from picking it up."""
    if temporal:
        common.tell("Waiting for the workers to stop it")
    show_plan(_ask(temporal, config, lambda plans: plans.cancel_plan(id)), as_json=as_json)


@click.command()
@_temporal_option
@_remote_option
@_queue_option
@_with_temporal("--access", default="edit", metavar="read|edit|full", help="the highest access that tasks may have.")
@_with_temporal(
    "--allow-command", multiple=True, metavar="PATTERN", help="what they may run, in place of the config's."
)
@config_option
def worker(
    temporal: str | None, remote: str, task_queue: str, access: str, allow_command: tuple[str, ...], config: str | None
) -> int:
    """It runs until it is stopped. Several may run at once, and no two take the same task."""
    if not temporal:
        return with_broker(chosen_config(config), _keep_picking_up)
    from acp_broker.interfaces.temporal.worker import serve

    async def work(broker: Broker) -> int:
        async with progress_lines() as report:
            broker.watch(_reporter(report))
            await serve(broker, temporal, remote, task_queue, report)
        return 0

    return with_broker(chosen_config(config), work, access=access, allow_commands=allow_command or None)


def show_plan(result: PlanRun, *, as_json: bool) -> None:
    if as_json:
        common.show_json(result)
    else:
        common.show("\n".join(plan_lines(result)))


def _follow(start: Callable[[Broker], Awaitable[PlanRun]], detach: bool, as_json: bool, config: str | None) -> int:
    async def work(broker: Broker) -> PlanRun:
        async with stopping_on_signals(broker, parent_is_gone), progress_lines() as report:
            broker.watch(_reporter(report))
            started = await start(broker)
            if detach:
                return started
            report(f"Plan {started.id} has {len(started.runs)} tasks")
            await broker.idle()
            return await broker.plan_status(started.id)

    return _conclude(with_broker(chosen_config(config), work), detach, as_json)


def _follow_on_temporal(address: str, config: str | None, plan_id: str, remote: str, *, is_unasked: bool) -> PlanRun:
    async def work(plans: Plans) -> PlanRun:
        async with progress_lines() as report:
            return await plans.follow(
                plan_id, remote, report, lambda run: report(plan_progress_line(run)), is_unasked=is_unasked
            )

    return _on_temporal(address, config, work)


def _ask(temporal: str | None, config: str | None, work: Callable[[Broker | Plans], Awaitable[T]]) -> T:
    return _on_temporal(temporal, config, work) if temporal else with_broker(chosen_config(config), work)


def _on_temporal(address: str, config: str | None, work: Callable[[Plans], Awaitable[T]]) -> T:
    from acp_broker.interfaces.temporal.client import Plans
    from acp_broker.interfaces.temporal.connection import connected

    chosen = chosen_config(config)

    async def main() -> T:
        gc.enable()
        async with connected(address) as client:
            return await work(Plans(client, chosen))

    return anyio.run(main)


def _conclude(result: PlanRun, detach: bool, as_json: bool) -> int:
    if detach and not as_json:
        common.show(result.id)
    else:
        show_plan(result, as_json=as_json)
    return 0 if detach else result.exit_code


def _reporter(report: Callable[[str], None]) -> Callable[[str, Sequence[Run]], None]:
    shown: dict[str, str] = {}

    def hear(_: str, runs: Sequence[Run]) -> None:
        for each in runs:
            if each.plan and each.status != "queued" and shown.get(each.id) != each.status:
                shown[each.id] = each.status
                report(plan_progress_line(each))
            if each.is_final:
                shown.pop(each.id, None)

    return hear


async def _keep_picking_up(broker: Broker) -> int:
    refusals: dict[str, str] = {}
    # It outlives the shell that started it. Ctrl-C stops the worker and not the plans, which another can pick up.
    async with stopping_on_signals(broker, lambda: False, ctrl_c_cancels=False) as stopped, progress_lines() as report:
        broker.watch(_reporter(report))
        report("Waiting for plans that nobody serves")
        while not stopped.event.is_set():
            for plan_id in await broker.unserved_plans():
                try:
                    await broker.pick_up_plan(plan_id)
                    report(f"Picked up plan {plan_id}")
                except BrokerError as error:
                    if refusals.get(plan_id) != str(error):
                        refusals[plan_id] = str(error)
                        report(f"Left plan {plan_id}: {error}")
            with anyio.move_on_after(_WORKER_POLL):
                await stopped.event.wait()
        await broker.idle()
    return 0
