"""`acp-broker record`."""

import gc
import re

import click

from acp_broker.agents.adapter import built_in, built_in_names
from acp_broker.agents.catalog import find_agent
from acp_broker.agents.environment import known_secrets
from acp_broker.contract.config import Config, Profile
from acp_broker.interfaces.cli.common import tell
from acp_broker.testing.recording.proxy import record_process
from acp_broker.testing.recording.recording import Recording, check_destination


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--adapter", metavar="NAME", help="The built-in agent that this is, if its command does not show it.")
@click.argument("file")
@click.argument("command", metavar="-- AGENT...", nargs=-1, required=True)
def record(file: str, command: tuple[str, ...], adapter: str | None) -> int:
    """Give this to the client as the agent's command. `acp-broker stub FILE` plays the cassette."""
    gc.enable()
    profile = Profile(command=list(command), extends=adapter or _adapter_in(command))
    agent = find_agent(Config(agents={"command": profile}), "command")
    recording = Recording(check_destination(file), agent.dialect_name, known_secrets([agent], ()), tell)
    return record_process(agent.adapter.command, recording)


def _adapter_in(command: tuple[str, ...]) -> str | None:
    """The program may come after `node` or `npx`, by its own name or its package's."""
    for name in built_in_names():
        adapter = built_in(name)
        names = [adapter.command[0], adapter.package.name] if adapter.package else []
        if any(re.search(rf"(^|/){re.escape(each)}($|@)", word) for each in names for word in command):
            return name
    return None
