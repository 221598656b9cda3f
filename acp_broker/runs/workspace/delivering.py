"""Committing a run's work in the user's name: on a new branch, or on the one that is checked out. It blocks."""

from collections.abc import Callable
from pathlib import Path

from acp_broker.contract.calls import ApplyParams
from acp_broker.contract.run import Run
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.commits import Commits, Entangled, message_for
from acp_broker.runs.workspace.repository import GitFailure, Repository
from acp_broker.runs.workspace.shadow import git_folders

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "index.lock")


def make_branch(root: Path, changes: ChangeSet, params: ApplyParams, run: Run, agents_git: Path | None) -> str:
    """From the commit that the work began on, or from HEAD if it needs what has been committed since."""
    git = Repository(root, is_users_work=True)
    commits = Commits(git, changes, is_strict=True)
    try:
        tip = _tip(commits, changes.head, params, run, agents_git)
    except Entangled:
        tip = _tip(commits, git.resolve("HEAD"), params, run, agents_git)
    git.run("branch", "--no-track", "--", str(params.branch), tip)
    return tip


def commit_on_head(
    root: Path,
    changes: ChangeSet,
    params: ApplyParams,
    run: Run,
    agents_git: Path | None,
    merge: Callable[[], list[str]],
) -> tuple[list[str], str | None]:
    """The files that conflict, or else the commit. All that can be refused is, before `merge` changes any file."""
    git = Repository(root, is_users_work=True)
    if name := next((name for name in _UNFINISHED if (git_folders(root)[0] / name).exists()), None):
        raise GitFailure(f"Nothing was changed: git is in the middle of something in {root} ({name})")
    commits, head = Commits(git, changes, is_strict=True), git.resolve("HEAD")
    tip, staged = _tip(commits, head, params, run, agents_git), commits.staged()
    if conflicts := merge():
        return conflicts, None
    git.put(staged)
    git.run("update-ref", "-m", f"acp-broker: run {run.id}", "HEAD", tip, head or "")
    return [], tip


def _tip(commits: Commits, parent: str | None, params: ApplyParams, run: Run, agents_git: Path | None) -> str:
    """A message of the user's own makes one commit of it all."""
    message = params.message or message_for(run.goal, run.summary)
    tip = commits.onto(parent, message, None if params.message else agents_git)
    if tip is None or tip == parent:
        raise GitFailure(f"Run {run.id} has nothing to commit")
    return tip
