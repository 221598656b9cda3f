"""What is done with a run's work after it has ended: merging it, committing it, and taking it back."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

from acp_broker.agents.failure import AgentFailure
from acp_broker.broker.resuming import folder_now, order_after
from acp_broker.broker.view import POLL_INTERVAL, View
from acp_broker.contract.calls import ApplyParams
from acp_broker.contract.config import Config
from acp_broker.contract.errors import Refused
from acp_broker.contract.run import Check, Run
from acp_broker.runs import changes, landing
from acp_broker.runs.record.recall import redactor_now
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.workspace.catching_up import has_moved
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.copies import Copy, Work
from acp_broker.runs.workspace.delivering import commit_on_head, make_branch
from acp_broker.runs.workspace.files import printable
from acp_broker.runs.workspace.left_behind import AGENTS_GIT
from acp_broker.runs.workspace.merging import merge_into, outcome_in
from acp_broker.runs.workspace.places import record_folder_of
from acp_broker.runs.worktrees import Worktree, WorktreeRegistry, in_git
from acp_broker.support.text import some


class Deliverer:
    def __init__(self, config: Config, view: View) -> None:
        self.registry = WorktreeRegistry(view.store, config)
        self._config = config
        self._view = view
        self._store = view.store

    async def apply(self, params: ApplyParams, *, is_unasked: bool = False) -> Run:
        run_id = self._final_and_editable(params.id).id
        if params.commit or params.branch:
            self._check_may_commit()
        async with AsyncExitStack() as held:
            held.enter_context(refusing_failures())
            name = self.registry.name_for(run_id)
            worktree = await held.enter_async_context(self.idle_worktree(name))
            if worktree is None and (busy := self.registry.find(name)):
                raise Refused(
                    f"Run {self.registry.live_run_in(busy) or busy.last_user} is still working in that worktree"
                )
            if worktree and not self._view.get(run_id).workspace.merged:
                await self._apply_worktree(worktree, params, held, is_unasked=is_unasked)
            else:
                await self._apply_stored(self._view.get(run_id), params, held, was_in_place=name is None)
        return self._view.get(run_id)

    async def undo(self, run_id: str) -> Run:
        self._final_and_editable(run_id)
        async with AsyncExitStack() as held:
            held.enter_context(refusing_failures())
            root = self._root_of(run_id)
            locks = await self._claim(root, held)
            run = self._view.get(run_id)
            if run.workspace.undone or run.changes == []:
                return run
            if self._store.task_of(run_id).access == "read" and run.enforced_by != "requests":
                raise Refused(f"Run {run_id} only read. Its `changes` are what others did meanwhile")
            if run.workspace.merged is False:
                raise Refused(f"Run {run_id}'s work was never merged. `prune --discard {run_id}` deletes it")
            found = await self._stored(run)
            if unknown := [printable(path) for path, before, _ in found.files if before and not before.is_known]:
                raise Refused(f"Nothing was changed: the earlier content of {some(unknown)} was not kept")
            if conflicts := await in_git(merge_into, root, found.reversed(), locks):
                raise Refused(f"Nothing was changed: later edits to {some(conflicts)} build on run {run_id}'s")
            self._amend(run, undone=True)
        await self._measure_parent(root)
        return self._view.get(run_id)

    async def refresh(self, run_id: str) -> None:
        """People and children may have added to work that is not merged."""
        with suppress(AgentFailure):
            async with self.idle_worktree(self.registry.name_for(run_id)) as worktree:
                if worktree:
                    await self.measure(worktree)

    @asynccontextmanager
    async def idle_worktree(self, name: str | None) -> AsyncIterator[Worktree | None]:
        """None if it is gone, or a run is working in it."""
        async with AsyncExitStack() as held:
            is_locked = False
            while name and not is_locked and self._if_idle(name):
                with anyio.move_on_after(POLL_INTERVAL):
                    await held.enter_async_context(self.registry.locked(name))
                    is_locked = True
            yield self._if_idle(name) if name and is_locked else None

    async def measure(self, worktree: Worktree) -> tuple[Copy | None, Work, Run]:
        """Make `changes` and `diff` show what a merge would bring."""
        redactor = self._redactor(worktree.last_user)
        copy, work = await self.registry.look(worktree, redactor)
        for run in self.registry.runs_in(worktree):
            fields = await in_git(changes.conclude, work.changes, run, redactor, worktree.folder)
            run = landing.with_left_behind(run, list(map(redactor.whole, work.left_behind))) if copy else run
            self._store.amend(run.model_copy(update=fields))
        return copy, work, self._view.get(worktree.last_user)

    async def _apply_worktree(
        self, worktree: Worktree, params: ApplyParams, held: AsyncExitStack, *, is_unasked: bool
    ) -> None:
        copy, work, run = await self.measure(worktree)
        root, memo = worktree.root, self._store.memo_of(worktree.last_user)
        agents_git = worktree.path / ".git" if copy and not work.is_damaged else None
        if params.branch:
            tip = await in_git(
                make_branch, self.registry.repository_of(worktree), work.changes, params, run, agents_git
            )
            ignored = list(work.changes.ignored)
            work = work._replace(left_behind=[*work.left_behind, *ignored], lasting=[*work.lasting, *ignored])
            for each in self.registry.runs_in(worktree):
                self._amend(
                    landing.with_left_behind(each, work.left_behind), branch=params.branch, commit=tip, conflicts=[]
                )
            await self.registry.remove(worktree, copy, work)
            return
        locks = await self._claim(root, held)
        if is_unasked:
            landing.check_branch(root, memo.checkout_branch)
        if params.verify and self._has_passed(run):
            is_as_verified = memo.verified == await in_git(work.changes.digest)
            if not (copy and is_as_verified) or await in_git(has_moved, copy):
                await self._verify_combined(run, root, work.changes)
        conflicts, commit = await self._merge(root, work.changes, locks, params, run, agents_git, is_unasked=is_unasked)
        for each in self.registry.runs_in(worktree):
            self._amend(landing.after_merge(each, conflicts, root), commit=commit)
        if not conflicts:
            await self.registry.remove(worktree, copy, work)
            await held.aclose()
            await self._measure_parent(root)

    def _has_passed(self, run: Run) -> bool:
        return any(check.name == "verify" and check.passed for check in run.checks)

    async def _verify_combined(self, run: Run, root: Path, found: ChangeSet) -> None:
        """It raises if the check fails. A conflict is left for the merge to report."""
        from acp_broker.runs.checks.trial import trial

        if (await in_git(outcome_in, root, found)).conflicts:
            return
        order = order_after(self._config, self._view, run, {"ask": False, "workspace": "auto"})
        earlier = [check for check in run.checks if check.name != "verify_merged"]
        for _ in range(landing.MOST_RECHECKS):
            async with trial(root, run.id, self._config, self._store) as combined:
                if await in_git(merge_into, combined.copy.path, found, []):
                    return
                check = await combined.verify(run, order)
                self._store.amend(self._view.get(run.id).model_copy(update={"checks": [*earlier, check]}))
                if not check.passed:
                    raise CheckFailed(run.id, check)
                if not await in_git(has_moved, combined.copy):
                    return

    async def _apply_stored(self, run: Run, params: ApplyParams, held: AsyncExitStack, *, was_in_place: bool) -> None:
        place, root = run.workspace, self._root_of(run.id)
        is_there = place.merged is not False and not place.undone
        if place.merged is False and place.branch is None and run.changes:
            raise Refused(f"Run {run.id}'s worktree was discarded")
        if is_there and was_in_place and not (params.commit or params.branch):
            raise Refused(f"Run {run.id} worked in place, so its changes are in {place.path} already")
        if not (params.branch or params.commit) and (is_there or not run.changes):
            return
        found, agents_git = await self._stored(run), self._store.folder_of(run.id) / AGENTS_GIT
        if params.branch:
            repository = [root, *self.registry.origins(root)][-1]
            tip = await in_git(make_branch, repository, found, params, run, agents_git)
            self._amend(run, branch=params.branch, commit=tip)
            return
        locks = await self._claim(root, held)
        if not is_there and params.verify and self._has_passed(run):
            await self._verify_combined(run, root, found)
            run = self._view.get(run.id)
        conflicts, commit = await self._merge(root, found, None if is_there else locks, params, run, agents_git)
        if conflicts:
            raise Refused(f"Nothing was changed: run {run.id}'s changes conflict in {some(conflicts)}")
        self._amend(run if is_there else landing.after_merge(run, [], root), commit=commit or place.commit)

    async def _merge(
        self,
        root: Path,
        found: ChangeSet,
        locks: list[int] | None,
        params: ApplyParams,
        run: Run,
        agents_git: Path | None,
        *,
        is_unasked: bool = False,
    ) -> tuple[list[str], str | None]:
        """The files that conflict, and the commit. Without `locks`, the files have the work already."""

        def merge() -> list[str]:
            return [] if locks is None else landing.merge(root, found, locks, self._store.home, is_unasked)

        if params.commit:
            return await in_git(commit_on_head, root, found, params, run, agents_git, merge)
        return await in_git(merge), None

    async def _claim(self, root: Path, held: AsyncExitStack) -> list[int]:
        claims, parent_folder = self._view.supervisor.claims, self._view.caller.parent_folder
        if record_folder_of(root) and not parent_folder:
            # The copy of a parent that has ended must not be merged or removed meanwhile.
            await held.enter_async_context(self.idle_worktree(root.name))
            if not record_folder_of(root):
                raise Refused("Its parent's work has just been merged. Try again")
        return await held.enter_async_context(claims.claim(parent_folder or root, with_above=not parent_folder))

    async def _measure_parent(self, root: Path) -> None:
        if parent := self.registry.find(root.name) if record_folder_of(root) else None:
            await self.refresh(parent.last_user)

    async def _stored(self, run: Run) -> ChangeSet:
        self._view.check_is_kept(run.id)
        if found := await in_git(changes.load, self._store.folder_of(run.id), self._redactor(run.id)):
            return found
        raise Refused(f"Run {run.id} changed no file" if run.changes == [] else f"Run {run.id}'s files were not kept")

    def _root_of(self, run_id: str) -> Path:
        """The folder that the paths of a run's change set start at."""
        folder = folder_now(self._store, run_id)
        depth = changes.stored_prefix(self._store.folder_of(run_id)).count("/")
        return (folder, *folder.parents)[depth]

    def _if_idle(self, name: str) -> Worktree | None:
        worktree = self.registry.find(name)
        return worktree if worktree and not self.registry.live_run_in(worktree) else None

    def _final_and_editable(self, run_id: str) -> Run:
        run, caller = self._view.get(run_id), self._view.caller
        if not run.is_final:
            raise Refused(f"Run {run_id} is still {run.status}")
        folder = Path(self._store.task_of(run_id).cwd or "")
        if not all(each.reaches("edit") and (caller.parent or each.contains(folder)) for each in caller.ceilings):
            raise Refused(f"The caller may not edit {folder}")
        return run

    def _check_may_commit(self) -> None:
        if not all(each.covers("git commit *") for each in self._view.caller.ceilings):
            raise Refused("The caller may not commit. That needs `git commit *` in its `allow_commands`")

    def _redactor(self, run_id: str) -> Redactor:
        task = self._store.task_of(run_id)
        return redactor_now(self._config, [task.agent, *task.fallback])

    def _amend(self, run: Run, **fields: object) -> None:
        self._store.amend(run.model_copy(update={"workspace": run.workspace.model_copy(update=fields)}))


class CheckFailed(Refused):
    def __init__(self, run_id: str, check: Check) -> None:
        super().__init__(
            f"Nothing was changed: with the checkout as it is, run {run_id}'s `verify` fails. `resume` has the "
            f"agent mend that, and `apply --no-verify` merges all the same.\n{check.detail}"
        )


@contextmanager
def refusing_failures() -> Iterator[None]:
    try:
        yield
    except AgentFailure as failure:
        raise Refused(failure.message) from None
    except OSError as error:
        raise Refused(str(error)) from None
