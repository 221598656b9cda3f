"""One run's life: wait for its turn, work, stop everything, measure, store."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import anyio
import anyio.to_thread

from acp_broker.agents.acp.session import AcpSession
from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.recipe import Started
from acp_broker.agents.session import Bounds, StopReason
from acp_broker.contract.config import Limits
from acp_broker.contract.errors import StorageError
from acp_broker.contract.run import Delivery, Run
from acp_broker.contract.task import SteerMode
from acp_broker.runs import brief, changes, outcome
from acp_broker.runs.claim import Claims
from acp_broker.runs.conversation import TOOL_PATIENCE, Conversation
from acp_broker.runs.order import Order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.record.store import Store
from acp_broker.runs.state import RunState
from acp_broker.support.concurrency import background
from acp_broker.support.text import clip, one_line

_MESSAGE_CHARS = 3000
_STEER_PATIENCE = TOOL_PATIENCE + 10


class Services(NamedTuple):
    """What a run gets from its broker."""

    limits: Limits
    store: Store
    claims: Claims
    slots: AbstractAsyncContextManager[object]
    start_agent: Callable[[Order], Started]


class LiveRun:
    def __init__(self, run: Run, order: Order, redactor: Redactor, services: Services) -> None:
        self.id = run.id
        self.order = order
        self.state = RunState(run, order, services.limits, redactor, self._on_storage_error)
        self.result: Run | None = None
        self.finished = anyio.Event()
        self._services = services
        self._ending: Ending | None = None
        self._stop_reason: StopReason | None = None
        self._stoppable: anyio.CancelScope | None = None
        self._locks: list[int] = [services.store.owner.lock]

    def snapshot(self) -> Run:
        return self.result or self.state.snapshot()

    def stop(self, ending: Ending) -> None:
        """End the run, unless the agent has already done its work."""
        if self._stop_reason is None or ending.kind == "storage":
            self._ending = outcome.gravest(self._ending, ending)
            if self._stoppable:
                self._stoppable.cancel()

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
                async with self._reporting_failure():
                    async with self._unless_stopped():
                        await self._wait_for_turn(held)
                    if self._ending is None:
                        await self._work()
                async with self._reporting_failure():
                    await self._measure()
                self._finish()

    async def _wait_for_turn(self, held: AsyncExitStack) -> None:
        order, state = self.order, self.state
        if order.agent.adapter.package:
            from acp_broker.agents.install import ensure_installed

            await ensure_installed(order.agent, state.notice)
        if order.task.access != "read":
            folder = order.needs.root
            claim = self._services.claims.claim(
                folder, order.checkout is not None, lambda: state.notice(f"Waiting for another writer to {folder}")
            )
            self._locks += await held.enter_async_context(claim)
        await held.enter_async_context(self._services.slots)

    async def _work(self) -> None:
        state = self.state
        state.clock.start()
        state.recorder.note("status", f"running {self.order.agent.name} in {self.order.workspace}")
        state.update(status="running")
        self._services.store.save([state.snapshot()])
        recorded = anyio.Event()

        async def record_start() -> None:
            await anyio.to_thread.run_sync(changes.record_start, self.order.workspace, state.folder)
            recorded.set()

        async def keep_time() -> None:
            self.stop(await state.clock.run_out())

        async with background() as tasks:
            tasks.start_soon(keep_time)
            tasks.start_soon(record_start)
            await self._attempt(recorded)

    async def _attempt(self, may_prompt: anyio.Event) -> None:
        state, task, limits = self.state, self.order.task, self._services.limits
        started = self._services.start_agent(self.order)
        started.kept.hold(self._locks)
        session = state.session = AcpSession(started, Bounds(limits.startup_timeout, limits.max_frame_bytes), state)
        leftovers = (self.order.workspace / name for name in started.setup.leftovers)
        started.kept.remove_afterwards(path for path in leftovers if not path.exists())
        async with session.running(), self._unless_stopped(), self._reporting_failure():
            await session.open(one_line(state.run.goal, 80))
            state.update(enforced_by=started.setup.enforced_by)
            opening = brief.opening(task, started.needs, started.setup)
            await may_prompt.wait()
            self._stop_reason = await Conversation(session, state, opening).pursue(opening)

    async def _measure(self) -> None:
        state = self.state
        if state.clock.elapsed is not None:
            found = await anyio.to_thread.run_sync(changes.measure, self.order.workspace, state.folder, state.redactor)
            state.update(**found)

    def _finish(self) -> None:
        state = self.state
        state.steering.close(state.progress.replies)
        state.recorder.close()
        ending = outcome.gravest(self._ending, self._judgement())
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

    @asynccontextmanager
    async def _unless_stopped(self) -> AsyncIterator[None]:
        with anyio.CancelScope() as self._stoppable:
            if self._ending:
                self._stoppable.cancel()
            yield

    @asynccontextmanager
    async def _reporting_failure(self) -> AsyncIterator[None]:
        """Whatever goes wrong in one run is that run's result, and never reaches the others."""
        ending = None
        try:
            yield
        except AgentFailure as failure:
            ending = outcome.failure(failure.kind, failure.message, failure.hint)
        except StorageError as error:
            ending = outcome.storage_failure(error)
        except OSError as error:
            ending = outcome.failure("launch", str(error), "Check the folder and the machine's limits and free space.")
        except Exception as error:
            import traceback

            self.state.notice("".join(traceback.format_exception(error)))
            ending = outcome.failure("internal", repr(error), "This is a fault in the broker; the transcript has more.")
        self._ending = outcome.gravest(self._ending, ending)

    def _on_storage_error(self, error: OSError) -> None:
        self.stop(outcome.storage_failure(error))
