"""A run's measured changes, in the form that `Run` holds them."""

import shutil
from pathlib import Path
from typing import Any

from acp_broker.contract.run import Change
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.workspace.measure import load_baseline, take_baseline

_MAX_CHANGES = 200
_BASELINE = "baseline"


def record_start(workspace: Path, run_folder: Path) -> None:
    take_baseline(workspace, run_folder / _BASELINE)


def measure(workspace: Path, run_folder: Path, redactor: Redactor) -> dict[str, Any]:
    """The fields of `Run` that tell what has changed since the start."""
    baseline = load_baseline(run_folder / _BASELINE)
    found = baseline and baseline.changes()
    if found is None:
        return {}
    state_folder = run_folder.resolve().parent.parent
    if state_folder != workspace and state_folder.is_relative_to(workspace):
        found = [change for change in found if not (workspace / change.path).is_relative_to(state_folder)]
    changes = [Change(**change._replace(path=redactor.text(change.path))._asdict()) for change in found[:_MAX_CHANGES]]
    return {"changes": changes, "omitted": {"changes": left} if (left := len(found) - len(changes)) else {}}


def forget_start(run_folder: Path) -> None:
    shutil.rmtree(run_folder / _BASELINE, ignore_errors=True)
