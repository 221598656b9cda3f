"""What changed in a workspace while a run lasted. Everything here blocks."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acp_broker.runs.workspace.checkout import checkout_candidates, is_checkout, record_checkout
from acp_broker.runs.workspace.files import Candidate, Unmeasurable, changed
from acp_broker.runs.workspace.places import prefix_in
from acp_broker.runs.workspace.scan import record_scan, scan_candidates
from acp_broker.runs.workspace.shadow import head_of

_MANIFEST = "baseline-2.json"
"""With the version of the format. A baseline of another, which a killed broker left, counts as none."""


class Baseline(NamedTuple):
    """The state of a workspace at one moment. All of it is in `scratch`."""

    scratch: Path
    root: Path | None  # None if the workspace could not be recorded
    prefix: str = ""  # from the root to the workspace: "" or "some/folder/"
    in_git: bool = False
    head: str | None = None
    started_ns: int = 0

    def differences(self) -> list[Candidate] | None:
        """The files that differ now, with their paths from the root, or None if that cannot be known."""
        try:
            return changed(self._candidates())
        except Unmeasurable:
            return None

    def _candidates(self) -> Iterator[Candidate]:
        if self.root is None:
            raise Unmeasurable("the workspace was not recorded")
        if self.in_git:
            candidates = checkout_candidates(self.root, self.prefix, self.scratch)
        else:
            candidates = scan_candidates(self.root, self.scratch)
        own_files = os.path.relpath(self.scratch, self.root) + "/"  # the workspace may hold the scratch folder
        return (found for found in candidates if not found.path.startswith(own_files))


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
    cwd, scratch, now = cwd.resolve(), scratch.resolve(), time.time_ns()
    if root := checkout_root(cwd):
        prefix = prefix_in(root, cwd)
        with suppress(Unmeasurable):
            record_checkout(root, prefix, scratch)
            return _publish(Baseline(scratch, root, prefix, True, head_of(root), now))
    with suppress(Unmeasurable):
        record_scan(cwd, scratch)
        return _publish(Baseline(scratch, cwd, started_ns=now))
    return Baseline(scratch, None)


def load_baseline(scratch: Path) -> Baseline | None:
    """The baseline that any process completed in `scratch`."""
    try:
        root, *rest = json.loads((scratch / _MANIFEST).read_bytes())
    except (FileNotFoundError, json.JSONDecodeError):  # its process was killed before or while it wrote this
        return None
    return Baseline(scratch.resolve(), Path(root), *rest)


def _publish(baseline: Baseline) -> Baseline:
    (baseline.scratch / _MANIFEST).write_text(json.dumps([str(baseline.root), *baseline[2:]]))
    return baseline
