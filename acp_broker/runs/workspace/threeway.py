"""Deciding what one side's changes make of the other side's files. It works on bytes, so no filter of git's is used."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from acp_broker.runs.workspace.files import Candidate, Folder, Stamp, Version, has_same_content, is_same
from acp_broker.runs.workspace.git import NO_USER_CONFIG, run_git

_LIKENESS = 0.5  # from which git, too, takes two files for one that was moved
_MAX_PAIRS = 100_000
_MOST_CONFLICTS = 127


class Outcome(NamedTuple):
    results: dict[str, Version | None]
    """What to write or delete."""
    conflicts: dict[str, Candidate]
    """By the path in the target, each with the change that does not fit there."""
    stamps: dict[str, Stamp | None]
    """Taken before the files were read."""


def decide(root: Path, changes: Sequence[Candidate], new_files: Callable[[], Iterable[str]]) -> Outcome:
    """`new_files` lists what the target has got since both sides parted, where a moved file is looked for."""
    folder, by_path = Folder(root), {change.path: change for change in changes}
    if barred := {path: change for path, change in by_path.items() if ".git" in path.casefold().split("/")}:
        return Outcome({}, barred, {})
    stamps = _stamps(folder, by_path)
    ours = {path: stamp and folder.version(path) for path, stamp in stamps.items()}
    results: dict[str, Version | None] = {}
    conflicts: dict[str, Candidate] = {}
    for path, change in by_path.items():
        _, base, theirs = change
        mine = ours[path]
        if is_same(mine, base) or is_same(mine, theirs):
            results[path] = theirs
        elif base and mine and theirs and (merged := merge_versions(base, mine, theirs)):
            results[path] = merged
        else:
            conflicts[path] = change

    # They have moved a file that we have edited.
    moved = {path: base for path, (_, base, theirs) in conflicts.items() if base and ours[path] and not theirs}
    added = {path: theirs for path, base, theirs in changes if theirs and not base and not ours[path]}
    for source, target in find_moves(moved, added).items():
        if (mine := ours[source]) and (merged := merge_versions(moved[source], mine, added[target])):
            results |= {source: None, target: merged}
            del conflicts[source]

    # We have moved a file that they have edited.
    if moved := {path: base for path, (_, base, theirs) in conflicts.items() if base and theirs and not ours[path]}:
        others = {path: folder.stamp(path) for path in new_files() if path not in by_path}
        added = {path: version for path in others if (version := folder.version(path))}
        for source, target in find_moves(moved, added).items():
            if (theirs := by_path[source].after) and (merged := merge_versions(moved[source], added[target], theirs)):
                results[target], ours[target], stamps[target] = merged, added[target], others[target]
                del conflicts[source]

    results = {path: result for path, result in results.items() if not is_same(result, ours[path])}
    deletes = {path for path, result in results.items() if result is None}
    for path, result in list(results.items()):
        if result and not (result.is_known and (stamps[path] or not _is_obstructed(root, folder, path, deletes))):
            conflicts[path] = by_path[path]
            del results[path]
    return Outcome(results, conflicts, stamps)


def merge_versions(base: Version, ours: Version, theirs: Version) -> Version | None:
    """One file that both sides have, or None if they conflict."""
    if base.is_link or ours.is_link or theirs.is_link:
        return theirs if is_same(ours, base) else ours if is_same(theirs, base) or is_same(theirs, ours) else None
    if base.mode is None or ours.mode is None or theirs.mode is None:
        return None
    mode = base.mode ^ ((base.mode ^ ours.mode) | (base.mode ^ theirs.mode))
    if has_same_content(theirs, base) or has_same_content(theirs, ours):
        return ours._replace(mode=mode)
    if has_same_content(ours, base):
        return theirs._replace(mode=mode)
    text, is_clean = merge_text(base, ours, theirs)
    return Version(mode, text) if is_clean else None


def merge_text(base: Version, ours: Version, theirs: Version) -> tuple[bytes | None, bool]:
    """The text, with markers round its conflicts, and whether it has none. No text comes of what is not text."""
    sides = {"yours": ours, "before": base, "checkout": theirs}
    if any(side.content is None or side.is_link or b"\0" in side.content for side in sides.values()):
        return None, False
    with TemporaryDirectory(prefix="acp-broker-") as temporary:
        for name, side in sides.items():
            Path(temporary, name).write_bytes(side.content or b"")

        def merged(*options: str) -> bytes:
            arguments = ["merge-file", "--stdout", *options, *sides]
            return run_git(arguments, Path(temporary), NO_USER_CONFIG, ok=range(_MOST_CONFLICTS + 1))

        text = merged()
        # A file may hold such a line of its own.
        return text, b"<<<<<<< yours" not in text or text == merged("--ours")


def find_moves(gone: Mapping[str, Version], new: Mapping[str, Version]) -> dict[str, str]:
    """Where files went, by their content. One that fits two places equally well went to neither."""
    if not gone or len(gone) * len(new) > _MAX_PAIRS:
        return {}
    lines = {path: _lines(version) for path, version in new.items()}
    found = {}
    for source, version in gone.items():
        own = _lines(version)
        scores = {path: _likeness(own, other) for path, other in lines.items()}
        best = max(scores.values(), default=0)
        if best >= _LIKENESS and len(targets := [path for path in scores if scores[path] == best]) == 1:
            found[source] = targets[0]
    taken = Counter(found.values())
    return {source: target for source, target in found.items() if taken[target] == 1}


def _lines(version: Version) -> Counter[bytes]:
    return Counter((version.content or b"").splitlines(keepends=True))


def _likeness(one: Counter[bytes], other: Counter[bytes]) -> float:
    """All empty files are alike, so one is no sign of another's move."""

    def size(lines: Counter[bytes]) -> int:
        return sum(len(line) * count for line, count in lines.items())

    return size(one & other) / max(size(one), size(other), 1)


def _stamps(folder: Folder, changes: Mapping[str, Candidate]) -> dict[str, Stamp | None]:
    stamps = {path: folder.stamp(path) for path in changes}
    # Where case is ignored, a file that is renamed from "a" to "A" seems to be there under its new name too.
    leaving = {(path.casefold(), stamps[path]) for path, change in changes.items() if not change.after}
    return {
        path: None if not changes[path].before and (path.casefold(), stamp) in leaving else stamp
        for path, stamp in stamps.items()
    }


def _is_obstructed(root: Path, folder: Folder, path: str, deletes: set[str]) -> bool:
    """Whether something that the merge does not delete keeps a new file from being written."""
    for parent in map(str, reversed(Path(path).parents[:-1])):
        if not folder.has_folder(parent):
            return parent not in deletes and os.path.lexists(root / parent)
    if not folder.has_folder(path):
        return os.path.lexists(root / path) and not folder.stamp(path)  # a socket, say
    inside = (str(found.relative_to(root)) for found in (root / path).rglob("*"))
    return any(name not in deletes and not folder.has_folder(name) for name in inside)
