"""A private git folder that stands in for a checkout's own.

It has a copy of the index and of the ignore rules, and borrows the objects. So git never writes to the user's `.git`,
nothing that the agent does there moves the baseline, and no hook, filter or monitor of the repository is ever run.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.files import (
    MAX_FILE_BYTES,
    MAX_LARGE_BYTES,
    UNKNOWN,
    Folder,
    Large,
    Unmeasurable,
    Version,
)
from acp_broker.runs.workspace.git import (
    NO_USER_CONFIG,
    SYMLINK,
    Entry,
    in_batches,
    join_fields,
    read_blobs,
    run_git,
    split_fields,
)

# The settings that say what a file in the work tree means. No other reaches the shadow.
_SETTINGS = (
    "core.attributesfile",
    "core.autocrlf",
    "core.eol",
    "core.excludesfile",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.symlinks",
    "extensions.objectformat",
)
# A regular expression, since looking at each of 50,000 ordinary entries in Python takes longer than git does.
_UNUSUAL_ENTRY = re.compile(rb"\0(?!H 1[02]0)(.) (\d+) [^\t]+\t([^\0]+)")
_SIZE_IN_INDEX = re.compile(r"([^\0]+)\0(?:  .*\n)*?  size: (\d+)\t.*\n")
_HAS_FILTERS = "has-filters"


class Unwatched(NamedTuple):
    """Index entries whose changes `Shadow.stale` does not report."""

    submodules: list[str]
    files: list[str]  # marked assume-unchanged or skip-worktree


class Shadow(NamedTuple):
    git_dir: Path
    work_tree: Path
    prefix: str  # the part of the work tree to look at: "" or "some/folder/". Paths are always from the top.

    def stale(self) -> dict[str, Entry]:
        """Tracked paths whose stat differs from the index, each with its entry there."""
        fields = split_fields(self._list("diff-files", "--raw", "--ignore-submodules"))
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return {path: Entry(*header[1:].split()[:3:2]) for header, path in pairs}

    def filtered(self) -> list[str]:
        """Tracked files whose bytes the index cannot give back, since a filter stands in between."""
        if not (self.git_dir / _HAS_FILTERS).exists():
            return []
        within = f":(literal){self.prefix}" if self.prefix else "."
        return split_fields(self._run("ls-files", "-z", "--", within, ":(exclude,attr:!filter)"))

    def untracked(self) -> list[str]:
        """Untracked files that are not ignored. A nested repository is one entry that ends in a slash."""
        return split_fields(self._list("ls-files", "--others", "--exclude-standard"))

    def ignored(self) -> list[str]:
        """Ignored files. A folder that has no others is one entry that ends in a slash."""
        return split_fields(self._list("ls-files", "--others", "--exclude-standard", "--ignored", "--directory"))

    def unwatched(self) -> Unwatched:
        found = Unwatched([], [])
        for tag, mode, name in _UNUSUAL_ENTRY.findall(b"\0" + self._list("ls-files", "--stage", "-v")):
            if mode == b"160000":
                found.submodules.append(os.fsdecode(name) + "/")
            elif tag != b"S" or os.path.lexists(os.path.join(bytes(self.work_tree), name)):
                found.files.append(os.fsdecode(name))
        return found

    def expand(self, entries: list[str]) -> Iterator[str]:
        """Replace each entry that ends in a slash with the files in that folder which are not ignored."""
        for entry in entries:
            if not entry.endswith("/"):
                yield entry
            elif Folder(self.work_tree).has_folder(entry[:-1]):
                inner = Shadow(self.git_dir, self.work_tree / entry, "")
                no_index = {"GIT_INDEX_FILE": str(self.git_dir / "no-index")}
                listed = inner._run("ls-files", "-z", "--others", "--exclude-standard", env=no_index)
                yield from (entry + path for path in inner.expand(split_fields(listed)))

    def prefix_is_ignored(self) -> bool:
        folder = join_fields([f"./{self.prefix[:-1]}"])
        return bool(self._run("check-ignore", "--no-index", "--stdin", "-z", stdin=folder, ok=(0, 1)))

    def refresh(self) -> None:
        """Clear from `stale` the files that have only a new stat."""
        self._run("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")

    def versions(self, entries: Mapping[str, Entry], folder: Path) -> dict[str, Version]:
        """The files as they were on disk when the index last matched them. Large ones are written to `folder`."""
        sizes: dict[str, int] = {}
        for paths in in_batches(entries):
            listed = os.fsdecode(self._run("--literal-pathspecs", "ls-files", "-z", "--debug", "--", *paths))
            sizes |= {path: int(size) for path, size in _SIZE_IN_INDEX.findall(listed)}
        wanted = [entries[path].blob for path in entries if sizes[path] <= MAX_LARGE_BYTES]
        blobs = read_blobs(lambda stdin: self._run("cat-file", "--batch", stdin=stdin), wanted)
        found = dict.fromkeys(entries, UNKNOWN)
        for path, (mode, blob) in entries.items():
            # git may have changed the line endings. The size tells.
            content = blobs.get(blob, b"")
            content = content if len(content) == sizes[path] else content.replace(b"\n", b"\r\n")
            if blob in blobs and len(content) == sizes[path]:
                found[path] = Version(stat.S_IFLNK if mode == SYMLINK else int(mode, 8), content)
            if sizes[path] > MAX_FILE_BYTES and found[path].content:
                folder.mkdir(exist_ok=True)
                (file := folder / blob).write_bytes(content)
                found[path] = Version(int(mode, 8), None, Large(str(file), len(content), file.stat().st_mtime_ns))
        return found

    def _list(self, *args: str) -> bytes:
        return self._run(*args, "-z", "--", *([f":(literal){self.prefix}"] if self.prefix else []))

    def _run(self, *args: str, env: Mapping[str, str] = {}, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        places = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.work_tree)}
        return run_git(args, self.work_tree, {**NO_USER_CONFIG, **places, **env}, stdin, ok)


def create_shadow(git_dir: Path, work_tree: Path, prefix: str) -> Shadow:
    settings = settings_of(work_tree)
    own, common = git_folders(work_tree)
    for folder in ("info", "objects/info", "refs"):
        (git_dir / folder).mkdir(parents=True)
    (git_dir / "HEAD").write_text("ref: refs/heads/baseline\n")
    (git_dir / "config").write_bytes(as_config((key, value) for _, key, value in settings if key in _SETTINGS))
    if any(key.startswith("filter.") for _, key, _ in settings):
        (git_dir / _HAS_FILTERS).touch()
    (git_dir / "objects/info/alternates").write_bytes(bytes(common / "objects"))
    for name in ("info/exclude", "info/attributes"):
        copy_if_present(common / name, git_dir / name)
    copy_index(own, git_dir)
    return Shadow(git_dir, work_tree, prefix)


def copy_index(source: Path, target: Path) -> None:
    """From one git folder to another."""
    for name in ("index", *(name for name in os.listdir(source) if name.startswith("sharedindex."))):
        copy_if_present(source / name, target / name)


def settings_of(work_tree: Path) -> list[tuple[str, str, str]]:
    """The scope, key and value of each of git's settings that hold there."""
    fields = split_fields(run_git(["config", "--list", "--show-scope", "-z"], work_tree, {}))
    if "local" not in fields[::2]:
        raise Unmeasurable(f"git does not accept {work_tree} as a repository")
    parts = (setting.partition("\n") for setting in fields[1::2])
    return [(scope, key, value if has else "true") for scope, (key, has, value) in zip(fields[::2], parts, strict=True)]


