"""What a model is told of runs. Some hosts show only the text and some only the structure, so each has it all."""

import json
from collections.abc import Sequence
from typing import Any

from mcp import types

from acp_broker.contract.run import Change, Denial, Run
from acp_broker.support.text import clip, one_line, some, spell_duration

MAX_RUNS = 40
"""In one reply. More would leave no room for their summaries."""
REPLY_BYTES = 24_000
"""Of each form. At 3 bytes a token, both together are well below the 25,000 tokens at which hosts cut a reply."""
_RUN_BYTES = 2900
"""With the next step, less than 1,200 tokens."""
_LISTED_BYTES = 400
_NEXT_STEP_BYTES = 2000
_ERROR_CHARS = 2000
_SHRINK = 0.85

Facts = dict[str, Any]


def size_of(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def reply(text: str, facts: Facts, next_step: str) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=f"{text}\n\nNext: {next_step}".lstrip())],
        structured_content={**facts, "next": next_step},
    )


def failure(cause: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=clip(cause, _ERROR_CHARS))], is_error=True)


def of_runs(runs: Sequence[Run], next_step: str, *, in_brief: bool = False) -> types.CallToolResult:
    share = (REPLY_BYTES - _NEXT_STEP_BYTES) // max(len(runs), 1)
    told = [_within(run, min(share, _LISTED_BYTES if in_brief else _RUN_BYTES), len(runs) > 1) for run in runs]
    if not in_brief and any("summary_truncated" in facts for facts in told):
        next_step += " `read` has the whole of a summary that was cut."
    return reply("\n\n".join(map(_as_text, told)), {"runs": told}, next_step)


def progress_of(run: Run) -> str:
    activity = run.activity
    doing = (
        run.question.text if run.question else activity and (activity.tool or (activity.plan and activity.plan.step))
    )
    return f"{run.id} ({run.agent}) {run.status}" + (f": {one_line(doing, 80)}" if doing else "")


def _within(run: Run, budget: int, is_one_of_many: bool) -> Facts:
    """The details shrink to half of the budget, or to what the summary leaves. Then the summary gets the rest."""
    facts: Facts = {"id": run.id, "agent": one_line(run.agent, 30), "status": run.status}
    wanted = min(size_of(run.summary), budget // 2)
    width = budget
    while size_of(facts | (details := _details(run, width, is_one_of_many))) > budget - wanted and width > 20:
        width = int(width * _SHRINK)
    while details and size_of(facts | details) > budget - wanted:
        details.popitem()
    facts |= {**details, "summary": run.summary}
    if run.summary_truncated or size_of(facts) > budget:
        facts["summary_truncated"] = True
    width = budget
    while run.summary and size_of(facts) > budget and width > 1:
        facts["summary"] = clip(run.summary, width)
        width = int(width * _SHRINK)
    return facts


def _details(run: Run, width: int, is_one_of_many: bool) -> Facts:
    """The most needed first."""
    question, error, activity, place = run.question, run.error, run.activity, run.workspace
    count = max(min(width // 100, 20), 1)
    checks = {check.name: check.verdict for check in run.checks}
    details = {
        "question": question and f"{question.id}: {clip(question.text, width)}",
        "question_detail": question and question.detail and clip(question.detail, width),
        "choices": question and some([one_line(choice, width) for choice in question.choices], max(count, 3)),
        "error": error and f"{clip(error.message, width)} {clip(error.hint, width)}",
        "goal": is_one_of_many and one_line(run.goal, min(width, 80)),
        "unmerged_branch": run.is_unmerged and place.branch,
        "conflicts": _listed(run, "conflicts", place.conflicts, count, width),
        "undone": place.undone,
        "checks": ", ".join(f"{name} {verdict}" for name, verdict in checks.items()),
        "changes": _listed(run, "changes", list(map(_change, run.changes or ())), count, width),
        "denied": _listed(run, "denied", list(map(_denial, run.denied)), min(count, 5), width),
        "ignored_and_not_merged": _listed(run, "left_behind", place.left_behind, min(count, 5), width),
        "unmerged_children": some(place.unmerged_children),
        "head_moved": place.switched and one_line(place.switched, width),
        "undelivered_steers": sum(steer.delivery == "undelivered" for steer in run.steers),
        "now": activity and activity.tool and one_line(activity.tool, min(width, 100)),
        "time_left": activity and spell_duration(activity.seconds_left),
        "cost_usd": (usage := run.tree_usage or run.usage) and usage.cost_usd and round(usage.cost_usd, 4),
    }
    if run.output is None:
        output = {}
    else:
        output = {"output": run.output if size_of(run.output) <= width else "too long to show: read the answer"}
    return {name: value for name, value in details.items() if value} | output


def _listed(run: Run, field: str, items: Sequence[str], count: int, width: int) -> str:
    more = max(len(items) - count, 0) + run.omitted.get(field, 0)
    return ", ".join(one_line(item, min(width, 200)) for item in items[:count]) + (f" and {more} more" if more else "")


def _change(change: Change) -> str:
    lines = "" if change.added is None else f" +{change.added} -{change.removed}"
    return f"{change.path} ({change.kind}{lines})"


def _denial(denial: Denial) -> str:
    return f"{one_line(denial.title, 80)} ({f'needs {denial.mend}' if denial.mend else denial.reason})"


def _as_text(facts: Facts) -> str:
    lines = [f"Run {facts['id']} ({facts['agent']}): {facts['status']}"]
    for name, value in facts.items():
        if name not in ("id", "agent", "status", "summary_truncated") and value is not None:
            lines.append(f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines)
