"""The lead's process. It is the user's own agent: it gets their environment, and none of a child's restraints."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NoReturn

import anyio
import anyio.to_thread

from acp_broker.agents.catalog import Agent, find_agent
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.install import ensure_installed
from acp_broker.agents.recipe import command_of, make_private_folder, value_of_variable
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput, Refused
from acp_broker.interfaces.editor.link import Link
from acp_broker.process.launch import Launch
from acp_broker.process.tree import ProcessTree, start
from acp_broker.rpc.pipes import read_some
from acp_broker.runs.order import DELEGATION_SERVER
from acp_broker.support.concurrency import background
from acp_broker.support.text import printable

LOGIN_FLAG = "--as-lead"
_STDERR_KEPT = 1500


def find_lead(config: Config, name: str | None) -> Agent:
    agent = find_agent(config, name)
    if agent.adapter.terminal:
        raise InvalidInput(f"agent: {agent.name} does not speak ACP, so it cannot lead. A lead can delegate to it")
    return agent


def become_lead(agent: Agent, arguments: list[str]) -> NoReturn:
    """For a login in a terminal, an editor adds arguments to the command that it knows, which is ours."""
    try:
        launch = _launch_of(agent)
        os.execve(launch.argv[0], [*launch.argv, *arguments], launch.env)
    except (AgentFailure, OSError) as error:
        raise Refused(cannot_start(agent, error)) from None


def cannot_start(agent: Agent, error: AgentFailure | OSError) -> str:
    cause = f"{error.message} {error.hint}" if isinstance(error, AgentFailure) else error
    return f"The lead agent {agent.name} could not start: {cause}"


class Lead(Link):
    def __init__(self, agent: Agent, tree: ProcessTree, folder: Path, max_frame_bytes: int) -> None:
        super().__init__(tree.kept.stdout, tree.kept.stdin, max_frame_bytes)
        self.tree = tree
        self.folder = folder
        """Private, and deleted with the lead however we end."""
        self.server_name = agent.adapter.dialect.mcp_name_prefix + DELEGATION_SERVER
        self.stderr_ended = anyio.Event()
        self._name = agent.name
        self._last_words = b""
        self._fault: str | None = None

    def end_input(self) -> None:
        self.outbox.close()
        self.tree.kept.close_stdin()

    def on_oversize(self) -> None:
        # The line may be a response, for which the editor would wait for ever.
        self._fault = f"sent a line longer than max_frame_bytes ({self.max_frame_bytes})"
        self.tree.kept.stop()

    def describe_end(self) -> str:
        error = self.tree.launch_error
        how = self._fault or (f"could not start: {error}" if error else self.tree.describe_exit())
        words = printable(self._last_words.decode(errors="replace").strip())
        return f"The lead agent {self._name} {how}." + (f" Its last output: {words}" if words else "")

    async def log(self, data: bytes) -> None:
        self._last_words = (self._last_words + data)[-_STDERR_KEPT:]
        await log(data)

    async def pass_on_stderr(self) -> None:
        while data := await read_some(self.tree.kept.stderr):
            await self.log(data)
        self.stderr_ended.set()


@asynccontextmanager
async def leading(agent: Agent, max_frame_bytes: int) -> AsyncIterator[Lead]:
    await ensure_installed(agent, lambda line: print(line, file=sys.stderr, flush=True))
    launch = _launch_of(agent)
    folder = make_private_folder(os.urandom(8).hex())
    async with ProcessTree(start(launch._replace(scratch=str(folder)))).running() as tree, background() as tasks:
        lead = Lead(agent, tree, folder, max_frame_bytes)
        tasks.start_soon(lead.outbox.keep_writing)
        tasks.start_soon(lead.pass_on_stderr)
        yield lead


async def log(data: bytes) -> None:
    def write() -> None:
        view = memoryview(data)
        with suppress(OSError):
            while view:
                view = view[os.write(2, view) :]

    # In a thread, since a log that nobody reads must not stop the children's clocks.
    await anyio.to_thread.run_sync(write, abandon_on_cancel=True)


def _launch_of(agent: Agent) -> Launch:
    env = {**os.environ, **agent.profile.env}
    for layer in agent.adapter.setup:
        if layer.when == ["lead"]:
            env |= {name: value_of_variable(value, env.get(name)) for name, value in layer.env.items()}
    return Launch(command_of(agent)[0], env, os.getcwd())
