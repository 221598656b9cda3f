"""The worktrees in which a worker's attempts run. A lost attempt's is left to `prune` and `apply`, like any other."""

from pathlib import Path

from acp_broker.agents.failure import AgentFailure
from acp_broker.contract.config import Config
from acp_broker.interfaces.temporal.messages import Job
from acp_broker.runs.record.store import Store
from acp_broker.runs.workspace.copies import Copy
from acp_broker.runs.worktrees import Worktree, WorktreeRegistry, in_git

_MARK = "-attempt-"


class Stages(WorktreeRegistry):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(store, config)
        self.store = store

    def of_attempt(self, job: Job, number: int, root: Path) -> Worktree:
        return self.named(f"{job.plan}-{job.slug}{_MARK}{number}", root, "")

    async def at(self, stage: Worktree, commit: str) -> Copy:
        try:
            copy = await self.create(stage)
            await in_git(copy.check_out, commit, False)
            await in_git(copy.record.save, copy.folder)
        except AgentFailure:
            await self.remove(stage)
            raise
        return copy

    def hand_to_its_run(self, stage: Worktree) -> None:
        """Make unpublished work the unmerged work of its run, which worked in place and so knows of no branch."""
        run, memo = self.store.get(stage.last_user), self.store.memo_of(stage.last_user)
        self.store.save_memo(run.id, memo.model_copy(update={"worktree": stage.path.name}).model_dump_json().encode())
        workspace = run.workspace.model_copy(update={"branch": stage.branch, "merged": False})
        self.store.amend(run.model_copy(update={"workspace": workspace}))

    def hand_over_after_crash(self) -> None:
        for stage in self.all():
            run = self.store.get(stage.last_user)
            if _MARK in stage.path.name and run.status == "interrupted" and run.workspace.branch != stage.branch:
                self.hand_to_its_run(stage)
