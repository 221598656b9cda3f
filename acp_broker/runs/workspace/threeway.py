"""Deciding what a branch's changes make of a checkout's files. Only the paths that the branch changed are read."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.files import Folder, Stamp
from acp_broker.runs.workspace.repository import GITLINK, SYMLINK, Entry, Repository

_EMPTY_BLOBS = [hashlib.new(name, b"blob 0\0", usedforsecurity=False).hexdigest() for name in ("sha1", "sha256")]


class Changes(NamedTuple):
    base: dict[str, Entry]
    theirs: dict[str, Entry]
    renamed_from: dict[str, str]


class Outcome(NamedTuple):
    writes: dict[str, Entry]
    deletes: set[str]
    conflicts: set[str]
    stamps: dict[str, Stamp | None]  # taken before the files were read


def branch_changes(checkout: Repository, base: str, tip: str) -> Changes:
    changes = Changes({}, {}, {})
    fields = iter(checkout.fields("diff-tree", "-r", "--raw", "-M", "--ignore-submodules=none", base, tip, "--"))
    for header in fields:
        old_mode, new_mode, old_blob, new_blob, status = header[1:].split()
        source = target = next(fields)
        if status.startswith("R"):
            target = next(fields)
            # All empty files are alike, so one is no sign of another's move.
            if old_blob not in _EMPTY_BLOBS:
                changes.renamed_from[target] = source
        if status != "A":
            changes.base[source] = Entry(old_mode, old_blob)
        if status != "D":
            changes.theirs[target] = Entry(new_mode, new_blob)
    return changes


def decide(checkout: Repository, changes: Changes, scratch: Path) -> Outcome:
    base, theirs, renamed_from = changes
    paths = {*base, *theirs}
    barred = {path for side in (base, theirs) for path, entry in side.items() if _is_barred(path, entry)}
    if barred:
        return Outcome({}, set(), barred, {})
    stamps = _stamps(checkout.folder, changes)
    earlier = base | {target: base[source] for target, source in renamed_from.items() if not stamps[source]}
    ours = _read_ours(checkout.with_index(scratch / "ours"), earlier, [path for path in paths if stamps[path]])
    sparse = _left_out_by_sparse_checkout(checkout, [path for path in base if not stamps[path]])
    ours |= sparse
    merger = _Merger(checkout, scratch)

    results: dict[str, Entry | None] = {}
    for target, source in renamed_from.items():
        if source in ours and target not in ours:  # the user's edits move with the file
            if merged := merger.merge(base[source], ours[source], theirs[target], source):
                results |= {source: None, target: merged}
        elif source not in ours and target in ours:  # perhaps merged before; what is there is never overwritten
            merged = merger.merge(base[source], ours[target], theirs[target], target)
            if merged == ours[target]:
                results |= {source: None, target: ours[target]}
    conflicts = set()
    for path in paths - results.keys():
        if ours.get(path) in (base.get(path), theirs.get(path)):
            results[path] = theirs.get(path)
        elif all(path in side for side in (base, ours, theirs)) and (
            merged := merger.merge(base[path], ours[path], theirs[path], path)
        ):
            results[path] = merged
        else:
            conflicts.add(path)

    writes = {path: entry for path, entry in results.items() if entry and entry != ours.get(path)}
    deletes = {path for path, entry in results.items() if not entry and path in ours}
    conflicts |= deletes & sparse.keys()  # only the index could say that such a file is gone
    conflicts |= {path for path in writes if not stamps[path] and _is_obstructed(checkout.folder, path, deletes)}
    return Outcome(writes, deletes, conflicts, stamps)


class _Merger(NamedTuple):
    checkout: Repository
    scratch: Path

    def merge(self, base: Entry, ours: Entry, theirs: Entry, our_path: str) -> Entry | None:
        """One file that both sides have, or None if they conflict."""
        if ours in (base, theirs):
            return theirs
        if SYMLINK in (base.mode, ours.mode, theirs.mode):
            return None
        mode = theirs.mode if ours.mode == base.mode else ours.mode
        if theirs.blob in (base.blob, ours.blob):
            return Entry(mode, ours.blob)
        if ours.blob == base.blob or self._raw_blob(our_path) == base.blob:  # the base may predate a filter
            return Entry(mode, theirs.blob)
        files = [self.scratch / name for name in ("our-text", "base-text", "their-text")]
        for file, entry in zip(files, (ours, base, theirs), strict=True):
            content = self.checkout.run("cat-file", "blob", entry.blob)
            if b"\0" in content:
                return None
            file.write_bytes(content)
        # A conflict shows in the status alone, so ask for each way of resolving one: they agree if there is none.
        one, other = (
            self.checkout.run("merge-file", "--stdout", side, *map(str, files)) for side in ("--ours", "--theirs")
        )
        return Entry(mode, self.checkout.store(one)) if one == other else None

    def _raw_blob(self, path: str) -> str | None:
        on_disk = (self.checkout.folder / path).is_file()
        return self.checkout.line("hash-object", "--no-filters", "--", path) if on_disk else None


def _is_barred(path: str, entry: Entry) -> bool:
    return entry.mode == GITLINK or not {"", ".", "..", ".git"}.isdisjoint(path.casefold().split("/"))


def _stamps(root: Path, changes: Changes) -> dict[str, Stamp | None]:
    folder = Folder(root)
    stamps = {path: folder.stamp(path) for path in (*changes.base, *changes.theirs)}
    # Where case is ignored, a file that is renamed from "a" to "A" seems to be there under its new name too.
    leaving = {(path.casefold(), stamps[path]) for path in changes.base.keys() - changes.theirs.keys()}
    return {
        path: None if path not in changes.base and (path.casefold(), stamp) in leaving else stamp
        for path, stamp in stamps.items()
    }


def _read_ours(private: Repository, base: dict[str, Entry], present: list[str]) -> dict[str, Entry]:
    # Git consults the earlier entry about line endings, and about modes that the file system cannot hold.
    private.put({path: base[path] for path in present if path in base})
    private.update("--add --remove", (path for path in present if path in base))
    # A file in the way of a new one may be huge or secret, so only a file that could be merged is stored.
    private.update("--add --remove --info-only", (path for path in present if path not in base))
    return private.entries()


def _left_out_by_sparse_checkout(checkout: Repository, missing: Collection[str]) -> dict[str, Entry]:
    if not missing or checkout.line("config", "--type=bool", "--default=false", "core.sparseCheckout") != "true":
        return {}
    skipped = {field[2:] for field in checkout.fields("ls-files", "-t") if field[0] == "S"}.intersection(missing)
    return {path: entry for path, entry in checkout.entries().items() if path in skipped}


def _is_obstructed(root: Path, path: str, deletes: set[str]) -> bool:
    """Whether something that the merge does not delete keeps a new file from being written."""
    folder = Folder(root)
    for parent in map(str, reversed(Path(path).parents[:-1])):
        if not folder.has_folder(parent):
            return parent not in deletes and os.path.lexists(root / parent)
    if not folder.has_folder(path):
        return os.path.lexists(root / path) and not folder.stamp(path)  # a socket, say
    inside = (str(found.relative_to(root)) for found in (root / path).rglob("*"))
    return any(name not in deletes and not folder.has_folder(name) for name in inside)
