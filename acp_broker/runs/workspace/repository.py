"""Git in the user's own repository: with their filters and line endings, but without their hooks or identity."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.files import Unmeasurable
from acp_broker.runs.workspace.git import join_fields, run_git, split_fields

GITLINK = "160000"
SYMLINK = "120000"
_TIMEOUT = 1800  # a checkout may be huge, or fetch its files through a filter
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",  # older versions would run "false" as a program
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.filesRefLockTimeout=5000",
    "core.packedRefsTimeout=5000",
    "index.sparse=false",
    "submodule.recurse=false",
)
_OPTIONS = [word for setting in _SETTINGS for word in ("-c", setting)]
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "acp-broker"), ("EMAIL", "acp-broker@localhost"))
}


class GitFailure(Exception):
    """A snapshot, worktree or merge could not be made. The message has the cause."""


class Entry(NamedTuple):
    mode: str
    blob: str


class Repository(NamedTuple):
    folder: Path
    env: Mapping[str, str] = {}

    def with_index(self, index: Path) -> "Repository":
        return Repository(self.folder, {**self.env, "GIT_INDEX_FILE": str(index)})

    def run(self, *args: str, stdin: bytes = b"", ok: Container[int] = (0,), pass_fds: Sequence[int] = ()) -> bytes:
        env = {**_IDENTITY, "GIT_TERMINAL_PROMPT": "0", **self.env}
        return run_git([*_OPTIONS, *args], self.folder, env, stdin, ok, _TIMEOUT, pass_fds)

    def line(self, *args: str, stdin: bytes = b"") -> str:
        return self.run(*args, stdin=stdin).decode().strip()

    def fields(self, command: str, *args: str) -> list[str]:
        return split_fields(self.run(command, "-z", *args))

    def resolve(self, name: str) -> str | None:
        return self.run("rev-parse", "--quiet", "--verify", name, ok=(0, 1)).decode().strip() or None

    def commit(self, tree: str, parents: Iterable[str | None], message: str) -> str:
        options = [word for parent in dict.fromkeys(parents) if parent for word in ("-p", parent)]
        text = message.replace("\0", "").encode(errors="replace")
        return self.line("commit-tree", "--no-gpg-sign", *options, tree, stdin=text + b"\n")

    def entries(self) -> dict[str, Entry]:
        return parse_entries(self.run("ls-files", "--stage", "-z"))

    def put(self, entries: Mapping[str, Entry]) -> None:
        self.update("--index-info", [f"{mode} {blob}\t{path}" for path, (mode, blob) in entries.items()])

    def update(self, options: str, paths: Iterable[str]) -> None:
        """Run `update-index` on the paths, if there are any."""
        if listed := join_fields(paths):
            source = [] if options == "--index-info" else ["--stdin"]
            self.run("update-index", "-z", *options.split(), *source, stdin=listed)

    def store(self, content: bytes, as_path: str | None = None) -> str:
        """Write a blob. With `as_path`, the content first goes through that path's filters."""
        return self.line(
            "hash-object", "-w", "--stdin", f"--path={as_path}" if as_path else "--no-filters", stdin=content
        )


def parse_entries(listing: bytes) -> dict[str, Entry]:
    rows = (field.split("\t", 1) for field in split_fields(listing))
    return {path: Entry(*header.split()[:2]) for header, path in rows}


@contextmanager
def as_git_failure() -> Iterator[None]:
    try:
        yield
    except (Unmeasurable, OSError) as error:
        raise GitFailure(str(error)) from error
