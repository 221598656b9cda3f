"""What a checkout has beyond its snapshot: the files that a worktree is given, and the things that it lacks."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from acp_broker.runs.workspace.files import Folder
from acp_broker.runs.workspace.repository import GITLINK, Repository
from acp_broker.runs.workspace.snapshots import fits_snapshot

MAX_BROUGHT_BYTES = 1 << 20
_IGNORED = ("ls-files", "--others", "--ignored", "--exclude-standard")
_DEPENDENCY_FOLDERS = {
    ".bundle",
    ".dart_tool",
    ".pixi",
    ".terraform",
    ".venv",
    "Pods",
    "__pypackages__",
    "_build",
    "bower_components",
    "deps",
    "node_modules",
    "target",
    "vendor",
    "venv",
}


def dependency_folders(checkout: Repository) -> list[str]:
    """The outermost ignored folders that hold installed packages."""
    found: list[str] = []
    for entry in sorted(checkout.fields(*_IGNORED, "--directory")):
        path = checkout.folder / entry
        named = path.name in _DEPENDENCY_FOLDERS and os.path.isdir(path)
        if (named or (entry.endswith("/") and os.path.exists(path / "pyvenv.cfg"))) and not _is_in(entry, found):
            found.append(entry.rstrip("/"))
    return found


def left_out(checkout: Repository, worktree: Repository) -> list[str]:
    """The submodules, nested repositories and large files of the checkout."""
    submodules = (path for path, entry in worktree.entries().items() if entry.mode == GITLINK)
    untracked = checkout.fields("ls-files", "--others", "--exclude-standard")
    skipped = (path for path in untracked if path.endswith("/") or not fits_snapshot(checkout.folder / path))
    return [
        *(path for path in submodules if os.path.lexists(checkout.folder / path / ".git")),
        *(path.rstrip("/") for path in skipped if not os.path.lexists(worktree.folder / path)),
    ]


def bring_files(checkout: Repository, target: Path, globs: Sequence[str], dependencies: Sequence[str]) -> list[str]:
    """Copy the small ignored files that match, and return their paths."""
    if not globs:
        return []
    brought = []
    for path in checkout.fields(*_IGNORED, "--", *(f":(glob){glob}" for glob in globs)):
        source = checkout.folder / path
        if _is_in(path, dependencies) or not source.is_file() or source.stat().st_size > MAX_BROUGHT_BYTES:
            continue
        folder = Folder(target)
        if not any(folder.stamp(str(part)) for part in (path, *Path(path).parents)) and not (target / path).exists():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target / path)  # a symlink becomes a file, so that no edit reaches the original
            brought.append(path)
    return brought


def _is_in(path: str, folders: Sequence[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders)
