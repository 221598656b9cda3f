"""Git worktrees that start from a snapshot of a checkout and merge back into its files. Everything here blocks."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from acp_broker.runs.workspace.checkout import is_checkout
from acp_broker.runs.workspace.extras import bring_files, dependency_folders, left_out
from acp_broker.runs.workspace.files import Folder, printable
from acp_broker.runs.workspace.merging import merge_into
from acp_broker.runs.workspace.repository import GITLINK, GitFailure, Repository, as_git_failure
from acp_broker.runs.workspace.shadow import copy_if_present, create_shadow, git_folders, read_path
from acp_broker.runs.workspace.snapshots import capture, snapshot, snapshot_of
from acp_broker.runs.workspace.threeway import branch_changes
from acp_broker.runs.workspace.uncommitted import Uncommitted

__all__ = ["GitFailure", "Worktree", "commit_work", "create", "merge", "remove", "snapshot", "snapshot_of"]

# Lists the brought files. It is in the registration only while the folder is whole: in one that is half made or half
# removed, the missing files are not the agent's deletions.
_READY = "acp-broker.json"


class Worktree(NamedTuple):
    root: Path  # the checkout that it came from and merges into
    path: Path
    branch: str
    base: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"


@as_git_failure()
def create(worktree: Worktree, bring: Sequence[str]) -> list[str]:
    """Make the worktree, with the ignored files that match `bring`. Return what it lacks of the checkout."""
    checkout, path = Repository(worktree.root.resolve()), worktree.path.resolve()
    common = git_folders(checkout.folder)[1]
    if os.path.lexists(path) and os.listdir(path):
        raise GitFailure(f"{path} already exists")
    with _registry_lock(common):
        checkout.run("branch", "--no-track", "--", worktree.branch, worktree.base)
    try:
        with _registry_lock(common):
            checkout.run("worktree", "add", "--no-checkout", "--", str(path), worktree.branch)
        inside = Repository(path)
        inside.run("read-tree", "--reset", "-u", "HEAD")
        dependencies = dependency_folders(checkout)
        brought = bring_files(checkout, path, bring, dependencies)
        lacking = [*(name for name in dependencies if not (path / name).exists()), *left_out(checkout, inside)]
        _mark_ready(git_folders(path)[0], brought)
    except Exception:
        with suppress(GitFailure):
            remove(worktree)
        raise
    return sorted(map(printable, lacking))


@as_git_failure()
def commit_work(worktree: Worktree, message: str, edited: Sequence[Path] = ()) -> bool:
    """Commit the worktree's files to its branch, and say whether that differs from the base.

    Files in `edited` are work even if git ignores them.
    If there is work that no commit can carry, this commits the rest and then fails.
    """
    common = _common_folder(worktree)
    if common is None:
        raise GitFailure(f"{worktree.root} is no longer a git checkout")
    registration = _registration(worktree, common)
    if worktree.path.is_dir():
        if registration is None:
            raise GitFailure(f"{worktree.path} is no longer a worktree of {worktree.root}")
        if (registration / _READY).exists():
            if not os.path.lexists(worktree.path / ".git"):
                raise GitFailure(f"{worktree.path} is damaged: its .git is gone, so missing files may be no deletions")
            _commit_files(worktree, common, registration, message, edited)
    elif not _bare(common).resolve(worktree.ref):
        return False  # a crash came before its branch was made, or just after that was deleted
    trees = _bare(common).line("rev-parse", f"{worktree.base}^{{tree}}", f"{worktree.ref}^{{tree}}")
    return len(set(trees.split())) > 1


@as_git_failure()
def merge(worktree: Worktree, locks: Sequence[int]) -> list[str]:
    """Merge the branch into the checkout's files, or change nothing and return the paths that conflict.

    The file descriptors in `locks` stay open until the checkout is whole, even if this process is killed.
    """
    conflicts = merge_into(Repository(worktree.root.resolve()), worktree.base, worktree.ref, locks)
    return sorted(map(printable, conflicts))


@as_git_failure()
def branch_of(root: Path) -> str:
    """The branch that is checked out, or `HEAD`."""
    return (
        Repository(root).run("symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1)).decode(errors="replace").strip()
        or "HEAD"
    )


@as_git_failure()
def uncommitted_work(worktree: Worktree, records: Path) -> Uncommitted:
    checkout = Repository(worktree.root.resolve())
    return Uncommitted(checkout, branch_changes(checkout, worktree.base, worktree.ref), records)


@as_git_failure()
def remove(worktree: Worktree) -> None:
    """Delete the folder, the registration and the branch, whichever are left."""
    if worktree.root.resolve().is_relative_to(worktree.path.resolve()):
        raise GitFailure(f"{worktree.path} holds the checkout itself")
    common = _common_folder(worktree)
    registration = common and _registration(worktree, common)
    if registration:
        (registration / _READY).unlink(missing_ok=True)
    _delete_folder(worktree.path)
    if common:
        with _registry_lock(common):
            if registration:
                _delete_folder(registration)
            if _bare(common).resolve(worktree.ref):
                (common / f"{worktree.ref}.lock").unlink(missing_ok=True)
                _bare(common).run("branch", "-D", "--", worktree.branch)  # refuses if the user has it checked out


def _mark_ready(registration: Path, brought: Sequence[str]) -> None:
    ready = registration / _READY
    ready.with_suffix(".new").write_text(json.dumps(brought))
    ready.with_suffix(".new").replace(ready)


def _commit_files(worktree: Worktree, common: Path, registration: Path, message: str, edited: Sequence[Path]) -> None:
    path = worktree.path.resolve()
    files = (file.resolve() for file in edited if os.path.isfile(file))
    inner = (file.relative_to(path) for file in files if file.is_relative_to(path))
    work = {str(name) for name in inner if ".git" not in name.parts}
    brought = set(json.loads((registration / _READY).read_bytes())) - work
    _mark_ready(registration, sorted(brought))
    for lock in (registration / "index.lock", registration / "HEAD.lock", common / f"{worktree.ref}.lock"):
        lock.unlink(missing_ok=True)  # left by a git that was killed with the agent
    with TemporaryDirectory(dir=registration) as temporary:
        index = Path(temporary, "index")
        # Named outright, since the agent can rewrite the `.git` file.
        inside = Repository(path, {"GIT_DIR": str(registration), "GIT_WORK_TREE": str(path)}).with_index(index)
        copy_if_present(registration / "index", index)
        if not index.exists():
            inside.run("read-tree", worktree.base)
        # `git rm --cached` deletes no file, so what the index no longer names is looked for on the disk too.
        unnamed = inside.fields(
            "diff-index", "--cached", "--no-renames", "--name-only", "--diff-filter=D", worktree.base
        )
        inside.update("--add --replace", filter(Folder(path).stamp, unnamed))
        inside.update("--force-remove", brought)
        stranded = capture(inside, lambda name: name not in brought)
        inside.update("--add", (name for name in work if not name.startswith(tuple(stranded))))
        tree, tip = inside.line("write-tree"), inside.resolve(worktree.ref) or worktree.base
        head = inside.resolve("HEAD") or tip  # a second parent keeps the commits that the agent made elsewhere
        if head != tip or tree != inside.resolve(f"{tip}^{{tree}}"):
            tip = inside.commit(tree, [tip, head], message)
        inside.run("update-ref", worktree.ref, tip)
        inside.run("symbolic-ref", "HEAD", worktree.ref)
        links = {name: entry.blob for name, entry in inside.entries().items() if entry.mode == GITLINK}
        index.replace(registration / "index")
    for name, commit in links.items():
        if inside.resolve(f"{worktree.base}:{name}") != commit or _submodule_has_work(path, name, commit):
            stranded.append(name)
    if stranded:
        names = ", ".join(sorted(printable(name.rstrip("/")) for name in stranded))
        raise GitFailure(f"a commit cannot carry the work in a nested repository or submodule: {names} (in {path})")


def _submodule_has_work(outer: Path, name: str, commit: str) -> bool:
    folder = outer / name
    if not Folder(outer).has_folder(name):
        return Folder(outer).stamp(name) is not None
    if not is_checkout(folder):
        return any(folder.iterdir())
    with TemporaryDirectory(prefix="acp-broker-") as temporary:
        shadow = create_shadow(Path(temporary), folder, "")  # its own config may be the agent's, and name programs
        if shadow.differs_from(commit):
            return True
        entries = Repository(folder, {"GIT_DIR": temporary}).entries()
    return any(_submodule_has_work(folder, path, blob) for path, (mode, blob) in entries.items() if mode == GITLINK)


def _common_folder(worktree: Worktree) -> Path | None:
    """The repository. It can outlive a checkout that was itself a linked worktree."""
    for folder in (worktree.root, worktree.path):
        if is_checkout(folder):
            common = git_folders(folder)[1]
            if (common / "objects").is_dir() and (folder == worktree.root or _registration(worktree, common)):
                return common
    return None


def _registration(worktree: Worktree, common: Path) -> Path | None:
    path = worktree.path.parent.resolve() / worktree.path.name
    for pointer in common.glob("worktrees/*/gitdir"):
        with suppress(FileNotFoundError):  # another is being removed
            if Path(os.path.normpath(pointer.parent / read_path(pointer))).parent == path:
                return pointer.parent
    return None


def _bare(common: Path) -> Repository:
    return Repository(common, {"GIT_DIR": str(common)})


@contextmanager
def _registry_lock(common: Path) -> Iterator[None]:
    """Git fails on meeting a registration that is half written. Locking a folder leaves no file behind."""
    descriptor = os.open(common / "refs", os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _delete_folder(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools make their folders read-only
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for name in names:
                if not Path(parent, name).is_symlink():
                    Path(parent, name).chmod(0o700)
        shutil.rmtree(folder)
