"""The result of a run whose broker died, from what it had written down."""

from contextlib import suppress
from pathlib import Path

from acp_broker.agents.catalog import load_checked_config
from acp_broker.contract.config import Config
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.run import Run
from acp_broker.contract.task import Task
from acp_broker.runs import changes
from acp_broker.runs.outcome import BROKER_DIED
from acp_broker.runs.record.answer import read_summary
from acp_broker.runs.record.recall import redactor_now

# Later, the workspace may hold other people's edits, and the run's own cannot be known.
_MEASURABLE_SECONDS = 10


def interrupted(run: Run, task: Task, seconds_ago: float) -> Run:
    folder = Path(run.transcript).parent
    summary, is_cut = read_summary(folder, task.max_summary_chars)
    can_be_known = run.workspace.branch is not None or seconds_ago < _MEASURABLE_SECONDS
    measured = {}
    # Several processes may notice the death at once, and the first removes what the others are reading.
    with suppress(OSError):
        if can_be_known:
            measured = changes.as_fields(changes.measure(run, redactor_now(_config(), [task.agent])), run)
    fields = {
        **measured,
        "status": BROKER_DIED.status,
        "error": BROKER_DIED.error,
        "summary": summary,
        "summary_truncated": is_cut,
        "activity": None,
        "question": None,
        "steers": [
            steer if steer.seen else steer.model_copy(update={"delivery": "undelivered"}) for steer in run.steers
        ],
    }
    return run.model_copy(update=fields)


def _config() -> Config:
    try:
        return load_checked_config()
    except InvalidInput:
        return Config()
