"""All that is known of a live run, and the `Run` that shows it."""

from collections.abc import Callable
from pathlib import Path

from acp_broker.agents.environment import known_secrets
from acp_broker.agents.session import Session
from acp_broker.contract.config import Limits
from acp_broker.contract.events import Action, AgentEvent
from acp_broker.contract.run import Activity, Run, Steer, Usage
from acp_broker.runs.budget import Spent
from acp_broker.runs.clock import Clock
from acp_broker.runs.gate import Gate
from acp_broker.runs.order import Order
from acp_broker.runs.outcome import Ending, storage_failure
from acp_broker.runs.progress import Progress
from acp_broker.runs.record.answer import read_summary
from acp_broker.runs.record.recorder import Recorder
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.steering import Steering
from acp_broker.support.concurrency import Signal
from acp_broker.support.text import clip

_MAX_STEERS_SHOWN = 50
_STEER_CHARS = 500


class RunState:
    """Also the listener of the run's sessions."""

    def __init__(
        self, run: Run, order: Order, limits: Limits, redactor: Redactor, stop: Callable[[Ending], None]
    ) -> None:
        self.run = run
        """The fields that change seldom. `snapshot` adds the others."""
        self.folder = Path(run.transcript).parent
        self.changed = Signal()
        self.revision = 0
        self.redactor = redactor
        self.recorder = Recorder(
            self.folder, limits.max_transcript_bytes, redactor, lambda error: stop(storage_failure(error))
        )
        self.progress = Progress(self.recorder, redactor)
        self.gate = Gate(order.rights, self.progress, self.recorder)
        self.steering = Steering(self.caught_up)
        self.clock = Clock(order.task, self.progress)
        self.session: Session | None = None
        self.has_been_prompted = self.session_was_prompted = False
        self.running_out_of: str | None = None
        self.task = order.task
        self._stop = stop
        self._earlier_usage: list[Usage] = []

    @property
    def usage(self) -> Usage | None:
        parts = [*self._earlier_usage, *([self.session.usage or Usage()] if self.session else [])]
        total = sum(parts[1:], parts[0]) if parts else None
        return total if total and total.model_dump(exclude_none=True) else None

    def use_session(self, session: Session, *, is_sandboxed: bool) -> None:
        self.gate.rights = self.gate.rights._replace(sandboxed=is_sandboxed)
        if self.session and self.session_was_prompted:
            self._earlier_usage.append(self.session.usage or Usage())
        self.session, self.session_was_prompted = session, False
        self.progress.answered = False
        self.progress.open_tools.clear()

    def observe(self, event: AgentEvent) -> None:
        self.progress.observe(event)

    def caught_up(self) -> None:
        self.recorder.flush()
        if self.task.max_tool_calls is not None or self.task.max_cost_usd:
            self._check_budget()
        self.revision += 1
        self.changed.fire()

    async def permit(self, action: Action) -> bool:
        return not self._spent().overrun(self.task) and await self.gate.permit(action)

    def update(self, **fields: object) -> None:
        self.run = self.run.model_copy(update=fields)
        self.caught_up()

    def run_short_of(self, what: str) -> None:
        self.running_out_of = self.running_out_of or what
        self.changed.fire()

    def notice(self, text: str) -> None:
        self.recorder.note("notice", text)
        self.caught_up()

    def begin_turn(self, prompt: str) -> None:
        self.has_been_prompted = self.session_was_prompted = self.clock.in_turn = True
        self.gate.in_this_turn.clear()
        self.progress.begin_turn()
        self.recorder.note("prompt", prompt)
        self.caught_up()

    def summary(self, limit: int | None = None) -> tuple[str | None, bool]:
        return read_summary(self.folder, limit or self.task.max_summary_chars)

    def snapshot(self) -> Run:
        summary, is_cut = self.summary()
        steers, session, elapsed = self.steering.all, self.session, self.clock.elapsed
        omitted = {**self.run.omitted, "denied": self.gate.omitted, "steers": len(steers) - _MAX_STEERS_SHOWN}
        fields = {
            "summary": summary,
            "summary_truncated": is_cut,
            "model": session and session.model and self.progress.shorten(session.model),
            "usage": self.usage,
            "denied": list(self.gate.denied),
            "steers": [
                Steer(text=clip(self.redactor.text(steer.text), _STEER_CHARS), mode=steer.mode, delivery=steer.delivery)
                for steer in steers[-_MAX_STEERS_SHOWN:]
            ],
            "activity": None if elapsed is None or self.run.is_final else self._activity(),
            "tool_calls": dict(self.progress.tool_calls),
            "duration": elapsed and round(elapsed, 3),
            "omitted": {name: count for name, count in omitted.items() if count > 0},
        }
        return self.run.model_copy(update=fields)

    def _spent(self) -> Spent:
        usages = [*self._earlier_usage, self.session and self.session.usage]
        return Spent(self.progress.tool_calls.total(), sum(usage.cost_usd or 0 for usage in usages if usage))

    def _check_budget(self) -> None:
        spent = self._spent()
        self.running_out_of = self.running_out_of or spent.nearly_used(self.task)
        if ending := spent.overrun(self.task):
            self._stop(ending)

    def _activity(self) -> Activity:
        return Activity(
            tool=next(filter(None, reversed(self.progress.open_tools.values())), None),
            plan=self.progress.plan,
            idle_seconds=round(self.clock.silence, 1),
            seconds_left=round(max(self.clock.left, 0), 1),
        )


def redactor_for(order: Order) -> Redactor:
    agents = [choice.agent for choice in order.choices]
    return Redactor(known_secrets(agents, order.choices[0].needs.mcp_servers.values()))
