"""Stored runs, as far as one caller may see them. It needs no event loop, so that reports start quickly."""

from collections.abc import Sequence
from pathlib import Path

from acp_broker.contract import calls
from acp_broker.contract.errors import Refused
from acp_broker.contract.model import parse
from acp_broker.contract.run import LIVE_STATUSES, Run, Status
from acp_broker.plans.book import Book
from acp_broker.runs.caller import Caller
from acp_broker.runs.record.store import Filter, Store, unknown


class Records:
    """A run's agent sees its descendants, and any other model the runs in its own folders."""

    def __init__(self, store: Store, caller: Caller) -> None:
        self.store = store
        self.caller = caller

    def resolve(self, prefix: str) -> str:
        run_id = self.store.full_id(parse(calls.OneRun, {"id": prefix}).id, self.caller.parent)
        if not self._can_see(run_id):
            raise unknown(prefix)
        return run_id

    def resolve_to_direct(self, prefix: str) -> str:
        """For telling a run what to do: a model may not borrow rights that it lacks."""
        run_id = self.resolve(prefix)
        if self.caller.is_model and not self.caller.parent:
            task = self.store.task_of(run_id)
            for ceiling in self.caller.ceilings:
                if not ceiling.admits(task):
                    raise Refused(f"Run {run_id} has more rights than the caller")
        return run_id

    def page(self, params: calls.ListParams) -> calls.RunPage:
        scope, wanted = self.caller.parent, params.status
        statuses: Sequence[Status] = LIVE_STATUSES if wanted == "live" else [wanted] if wanted else []
        parent, before = (prefix and self.store.full_id(prefix, scope) for prefix in (params.parent, params.cursor))
        found = self.store.newest(params.limit + 1, Filter(statuses, params.label, parent, scope, before))
        runs = [self.freshest(run) for run in found[: params.limit] if self._can_see(run.id)]
        return calls.RunPage(runs=runs, next_cursor=found[params.limit - 1].id if len(found) > params.limit else None)

    def freshest(self, stored: Run) -> Run:
        return stored

    def unserved_plans(self) -> dict[str, int]:
        return {} if self.caller.is_model else Book(self.store).unserved()

    def check_is_kept(self, run_id: str) -> None:
        if not self.store.database.rows("SELECT 1 FROM runs WHERE id = ? AND has_transcript", run_id):
            raise Refused(f"Run {run_id}'s transcript and diff were deleted for their age. See keep_transcripts")

    def _can_see(self, run_id: str) -> bool:
        if not self.caller.is_model or self.caller.parent:
            return True
        while parent := self.store.parent_of(run_id):
            run_id = parent
        folder = Path(self.store.task_of(run_id).cwd or "")
        return all(ceiling.contains(folder) for ceiling in self.caller.ceilings)
