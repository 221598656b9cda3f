"""What the screens say. All of it is `Text`, which holds no markup, so nothing that an agent wrote can control them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.text import Text

from acp_broker.contract.run import FINAL_STATUSES, Question, Run, Status
from acp_broker.interfaces.cli.describe import activity, outcome_lines
from acp_broker.interfaces.top.rows import Group, Row
from acp_broker.support.text import one_line, printable, spell_duration

_LINE_CHARS = 300
_BY_URGENCY: tuple[Status, ...] = ("waiting", "running", "queued", *reversed(FINAL_STATUSES))
_STATUS_STYLES = {
    "queued": "dim",
    "running": "cyan",
    "waiting": "bold yellow",
    "completed": "green",
    "cancelled": "dim",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text).replace("\r", "").expandtabs(4), style)


def line(text: str, style: str = "") -> Text:
    return plain(one_line(text, _LINE_CHARS), style)


def cells(row: Row) -> dict[str, Text]:
    if isinstance(subject := row.subject, Group):
        return {
            "STATUS": _status(min((run.status for run in subject.current), key=_BY_URGENCY.index)),
            "GOAL": line(f"{'▸' if subject.is_folded else '▾'} {subject.title}", "bold"),
            "NOW": tally(subject.current),
            "COST": _cost(subject.runs),
        }
    task = f"{subject.plan_task}: " if subject.plan_task else ""
    return {
        "ID": line(subject.id, "dim"),
        "STATUS": _status(subject.status),
        "AGENT": line(subject.agent),
        "GOAL": Text.assemble((row.branch, "dim"), line(task + subject.goal)),
        "NOW": _now(subject),
        "LEFT": line(spell_duration(round(subject.activity.seconds_left)) if subject.activity else ""),
        "COST": _cost([subject]),
    }


def tally(runs: Iterable[Run], *, has_more_queued: bool = False) -> Text:
    counts = Counter(run.status for run in runs)
    return Text(" · ").join(
        Text(f"{counts[status]}{'+' * (has_more_queued and status == 'queued')} {status}", _style_of(status))
        for status in _BY_URGENCY
        if counts[status]
    )


def details(subject: Run | Group) -> Text:
    if isinstance(subject, Group):
        return Text("\n").join([line(subject.id, "bold"), tally(subject.current)])
    lines = [heading(subject), line(outcome_lines(subject)[0], "dim")]
    if subject.error:
        lines += [line(subject.error.message, _style_of(subject.status)), line(f"hint: {subject.error.hint}")]
    elif subject.is_final:
        lines.append(line(subject.summary or ""))
    else:
        lines.append(line(activity(subject), _style_of(subject.status)))
        lines += [line(f"steer ({steer.delivery}): {steer.text}") for steer in subject.steers[-1:]]
    return Text("\n").join(lines)


def heading(run: Run) -> Text:
    return line(f"{run.agent}{f' ({run.model})' if run.model else ''}: {run.goal}", "bold")


def question_text(question: Question) -> Text:
    detail = question.detail or ""
    styles = _DIFF_STYLES if detail.startswith("--- ") else {}
    lines = [plain(each, styles.get(each[:1], "")) for each in detail.rstrip("\n").split("\n")]
    return Text("\n").join([plain(question.text, "bold yellow"), *([Text(), *lines] if detail else [])])


def _now(run: Run) -> Text:
    if run.question:
        return line(run.question.text, "yellow")
    if run.is_unmerged or run.workspace.undone:
        return line(f"unmerged: {run.workspace.branch}" if run.is_unmerged else "undone", "yellow")
    if run.activity:
        return line(run.activity.tool or "thinking")
    return line(run.error.message if run.error else run.summary or "", "dim")


def _cost(runs: Sequence[Run]) -> Text:
    """A plus marks a sum of which some part is not known."""
    costs = [run.tree_usage.cost_usd if run.tree_usage else None for run in runs]
    known = [cost for cost in costs if cost is not None]
    if known:
        return Text(f"${sum(known):.2f}{'+' * (len(known) < len(costs))}")
    return Text()


def _status(status: Status) -> Text:
    return Text(status, _style_of(status))


def _style_of(status: Status) -> str:
    return _STATUS_STYLES.get(status, "red")
