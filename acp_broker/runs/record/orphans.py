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
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.copies import Copy
from acp_broker.runs.workspace.files import Unmeasurable
from acp_broker.runs.workspace.places import RECORDS, WORKTREES, prefix_in
from acp_broker.runs.workspace.record import load_record

# Later, the workspace may hold other people's edits, and the run's own cannot be known.
_MEASURABLE_SECONDS = 10


def interrupted(run: Run, task: Task, seconds_ago: float, checkout: tuple[str, str] | None) -> Run:
    """`checkout` is the name of the run's worktree and what that is a copy of, if it has one."""
    folder = Path(run.transcript).parent
    summary, is_cut = read_summary(folder, task.max_summary_chars)
    measured = {}
    # Several processes may notice the death at once, and the first removes what the others are reading.
    with suppress(OSError, Unmeasurable):
        found, secrets_in = _changes(run, checkout, seconds_ago)
        measured = changes.conclude(found, run, redactor_now(_config(), [task.agent]), secrets_in) if found else {}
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


def _changes(run: Run, checkout: tuple[str, str] | None, seconds_ago: float) -> tuple[ChangeSet | None, Path]:
    run_folder = Path(run.transcript).parent
    if checkout and run.workspace.merged is False:
        home, (name, root) = run_folder.resolve().parent.parent, checkout
        path, folder = home / WORKTREES / name, home / RECORDS / name
        if record := load_record(folder):
            prefix = prefix_in(path, Path(run.workspace.path))
            return Copy(Path(root), path, folder, record).look(prefix).changes, folder
    can_be_known = run.workspace.branch is not None or seconds_ago < _MEASURABLE_SECONDS
    return changes.in_place(run_folder) if can_be_known else None, changes.baseline_in(run_folder)


def _config() -> Config:
    try:
        return load_checked_config()
    except InvalidInput:
        return Config()
