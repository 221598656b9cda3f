"""Running plans in this process. Every task is admitted at once, and waits in the queue for those before it."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from graphlib import TopologicalSorter

import anyio

from acp_broker.broker.view import View, is_final
from acp_broker.contract.calls import ApplyParams
from acp_broker.contract.config import Config
from acp_broker.contract.errors import BrokerError, InvalidInput, Refused
from acp_broker.contract.model import parse
from acp_broker.contract.plan import OnePlan, Plan, PlanRun
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.plans.book import Book, Step
from acp_broker.plans.schedule import await_turn
from acp_broker.runs import outcome
from acp_broker.runs.live import LiveRun
from acp_broker.runs.order import Earlier, Order, PlanStep, make_order
from acp_broker.runs.record.recall import recall


class Planner:
    def __init__(self, config: Config, view: View) -> None:
        self.book = Book(view.store)
        self._config = config
        self._view = view

    def start(self, plan: Plan) -> tuple[str, list[LiveRun]]:
        orders = {name: self._order(name, task.task) for name, task in plan.tasks.items()}
        for name in {name for task in plan.tasks.values() for name in task.after}:
            if orders[name].is_writer and orders[name].task.workspace == "worktree":
                raise InvalidInput(f"tasks.{name}.workspace: the tasks after it need its changes, so use `auto`")
        steps = {name: Step(task.after, task.tolerate_failures, "") for name, task in plan.tasks.items()}
        plan_id = self.book.new_id()
        return plan_id, self._admit(plan_id, steps, {}, orders)

    async def resume(
        self, plan_id: str, *, retry_failed: bool = False, only_interrupted: bool = False
    ) -> list[LiveRun]:
        """Run again what was cut short, and what that blocked. Nothing that completed is repeated."""
        seen = self.book.steps(plan_id)
        runs = {name: self._view.get(self._view.resolve_to_direct(step.run_id)) for name, step in seen.items()}
        if not all(run.is_final for run in runs.values()):
            raise Refused(f"Plan {plan_id} is still running")
        cut_short = {"interrupted"} if only_interrupted else {"interrupted", "cancelled"}
        orders: dict[str, Order] = {}
        for name in TopologicalSorter({name: step.after for name, step in seen.items()}).static_order():
            run = runs[name] = await self._finish_merging(runs[name]) if runs[name].status in cut_short else runs[name]
            can_start = all(each in orders or runs[each].status == "completed" for each in seen[name].after)
            is_freed = run.error and run.error.kind == "dependency" and can_start
            if run.status != "completed" and (retry_failed or run.status in cut_short or is_freed):
                orders[name] = self._order_again(name, run)
        return self._admit(plan_id, seen, seen, orders) if orders else []

    async def cancel(self, plan_id: str) -> None:
        view = self._view
        run_ids = [view.resolve_to_direct(step.run_id) for step in self.book.steps(plan_id).values()]
        self.book.want(plan_id, False)
        # All in one step, or a task would start in the place of one that was just stopped.
        for live in filter(None, map(view.own, run_ids)):
            live.stop(outcome.CANCELLED)
        if elsewhere := next((run_id for run_id in run_ids if view.store.standing(run_id)[1]), None):
            await view.ask_owner(elsewhere, "cancel_plan", id=plan_id)
        for run_id in run_ids:
            await view.until(run_id, is_final)

    def resolve(self, prefix: str) -> str:
        plan_id = self.book.full_id(parse(OnePlan, {"id": prefix}).id)
        self._view.resolve(next(iter(self.book.steps(plan_id).values())).run_id)
        return plan_id

    def result(self, plan_id: str) -> PlanRun:
        runs = {name: self._view.get(step.run_id) for name, step in self.book.steps(plan_id).items()}
        return PlanRun(id=plan_id, runs=runs)

    def _order(self, name: str, task: Task, earlier: Earlier | None = None) -> Order:
        try:
            return make_order(self._config, self._view.store.home, task, self._view.caller, earlier)
        except BrokerError as error:
            raise type(error)(f"tasks.{name}.{error}") from None

    def _order_again(self, name: str, run: Run) -> Order:
        store = self._view.store
        task, memo = recall(self._config, store.task_of(run.id)).model_copy(update={"key": None}), store.memo_of(run.id)
        # Work that conflicted or failed is left on its branch, and the task starts from the checkout as it is now.
        carries_on = run.status in ("interrupted", "cancelled") and (memo.was_prompted or memo.worktree)
        order = self._order(name, task, Earlier(run, task, memo, None) if carries_on else None)
        first, *others = order.choices
        if first.needs.earlier_session is None:
            return order
        # Nobody is there to hand the work over if the session turns out to be lost.
        afresh = first._replace(needs=first.needs._replace(earlier_session=None, earlier_cost=0))
        return order._replace(choices=(first, afresh, *others))

    async def _finish_merging(self, run: Run) -> Run:
        """A run that was stopped after its work had passed lacks only the merge, which is safe to do twice."""
        view = self._view
        if not view.store.memo_of(run.id).has_passed:
            return run
        from acp_broker.broker.delivery import CheckFailed, Deliverer
        from acp_broker.runs.landing import HeldBack

        try:
            run = await Deliverer(self._config, view).apply(ApplyParams(id=run.id), is_unasked=True)
            ending = outcome.conflict(run.workspace.conflicts, run) if run.workspace.conflicts else None
        except HeldBack as cause:
            ending = outcome.held_back(str(cause), run)
        except CheckFailed as cause:
            run = view.get(run.id)
            ending = outcome.Ending("incomplete", "checks", str(cause), "Use `plan resume --retry-failed`.")
        workspace = run.workspace.model_copy(update={"merged": ending is None})
        fields = {"status": ending.status if ending else "completed", "error": ending and ending.error}
        view.store.amend(run := run.model_copy(update={**fields, "workspace": workspace}))
        return run

    def _admit(
        self, plan_id: str, steps: Mapping[str, Step], seen: Mapping[str, Step], orders: Mapping[str, Order]
    ) -> list[LiveRun]:
        view, run_ids = self._view, {name: step.run_id for name, step in steps.items()}
        # An orchestrator's plan may be larger than max_children, as long as no more than that run at once.
        room = anyio.Semaphore(self._config.limits.max_children) if view.caller.parent else nullcontext()

        async def result_of(name: str) -> Run:
            await view.until(run_ids[name], is_final)
            return view.get(run_ids[name])

        def in_plan(name: str) -> Order:
            turn = partial(await_turn, steps[name].after, steps[name].tolerate_failures, result_of)
            return orders[name]._replace(step=PlanStep(plan_id, name, bool(steps[name].after), turn, room))

        def record(admitted: list[str]) -> None:
            run_ids.update(zip(orders, admitted, strict=True))
            changed = {name: steps[name]._replace(run_id=run_ids[name]) for name in orders}
            self.book.write(plan_id, changed, seen, is_wanted=view.caller.parent is None)

        return view.supervisor.admit(list(map(in_plan, orders)), record)[1]
