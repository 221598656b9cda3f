"""Running a task's own command, `setup` or `verify`, where its agent works."""

import os
from pathlib import Path
from typing import NamedTuple

from acp_broker.agents import sandbox
from acp_broker.agents.adapter import Adapter
from acp_broker.agents.environment import environment_for
from acp_broker.agents.recipe import make_private_folder
from acp_broker.process.launch import Launch
from acp_broker.process.tree import run_to_end
from acp_broker.runs.order import Choice
from acp_broker.runs.record.redaction import StreamRedactor
from acp_broker.runs.state import RunState

_TAIL_CHARS = 8000


class Outcome(NamedTuple):
    passed: bool
    report: str


async def run_command(
    command: str, folder: Path, choice: Choice, state: RunState, locks: list[int], *, is_sandboxed: bool
) -> Outcome:
    # It runs code that the agent wrote, so it gets no more than the agent did, and not the agent's own keys.
    agent = choice.agent._replace(adapter=Adapter.model_construct(description="", command=[]))
    launch = Launch(["/bin/sh", "-c", command], environment_for(agent), str(folder))
    if is_sandboxed:
        launch = launch._replace(scratch=str(make_private_folder(os.urandom(8).hex())))
        launch = sandbox.confine(launch, agent, choice.needs, is_agent=False)
    # Both streams in one, so that they stay in order.
    launch = launch._replace(argv=["/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *launch.argv])
    redactor = state.redactor
    tail, stream = "", StreamRedactor(redactor)

    def keep(text: str) -> None:
        nonlocal tail
        tail = (tail + stream.feed(text))[-_TAIL_CHARS:]

    tree = await run_to_end(launch, keep, tuple(locks), state.folder)
    ending = f"could not start: {tree.launch_error}" if tree.launch_error else tree.describe_exit()
    return Outcome(tree.exit_code == 0, f"`{redactor.text(command)}` {ending}\n{tail}{stream.finish()}".strip())
