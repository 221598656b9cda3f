"""The broker's operations as one session's lead has them."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from pydantic import BaseModel

from acp_broker.broker.broker import Broker
from acp_broker.broker.operations import OPERATIONS, perform
from acp_broker.contract import calls
from acp_broker.contract.model import parse
from acp_broker.contract.plan import PlanRun
from acp_broker.contract.run import Run
from acp_broker.interfaces.editor.children import Children
from acp_broker.interfaces.editor.link import Table

# The tools start a run and then wait for it. These would not tell us its id until it had ended.
_BLOCKING = ("delegate", "delegate_many")
_WITHOUT_WAITING = ("resume", "run_plan", "resume_plan")
_STARTING = ("spawn", "spawn_many", *_WITHOUT_WAITING)
_RECHECK_INTERVAL = 1


class Door:
    def __init__(self, broker: Broker, children: Children) -> None:
        self._broker = broker
        self._children = children

    def handlers(self) -> dict[str, Callable[[Table], Awaitable[BaseModel]]]:
        return {**{name: partial(self._do, name) for name in OPERATIONS if name not in _BLOCKING}, "wait": self._wait}

    async def _do(self, name: str, params: Table) -> BaseModel:
        # A run that starts must be adopted, even if the caller hangs up meanwhile.
        with anyio.CancelScope(shield=name in _STARTING):
            result = await perform(self._broker, name, params | {"wait": False} if name in _WITHOUT_WAITING else params)
        if name in _STARTING:
            for run in _runs_in(result):
                self._children.adopt(run)
        return self._children.for_lead(result) if isinstance(result, Run) else result

    async def _wait(self, params: Table) -> BaseModel:
        """Unlike the broker's own, it goes on while the person has a question."""
        given, children = parse(calls.WaitParams, params), self._children
        enough = any if given.mode == "any" else all
        with children.awaiting(given.ids), anyio.move_on_after(given.timeout):
            while True:
                runs = await self._broker.wait(given.ids, given.mode)
                if enough(run.is_final for run in runs) or any(map(self._asks_lead, runs)):
                    break
                # Another process's run changes without a sign.
                with anyio.move_on_after(_RECHECK_INTERVAL):
                    await children.changed.wait()
        return calls.Runs(runs=[children.for_lead(await self._broker.status(prefix)) for prefix in given.ids])

    def _asks_lead(self, run: Run) -> bool:
        return bool(run.question) and not self._children.is_with_person(run)


def _runs_in(result: BaseModel) -> list[Run]:
    if isinstance(result, PlanRun):
        return list(result.runs.values())
    assert isinstance(result, calls.Runs | Run)
    return [result] if isinstance(result, Run) else result.runs