def as_config(settings: Iterable[tuple[str, str]]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        group, _, name = key.rpartition(".")
        section, has_subsection, subsection = group.partition(".")
        lines.append(f"[{section}{f' {quoted(subsection)}' if has_subsection else ''}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))


def git_folders(work_tree: Path) -> tuple[Path, Path]:
    """The checkout's own git folder, and the one that it shares with linked worktrees."""
    own = work_tree / ".git"
    if own.is_file():
        own = work_tree / read_path(own).removeprefix("gitdir: ")
    pointer = own / "commondir"
    return own, (own / read_path(pointer) if pointer.exists() else own).resolve()


def branch_of(root: Path) -> str:
    """The branch that is checked out, or `HEAD`."""
    name = read_path(git_folders(root)[0] / "HEAD")
    if name.endswith("/.invalid"):  # refs are kept in tables
        return run_git(["branch", "--show-current"], root, {}).decode(errors="replace").strip() or "HEAD"
    return name.removeprefix("ref: refs/heads/") if name.startswith("ref: ") else "HEAD"


def head_of(root: Path) -> str | None:
    """The commit that is checked out. Every run asks, and most need not wait for git."""
    own, common = git_folders(root)
    name = read_path(own / "HEAD")
    if name.startswith("ref: ") and (loose := common / name.removeprefix("ref: ")).is_file():
        name = read_path(loose)
    if name.startswith("ref: "):
        name = run_git(["rev-parse", "--quiet", "--verify", "HEAD"], root, {}, ok=(0, 1)).decode().strip()
    return name or None


def read_path(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")


def copy_if_present(source: Path, target: Path) -> None:
    if source.is_file():
        # Git rereads the files that are as new as the index, so the copy must not look newer.
        written_ns = source.stat().st_mtime_ns
        target.write_bytes(source.read_bytes())
        os.utime(target, ns=(written_ns, written_ns))
