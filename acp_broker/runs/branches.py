"""The worktrees that runs have left or are using. Work that is not merged is never deleted unasked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio.to_thread

from acp_broker.agents.failure import AgentFailure
from acp_broker.runs.record.store import Store
from acp_broker.runs.workspace import worktrees
from acp_broker.runs.workspace.files import printable
from acp_broker.runs.workspace.repository import Repository, as_git_failure
from acp_broker.runs.workspace.worktrees import GitFailure, Worktree
from acp_broker.support.text import some

T = TypeVar("T")


class HeldBack(Exception):
    """Why a merge waits for `apply`."""


class Branches:
    """A worktree is named after the run that made it. A resumed run takes it over."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = store.database.rows

    def named(self, name: str, root: Path, base: str) -> Worktree:
        return Worktree(root, self._store.home.resolve() / "worktrees" / name, f"acp-broker/{name}", base)

    def name_for(self, run_id: str) -> str | None:
        """A run that was given its worktree by a Temporal worker has no note of it in its memo."""
        recorded = (str(name) for (name,) in self._rows("SELECT name FROM worktrees WHERE id = ?", run_id))
        return self._store.memo_of(run_id).worktree or next(recorded, None)

    def find(self, name: str | None) -> Worktree | None:
        return next((worktree for worktree, _ in self.all(name or "")), None)

    def all(self, name: str | None = None) -> list[tuple[Worktree, str]]:
        """Each with the run that used it last."""
        rows = self._rows("SELECT name, root, base, id FROM worktrees WHERE ?1 IS NULL OR name = ?1", name)
        return [(self.named(name, Path(root), base), run_id) for name, root, base, run_id in rows]

    def record(self, worktree: Worktree, run_id: str) -> None:
        self._rows(
            "REPLACE INTO worktrees VALUES (?, ?, ?, ?)", worktree.path.name, str(worktree.root), worktree.base, run_id
        )

    async def checked_out_in(self, root: Path) -> str:
        return await in_git(worktrees.branch_of, root)

    async def create(self, worktree: Worktree, run_id: str, bring: Sequence[str]) -> list[str]:
        # Recorded first, so that `prune` finds it even if the broker dies half-way.
        self.record(worktree, run_id)
        worktree.path.parent.mkdir(mode=0o700, exist_ok=True)
        return await in_git(worktrees.create, worktree, bring)

    async def reopen(self, worktree: Worktree, run_id: str) -> bool:
        """Take over a worktree that holds work. One that holds none is removed, to be made afresh."""
        if not await self.commit(worktree, "Work so far"):
            await self.remove(worktree)
            return False
        if not worktree.path.is_dir():
            message = f"The worktree {worktree.path} is gone. Its work is on the branch {worktree.branch}."
            raise AgentFailure("workspace", message, "Use `apply` first, and then `resume`.")
        self.record(worktree, run_id)
        return True

    async def rebase(self, worktree: Worktree, run_id: str) -> Worktree:
        """Count what the worktree holds now as its starting point."""
        if await self.commit(worktree, "Set up"):
            worktree = worktree._replace(base=await in_git(Repository(worktree.root).line, "rev-parse", worktree.ref))
            self.record(worktree, run_id)
        return worktree

    async def commit(self, worktree: Worktree, message: str, edited: Sequence[Path] = ()) -> bool:
        """Put the work on the branch, and say whether there is any."""
        return await in_git(worktrees.commit_work, worktree, message, edited)

    async def merge(self, worktree: Worktree, locks: Sequence[int], *, unasked_for: str | None = None) -> list[str]:
        """The files that conflict. If there are none, the work is in the checkout and the worktree is gone.

        Where it is that run's automatic merge, it raises HeldBack rather than do what the user may not expect.
        """
        uncommitted = await in_git(worktrees.uncommitted_work, worktree, self._store.home / "merged")
        # A parent's worktree is looked at when that is merged in turn.
        if unasked_for and worktree.root.parent != worktree.path.parent:
            began_on = self._store.memo_of(unasked_for).checkout_branch
            if began_on and began_on != (now := await self.checked_out_in(worktree.root)):
                raise HeldBack(f"It began on the branch {began_on}, and the checkout is now on {now}.")
            if paths := uncommitted.taken_back():
                raise HeldBack(f"Merging it would take back your uncommitted work in {some([*map(printable, paths)])}.")
        conflicts = await in_git(worktrees.merge, worktree, locks)
        if not conflicts:
            with suppress(AgentFailure):
                await in_git(as_git_failure()(uncommitted.note_merged))
            await self.remove(worktree)
        return conflicts

    async def remove(self, worktree: Worktree) -> None:
        await in_git(worktrees.remove, worktree)
        # The unmerged work of a run's children now belongs where that run's own went.
        self._rows("UPDATE worktrees SET root = ? WHERE root = ?", str(worktree.root), str(worktree.path))
        self._rows("DELETE FROM worktrees WHERE name = ?", worktree.path.name)


async def in_git(work: Callable[..., T], *arguments: Any) -> T:
    # Shielded, so that what git has done is always known and recorded.
    with anyio.CancelScope(shield=True):
        try:
            return await anyio.to_thread.run_sync(partial(work, *arguments))
        except GitFailure as error:
            hint = "Unmerged work stays in its worktree. Mend the cause, such as a full disk, then use `apply`."
            raise AgentFailure("workspace", str(error), hint) from None
    raise AssertionError("a shielded scope is not cancelled")


async def snapshot(root: Path) -> str:
    return await in_git(worktrees.snapshot, root)


async def snapshot_of(baseline: Path) -> str | None:
    return await in_git(worktrees.snapshot_of, baseline)
