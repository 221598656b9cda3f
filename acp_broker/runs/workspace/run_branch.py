"""The branch on which people can look at work that is not merged. Everything here blocks."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.own_git import own_commits
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import git_folders


class RunBranch(NamedTuple):
    """Once someone else has committed on it, it is theirs, and is neither moved nor deleted unasked."""

    root: Path
    name: str
    log: Path
    """Lists the commits that the broker has put it on."""

    def update(self, changes: ChangeSet, message: str, agents_git: Path | None) -> None:
        from acp_broker.runs.workspace.commits import Commits, fetch_from

        git = Repository(self.root)
        if not self._is_ours():
            return
        tip = Commits(git, changes, is_strict=False).onto(changes.head, message, agents_git)
        if agents_git and not changes.files and (own := own_commits(agents_git)):
            fetch_from(agents_git, git, tip := own[0])
        if tip:
            self.log.parent.mkdir(mode=0o700, exist_ok=True)
            with self.log.open("a") as log:
                log.write(f"{tip}\n")
            # It refuses if the user has that branch checked out.
            git.run("branch", "--force", "--no-track", "--", self.name, tip)

    def delete(self, *, whoever_has_it: bool) -> None:
        common = git_folders(self.root)[1]
        # Most copies are merged without ever having had one, and asking git costs more than looking.
        is_possible = (common / "refs/heads" / self.name).exists() or (common / "reftable").exists()
        with suppress(OSError):
            is_possible = is_possible or self.name.encode() in (common / "packed-refs").read_bytes()
        if is_possible and (whoever_has_it or self._is_ours()):
            (common / f"refs/heads/{self.name}.lock").unlink(missing_ok=True)
            Repository(self.root).run("branch", "-D", "--", self.name, ok=(0, 1))

    def _is_ours(self) -> bool:
        tip = Repository(self.root).resolve(f"refs/heads/{self.name}")
        return tip is None or (self.log.exists() and tip in self.log.read_text())
