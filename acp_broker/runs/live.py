"""One run's life: wait for its turn, work, stop everything, measure, merge, store."""

from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from functools import partial

import anyio

from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.session import StopReason
from acp_broker.contract.errors import StorageError
from acp_broker.contract.run import Delivery, Run, Usage
from acp_broker.contract.task import SteerMode
from acp_broker.runs import changes, outcome
from acp_broker.runs.attempts import Attempts
from acp_broker.runs.batch import Batch
from acp_broker.runs.brake import Brake
from acp_broker.runs.budget import COST_UNKNOWN
from acp_broker.runs.conversation import TOOL_PATIENCE, Conversation
from acp_broker.runs.family import Family
from acp_broker.runs.order import Choice, Order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.placement import Placement
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.services import Services
from acp_broker.runs.state import Reporting, RunState
from acp_broker.runs.work import Work
from acp_broker.support.concurrency import background
from acp_broker.support.text import clip

_MESSAGE_CHARS = 3000
_STEER_PATIENCE = TOOL_PATIENCE + 10


class LiveRun:
    def __init__(
        self, run: Run, order: Order, redactor: Redactor, services: Services, parent: Family | None, batch: Batch | None
    ) -> None:
        self.id = run.id
        self.order = order
        self.parent = parent
        reporting = Reporting(services.config.limits, services.store, services.publish)
        self.state = RunState(run, order, reporting, redactor, parent, self.stop)
        self.result: Run | None = None
        self.is_stored = False
        self.finished = anyio.Event()
        self._services = services
        self._brake = Brake(self.state.notice)
        self._placement = Placement(order, batch, self.state, services)
        self._work = Work(order, self.state, self._placement, services)
        self._stop_reason: StopReason | None = None
        self._takes_no_stop = False
        self._changed_paths: list[str] = []
        """All of them, where `changes` has only the first."""

    @property
    def tree_usage(self) -> list[Usage | None]:
        return self.state.tree_usage

    @property
    def is_ending(self) -> bool:
        return bool(self._brake.ending or self._stop_reason)

    def snapshot(self) -> Run:
        return self.result or self.state.snapshot()

    def stop(self, ending: Ending) -> None:
        """End the run and its descendants, unless all that is left is to write down that it is done."""
        if not self._takes_no_stop or ending.kind == "storage":
            self._brake.pull(ending)
            self.state.family.stop_all(ending)

    async def steer(self, text: str, mode: SteerMode) -> Delivery:
        steer = self.state.steer(text, mode)
        await self.state.changed.until(lambda: steer.delivery != "pending", _STEER_PATIENCE)
        return steer.delivery

    async def refresh_diff(self) -> None:
        with suppress(AgentFailure):
            await self._placement.refresh_diff()

    async def execute(self) -> None:
        """Always ends with a result. Only `stop` can cut it short."""
        state, brake = self.state, self._brake
        with anyio.CancelScope(shield=True):
            # The checkout and the slot stay taken until the changes are measured.
            async with AsyncExitStack() as held:
                with brake.catching():
                    attempts = Attempts(self.order, state, brake, self._services, self._placement)
                    with brake.stoppable():
                        await self._get_ready(attempts, held)
                    if brake.ending is None:
                        await self._run(attempts)
                state.end_work()
                state.family.stop_all(brake.ending)
                await state.changed.until(lambda: not state.family.live)
                with brake.catching():
                    found = await self._placement.conclude()
                    self._changed_paths = (
                        [each.path.removeprefix(found.prefix) for each in found.files] if found else []
                    )
                for ending in filter(None, (self._judgement(), self._work.failed_checks)):
                    brake.pull(ending)
                if self._placement.worktree:
                    await self._bring_back()
                    await held.aclose()
                    with brake.catching():
                        await self._verify_batch()
                self._finish()

    async def _get_ready(self, attempts: Attempts, held: AsyncExitStack) -> None:
        if step := self.order.step:
            verdict = await step.await_turn()
            if isinstance(verdict, Ending):
                self.stop(verdict)
                return
            attempts.background = verdict
            await held.enter_async_context(step.room)
        await attempts.install_first()
        await self._placement.take(held, partial(self._slot, attempts.choices[0]))

    def _slot(self, choice: Choice) -> AbstractAsyncContextManager[object]:
        if self.order.is_review:
            return nullcontext()
        return self._services.slots.take(choice.agent, self.parent, is_orchestrator=self.order.task.role != "leaf")

    async def _run(self, attempts: Attempts) -> None:
        state = self.state
        state.clock.start()
        state.update(status="running")
        state.publish()

        async def record_start() -> None:
            await self._placement.record_start()
            attempts.may_open.set()

        async def keep_time() -> None:
            ending = await state.clock.run_out(lambda: state.run_short_of("time"))
            if self._stop_reason is None:
                self.stop(ending)

        async def converse(conversation: Conversation, choice: Choice) -> None:
            reason = await self._work.do(conversation, choice)
            if state.task.max_cost_usd and (state.usage is None or state.usage.cost_usd is None):
                self.stop(COST_UNKNOWN)
            self._stop_reason = reason
            self._takes_no_stop = self._placement.worktree is None

        async with background() as tasks, AsyncExitStack() as door:
            tasks.start_soon(keep_time)
            if self._placement.is_new and state.task.setup:
                with self._brake.stoppable():
                    await self._set_up(state.task.setup, attempts.placed(attempts.choices[0]))
            if self._brake.ending:
                return
            if state.task.role == "orchestrator":
                attempts.door = await door.enter_async_context(self._services.open_door(self.id))
            tasks.start_soon(record_start)
            await attempts.make(converse)

    async def _set_up(self, command: str, choice: Choice) -> None:
        from acp_broker.runs.checks.command import run_setup

        state, placement, order = self.state, self._placement, self.order
        with state.busy_with(f"setup: {command}"):
            passed, report, *_ = await run_setup(
                command,
                choice,
                state,
                placement.locks,
                is_users=order.setup_is_users,
                is_enclosed=order.caller.is_enclosed,
            )
        if not passed:
            self.stop(outcome.failure("workspace", f"setup failed: {report}", "Correct the task's `setup` command."))

    async def _bring_back(self) -> None:
        brake, landing = self._brake, self._work.landing
        has_ended_well = not brake.ending
        with brake.catching():
            if not brake.ending and self._placement.merges and await landing.has_work():
                self.state.publish()
                with brake.stoppable():
                    await landing.wait_for_turn()
                    self._takes_no_stop = True
                    if ending := await landing.merge():
                        brake.pull(ending)
        with brake.catching():
            await landing.put_away(has_ended_well=has_ended_well)

    async def _verify_batch(self) -> None:
        state, batch = self.state, self._placement.batch
        is_due = state.task.verify and state.run.workspace.merged and not (self.order.step or self._brake.ending)
        if batch and is_due and not batch.has_one_check:
            self._takes_no_stop = False
            batch.leave(self)
            with self._brake.stoppable(), state.busy_with("merged; waiting to verify its whole batch"):
                choice = next(each for each in self.order.choices if each.agent.name == state.run.agent)
                check = await batch.verdict(self.order, partial(self._work.judges.verify_merged, choice))
                state.update(checks=[*state.run.checks, check])
                if not check.passed:
                    self._brake.pull(outcome.failed_when_merged(check))

    def _finish(self) -> None:
        state, ending = self.state, self._brake.ending
        if self._placement.batch:
            self._placement.batch.leave(self)
        if state.task.role == "orchestrator":
            with suppress(StorageError):
                state.update_workspace(unmerged_children=self._placement.registry.left_by_children_of(self.id))
        self.result = self._final(ending)
        state.recorder.note("status", f"{ending.status}: {ending.message}" if ending else "completed")
        state.recorder.flush()
        try:
            state.remember()
            self._services.store.save([self.result])
            self.is_stored = True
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

    def _forbidden_changes(self) -> list[str]:
        """Where nothing held the agent, only its changes show whether it kept to its rights."""
        run, permissions = self.state.run, self.state.permissions
        if run.enforced_by != "requests" or self.order.task.access == "full" or permissions.has_allowed_writing:
            return []
        return [
            path for path in self._changed_paths if not self.order.is_writer or permissions.rights.boundary.guards(path)
        ]

    def _judgement(self) -> Ending | None:
        state = self.state
        if self._stop_reason is None:
            return None
        measured = state.run.changes
        if forbidden := self._forbidden_changes():
            return outcome.changed_unasked(forbidden)
        return outcome.judge(
            outcome.Facts(
                stop_reason=self._stop_reason,
                answered=state.progress.answered,
                changed=self.order.is_writer
                and (bool(measured) if measured is not None else state.progress.has_edited),
                could_edit=self.order.is_writer,
                denied_anything=bool(state.permissions.denied),
                denied_an_edit=state.permissions.denied_an_edit,
            )
        )
