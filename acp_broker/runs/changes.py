"""A run's measured changes: the list in its `Run`, and the patch in its folder."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from acp_broker.contract.run import Change, Run
from acp_broker.runs.record import fingerprints
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.workspace.measure import FileChange, load_baseline, take_baseline
from acp_broker.support.text import clip

DIFF_FILE = "changes.diff"
_FINGERPRINTS = "fingerprints.json"
_MAX_CHANGES = 200


def baseline_in(run_folder: Path) -> Path:
    return run_folder / "baseline"


def record_start(workspace: Path, run_folder: Path, redactor: Redactor) -> None:
    baseline = take_baseline(workspace, baseline_in(run_folder))
    if baseline.root:
        # For whoever measures the run if this process is killed. They go with the baseline.
        fingerprints.save(redactor, baseline.scratch / _FINGERPRINTS)


def measure(run: Run, redactor: Redactor) -> list[FileChange] | None:
    """What has changed since the run's start."""
    workspace, run_folder = Path(run.workspace.path), Path(run.transcript).parent
    found = write_diff(run_folder, redactor)
    state_folder = run_folder.resolve().parent.parent
    if found and state_folder != workspace and state_folder.is_relative_to(workspace):
        return [change for change in found if not (workspace / change.path).is_relative_to(state_folder)]
    return found


def as_fields(found: list[FileChange] | None, run: Run) -> dict[str, Any]:
    if found is None:
        return {}
    changes = [Change(**change._asdict()) for change in found[:_MAX_CHANGES]]
    left_out = {"changes": len(found) - len(changes)} if len(found) > len(changes) else {}
    return {"changes": changes, "omitted": {**run.omitted, **left_out}}


def write_diff(run_folder: Path, redactor: Redactor) -> list[FileChange] | None:
    """Bring the patch up to date, if the run still has its baseline, and return the changes in it."""
    baseline = load_baseline(baseline_in(run_folder))
    if baseline is None:
        return None
    with TemporaryDirectory(dir=baseline.scratch) as name:
        raw, clean = Path(name, "raw"), Path(name, "clean")
        found = baseline.changes(patch=raw)
        if found:
            redactor = fingerprints.completed(redactor, baseline.scratch / _FINGERPRINTS, raw)
            with raw.open("rb") as source, clean.open("wb") as target:
                target.writelines(map(redactor.data, source))
            clean.replace(run_folder / DIFF_FILE)
        else:
            (run_folder / DIFF_FILE).unlink(missing_ok=True)
    return found and [change._replace(path=redactor.whole(change.path)) for change in found]


def diff_so_far(run_folder: Path, redactor: Redactor, limit: int) -> str:
    write_diff(run_folder, redactor)
    with suppress(FileNotFoundError), (run_folder / DIFF_FILE).open(encoding="utf-8", errors="replace") as file:
        return clip(file.read(10 * limit), limit)
    return ""


def forget_start(run_folder: Path) -> None:
    shutil.rmtree(baseline_in(run_folder), ignore_errors=True)
