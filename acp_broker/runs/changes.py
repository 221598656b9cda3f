"""A run's measured changes: the list in its `Run`, and the patch and the change set in its folder."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from acp_broker.contract.run import Change, Run
from acp_broker.runs.record import fingerprints
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.workspace import changeset
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.compare import FileChange, compare
from acp_broker.runs.workspace.files import Unmeasurable, printable
from acp_broker.runs.workspace.measure import load_baseline, take_baseline
from acp_broker.support.text import clip

DIFF_FILE = "changes.diff"
STAT_FILE = "changes.stat"
CHANGE_SET = "changes"
FINGERPRINTS = "fingerprints.json"
"""For whoever measures the run in another environment. It goes with the baseline, or with the copy."""
_MAX_CHANGES = 200


def baseline_in(run_folder: Path) -> Path:
    return run_folder / "baseline"


def record_start(workspace: Path, run_folder: Path, redactor: Redactor) -> None:
    baseline = take_baseline(workspace, baseline_in(run_folder))
    if baseline.root:
        fingerprints.save(redactor, baseline.scratch / FINGERPRINTS)


def in_place(run_folder: Path) -> ChangeSet | None:
    """What has changed since the run's start, if it still has its baseline and that can be known."""
    baseline = load_baseline(baseline_in(run_folder))
    if baseline is None or baseline.root is None or (files := baseline.differences()) is None:
        return None
    state_folder = run_folder.resolve().parent.parent
    if state_folder != baseline.root / baseline.prefix:
        own = os.path.relpath(state_folder, baseline.root) + "/"
        files = [each for each in files if not each.path.startswith(own)]
    return ChangeSet(files, baseline.prefix, baseline.head, baseline.started_ns)


def report(found: ChangeSet, run_folder: Path, redactor: Redactor) -> list[FileChange]:
    """Bring the patch up to date, and return the changes in it. Their paths start at the workspace."""
    if not found.files:
        (run_folder / DIFF_FILE).unlink(missing_ok=True)
        return []
    from acp_broker.runs.workspace.patch import write_patch

    files = [each._replace(path=_from_workspace(each.path, found.prefix)) for each in found.files]
    with TemporaryDirectory(dir=run_folder) as name:
        raw, clean = Path(name, "raw"), Path(name, "clean")
        raw.touch()
        with suppress(Unmeasurable):  # there is no git
            write_patch(files, Path(name), raw)
        with raw.open("rb") as source, clean.open("wb") as target:
            target.writelines(map(redactor.data, source))
        clean.replace(run_folder / DIFF_FILE)
        listed = compare(files, Path(name))
    return sorted((each._replace(path=redactor.whole(printable(each.path))) for each in listed), key=lambda c: c.path)


def conclude(found: ChangeSet, run: Run, redactor: Redactor, secrets_in: Path) -> dict[str, Any]:
    """Store the work, and return the fields of `run` that tell of it. `secrets_in` holds the run's fingerprints."""
    run_folder = Path(run.transcript).parent
    versions = (version for _, *sides in found.files for version in sides if version)
    texts = (*(os.fsencode(each.path) for each in found.files), *(version.content or b"" for version in versions))
    redactor = fingerprints.completed(redactor, secrets_in / FINGERPRINTS, texts)
    listed = report(found, run_folder, redactor)
    save(found, run_folder, redactor)
    changes = [Change(**change._asdict()) for change in listed[:_MAX_CHANGES]]
    omitted = {name: count for name, count in {**run.omitted, "changes": len(listed) - len(changes)}.items() if count}
    return {"changes": changes, "omitted": omitted}


def save(found: ChangeSet, run_folder: Path, redactor: Redactor) -> None:
    if found.files:
        changeset.save(found, run_folder / CHANGE_SET, redactor.conceal)


def load(run_folder: Path, redactor: Redactor) -> ChangeSet | None:
    return changeset.load(run_folder / CHANGE_SET, redactor.reveal)


def stored_prefix(run_folder: Path) -> str:
    return changeset.prefix_in(run_folder / CHANGE_SET)


def write_stat(run_folder: Path) -> None:
    """From the patch, so that it covers every file, and runs that earlier releases stored."""
    from acp_broker.runs.workspace.patch import stat_of

    patch = run_folder / DIFF_FILE
    (run_folder / STAT_FILE).write_bytes(stat_of(patch) if patch.exists() else b"")


def read_diff(run_folder: Path, limit: int) -> str:
    with suppress(FileNotFoundError), (run_folder / DIFF_FILE).open(encoding="utf-8", errors="replace") as file:
        return clip(file.read(10 * limit), limit)
    return ""


def forget_start(run_folder: Path) -> None:
    shutil.rmtree(baseline_in(run_folder), ignore_errors=True)


def _from_workspace(path: str, prefix: str) -> str:
    return path.removeprefix(prefix) if path.startswith(prefix) else os.path.relpath(f"/{path}", f"/{prefix}")
