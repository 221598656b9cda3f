"""Where a run works, and how its work gets back to the checkout."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from acp_broker.agents.needs import Needs
from acp_broker.contract.run import Run, Workspace
from acp_broker.runs import changes, outcome
from acp_broker.runs.batch import Batch
from acp_broker.runs.order import Order
from acp_broker.runs.outcome import Ending
from acp_broker.runs.services import Services
from acp_broker.runs.state import RunState

if TYPE_CHECKING:
    from acp_broker.runs.branches import Branches
    from acp_broker.runs.workspace.worktrees import Worktree

_RETRY_INTERVAL = 0.025
MAX_CONFLICTS_SHOWN = 50

Slot = Callable[[], AbstractAsyncContextManager[object]]


class Placement:
    def __init__(self, order: Order, batch: Batch | None, state: RunState, services: Services) -> None:
        self.workspace = order.workspace
        self.worktree: Worktree | None = None
        self.is_new = False
        self.lacking: list[str] = []
        self.locks = [services.store.owner.lock]
        self.batch = batch
        self._order = order
        self._state = state
        self._services = services
        self._root = order.checkout or order.workspace
        # A parent holds its own workspace, so its children take turns on something else.
        self._claimed = order.caller.parent_folder or self._root
        self._has_waited = False

    @cached_property
    def branches(self) -> Branches:
        from acp_broker.runs.branches import Branches

        return Branches(self._services.store)

    def adapt(self, needs: Needs) -> Needs:
        if self.worktree is None:
            return needs
        return needs._replace(
            workspace=self.workspace,
            root=self.worktree.path,
            original=self._order.workspace,
            original_root=needs.original_root or self._root,
        )

    def claim(self) -> AbstractAsyncContextManager[list[int]]:
        with_above = self._order.checkout is None and self._claimed == self._root
        return self._services.claims.claim(self._claimed, self._note_wait, with_above=with_above)

    async def take(self, held: AsyncExitStack, slot: Slot) -> None:
        """Wait for a place and a slot. Neither is held while waiting long for the other."""
        order = self._order
        earlier_name = order.earlier.memo.worktree if order.earlier else None
        if not (earlier_name or self._may_need_worktree()):
            if order.is_writer:
                self._hold(await held.enter_async_context(self.claim()))
            await held.enter_async_context(slot())
            return
        while True:
            async with AsyncExitStack() as attempt:
                await attempt.enter_async_context(slot())
                if await self._try_to_place(attempt.enter_context(ExitStack()), earlier_name):
                    held.push_async_exit(attempt.pop_all())
                    return
            await anyio.sleep(_RETRY_INTERVAL)

    async def keep_setup_out(self) -> None:
        """What `setup` left in the worktree is not the run's work."""
        assert self.worktree
        self.worktree = await self.branches.rebase(self.worktree, self._state.run.id)

    async def store_work(self) -> bool:
        """Put a worktree's changes on its branch, and say whether there are any."""
        assert self.worktree
        run, edited = self._state.run, [self.workspace / path for path in self._state.progress.edited]
        if await self.branches.commit(self.worktree, f"Run {run.id}\n\n{run.goal}", edited):
            return True
        await self.branches.remove(self.worktree)
        self._state.update(workspace=Workspace(path=str(self.workspace)))
        return False

    async def merge(self, locks: list[int]) -> Ending | None:
        """Why the work is not in the checkout, if it is not."""
        from acp_broker.runs.branches import HeldBack

        assert self.worktree
        state = self._state
        try:
            conflicts = await self.branches.merge(self.worktree, [*self.locks, *locks], unasked_for=state.run.id)
        except HeldBack as cause:
            return outcome.held_back(str(cause), state.run)
        state.update(**dict(after_merge(state.run, conflicts)))
        return outcome.conflict(conflicts, state.run) if conflicts else None

    def _may_need_worktree(self) -> bool:
        order, wanted = self._order, self._order.task.workspace
        # A resumed session belongs to its folder.
        is_free = order.checkout is not None and order.choices[0].needs.earlier_session is None
        return is_free and (wanted == "worktree" or (wanted == "auto" and order.is_writer))

    async def _try_to_place(self, held: ExitStack, earlier_name: str | None) -> bool:
        order = self._order
        worktree = self.branches.find(earlier_name) if earlier_name else None
        if worktree and order.earlier and not order.earlier.memo.was_prompted:
            # All that it can hold is what a `setup` left half-way.
            await self.branches.remove(worktree)
        elif worktree and await self.branches.reopen(worktree, self._state.run.id):
            self._move_to(worktree)
            return True
        is_alone = order.task.workspace == "auto" and not (earlier_name or self.batch or order.caller.parent)
        if is_alone and (locks := self._services.claims.try_claim(self._claimed, held)):
            self._hold(locks)
            return True
        if self.batch:
            async with self.batch.turn:
                base = self.batch.snapshot = self.batch.snapshot or await self._starting_point()
        else:
            base = await self._starting_point(may_claim=not is_alone)
        if base is None:
            return False
        worktree = self.branches.named(earlier_name or self._state.run.id, self._root, base)
        self._state.remember(checkout_branch=await self.branches.checked_out_in(self._root))
        self.lacking = await self.branches.create(worktree, self._state.run.id, self._services.config.bring)
        self._move_to(worktree)
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.is_new = True
        return True

    async def _starting_point(self, *, may_claim: bool = True) -> str | None:
        """The checkout as it is, or as it was before the run that is now changing it. None if neither is known."""
        from acp_broker.runs import branches

        with ExitStack() as briefly:
            if may_claim and self._services.claims.try_claim(self._claimed, briefly):
                return await branches.snapshot(self._root)
        store = self._services.store
        holder = store.live_holder(self._claimed)
        return holder and await branches.snapshot_of(changes.baseline_in(store.folder_of(holder)))

    def _hold(self, locks: list[int]) -> None:
        self.locks += locks
        self._services.store.hold(self._claimed, self._state.run.id)

    def _move_to(self, worktree: Worktree) -> None:
        self.worktree = worktree
        self.workspace = worktree.path / self._order.workspace.relative_to(self._root)
        self._state.remember(worktree=worktree.path.name)
        self._state.update(workspace=Workspace(path=str(self.workspace), branch=worktree.branch, merged=False))
        self._state.publish()

    def _note_wait(self) -> None:
        if not self._has_waited:
            self._has_waited = True
            self._state.notice(f"Waiting for another writer to {self._root}")


def after_merge(run: Run, conflicts: list[str]) -> Run:
    shown = conflicts[:MAX_CONFLICTS_SHOWN]
    omitted = {
        name: count for name, count in {**run.omitted, "conflicts": len(conflicts) - len(shown)}.items() if count
    }
    workspace = run.workspace.model_copy(update={"merged": not conflicts, "conflicts": shown})
    # The conflict was all that kept it from being complete.
    mended = (
        {"status": "completed", "error": None} if run.error and run.error.kind == "conflict" and not conflicts else {}
    )
    return run.model_copy(update={"workspace": workspace, "omitted": omitted, **mended})
