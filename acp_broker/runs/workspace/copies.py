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
from acp_broker.runs.workspace.copying import naming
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
from acp_broker.runs.workspace.git import GITLINK
from acp_broker.runs.workspace.ignored import Generated, ignored_among, is_dependency_folder, too_large
from acp_broker.runs.workspace.left_behind import worth_naming
from acp_broker.runs.workspace.merging import steady
from acp_broker.runs.workspace.mirror import mirror
from acp_broker.runs.workspace.own_git import make_git_folder, note_tip
from acp_broker.runs.workspace.places import record_folder_of, wanted_in
from acp_broker.runs.workspace.record import CONTENTS, Contents, CopyRecord, load_record
from acp_broker.runs.workspace.repository import Repository
from acp_broker.runs.workspace.shadow import git_folders
from acp_broker.runs.workspace.tree import Stamps, Tree, differing, folders_above, scan, split, stamp_of
from acp_broker.runs.workspace.watching import is_on_a_disk, watch_of

_MARK = ".git/acp-broker"
# A checkout that has grown by this much is asked again what is too large to copy.
_MANY_FILES, _MANY_BYTES = 10_000, 256 << 20


class Work(NamedTuple):
    changes: ChangeSet
    left_behind: list[str] = []
    """What the run made or changed that git ignores, less caches, and the `.git` of repositories that it made."""
    is_damaged: bool = False
    lasting: list[str] = []
    """Those that are left behind and must never expire."""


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
            copied.unreadable.extend([*outer_record.left_out, *outer_record.unreadable])
        (self.path / _MARK).touch()
        record.source, record.own, record.unreadable = source, self._scan(), copied.unreadable
        record.stale = {*copied.relocated, *copied.unreadable}
        record.behind, record.updated, record.conflicts = set(), {}, {}

    def renew_dependencies(self, source: Tree) -> None:
        """Take over what the checkout has installed meanwhile, into the folders that the run has left alone."""
        record, now, generated = self.record, self._scan(), Generated(source)

        def tops(paths: Iterable[str]) -> set[str]:
            return {top for path in paths if (top := generated.top_of(split(path)[0])) and not generated.is_cache(path)}

        for top in tops(differing(record.source, source)) - tops(differing(record.own, now)):
            if is_dependency_folder(self.checkout / top) and top[:-1] in self.ignored_among([top[:-1]]):
                old, new, first, own = (_within(top, tree) for tree in (record.source, source, record.own, now))
                paths = {*differing(old, new), *differing(first, own)}
                copied = mirror(self.checkout, new, self.path, own, paths, self.folder / CONTENTS)
                record.stale |= {*copied.relocated, *copied.unreadable}
                record.base = {path: kept for path, kept in record.base.items() if path not in paths} | copied.kept
                record.source = {folder: each for folder, each in record.source.items() if folder not in old} | new
                record.own = {folder: each for folder, each in record.own.items() if folder not in first}
                record.own |= _within(top, self._scan())

    def rewind(self, versions: dict[str, Version | None]) -> None:
        """Begin with these in place of what the checkout has now. One that is not known stays as it is."""
        if known := {path: version for path, version in versions.items() if version is None or version.is_known}:
            self.overwrite(known)
            self.record.behind |= self.begin_here()

    def check_out(self, commit: str, with_submodules: bool = True) -> None:
        """Begin with this commit's files. What git ignores stays."""
        git = Repository(self.path)
        # First, since that commit may ignore less than the checkout does.
        git.run("clean", "--quiet", "--force", "-d")
        git.run("reset", "--quiet", "--hard", commit)
        if with_submodules and (self.path / ".gitmodules").exists():
            filled = [folder for folder, listing in self.record.source.items() if folder and listing[4]]
            links = {path for path, entry in git.entries().items() if entry.mode == GITLINK}
            if paths := [folder[:-1] for folder in filled if folder[:-1] in links]:
                git.run("submodule", "--quiet", "update", "--no-fetch", "--force", "--checkout", "--", *paths)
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
        filled = self._submodules_filled(now)
        suspects = {path for path in suspects if not path.startswith(tuple(f"{each}/" for each in filled))}
        ignored, wanted = self.ignored_among(suspects), wanted_in(self.folder)
        with self.contents() as contents:
            before = self.starting_versions(contents)
            candidates = (
                Candidate(path, before(path), self._version(path, folder)) for path in suspects - (ignored - wanted)
            )
            files = changed(as_settled(each, record, contents) for each in candidates)
            began_as = tuple((path, contents.get(record.updated[path])) for path, *_ in files if path in record.updated)
        ignored_work = tuple(each.path for each in files if each.path in ignored)
        new = {above for path, *_ in files for above in folders_above(path) if above in now and above not in record.own}
        modes = tuple((above, os.lstat(self.path / above).st_mode & 0o777 | 0o700) for above in sorted(new))
        changes = ChangeSet(files, prefix, record.head, record.started_ns, ignored_work, began_as, modes)
        named = [
            name for name in worth_naming(ignored - wanted, self.path, record.source, now) if name[:-5] not in filled
        ]
        return Work(changes, sorted([*named, *filled]), is_damaged, filled)

    def _version(self, path: str, folder: Folder) -> Version | None:
        """A link, or a file that was made to lead into the copy, leads into the checkout again."""
        version = folder.version(path)
        if (
            version
            and version.content
            and (version.is_link or (path in self.record.stale and path not in self.record.base))
        ):
            return version._replace(
                content=naming([bytes(self.path)]).sub(lambda _: bytes(self.checkout), version.content)
            )
        return version

    def _submodules_filled(self, now: Tree) -> list[str]:
        """Those that the checkout has not initialised. Their files alone would keep git from ever doing so."""
        source = self.record.source
        empty = [folder[:-1] for folder in now if now[folder][4] and folder in source and not any(source[folder][1:])]
        return [
            path for path in empty if path and Repository(self.checkout).fields("ls-files", "--", f":(literal){path}")
        ]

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
        if record.source and not record.left_out:
            source = self.scan_checkout(record.source, may_listen=True)
            paths, checkout = list(differing(record.source, source)), Folder(self.checkout)
            stamps = filter(None, map(checkout.stamp, paths))
            if len(paths) < _MANY_FILES and sum(stamp.size for stamp in stamps) < _MANY_BYTES:
                return source
        before, record.left_out = record.left_out, too_large(self.checkout, bring)
        return self.scan_checkout(record.source if before == record.left_out else {}, may_listen=True)


def _within(top: str, tree: Tree) -> Tree:
    return {folder: listing for folder, listing in tree.items() if folder.startswith(top)}


def _is_linked_worktree(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / ".git").is_file() and (git_folders(folder)[0] / "commondir").exists()
    return False
