"""Getting the work in a run's copy into the checkout, so that what was checked is what lands."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import anyio

from acp_broker.contract.run import Run, Workspace
from acp_broker.runs import brief, outcome
from acp_broker.runs.changes import in_place
from acp_broker.runs.checks.judges import Judges, Objection
from acp_broker.runs.order import Choice
from acp_broker.runs.outcome import Ending
from acp_broker.runs.placement import Placement
from acp_broker.runs.record.store import Store
from acp_broker.runs.state import RunState
from acp_broker.runs.workspace.catching_up import catch_up
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.files import printable
from acp_broker.runs.workspace.merging import merge_into, outcome_in
from acp_broker.runs.workspace.own_git import position_of
from acp_broker.runs.workspace.places import note_wanted, record_folder_of
from acp_broker.runs.workspace.shadow import branch_of
from acp_broker.runs.workspace.uncommitted import Uncommitted
from acp_broker.runs.worktrees import holds_work, in_git
from acp_broker.support.concurrency import background
from acp_broker.support.text import some

_MAX_PATHS_SHOWN = 50
# Someone who keeps typing must not keep a run from landing.
MOST_RECHECKS = 3


class HeldBack(Exception):
    """Why a merge waits for `apply`."""


class Landing:
    """A run takes its turn at the checkout while its agent still lives, and keeps it until it has merged."""

    def __init__(self, state: RunState, placement: Placement, store: Store) -> None:
        self._state = state
        self._placement = placement
        self._store = store
        self._turn = AsyncExitStack()
        self._locks: list[int] | None = None
        self._is_verified = True
        """Whether the copy has had nothing of the checkout's since the last check that passed."""

    async def prepare(self, judges: Judges, choice: Choice, *, may_mend: bool) -> Objection | None:
        """After the run's own checks have passed: whether its work also holds with the checkout as it is now."""
        state, placement = self._state, self._placement
        state.remember(has_passed=True)
        self._is_verified = True
        if not await self._take_turn(until_steered=True):
            return None
        found, copy = await placement.look(), placement.copy
        assert copy
        assert found
        if not found.files or self._why_held_back():
            return None
        if not (may_mend and state.task.verify):
            if conflicts := list((await in_git(outcome_in, copy.checkout, found)).conflicts):
                if not may_mend:
                    return self._conflict(conflicts)
            elif not state.task.verify:
                return None
        for _ in range(MOST_RECHECKS):
            async with placement.while_still(), state.permissions.paused():
                has_moved, conflicts = await in_git(catch_up, copy, found.files)
            self._is_verified &= not has_moved
            if conflicts:
                return self._conflict(conflicts)
            if not (has_moved and state.task.verify):
                break
            if objection := await judges.verify_combined(choice):
                return objection
            self._is_verified, found = True, await placement.look() or found
        return None

    async def catch_up_with(
        self, bring: Callable[[], Awaitable[tuple[bool, list[str]]]], judges: Judges, choice: Choice
    ) -> Objection | None:
        """The same for a run whose work someone else merges."""
        async with self._state.permissions.paused():
            has_moved, conflicts = await bring()
        if conflicts:
            return Objection("merge", brief.conflict(list(map(printable, conflicts))))
        return await judges.verify_combined(choice) if has_moved and self._state.task.verify else None

    async def go_back_to_work(self, *, keeps_turn: bool) -> None:
        """Whoever mends a merge keeps its turn, or others could get in its way round after round."""
        self._state.remember(has_passed=False)
        self._state.update_workspace(conflicts=[])
        if not keeps_turn:
            await self.leave()
        await self._placement.take_slot()

    async def leave(self) -> None:
        self._locks = None
        await self._turn.aclose()

    async def has_work(self) -> bool:
        work = self._placement.work
        return work is not None and (work.is_damaged or await holds_work(self._placement.copy, work))

    async def wait_for_turn(self) -> None:
        self._state.remember(has_passed=True)
        await self._take_turn(until_steered=False)

    async def merge(self) -> Ending | None:
        """Why the work is not in the checkout, if it is not."""
        state, placement = self._state, self._placement
        worktree, work = placement.worktree, placement.work
        assert worktree
        assert work
        if ending := self._why_held_back():
            return ending
        if not work.changes.files:
            return outcome.held_back("It made commits, but its files are as they were.", state.run)
        if placement.batch:
            placement.batch.note_merge(work.changes)
        parent = state.run.parent and self._store.folder_of(state.run.parent)
        parents_work = await in_git(in_place, parent) if parent else None
        try:
            locks = [*placement.locks, *(self._locks or ())]
            conflicts = await in_git(merge, worktree.root, work.changes, locks, self._store.home, True, parents_work)
        except HeldBack as cause:
            return outcome.held_back(str(cause), state.run)
        state.update(**dict(after_merge(state.run, conflicts, worktree.root)))
        state.publish()
        return outcome.conflict(conflicts, state.run) if conflicts else None

    async def put_away(self, *, has_ended_well: bool) -> None:
        """Keep the copy if it holds work that is not merged."""
        state, placement = self._state, self._placement
        worktree, copy, work = placement.worktree, placement.copy, placement.work
        assert worktree
        await self.leave()
        if placement.may_hold_work and not placement.is_measured:
            return
        if copy and work and not state.run.workspace.merged and await self.has_work():
            is_verified = self._is_verified and state.task.verify and has_ended_well
            verified = await in_git(work.changes.digest) if is_verified else None
            state.remember(git_position=position_of(copy.path / ".git"), verified=verified)
            await placement.registry.keep(worktree, copy, work, state.snapshot())
        else:
            for earlier in placement.registry.runs_in(worktree) if state.run.resumed_from else ():
                gone = earlier.model_copy(update={"workspace": earlier.workspace.model_copy(update={"branch": None})})
                self._store.amend(after_merge(earlier, [], worktree.root) if state.run.workspace.merged else gone)
            await placement.registry.remove(worktree, copy, work)
            if not state.run.workspace.merged:
                state.update(workspace=Workspace(path=str(placement.workspace)))
        if work:
            state.update(**dict(with_left_behind(state.run, list(map(state.redactor.whole, work.left_behind)))))

    async def _take_turn(self, *, until_steered: bool) -> bool:
        state = self._state
        await self._placement.give_up_slot()
        if self._locks is None:
            with state.busy_with("merging"), state.off_the_clock():
                async with background() as tasks:
                    if until_steered:
                        tasks.start_soon(self._cancel_on_steer, tasks.cancel_scope)
                    self._locks = await self._turn.enter_async_context(self._placement.claim())
        return self._locks is not None

    async def _cancel_on_steer(self, scope: anyio.CancelScope) -> None:
        await self._state.changed.until(lambda: self._state.steering.waiting)
        scope.cancel()

    def _why_held_back(self) -> Ending | None:
        state, worktree, work = self._state, self._placement.worktree, self._placement.work
        assert worktree
        assert work
        if work.is_damaged:
            cause = "Its copy is damaged: the `.git` is gone, so the files that it lacks are not taken for deletions."
            return outcome.held_back(cause, state.run)._replace(kind="workspace")
        try:
            check_branch(worktree.root, state.memo.checkout_branch)
        except HeldBack as other:
            return outcome.held_back(str(other), state.run)
        return None

    def _conflict(self, paths: Sequence[str]) -> Objection:
        names = sorted(map(printable, paths))
        self._state.update(**dict(after_merge(self._state.run, names)))
        self._state.recorder.note("check", f"the merge conflicts in {some(names)}")
        return Objection("merge", brief.conflict(names))


