"""What is done with worktrees and transcripts after their runs have ended."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from acp_broker.agents.failure import AgentFailure
from acp_broker.broker.view import View
from acp_broker.contract.calls import Pruned
from acp_broker.contract.errors import Refused
from acp_broker.contract.run import Run
from acp_broker.runs.branches import Branches
from acp_broker.runs.claim import Claims
from acp_broker.runs.placement import after_merge
from acp_broker.runs.record.retention import expire_transcripts


async def apply(view: View, claims: Claims, run_id: str, *, is_unasked: bool = False) -> Run:
    store, branches, run = view.store, Branches(view.store), view.get(run_id)
    name = branches.name_for(run_id)
    if not run.is_final:
        raise Refused(f"Run {run_id} is still {run.status}")
    folder = Path(store.task_of(run_id).cwd or "")
    for ceiling in view.caller.ceilings:
        if not (ceiling.reaches("edit") and (view.caller.parent or ceiling.contains(folder))):
            raise Refused(f"The caller may not edit {folder}")
    if name is None:
        raise Refused(f"Run {run_id} worked in place, so its changes are in {run.workspace.path} already")
    claimed = view.caller.parent_folder or next((worktree.root for worktree, _ in branches.all(name)), None)
    if claimed is None:
        return _already_gone(run)
    with _refusing_failures():
        async with claims.claim(claimed) as locks:
            # Looked up under the claim, since another `apply` may have been first.
            for worktree, last_user in branches.all(name):
                if not view.get(last_user).is_final:
                    raise Refused(f"Run {last_user} is still working in that worktree")
                await branches.commit(worktree, f"Run {run_id}")
                conflicts = await branches.merge(worktree, locks, unasked_for=run_id if is_unasked else None)
                for each in {run_id, last_user}:
                    view.store.amend(after_merge(view.get(each), conflicts))
                return view.get(run_id)
    return _already_gone(view.get(run_id))


async def prune(view: View, older_than: float, discard: Sequence[str]) -> Pruned:
    branches = Branches(view.store)
    doomed = set(map(branches.name_for, discard))
    removed, kept = [], []
    for worktree, last_user in branches.all():
        if not view.get(last_user).is_final:
            continue
        try:
            holds_work = worktree.path.name not in doomed and await branches.commit(worktree, f"Run {last_user}")
        except AgentFailure:
            holds_work = True
        if holds_work:
            kept.append(worktree.branch)
            continue
        with _refusing_failures():
            await branches.remove(worktree)
        run = view.get(last_user)
        view.store.amend(run.model_copy(update={"workspace": run.workspace.model_copy(update={"branch": None})}))
        removed.append(worktree.branch)
    return Pruned(transcripts=expire_transcripts(view.store, older_than), worktrees=removed, unmerged=kept)


def _already_gone(run: Run) -> Run:
    if run.workspace.merged is False and run.workspace.branch is None and run.changes:
        raise Refused(f"Run {run.id}'s worktree was discarded")
    return run


@contextmanager
def _refusing_failures() -> Iterator[None]:
    try:
        yield
    except AgentFailure as failure:
        raise Refused(failure.message) from None
    except OSError as error:
        raise Refused(str(error)) from None
