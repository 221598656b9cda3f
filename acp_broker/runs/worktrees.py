"""The copies of checkouts that runs have left or are using. Work that is not merged is never deleted unasked."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import anyio.to_thread

from acp_broker.agents.failure import AgentFailure
from acp_broker.contract.config import Config
from acp_broker.contract.run import Run
from acp_broker.runs import changes
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.record.store import Store
from acp_broker.runs.workspace import pool
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.checkout import is_checkout
from acp_broker.runs.workspace.copies import Copy, Work
from acp_broker.runs.workspace.files import delete_folder, is_same
from acp_broker.runs.workspace.left_behind import AGENTS_GIT, set_aside
from acp_broker.runs.workspace.own_git import borrow_instead, own_commits, position_of
from acp_broker.runs.workspace.places import RECORDS, WORKTREES, prefix_in, record_folder_of
from acp_broker.runs.workspace.record import drop_record, load_record
from acp_broker.runs.workspace.repository import GitFailure, as_git_failure
from acp_broker.runs.workspace.run_branch import RunBranch
from acp_broker.runs.workspace.watching import stop_watching
from acp_broker.support.locks import lock

T = TypeVar("T")


class Worktree(NamedTuple):
    root: Path
    """The checkout that it came from and merges into."""
    path: Path
    last_user: str
    snapshot: str = ""
    """Set for a linked worktree, as store version 1 had them."""

    @property
    def branch(self) -> str:
        return f"acp-broker/{self.path.name}"

    @property
    def folder(self) -> Path:
        return self.path.parent.parent / RECORDS / self.path.name

    def open(self) -> Copy | None:
        """None if it is not a copy that is whole."""
        record = load_record(self.folder) if self.path.is_dir() else None
        return Copy(self.root, self.path, self.folder, record) if record else None


class WorktreeRegistry:
    """A worktree is named after the run that made it. A resumed run takes it over."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._config = config
        self._rows = store.database.rows

    def named(self, name: str, root: Path, run_id: str, snapshot: str = "") -> Worktree:
        return Worktree(root, self._store.home.resolve() / WORKTREES / name, run_id, snapshot)

    def name_for(self, run_id: str) -> str | None:
        """A run that was given its worktree by a Temporal worker has no note of it in its memo."""
        recorded = (str(name) for (name,) in self._rows("SELECT name FROM worktrees WHERE id = ?", run_id))
        return self._store.memo_of(run_id).worktree or next(recorded, None)

    def find(self, name: str | None) -> Worktree | None:
        return next(iter(self.all(name or "")), None)

    def all(self, name: str | None = None) -> list[Worktree]:
        rows = self._rows("SELECT name, root, base, id FROM worktrees WHERE ?1 IS NULL OR name = ?1", name)
        return [self.named(name, Path(root), run_id, snapshot) for name, root, snapshot, run_id in rows]

    def origins(self, root: Path) -> list[Path]:
        """The checkout that `root` is a copy of, then that one's, up to the user's own."""
        worktree = self.find(root.name) if record_folder_of(root) else None
        return [worktree.root, *self.origins(worktree.root)] if worktree else []

    def repository_of(self, worktree: Worktree) -> Path:
        """The user's checkout, whose repository gets the branch."""
        return [worktree.root, *self.origins(worktree.root)][-1]

    def record(self, worktree: Worktree) -> None:
        row = (worktree.path.name, str(worktree.root), worktree.snapshot, worktree.last_user)
        self._rows("REPLACE INTO worktrees VALUES (?, ?, ?, ?)", *row)

    @asynccontextmanager
    async def locked(self, name: str) -> AsyncIterator[int]:
        """Whoever works in a worktree, merges it or removes it holds this. It comes before any claim."""
        (folder := self._store.folder_of(name)).mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / "worktree.lock", os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            await lock(descriptor)
            yield descriptor
        finally:
            os.close(descriptor)

    async def create(self, worktree: Worktree) -> Copy:
        """It holds no work until its record is saved."""

        def make() -> Copy:
            for leftover in (worktree.folder, worktree.path):
                delete_folder(leftover)
            copy = pool.take(worktree.root, worktree.path, worktree.folder)
            copy.refresh(worktree.branch, self._config.bring)
            return copy

        return await in_git(make)

    async def reopen(self, worktree: Worktree, redactor: Redactor) -> Copy | None:
        """The copy, made again if it is not whole. None if it holds no work."""
        copy, work = await self.look(worktree, redactor)
        if not await holds_work(copy, work):
            await self.remove(worktree, copy, work)
            return None
        if copy and not work.is_damaged:
            return copy
        # The work is stored first, and is found there if this is cut short.
        run_folder = self._store.folder_of(worktree.last_user)
        await in_git(changes.save, work.changes, run_folder, redactor)
        stored = await in_git(changes.load, run_folder, redactor)
        if copy:
            await in_git(set_aside, copy.path, work.left_behind, work.lasting, run_folder)
        await in_git(_unlink, worktree)
        if worktree.snapshot:
            await in_git(partial(self._branch(worktree).delete, whoever_has_it=True))
        self.record(worktree := worktree._replace(snapshot=""))
        copy = await self.create(worktree)
        await in_git(copy.restore, stored or work.changes)
        await in_git(copy.record.save, copy.folder)
        return copy

    async def look(self, worktree: Worktree, redactor: Redactor) -> tuple[Copy | None, Work]:
        """Its work now, for a run that has ended. People may have edited it since, or removed it."""
        run = self._store.get(worktree.last_user)
        run_folder, ended_at = self._store.folder_of(run.id), self._store.memo_of(run.id).git_position
        prefix = prefix_in(worktree.path, Path(run.workspace.path))

        def find_work() -> tuple[Copy | None, Work]:
            if not is_checkout(worktree.root):
                raise GitFailure(f"{worktree.root} is no longer a git checkout")
            if worktree.snapshot:
                from acp_broker.runs.workspace.linked import work_in

                delete_folder(scratch := self._store.folder_of(worktree.path.name) / "linked")
                scratch.mkdir()
                found = work_in(worktree.root, worktree.path, worktree.branch, worktree.snapshot, scratch)
                return None, Work(found._replace(prefix=prefix))
            copy = worktree.open()
            work = copy.look(prefix) if copy else Work(ChangeSet([], prefix))
            if run.workspace.merged:
                return copy, work._replace(changes=ChangeSet([], prefix))
            # Someone who stashes the work or looks at another commit has not asked to lose it.
            if copy and not work.is_damaged and ended_at in (None, position_of(copy.path / ".git")):
                return copy, work
            if not (stored := changes.load(run_folder, redactor)):
                return copy, work
            known = {path: after for path, _, after in stored.files}
            others = [path for path, _, now in work.changes.files if now and not is_same(now, known.get(path))]
            return copy, Work(stored, sorted({*work.left_behind, *others}), is_damaged=True, lasting=others)

        return await in_git(find_work)

    async def keep(self, worktree: Worktree, copy: Copy | None, work: Work, run: Run) -> None:
        """Put work that is not merged on the worktree's branch, for people to look at."""
        from acp_broker.runs.workspace.commits import message_for

        agents_git = worktree.path / ".git" if copy and not work.is_damaged else None
        # The work is in the copy and in the run's folder, so it can do without its branch.
        with suppress(AgentFailure):
            if not worktree.snapshot:
                await in_git(
                    self._branch(worktree).update, work.changes, message_for(run.goal, run.summary), agents_git
                )

    async def remove(
        self, worktree: Worktree, copy: Copy | None = None, work: Work | None = None, *, discards: bool = False
    ) -> None:
        """With `work`, what is not part of it but may be missed is kept, and the copy can be used again."""
        run_folder, branch = self._store.folder_of(worktree.last_user), self._branch(worktree)

        children = [each for each in self.all() if each.root == worktree.path]

        def put_away() -> None:
            if worktree.root.resolve().is_relative_to(worktree.path):
                raise GitFailure(f"{worktree.path} holds the checkout itself")
            if copy and work and worktree.last_user:
                set_aside(copy.path, work.left_behind, work.lasting, run_folder)
            _unlink(worktree)
            if copy and work and not record_folder_of(worktree.root):
                with suppress(OSError):
                    pool.give_back(copy, self._config.limits.max_concurrent)
            elif copy:
                stop_watching(copy.record.name)
            for folder in (worktree.path, worktree.folder, self._store.folder_of(worktree.path.name) / "linked"):
                delete_folder(folder)
            for child in children:
                with suppress(OSError):
                    _outlive(child, worktree, run_folder / AGENTS_GIT)
            branch.delete(whoever_has_it=discards or bool(worktree.snapshot))

        await in_git(put_away)
        # The unmerged work of a run's children now belongs where that run's own went.
        self._rows("UPDATE worktrees SET root = ? WHERE root = ?", str(worktree.root), str(worktree.path))
        self._rows("DELETE FROM worktrees WHERE name = ?", worktree.path.name)

    def runs_in(self, worktree: Worktree) -> list[Run]:
        """The runs that have ended and whose unmerged work it holds, the latest first."""
        runs = [self._store.get(worktree.last_user)]
        while (earlier := runs[-1].resumed_from) and self.name_for(earlier) == worktree.path.name:
            runs.append(self._store.get(earlier))
        return [
            run for run in runs if run.is_unmerged or (run is runs[0] and run.is_final and not run.workspace.merged)
        ]

    def _branch(self, worktree: Worktree) -> RunBranch:
        log = self._store.folder_of(worktree.path.name) / "branch.log"
        return RunBranch(self.repository_of(worktree), worktree.branch, log)

    def live_run_in(self, worktree: Worktree) -> str | None:
        """Its own, or one that was started in its folder, such as a child that was resumed."""
        self._store.bury_orphans()
        query = """
            SELECT id FROM runs CROSS JOIN tasks USING (id) WHERE owner IS NOT NULL
            AND (id = ?1 OR instr(json_extract(task, '$.cwd') || '/', ?2) = 1) LIMIT 1
        """
        return next((str(run_id) for (run_id,) in self._rows(query, worktree.last_user, f"{worktree.path}/")), None)

    def left_by_children_of(self, run_id: str) -> list[str]:
        query = "SELECT id FROM worktrees JOIN runs USING (id) WHERE parent = ? ORDER BY seq"
        return [str(child) for (child,) in self._rows(query, run_id)]


