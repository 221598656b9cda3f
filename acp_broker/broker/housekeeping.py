"""Deleting what runs have left and nobody needs."""

import time
from collections.abc import Sequence
from pathlib import Path

from acp_broker.agents.failure import AgentFailure
from acp_broker.broker.delivery import Deliverer, refusing_failures
from acp_broker.broker.view import View
from acp_broker.contract.calls import Pruned
from acp_broker.contract.config import Config
from acp_broker.runs import changes
from acp_broker.runs.record.retention import expire_transcripts
from acp_broker.runs.workspace import pool
from acp_broker.runs.workspace.files import delete_folder
from acp_broker.runs.workspace.places import RECORDS, WORKTREES
from acp_broker.runs.worktrees import Worktree, holds_work, in_git

_LONGEST_TRIAL = 86400


async def prune(config: Config, view: View, older_than: float, discard: Sequence[str]) -> Pruned:
    delivery = Deliverer(config, view)
    registry = delivery.registry
    doomed = set(map(registry.name_for, discard))
    removed, kept = list[str](), list[str]()
    for name in [worktree.path.name for worktree in registry.all()]:
        async with delivery.idle_worktree(name) as worktree:
            if worktree is None:
                continue
            if name not in doomed and await _keeps(delivery, worktree):
                kept.append(worktree.branch)
                continue
            with refusing_failures():
                await registry.remove(worktree, discards=name in doomed)
            for run in registry.runs_in(worktree):
                view.store.amend(
                    run.model_copy(update={"workspace": run.workspace.model_copy(update={"branch": None})})
                )
                delete_folder(view.store.folder_of(run.id) / changes.CHANGE_SET)
            removed.append(worktree.branch)
    await in_git(_remove_old_trials, view.store.home)
    await in_git(pool.prune, view.store.home, 0)
    return Pruned(transcripts=expire_transcripts(view.store, older_than), worktrees=removed, unmerged=kept)


def _remove_old_trials(home: Path) -> None:
    """Those of a process that was killed. Nothing records them, since they hold no work."""
    for folder in (home / RECORDS).glob("*-check"):
        if time.time() - folder.stat().st_mtime > _LONGEST_TRIAL:
            for each in (home / WORKTREES / folder.name, folder):
                delete_folder(each)


async def _keeps(delivery: Deliverer, worktree: Worktree) -> bool:
    try:
        copy, work, run = await delivery.measure(worktree)
        if run.workspace.merged or not await holds_work(copy, work):
            return False
        await delivery.registry.keep(worktree, copy, work, run)
    except AgentFailure:
        pass
    return True
