"""A git folder for a copy. It borrows the checkout's objects and shares nothing else, so no command reaches back."""

import os
import re
import shutil
from pathlib import Path

from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import (
    as_config,
    copy_if_present,
    copy_index,
    git_folders,
    head_of,
    read_path,
    settings_of,
)

_NOT_CARRIED = re.compile(
    r"include(if\..*)?\.path|core\.(worktree|bare)|extensions\.(worktreeconfig|refstorage|relativeworktrees)|lfs\.storage"
)
_TIPS = "acp-broker-tips"
_OWN_SETTINGS = {
    "core.bare": "false",
    # Copied files keep their sizes and times, so the copied index still fits them.
    "core.checkstat": "minimal",
    "core.trustctime": "false",
    "core.fsmonitor": "",
    "core.untrackedcache": "false",
    # The broker signs what it delivers.
    "commit.gpgsign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}


def make_git_folder(checkout: Path, target: Path, branch: str | None = None) -> str | None:
    """At the checkout's HEAD, which it returns. With `branch`, that is made there and checked out."""
    own, common = git_folders(checkout)
    # Who the user is may depend on where the repository is.
    settings = [
        (key, value)
        for scope, key, value in settings_of(checkout)
        if (scope in ("local", "worktree") or key.startswith("user.")) and not _NOT_CARRIED.fullmatch(key)
    ]
    listed = os.fsdecode(Repository(checkout).run("show-ref", "--head", ok=(0, 1)))
    refs = dict(line.split(" ", 1)[::-1] for line in listed.splitlines())
    head = refs.pop("HEAD", None)
    refs = {name: commit for name, commit in refs.items() if name not in ("refs/stash", f"refs/heads/{branch}")}
    if branch and head:
        refs[f"refs/heads/{branch}"] = head
    for folder in ("objects/info", "refs/heads", "info", "hooks", "modules"):
        (target / folder).mkdir(parents=True)
    (target / "config").write_bytes(as_config([*settings, *_OWN_SETTINGS.items()]))
    (target / "packed-refs").write_bytes(os.fsencode("".join(f"{commit} {name}\n" for name, commit in refs.items())))
    (target / _TIPS).write_text("".join(f"^{commit}\n" for commit in {*refs.values(), head} if commit))
    (target / "HEAD").write_text(f"ref: refs/heads/{branch or 'main'}\n" if branch or not head else f"{head}\n")
    # It is there to be made read-only: one that a command wrote could name settings of its own.
    (target / "commondir").write_text(".\n")
    (target / "objects/info/alternates").write_bytes(b"\n".join(map(bytes, object_folders(checkout))))
    for name in ("info/exclude", "info/attributes", "shallow"):
        copy_if_present(common / name, target / name)
    copy_if_present(own / "info/sparse-checkout", target / "info/sparse-checkout")
    copy_index(own, target)
    for hook in (common / "hooks").glob("*"):
        if hook.suffix != ".sample" and hook.is_file():
            shutil.copy(hook, target / "hooks")
    for keys in {own / "git-crypt", common / "git-crypt"}:
        if keys.is_dir():
            shutil.copytree(keys, target / "git-crypt", dirs_exist_ok=True)
    return head


def note_tip(git_folder: Path, commit: str) -> None:
    with (git_folder / _TIPS).open("a") as file:
        file.write(f"^{commit}\n")


def tips_at_start(git_folder: Path) -> bytes:
    """For `git rev-list --stdin`, to leave out all that the checkout had."""
    file = git_folder / _TIPS
    return file.read_bytes() if file.is_file() else b""


def own_commits(git_folder: Path) -> list[str]:
    """What has been committed or stashed there, on any branch or on none. The latest comes first."""
    if not has_own_objects(git_folder):
        return []
    listing = ("rev-list", "--ignore-missing", "--topo-order", "--reflog", "--all", "--stdin")
    return Repository(git_folder).with_env(GIT_DIR=git_folder).line(*listing, stdin=tips_at_start(git_folder)).split()


def changed_since(checkout: Path, commit: str | None) -> set[str]:
    """By the commits that HEAD has got."""
    head = head_of(checkout)
    if not commit or head in (None, commit):
        return set()
    return set(Repository(checkout).fields("diff-tree", "-r", "--name-only", commit, "HEAD", "--"))


def borrow_instead(git_folder: Path, gone: Path, moved_to: Path) -> None:
    """For a copy of a copy, when that one's git folder goes."""
    listing = git_folder / "objects/info/alternates"
    folders = (
        moved_to / "objects" if Path(line) == gone / "objects" else Path(line)
        for line in read_path(listing).splitlines()
    )
    listing.write_bytes(b"\n".join(bytes(folder) for folder in folders if folder.is_dir()))


def position_of(git_folder: Path) -> str:
    """It changes with the branch or detached commit that is checked out, and with the stash."""
    return " ".join(read_path(file) for file in (git_folder / "HEAD", git_folder / "refs/stash") if file.is_file())


def has_own_objects(git_folder: Path) -> bool:
    objects = git_folder / "objects"
    return any(objects.glob("??/*")) or any(objects.glob("pack/*"))


def object_folders(checkout: Path) -> list[Path]:
    """With those that it borrows in turn, since a copy may outlast the copy that it was made of."""
    objects = git_folders(checkout)[1] / "objects"
    listing = objects / "info/alternates"
    return [objects, *(objects / line for line in (read_path(listing).splitlines() if listing.is_file() else ()))]
