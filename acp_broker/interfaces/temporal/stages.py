"""The worktrees in which a worker's attempts run. A lost attempt's is left to `prune` and `apply`, like any other."""

from contextlib import suppress
from pathlib import Path

from acp_broker.agents.failure import AgentFailure
from acp_broker.interfaces.temporal.messages import Job
from acp_broker.runs.branches import Branches
from acp_broker.runs.record.store import Store
from acp_broker.runs.workspace.worktrees import Worktree

_MARK = "-attempt-"


class Stages(Branches):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._runs = store

    def of_attempt(self, job: Job, number: int, root: Path, base: str) -> Worktree:
        return self.named(f"{job.plan}-{job.slug}{_MARK}{number}", root, base)

    async def put_away(self, stage: Worktree, run_id: str | None) -> None:
        """Make unpublished work the unmerged work of its run, which worked in place and so knows of no branch."""
        if not await self.commit(stage, "Work so far"):
            await self.remove(stage)
        elif run_id:
            run, memo = self._runs.get(run_id), self._runs.memo_of(run_id)
            self._runs.save_memo(
                run_id, memo.model_copy(update={"worktree": stage.path.name}).model_dump_json().encode()
            )
            workspace = run.workspace.model_copy(update={"branch": stage.branch, "merged": False})
            self._runs.amend(run.model_copy(update={"workspace": workspace}))

    async def put_away_after_crash(self) -> None:
        for stage, run_id in self.all():
            run = self._runs.get(run_id)
            if _MARK in stage.path.name and run.status == "interrupted" and run.workspace.branch != stage.branch:
                with suppress(AgentFailure):  # `prune` still lists it
                    await self.put_away(stage, run_id)
