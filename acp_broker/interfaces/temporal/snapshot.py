"""The commit of the caller's checkout from which workers start. Everything here blocks."""

import os
import stat
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_broker.runs.workspace.files import Folder, printable
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import copy_index, git_folders
from acp_broker.support.text import some

MAX_UNTRACKED_BYTES = 16 << 20


def snapshot(root: Path) -> str:
    """The checkout as it is, less what git ignores, nested repositories and large untracked files."""
    with TemporaryDirectory(prefix="acp-broker-") as temporary:
        copy_index(git_folders(root)[0], Path(temporary))
        git, folder = Repository(root).with_index(Path(temporary, "index")), Folder(root)
        # Git does not look at these, but only the files that a sparse checkout leaves out are as the index says.
        tagged = ((field[0], field[2:]) for field in git.fields("ls-files", "-v"))
        unwatched = [path for tag, path in tagged if tag == "h" or (tag in "Ss" and folder.stamp(path))]
        git.update("--no-assume-unchanged", unwatched)
        git.update("--no-skip-worktree", unwatched)
        stale = dict.fromkeys(git.fields("diff-files", "--name-only", "--ignore-submodules"))
        git.update("--force-remove", (path for path in stale if not folder.stamp(path)))
        new = (path for path in git.fields("ls-files", "--others", "--exclude-standard") if _fits(root / path))
        git.update("--add --remove --replace", filter(folder.stamp, (*stale, *new)))
        return git.commit(git.line("write-tree"), [git.resolve("HEAD")], "Snapshot of the checkout")


def unpublished(root: Path, commit: str, published: list[str]) -> str:
    """In words, what pushing a snapshot would give to a remote that has the `published` commits."""
    git = Repository(root)
    files = git.fields("diff-tree", "-r", "--root", "--name-only", "--no-commit-id", commit)
    others = "".join(f"^{each}\n" for each in published).encode()
    listed = git.run("log", "--ignore-missing", "--format=%h %s", "--stdin", commit, stdin=others)
    commits = listed.decode(errors="replace").splitlines()[1:]
    parts = [f"your uncommitted work in {some([*map(printable, files)])}"] if files else []
    return " and ".join([*parts, *([f"the commits {some(commits)}"] if commits else [])])


def _fits(untracked: Path) -> bool:
    try:
        found = untracked.lstat()
    except OSError:
        return False
    return stat.S_ISLNK(found.st_mode) or (found.st_size <= MAX_UNTRACKED_BYTES and os.access(untracked, os.R_OK))
