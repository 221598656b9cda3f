"""The SQLite file that all of a user's brokers share."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from acp_broker.contract.errors import StorageError

_BUSY_PATIENCE = 20

# Entry N brings a store from version N to N + 1. A released entry never changes.
_MIGRATIONS = (
    (
        # `owner` is set only while the run is live. Tasks are apart, since a goal can be long and a run changes often.
        """CREATE TABLE runs (
            seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, status TEXT NOT NULL, owner TEXT, parent TEXT, label TEXT,
            created REAL NOT NULL, has_transcript INTEGER NOT NULL DEFAULT 1, run TEXT NOT NULL
        )""",
        "CREATE INDEX runs_by_status ON runs (status)",
        "CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL",
        "CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL",
        "CREATE INDEX runs_by_label ON runs (label) WHERE label IS NOT NULL",
        "CREATE INDEX runs_to_expire ON runs (created) WHERE has_transcript",
        "CREATE TABLE tasks (id TEXT PRIMARY KEY, task TEXT NOT NULL)",
        "CREATE TABLE memos (id TEXT PRIMARY KEY, memo TEXT NOT NULL)",
        "CREATE TABLE keys (key TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, id TEXT NOT NULL)",
        "CREATE TABLE rests (agent TEXT PRIMARY KEY, until REAL NOT NULL)",
        "CREATE TABLE plans (id TEXT PRIMARY KEY, is_wanted INTEGER NOT NULL)",
        """CREATE TABLE steps (
            plan TEXT NOT NULL, name TEXT NOT NULL, after TEXT NOT NULL, tolerates INTEGER NOT NULL, run TEXT NOT NULL,
            UNIQUE (plan, name)
        )""",
        "CREATE INDEX steps_by_run ON steps (run)",
        "CREATE TABLE holders (folder TEXT PRIMARY KEY, id TEXT NOT NULL)",
        "CREATE TABLE worktrees (name TEXT PRIMARY KEY, root TEXT NOT NULL, base TEXT NOT NULL, id TEXT NOT NULL)",
    ),
)


class Database:
    def __init__(self, file: Path) -> None:
        self._file = file
        with self.reporting_errors():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The folder may be the user's own choice and open to others. SQLite's side files copy this mode.
            if not file.exists():
                file.touch(mode=0o600)
            self._connection = sqlite3.connect(file, timeout=_BUSY_PATIENCE, isolation_level=None)
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self.reporting_errors():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.reporting_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"The state folder {self._file.parent} cannot be used: {error}") from None

    def _prepare(self) -> None:
        self._connection.execute("PRAGMA synchronous = NORMAL")
        if self._version() == len(_MIGRATIONS):
            return
        self._switch_to_wal()
        with self.transaction():
            version = self._version()
            if version > len(_MIGRATIONS):
                raise StorageError(f"{self._file} has format {version}, from a newer acp-broker. Upgrade to open it")
            for statements in _MIGRATIONS[version:]:
                for statement in statements:
                    self._connection.execute(statement)
            self._connection.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")

    def _switch_to_wal(self) -> None:
        # SQLite does not wait for a lock here, and several brokers may be making the store at once.
        give_up = time.monotonic() + _BUSY_PATIENCE
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
                time.sleep(0.005)

    def _version(self) -> int:
        return int(self._connection.execute("PRAGMA user_version").fetchone()[0])
