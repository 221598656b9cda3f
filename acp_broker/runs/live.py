"""One run's life: wait for its turn, work, stop everything, measure, store."""

from contextlib import AsyncExitStack

import anyio
import anyio.to_thread

from acp_broker.agents.catalog import Agent
from acp_broker.agents.session import StopReason
from acp_broker.contract.errors import StorageError
from acp_broker.contract.run import Delivery, Run
from acp_broker.contract.task import SteerMode
from acp_broker.runs import changes, outcome
from acp_broker.runs.attempts import Attempts
from acp_broker.runs.brake import Brake
from acp_broker.runs.budget import COST_UNKNOWN
from acp_broker.runs.clock import WARNING_SHARE
from acp_broker.runs.conversation import TOOL_PATIENCE, Conversation
from acp_broker.runs.order import Order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.services import Services
from acp_broker.runs.state import RunState
from acp_broker.support.concurrency import background
from acp_broker.support.text import clip

_MESSAGE_CHARS = 3000
_STEER_PATIENCE = TOOL_PATIENCE + 10


class LiveRun:
    def __init__(self, run: Run, order: Order, redactor: Redactor, services: Services) -> None:
        self.id = run.id
        self.order = order
        self.state = RunState(run, order, services.limits, redactor, self.stop)
        self.result: Run | None = None
        self.finished = anyio.Event()
        self._services = services
        self._brake = Brake(self.state.notice)
        self._stop_reason: StopReason | None = None
        self._locks: list[int] = [services.store.owner.lock]

    def snapshot(self) -> Run:
        return self.result or self.state.snapshot()

    def stop(self, ending: Ending) -> None:
        """End the run, unless the agent has already done its work."""
        if self._stop_reason is None or ending.kind == "storage":
            self._brake.pull(ending)

    async def steer(self, text: str, mode: SteerMode) -> Delivery:
        state = self.state
        steer = state.steering.add(text, mode, has_begun=state.has_been_prompted)
        if self.result is None:
            state.recorder.note("steer", text)
            state.caught_up()
        await state.changed.until(lambda: steer.delivery != "pending", _STEER_PATIENCE)
        return steer.delivery

    async def execute(self) -> None:
        """Always ends with a result. Only `stop` can cut it short."""
        with anyio.CancelScope(shield=True):
            # The checkout and the slot stay taken until the changes are measured.
            async with AsyncExitStack() as held:
                with self._brake.catching():
                    attempts = Attempts(self.order, self.state, self._brake, self._services, self._locks)
                    with self._brake.stoppable():
                        await attempts.install_first()
                        await self._wait_for_turn(attempts.choices[0].agent, held)
                    if self._brake.ending is None:
                        await self._work(attempts)
                with self._brake.catching():
                    await self._measure()
                self._finish()

    async def _wait_for_turn(self, agent: Agent, held: AsyncExitStack) -> None:
        order, state = self.order, self.state
        if order.task.access != "read":
            folder = order.checkout or order.workspace
            claim = self._services.claims.claim(
                folder, order.checkout is not None, lambda: state.notice(f"Waiting for another writer to {folder}")
            )
            self._locks += await held.enter_async_context(claim)
        await held.enter_async_context(self._services.slot_of(agent))
        await held.enter_async_context(self._services.slots)

    async def _work(self, attempts: Attempts) -> None:
        state = self.state
        state.clock.start()
        state.update(status="running")
        self._services.store.save([state.snapshot()])
        recorded = anyio.Event()

        async def record_start() -> None:
            await anyio.to_thread.run_sync(changes.record_start, self.order.workspace, state.folder)
            recorded.set()

        async def keep_time() -> None:
            await state.clock.until_used(WARNING_SHARE)
            state.run_short_of("time")
            self.stop(await state.clock.run_out())

        async def converse(conversation: Conversation) -> None:
            await recorded.wait()
            reason = await conversation.begin()
            if state.task.max_cost_usd and (state.usage is None or state.usage.cost_usd is None):
                self.stop(COST_UNKNOWN)
            self._stop_reason = reason

        async with background() as tasks:
            tasks.start_soon(keep_time)
            tasks.start_soon(record_start)
            await attempts.make(converse)

    async def _measure(self) -> None:
        state = self.state
        if state.clock.elapsed is not None:
            found = await anyio.to_thread.run_sync(changes.measure, self.order.workspace, state.folder, state.redactor)
            state.update(**{**found, "omitted": {**state.run.omitted, **found.get("omitted", {})}})

    def _finish(self) -> None:
        state = self.state
        state.steering.close(state.progress.replies)
        state.recorder.close()
        ending = outcome.gravest(self._brake.ending, self._judgement())
        self.result = self._final(ending)
        state.recorder.note("status", f"{ending.status}: {ending.message}" if ending else "completed")
        state.recorder.flush()
        try:
            self._services.store.save([self.result])
        except StorageError as error:
            self.result = self._final(outcome.gravest(ending, outcome.storage_failure(error)))
        changes.forget_start(state.folder)
        self.finished.set()

    def _final(self, ending: Ending | None) -> Run:
        state = self.state
        if ending:
            ending = ending._replace(message=clip(state.redactor.text(ending.message), _MESSAGE_CHARS))
        state.update(status=ending.status if ending else "completed", error=ending and ending.error)
        return state.snapshot()

    def _judgement(self) -> Ending | None:
        state = self.state
        if self._stop_reason is None:
            return None
        measured = state.run.changes
        return outcome.judge(
            outcome.Facts(
                stop_reason=self._stop_reason,
                answered=state.progress.answered,
                changed=bool(measured) if measured is not None else state.progress.has_edited,
                could_edit=self.order.task.access != "read",
                denied_anything=bool(state.gate.denied),
                denied_an_edit=state.gate.denied_an_edit,
            )
        )
