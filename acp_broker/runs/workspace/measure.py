"""What changed in a workspace while a run lasted. Everything here blocks."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.checkout import checkout_candidates, is_checkout, record_checkout
from acp_broker.runs.workspace.compare import FileChange, compare
from acp_broker.runs.workspace.files import Candidate, Unmeasurable, printable
from acp_broker.runs.workspace.scan import record_scan, scan_candidates

__all__ = ["Baseline", "FileChange", "checkout_root", "load_baseline", "take_baseline"]

_KEPT_BYTES = 16 << 20
_MANIFEST = "baseline.json"


class Baseline(NamedTuple):
    """The state of a workspace at one moment. All of it is in `scratch`."""

    scratch: Path
    root: Path | None  # None if the workspace could not be recorded
    prefix: str = ""  # from the root to the workspace: "" or "some/folder/"
    in_git: bool = False

    def changes(self, patch: Path | None = None) -> list[FileChange] | None:
        """How the workspace differs now, sorted by path, or None if that cannot be known. Also as a `patch`."""
        kept: list[Candidate] = []
        room = _KEPT_BYTES if patch else 0

        def keep(candidate: Candidate) -> Candidate:
            nonlocal room
            room -= sum(len(version.content or b"") for version in candidate[1:] if version)
            if room > 0:
                kept.append(candidate)
            return candidate

        try:
            changes = compare(map(keep, self._candidates()), self.scratch)
        except Unmeasurable:
            return None
        if patch and changes:
            # Looking a second time costs as much as `git status`, so it is only for what does not fit in memory.
            self.write_diff(patch, kept if room > 0 else None)
        return sorted((change._replace(path=printable(change.path)) for change in changes), key=lambda c: c.path)

    def write_diff(self, file: Path, candidates: list[Candidate] | None = None) -> None:
        """Write `changes` as a git patch. It is empty if they cannot be known."""
        from acp_broker.runs.workspace.patch import write_patch

        try:
            write_patch(candidates or self._candidates(), self.scratch, file)
        except Unmeasurable:
            file.write_bytes(b"")

    def _candidates(self) -> Iterator[Candidate]:
        if self.root is None:
            raise Unmeasurable("the workspace was not recorded")
        if self.in_git:
            candidates = checkout_candidates(self.root, self.prefix, self.scratch)
        else:
            candidates = scan_candidates(self.root, self.scratch)
        own_files = os.path.relpath(self.scratch, self.root) + "/"  # the workspace may hold the scratch folder
        others = (found for found in candidates if not found.path.startswith(own_files))
        return (found._replace(path=found.path.removeprefix(self.prefix)) for found in others)


def checkout_root(cwd: Path) -> Path | None:
    """The top of the git work tree that holds `cwd`, with symlinks resolved."""
    cwd = cwd.resolve()
    for folder in (cwd, *cwd.parents):
        if folder.name == ".git":
            break
        if is_checkout(folder):
            return folder
    return None


def take_baseline(cwd: Path, scratch: Path) -> Baseline:
    """Record `cwd` in `scratch`, a folder that is empty or does not exist yet, and that the caller deletes."""
    cwd, scratch = cwd.resolve(), scratch.resolve()
    if root := checkout_root(cwd):
        prefix = "".join(f"{part}/" for part in cwd.relative_to(root).parts)
        with suppress(Unmeasurable):
            record_checkout(root, prefix, scratch)
            return _publish(Baseline(scratch, root, prefix, in_git=True))
    with suppress(Unmeasurable):
        record_scan(cwd, scratch)
        return _publish(Baseline(scratch, cwd))
    return Baseline(scratch, None)


def load_baseline(scratch: Path) -> Baseline | None:
    """The baseline that any process completed in `scratch`."""
    try:
        root, prefix, in_git = json.loads((scratch / _MANIFEST).read_bytes())
    except (FileNotFoundError, json.JSONDecodeError):  # its process was killed before or while it wrote this
        return None
    return Baseline(scratch.resolve(), Path(root), prefix, in_git)


def _publish(baseline: Baseline) -> Baseline:
    (baseline.scratch / _MANIFEST).write_text(json.dumps([str(baseline.root), baseline.prefix, baseline.in_git]))
    return baseline
