"""The baseline of a git checkout: its index as it was, plus a record of the files that differed from that index.

Together the two describe the whole checkout, so a tree of it is the shadow's index updated with the recorded paths.
Each submodule and nested repository has a baseline of its own.
"""

import json
import os
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_broker.runs.workspace.files import Candidate, Folder, Record, Stamp, Unmeasurable, record_files, with_execution
from acp_broker.runs.workspace.shadow import Shadow, create_shadow

_MANY_STALE = 200  # more than people edit: the checkout was probably copied, and its files only look changed


def is_checkout(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.isfile(folder / ".git/HEAD")


def record_checkout(root: Path, prefix: str, store: Path) -> None:
    started_ns = time.time_ns()
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    shadow = create_shadow(store / "git", root, prefix)
    if prefix and shadow.prefix_is_ignored():
        raise Unmeasurable(f"git ignores {prefix}")
    with ThreadPoolExecutor() as pool:
        untracked, ignored = pool.submit(shadow.untracked), pool.submit(shadow.ignored)
        unwatched = pool.submit(shadow.unwatched)
        filtered = pool.submit(shadow.filtered)
        stale = shadow.stale()
    if len(stale) > _MANY_STALE:
        shadow.refresh()
        stale = shadow.stale()

    submodules, unwatched_files = unwatched.result()
    entries = list(dict.fromkeys([*untracked.result(), *submodules]))
    nested = _record_nested(root, entries, store)
    tracked = {*stale, *unwatched_files}
    others = shadow.expand([entry for entry in entries if entry not in nested])
    gitlinks = [entry[:-1] for entry in submodules]  # git would not report a file that takes the place of one
    record_files(Folder(root), store, started_ns, [*tracked, *others, *filtered.result(), *gitlinks], favoured=tracked)
    (store / "checkout.json").write_text(json.dumps([submodules, nested, ignored.result()]))


def checkout_candidates(root: Path, prefix: str, store: Path) -> Iterator[Candidate]:
    submodules, nested, ignored = json.loads((store / "checkout.json").read_bytes())
    record, folder = Record(store), Folder(root)
    with TemporaryDirectory(dir=store) as temporary:
        # Git needs a work tree to run in, and an empty one is the same as one that is gone.
        shadow = Shadow(store / "git", root if root.is_dir() and not root.is_symlink() else Path(temporary), prefix)
        with ThreadPoolExecutor() as pool:
            untracked = pool.submit(_untracked_now, shadow)
            stale = shadow.stale()

        # Git does not list a repository that took the place of a tracked file.
        replaced = [f"{path}/" for path in stale if folder.has_folder(path) and is_checkout(root / path)]
        measured_apart, ignored_at_start = tuple(nested), set(ignored)
        entries = [
            entry for entry in (*untracked.result(), *submodules, *replaced) if not entry.startswith(measured_apart)
        ]
        # A file that has only stopped being ignored is not new.
        listed = (
            path
            for path in shadow.expand(entries)
            if not (_is_within(path, ignored_at_start) and _is_older(folder.stamp(path), record.started_ns))
        )
        yield from record.candidates(folder, listed)

        clean_at_start = {path: entry for path, entry in stale.items() if path not in record.stamps}
        for path, before in shadow.versions(clean_at_start, store / "large").items():
            after = folder.version(path)
            # The index knows only whether a file is executable.
            if before.mode and after and after.mode and not (before.is_link or after.is_link):
                before = before._replace(mode=with_execution(after.mode, bool(before.mode & stat.S_IXUSR)))
            yield Candidate(path, before, after)

    for entry, name in nested.items():
        for candidate in checkout_candidates(root / entry, "", store / name):
            yield candidate._replace(path=entry + candidate.path)


def _record_nested(root: Path, entries: list[str], store: Path) -> dict[str, str]:
    """Record the entries that are repositories, and return the name of each one's store."""
    nested = {}
    for number, entry in enumerate(entries):
        if entry.endswith("/") and Folder(root).has_folder(entry[:-1]) and is_checkout(root / entry):
            with suppress(Unmeasurable):  # then its files count as untracked ones
                record_checkout(root / entry, "", store / str(number))
                nested[entry] = str(number)
    return nested


def _untracked_now(shadow: Shadow) -> list[str]:
    # Git does not look into a repository that has since been created around the prefix.
    for outer in reversed(Path(shadow.prefix).parents[:-1]):
        if is_checkout(shadow.work_tree / outer) and shadow._replace(prefix=f"{outer}/").untracked() == [f"{outer}/"]:
            return [shadow.prefix]
    return shadow.untracked()


def _is_within(path: str, entries: set[str]) -> bool:
    return path in entries or any(path[: end + 1] in entries for end, char in enumerate(path) if char == "/")


def _is_older(stamp: Stamp | None, moment_ns: int) -> bool:
    return stamp is not None and stamp.ctime_ns < moment_ns
