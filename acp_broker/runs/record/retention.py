"""Deleting old transcripts. A run's result and its whole answer are kept."""

import shutil
import time

from acp_broker.runs.changes import CHANGE_SET, DIFF_FILE, STAT_FILE
from acp_broker.runs.record import transcript
from acp_broker.runs.record.store import Store


def expire_transcripts(store: Store, older_than: float, at_most: int = -1) -> int:
    query = (
        "SELECT id FROM runs WHERE has_transcript AND created < ? AND owner IS NULL"
        " AND id NOT IN (SELECT id FROM worktrees) LIMIT ?"
    )
    expired = store.database.rows(query, time.time() - older_than, at_most)
    if expired:
        from acp_broker.runs.workspace.left_behind import EXPIRING

        with store.database.transaction():
            for (run_id,) in expired:
                for name in (transcript.FILE_NAME, DIFF_FILE, STAT_FILE):
                    (store.folder_of(run_id) / name).unlink(missing_ok=True)
                for name in (CHANGE_SET, EXPIRING):
                    shutil.rmtree(store.folder_of(run_id) / name, ignore_errors=True)
                store.database.rows("UPDATE runs SET has_transcript = 0 WHERE id = ?", run_id)
    return len(expired)
