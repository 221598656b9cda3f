"""Deciding what an agent asks for, and remembering what it did not get."""

from acp_broker.contract.events import Action
from acp_broker.contract.run import Denial
from acp_broker.runs.access import Refusal, Rights, decide
from acp_broker.runs.progress import EDIT_KINDS, Progress
from acp_broker.runs.record.recorder import Recorder

_MAX_DENIALS = 20
_MAX_PATTERNS = 5


class Gate:
    def __init__(self, rights: Rights, progress: Progress, recorder: Recorder) -> None:
        self.denied: list[Denial] = []
        self.omitted = 0
        self.denied_an_edit = False
        self.in_this_turn: dict[str, None] = {}
        self.rights = rights
        self._progress = progress
        self._recorder = recorder

    async def permit(self, action: Action) -> bool:
        refusal = decide(action, self.rights)
        if refusal is None and not action.once:
            refusal = Refusal("the agent offered no way to allow it only once")
        if refusal:
            self._deny(action, refusal)
        return refusal is None

    def _deny(self, action: Action, refusal: Refusal) -> None:
        shorten = self._progress.shorten
        title = action.command or action.title
        if not action.command and action.paths and not any(path.rpartition("/")[2] in title for path in action.paths):
            title += f": {', '.join(action.paths)}"
        patterns = list(refusal.allow_command)
        # A pattern that had to be cut or redacted would not allow the command.
        usable = len(patterns) <= _MAX_PATTERNS and all(shorten(each) == each for each in patterns)
        denial = Denial(
            kind=action.kind,
            title=shorten(title),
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
