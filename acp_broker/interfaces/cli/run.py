"""`acp-broker run`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.recipe import Started, start_agent
from acp_broker.contract.config import Config, Profile
from acp_broker.contract.model import parse
from acp_broker.contract.task import Task
from acp_broker.interfaces.cli.common import chosen_config, config_option, json_option, with_broker
from acp_broker.interfaces.cli.task_flags import given_fields, task_flags, text_or_stdin
from acp_broker.runs.order import Order, make_order

if TYPE_CHECKING:
    from acp_broker.broker.broker import Broker

_COMMAND_AGENT = "command"


@click.command(params=task_flags())
@click.option("--command", metavar="'CMD ARGS'", help="Start this ACP agent instead of a named one.")
@click.option("--pass-env", metavar="NAME", multiple=True, help="A secret variable for --command's agent. Repeatable.")
@json_option
@config_option
@click.argument("goal")
def run(
    goal: str, command: str | None, pass_env: tuple[str, ...], as_json: bool, config: str | None, **fields: Any
) -> int:
    """GOAL '-' reads standard input. The answer goes to standard output, and progress to standard error."""
    settings = chosen_config(config)
    if command is not None:
        if fields["agent"]:
            raise click.UsageError("Give --agent or --command, not both.")
        fields["agent"] = _COMMAND_AGENT
        settings = _with_command(settings, command, pass_env)
    elif pass_env:
        raise click.UsageError("--pass-env goes with --command. For a named agent, set pass_env in its profile.")
    order = make_order(settings, parse(Task, {"goal": text_or_stdin(goal), **given_fields(fields)}, from_text=True))
    head_start = _start_early(order)

    async def work(broker: Broker) -> int:
        from acp_broker.interfaces.cli.follow import see_through

        return await see_through(broker, lambda: broker.spawn_order(order, head_start), as_json=as_json)

    return with_broker(settings, work)


def _with_command(config: Config, command: str, pass_env: tuple[str, ...]) -> Config:
    profile = parse(Profile, {"command": command, "pass_env": list(pass_env)})
    # The agent starts in the workspace, but the user typed paths as seen from here.
    words = [os.path.abspath(word) if os.path.isfile(word) and "/" in word else word for word in profile.command or ()]
    profile = profile.model_copy(update={"command": words})
    return config.model_copy(update={"agents": {**config.agents, _COMMAND_AGENT: profile}})


def _start_early(order: Order) -> Started | None:
    """Let the agent boot while the rest of the broker loads. If it cannot, the run finds out why."""
    with suppress(AgentFailure, OSError):
        return start_agent(order.agent, order.needs)
    return None
