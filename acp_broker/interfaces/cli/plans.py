"""`acp-broker plan` and `worker`."""

from collections.abc import Awaitable, Callable, Sequence

import anyio
import click

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.plan import PlanRun, load_plan
from acp_broker.contract.run import Run
from acp_broker.interfaces.cli import common
from acp_broker.interfaces.cli.common import chosen_config, config_option, json_option, with_broker
from acp_broker.interfaces.cli.describe import plan_lines, plan_progress_line
from acp_broker.interfaces.cli.progress import progress_lines
from acp_broker.interfaces.lifetime import parent_is_gone, stopping_on_signals

_WORKER_POLL = 0.5
_detach_option = click.option("--detach", is_flag=True, help="Print the plan's id and leave it to go on by itself.")


@click.group()
def plan() -> None:
    pass


@plan.command()
@click.argument("file")
@_detach_option
@json_option
@config_option
def run(file: str, detach: bool, as_json: bool, config: str | None) -> int:
    """Run the plan in a TOML or JSON file."""
    graph = load_plan(file)
    return _follow(lambda broker: broker.run_plan(graph, wait=False, detach=detach), detach, as_json, config)


@plan.command()
@click.argument("id")
@click.option("--retry-failed", is_flag=True, help="Also run again what failed, timed out or was blocked.")
@_detach_option
@json_option
@config_option
def resume(id: str, retry_failed: bool, detach: bool, as_json: bool, config: str | None) -> int:
    """Carry on with a plan that was cut short. Nothing that completed is repeated."""

    def start(broker: Broker) -> Awaitable[PlanRun]:
        return broker.resume_plan(id, retry_failed=retry_failed, wait=False, detach=detach)

    return _follow(start, detach, as_json, config)


@plan.command()
@click.argument("id")
@json_option
@config_option
def status(id: str, as_json: bool, config: str | None) -> None:
    """Show a plan's tasks."""
    show_plan(with_broker(chosen_config(config), lambda broker: broker.plan_status(id)), as_json=as_json)


@plan.command()
@click.argument("id")
@json_option
@config_option
def cancel(id: str, as_json: bool, config: str | None) -> None:
    """Stop a plan's runs, and keep workers from picking it up."""
    show_plan(with_broker(chosen_config(config), lambda broker: broker.cancel_plan(id)), as_json=as_json)


@click.command()
@config_option
def worker(config: str | None) -> int:
    """It runs until it is stopped. Several may run at once, and no two take the same task."""
    return with_broker(chosen_config(config), _keep_picking_up)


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

    result = with_broker(chosen_config(config), work)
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
