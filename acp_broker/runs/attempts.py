"""Getting an agent to do the work: one attempt after another, by retries and fallbacks."""

import random
from collections.abc import Awaitable, Callable

import anyio

from acp_broker.agents.connect import connect
from acp_broker.agents.failure import AgentFailure
from acp_broker.contract.run import Attempt
from acp_broker.runs import brief, outcome
from acp_broker.runs.brake import Brake
from acp_broker.runs.conversation import Conversation
from acp_broker.runs.holding import holding
from acp_broker.runs.order import DELEGATION_SERVER, Choice, Order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.placement import Placement
from acp_broker.runs.services import Door, Services
from acp_broker.runs.state import RunState
from acp_broker.support.concurrency import background
from acp_broker.support.text import one_line

REST_SECONDS = 15 * 60
_WARM_AFTER = 1
_START_RETRIES = 2
_START_BACKOFF = (0.05, 0.3)
_MAX_ATTEMPTS_SHOWN = 10

Work = Callable[[Conversation, Choice], Awaitable[None]]


class Attempts:
    def __init__(self, order: Order, state: RunState, brake: Brake, services: Services, placement: Placement) -> None:
        self._order = order
        self._state = state
        self._brake = brake
        self._services = services
        self._placement = placement
        self.background = ""
        self.may_open = anyio.Event()
        """Opening a session can run hooks, so the workspace is recorded first. Only the boot goes beside that."""
        self.door: Door | None = None
        self._install_failure: AgentFailure | None = None
        self.choices = list(order.choices)
        if order.task.fallback:
            # A resting agent goes to the back rather than out: it may be the only one that works.
            self.choices.sort(key=lambda choice: services.store.is_resting(choice.agent.family))

    async def make(self, work: Work) -> None:
        """Have `work` done in a session. If no attempt succeeds, the brake has the last one's ending."""
        for choice in self.choices:
            self._state.turn_to(choice.agent.name)
            ending = await self._with_retries(choice, work)
            if ending is None:
                return
            if ending.kind == "quota":
                self._services.store.rest(choice.agent.family, REST_SECONDS)
            if self._brake.ending or choice is self.choices[-1] or not self._calls_for_fallback(ending):
                self._brake.pull(ending)
                return
            self._give_up_on(choice, ending)

    def placed(self, choice: Choice) -> Choice:
        """With what is known only once the run has its workspace and its door."""
        choice = self._placement.adapt(choice)
        needs = choice.needs
        if self.door:
            servers = {**needs.mcp_servers, DELEGATION_SERVER: self.door.server}
            needs = needs._replace(mcp_servers=servers, reachable=(*needs.reachable, self.door.folder))
        return choice._replace(needs=needs)

    async def install_first(self) -> None:
        """Before the clock starts. A failure is left for the attempt, which can fall back."""
        try:
            await self._install(self.choices[0])
        except AgentFailure as failure:
            self._install_failure = failure

    async def _install(self, choice: Choice) -> None:
        if choice is self.choices[0] and self._install_failure:
            raise self._install_failure
        if choice.agent.adapter.package:
            from acp_broker.agents.install import ensure_installed

            await ensure_installed(choice.agent, self._state.notice)

    def _calls_for_fallback(self, ending: Ending) -> bool:
        return ending.kind in ("auth", "quota", "launch", "resume") or (
            ending.kind == "crash" and not self._state.session_was_prompted
        )

    async def _with_retries(self, choice: Choice, work: Work) -> Ending | None:
        retries, start_retries = self._order.task.retries, _START_RETRIES
        while True:
            may_pass = False
            try:
                ending = await self._attempt(choice, work)
            except AgentFailure as failure:
                ending, may_pass = outcome.of_failure(failure), failure.may_pass
            if ending is None or self._brake.ending:
                return ending
            if may_pass and start_retries:
                start_retries -= 1
                self._state.notice(f"Starting again: {self._state.progress.shorten(ending.message)}")
                await anyio.sleep(random.uniform(*_START_BACKOFF))
            elif ending.kind in ("crash", "stall") and retries:
                retries -= 1
                self._give_up_on(choice, ending)
            else:
                return ending

    async def _attempt(self, choice: Choice, work: Work) -> Ending | None:
        state = self._state
        with self._brake.stoppable():
            await self._install(choice)
        if self._brake.ending:
            return None
        choice = self.placed(choice)
        started = self._services.start_agent(choice)
        if started.enclosure:
            started.enclosure.belong_to(state.folder)
        started.kept.belong_to(state.folder)
        started.kept.hold(self._placement.locks)
        leftovers = (choice.needs.workspace / name for name in started.setup.leftovers)
        started.kept.remove_afterwards(path for path in leftovers if not path.exists())
        session = connect(started, self._services.config.limits, state)
        state.use_session(session)
        state.permissions.follow(started)
        stall = None

        async def watch_for_stall(scope: anyio.CancelScope) -> None:
            nonlocal stall
            stall = await state.clock.stall()
            scope.cancel()

        async with holding(started, state, self._services.config.limits.startup_timeout) as proof, session.running():
            with self._brake.stoppable() as scope:
                async with background() as tasks:
                    tasks.start_soon(watch_for_stall, scope)
                    await self.may_open.wait()
                    facts = await session.open(one_line(state.run.goal, 80))
                    await proof()
                    state.permissions.note_session(facts.session or "")
                    credential = f", credential: {facts.credential}" if facts.credential else ""
                    held = f"{choice.needs.access} access held by {started.fit.describe()}"
                    state.recorder.note(
                        "status", f"running {choice.agent.name}{credential}, {held}, in {choice.needs.workspace}"
                    )
                    state.update(enforced_by=started.setup.enforced_by)
                    state.session_id = facts.restorable_session
                    # A copy's path is never used again, and an enclosure's mounts are as old as its process.
                    is_repeatable = not (choice.needs.borrowed_objects or started.enclosure)
                    if is_repeatable and choice.agent.adapter.read_at_start is not None:
                        tasks.start_soon(self._keep_warm, choice)
                    opening = brief.opening(
                        self._order,
                        started,
                        self._placement.lacking,
                        brief.join(self.background, self._placement.news),
                        state.clock.allowed,
                    )
                    images = [file for file in self._order.attachments if file.image_type]
                    await work(Conversation(session, state, opening, images), choice)
        return stall

    async def _keep_warm(self, choice: Choice) -> None:
        # Once the model is heard, a spare's start no longer slows this run's.
        replies = self._state.progress.replies
        try:
            await self._state.changed.until(lambda: self._state.progress.replies > replies, _WARM_AFTER)
        finally:
            self._services.keep_warm(choice)

    def _give_up_on(self, choice: Choice, ending: Ending) -> None:
        state = self._state
        error = ending._replace(message=state.progress.shorten(ending.message)).error
        state.notice(f"Giving up on this attempt with {choice.agent.name}: {error.message}")
        attempts = [*state.run.attempts, Attempt(agent=choice.agent.name, error=error)]
        dropped = state.run.omitted.get("attempts", 0) + max(len(attempts) - _MAX_ATTEMPTS_SHOWN, 0)
        state.update(attempts=attempts[-_MAX_ATTEMPTS_SHOWN:], omitted={**state.run.omitted, "attempts": dropped})