def check_branch(root: Path, began_on: str | None) -> None:
    # A parent's copy is looked at when that is merged in turn.
    if began_on and not record_folder_of(root) and began_on != (now := branch_of(root)):
        raise HeldBack(f"It began on the branch {began_on}, and the checkout is now on {now}.")


def merge(
    root: Path,
    changes: ChangeSet,
    locks: Sequence[int],
    home: Path,
    is_unasked: bool,
    parents_work: ChangeSet | None = None,
) -> list[str]:
    """The files that conflict. If there are none, the work is in `root`. It blocks.

    Where it `is_unasked`, it raises HeldBack rather than take back the user's uncommitted work.
    """
    if record_folder_of(root):
        note_wanted(root, list(changes.ignored))
        return merge_into(root, changes, locks)
    uncommitted = Uncommitted(root, changes, home / "merged", parents_work)
    if is_unasked and (paths := uncommitted.taken_back()):
        raise HeldBack(f"Merging it would take back your uncommitted work in {some([*map(printable, paths)])}.")
    if not (conflicts := merge_into(root, changes, locks)):
        uncommitted.note_merged()
    return conflicts


def after_merge(run: Run, conflicts: list[str], target: Path | None = None) -> Run:
    run = _with_paths(run, "conflicts", conflicts)
    placed = {"merged": not conflicts, "undone": False, "target": str(target) if target and not conflicts else None}
    # That was all that kept it from being complete.
    is_mended = run.error and run.error.kind == "conflict" and not conflicts
    mended = {"status": "completed", "error": None} if is_mended else {}
    return run.model_copy(update={"workspace": run.workspace.model_copy(update=placed), **mended})


def with_left_behind(run: Run, paths: Sequence[str]) -> Run:
    return _with_paths(run, "left_behind", list(map(printable, paths)))


def _with_paths(run: Run, field: str, paths: list[str]) -> Run:
    shown = paths[:_MAX_PATHS_SHOWN]
    omitted = {name: count for name, count in {**run.omitted, field: len(paths) - len(shown)}.items() if count}
    return run.model_copy(update={"workspace": run.workspace.model_copy(update={field: shown}), "omitted": omitted})
