"""The runs of all of a user's brokers."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from acp_broker.contract.errors import InvalidInput, UnknownRun
from acp_broker.contract.run import Run, Status
from acp_broker.contract.task import Task
from acp_broker.runs.record.database import Database
from acp_broker.runs.record.memo import Memo
from acp_broker.runs.record.owners import Owner, time_of_death
from acp_broker.support.text import one_line

_DESCENDANTS = (
    "id IN (WITH RECURSIVE below(id) AS (SELECT id FROM runs WHERE parent = ?"
    " UNION SELECT runs.id FROM runs JOIN below ON runs.parent = below.id) SELECT id FROM below)"
)


class Entry(NamedTuple):
    make_run: Callable[[str], Run]
    task: bytes
    memo: bytes
    key: str | None
    fingerprint: str


class Filter(NamedTuple):
    statuses: Sequence[Status] = ()
    label: str | None = None
    parent: str | None = None
    below: str | None = None
    before: str | None = None


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.database = Database(home / "runs.db")
        self.owners = home / "owners"
        self._rows = self.database.rows
        self._owner: Owner | None = None

    def close(self) -> None:
        if self._owner:
            self._owner.retire()
        self.database.close()

    @property
    def owner(self) -> Owner:
        with self.database.reporting_errors():
            self._owner = self._owner or Owner(self.owners)
        return self._owner

    def folder_of(self, run_id: str) -> Path:
        return self.home / "runs" / run_id

    def socket_of(self, owner: str) -> Path:
        return self.owners / f"{owner}.socket"

    def admit(self, entries: Sequence[Entry], check: Callable[[list[Run | str]], None]) -> list[Run | str]:
        """Store all of these, if `check` lets them in. One whose key is taken gives only the earlier run's id."""
        owner = self.owner.name
        with self.database.transaction():
            admitted = [self._known_by_key(entry) or self._insert(entry, owner) for entry in entries]
            check(admitted)
            (self.home / "runs").mkdir(mode=0o700, exist_ok=True)
            for run in admitted:
                if isinstance(run, Run):
                    self.folder_of(run.id).mkdir(mode=0o700, exist_ok=True)
        return admitted

    def save(self, runs: Iterable[Run]) -> None:
        """A run that is stored as final is not changed by this."""
        with self.database.transaction():
            for run in runs:
                self._rows(
                    "UPDATE runs SET status = ?, run = ?, owner = CASE WHEN ? THEN NULL ELSE owner END"
                    " WHERE id = ? AND owner IS NOT NULL",
                    *(run.status, run.model_dump_json(), run.is_final, run.id),
                )

    def amend(self, run: Run) -> None:
        self._rows("UPDATE runs SET status = ?, run = ? WHERE id = ?", run.status, run.model_dump_json(), run.id)

    def save_memo(self, run_id: str, memo: bytes) -> None:
        self._rows("REPLACE INTO memos VALUES (?, ?)", run_id, memo.decode())

    def full_id(self, prefix: str, below: str | None = None) -> str:
        scope = [below] if below else []
        query = f"SELECT id FROM runs WHERE id >= ? AND id < ? AND {_DESCENDANTS if below else 1} ORDER BY id LIMIT 5"
        found = [run_id for (run_id,) in self._rows(query, prefix, prefix + "~", *scope)]
        if not found:
            raise unknown(prefix)
        if len(found) > 1:
            raise UnknownRun(f"id: {prefix!r} fits several runs, such as {', '.join(found)}")
        return str(found[0])

    def get(self, run_id: str) -> Run:
        self.bury_orphans("id = ?", run_id)
        return Run.model_validate_json(self._rows("SELECT run FROM runs WHERE id = ?", run_id)[0][0])

    def standing(self, run_id: str) -> tuple[Status, str | None]:
        """A run's status, and the broker that has it in hand if that is another."""
        self.bury_orphans("id = ?", run_id)
        status, owner = self._rows("SELECT status, owner FROM runs WHERE id = ?", run_id)[0]
        return status, None if self._owner and owner == self._owner.name else owner

    def parent_of(self, run_id: str) -> str | None:
        query = "SELECT id FROM runs WHERE id = (SELECT parent FROM runs WHERE id = ?)"
        return next((str(parent) for (parent,) in self._rows(query, run_id)), None)

    def live_kin(self, run_id: str) -> str | None:
        """Another live run that continues the same first run."""
        query = """
            SELECT id FROM runs CROSS JOIN memos USING (id) WHERE owner IS NOT NULL AND id != ?1 AND
            json_extract(memo, '$.origin') = (SELECT json_extract(memo, '$.origin') FROM memos WHERE id = ?1) LIMIT 1
        """
        return next((str(rival) for (rival,) in self._rows(query, run_id)), None)

    def live_children(self, run_id: str) -> int:
        return int(self._rows("SELECT count(*) FROM runs WHERE parent = ? AND owner IS NOT NULL", run_id)[0][0])

    def task_of(self, run_id: str) -> Task:
        return Task.model_validate_json(self._rows("SELECT task FROM tasks WHERE id = ?", run_id)[0][0])

    def memo_of(self, run_id: str) -> Memo:
        return Memo.model_validate_json(self._rows("SELECT memo FROM memos WHERE id = ?", run_id)[0][0])

    def newest(self, limit: int, wanted: Filter) -> list[Run]:
        self.bury_orphans()
        tests = {
            "label = ?": wanted.label,
            "parent = ?": wanted.parent,
            _DESCENDANTS: wanted.below,
            "seq < (SELECT seq FROM runs WHERE id = ?)": wanted.before,
        }
        given = {test: value for test, value in tests.items() if value}
        statuses = f"status IN ({', '.join('?' * len(wanted.statuses))})" if wanted.statuses else "1"
        query = f"SELECT run FROM runs WHERE {' AND '.join([*given, statuses])} ORDER BY seq DESC LIMIT ?"
        return [Run.model_validate_json(run) for (run,) in self._rows(query, *given.values(), *wanted.statuses, limit)]

    def rest(self, agent: str, seconds: float) -> None:
        self._rows("REPLACE INTO rests VALUES (?, ?)", agent, time.time() + seconds)

    def is_resting(self, agent: str) -> bool:
        return bool(self._rows("SELECT 1 FROM rests WHERE agent = ? AND until > ?", agent, time.time()))

    def hold(self, folder: Path, run_id: str) -> None:
        """Note who has claimed `folder` to work in it."""
        self._rows("REPLACE INTO holders VALUES (?, ?)", str(folder), run_id)

    def live_holder(self, folder: Path) -> str | None:
        found = [run_id for (run_id,) in self._rows("SELECT id FROM holders WHERE folder = ?", str(folder))]
        return next((run_id for run_id in found if self.standing(run_id)[0] in ("running", "waiting")), None)

    def _known_by_key(self, entry: Entry) -> str | None:
        for fingerprint, run_id in self._rows("SELECT fingerprint, id FROM keys WHERE key = ?", entry.key):
            if fingerprint != entry.fingerprint:
                raise InvalidInput(f"key: it was already used for another task, that of run {run_id}")
            return str(run_id)
        return None

    def _insert(self, entry: Entry, owner: str) -> Run:
        while self._rows("SELECT 1 FROM runs WHERE id = ?", run_id := os.urandom(4).hex()):
            pass
        run = entry.make_run(run_id)
        self._rows(
            "INSERT INTO runs (id, status, owner, parent, label, created, run) VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(run_id, run.status, owner, run.parent, run.label, run.created_at, run.model_dump_json()),
        )
        self._rows("INSERT INTO tasks VALUES (?, ?)", run_id, entry.task.decode())
        self.save_memo(run_id, entry.memo)
        if entry.key:
            self._rows("INSERT INTO keys VALUES (?, ?, ?)", entry.key, entry.fingerprint, run_id)
        return run

    def bury_orphans(self, condition: str = "1", *values: str) -> None:
        """End the live runs of the dead owners among those of the matching runs."""
        query = f"SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL AND {condition}"
        for (owner,) in self._rows(query, *values):
            if (died := time_of_death(self.owners, owner)) is not None:
                from acp_broker.runs.changes import forget_start
                from acp_broker.runs.record.orphans import interrupted

                runs = [
                    Run.model_validate_json(run) for (run,) in self._rows("SELECT run FROM runs WHERE owner = ?", owner)
                ]
                copies = {
                    run_id: (name, root) for run_id, name, root in self._rows("SELECT id, name, root FROM worktrees")
                }
                ago = time.time() - died
                self.save([interrupted(run, self.task_of(run.id), ago, copies.get(run.id)) for run in runs])
                for run in runs:
                    forget_start(self.folder_of(run.id))
                for leftover in self.owners.glob(f"{owner}*"):
                    leftover.unlink(missing_ok=True)


def unknown(prefix: str) -> UnknownRun:
    return UnknownRun(f"id: no run has the id {one_line(prefix, 40)!r}")
