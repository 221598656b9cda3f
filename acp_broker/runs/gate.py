"""Deciding what an agent asks for, and remembering what it did not get."""

from acp_broker.access import Refusal, Rights, decide
from acp_broker.contract.events import Action
from acp_broker.contract.run import Denial
from acp_broker.runs.order import DELEGATION_SERVER, Order
from acp_broker.runs.progress import EDIT_KINDS, Progress
from acp_broker.runs.questions import Questions
from acp_broker.runs.record.recorder import Recorder

_MAX_DENIALS = 20
_MAX_PATTERNS = 5


class Gate:
    def __init__(self, order: Order, progress: Progress, recorder: Recorder, questions: Questions) -> None:
        task = order.task
        self.rights = Rights(task.access, order.workspace, tuple(task.allow_commands), tuple(task.mcp_servers))
        self.denied: list[Denial] = []
        self.omitted = 0
        self.denied_an_edit = False
        self.in_this_turn: dict[str, None] = {}
        self._task = task
        self._progress = progress
        self._recorder = recorder
        self._questions = questions
        self._granted: set[tuple[object, ...]] = set()
        if task.verify and (refusal := decide(Action("execute", "", task.verify), self.rights)):
            self._grant(Action("execute", "", task.verify), refusal)

    async def permit(self, action: Action) -> bool:
        refusal = self._refusal(action)
        if refusal and action.once and self._task.ask:
            async with self._questions.turn:
                # An answer to the question before may have covered this one.
                refusal = self._refusal(action)
                refusal = refusal and await self._ask(action, refusal)
        if refusal:
            self._deny(action, refusal)
        return refusal is None

    def _refusal(self, action: Action) -> Refusal | None:
        is_delegation = self._task.role == "orchestrator" and action.mcp_server == DELEGATION_SERVER
        refusal = None if is_delegation or self._identity(action) in self._granted else decide(action, self.rights)
        return refusal or (None if action.once else Refusal("the agent offered no way to allow it only once"))

    async def _ask(self, action: Action, refusal: Refusal) -> Refusal | None:
        verdict = await self._questions.ask_permission(action, self._title(action), refusal.reason)
        if verdict == "allow_for_run":
            self._grant(action, refusal)
        if verdict in ("allow", "allow_for_run"):
            return None
        return refusal._replace(reason="the parent said no" if verdict else "the question got no answer")

    def _grant(self, action: Action, refusal: Refusal) -> None:
        self._granted.add(self._identity(action))
        # A glob in a command would be a wildcard in a pattern, and allow more than was seen.
        exact = tuple(pattern for pattern in refusal.allow_command if "*" not in pattern)
        self.rights = self.rights._replace(allow_commands=self.rights.allow_commands + exact)

    def _identity(self, action: Action) -> tuple[object, ...]:
        if action.command:
            return action.command, None if action.cwd in (".", str(self.rights.workspace)) else action.cwd
        return action.kind, action.mcp_server, action.paths or action.title

    def _title(self, action: Action) -> str:
        title = action.command or action.title
        if not action.command and action.paths and not any(path.rpartition("/")[2] in title for path in action.paths):
            title += f": {', '.join(action.paths)}"
        return self._progress.shorten(title)

    def _deny(self, action: Action, refusal: Refusal) -> None:
        shorten = self._progress.shorten
        patterns = list(refusal.allow_command)
        # A pattern that had to be cut or redacted would not allow the command.
        usable = len(patterns) <= _MAX_PATTERNS and all(shorten(each) == each for each in patterns)
        denial = Denial(
            kind=action.kind,
            title=self._title(action),
            reason=shorten(refusal.reason),
            allow_commands=patterns if usable else [],
            access=refusal.access if usable else "full",
        )
        self.denied_an_edit |= action.kind in EDIT_KINDS
        self._progress.answered = False
        self._recorder.note("denied", f"{denial.title}: {denial.reason}")
        if len(self.in_this_turn) < _MAX_DENIALS:
            self.in_this_turn[denial.title] = None
        if denial not in self.denied:
            if len(self.denied) < _MAX_DENIALS:
                self.denied.append(denial)
            else:
                self.omitted += 1
