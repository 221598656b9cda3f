"""Plans in the store: for each task, what it comes after and its latest run."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from acp_broker.contract.errors import Refused, UnknownRun
from acp_broker.runs.record.store import Store
from acp_broker.support.text import one_line


class Step(NamedTuple):
    after: list[str]
    tolerate_failures: bool
    run_id: str


class Book:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = store.database.rows

    def new_id(self) -> str:
        # No run's id has a `p`, so neither can be taken for the other.
        while self._rows("SELECT 1 FROM plans WHERE id = ?", plan_id := f"p{os.urandom(4).hex()[1:]}"):
            pass
        return plan_id

    def full_id(self, prefix: str) -> str:
        found = self._rows("SELECT id FROM plans WHERE id >= ? AND id < ? LIMIT 2", prefix, prefix + "~")
        if len(found) != 1:
            raise UnknownRun(f"id: {'several plans have' if found else 'no plan has'} the id {one_line(prefix, 40)!r}")
        return str(found[0][0])

    def steps(self, plan_id: str) -> dict[str, Step]:
        rows = self._rows("SELECT name, after, tolerates, run FROM steps WHERE plan = ? ORDER BY rowid", plan_id)
        return {name: Step(json.loads(after), bool(tolerates), run_id) for name, after, tolerates, run_id in rows}

    def write(self, plan_id: str, steps: Mapping[str, Step], seen: Mapping[str, Step], *, is_wanted: bool) -> None:
        """Call it inside the transaction that admits the runs. If the plan has moved on from `seen`, none gets in."""
        if self.steps(plan_id) != seen:
            raise Refused(f"Another broker has just taken plan {plan_id}")
        self.want(plan_id, is_wanted)
        for name, step in steps.items():
            self._rows(
                "INSERT INTO steps VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET run = excluded.run",
                *(plan_id, name, json.dumps(step.after), step.tolerate_failures, step.run_id),
            )

    def want(self, plan_id: str, is_wanted: bool) -> None:
        """Whether a worker should pick it up if it is interrupted."""
        self._rows("REPLACE INTO plans VALUES (?, ?)", plan_id, is_wanted)

    def unserved(self) -> dict[str, int]:
        """The wanted plans that no broker is running, with their counts of interrupted tasks."""
        self._store.bury_orphans()
        query = """
            SELECT plan, count(*) FROM runs CROSS JOIN steps ON steps.run = runs.id JOIN plans ON plans.id = plan
            WHERE status = 'interrupted' AND is_wanted GROUP BY plan
            HAVING plan NOT IN (SELECT plan FROM runs CROSS JOIN steps ON steps.run = runs.id WHERE owner IS NOT NULL)
        """
        return {str(plan_id): int(count) for plan_id, count in self._rows(query)}
