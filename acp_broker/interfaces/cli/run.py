"""`acp-broker run` and `resume`."""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from acp_broker.agents.catalog import find_agent
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.recipe import Started, start_agent
from acp_broker.contract.calls import ResumeFields
from acp_broker.contract.config import Config, Profile
from acp_broker.contract.folders import state_folder
from acp_broker.contract.model import parse
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.interfaces.cli.common import (
    chosen_config,
    config_option,
    json_option,
    show,
    show_json,
    tell,
    with_broker,
)
from acp_broker.interfaces.cli.task_flags import given_fields, task_flags, text_or_stdin
from acp_broker.runs.caller import caller_of_process
from acp_broker.runs.order import Order, make_order

if TYPE_CHECKING:
    from acp_broker.broker.broker import Broker
    from acp_broker.broker.handle import RunHandle

    Start = Callable[[Broker], Awaitable[RunHandle]]

_COMMAND_AGENT = "command"
_detach_option = click.option("--detach", is_flag=True, help="Print the id and leave the run to go on by itself.")


@click.command(params=task_flags())
@click.option("--command", metavar="'CMD ARGS'", help="Start this ACP agent instead of a named one.")
@click.option(
    "--pass-env", metavar="NAME", multiple=True, help="A secret variable for the agent and its commands. Repeatable."
)
@click.option("--launcher", metavar="'CMD ARGS'", help="bubblewrap, own, none, or a command to put before the agent's.")
@click.option("--record", metavar="FILE", help="Write a cassette, which `acp-broker stub FILE` plays.")
@_detach_option
@json_option
@config_option
@click.argument("goal")
def run(goal: str, record: str | None, detach: bool, as_json: bool, config: str | None, **flags: Any) -> int:
    """GOAL '-' reads standard input. The answer goes to standard output, and progress to standard error."""
    fields = given_fields(flags)
    launch = {name: fields.pop(name) for name in ("command", "pass_env", "launcher") if name in fields}
    if "command" in launch:
        if "agent" in fields:
            raise click.UsageError("Give --agent or --command, not both.")
        fields["agent"] = _COMMAND_AGENT
    settings = chosen_config(config)
    if launch:
        name = _COMMAND_AGENT if "command" in launch else find_agent(settings, fields.get("agent")).name
        settings = settings.with_profile(name, _as_seen_from_here(parse(Profile, launch)))
    task = parse(Task, {"goal": text_or_stdin(goal), **fields}, from_text=True)
    if detach and record is not None:
        raise click.UsageError("Give --record or --detach, not both.")
    if detach:
        return _report_detached(settings, lambda broker: broker.spawn(task, detach=True), as_json=as_json)
    caller = caller_of_process(os.getpid())._replace(can_ask=_person_is_there())
    order = make_order(settings, state_folder(), task, caller)
    if record is not None:
        return _follow_and_record(settings, order, record, as_json=as_json)
    head_start = None if task.key or order.task.workspace == "worktree" else _start_early(order)
    return _follow(settings, lambda broker: broker.spawn_order(order, head_start), as_json=as_json)


@click.command(params=task_flags(without=("cwd", "base")))
@_detach_option
@json_option
@config_option
@click.argument("id")
@click.argument("text", required=False)
def resume(id: str, text: str | None, detach: bool, as_json: bool, config: str | None, **flags: Any) -> int:
    """Without TEXT it carries on with the goal. With another agent, the work is handed over."""
    given = parse(ResumeFields, given_fields(flags), from_text=True).model_dump(exclude_unset=True)
    text = text and text_or_stdin(text)

    async def start(broker: Broker) -> RunHandle:
        from acp_broker.broker.handle import RunHandle

        asker = broker.on_behalf_of(broker.caller._replace(can_ask=_person_is_there()))
        return RunHandle(broker, (await asker.resume(id, text, wait=False, detach=detach, **given)).id)

    return (_report_detached if detach else _follow)(chosen_config(config), start, as_json=as_json)


def _follow(config: Config, start: Start, *, as_json: bool) -> int:
    async def work(broker: Broker) -> int:
        from acp_broker.interfaces.cli.follow import see_through

        return await see_through(broker, lambda: start(broker), as_json=as_json)

    return with_broker(config, work)


def _follow_and_record(config: Config, order: Order, file: str, *, as_json: bool) -> int:
    from acp_broker.interfaces.cli.follow import see_through
    from acp_broker.testing.recording.recording import check_destination
    from acp_broker.testing.recording.tap import Tap

    tap = Tap(check_destination(file), config, order, tell)
    handles: list[RunHandle] = []

    async def work(broker: Broker) -> tuple[int, Run]:
        async def start() -> RunHandle:
            handles.append(await broker.spawn_order(tap.order))
            return handles[0]

        return await see_through(broker, start, as_json=as_json), await handles[0].status()

    exit_code, ended = with_broker(config, work)
    tap.save(ended)
    return exit_code


def _report_detached(config: Config, start: Start, *, as_json: bool) -> int:
    async def work(broker: Broker) -> Run:
        return await (await start(broker)).status()

    started = with_broker(config, work)
    if as_json:
        show_json(started)
    else:
        show(started.id)
    return 0


def _person_is_there() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def _as_seen_from_here(flags: Profile) -> Profile:
    """The agent starts in the workspace, but the user typed paths as seen from here."""
    if flags.command is None:
        return flags
    words = [os.path.abspath(word) if os.path.isfile(word) and "/" in word else word for word in flags.command]
    return flags.model_copy(update={"command": words})


def _start_early(order: Order) -> Started | None:
    """Let the agent boot while the rest of the broker loads. If it cannot, the run finds out why."""
    with suppress(AgentFailure, OSError):
        return start_agent(*order.choices[0])
    return None
