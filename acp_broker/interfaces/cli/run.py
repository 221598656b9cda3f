"""`acp-broker run`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from acp_broker.agents.catalog import find_agent
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.recipe import Started, start_agent
from acp_broker.contract.config import Config, Profile
from acp_broker.contract.folders import state_folder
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
@click.option("--pass-env", metavar="NAME", multiple=True, help="A secret variable that the agent needs. Repeatable.")
@click.option("--launcher", metavar="'CMD ARGS'", help="bubblewrap, none, or a command to put before the agent's.")
@json_option
@config_option
@click.argument("goal")
def run(goal: str, as_json: bool, config: str | None, **flags: Any) -> int:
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
        settings = _with_launch(settings, name, parse(Profile, launch))
    task = parse(Task, {"goal": text_or_stdin(goal), **fields}, from_text=True)
    order = make_order(settings, state_folder(), task)
    head_start = _start_early(order)

    async def work(broker: Broker) -> int:
        from acp_broker.interfaces.cli.follow import see_through

        return await see_through(broker, lambda: broker.spawn_order(order, head_start), as_json=as_json)

    return with_broker(settings, work)


def _with_launch(config: Config, name: str, flags: Profile) -> Config:
    profile = config.agents.get(name) or Profile.model_construct()
    update = flags.model_dump(exclude_unset=True) | {"pass_env": [*profile.pass_env, *flags.pass_env]}
    if flags.command:
        # The agent starts in the workspace, but the user typed paths as seen from here.
        update["command"] = [
            os.path.abspath(word) if os.path.isfile(word) and "/" in word else word for word in flags.command
        ]
    return config.model_copy(update={"agents": {**config.agents, name: profile.model_copy(update=update)}})


def _start_early(order: Order) -> Started | None:
    """Let the agent boot while the rest of the broker loads. If it cannot, the run finds out why."""
    with suppress(AgentFailure, OSError):
        return start_agent(*order.choices[0])
    return None
