"""The worktrees that store version 1 knew: git's linked worktrees, on a commit that held a snapshot of the checkout.

They are read as a change set. One that a run goes on in is made again as a copy.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.commits import changes_between
from acp_broker.runs.workspace.files import delete_folder
from acp_broker.runs.workspace.repository import GitFailure, Repository
from acp_broker.runs.workspace.shadow import git_folders, read_path

_READY = "acp-broker.json"
"""In the registration of one that is whole. It lists the ignored files that were brought."""


def work_in(root: Path, path: Path, branch: str, snapshot: str, scratch: Path) -> ChangeSet:
    checkout, registration = Repository(root), _registration(root, path)
    tip = checkout.resolve(f"refs/heads/{branch}") or snapshot
    if path.is_dir() and registration is None:
        raise GitFailure(f"{path} is no longer a worktree of {root}")
    if path.is_dir() and registration and (registration / _READY).exists():
        if not os.path.lexists(path / ".git"):
            raise GitFailure(f"{path} is damaged: its .git is gone, so missing files may be no deletions")
        inside = Repository(path).with_env(GIT_DIR=registration, GIT_WORK_TREE=path).with_index(scratch / "index")
        inside.run("read-tree", "--no-sparse-checkout", tip)
        brought = set(json.loads((registration / _READY).read_bytes())) - inside.entries().keys()
        if (registration / "info/sparse-checkout").exists():
            inside.run("add", "--ignore-removal", ".")
        else:
            inside.run("add", "--all")
        inside.update("--force-remove", brought)
        tip = inside.line("write-tree")
    return changes_between(checkout, snapshot, tip, scratch)


def unregister(root: Path, path: Path) -> None:
    """From here on, its folder's missing files are no deletions."""
    if registration := _registration(root, path):
        (registration / _READY).unlink(missing_ok=True)
        delete_folder(path)
        delete_folder(registration)


def _registration(root: Path, path: Path) -> Path | None:
    for pointer in git_folders(root)[1].glob("worktrees/*/gitdir"):
        with suppress(FileNotFoundError):  # another is being removed
            if Path(os.path.normpath(pointer.parent / read_path(pointer))).parent == path:
                return pointer.parent
    return None
