"""What happens in a session: the goal, the children's results, and rounds of checks and merges."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from acp_broker.agents.session import StopReason
from acp_broker.runs import brief
from acp_broker.runs.conversation import Conversation
from acp_broker.runs.order import Choice, Order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.placement import Placement
from acp_broker.runs.services import Services
from acp_broker.runs.state import RunState

if TYPE_CHECKING:
    from acp_broker.runs.checks.judges import Judges
    from acp_broker.runs.landing import Landing


class Work:
    def __init__(self, order: Order, state: RunState, placement: Placement, services: Services) -> None:
        self.failed_checks: Ending | None = None
        self._round = 1
        self._is_mending = False
        self._order = order
        self._state = state
        self._placement = placement
        self._services = services

    @cached_property
    def judges(self) -> Judges:
        from acp_broker.runs.checks.judges import Judges

        return Judges(self._order, self._state, self._placement, self._services)

    @cached_property
    def landing(self) -> Landing:
        from acp_broker.runs.landing import Landing

        return Landing(self._state, self._placement, self._services.store)

    async def do(self, conversation: Conversation, choice: Choice) -> StopReason:
        # A new attempt has not heard the last objection, so that round is given again.
        self._round -= self._is_mending
        self._is_mending = False
        reason = await conversation.begin()
        while reason == "end_turn" and (prompt := await self._next_prompt(choice)) is not None:
            reason = await conversation.go_on(prompt)
        return reason

    async def _next_prompt(self, choice: Choice) -> str | None:
        """What to say after a turn that ended well, or None if the work is over. It is empty for steers alone."""
        state, task, family = self._state, self._order.task, self._state.family
        if family.live:
            with state.busy_with("waiting for its children"):
                await state.changed.until(lambda: family.news or state.steering.waiting or not family.live)
        if family.news or state.steering.waiting:
            news, family.news = family.news, {}
            return brief.children(list(news.values()), list(family.live))
        self.failed_checks = None
        self._is_mending = False
        rounds_left = task.max_rounds - self._round
        has_checks = task.verify or task.reviewer or task.output_schema is not None
        found = await self.judges.examine(choice, self._round) if has_checks else None
        lands = self._placement.merges and not (found or state.steering.waiting)
        if lands:
            found = await self.landing.prepare(self.judges, choice, may_mend=rounds_left > 0)
        elif not found and rounds_left > 0 and (step := self._order.step) and step.catch_up:
            found = await self.landing.catch_up_with(step.catch_up, self.judges, choice)
        prompt = "" if state.steering.waiting else None
        if found and found.can_be_mended and rounds_left > 0:
            prompt = brief.objection(found.name, brief.join(found.text, found.withheld), rounds_left)
            self._round, self._is_mending = self._round + 1, True
        elif found:
            self.failed_checks = self.judges.ending_for(found)
        if lands and prompt is not None:
            await self.landing.go_back_to_work(keeps_turn=self._is_mending)
        elif lands and found:
            state.remember(has_passed=False)
        return prompt
