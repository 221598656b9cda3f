"""An attempt's work in its copy, kept level with the plan's branch. Everything here blocks."""

from pathlib import Path
from tempfile import mkdtemp

from acp_broker.interfaces.temporal.remote import Remote
from acp_broker.runs.workspace.catching_up import CaughtUp, catch_up
from acp_broker.runs.workspace.commits import Commits, changes_between
from acp_broker.runs.workspace.copies import Copy
from acp_broker.runs.workspace.files import Version, printable


class TaskWork:
    def __init__(self, copy: Copy, remote: Remote, plan: str, base: str, scratch: str) -> None:
        self.copy = copy
        self.base = base
        """The latest commit of the plan's whose files the copy has been given."""
        self._remote = remote
        self._plan = plan
        self._scratch = scratch
        self._others: dict[str, Version | None] = {}

    def catch_up(self) -> CaughtUp:
        work = self.copy.look("").changes.files
        if work and (tip := self._remote.tip(self._plan)) and tip != self.base:
            scratch = Path(mkdtemp(dir=self._scratch))
            self._others |= {
                each.path: each.after for each in changes_between(self._remote.git, self.base, tip, scratch).files
            }
            self.base = tip
        return catch_up(self.copy, work, self._others) if self._others else CaughtUp(False, [])

    def commit(self, message: str) -> tuple[str | None, list[str]]:
        """On `base`, with the files whose conflicts are not settled. What git ignores goes too, if it is work."""
        commits = Commits(self._remote.git, self.copy.look("").changes._replace(ignored=()), is_strict=False)
        tip = commits.onto(self.base, message)
        return None if tip == self.base else tip, sorted(map(printable, commits.conflicts_on(self.base)))
