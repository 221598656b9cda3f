"""Merging changes into a folder's files, wholly or not at all: stage the new files, then have them swapped in."""

import fcntl
import marshal
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.checkout import is_checkout
from acp_broker.runs.workspace.files import Folder, Unmeasurable, printable, write_version
from acp_broker.runs.workspace.places import record_folder_of
from acp_broker.runs.workspace.repository import GitFailure, Repository
from acp_broker.runs.workspace.shadow import git_folders
from acp_broker.runs.workspace.threeway import Outcome, decide
from acp_broker.runs.workspace.tree import folders_above

_ATTEMPTS = 3
_SWAP = Path(__file__).with_name("swap.py")


def merge_into(root: Path, changes: ChangeSet, locks: Sequence[int]) -> list[str]:
    """Change nothing if there are paths that conflict, and return those.

    The file descriptors in `locks` stay open until the folder is whole, even if this process is killed.
    """
    new_folders = [(root / path, mode) for path, mode in changes.folder_modes if not os.path.lexists(root / path)]
    conflicts = write_outcome(root, partial(outcome_in, root, changes), locks)
    for folder, mode in () if conflicts else new_folders:
        with suppress(FileNotFoundError):
            folder.chmod(mode)
    return sorted(map(printable, conflicts))


def outcome_in(root: Path, changes: ChangeSet) -> Outcome:
    return decide(root, changes.files, partial(_new_files, root, changes))


def write_outcome(root: Path, work_out: Callable[[], Outcome], locks: Sequence[int]) -> list[str]:
    """The paths that conflict. One that keeps changing under us counts."""
    unsettled: list[str] = []
    with steady(root, is_writer=True) as own:
        for _ in range(_ATTEMPTS):
            conflicts, unsettled = _attempt(root, work_out, [*locks, *own])
            if not unsettled:
                return conflicts
    return unsettled


@contextmanager
def steady(root: Path, *, is_writer: bool = False) -> Iterator[list[int]]:
    """No copy is made of a checkout that is half-way through a merge. Locking `.git` leaves no file behind.

    That of a copy is not used, since the agent's commands could hold it.
    """
    with ExitStack() as opened:
        locks = []
        with suppress(OSError):  # outside git, or NFS, which cannot lock a folder
            opened.callback(os.close, descriptor := os.open(record_folder_of(root) or root / ".git", os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX if is_writer else fcntl.LOCK_SH)
            locks.append(descriptor)
        yield locks


def _attempt(root: Path, work_out: Callable[[], Outcome], locks: Sequence[int]) -> tuple[list[str], list[str]]:
    """The paths that conflict, and those that changed after they were read. With either, nothing was written."""
    staging = _make_staging(root)
    try:
        # Started first, so that it clears the staging folder away whenever we are killed.
        swapper = subprocess.Popen(
            [sys.executable, "-I", "-S", _SWAP, root, staging],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=locks,
            start_new_session=True,
        )
    except OSError:
        staging.rmdir()
        raise
    steps = []
    try:
        if staging.parent == root:
            (staging / ".gitignore").write_text("*\n")
        outcome = work_out()
        if not outcome.conflicts:
            _stage(outcome, staging)
            stamps = {path: stamp and tuple(stamp) for path, stamp in outcome.stamps.items()}
            steps = [(path, stamps[path], bool(result)) for path, result in outcome.results.items()]
            steps.sort(key=lambda step: (step[2], step[0]))
    finally:
        report, errors = swapper.communicate(marshal.dumps(steps))
    if swapper.returncode:
        raise GitFailure(errors.decode(errors="replace").strip() or f"the merge ended with status {swapper.returncode}")
    return list(outcome.conflicts), marshal.loads(report)


def _make_staging(root: Path) -> Path:
    """A rename cannot cross file systems. In a copy, `.git` is the agent's."""
    folder = record_folder_of(root) or (git_folders(root)[0] if is_checkout(root) else root)
    is_usable = folder.is_dir() and folder.stat().st_dev == root.stat().st_dev
    return Path(mkdtemp(prefix=".acp-broker-merge-", dir=folder if is_usable else root))


def _stage(outcome: Outcome, staging: Path) -> None:
    for path, result in outcome.results.items():
        if result:
            write_version(result, staging / "new" / path)


def _new_files(root: Path, changes: ChangeSet) -> list[str]:
    checkout, folder, found = Repository(root), Folder(root), []
    with suppress(Unmeasurable):
        found += checkout.fields("ls-files", "--others", "--exclude-standard")
        if changes.head:
            found += checkout.fields("diff-index", "--cached", "--name-only", "--diff-filter=A", changes.head, "--")

    def is_new(path: str) -> bool:
        """A file in a folder that was moved keeps its own time."""
        return any(os.lstat(root / each).st_ctime_ns >= changes.started_ns for each in (path, *folders_above(path)))

    return [path for path in found if folder.stamp(path) and is_new(path)]
