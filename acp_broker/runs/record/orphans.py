"""The result of a run whose broker died, from what it had written down."""

from pathlib import Path

from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.runs import changes
from acp_broker.runs.outcome import BROKER_DIED
from acp_broker.runs.record.answer import read_summary
from acp_broker.runs.record.redaction import Redactor

# Later, the workspace may hold other people's edits, and the run's own cannot be known.
_MEASURABLE_SECONDS = 10


def interrupted(run: Run, task: Task, seconds_ago: float) -> Run:
    folder = Path(run.transcript).parent
    summary, is_cut = read_summary(folder, task.max_summary_chars)
    measured = (
        changes.measure(Path(run.workspace.path), folder, Redactor(())) if seconds_ago < _MEASURABLE_SECONDS else {}
    )
    changes.forget_start(folder)
    fields = {
        **measured,
        "omitted": {**run.omitted, **measured.get("omitted", {})},
        "status": BROKER_DIED.status,
        "error": BROKER_DIED.error,
        "summary": summary,
        "summary_truncated": is_cut,
        "activity": None,
        "steers": [
            steer.model_copy(update={"delivery": "undelivered"}) if steer.delivery in ("pending", "queued") else steer
            for steer in run.steers
        ],
    }
    return run.model_copy(update=fields)
