"""A copy of a checkout for one writer: making it fit the checkout, and finding the work in it. It blocks."""

import os
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.catching_up import as_settled
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.files import (
    UNKNOWN,
    Candidate,
    Folder,
    Unmeasurable,
    Version,
    changed,
    delete_folder,
    write_version,
)
from acp_broker.runs.workspace.ignored import Generated, ignored_among, too_large
from acp_broker.runs.workspace.merging import steady
from acp_broker.runs.workspace.mirror import mirror
from acp_broker.runs.workspace.own_git import make_git_folder, note_tip
from acp_broker.runs.workspace.places import record_folder_of, wanted_in
from acp_broker.runs.workspace.record import CONTENTS, Contents, CopyRecord, load_record
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import git_folders
from acp_broker.runs.workspace.tree import EMPTY, Stamps, Tree, differing, scan, split, stamp_of
from acp_broker.runs.workspace.watching import is_on_a_disk, watch_of

_MARK = ".git/acp-broker"
# A checkout that has grown by this much is asked again what is too large to copy.
_MANY_FILES, _MANY_BYTES = 10_000, 256 << 20


class Work(NamedTuple):
    changes: ChangeSet
    left_behind: list[str] = []
    """What the run made or changed that git ignores, less caches, and the `.git` of repositories that it made."""
    is_damaged: bool = False


