"""The turns of one session: prompting, delivering steers, and going on after a denial."""

import math
from collections import Counter
from collections.abc import Sequence

import anyio

from acp_broker.agents.attachments import Attachment
from acp_broker.agents.session import Session, StopReason
from acp_broker.runs import brief
from acp_broker.runs.state import RunState
from acp_broker.runs.steering import Steer
from acp_broker.support.concurrency import background

TOOL_PATIENCE = 30
_MAX_TURNS_AFTER_DENIAL = 20
_SETTLE_PATIENCE = 1
_MAX_REMINDERS = 2
_RECAP_CHARS = 2000


class Conversation:
    def __init__(self, session: Session, state: RunState, opening: str, images: Sequence[Attachment]) -> None:
        self._session = session
        self._state = state
        self._steering = state.steering
        self._progress = state.progress
        self._opening = opening
        self._told: Counter[str] = Counter()
        self._we_cancelled = False
        self._injections = 0
        self._images = images
        self._has_warned = False

    async def begin(self) -> StopReason:
        # An earlier attempt's work is in the workspace, and its steers still hold.
        prompt = self._restart() if self._state.has_been_prompted else self._opening
        return await self._pursue(prompt, self._images, self._steering.urgent)

    async def go_on(self, prompt: str) -> StopReason:
        if self._steering.waiting:
            await anyio.sleep(self._steering.pause)
        return await self._pursue(prompt, (), list(self._steering.waiting))

    async def _pursue(self, prompt: str, images: Sequence[Attachment], steers: list[Steer]) -> StopReason:
        """Prompt, and keep prompting until the agent has ended a turn by itself and no steer waits."""
        while True:
            reason = await self._turn(prompt, images, steers)
            was_cut = reason == "cancelled" and self._we_cancelled
            refusals = self._refusals_to_tell(reason)
            if not (was_cut or refusals or self._steering.waiting):
                return reason
            if self._steering.waiting:
                await anyio.sleep(self._steering.pause)
            prompt = brief.join(self._recap() if reason == "cancelled" else "", refusals)
            images = self._images if was_cut else ()
            steers = self._steering.urgent if was_cut or refusals else list(self._steering.waiting)

    async def _turn(self, prompt: str, images: Sequence[Attachment], steers: list[Steer]) -> StopReason:
        state = self._state
        text = brief.join(prompt, brief.steers([steer.text for steer in steers]))
        self._steering.hand_over(steers, "reprompted", self._progress.replies + 1)
        self._we_cancelled = False
        self._progress.answered &= not steers
        replies = self._progress.replies
        state.begin_turn(text)
        async with background() as tasks:
            tasks.start_soon(self._deliver_steers)
            if self._session.can_inject and not self._has_warned:
                tasks.start_soon(self._warn_near_the_end)
            try:
                reason = await self._session.prompt(text, images)
            finally:
                state.clock.in_turn = False
            # Until it is answered, nobody knows whether this turn took the steer or another turn must.
            await state.changed.until(lambda: not self._injections)
        # An agent ends a turn by itself only when its model has had all that was injected.
        had_all = reason != "cancelled" and self._progress.replies > replies
        self._steering.confirm(math.inf if had_all else self._progress.replies)
        return reason

    async def _deliver_steers(self) -> None:
        changed, clock = self._state.changed, self._state.clock
        while True:
            await changed.until(lambda: self._steering.urgent)
            await anyio.sleep(self._steering.pause)
            # An agent withholds a steer while its request is open, and whoever steers has seen enough to decide.
            self._state.questions.withdraw()
            await changed.until(lambda: not self._state.requests_in_hand, _SETTLE_PATIENCE)
            if not clock.in_turn:
                return
            if self._must_interrupt() or not await self._inject():
                break
        await changed.until(lambda: not self._progress.open_tools or self._must_interrupt(), TOOL_PATIENCE)
        self._we_cancelled = True
        await self._session.cancel()

    def _must_interrupt(self) -> bool:
        return any(steer.mode == "interrupt" for steer in self._steering.waiting)

    async def _inject(self) -> bool:
        if not self._session.can_inject:
            return False
        steers, progress = self._steering.urgent, self._progress
        # A reply that the model is already working on was asked for without the steer.
        seen_by_reply = progress.replies + (2 if progress.awaits_reply else 1)
        taken = await self._say_mid_turn(brief.steers([steer.text for steer in steers]))
        self._steering.hand_over(steers if taken else [], "injected", seen_by_reply)
        return taken

    async def _warn_near_the_end(self) -> None:
        state = self._state
        await state.changed.until(lambda: state.running_out_of)
        state.notice(f"Telling the agent to wrap up: it is running out of {state.running_out_of}")
        self._has_warned = await self._say_mid_turn(brief.wrap_up(str(state.running_out_of)))

    async def _say_mid_turn(self, text: str) -> bool:
        self._injections += 1
        taken = await self._session.inject(text)
        self._injections -= 1
        self._state.changed.fire()
        return taken

    def _refusals_to_tell(self, reason: StopReason) -> str:
        """Where a denial ended the turn, what to say so that the agent goes on."""
        refused = self._state.permissions.in_this_turn
        if not refused or not (reason == "cancelled" or (reason == "end_turn" and not self._progress.answered)):
            return ""
        self._told.update(refused.keys())
        is_stubborn = all(self._told[title] > _MAX_REMINDERS for title in refused)
        return "" if is_stubborn or self._told.total() > _MAX_TURNS_AFTER_DENIAL else brief.refusals(refused)

    def _recap(self) -> str:
        # A cancelled turn drops the steers that it had taken.
        return (
            self._restart() if self._we_cancelled else brief.steers(self._steering.repeat(self._progress.replies + 1))
        )

    def _restart(self) -> str:
        said, _ = self._state.summary(_RECAP_CHARS)
        earlier = self._steering.repeat(self._progress.replies + 1)
        return brief.restart(self._opening, self._progress.recent_tools, said, earlier)
