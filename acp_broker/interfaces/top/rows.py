"""Arranging runs as the rows of a tree."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from acp_broker.contract.run import Run


class Group(NamedTuple):
    """Top-level runs that share a label."""

    label: str
    runs: Sequence[Run]
    is_folded: bool

    @property
    def id(self) -> str:
        return f"label:{self.label}"


class Row(NamedTuple):
    subject: Run | Group
    branch: str = ""


def arrange(runs: Mapping[str, Run], folded: Collection[str] = ()) -> list[Row]:
    """Live trees come first, the newest on top. Within a tree, runs are in the order in which they came."""
    children: dict[str, list[Run]] = defaultdict(list)
    tops: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs.values(), key=lambda run: (run.created_at, run.id)):
        if run.parent and run.parent in runs:
            children[run.parent].append(run)
        else:
            tops[f"label:{run.label}" if run.label else run.id].append(run)

    def below(siblings: Sequence[Run], indent: str = "") -> Iterator[Row]:
        for run in siblings:
            is_last = run is siblings[-1]
            yield Row(run, indent + ("└ " if is_last else "├ "))
            yield from below(children[run.id], indent + ("  " if is_last else "│ "))

    rows = []
    for members in sorted(tops.values(), key=lambda runs: (all(run.is_final for run in runs), -runs[0].created_at)):
        first = members[0]
        if first.label and len(members) > 1:
            group = Group(first.label, members, first.label in folded)
            rows += [Row(group), *([] if group.is_folded else below(members))]
        else:
            rows += [Row(first), *below(children[first.id])]
    return rows
