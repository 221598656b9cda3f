"""The broker's end of an agent's shell: it finds the command in each call, and says where and how it runs."""

import marshal
import os
import re
import shlex
import shutil
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup, UNIXSocketStream
from anyio.streams.buffered import BufferedByteStream

from acp_broker.access.sandbox.confinement import Confinement, SandboxFailure
from acp_broker.access.sandbox.guarded import TooMany
from acp_broker.access.sandbox.shell import FOLDER_DESCRIPTOR
from acp_broker.access.sandbox.start import GUARD, MISSED, Shell
from acp_broker.agents.adapter import ShellUse
from acp_broker.agents.catalog import Agent
from acp_broker.agents.environment import environment_for, secrets_filter
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.file_tools import FileToolGuard
from acp_broker.agents.session import CommandJudge, Place
from acp_broker.rpc.sockets import keep_accepting
from acp_broker.support.concurrency import background

_GONE = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.EndOfStream)


class _Call(NamedTuple):
    command: str
    folder: str
    folder_file: str | None


class ShellServer:
    def __init__(
        self, shell: Shell, use: ShellUse, agent: Agent, added: Mapping[str, Any], judge: CommandJudge, aside: Path
    ) -> None:
        """`added` are the variables that the adapter set for the agent's own process."""
        self._shell = shell
        self._use = use
        self._agent = agent
        self._added = {*added, "PATH"}
        self._judge = judge
        self._bash = shutil.which("bash") or "/bin/sh"
        self._notes: dict[str, None] = {}
        self._confinement = Confinement(shell, aside, self._taken_back) if shell.holder_listener else None
        self.file_tools: FileToolGuard | None = None
        """For an agent whose file tools do not go through the sandbox."""
        self._is_tried = anyio.Event()
        self._fault: Exception | None = None

    @asynccontextmanager
    async def serving(self, patience: float) -> AsyncIterator[None]:
        """The agent's processes must be gone before the block is left."""
        try:
            # A copy, since the original is closed with the keeper's pipes.
            with self._shell.listener.dup() as listener:
                listener.setblocking(False)
                async with background() as tasks:
                    if self._confinement and not self._use.file_tool_pattern:
                        self.file_tools = FileToolGuard(self._confinement.paused, tasks)
                    tasks.start_soon(self._prove, tasks, patience)
                    tasks.start_soon(keep_accepting, listener, lambda each: tasks.start_soon(self._serve, each))
                    yield
        finally:
            with anyio.CancelScope(shield=True), suppress(TooMany):
                if self._confinement:
                    await self._confinement.close()

    def paused(self) -> AbstractAsyncContextManager[object]:
        return self._confinement.paused() if self._confinement else nullcontext()

    async def await_proof(self) -> None:
        """Return once a command has been started in the sandbox, and raise if none can be."""
        await self._is_tried.wait()
        if self._fault:
            raise _failure(self._fault)

    async def _prove(self, tasks: TaskGroup, patience: float) -> None:
        try:
            if self._confinement:
                with anyio.fail_after(patience):
                    await self._confinement.open(tasks, self._judge_host)
        except (SandboxFailure, TooMany, OSError) as error:
            # Not told yet: an agent that fails to start takes its sandbox along, and its own failure is the cause.
            self._fault = error
        self._is_tried.set()

    async def _serve(self, connection: socket.socket) -> None:
        async with BufferedByteStream(await UNIXSocketStream.from_socket(connection)) as stream:
            with suppress(*_GONE):
                try:
                    await _send(stream, {"note": await self._run(stream)})
                except (SandboxFailure, TooMany, OSError) as error:
                    self._judge.fail(_failure(error))
                except AgentFailure as failure:
                    self._judge.fail(failure)

    async def _run(self, stream: BufferedByteStream) -> list[str]:
        """See one call through, and return the notes for the model."""
        request = await _receive(stream)
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in request["env"].items()}
        words, cwd = request["argv"], request["cwd"]
        if words == [MISSED]:
            self._judge.fail(_MISSED)
            return [_MISSED.message]
        argv = words[1:] if words[:1] == ["--"] else [self._bash, *words]
        if self._is_agents_own(words, given):
            await _have_run(stream, argv, given, cwd)
            return []
        await self.await_proof()
        # A login shell would read the user's profile, and lose the active environment's place on PATH.
        argv = [*(re.sub(r"^-[li]+c$", "-c", word) for word in argv[:-1] if word not in ("-l", "-i")), argv[-1]]
        call = self._call_in(argv, cwd)
        place = await self._judge.place(call.command, call.folder) if call else self._place_of_other(argv)
        if place.refusal:
            return [place.refusal]
        env = self._environment(given, is_command=call is not None or not place.is_outside)
        leaves_sandbox = place.is_outside and self._confinement is not None
        if call and (leaves_sandbox or not self._use.keeps_state):
            # Only what was judged runs. The agent's lines around it may read files that an earlier command wrote.
            tell = f" {FOLDER_DESCRIPTOR}>&- && pwd -P >&{FOLDER_DESCRIPTOR}"
            script = f"eval {shlex.quote(call.command)}{tell}" if call.folder_file else call.command
            argv, cwd = [self._bash, "--norc", "-c", script], call.folder
        file = call and call.folder_file
        if self._confinement is None:
            folder = await _have_run(stream, argv, env, cwd, tells_folder=bool(file))
        elif place.is_outside:
            async with self._confinement.outside():
                folder = await _have_run(stream, argv, env, cwd, tells_folder=bool(file))
        else:
            async with self._confinement.inside(cwd) as entry:
                env = self._confinement.environment(env)
                folder = await _have_run(stream, [*entry, *argv], env, "/", tells_folder=bool(file))
        if file and folder:
            folder = folder if self._shell.boundary.contains(folder) else self._shell.boundary.workspace
            self._judge.note_folder(folder)
            Path(file).write_text(f"{folder}\n", errors="surrogateescape")
        notes, self._notes = (self._notes, {}) if call else ({}, self._notes)
        return list(notes)

    def _is_agents_own(self, words: list[str], env: Mapping[str, str]) -> bool:
        """A hook of the user's, or a script such as an MCP server's, whose first line finds bash on PATH."""
        is_script = bool(words) and os.path.isabs(words[0]) and os.path.isfile(words[0])
        return is_script or (self._use.hook_variable or "") in env

    def _call_in(self, argv: list[str], cwd: str) -> _Call | None:
        found = len(argv) == 3 and argv[1] == "-c" and re.fullmatch(self._use.command_pattern, argv[2], re.S)
        if not found:
            return None
        parts = found.groupdict()
        try:
            (command,) = shlex.split(parts["quoted"]) if parts.get("quoted") else [parts["command"]]
            (folder,) = shlex.split(parts.get("folder") or ".")
        except ValueError:
            return None
        if prefix := self._agent.adapter.dialect.command_prefix:
            command = re.sub(f"\\A(?:{prefix})", "", command)
        # Only the agent's own file is written, whatever a command has made its script look like.
        file = parts.get("folder_file", "").strip("'")
        is_own_file = file and Path(os.path.normpath(file)).is_relative_to(self._shell.folder / "tmp")
        return _Call(command, os.path.normpath(os.path.join(cwd, folder)), file if is_own_file else None)

    def _place_of_other(self, argv: list[str]) -> Place:
        """For a call that holds no command of the model's, as far as we can tell."""
        is_file_tool = bool(self._use.file_tool_pattern and re.search(self._use.file_tool_pattern, argv[-1]))
        if self._confinement:
            return Place(is_outside=is_file_tool and self._judge.has_lent_a_path)
        return Place() if is_file_tool or self._use.asks else Place(refusal="Use the default shell.")

    def _environment(self, given: Mapping[str, str], *, is_command: bool) -> dict[str, str]:
        added = self._added | {name for name, value in given.items() if value.startswith(str(self._shell.folder))}
        env = {name: value for name, value in given.items() if name not in added}
        env |= {name: value for name, value in self._base.items() if name in added}
        # What the agent has added to PATH stays, such as its own ripgrep.
        theirs = [
            each for each in given.get("PATH", "").split(os.pathsep) if not each.startswith(str(self._shell.folder))
        ]
        ours = env.get("PATH", os.defpath).split(os.pathsep) if is_command else []
        env["PATH"] = os.pathsep.join(filter(None, dict.fromkeys([*ours, *theirs])))
        return {**self._without_secrets(env), GUARD: "true"}

    @cached_property
    def _base(self) -> dict[str, str]:
        return environment_for(self._agent)

    @cached_property
    def _without_secrets(self) -> Callable[[Mapping[str, str]], dict[str, str]]:
        return secrets_filter(self._agent)

    async def _judge_host(self, host: str) -> str | None:
        if reason := await self._judge.judge_host(host):
            self._notes[reason] = None
        return reason

    def _taken_back(self, name: str, kept_at: Path | None) -> None:
        self._notes[self._judge.note_taken_back(name, kept_at)] = None


async def _have_run(
    stream: BufferedByteStream, argv: list[str], env: dict[str, str], cwd: str, *, tells_folder: bool = False
) -> str:
    await _send(stream, {"note": [], "argv": argv, "env": env, "cwd": cwd, "tells_folder": tells_folder})
    return os.fsdecode((await _receive(stream))["folder"]).removesuffix("\n")


async def _send(stream: BufferedByteStream, message: dict[str, Any]) -> None:
    data = marshal.dumps(message)
    await stream.send(len(data).to_bytes(8) + data)


async def _receive(stream: BufferedByteStream) -> Any:
    return marshal.loads(await stream.receive_exactly(int.from_bytes(await stream.receive_exactly(8))))


_MISSED = AgentFailure(
    "launch",
    "The agent tried to run a command without the broker's shell, so the command did not run.",
    "Use the release that `acp-broker install` gives, and no wrapper that changes its PATH or SHELL.",
)


def _failure(error: Exception) -> AgentFailure:
    if isinstance(error, TooMany):
        return AgentFailure("launch", str(error), "Correct the task or the config.")
    cause = str(error) or "it did not start in time"
    return AgentFailure("launch", f"The sandbox failed: {cause}", 'With `launcher = "none"` commands ask instead.')
