"""A run's work as commits, without the user's uncommitted work that it began on. Everything here blocks."""

import stat
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.checkout import is_checkout
from acp_broker.runs.workspace.files import Candidate, Folder, Unmeasurable, Version, printable, write_version
from acp_broker.runs.workspace.git import SYMLINK, Entry, join_fields, split_fields
from acp_broker.runs.workspace.own_git import has_own_objects, tips_at_start
from acp_broker.runs.workspace.repository import GitFailure, Repository
from acp_broker.runs.workspace.threeway import merge_versions
from acp_broker.runs.workspace.tree import folders_above
from acp_broker.support.text import some

_SUBJECT_CHARS = 72

Entries = Mapping[str, Entry | None]


class Entangled(GitFailure):
    """The work cannot be committed apart from something else."""


class Commits:
    def __init__(self, repository: Repository, changes: ChangeSet, *, is_strict: bool) -> None:
        """Unless it `is_strict`, a file whose change does not fit is taken whole, and a submodule's is left out."""
        self._git, self._head, self._is_strict = repository, changes.head, is_strict
        ignored = set(changes.ignored)
        files = [each for each in changes.files if each.path not in ignored]
        inner = {
            each.path for each in files if any(is_checkout(repository.folder / f) for f in folders_above(each.path))
        }
        if inner and is_strict:
            raise Entangled(f"{_named(inner)} are in a submodule or a nested repository, which no commit here can hold")
        files = [each for each in files if each.path not in inner]
        self._before = self._stored({path: before for path, before, _ in files})
        self._after = self._stored({path: after for path, _, after in files})
        self._first = self._stored(dict(changes.began_as)) if changes.began_as else {}

    def onto(self, parent: str | None, message: str, agents_git: Path | None = None) -> str | None:
        """The last commit. Those in `agents_git` come first, and `message` is for what they lack."""
        with self._index_of(parent) as git:
            tip, tree, ours = parent, git.line("write-tree"), git.entries_in(parent, self._after)
            for entries, text, is_last in (*self._agents_commits(agents_git), (self._after, message, True)):
                fitted, conflicts = self.fit(entries, ours)
                if is_last and conflicts and self._is_strict:
                    raise Entangled(
                        f"The changes to {_named(conflicts)} build on uncommitted work, or conflict with HEAD"
                    )
                git.put({**fitted, **{path: entries[path] for path in conflicts if is_last}})
                if tree != (tree := git.line("write-tree")):
                    tip = git.commit(tree, [tip], text)
            return tip

    def conflicts_on(self, commit: str) -> list[str]:
        return self.fit(self._after, self._git.entries_in(commit, self._after))[1]

    def staged(self) -> Entries:
        """What the user's index should have once the work is committed. What they have staged stays staged."""
        fitted, conflicts = self.fit(self._after, self._git.entries())
        if conflicts:
            raise Entangled(f"The changes to {_named(conflicts)} do not fit what you have staged")
        return fitted

    def fit(self, entries: Entries, ours: Entries) -> tuple[dict[str, Entry | None], list[str]]:
        """What `ours` become by the changes that lead to `entries`, and the paths where that cannot be said."""
        found, conflicts = {}, []
        for path, theirs in entries.items():
            base, mine = self._before.get(path), ours.get(path)
            if mine in (base, theirs) or theirs == base:
                found[path] = mine if theirs == base else theirs
            elif base and mine and theirs and (merged := self._merged(base, mine, theirs)):
                found[path] = merged
            else:
                conflicts.append(path)
        return found, conflicts

    def _merged(self, *entries: Entry) -> Entry | None:
        blobs = self._git.blobs([entry.blob for entry in entries])
        merged = merge_versions(*(Version(int(mode, 8), blobs[blob]) for mode, blob in entries))
        return merged and Entry(f"{merged.mode:o}", self._git.store(merged.content or b""))

    def _agents_commits(self, git_folder: Path | None) -> Iterator[tuple[Entries, str, bool]]:
        if not (git_folder and has_own_objects(git_folder)):
            return
        both = self._git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{git_folder / "objects"}"')
        commits = []
        # Commits that do not follow from where it began, or that it has damaged, give way to the one of ours.
        with suppress(Unmeasurable):
            tip = head_in(git_folder)
            both.run("merge-base", "--is-ancestor", self._head or str(tip), str(tip))
            since = [f"^{self._head}"] if self._head else []
            commits = both.line("rev-list", "--first-parent", "--reverse", str(tip), *since).split()
        began = both.entries_in(self._head, self._after) if commits else {}
        for commit in commits:
            found = both.entries_in(commit, self._after)
            # A file that it has not committed yet lacks the user's uncommitted lines, which is no change of its own.
            entries = {
                path: self._before.get(path) if found.get(path) == began.get(path) else found.get(path)
                for path in self._after
            }
            if blobs := "\n".join(entry.blob for entry in entries.values() if entry):
                self._git.run(
                    "unpack-objects",
                    "-q",
                    stdin=both.run("pack-objects", "-q", "--stdout", stdin=f"{blobs}\n".encode()),
                )
            # It was made before the checkout's changes came into the copy, and must not seem to take them back.
            for path in self._first.keys() & entries.keys():
                first, now, theirs = self._first[path], self._before.get(path), entries[path]
                if theirs != now:
                    entries[path] = (first and now and theirs and self._merged(first, now, theirs)) or now
            message = both.run("cat-file", "commit", commit).partition(b"\n\n")[2]
            yield entries, message.decode(errors="replace").strip(), False

    def _stored(self, versions: Mapping[str, Version | None]) -> Entries:
        """As `git add` would store them."""
        present = {path: version for path, version in versions.items() if version and version.is_known}
        unknown = {path for path, version in versions.items() if version and path not in present}
        if unknown and self._is_strict:
            raise Entangled(f"The content of {_named(unknown)} was not kept")
        with self._index_of(self._head) as git, TemporaryDirectory(prefix="acp-broker-") as temporary:
            for path, version in present.items():
                write_version(version, Path(temporary, path))
            listed = split_fields(git.run("check-attr", "-z", "--stdin", "filter", stdin=join_fields(present)))
            # A filter may be a script of the checkout's, which is found only from there.
            filtered = {path for path, value in zip(listed[::3], listed[2::3], strict=True) if value != "unspecified"}
            filtered = {path for path in filtered if not present[path].is_link}
            elsewhere = Repository(Path(temporary), git.env).with_env(
                GIT_DIR=git.line("rev-parse", "--absolute-git-dir"), GIT_WORK_TREE=temporary
            )
            elsewhere.update("--add --replace", (path for path in present if path not in filtered))
            found = git.entries()
            for path in filtered:
                mode = "100755" if (present[path].mode or 0) & stat.S_IXUSR else "100644"
                found[path] = Entry(mode, git.store(Path(temporary, path).read_bytes(), path))
        return {path: found.get(path) if path in present else None for path in versions if path not in unknown}

    @contextmanager
    def _index_of(self, commit: str | None) -> Iterator[Repository]:
        with TemporaryDirectory(prefix="acp-broker-") as temporary:
            git = self._git.with_index(Path(temporary, "index"))
            git.run("read-tree", "--no-sparse-checkout", commit or "--empty")
            yield git


