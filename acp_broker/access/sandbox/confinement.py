"""A running sandbox: the words that put a command into it, and taking back what commands should not have made."""

import json
import os
import shutil
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from subprocess import DEVNULL

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from acp_broker.access.sandbox import bubblewrap, mounts
from acp_broker.access.sandbox.guarded import GuardedPaths
from acp_broker.access.sandbox.index import index_without
from acp_broker.access.sandbox.proxy import HostJudge, forward_port, serve_proxy
from acp_broker.access.sandbox.start import Shell
from acp_broker.access.toolchains import without_secrets
from acp_broker.rpc.pipes import read_some
from acp_broker.support.inotify import NAMES, FolderWatch

_FOR_EACH_COMMAND = "--unshare-user --cap-drop ALL --die-with-parent --dev-bind / /"
_MAX_PORTS = 250
_ERROR_POLL = 0.05
_LOOPBACK = "localhost,127.0.0.1,::1"
_OUTSIDE_ONLY = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "DISPLAY", "WAYLAND_DISPLAY")
# Each would reach for the network unasked, and be put to the user as the command's wish.
_QUIET = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "CHECKPOINT_DISABLE": "1",
    "DO_NOT_TRACK": "1",
}


class SandboxFailure(Exception):
    pass


class Confinement:
    def __init__(self, shell: Shell, aside: Path, on_taken_back: Callable[[str, Path | None], None]) -> None:
        """`aside` is the folder that gets what is taken back."""
        self._env = {"TMPDIR": "/tmp", **_QUIET}
        self._shell = shell
        self._aside = aside
        self._on_taken_back = on_taken_back
        self._watch = FolderWatch(NAMES)
        self._guarded = GuardedPaths(shell.boundary, self._watch)
        self._turn = anyio.Lock(fast_acquire=True)
        self._holder: socket.socket | None = None
        self._holder_pid = ""
        """As the agent knows it, whose process table may not be ours."""
        self._commands = 0
        self._may_have_written = False
        """Whether any process has been alive in the sandbox since the last look at the workspace."""

    async def open(self, tasks: TaskGroup, judge_host: HostJudge) -> None:
        """Wait for the holder, serve its ports, and prove that a command can be started."""
        listeners = await self._meet_holder()
        if listeners:
            proxy = f"http://127.0.0.1:{listeners[-1].getsockname()[1]}"
            variables = {"http_proxy": proxy, "https_proxy": proxy, "all_proxy": "", "no_proxy": _LOOPBACK}
            self._env |= variables | {name.upper(): value for name, value in variables.items()}
            self._env |= {"NODE_USE_ENV_PROXY": "1"} if self._shell.boundary.rights.allow_hosts else {}
            tasks.start_soon(serve_proxy, listeners.pop(), judge_host)
        for listener in listeners:
            tasks.start_soon(forward_port, listener)
        # Inside an enclosure, only what is in there too can join it.
        if "--pid" in self._shell.namespaces:
            await self._prove()

    async def _prove(self) -> None:
        async with self.inside("/") as entry:
            done = await anyio.run_process([*entry, "/bin/sh", "-c", ":"], check=False, env={}, stdin=DEVNULL)
        if done.returncode:
            raise SandboxFailure(done.stderr.decode(errors="replace").strip())

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in env.items() if name not in _OUTSIDE_ONLY}
        for name, value in kept.items():
            # git's settings come in pairs, and a token has no name of its own there.
            key = env.get(name.replace("_VALUE_", "_KEY_"), "") if name.startswith("GIT_CONFIG_VALUE_") else "x"
            if key != "x" or "://" in value:
                kept[name] = without_secrets(f"{key}={value}").removeprefix(f"{key}=")
        return kept | self._env

    @asynccontextmanager
    async def inside(self, cwd: str) -> AsyncIterator[list[str]]:
        """Around a command in the sandbox. It gives the words that go before it."""
        async with self._turn:
            await self._look()
            # Its id may be another process's by now.
            if self._holder is None or _has_hung_up(self._holder):
                raise SandboxFailure("its first process has ended")
            guards = await anyio.to_thread.run_sync(self._guarding)
            self._commands += 1
            self._may_have_written = True
        try:
            yield [
                *(str(shutil.which("nsenter")), "--target", self._holder_pid, "--preserve-credentials"),
                *(
                    *self._shell.namespaces,
                    bubblewrap.program(),
                    *_FOR_EACH_COMMAND.split(),
                    *guards,
                    "--chdir",
                    cwd,
                    "--",
                ),
            ]
        finally:
            self._commands -= 1
            async with self._turn:
                await self._look()

    @asynccontextmanager
    async def outside(self) -> AsyncIterator[None]:
        """Around what was allowed outside the sandbox, whose work is as good as the user's own."""
        async with self._turn:
            await self._look()
        try:
            yield
        finally:
            async with self._turn:
                await self._look()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[bool]:
        """Around a file tool, so that no process can put a link in its way. It gives whether all stand still."""
        async with self._turn:
            if not (self._may_have_written and self._holder and "--pid" in self._shell.namespaces):
                yield True
                return
            try:
                with anyio.CancelScope(shield=True):
                    is_still = await self._ask_holder(b"p") == b"y"
                yield is_still
            finally:
                with suppress(OSError):
                    self._holder.send(b"r")

    async def close(self) -> None:
        """Once all its processes are gone."""
        if self._holder:
            self._holder.close()
            self._holder = None
        try:
            if self._may_have_written:
                await self._sweep()
        finally:
            # The kernel takes some milliseconds over it, for which the run need not wait.
            threading.Thread(target=self._watch.close, daemon=True).start()

    async def _look(self) -> None:
        if not self._may_have_written:
            return await anyio.to_thread.run_sync(self._guarded.adopt)
        # Asked first: a process that ends during the sweep may have written after it.
        self._may_have_written = bool(self._commands) or await self._ask_holder(b"?") != b"n"
        return await self._sweep()

    async def _sweep(self) -> None:
        for name, kept_at in (await anyio.to_thread.run_sync(self._guarded.sweep, self._aside)).items():
            self._on_taken_back(name, kept_at)

    async def _ask_holder(self, request: bytes) -> bytes:
        assert self._holder
        with suppress(OSError):
            self._holder.send(request)
            return await read_some(self._holder.fileno())
        return b""

    async def _meet_holder(self) -> list[socket.socket]:
        folder = self._shell.folder
        assert self._shell.holder_listener
        with self._shell.holder_listener.dup() as listener:
            listener.setblocking(False)
            while self._holder is None:
                with anyio.move_on_after(_ERROR_POLL):
                    await anyio.wait_readable(listener)
                with suppress(BlockingIOError):
                    self._holder = listener.accept()[0]
                if self._holder is None and (errors := _read(folder / "errors")):
                    raise SandboxFailure(errors.splitlines()[-1])
        await anyio.wait_readable(self._holder)
        greeting, descriptors, _, _ = socket.recv_fds(self._holder, 1, _MAX_PORTS)
        self._holder.setblocking(False)
        if not greeting:
            raise SandboxFailure(_read(folder / "errors") or "its first process has ended")
        self._holder_pid = str(json.loads(_read(folder / "info"))["child-pid"])
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    @cached_property
    def _secret_files(self) -> list[Path]:
        return [path for path in mounts.secret_files(self._shell.boundary) if not path.is_relative_to("/etc")]

    @cached_property
    def _shown_settings(self) -> list[Path]:
        return list(filter(self._shell.boundary.shows, self._shell.boundary.settings))

    def _guarding(self) -> list[str]:
        """Mounted for each command, since a mount on a file is lost when the user saves that file anew."""
        boundary, shared = self._shell.boundary, self._shell.folder / "shared"
        hidden = [path for path in self._guarded.hidden if boundary.shows(path)]
        protected = [path for path in self._guarded.protected if path != boundary.rights.own_git]
        found = mounts.guarding(boundary.root, protected, [*hidden, *self._secret_files])
        stand_ins = {}
        for file in {*self._shown_settings, *(path / "config" for path in protected if path.name == ".git")}:
            if (text := boundary.cleaned(file)) is not None and not boundary.hides(str(file)):
                stand_ins[file] = f"settings{hash((file, text))}"
                if not (shared / stand_ins[file]).exists():
                    (shared / stand_ins[file]).write_text(text)
        for checkout, git_folder in boundary.checkouts.items():
            if name := index_without(hidden, checkout, git_folder / "index", shared):
                stand_ins[git_folder / "index"] = name
        found |= {file: ["--ro-bind", str(mounts.SHARED / name)] for file, name in stand_ins.items()}
        return mounts.in_order(found)


def _has_hung_up(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""