async def holds_work(copy: Copy | None, work: Work) -> bool:
    return bool(work.changes.files) or bool(copy and await in_git(own_commits, copy.path / ".git"))


def _outlive(child: Worktree, parent: Worktree, parents_git: Path) -> None:
    """Have a child's copy find its parent's commits and large files where they are now."""
    if copy := child.open():
        borrow_instead(child.path / ".git", parent.path / ".git", parents_git)
        copy.record.follow_move(parent.path, parent.root)
        copy.record.save(copy.folder)


def _unlink(worktree: Worktree) -> None:
    """From here on its folder holds no work."""
    if worktree.snapshot and is_checkout(worktree.root):
        from acp_broker.runs.workspace.linked import unregister

        unregister(worktree.root, worktree.path)
    drop_record(worktree.folder)


async def in_git(work: Callable[..., T], *arguments: Any) -> T:
    # Shielded, so that what has been done to files is always known and recorded.
    with anyio.CancelScope(shield=True):
        try:
            return await anyio.to_thread.run_sync(partial(as_git_failure()(work), *arguments))
        except GitFailure as error:
            hint = "Unmerged work stays in its worktree. Mend the cause, such as a full disk, then use `apply`."
            raise AgentFailure("workspace", str(error), hint) from None
    raise AssertionError("a shielded scope is not cancelled")
