"""Agent processes that were started ahead of the runs that need them. Nothing has been said to a spare."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread

from acp_broker.agents.environment import paths_of
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.fit import fit
from acp_broker.agents.programs import find_program
from acp_broker.agents.recipe import Started, start_agent
from acp_broker.contract.config import Limits
from acp_broker.runs.order import Choice
from acp_broker.support.concurrency import Signal


class _Spare(NamedTuple):
    started: Started
    conditions: object
    """All that its start depended on. None for a head start, which is for one run that is already on its way."""
    expires: float


class Spares:
    """A spare is used once, and only by a run that would have started the very same process."""

    def __init__(self, limits: Limits, *, keeps_warm: bool) -> None:
        self._most = limits.max_spares if keeps_warm else 0
        self._lifetime = limits.spare_timeout
        self._waiting: list[_Spare] = []
        self._dismissed: list[Started] = []
        self._changed = Signal()

    def add_head_start(self, started: Started) -> None:
        self._waiting.append(_Spare(started, None, float("inf")))

    def replace(self, choice: Choice) -> None:
        """Start a spare like the agent that a run has just prompted."""
        if not self._most or any(_is_for(spare, choice) for spare in self._waiting):
            return
        with suppress(AgentFailure, OSError):
            # Taken first, so that a change during the start shows as one.
            conditions = _conditions(choice)
            self._waiting.append(_Spare(start_agent(*choice), conditions, time.monotonic() + self._lifetime))
        while len(self._waiting) > self._most:
            self._dismiss(self._waiting[0])
        self._changed.fire()

    def take_or_start(self, choice: Choice) -> Started:
        for spare in list(self._waiting):
            is_head_start = spare.conditions is None and spare.started.agent is choice.agent
            if _is_for(spare, choice) and (is_head_start or _is_fresh(spare, choice)):
                self._waiting.remove(spare)
                return spare.started._replace(agent=choice.agent, needs=choice.needs)
            if is_head_start or _is_for(spare, choice):
                self._dismiss(spare)
        return start_agent(*choice)

    async def keep_tidy(self) -> None:
        while True:
            for spare in [spare for spare in self._waiting if spare.expires <= time.monotonic()]:
                self._dismiss(spare)
            while self._dismissed:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(self._dismissed.pop().kept.release)
            soonest = min((spare.expires for spare in self._waiting), default=float("inf"))
            with anyio.move_on_after(soonest - time.monotonic()):
                await self._changed.wait()

    def close(self) -> None:
        self._most = 0
        while self._waiting:
            self._dismiss(self._waiting[0])
        while self._dismissed:
            self._dismissed.pop().kept.release()

    def _dismiss(self, spare: _Spare) -> None:
        self._waiting.remove(spare)
        spare.started.kept.stop()
        self._dismissed.append(spare.started)
        self._changed.fire()


def _is_for(spare: _Spare, choice: Choice) -> bool:
    started = spare.started
    has_its_mounts = not started.enclosure or started.needs.reachable == choice.needs.reachable
    return has_its_mounts and started.agent == choice.agent and started.needs.at_launch == choice.needs.at_launch


def _is_fresh(spare: _Spare, choice: Choice) -> bool:
    return spare.started.kept.is_running and spare.conditions == _conditions(choice)


def _conditions(choice: Choice) -> object:
    agent, needs = choice
    stamps = []
    for path in _read_at_start(choice):
        with suppress(OSError):
            found = path.stat()
            stamps.append((path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return dict(os.environ), find_program(agent.adapter), fit(agent, needs, os.environ), stamps, _inode(needs.workspace)


def _inode(folder: Path) -> int | None:
    """A sandbox keeps the folder that it was started with, even if another takes its name."""
    return folder.stat().st_ino if folder.exists() else None


def _read_at_start(choice: Choice) -> Iterator[Path]:
    agent, needs = choice
    adapter = agent.adapter
    yield from paths_of(agent, (*adapter.config_files, *adapter.env_files))
    homes = paths_of(agent, adapter.sandbox.writable)
    for folder in (*homes, needs.workspace, *needs.workspace.parents):
        for name in (*(adapter.read_at_start or ()), *(adapter.sandbox.read_only if folder in homes else ())):
            yield folder / name
            if name.endswith("/") and (folder / name).is_dir():
                yield from sorted((folder / name).iterdir())