def message_for(goal: str, summary: str | None) -> str:
    first, _, rest = goal.strip().partition("\n")
    subject = textwrap.shorten(first, _SUBJECT_CHARS, placeholder="...")
    return "\n\n".join(filter(None, (subject, rest.strip() if subject == first else goal.strip(), summary)))


def fetch_from(git_folder: Path, repository: Repository, commit: str) -> None:
    """Give `repository` a commit of a copy's, and move none of its refs."""
    both = repository.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{git_folder / "objects"}"')
    wanted = f"{commit}\n".encode() + tips_at_start(git_folder)
    repository.run("unpack-objects", "-q", stdin=both.run("pack-objects", "-q", "--revs", "--stdout", stdin=wanted))


def head_in(git_folder: Path) -> str | None:
    return Repository(git_folder).with_env(GIT_DIR=git_folder).resolve("HEAD")


def changes_between(repository: Repository, base: str, tip: str, scratch: Path) -> ChangeSet:
    """As files in the checkout would have them. Large ones stay in `scratch`."""
    fields = repository.fields("diff-tree", "-r", "--raw", "--no-renames", "--ignore-submodules=none", base, tip, "--")
    rows = {path: header[1:].split() for header, path in zip(fields[::2], fields[1::2], strict=True)}
    if nested := [path for path, row in rows.items() if "160000" in row[:2]]:
        raise Entangled(f"no commit can carry the work in a nested repository or submodule: {_named(nested)}")
    sides = []
    for side, commit in enumerate((base, tip)):
        git = repository.with_index(scratch / f"index{side}")
        git.run("read-tree", "--no-sparse-checkout", commit)
        present = join_fields(path for path, row in rows.items() if int(row[side]))
        git.run("checkout-index", f"--prefix={scratch}/{side}/", "-z", "--stdin", stdin=present)
        sides.append(Folder(scratch / str(side)))
    checkout, files = Folder(repository.folder), []
    for path, (old_mode, _, old_blob, *_) in rows.items():
        before, ours = sides[0].version(path), checkout.version(path)
        # The checkout's file may differ from what git would write, and yet be the one that was committed.
        if before and ours and ours.content is not None and ours.content != before.content and old_mode != SYMLINK:
            is_it = repository.store(ours.content, path, writes=False) == old_blob
            before = before._replace(content=ours.content) if is_it else before
        files.append(Candidate(path, before, sides[1].version(path)))
    return ChangeSet(files, head=repository.resolve(f"{base}^"))


def _named(paths: Sequence[str] | set[str]) -> str:
    return some(sorted(map(printable, paths)))
