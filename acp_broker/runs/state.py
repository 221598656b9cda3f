"""All that is known of a live run, and the `Run` that shows it."""

import os
from collections.abc import Callable
from pathlib import Path

from acp_broker.agents.environment import secret_values
from acp_broker.agents.session import Session
from acp_broker.contract.config import Limits
from acp_broker.contract.events import Action, AgentEvent
from acp_broker.contract.run import Activity, Run, Steer
from acp_broker.runs.clock import Clock
from acp_broker.runs.gate import Gate
from acp_broker.runs.order import Order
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
        self, run: Run, order: Order, limits: Limits, redactor: Redactor, on_error: Callable[[OSError], None]
    ) -> None:
        self.run = run
        """The fields that change seldom. `snapshot` adds the others."""
        self.folder = Path(run.transcript).parent
        self.changed = Signal()
        self.revision = 0
        self.redactor = redactor
        self.recorder = Recorder(self.folder, limits.max_transcript_bytes, redactor, on_error)
        self.progress = Progress(self.recorder, redactor)
        self.gate = Gate(order.rights, self.progress, self.recorder)
        self.steering = Steering(self.caught_up)
        self.clock = Clock(order.task, self.progress)
        self.session: Session | None = None
        self.has_been_prompted = False
        self._summary_chars = order.task.max_summary_chars

    def observe(self, event: AgentEvent) -> None:
        self.progress.observe(event)

    def caught_up(self) -> None:
        self.recorder.flush()
        self.revision += 1
        self.changed.fire()

    async def permit(self, action: Action) -> bool:
        return await self.gate.permit(action)

    def update(self, **fields: object) -> None:
        self.run = self.run.model_copy(update=fields)
        self.caught_up()

    def notice(self, text: str) -> None:
        self.recorder.note("notice", text)
        self.caught_up()

    def begin_turn(self, prompt: str) -> None:
        self.has_been_prompted = self.clock.in_turn = True
        self.gate.in_this_turn.clear()
        self.progress.begin_turn()
        self.recorder.note("prompt", prompt)
        self.caught_up()

    def summary(self, limit: int | None = None) -> tuple[str | None, bool]:
        return read_summary(self.folder, limit or self._summary_chars)

    def snapshot(self) -> Run:
        summary, is_cut = self.summary()
        steers, session, elapsed = self.steering.all, self.session, self.clock.elapsed
        omitted = {**self.run.omitted, "denied": self.gate.omitted, "steers": len(steers) - _MAX_STEERS_SHOWN}
        fields = {
            "summary": summary,
            "summary_truncated": is_cut,
            "model": session and session.model and self.progress.shorten(session.model),
            "usage": session and session.usage,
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

    def _activity(self) -> Activity:
        return Activity(
            tool=next(filter(None, reversed(self.progress.open_tools.values())), None),
            plan=self.progress.plan,
            idle_seconds=round(self.clock.silence, 1),
            seconds_left=round(max(self.clock.left, 0), 1),
        )


def redactor_for(order: Order) -> Redactor:
    return Redactor(secret_values(os.environ) | secret_values(order.agent.profile.env))
