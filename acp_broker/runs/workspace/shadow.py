"""A private git folder that stands in for a checkout's own.

It has a copy of the index and of the ignore rules, and borrows the objects. So git never writes to the user's `.git`,
nothing that the agent does there moves the baseline, and no hook, filter or monitor of the repository is ever run.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.files import MAX_FILE_BYTES, Folder, Unmeasurable
from acp_broker.runs.workspace.git import NO_USER_CONFIG, join_fields, run_git, split_fields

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


class Unwatched(NamedTuple):
    """Index entries whose changes `Shadow.stale` does not report."""

    submodules: list[str]
    files: list[str]  # marked assume-unchanged or skip-worktree


class Shadow(NamedTuple):
    git_dir: Path
    work_tree: Path
    prefix: str  # the part of the work tree to look at: "" or "some/folder/". Paths are always from the top.

    def stale(self) -> dict[str, str]:
        """Tracked paths whose stat differs from the index, each with its blob there."""
        fields = split_fields(self._list("diff-files", "--raw", "--ignore-submodules"))
        return {path: header.split()[2] for header, path in zip(fields[::2], fields[1::2], strict=True)}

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

    def entries(self) -> bytes:
        """The index, as `git ls-files --stage -z` lists it."""
        return self._list("ls-files", "--stage")

    def differs_from(self, commit: str) -> bool:
        self.refresh()
        return bool(self.untracked() or self.stale() or self._list("diff-index", "--cached", "--raw", commit))

    def prefix_is_ignored(self) -> bool:
        folder = join_fields([f"./{self.prefix[:-1]}"])
        return bool(self._run("check-ignore", "--no-index", "--stdin", "-z", stdin=folder, ok=(0, 1)))

    def refresh(self) -> None:
        """Clear from `stale` the files that have only a new stat."""
        self._run("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")

    def export(self, blobs: Mapping[str, str], target: Path) -> None:
        """Write these paths under `target` as a checkout would, except those that are large or no longer stored."""
        if not blobs:
            return
        sizes = self._run("cat-file", "--batch-check=%(objectsize)", stdin="\n".join(blobs.values()).encode())
        sized = zip(blobs, sizes.splitlines(), strict=True)
        small = join_fields(path for path, size in sized if size.isdigit() and int(size) <= MAX_FILE_BYTES)
        self._run("checkout-index", f"--prefix={target}/", "-z", "--stdin", stdin=small)

    def _list(self, *args: str) -> bytes:
        return self._run(*args, "-z", "--", *([f":(literal){self.prefix}"] if self.prefix else []))

    def _run(self, *args: str, env: Mapping[str, str] = {}, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        places = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.work_tree)}
        return run_git(args, self.work_tree, {**NO_USER_CONFIG, **places, **env}, stdin, ok)


def create_shadow(git_dir: Path, work_tree: Path, prefix: str) -> Shadow:
    config = _shadow_config(work_tree)
    own, common = git_folders(work_tree)
    for folder in ("info", "objects/info", "refs"):
        (git_dir / folder).mkdir(parents=True)
    (git_dir / "HEAD").write_text("ref: refs/heads/baseline\n")
    (git_dir / "config").write_bytes(config)
    (git_dir / "objects/info/alternates").write_bytes(bytes(common / "objects"))
    for name in ("info/exclude", "info/attributes"):
        copy_if_present(common / name, git_dir / name)
    for name in ("index", *(name for name in os.listdir(own) if name.startswith("sharedindex."))):
        copy_if_present(own / name, git_dir / name)
    return Shadow(git_dir, work_tree, prefix)


def _shadow_config(work_tree: Path) -> bytes:
    fields = split_fields(run_git(["config", "--list", "--show-scope", "-z"], work_tree, {}))
    if "local" not in fields[::2]:
        raise Unmeasurable(f"git does not accept {work_tree} as a repository")
    lines = []
    for setting in fields[1::2]:
        key, has_value, value = setting.partition("\n")
        if key in _SETTINGS:
            section, name = key.split(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'[{section}] {name} = "{quoted if has_value else "true"}"\n')
    return os.fsencode("".join(lines))


def git_folders(work_tree: Path) -> tuple[Path, Path]:
    """The checkout's own git folder, and the one that it shares with linked worktrees."""
    own = work_tree / ".git"
    if own.is_file():
        own = work_tree / read_path(own).removeprefix("gitdir: ")
    pointer = own / "commondir"
    return own, (own / read_path(pointer) if pointer.exists() else own).resolve()


def read_path(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")


def copy_if_present(source: Path, target: Path) -> None:
    if source.is_file():
        # Git rereads the files that are as new as the index, so the copy must not look newer.
        written_ns = source.stat().st_mtime_ns
        target.write_bytes(source.read_bytes())
        os.utime(target, ns=(written_ns, written_ns))
