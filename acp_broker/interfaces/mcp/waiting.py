"""Waiting for runs within one call of the host's."""

import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from acp_broker.contract import calls
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.run import Run
from acp_broker.interfaces.mcp import replies
from acp_broker.interfaces.mcp.backend import Backend
from acp_broker.support.concurrency import background
from acp_broker.support.text import some

PROGRESS_INTERVAL = 2.0
_LISTED = 200


@dataclass
class Call:
    """One tool call, which may take several requests if the user is asked on the way."""

    deadline: float
    report: Callable[[float, float | None, str], Awaitable[None]]
    may_ask: bool = True
    ids: list[str] = field(default_factory=list)
    """The runs that it has started or waits for."""

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - anyio.current_time(), 0)


async def wait_for(backend: Backend, call: Call, ids: list[str], mode: calls.WaitMode) -> list[Run]:
    """The runs when the model has something to act on, or as they stand at the call's deadline."""

    async def end_for_input() -> None:
        needed = await backend.input_needed(ids)
        if call.may_ask:
            raise needed
        out_of_rounds.cancel()

    async with background() as tasks:
        out_of_rounds = anyio.CancelScope()
        tasks.start_soon(_report_progress, backend, call, ids)
        tasks.start_soon(end_for_input)
        with out_of_rounds:
            while _only_user_is_needed(backend, runs := await _ask(backend, ids, mode, call.seconds_left), mode):
                if not call.seconds_left:
                    break
                with anyio.move_on_after(min(call.seconds_left, PROGRESS_INTERVAL)):
                    await backend.news()
            return runs
    return await _ask(backend, ids, mode, 0)


async def live_runs(backend: Backend, ids: list[str]) -> list[Run]:
    """Unlike `status` and `wait`, `list` never makes a result count as seen by an orchestrator."""
    page = calls.RunPage.model_validate(await backend.call("list", {"status": "live", "limit": _LISTED}))
    return [run for run in reversed(page.runs) if run.id.startswith(tuple(ids))]


async def _ask(backend: Backend, ids: list[str], mode: calls.WaitMode, timeout: float) -> list[Run]:
    return calls.Runs.model_validate(await backend.call("wait", {"ids": ids, "mode": mode, "timeout": timeout})).runs


def _only_user_is_needed(backend: Backend, runs: list[Run], mode: calls.WaitMode) -> bool:
    if (any if mode == "any" else all)(run.is_final for run in runs):
        return False
    return all(backend.is_with_user(run) for run in runs if run.question)


async def _report_progress(backend: Backend, call: Call, ids: list[str]) -> None:
    for count in itertools.count(1):
        await anyio.sleep(PROGRESS_INTERVAL)
        with suppress(BrokerError):
            lines = [replies.progress_of(run) for run in await live_runs(backend, ids)]
            await call.report(count, None, some(lines, 3) or "waiting")
