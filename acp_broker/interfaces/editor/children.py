"""The runs of one editor session: following each, and keeping what the lead has yet to hear of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from anyio.abc import TaskGroup

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError
from acp_broker.contract.run import Run
from acp_broker.interfaces.editor.client import Editor
from acp_broker.interfaces.editor.questions import Asking
from acp_broker.interfaces.editor.views import SubagentView, ToolCallView, View
from acp_broker.support.concurrency import Signal


class Child:
    def __init__(self, run: Run, view: View, *, is_direct: bool) -> None:
        self.run = run
        self.view = view
        self.is_direct = is_direct
        """Whether it is the lead's own, rather than an orchestrator's."""
        self.is_live = True
        self.was_stopped = False
        self.is_muted = False
        """Its news starts no turn, and goes with the next prompt."""
        self.asking: Asking | None = None
        self.seen: object = None
        """The state in which the lead last had it."""

    @property
    def state(self) -> object:
        return _state_of(self.run)

    @property
    def is_news(self) -> bool:
        needs_lead = self.asking and not self.asking.is_with_person
        return self.is_direct and self.seen != self.state and bool(needs_lead or not self.is_live)


class Children:
    def __init__(self, broker: Broker, editor: Editor, tasks: TaskGroup, on_news: Callable[[], None]) -> None:
        self.session_id = ""
        self.all: dict[str, Child] = {}
        self.changed = Signal()
        self._broker = broker
        self._editor = editor
        self._tasks = tasks
        self._on_news = on_news
        self._awaited: Counter[str] = Counter()

    @property
    def live(self) -> list[Child]:
        return [child for child in self.all.values() if child.is_live]

    @property
    def news(self) -> list[Child]:
        return [child for child in self.all.values() if child.is_news]

    @property
    def awaited(self) -> list[Child]:
        return [child for child in self.live if child.run.id.startswith(tuple(self._awaited))]

    @contextmanager
    def awaiting(self, prefixes: list[str]) -> Iterator[None]:
        self._awaited += Counter(prefixes)
        try:
            yield
        finally:
            self._awaited -= Counter(prefixes)

    def adopt(self, run: Run) -> None:
        if run.id in self.all:
            return
        parent = self.all.get(run.parent or "")
        kind = SubagentView if self._editor.has_subagents else ToolCallView
        view = kind(self._editor, parent.view.session_id if parent else self.session_id, run)
        child = self.all[run.id] = Child(run, view, is_direct=parent is None)
        view.announce(run)
        self._update(child, run)
        self._tasks.start_soon(self._follow, child)

    def hear(self, run: Run) -> None:
        if child := self.all.get(run.id):
            self._update(child, run)
        elif run.parent in self.all:
            self.adopt(run)

    def show_again(self) -> None:
        for child in self.live:
            child.view.announce(child.run)
            child.view.show_progress(child.run)

    def for_lead(self, run: Run) -> Run:
        """Note that the lead has this run. A question that is with the person is none of its business."""
        child = self.all.get(run.id)
        if self.is_with_person(run):
            return run.model_copy(update={"question": None})
        # A call that Stop cut short may still return, to nobody.
        if child and not child.was_stopped:
            child.seen = _state_of(run)
        return run

    def is_with_person(self, run: Run) -> bool:
        child = self.all.get(run.id)
        return bool(run.question and child and child.asking and child.asking.is_with_person)

    def stop(self, children: Iterable[Child]) -> None:
        """Cancel them along with the turn that waits for them. The lead hears of it with the next prompt."""
        for child in children:
            child.was_stopped = child.is_muted = True
            self._tasks.start_soon(self._cancel, child.run.id)

    def cancel(self, child: Child) -> None:
        """A lead that waits for it is told at once, but no turn starts for what the person has done themselves."""
        child.is_muted = True
        self._tasks.start_soon(self._cancel, child.run.id)

    def mute_news(self) -> None:
        for child in self.news:
            child.is_muted |= not child.is_live
            # A question passes, and the result after it must still be announced.
            child.seen = child.state if child.is_live else child.seen

    async def until_none_is_live(self) -> None:
        await self.changed.until(lambda: not self.live)

    async def _cancel(self, run_id: str) -> None:
        with suppress(BrokerError):
            await self._broker.cancel(run_id)

    def _update(self, child: Child, run: Run) -> None:
        before, child.run = child.state, run
        if child.asking and child.asking.question != run.question:
            child.asking.close()
            child.asking = None
        if not run.is_final:
            child.view.show_progress(run)
        if run.question and not child.asking:
            asking = child.asking = Asking(self._editor, child.view.session_id, run, run.question)
            asking.put(lambda reply: self._tasks.start_soon(self._answer, run.id, asking, reply))
        if child.state != before:
            self._tell()

    async def _answer(self, run_id: str, asking: Asking, reply: str) -> None:
        try:
            # As the broker's own caller, whom the lead's ceiling does not bind.
            self.hear(await self._broker.answer(run_id, reply, asking.question.id))
        except BrokerError as error:
            if self.all[run_id].asking is asking:
                self._editor.say(self.session_id, f"Run {run_id} could not take that answer: {error}")
                asking.is_with_person = False
                self._tell()

    async def _follow(self, child: Child) -> None:
        # A record that cannot be read is no reason to end the editor's session.
        with suppress(BrokerError, OSError):
            async for event in self._broker.events(child.run.id, child.view.event_types):
                child.view.show_event(event)
                await self._editor.outbox.drain()
            self._update(child, await self._broker.status(child.run.id))
        await self.changed.until(lambda: child.run.is_final)
        child.view.show_end(child.run)
        child.is_live = False
        self._tell()

    def _tell(self) -> None:
        self.changed.fire()
        self._on_news()


def _state_of(run: Run) -> object:
    return run.status, run.question
