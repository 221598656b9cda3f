"""Git in the user's own repository: with their filters and line endings, but without their hooks."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.files import Unmeasurable
from acp_broker.runs.workspace.git import Entry, in_batches, join_fields, read_blobs, run_git, split_fields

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


class Repository(NamedTuple):
    folder: Path
    env: Mapping[str, str] = {}
    is_users_work: bool = False
    """Whether commits get the user's name and signature, and not the broker's name."""

    def with_env(self, **variables: str | Path) -> "Repository":
        return self._replace(env={**self.env, **{name: str(value) for name, value in variables.items()}})

    def with_index(self, index: Path) -> "Repository":
        return self.with_env(GIT_INDEX_FILE=index)

    def run(self, *args: str, stdin: bytes = b"", ok: Container[int] = (0,), pass_fds: Sequence[int] = ()) -> bytes:
        users = {name: os.environ[name] for name in _IDENTITY.keys() & os.environ.keys()}
        env = {**(users if self.is_users_work else _IDENTITY), "GIT_TERMINAL_PROMPT": "0", **self.env}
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
        signs = self.is_users_work and self.line("config", "--type=bool", "--default=0", "commit.gpgsign") == "true"
        return self.line("commit-tree", "-S" if signs else "--no-gpg-sign", *options, tree, stdin=text + b"\n")

    def entries_in(self, commit: str | None, paths: Iterable[str]) -> dict[str, Entry]:
        wanted, found = set(paths) if commit else set(), dict[str, Entry]()
        for batch in in_batches(wanted):
            rows = split_fields(self.run("--literal-pathspecs", "ls-tree", "-r", "-z", str(commit), "--", *batch))
            found |= {path: Entry(*header.split()[::2]) for header, path in (row.split("\t", 1) for row in rows)}
        return {path: entry for path, entry in found.items() if path in wanted}

    def blobs(self, names: Sequence[str]) -> dict[str, bytes]:
        return read_blobs(lambda stdin: self.run("cat-file", "--batch", stdin=stdin), names)

    def entries(self) -> dict[str, Entry]:
        rows = (field.split("\t", 1) for field in self.fields("ls-files", "--stage"))
        return {path: Entry(*header.split()[:2]) for header, path in rows}

    def put(self, entries: Mapping[str, Entry | None]) -> None:
        """None takes a path out of the index."""
        self.update("--force-remove", (path for path, entry in entries.items() if not entry))
        self.update("--index-info", [f"{entry.mode} {entry.blob}\t{path}" for path, entry in entries.items() if entry])

    def update(self, options: str, paths: Iterable[str]) -> None:
        """Run `update-index` on the paths, if there are any."""
        if listed := join_fields(paths):
            source = [] if options == "--index-info" else ["--stdin"]
            self.run("update-index", "-z", *options.split(), *source, stdin=listed)

    def store(self, content: bytes, as_path: str | None = None, *, writes: bool = True) -> str:
        """A blob's name. With `as_path`, the content first goes through that path's filters."""
        options = ["-w"] * writes + [f"--path={as_path}" if as_path else "--no-filters"]
        return self.line("hash-object", "--stdin", *options, stdin=content)


@contextmanager
def as_git_failure() -> Iterator[None]:
    try:
        yield
    except (Unmeasurable, OSError) as error:
        raise GitFailure(str(error)) from error
