"""Where a run works: waiting for a place, and measuring what has changed there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio
import anyio.to_thread

from acp_broker.contract.run import Workspace
from acp_broker.runs import brief, changes
from acp_broker.runs.batch import Batch
from acp_broker.runs.order import Choice, Order
from acp_broker.runs.record import fingerprints
from acp_broker.runs.services import Services
from acp_broker.runs.state import RunState
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.compare import FileChange
from acp_broker.runs.workspace.files import Unmeasurable, Version, printable
from acp_broker.runs.workspace.places import note_wanted, prefix_in, record_folder_of
from acp_broker.runs.workspace.shadow import branch_of
from acp_broker.support.concurrency import background

if TYPE_CHECKING:
    from acp_broker.runs.workspace.copies import Copy, Work
    from acp_broker.runs.worktrees import Worktree, WorktreeRegistry

_BRIEFLY = 0.01

T = TypeVar("T")
Slot = Callable[[], AbstractAsyncContextManager[object]]


class Placement:
    def __init__(self, order: Order, batch: Batch | None, state: RunState, services: Services) -> None:
        self.workspace = order.workspace
        self.worktree: Worktree | None = None
        self.copy: Copy | None = None
        self.work: Work | None = None
        """What the copy held when it was last looked at."""
        self.news = ""
        """What the agent must know of a copy that it takes over."""
        self.is_new = self.is_measured = False
        self.locks = [services.store.owner.lock]
        self.batch = batch
        self._order = order
        self._state = state
        self._services = services
        self._root = order.checkout or order.workspace
        # A parent holds its own workspace, so its children take turns on something else.
        self._claimed = order.caller.parent_folder or self._root
        self._has_waited = self._has_begun = self._is_concluded = False
        self._slot: Slot = nullcontext
        self._held_slot = AsyncExitStack()
        self._measuring = anyio.Lock(fast_acquire=True)
        self._began_on: str | None = None
        state.on_edit = self._note_edit

    @cached_property
    def registry(self) -> WorktreeRegistry:
        from acp_broker.runs.worktrees import WorktreeRegistry

        return WorktreeRegistry(self._services.store, self._services.config)

    @property
    def lacking(self) -> list[str]:
        record = self.copy and self.copy.record
        return list(map(printable, (*record.left_out, *record.unreadable))) if record else []

    @property
    def may_hold_work(self) -> bool:
        return bool(self.copy) and (self._has_begun or not self.is_new)

    @property
    def merges(self) -> bool:
        return bool(self.copy) and self._order.is_writer and self._order.task.workspace != "worktree"

    def adapt(self, choice: Choice) -> Choice:
        top = self.worktree.path if self.worktree else self._root
        if not record_folder_of(top):
            return choice
        from acp_broker.runs.in_copy import working_in

        return working_in(top, choice, self.registry.origins(top))

    def claim(self) -> AbstractAsyncContextManager[list[int]]:
        return self._services.claims.claim(self._claimed, self._note_wait, with_above=self._claimed == self._root)

    async def take(self, held: AsyncExitStack, slot: Slot) -> None:
        """Wait for a place and a slot. Whoever has a slot never waits long for anything else."""
        order, self._slot = self._order, slot
        held.push_async_callback(self.give_up_slot)
        earlier_name = order.earlier.memo.worktree if order.earlier else None
        if not (earlier_name or self._may_need_worktree()):
            if order.is_writer:
                self._hold(await held.enter_async_context(self.claim()))
            return await self.take_slot()
        await self.take_slot()
        is_alone = order.task.workspace == "auto" and not (earlier_name or self.batch or order.caller.parent)
        if is_alone and (locks := self._services.claims.try_claim(self._claimed, held.enter_context(ExitStack()))):
            return self._hold(locks)
        name = earlier_name or self._state.run.id
        # Copies that wait to be merged count too. A parent's children do not, or it could wait for them for ever.
        if not order.caller.parent:
            await self._enter(held, self._services.copies)
        self.locks.append(await self._enter(held, self.registry.locked(name)))
        return await self._move_to(name)

    async def take_slot(self) -> None:
        await self._held_slot.enter_async_context(self._slot())

    async def give_up_slot(self) -> None:
        await self._held_slot.aclose()

    async def record_start(self) -> None:
        """In a new copy, what `setup` has left is not the run's work."""
        state, copy = self._state, self.copy

        def record() -> None:
            if copy is None:
                changes.record_start(self.workspace, state.folder, state.redactor)
                self._began_on = self._branch()
                return
            if self.is_new and state.task.setup:
                copy.begin_here()
            fingerprints.save(state.redactor, copy.folder / changes.FINGERPRINTS)
            if self.is_new:
                copy.record.save(copy.folder)

        await anyio.to_thread.run_sync(record)
        self._has_begun = True

    async def look(self) -> ChangeSet | None:
        """The run's changes so far, or None if they cannot be known."""
        async with self._measuring:
            return await self._look()

    async def refresh_diff(self) -> list[FileChange] | None:
        state = self._state
        async with self._measuring:
            if self._is_concluded or (found := await self._look()) is None:
                return None
            return await anyio.to_thread.run_sync(changes.report, found, state.folder, state.redactor)

    async def conclude(self) -> ChangeSet | None:
        """Measure for the last time, once the agent's processes are gone."""
        state = self._state
        async with self._measuring:
            self._is_concluded = True
            if (found := await self._look()) is None:
                return None
        self.is_measured = True
        secrets_in = self.copy.folder if self.copy else changes.baseline_in(state.folder)
        state.update(**await anyio.to_thread.run_sync(changes.conclude, found, state.run, state.redactor, secrets_in))
        if self._began_on and (now := self._branch()) not in (None, self._began_on):
            state.update_workspace(switched=f"{self._began_on} -> {now}")
        return found

    def while_still(self) -> AbstractAsyncContextManager[object]:
        """Around a change that the broker makes in the copy, so that no look sees half of it."""
        return self._measuring

    async def _look(self) -> ChangeSet | None:
        if self.copy is None:
            return await anyio.to_thread.run_sync(changes.in_place, self._state.folder) if self._has_begun else None
        from acp_broker.runs.worktrees import in_git

        if self.may_hold_work:
            self.work = await in_git(self.copy.look, prefix_in(self.copy.path, self.workspace))
        return self.work and self.work.changes

    def _may_need_worktree(self) -> bool:
        order, wanted = self._order, self._order.task.workspace
        # A resumed session belongs to its folder.
        is_free = order.checkout is not None and order.choices[0].needs.earlier_session is None
        return is_free and (wanted == "worktree" or (wanted == "auto" and order.is_writer))

    async def _enter(self, held: AsyncExitStack, context: AbstractAsyncContextManager[T]) -> T:
        """The slot is given up if this has to wait."""
        has_waited = False

        async def make_way() -> None:
            nonlocal has_waited
            await anyio.sleep(_BRIEFLY)
            has_waited = True
            await self.give_up_slot()

        async with background() as tasks:
            tasks.start_soon(make_way)
            entered = await held.enter_async_context(context)
        if has_waited:
            await self.take_slot()
        return entered

    async def _move_to(self, name: str) -> None:
        state, registry = self._state, self.registry
        earlier = registry.find(name)
        copy = earlier and await registry.reopen(earlier, state.redactor)
        worktree = registry.named(name, earlier.root if earlier and copy else self._root, state.run.id)
        # Recorded first, so that `prune` finds it even if the broker dies half-way.
        registry.record(worktree)
        self.worktree = worktree
        self.workspace = worktree.path / self._order.workspace.relative_to(self._root)
        if copy is None:
            state.remember(checkout_branch=branch_of(self._root))
            copy, self.is_new = await self._new_copy(worktree), True
        self.copy = copy
        if not self.is_new:
            await self._catch_up_if_stuck(copy)
        self.workspace.mkdir(parents=True, exist_ok=True)
        state.remember(worktree=name, git_position=None, verified=None)
        state.update(workspace=Workspace(path=str(self.workspace), branch=worktree.branch, merged=False))
        state.publish()

    async def _catch_up_if_stuck(self, copy: Copy) -> None:
        """Work that could not be merged can be mended only beside what it did not fit."""
        from acp_broker.runs.workspace.catching_up import catch_up
        from acp_broker.runs.worktrees import in_git

        earlier = self._order.earlier and self._services.store.get(self._order.earlier.run.id)
        failed = (
            [check for check in earlier.checks if check.name == "verify_merged" and not check.passed] if earlier else []
        )
        if earlier and (earlier.workspace.conflicts or failed) and self._order.is_writer:
            _, conflicts = await in_git(catch_up, copy, (await in_git(copy.look, "")).changes.files)
            self.news = brief.conflict(list(map(printable, conflicts))) if conflicts else brief.caught_up(failed)

    async def _new_copy(self, worktree: Worktree) -> Copy:
        """The checkout without what a run is doing to it in place, or what this run's batch has merged."""
        from acp_broker.runs.workspace.own_git import changed_since
        from acp_broker.runs.worktrees import in_git

        store, holder = self._services.store, self._services.store.live_holder(self._claimed)
        copy = await self.registry.create(worktree)
        if self._order.base:
            await in_git(copy.check_out, self._order.base)
            return copy
        while True:
            earlier: dict[str, Version | None] = dict(self.batch.began_as) if self.batch else {}
            now = store.live_holder(self._claimed)
            if now and (theirs := await in_git(changes.in_place, store.folder_of(now))):
                # What has been committed since is not that run's unfinished work.
                committed = await in_git(changed_since, self._root, theirs.head)
                earlier |= (pending := {path: before for path, before, _ in theirs.files if path not in committed})
                self.news = brief.without_changes(list(map(printable, pending)))
            # One that has ended meanwhile may have been copied half-way through its work.
            if holder in (None, now) and now == store.live_holder(self._claimed):
                break
            holder = store.live_holder(self._claimed)
            await in_git(copy.refresh, worktree.branch, self._services.config.bring)
        if earlier:
            await in_git(copy.rewind, earlier)
        return copy

    def _hold(self, locks: list[int]) -> None:
        self.locks += locks
        self._services.store.hold(self._claimed, self._state.run.id)

    def _branch(self) -> str | None:
        with suppress(OSError, Unmeasurable):
            return branch_of(self._order.checkout) if self._order.checkout else None
        return None

    def _note_edit(self, paths: Sequence[str]) -> None:
        top = self.worktree.path if self.worktree else self._root
        if record_folder_of(top):
            with suppress(OSError, ValueError):
                files = [Path(self.workspace, path).resolve() for path in paths]
                note_wanted(top, [str(file.relative_to(top)) for file in files if file.is_relative_to(top)])

    def _note_wait(self) -> None:
        if not self._has_waited:
            self._has_waited = True
            self._state.notice(f"Waiting for another writer to {self._root}")
