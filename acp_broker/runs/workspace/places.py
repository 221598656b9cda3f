"""Where copies of checkouts are in the state folder.

worktrees/NAME    a copy that is in use, or that holds work. NAME is the run that it was made for.
copies/NAME       what the broker knows of it
pool/KEY/NAME     the same for an idle copy, whose files are then in `tree`. KEY stands for the checkout.
"""

import os
from pathlib import Path

WORKTREES, RECORDS, POOL = "worktrees", "copies", "pool"


def record_folder_of(root: Path) -> Path | None:
    """None unless `root` is the top of a copy."""
    folder = root.parent.parent / RECORDS / root.name
    return folder if root.parent.name == WORKTREES and folder.is_dir() else None


def prefix_in(root: Path, workspace: Path) -> str:
    return "".join(f"{part}/" for part in workspace.relative_to(root).parts) if workspace.is_relative_to(root) else ""


def key_of(root: Path) -> str:
    from hashlib import sha256

    return sha256(os.fsencode(root)).hexdigest()[:16]


def note_wanted(root: Path, paths: list[str]) -> None:
    """These are work in the copy at `root` even if git ignores them. It is written at once, in case of a crash."""
    if paths and (folder := record_folder_of(root)):
        with (folder / "wanted").open("ab") as file:
            file.write(b"".join(os.fsencode(path) + b"\0" for path in paths))


def wanted_in(record_folder: Path) -> set[str]:
    try:
        return set(os.fsdecode((record_folder / "wanted").read_bytes()).split("\0"))
    except FileNotFoundError:
        return set()
