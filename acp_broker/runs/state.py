"""All that is known of a live run, and the `Run` that shows it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from acp_broker.agents.session import Session
from acp_broker.contract.config import Limits
from acp_broker.contract.errors import StorageError
from acp_broker.contract.events import Action, AgentEvent, Form, ToolCalled
from acp_broker.contract.run import Activity, Question, Run, Steer, Usage, total_usage
from acp_broker.contract.task import SteerMode
from acp_broker.runs import steering
from acp_broker.runs.budget import Spent
from acp_broker.runs.clock import Clock
from acp_broker.runs.family import Family
from acp_broker.runs.order import Order
from acp_broker.runs.outcome import Ending, of_failure, storage_failure
from acp_broker.runs.permissions import PermissionHandler
from acp_broker.runs.progress import Progress
from acp_broker.runs.questions import Questions
from acp_broker.runs.record.answer import read_summary
from acp_broker.runs.record.memo import Memo
from acp_broker.runs.record.recorder import Recorder
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.record.store import Store
from acp_broker.runs.steering import Steering
from acp_broker.support.concurrency import Signal
from acp_broker.support.text import clip, spell_duration

_MAX_STEERS_SHOWN = 50
_STEER_CHARS = 500


class Reporting(NamedTuple):
    limits: Limits
    store: Store
    publish: Callable[[Run], None]


class RunState:
    """Also the listener of the run's sessions."""

    def __init__(
        self,
        run: Run,
        order: Order,
        reporting: Reporting,
        redactor: Redactor,
        parent: Family | None,
        stop: Callable[[Ending], None],
    ) -> None:
        limits = reporting.limits
        self.run = run
        """The fields that change seldom. `snapshot` adds the others."""
        self.task = order.task
        self.folder = Path(run.transcript).parent
        self.changed = Signal()
        self.revision = 0
        self.redactor = redactor
        self.recorder = Recorder(self.folder, limits.max_transcript_bytes, redactor, self._on_storage_error)
        self.progress = Progress(self.recorder, redactor)
        self.questions = Questions(limits.question_timeout, redactor, self._show_question)
        self.permissions = PermissionHandler(
            order, self.progress, self.recorder, self.questions, lambda cause: stop(of_failure(cause))
        )
        self.steering = Steering(self.caught_up)
        outer = parent.seconds_left if parent else lambda: order.caller.seconds_left
        self.clock = Clock(order.task, self.progress, outer)
        self.family = Family(lambda: self.clock.left, self._follow_family)
        self.session: Session | None = None
        self.session_id: str | None = None
        self.has_been_prompted = self.session_was_prompted = False
        self.running_out_of: str | None = None
        self.requests_in_hand = 0
        self.on_edit: Callable[[Sequence[str]], None] = lambda _: None
        self._is_off_the_clock = False
        self._reporting = reporting
        self._stop = stop
        self.memo = first_memo(order)
        self._earlier_usage: list[Usage | None] = []
        self._own_business: str | None = None

    @property
    def usage(self) -> Usage | None:
        return total_usage(self._usages)

    @property
    def tree_usage(self) -> list[Usage | None]:
        return [*self._usages, *self.family.usage]

    @property
    def additions(self) -> list[str]:
        return [*self.memo.additions, *(steer.text for steer in self.steering.all)]

    @property
    def _usages(self) -> list[Usage | None]:
        return [*self._earlier_usage, *([self.session.usage] if self.session and self.session_was_prompted else [])]

    def publish(self) -> None:
        """For what others must see at once, and what must outlast a crash."""
        try:
            self._reporting.publish(self.snapshot())
        except StorageError as error:
            self._on_storage_error(error)

    def remember(self, **fields: object) -> None:
        self.memo = self.memo.model_copy(update=fields)
        memo = self.memo.model_copy(update={"additions": self.additions})
        self._reporting.store.save_memo(self.run.id, self.redactor.json(memo.model_dump_json().encode()))

    def steer(self, text: str, mode: SteerMode) -> steering.Steer:
        steer = self.steering.add(text, mode, has_begun=self.has_been_prompted)
        if not self.run.is_final:
            self.recorder.note("steer", text)
            self.remember()
            self.caught_up()
        return steer

    def extend(self, seconds: float) -> None:
        self.clock.extend(seconds)
        if self.running_out_of == "time":
            self.running_out_of = None
        self.notice(f"The deadline moved by {spell_duration(seconds)}")
        self.publish()

    def end_work(self) -> None:
        self.questions.withdraw()
        self.steering.close(self.progress.replies)
        self.recorder.close()

    @contextmanager
    def busy_with(self, what: str) -> Iterator[None]:
        """Show something that the broker does for the run as its current activity."""
        self._own_business = self.progress.shorten(what)
        self.notice(self._own_business)
        self._follow_family()
        try:
            yield
        finally:
            self._own_business = None

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        self._is_off_the_clock = True
        self._follow_family()
        try:
            yield
        finally:
            self._is_off_the_clock = False
            self._follow_family()

    def turn_to(self, agent: str) -> None:
        if agent != self.run.agent:
            # Another agent's session is of no use to this one.
            self.remember(session=None, earlier_cost=0)
            self.update(agent=agent, resumable=False)

    def use_session(self, session: Session) -> None:
        self._earlier_usage = self._usages
        self.session, self.session_was_prompted = session, False
        self.progress.answered = False
        self.progress.open_tools.clear()

    def observe(self, event: AgentEvent) -> None:
        self.progress.observe(event)
        if isinstance(event, ToolCalled) and event.state != "open":
            if self.permissions.file_tools:
                self.permissions.file_tools.end(event.id)
            if event.paths and event.state == "completed":
                self.on_edit(event.paths)

    def caught_up(self) -> None:
        self.recorder.flush()
        if self.task.max_tool_calls is not None or self.task.max_cost_usd:
            self._check_budget()
        self.revision += 1
        self.changed.fire()

    async def judge(self, action: Action) -> str | None:
        self.requests_in_hand += 1
        try:
            overrun = self._spent().overrun(self.task)
            return overrun.message if overrun else await self.permissions.judge(action)
        finally:
            self.requests_in_hand -= 1

    async def fill_in(self, form: Form) -> dict[str, Any] | None:
        if not self.task.ask:
            self.notice(f"Declined the agent's question, as `ask` is off: {self.progress.shorten(form.message)}")
            return None
        async with self.questions.turn:
            return await self.questions.ask_for_values(form)

    def update(self, **fields: object) -> None:
        self.run = self.run.model_copy(update=fields)
        self.caught_up()

    def update_workspace(self, **fields: object) -> None:
        self.update(workspace=self.run.workspace.model_copy(update=fields))

    def run_short_of(self, what: str) -> None:
        self.running_out_of = self.running_out_of or what
        self.changed.fire()

    def notice(self, text: str) -> None:
        self.recorder.note("notice", text)
        self.caught_up()

    def begin_turn(self, prompt: str) -> None:
        if not self.session_was_prompted:
            self.remember(session=self.session_id, was_prompted=True)
            self.update(resumable=self.session_id is not None)
            self.publish()
        self.has_been_prompted = self.session_was_prompted = self.clock.in_turn = True
        self.permissions.in_this_turn.clear()
        self.progress.begin_turn()
        self.recorder.note("prompt", prompt)
        self.caught_up()

    def summary(self, limit: int | None = None) -> tuple[str | None, bool]:
        return read_summary(self.folder, limit or self.task.max_summary_chars)

    def snapshot(self) -> Run:
        summary, is_cut = self.summary()
        steers, session, elapsed = self.steering.all, self.session, self.clock.elapsed
        omitted = {**self.run.omitted, "denied": self.permissions.omitted, "steers": len(steers) - _MAX_STEERS_SHOWN}
        fields = {
            "summary": summary,
            "summary_truncated": is_cut,
            "model": session and session.model and self.progress.shorten(session.model),
            "usage": self.usage,
            "tree_usage": total_usage(self.tree_usage),
            "denied": list(self.permissions.denied),
            "steers": self._shown_steers(),
            "activity": None if elapsed is None or self.run.is_final else self._activity(),
            "tool_calls": dict(self.progress.tool_calls),
            "duration": elapsed and round(elapsed, 3),
            "omitted": {name: count for name, count in omitted.items() if count > 0},
        }
        return self.run.model_copy(update=fields)

    def _shown_steers(self) -> list[Steer]:
        unseen = self.steering.unseen(self.progress.replies)
        return [
            Steer(
                text=clip(self.redactor.text(steer.text), _STEER_CHARS),
                mode=steer.mode,
                delivery=steer.delivery,
                seen=steer not in unseen and steer.delivery != "undelivered",
            )
            for steer in self.steering.all[-_MAX_STEERS_SHOWN:]
        ]

    def _spent(self) -> Spent:
        return Spent(self.progress.tool_calls.total(), sum(usage.cost_usd or 0 for usage in self.tree_usage if usage))

    def _show_question(self, question: Question | None) -> None:
        if question:
            self.recorder.note("question", question.text)
        self.update(question=question, status="waiting" if question else "running")
        self._follow_family()
        self.publish()

    def _follow_family(self) -> None:
        waits_with_them = self.family.all_have_questions and bool(self.task.ask or not self.clock.in_turn)
        self.clock.set_paused(self.run.question is not None or waits_with_them or self._is_off_the_clock)
        self.caught_up()

    def _on_storage_error(self, error: Exception) -> None:
        self._stop(storage_failure(error))

    def _check_budget(self) -> None:
        spent = self._spent()
        self.running_out_of = self.running_out_of or spent.nearly_used(self.task)
        if ending := spent.overrun(self.task):
            self._stop(ending)

    def _activity(self) -> Activity:
        return Activity(
            tool=self._own_business or next(filter(None, reversed(self.progress.open_tools.values())), None),
            plan=self.progress.plan,
            idle_seconds=round(self.clock.silence, 1),
            seconds_left=round(max(self.clock.left, 0), 1),
        )


def first_memo(order: Order) -> Memo:
    launch = order.choices[0].agent.profile.model_dump(include={"command", "launcher", "pass_env"}, exclude_unset=True)
    fields: dict[str, Any] = {"launch": launch, "max_depth": order.max_depth}
    if (earlier := order.earlier) is None:
        return Memo(**fields)
    # Until this run is prompted, resuming it must lead to the same place as resuming the earlier one.
    needs = order.choices[0].needs
    fields |= {"session": needs.earlier_session, "earlier_cost": needs.earlier_cost}
    fields |= {"has_passed": False, "origin": earlier.memo.origin or earlier.run.id}
    fields["additions"] = [*earlier.memo.additions, *filter(None, [earlier.text])]
    return earlier.memo.model_copy(update=fields)
