"""The runs of all of a user's brokers."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from acp_broker.contract.errors import UnknownRun
from acp_broker.contract.run import Run, Status
from acp_broker.contract.task import Task
from acp_broker.runs.record.database import Database
from acp_broker.runs.record.owners import Owner, time_of_death
from acp_broker.support.text import one_line


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._database = Database(home / "runs.db")
        self._owners = home / "owners"
        self._owner: Owner | None = None

    def close(self) -> None:
        if self._owner:
            self._owner.retire()
        self._database.close()

    @property
    def owner(self) -> Owner:
        with self._database.reporting_errors():
            self._owner = self._owner or Owner(self._owners)
        return self._owner

    def folder_of(self, run_id: str) -> Path:
        return self.home / "runs" / run_id

    def admit(self, entries: Sequence[tuple[Callable[[str], Run], bytes]]) -> list[Run]:
        """Store all of these or none. Each is a way to make the run from its id, and its task as JSON."""
        owner, runs = self.owner.name, []
        with self._database.transaction():
            (self.home / "runs").mkdir(mode=0o700, exist_ok=True)
            for make_run, task in entries:
                while self._database.rows("SELECT 1 FROM runs WHERE id = ?", run_id := os.urandom(4).hex()):
                    pass
                runs.append(run := make_run(run_id))
                self.folder_of(run_id).mkdir(mode=0o700, exist_ok=True)
                self._database.rows(
                    "INSERT INTO runs (id, status, owner, run) VALUES (?, ?, ?, ?)",
                    *(run_id, run.status, owner, run.model_dump_json()),
                )
                self._database.rows("INSERT INTO tasks VALUES (?, ?)", run_id, task.decode())
        return runs

    def save(self, runs: Iterable[Run]) -> None:
        """A run that is stored as final never changes again."""
        with self._database.transaction():
            for run in runs:
                self._database.rows(
                    "UPDATE runs SET status = ?, run = ?, owner = CASE WHEN ? THEN NULL ELSE owner END"
                    " WHERE id = ? AND owner IS NOT NULL",
                    *(run.status, run.model_dump_json(), run.is_final, run.id),
                )

    def full_id(self, prefix: str) -> str:
        query = "SELECT id FROM runs WHERE id >= ? AND id < ? ORDER BY id LIMIT 5"
        found = [run_id for (run_id,) in self._database.rows(query, prefix, prefix + "~")] if prefix else []
        if not found:
            raise UnknownRun(f"id: no run has the id {one_line(prefix, 40)!r}")
        if len(found) > 1:
            raise UnknownRun(f"id: {prefix!r} fits several runs, such as {', '.join(found)}")
        return str(found[0])

    def get(self, run_id: str) -> Run:
        self._bury_orphans("id = ?", run_id)
        return Run.model_validate_json(self._database.rows("SELECT run FROM runs WHERE id = ?", run_id)[0][0])

    def is_left_alone(self, run_id: str) -> bool:
        """Whether no other broker has the run in hand."""
        self._bury_orphans("id = ?", run_id)
        (owner,) = self._database.rows("SELECT owner FROM runs WHERE id = ?", run_id)[0]
        return owner is None or (self._owner is not None and owner == self._owner.name)

    def task_of(self, run_id: str) -> Task:
        return Task.model_validate_json(self._database.rows("SELECT task FROM tasks WHERE id = ?", run_id)[0][0])

    def newest(self, limit: int, before: str | None, statuses: Sequence[Status]) -> list[Run]:
        self._bury_orphans("1")
        conditions, values = ["1"], []
        if before:
            conditions.append("seq < (SELECT seq FROM runs WHERE id = ?)")
            values.append(self.full_id(before))
        if statuses:
            conditions.append(f"status IN ({', '.join('?' * len(statuses))})")
            values += statuses
        query = f"SELECT run FROM runs WHERE {' AND '.join(conditions)} ORDER BY seq DESC LIMIT ?"
        return [Run.model_validate_json(run) for (run,) in self._database.rows(query, *values, limit)]

    def rest(self, agent: str, seconds: float) -> None:
        self._database.rows("REPLACE INTO rests VALUES (?, ?)", agent, time.time() + seconds)

    def is_resting(self, agent: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM rests WHERE agent = ? AND until > ?", agent, time.time()))

    def _bury_orphans(self, condition: str, *values: str) -> None:
        """End the live runs of the dead owners among those of the matching runs."""
        query = f"SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL AND {condition}"
        for (owner,) in self._database.rows(query, *values):
            if (died := time_of_death(self._owners, owner)) is not None:
                from acp_broker.runs.record.orphans import interrupted

                orphans = self._database.rows("SELECT run FROM runs WHERE owner = ?", owner)
                runs = [Run.model_validate_json(run) for (run,) in orphans]
                self.save([interrupted(run, self.task_of(run.id), time.time() - died) for run in runs])
                (self._owners / owner).unlink(missing_ok=True)
