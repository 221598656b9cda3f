"""Bringing what has changed in the checkout into a copy, so that it holds what a merge would give. It blocks."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from acp_broker.runs.workspace.files import Candidate, Folder, Version, changed, is_same
from acp_broker.runs.workspace.ignored import ignored_among
from acp_broker.runs.workspace.merging import write_outcome
from acp_broker.runs.workspace.places import wanted_in
from acp_broker.runs.workspace.record import Contents, CopyRecord
from acp_broker.runs.workspace.threeway import Outcome, decide, merge_text
from acp_broker.runs.workspace.tree import Tree, differing

if TYPE_CHECKING:
    from acp_broker.runs.workspace.copies import Copy

_MARKER = re.compile(rb"(?m)^(?:<{7} yours|>{7} checkout)\r?$")
_NOTHING = Version(0, b"")


class CaughtUp(NamedTuple):
    has_moved: bool
    conflicts: list[str]


def as_settled(change: Candidate, record: CopyRecord, contents: Contents) -> Candidate:
    """Until the agent has settled a conflict, its work on that file is what it was before."""
    if change.path not in record.conflicts:
        return change
    theirs, mine, left = map(contents.get, record.conflicts[change.path])
    return change._replace(before=theirs) if _is_settled(change.after, mine, left) else change._replace(after=mine)


def catch_up(copy: "Copy", work: Sequence[Candidate], others: Mapping[str, Version | None] | None = None) -> CaughtUp:
    """`work` is the run's own. A file that conflicts is left for the agent to settle, with markers if it is text.

    `others` are the files that others have changed, where they did not do so in the checkout.
    """
    record, folder = copy.record, Folder(copy.path)
    with copy.contents() as contents:
        unfinished = _close_conflicts(copy, contents)
        before, source = copy.starting_versions(contents), record.source
        if others is None:
            news = _news(copy, source := copy.scan_checkout(source), before, work)
        else:
            news = changed(Candidate(path, before(path), theirs) for path, theirs in others.items())
        news = [each for each in news if each.path not in unfinished]
        conflicts: dict[str, tuple[Version | None, ...]] = {}

        def work_out() -> Outcome:
            outcome = decide(copy.path, news, lambda: [change.path for change in work if not change.before])
            conflicts.clear()
            for path, (_, base, theirs) in outcome.conflicts.items():
                mine = folder.version(path)
                text = mine and theirs and merge_text(base or _NOTHING, mine, theirs)[0]
                left = mine._replace(content=text) if mine and text else mine
                conflicts[path] = theirs, mine, left
                outcome.results.update({path: left} if text else {})
            # Saved before the markers are written, so that no crash can leave them to be merged.
            record.conflicts |= {path: tuple(map(contents.put, sides)) for path, sides in conflicts.items()}
            _save(copy, contents)
            return outcome._replace(conflicts={})

        if news and (changing := write_outcome(copy.path, work_out, [])):
            return CaughtUp(True, changing)
        for path, base, theirs in news:
            record.updated.setdefault(path, contents.put(base))
            if path not in conflicts:
                record.base[path] = contents.put(theirs)
        _save(copy, contents)
    if news:
        copy.renew_dependencies(source)
        record.save(copy.folder)
    return CaughtUp(bool(news), sorted({*conflicts, *unfinished}))


def has_moved(copy: "Copy") -> bool:
    """Whether the checkout's files differ from those that the copy's work is measured against."""
    with copy.contents() as contents:
        return bool(_news(copy, copy.scan_checkout(copy.record.source), copy.starting_versions(contents), ()))


def _news(
    copy: "Copy", source: Tree, before: Callable[[str], Version | None], work: Sequence[Candidate]
) -> list[Candidate]:
    record, checkout = copy.record, Folder(copy.checkout)
    paths = {*differing(record.source, source), *record.behind, *record.updated, *(change.path for change in work)}
    paths -= ignored_among(paths, copy.checkout, copy.checkout) - wanted_in(copy.folder)
    return changed(Candidate(path, before(path), checkout.version(path)) for path in paths)


def _close_conflicts(copy: "Copy", contents: Contents) -> set[str]:
    """Those that the agent has not touched are undone, to be merged afresh. Returns those that it has only begun."""
    record, folder, unfinished = copy.record, Folder(copy.path), set()
    for path, sides in list(record.conflicts.items()):
        now, (_, mine, left) = folder.version(path), map(contents.get, sides)
        if _is_settled(now, mine, left):
            record.base[path] = sides[0]
        elif is_same(now, left) or is_same(now, mine):
            copy.overwrite({} if is_same(now, mine) else {path: mine})
        else:
            unfinished.add(path)
            continue
        del record.conflicts[path]
    return unfinished


def _is_settled(now: Version | None, mine: Version | None, left: Version | None) -> bool:
    """Writing its own version again settles nothing: that would take the other side's change back unseen."""
    return not (is_same(now, left) or is_same(now, mine) or (now and _MARKER.search(now.content or b"")))


def _save(copy: "Copy", contents: Contents) -> None:
    contents.flush()
    copy.record.save(copy.folder)
