"""Merging a branch into a checkout's files, wholly or not at all: stage the new files, then have them swapped in."""

import json
import stat
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from acp_broker.runs.workspace.repository import GitFailure, Repository
from acp_broker.runs.workspace.shadow import git_folders
from acp_broker.runs.workspace.threeway import Changes, Outcome, branch_changes, decide

_ATTEMPTS = 3
_SWAP = Path(__file__).with_name("swap.py")


def merge_into(checkout: Repository, base: str, tip: str, locks: Sequence[int]) -> list[str]:
    """Return the paths that conflict. One that keeps changing under us counts."""
    changes = branch_changes(checkout, base, tip)
    unsettled: list[str] = []
    for _ in range(_ATTEMPTS if changes.base or changes.theirs else 0):
        conflicts, unsettled = _attempt(checkout, changes, locks)
        if not unsettled:
            return conflicts
    return unsettled


def _attempt(checkout: Repository, changes: Changes, locks: Sequence[int]) -> tuple[list[str], list[str]]:
    """The paths that conflict, and those that changed after they were read. With either, nothing was written."""
    staging = _make_staging(checkout.folder)
    try:
        # Started first, so that it clears the staging folder away whenever we are killed.
        swapper = subprocess.Popen(
            [sys.executable, "-I", "-S", _SWAP, checkout.folder, staging],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=locks,
            start_new_session=True,
        )
    except OSError:
        staging.rmdir()
        raise
    assert swapper.stdin
    steps = []
    try:
        if staging.parent == checkout.folder:
            (staging / ".gitignore").write_text("*\n")
        outcome = decide(checkout, changes, staging)
        if not outcome.conflicts:
            _stage(checkout, outcome, staging, swapper.stdin.fileno())
            paths = [*sorted(outcome.deletes), *sorted(outcome.writes)]
            steps = [(path, outcome.stamps[path], path in outcome.writes) for path in paths]
    finally:
        report, errors = swapper.communicate(json.dumps(steps).encode() + b"\n")
    if swapper.returncode:
        raise GitFailure(errors.decode(errors="replace").strip() or f"the merge ended with status {swapper.returncode}")
    return list(outcome.conflicts), json.loads(report)


def _make_staging(root: Path) -> Path:
    git_dir = git_folders(root)[0]
    same_disk = git_dir.stat().st_dev == root.stat().st_dev  # a rename cannot cross file systems
    return Path(mkdtemp(prefix=".acp-broker-merge-", dir=git_dir if same_disk else root))


def _stage(checkout: Repository, outcome: Outcome, staging: Path, swapper_input: int) -> None:
    private = checkout.with_index(staging / "index")
    private.put(outcome.writes)
    # While git holds the pipe open, the swapper does not delete the folder that it is writing to.
    private.run("checkout-index", "--all", f"--prefix={staging}/new/", pass_fds=[swapper_input])
    for path in outcome.writes:
        staged, stamp = staging / "new" / path, outcome.stamps[path]
        mode = staged.lstat().st_mode
        if stamp and stat.S_ISREG(stamp.mode) and stat.S_ISREG(mode):
            with suppress(FileNotFoundError):  # deleted meanwhile, which the swapper reports
                staged.chmod(_permissions((checkout.folder / path).stat().st_mode, mode))


def _permissions(old_mode: int, new_mode: int) -> int:
    """Only the executable bits follow the branch, so that a private file stays private."""
    kept = stat.S_IMODE(old_mode)
    if not (old_mode ^ new_mode) & stat.S_IXUSR:
        return kept
    return kept | (kept & 0o444) >> 2 if new_mode & stat.S_IXUSR else kept & ~0o111
