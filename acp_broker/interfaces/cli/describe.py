"""Runs and events in words."""

import shlex
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from acp_broker.contract.events import Event
from acp_broker.contract.run import Change, Denial, Run, Usage
from acp_broker.support.text import one_line, some, spell_duration

if TYPE_CHECKING:
    from acp_broker.contract.plan import PlanRun

_LINE_CHARS = 300
_CHANGES_SHOWN = 20


def progress_line(run_id: str, event: Event) -> str | None:
    text = one_line(event.text, _LINE_CHARS)
    if event.type == "status":
        # The final status comes with the result.
        return f"[{run_id}] {text}" if text.startswith("running") else None
    how = f" (acp-broker answer {run_id} REPLY)" if event.type == "question" else ""
    return f"[{run_id}] {event.type}: {text}{how}"


def outcome_lines(run: Run) -> list[str]:
    facts = [run.duration and spell_duration(run.duration), _count(sum(run.tool_calls.values()), "tool call")]
    facts += _usage(run.tree_usage)
    lines = [f"[{run.id}] {run.status}" + "".join(f" · {fact}" for fact in facts if fact)]
    if run.error:
        lines += [f"  {run.error.kind}: {run.error.message}".replace("\n", "\n    "), f"  hint: {run.error.hint}"]
    lines += [f"  gave up on {attempt.agent}: {attempt.error.message}" for attempt in run.attempts]
    changes = run.changes or []
    lines += map(_change, changes[:_CHANGES_SHOWN])
    if more := len(changes[_CHANGES_SHOWN:]) + run.omitted.get("changes", 0):
        lines.append(f"  and {_count(more, 'more change')}")
    lines += [f"  check {check.name}: {check.verdict}" for check in run.checks]
    lines += [f"  {line}" for line in _whereabouts(run)]
    lines += [f"  steer ({steer.delivery}): {one_line(steer.text, 100)}" for steer in run.steers]
    return lines + [f"  denied: {denial.title} ({_remedy(denial)})" for denial in run.denied]


def status_lines(run: Run) -> list[str]:
    heading, *details = outcome_lines(run)
    lines = [heading, f"  goal: {one_line(run.goal, _LINE_CHARS)}"]
    lines.append(f"  agent: {run.agent}{f' ({run.model})' if run.model else ''} in {run.workspace.path}")
    if run.activity:
        lines.append(f"  now: {activity(run)}")
    if question := run.question:
        lines += [
            f"  question {question.id}: {question.text}",
            *(f"    {line}" for line in (question.detail or "").splitlines()),
        ]
        lines.append(f"  answer with: acp-broker answer {run.id} {'|'.join(question.choices) or 'REPLY'}")
    return [*lines, *details, *(["", run.summary] if run.summary else [])]


def activity(run: Run) -> str:
    if (now := run.activity) is None:
        return run.status
    if run.question:
        return f"waiting for an answer: {one_line(run.question.text, 100)}"
    plan = f"step {min(now.plan.done + 1, now.plan.total)} of {now.plan.total}" if now.plan else None
    return " · ".join(filter(None, (now.tool or "thinking", plan, f"{spell_duration(round(now.seconds_left))} left")))


def run_table(runs: Sequence[Run]) -> list[str]:
    now = time.time()
    rows = [
        (
            run.id,
            status_of(run),
            run.agent,
            f"{spell_duration(max(round(now - run.created_at), 0))} ago",
            spell_duration(run.duration) if run.duration else "",
            one_line(run.goal, 60),
        )
        for run in runs
    ]
    return table([("ID", "STATUS", "AGENT", "CREATED", "TOOK", "GOAL"), *rows])


def plan_progress_line(run: Run) -> str:
    why = run.error.message if run.error else run.question and f"{run.question.text} (acp-broker answer {run.id} REPLY)"
    return f"[{run.id}] {run.plan_task}: {run.status}" + (f": {one_line(str(why), _LINE_CHARS)}" if why else "")


def plan_lines(plan: "PlanRun") -> list[str]:
    lines = [f"Plan {plan.id}"]
    for name, run in plan.runs.items():
        heading, *details = outcome_lines(run)
        lines += ["", f"{name} {heading}", *details, *(f"  {line}" for line in (run.summary or "").splitlines())]
    return lines


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _whereabouts(run: Run) -> Iterator[str]:
    place = run.workspace
    if place.conflicts:
        yield f"conflicts: {some(place.conflicts)}"
    if place.undone:
        yield f"undone. `acp-broker apply {run.id}` brings its changes back"
    elif run.is_unmerged:
        yield f"not merged: on the branch {place.branch}. `acp-broker apply {run.id}` merges it"
    elif place.merged and run.is_final:
        yield f"merged into {place.target or 'the checkout'}"
    if place.commit:
        is_apart = place.branch and not place.branch.startswith("acp-broker/")
        yield f"committed as {place.commit[:10]}" + (f" on the branch {place.branch}" if is_apart else "")
    if place.left_behind:
        yield f"ignored by git, and so not merged: {one_line(some(place.left_behind), _LINE_CHARS)}"
    if place.unmerged_children:
        yield f"children whose work was not merged: {some(place.unmerged_children)}"
    if place.switched:
        yield f"HEAD moved while it ran ({one_line(place.switched, _LINE_CHARS)}), so `changes` includes that switch"


def status_of(run: Run) -> str:
    return (
        f"{run.status}, unmerged"
        if run.is_unmerged
        else f"{run.status}, undone"
        if run.workspace.undone
        else run.status
    )


def _change(change: Change) -> str:
    counts = "" if change.added is None else f" (+{change.added} -{change.removed})"
    return f"  {change.kind}: {one_line(change.path, _LINE_CHARS)}{counts}"


def _remedy(denial: Denial) -> str:
    mends = {"command": denial.allow_commands, "host": denial.allow_hosts, "path": denial.allow_paths}
    flags = [f"--allow-{name} {shlex.quote(value)}" for name, values in mends.items() for value in values]
    if not flags and denial.access:
        flags = [f"--access {denial.access}"]
    return f"allow it with {' '.join(flags)}" if flags else denial.reason


def _usage(usage: Usage | None) -> list[str]:
    if usage is None:
        return []
    return [_count(usage.total_tokens or 0, "token"), "" if usage.cost_usd is None else f"${usage.cost_usd:.2f}"]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if number else ""
