"""What git ignores in a checkout: which of it a copy goes without, and which of it is no work."""

import os
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from acp_broker.runs.workspace.checkout import is_checkout
from acp_broker.runs.workspace.git import join_fields, split_fields
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import git_folders
from acp_broker.runs.workspace.tree import EMPTY, Tree, folders_above

MAX_BYTES = 2 << 30
MAX_FILES = 200_000
"""Of all ignored files together, not counting dependencies."""
_DEPENDENCY_FOLDERS = ("node_modules", "bower_components", "Pods", "__pypackages__")
_SIGNS_OF_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_SIGNS_OF_BUILD = ("CACHEDIR.TAG", "CMakeCache.txt", "build.ninja")
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".coverage", ".hypothesis", ".eslintcache", ".nyc_output")


class Generated:
    """The folders of a tree that tools have filled: dependencies and build output."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._tops: dict[str, str | None] = {"": None}

    def top_of(self, folder: str) -> str | None:
        """The outermost such folder that is or holds this one."""
        if folder not in self._tops:
            above, _, name = folder[:-1].rpartition("/")
            _, files, _, folders, _ = self._tree.get(folder, EMPTY)
            has_sign = any(sign in files or sign in folders for sign in (*_SIGNS_OF_ENVIRONMENT, *_SIGNS_OF_BUILD))
            own = folder if name in _DEPENDENCY_FOLDERS or has_sign else None
            self._tops[folder] = self.top_of(above and f"{above}/") or own
        return self._tops[folder]

    def is_cache(self, path: str) -> bool:
        """Whether nobody would miss it."""
        top = self.top_of(path[: path.rfind("/") + 1])
        _, files, _, folders, _ = self._tree.get(top or "", EMPTY)
        is_tagged = top and "CACHEDIR.TAG" in files and {*files, *folders}.isdisjoint(_SIGNS_OF_ENVIRONMENT)
        return bool(is_tagged) or not set(path.split("/")).isdisjoint(_CACHES)


def is_dependency_folder(path: Path) -> bool:
    return path.name in _DEPENDENCY_FOLDERS or any(os.path.lexists(path / sign) for sign in _SIGNS_OF_ENVIRONMENT)


def too_large(root: Path, bring: Sequence[str]) -> list[str]:
    """The ignored files and folders that a copy goes without, so that the rest stays within the limits."""
    listed = Repository(root).fields("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    # git also lists a folder that is not ignored itself, but holds nothing else.
    above = {folder for entry in listed for folder in folders_above(entry[:-1])}
    entries = {entry.rstrip("/") for entry in listed if entry not in above}
    entries = {entry for entry in entries if not any(is_dependency_folder(root / f) for f in folders_above(entry))}
    entries = {entry for entry in entries if not (is_dependency_folder(root / entry) or _is_brought(entry, bring))}
    # A repository of dotfiles ignores all the rest of the home.
    if Path.home().is_relative_to(root):
        return sorted(entries)
    share, found = 0.0, []
    for size, entry in sorted((_share_of_limit(root / entry), entry) for entry in entries):
        share += size
        found += [entry] if share > 1 else []
    return found


def ignored_among(paths: Iterable[str], checkout: Path, work_tree: Path) -> set[str]:
    """Those that the rules in `work_tree` ignore and that neither it nor the checkout tracks."""
    own, nested = set[str](), dict[str, set[str]]()
    for path in paths:
        top = next((above for above in folders_above(path) if is_checkout(checkout / above)), None)
        own.add(top[:-1] if top else path)
        if top:
            nested.setdefault(top, set()).add(path.removeprefix(top))
    found = _ignored_in_one(own, checkout, work_tree)
    for top, inner in nested.items():
        is_whole = top[:-1] in found
        found |= {top + path for path in (inner if is_whole else ignored_among(inner, checkout / top, work_tree / top))}
    return found


def _ignored_in_one(paths: Collection[str], checkout: Path, work_tree: Path) -> set[str]:
    # git refuses a path that leads through a link.
    asked = [path for path in paths if not any(map(os.path.islink, (work_tree / each for each in folders_above(path))))]
    if not asked:
        return set()
    # The settings are the checkout's, since an agent may have written those of its copy.
    git = Repository(work_tree).with_env(GIT_DIR=git_folders(checkout)[0], GIT_WORK_TREE=work_tree)
    listed = git.run(
        "check-ignore", "--no-index", "--stdin", "-z", stdin=join_fields(f"./{p}" for p in asked), ok=(0, 1)
    )
    found = {path.removeprefix("./") for path in split_fields(listed)}
    for index in {git_folders(folder)[0] / "index" for folder in (checkout, work_tree)}:
        if found and index.is_file():
            found.difference_update(git.with_index(index).fields("ls-files"))
    return found


def _is_brought(entry: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(entry, glob.rstrip("/")) or glob.startswith(f"{entry}/") for glob in globs)


def _share_of_limit(path: Path) -> float:
    share, waiting = 0.0, [str(path)]
    while waiting and share <= 1:
        try:
            name = waiting.pop()
            share += max(os.lstat(name).st_size / MAX_BYTES, 1 / MAX_FILES)
            if os.path.isdir(name) and not os.path.islink(name):
                waiting += (f"{name}/{inner}" for inner in os.listdir(name))
        except OSError:
            continue
    return share
