"""Commits of a checkout's files, made with a private index."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_broker.runs.workspace.checkout import recorded_index
from acp_broker.runs.workspace.files import Folder, Record, Unmeasurable
from acp_broker.runs.workspace.measure import load_baseline
from acp_broker.runs.workspace.repository import GITLINK, SYMLINK, Entry, Repository, as_git_failure, parse_entries
from acp_broker.runs.workspace.shadow import copy_if_present, git_folders

MAX_UNTRACKED_BYTES = 16 << 20
_MESSAGE = "Snapshot of the checkout"
_ADD = "--add --remove --replace"


@as_git_failure()
def snapshot(root: Path) -> str:
    """A commit of the checkout as it is, less what git ignores, nested repositories and large untracked files."""
    with _private_index(root) as repository:
        capture(repository, lambda path: fits_snapshot(repository.folder / path))
        return _commit(repository)


def snapshot_of(baseline_folder: Path) -> str | None:
    """The snapshot of the checkout as the baseline found it, or None if that cannot be known exactly."""
    try:
        baseline = load_baseline(baseline_folder)
        if baseline is None or baseline.root is None or not baseline.in_git:
            return None
        root, prefix = baseline.root, baseline.prefix
        with _private_index(root) as repository:
            if prefix:
                capture(repository, lambda path: not path.startswith(prefix) and fits_snapshot(root / path))
            repository.update("--force-remove", (path for path in repository.entries() if path.startswith(prefix)))
            tracked = parse_entries(recorded_index(root, prefix, baseline.scratch))
            repository.put(tracked)
            _add_recorded(repository, Record(baseline.scratch), tracked)
            return _commit(repository)
    except (Unmeasurable, OSError):
        return None


def capture(repository: Repository, wanted: Callable[[str], bool]) -> list[str]:
    """Make the index match the files, with the untracked ones that are `wanted`. Return the nested repositories."""
    folder = Folder(repository.folder)
    # Git does not look at these, but only the files that a sparse checkout leaves out are really as the index says.
    tagged = ((field[0], field[2:]) for field in repository.fields("ls-files", "-v"))
    unwatched = [path for tag, path in tagged if tag == "h" or (tag in "Ss" and folder.stamp(path))]
    repository.update("--no-assume-unchanged", unwatched)
    repository.update("--no-skip-worktree", unwatched)

    stale = dict.fromkeys(repository.fields("diff-files", "--name-only", "--ignore-submodules"))
    repository.update("--force-remove", (path for path in stale if not folder.stamp(path)))
    untracked = repository.fields("ls-files", "--others", "--exclude-standard")
    new = (path for path in untracked if not path.endswith("/") and wanted(path))
    repository.update(_ADD, (path for path in (*stale, *new) if folder.stamp(path)))
    return [path for path in untracked if path.endswith("/")]


def fits_snapshot(untracked: Path) -> bool:
    try:
        found = untracked.lstat()
    except OSError:
        return False
    return stat.S_ISLNK(found.st_mode) or (found.st_size <= MAX_UNTRACKED_BYTES and os.access(untracked, os.R_OK))


def _add_recorded(repository: Repository, record: Record, tracked: dict[str, Entry]) -> None:
    folder = Folder(repository.folder)
    gone = (path for path, stamp in record.stamps.items() if not stamp and path in tracked)
    repository.update("--force-remove", (path for path in gone if tracked[path].mode != GITLINK))
    stamps = {
        path: stamp
        for path, stamp in record.stamps.items()
        if stamp and (path in tracked or stamp.size <= MAX_UNTRACKED_BYTES)
    }
    repository.update(_ADD, (path for path, stamp in stamps.items() if folder.stamp(path) == stamp))
    # Looked at after hashing, so that a write during it is noticed.
    earlier = {}
    for path, before, after in record.candidates(folder, ()):
        if before is None or path not in stamps or (before == after and folder.stamp(path) == stamps[path]):
            continue
        if before.content is None:
            raise Unmeasurable(f"{path} has changed, and was not kept")
        if stat.S_ISLNK(stamps[path].mode):
            earlier[path] = Entry(SYMLINK, repository.store(before.content))
        else:
            mode = "100755" if stamps[path].mode & stat.S_IXUSR else "100644"
            earlier[path] = Entry(mode, repository.store(before.content, path))
    repository.put(earlier)


@contextmanager
def _private_index(root: Path) -> Iterator[Repository]:
    root = root.resolve()
    with TemporaryDirectory(prefix="acp-broker-") as temporary:
        index = Path(temporary, "index")
        copy_if_present(git_folders(root)[0] / "index", index)
        yield Repository(root).with_index(index)


def _commit(repository: Repository) -> str:
    return repository.commit(repository.line("write-tree"), [repository.resolve("HEAD")], _MESSAGE)