class Copy:
    def __init__(self, checkout: Path, path: Path, folder: Path, record: CopyRecord) -> None:
        self.checkout, self.path, self.folder, self.record = checkout, path, folder, record
        self.latest = record.own
        """How it looked last."""

    @contextmanager
    def contents(self) -> Iterator[Contents]:
        with closing(Contents(self.folder)) as contents:
            yield contents

    def refresh(self, branch: str, bring: Sequence[str]) -> None:
        """Make it what the checkout is now, by copying only what differs. The record is not saved."""
        record = self.record
        record.started_ns = time.time_ns()
        delete_folder(self.path / ".git")
        with steady(self.checkout), ThreadPoolExecutor(1) as pool:
            head = pool.submit(make_git_folder, self.checkout, self.path / ".git", branch)
            # Nothing of ours has written to an idle copy, but something else may have.
            own, source = self._scan(), self._scan_within_limits(bring)
            paths = {*record.stale, *differing(record.own, own), *differing(record.source, source)}
            for path in paths:
                record.base.pop(path, None)
            copied = mirror(self.checkout, source, self.path, own, paths, self.folder / CONTENTS)
            record.base |= copied.kept
            record.first_size = record.first_size or (self.folder / CONTENTS).stat().st_size
            for folder in (folder for folder, listing in source.items() if folder and listing[4]):
                with suppress(Unmeasurable, OSError):  # not a repository after all
                    delete_folder(self.path / folder / ".git")
                    make_git_folder(self.checkout / folder, self.path / folder / ".git")
            record.head = head.result()
        if (outer := record_folder_of(self.checkout)) and (outer_record := load_record(outer)):
            record.head = outer_record.head
        (self.path / _MARK).touch()
        record.source, record.own, record.unreadable = source, self._scan(), copied.unreadable
        record.stale = {*copied.relocated, *copied.unreadable}
        record.behind, record.updated, record.conflicts = set(), set(), {}

    def rewind(self, versions: dict[str, Version | None]) -> None:
        """Begin with these in place of what the checkout has now. One that is not known stays as it is."""
        if known := {path: version for path, version in versions.items() if version is None or version.is_known}:
            self.overwrite(known)
            self.record.behind |= self.begin_here()

    def check_out(self, commit: str) -> None:
        """Begin with this commit's files. What git ignores stays."""
        git = Repository(self.path)
        git.run("reset", "--quiet", "--hard", commit)
        git.run("clean", "--quiet", "--force", "-d")
        note_tip(self.path / ".git", commit)
        self.record.head = commit
        self.record.behind |= self.begin_here()

    def begin_here(self) -> set[str]:
        """Count what the copy holds now as its starting point, and return what that changes."""
        record, folder = self.record, Folder(self.path)
        now = self._scan()
        paths, generated = set(differing(record.own, now)), Generated(now)
        with self.contents() as contents:
            for path in paths:
                is_generated = generated.top_of(split(path)[0]) and folder.stamp(path)
                record.base[path] = contents.put(UNKNOWN if is_generated else folder.version(path))
        record.own = now
        record.stale |= paths
        return paths

    def restore(self, changes: ChangeSet) -> None:
        """Hold this work again, which was done in a folder that is gone."""
        self.rewind({path: before for path, before, _ in changes.files})
        self.record.head = changes.head
        self.overwrite({path: after for path, _, after in changes.files})

    def overwrite(self, versions: dict[str, Version | None]) -> None:
        folder = Folder(self.path)
        for path in filter(folder.stamp, versions):
            (self.path / path).unlink()
            with suppress(OSError):  # not empty
                os.removedirs((self.path / path).parent)
        for path, version in versions.items():
            if version:
                delete_folder(self.path / path)
                write_version(version, self.path / path)

    def look(self, prefix: str) -> Work:
        record, folder = self.record, Folder(self.path)
        now = self._scan()
        is_damaged = not os.path.lexists(self.path / _MARK)
        suspects = {*differing(record.own, now), *record.updated, *record.conflicts}
        if is_damaged:
            # A missing file is then no deletion.
            suspects = set(filter(folder.stamp, suspects))
        ignored, wanted = self.ignored_among(suspects), wanted_in(self.folder)
        with self.contents() as contents:
            before = self.starting_versions(contents)
            candidates = (Candidate(path, before(path), folder.version(path)) for path in suspects - (ignored - wanted))
            files = changed(as_settled(each, record, contents) for each in candidates)
        ignored_work = tuple(each.path for each in files if each.path in ignored)
        changes = ChangeSet(files, prefix, record.head, record.started_ns, ignored_work)
        return Work(changes, self._worth_naming(ignored - wanted, now), is_damaged)

    def starting_versions(self, contents: Contents) -> Callable[[str], Version | None]:
        record, checkout = self.record, Folder(self.checkout)
        own, source = Stamps(record.own), Stamps(record.source)

        def version(path: str) -> Version | None:
            if path in record.base:
                return contents.get(record.base[path])
            if own.of(path) is None:
                return None
            found = checkout.version(path)
            return found if found and stamp_of(f"{self.checkout}/{path}") == source.of(path) else UNKNOWN

        return version

    def ignored_among(self, paths: Iterable[str]) -> set[str]:
        """No rule that the agent adds makes a file of the user's an ignored one."""
        source, old, new = Stamps(self.record.source), list[str](), list[str]()
        for path in paths:
            (new if source.of(path) is None else old).append(path)
        return ignored_among(old, self.checkout, self.checkout) | ignored_among(new, self.checkout, self.path)

    def _scan(self) -> Tree:
        # An agent may have put another folder in its place, which the watch finds out.
        self.latest = watch_of(self.record.name).scan(str(self.path), self.latest, is_ours=True)
        return self.latest

    def scan_checkout(self, earlier: Tree, *, may_listen: bool = False) -> Tree:
        left_out = {*self.record.left_out, os.path.relpath(self.folder.parent.parent, self.checkout)}

        def skips(folder: str, names: list[str]) -> Container[str]:
            if folder and ".git" in names and _is_linked_worktree(self.checkout / folder):
                return names
            # pytest's compiled tests name the folder that they were compiled in.
            is_stale = "__pycache__" in names and "site-packages/" not in folder and "/lib/" not in folder
            return {name for name in names if folder + name in left_out or (is_stale and name == "__pycache__")}

        root = str(self.checkout)
        if may_listen and is_on_a_disk(root):
            return watch_of((root, *sorted(left_out))).scan(root, earlier, is_ours=False, skips=skips)
        return scan(root, earlier, is_ours=False, skips=skips)

    def _scan_within_limits(self, bring: Sequence[str]) -> Tree:
        record = self.record
        if record.source and not (bring and record.left_out):
            source = self.scan_checkout(record.source, may_listen=True)
            paths, checkout = list(differing(record.source, source)), Folder(self.checkout)
            stamps = filter(None, map(checkout.stamp, paths))
            if len(paths) < _MANY_FILES and sum(stamp.size for stamp in stamps) < _MANY_BYTES:
                return source
        record.left_out = too_large(self.checkout, bring)
        return self.scan_checkout({}, may_listen=True)

    def _worth_naming(self, ignored: set[str], now: Tree) -> list[str]:
        generated, present = Generated(now), Stamps(now)
        made = (path for path in ignored if present.of(path) is not None and not generated.is_cache(path))
        source = self.record.source
        repositories = (folder for folder in now if folder and now[folder][4] and not source.get(folder, EMPTY)[4])
        return sorted(
            {generated.top_of(split(path)[0]) or path for path in (*made, *(f"{f}.git" for f in repositories))}
        )


def _is_linked_worktree(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / ".git").is_file() and (git_folders(folder)[0] / "commondir").exists()
    return False
