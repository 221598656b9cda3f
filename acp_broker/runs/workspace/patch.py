"""From the two versions of each file to a patch in git's format."""

import os
import re
import stat
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_broker.runs.workspace.compare import text_of
from acp_broker.runs.workspace.files import Candidate, Version
from acp_broker.runs.workspace.git import NO_USER_CONFIG, run_git

_NEEDS_QUOTING = re.compile(rb'[^ -~]|["\\]')
_NOT_KEPT = b"Files %s and %s may differ: the earlier content is not known\n"


def write_patch(candidates: Iterable[Candidate], scratch: Path, file: Path) -> None:
    notes: list[bytes] = []
    entries: list[tuple[str, int | None, int | None]] = []
    with TemporaryDirectory(dir=scratch) as temporary:
        pairs = Path(temporary)
        for path, before, after in candidates:
            old, new, old_mode, new_mode = text_of(before), text_of(after), _mode(before), _mode(after)
            if old is None or new is None:
                names = _names(path, before is not None, after is not None)
                is_unknown = before and before.content is None and not before.large
                notes.append((_NOT_KEPT if is_unknown else b"Binary files %s and %s differ\n") % names)
                continue
            if before and after and old_mode == new_mode and before.mode != after.mode:
                old_mode, new_mode = before.mode, after.mode
            steps = [(old_mode, old, new_mode, new)]
            if old_mode and new_mode and stat.S_IFMT(old_mode) != stat.S_IFMT(new_mode):  # no patch changes a type
                steps = [(old_mode, old, None, b""), (None, b"", new_mode, new)]
            for old_mode, old, new_mode, new in steps:
                for side, text in (("old", old), ("new", new)):
                    (pairs / side).mkdir(exist_ok=True)
                    (pairs / side / str(len(entries))).write_bytes(text)
                entries.append((path, old_mode, new_mode))
        hunks = _hunks(pairs) if entries else {}
    with file.open("wb") as patch:
        patch.writelines(sorted(notes))  # first, where `git apply` skips them
        for number, entry in sorted(enumerate(entries), key=lambda numbered: numbered[1][0]):
            patch.write(_entry(*entry, hunks.get(number)))


def stat_of(patch: Path) -> bytes:
    """As `git diff --stat` has it. A file that the patch only names has no counts."""
    with patch.open("rb") as lines:
        notes = list(takewhile(lambda line: not line.startswith(b"diff --git "), lines))
    has_more = patch.stat().st_size > sum(map(len, notes))
    counts = run_git(["apply", "--stat", patch.name], patch.parent, NO_USER_CONFIG) if has_more else b""
    return b"".join(b" " + note for note in notes) + counts


def _hunks(pairs: Path) -> dict[int, bytes]:
    """Those of each pair of files, from one git process."""
    output = run_git(["diff", "--no-index", "--text", "old", "new"], pairs, NO_USER_CONFIG, ok=(0, 1))
    parts = re.split(rb"(?m)^diff --git a/old/(\d+) .*\n", output)[1:]
    return {int(number): text[text.index(b"\n@@ ") + 1 :] for number, text in zip(parts[::2], parts[1::2], strict=True)}


def _entry(path: str, old_mode: int | None, new_mode: int | None, hunks: bytes | None) -> bytes:
    text = b"diff --git %s %s\n" % _names(path, True, True)
    if old_mode and new_mode:
        text += b"old mode %o\nnew mode %o\n" % (old_mode, new_mode) if old_mode != new_mode else b""
    else:
        text += b"%s file mode %o\n" % (b"new" if new_mode else b"deleted", new_mode or old_mode or 0)
    if not hunks:
        return text
    old, new = (name + b"\t" * (b" " in name) for name in _names(path, bool(old_mode), bool(new_mode)))
    return b"%s--- %s\n+++ %s\n%s" % (text, old, new, hunks)


def _mode(version: Version | None) -> int | None:
    if version is None or version.mode is None:
        return None
    return 0o120000 if stat.S_ISLNK(version.mode) else 0o100755 if version.mode & stat.S_IXUSR else 0o100644


def _names(path: str, was_there: bool, is_there: bool) -> tuple[bytes, bytes]:
    return _quote(f"a/{path}" if was_there else "/dev/null"), _quote(f"b/{path}" if is_there else "/dev/null")


def _quote(path: str) -> bytes:
    escaped, count = _NEEDS_QUOTING.subn(lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    return b'"%s"' % escaped if count else escaped
