"""Arranging runs as the rows of a tree."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from acp_broker.contract.run import Run


class Group(NamedTuple):
    """Top-level runs of one plan, or that share a label."""

    id: str
    title: str
    runs: Sequence[Run]
    is_folded: bool

    @property
    def current(self) -> list[Run]:
        """Without the runs of tasks that a resumed plan has run again."""
        return list({run.plan_task or run.id: run for run in self.runs}.values())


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
            tops[_top_id(run)].append(run)

    def below(siblings: Sequence[Run], indent: str = "") -> Iterator[Row]:
        for run in siblings:
            is_last = run is siblings[-1]
            yield Row(run, indent + ("└ " if is_last else "├ "))
            yield from below(children[run.id], indent + ("  " if is_last else "│ "))

    rows = []
    for members in sorted(tops.values(), key=lambda runs: (all(run.is_final for run in runs), -runs[0].created_at)):
        first = members[0]
        if first.plan or len(members) > 1:
            title = f"plan {first.plan}" if first.plan else str(first.label)
            group = Group(_top_id(first), title, members, _top_id(first) in folded)
            rows += [Row(group), *([] if group.is_folded else below(members))]
        else:
            rows += [Row(first), *below(children[first.id])]
    return rows


def _top_id(run: Run) -> str:
    return f"plan: {run.plan}" if run.plan else f"label: {run.label}" if run.label else run.id
