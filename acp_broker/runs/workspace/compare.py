"""From the two versions of each file to its kind of change and its line counts."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from acp_broker.runs.workspace.files import Candidate, Unmeasurable, Version
from acp_broker.runs.workspace.git import NO_USER_CONFIG, run_git

_BINARY_PROBE_BYTES = 8000  # as in git

Kind = Literal["added", "modified", "deleted"]


class FileChange(NamedTuple):
    """The counts are None for a file that is binary or large, or whose earlier content is not known."""

    path: str
    kind: Kind
    added: int | None
    removed: int | None


def compare(candidates: Iterable[Candidate], scratch: Path) -> list[FileChange]:
    changes: list[FileChange] = []
    with TemporaryDirectory(dir=scratch) as temporary:
        pairs = Path(temporary)
        for path, before, after in candidates:
            kind: Kind = "added" if before is None else "deleted" if after is None else "modified"
            old, new = text_of(before), text_of(after)
            if old is None or new is None:
                changes.append(FileChange(path, kind, None, None))
            elif old == new:
                changes.append(FileChange(path, kind, 0, 0))
            elif not old or not new:
                changes.append(FileChange(path, kind, _count_lines(new), _count_lines(old)))
            else:
                for side, text in (("old", old), ("new", new)):
                    (pairs / side).mkdir(exist_ok=True)
                    (pairs / side / str(len(changes))).write_bytes(text)
                changes.append(FileChange(path, kind, None, None))
        for number, added, removed in _diff_pairs(pairs):
            changes[number] = changes[number]._replace(added=added, removed=removed)
    return changes


def text_of(version: Version | None) -> bytes | None:
    if version is None:
        return b""
    return None if version.content is None or b"\0" in version.content[:_BINARY_PROBE_BYTES] else version.content


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + (text[-1:] not in (b"", b"\n"))


def _diff_pairs(pairs: Path) -> list[tuple[int, int, int]]:
    """The number, lines added and lines removed of each pair of files, from one git process."""
    if not (pairs / "old").exists():
        return []
    try:
        output = run_git(["diff", "--no-index", "--numstat", "old", "new"], pairs, NO_USER_CONFIG, ok=(0, 1))
    except Unmeasurable:  # without git, the counts stay unknown
        return []
    rows = (line.split(b"\t") for line in output.splitlines())
    return [(int(name.rpartition(b"/")[2]), int(added), int(removed)) for added, removed, name in rows if added != b"-"]
