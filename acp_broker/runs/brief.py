"""The words that the broker says to an agent. Each text opens with ours, so none is taken for a slash command."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from acp_broker.access.decision import OUTSIDE_MARK
from acp_broker.access.hosts import ANY_HOST
from acp_broker.access.rights import Rights
from acp_broker.agents.needs import Needs
from acp_broker.agents.recipe import Started
from acp_broker.contract.run import Check, Denial, Run
from acp_broker.contract.task import Task
from acp_broker.runs.order import Earlier, Order
from acp_broker.support.text import clip, one_line, some, spell_duration

_INSTRUCTION_CHARS = 100_000
_ACCESS = {
    "read": "You may read and search the workspace. Change nothing.",
    "edit": "You may read and edit files in the workspace, but not its .git folder or any agent's settings.",
    "full": "You have full access.",
}
_ORCHESTRATOR = (
    "You can delegate with the tools of the acp-broker server. If you end your turn while children run, you are "
    "prompted with their results, so never poll or sleep."
)


def opening(order: Order, started: Started, lacking: Sequence[str], background: str, seconds: float) -> str:
    task, needs, setup = order.task, started.needs, started.setup
    rules = [f"Your workspace is {needs.workspace}", _ACCESS[task.access]]
    if needs.workspace != order.workspace:
        rules.append(f"It is your own copy of {order.workspace}. Where a path there is named, use the copy's.")
    if lacking:
        rules.append(f"The copy was made without {some(lacking)}. You can read that in the original.")
    rules += _limits(task, started)
    if task.max_tool_calls is not None:
        rules.append(f"You may make at most {task.max_tool_calls} tool calls.")
    if task.verify:
        rules.append(f"When you are done, `{task.verify}` must succeed.")
    if task.role == "orchestrator":
        rules.append(_ORCHESTRATOR)
    rules += setup.brief
    rules.append(f"You have {spell_duration(seconds)}.")
    if task.output_schema is None:
        rules.append(
            "Your parent sees only your last message. End with one that stands alone: what you did or found, what "
            f"you checked, and what is left. Keep it under {task.max_summary_chars:,} characters."
        )
    else:
        rules.append(
            f"Your last message must be one JSON value that fits this schema: {json.dumps(task.output_schema)}"
        )
    return join(
        "You are working on a goal that a parent has delegated to you.",
        section("Goal", task.goal),
        section("Context", task.context),
        background,
        *(
            section(f"Attached file {file.name}", file.content or "(empty)")
            for file in order.attachments
            if not file.image_type
        ),
        *_project_instructions(needs, setup.instructions, started.fit.rights),
        section("Rules", bullets(rules)),
        order.earlier and _continuation(order.earlier, remembers=needs.earlier_session is not None),
    )


def _limits(task: Task, started: Started) -> Iterator[str]:
    """What the agent has and has not."""
    fit, commands = started.fit, _quoted(task.allow_commands)
    if task.access == "full" or (fit.enclosure == "disk" and fit.commands is None):
        if fit.enclosure:
            yield "You run in a sandbox. Any command may run, and what you may not change is read-only."
    elif fit.commands in ("sandbox", "own_sandbox"):
        yield (
            "Any command may run. It runs in a sandbox that has the project, the system, the user's toolchains and a "
            "temp folder, and no other file or secret of the user's. What you write outside the workspace is not kept."
        )
        may_commit = fit.commands == "sandbox" and fit.rights.own_git
        yield "You may commit with git." if may_commit else "git can read, but not stage, commit or stash."
        network = f"of the network only {_quoted(task.allow_hosts)}" if task.allow_hosts else "no network"
        if ANY_HOST not in task.allow_hosts:
            yield f"Commands have a loopback of their own, and {network}."
        if commands:
            yield f"These run outside the sandbox, if the call holds no other command: {commands}"
        if task.ask and fit.commands == "sandbox":
            yield f"To ask to run a command outside the sandbox, make its first line `{OUTSIDE_MARK}`."
    else:
        edits = ", and plain mkdir, mv, cp, rm, touch and chmod in the workspace" if task.access == "edit" else ""
        yield f"You may run plain commands that only read, such as ls, grep and git diff{edits}."
        if commands:
            yield f"These commands are allowed: {commands}"
        if task.allow_hosts:
            yield f"Web tools may reach {_quoted(task.allow_hosts)}"
    for what, items in (
        ("also read", task.allow_paths),
        ("not change", task.protect),
        ("not read or change", task.hide),
    ):
        if items:
            yield f"You may {what}: {_quoted(items)}"
    if task.access != "full":
        yield "Anything else may be refused. Do not work around a refusal; do what you can, and report it."


def _quoted(items: Iterable[str]) -> str:
    return ", ".join(f"`{each}`" for each in items)


def denial(refused: Denial) -> str:
    needs = f" Your parent could allow it with {refused.mend}." if refused.mend else ""
    return f"Refused: {refused.title}: {refused.reason}. Carry on without it, and report what you needed.{needs}"


def steers(texts: Sequence[str]) -> str:
    if not texts:
        return ""
    return join("Your parent has added to the goal. Where the two differ, this comes first:", *texts)


def restart(brief: str, tools: Iterable[str], said: str | None, earlier_steers: Sequence[str]) -> str:
    """Some agents forget a whole turn when it is cancelled, so the next one must stand alone."""
    progress = join(bullets(tools), said and f"You last said: {said}")
    return join(
        "Your turn was interrupted. Carry on from where you were; files that you changed are as you left them.",
        brief,
        section("Progress so far", progress),
        steers(earlier_steers),
    )


def objection(name: str, text: str, rounds_left: int) -> str:
    return join(
        f"Your work did not pass the check `{name}`:",
        text,
        f"Mend it, then give your whole final answer again. Tries left: {rounds_left}.",
    )


def conflict(paths: Sequence[str]) -> str:
    return (
        f"Others have changed the project meanwhile, and their changes are now in your workspace. They conflict with "
        f"yours in {some(paths, 50)}. Edit each of these files so that it serves both, and leave no conflict markers. "
        "Your own version alone does not count. A file without markers was deleted on one side, or is not text: it is "
        "as you left it, and theirs is in the original folder."
    )


def without_changes(paths: Sequence[str]) -> str:
    if not paths:
        return ""
    lacking = some(paths, 20)
    return f"Another run is at work in the original folder. Your copy lacks what has changed there since: {lacking}."


def caught_up(failed: Sequence[Check]) -> str:
    details = (f"With them, `verify` failed: {check.detail}" for check in failed)
    return join("Others have changed the project meanwhile, and their changes are now in your workspace.", *details)


def failed_when_combined(report: str) -> str:
    return f"It passed on this work alone, but fails with others' changes, which the workspace now has. {report}"


def review(task: Task, additions: Sequence[str], summary: str | None, diff: str | None) -> str:
    unknown = "They are not known, since the workspace is outside git and too large to scan. Look at the files."
    return join(
        "Judge whether another agent's work meets its goal. The work is in your workspace. Trust the files, not its "
        "account. Approve unless something must be mended, and then list each objection so that it can act on it.",
        section("Its goal", join(task.goal, task.context, steers(additions))),
        section("Its account", summary),
        section("Its changes", unknown if diff is None else diff or "It changed no file."),
    )


def children(news: Sequence[Run], live: Sequence[str]) -> str:
    if not news:
        return ""
    then = f"Still running: {some(live)}. End your turn to wait for them." if live else "None is still running."
    return join("There is news of runs that you delegated.", *map(account, news), then, "Carry on with your goal.")


def account(run: Run) -> str:
    """A run in a few lines, for another agent."""
    lines = [f"Run {run.id} ({run.agent}) is {run.status}. Its goal: {one_line(run.goal, 200)}"]
    if run.error:
        lines.append(f"Why: {run.error.message} {run.error.hint}")
    if run.question:
        lines.append(f"It asks: {run.question.text}")
    if run.changes:
        lines.append(f"It changed: {some([change.path for change in run.changes], 40)}")
    if run.is_unmerged:
        lines.append(f"Those changes are not merged. They are on the branch {run.workspace.branch}.")
    return "\n".join([*lines, *([f"Its last message: {run.summary}"] if run.summary else [])])


def _continuation(earlier: Earlier, *, remembers: bool) -> str:
    if remembers:
        past = f"You worked on this before, and that run ended as {earlier.run.status}. These rules replace its rules."
    else:
        past = f"You are taking over. What was changed is in your workspace.\n{account(earlier.run)}"
    now = f"Now do this, which comes before the goal where they differ:\n\n{earlier.text}" if earlier.text else None
    return section("Carrying on", join(past, steers(earlier.memo.additions), now or "Carry on and finish the goal."))


def wrap_up(what: str) -> str:
    return f"You have used nine tenths of your {what}. Start nothing new: wrap up, and give your final answer now."


def refusals(reasons: Mapping[str, str]) -> str:
    return join(
        "This was refused, and will be refused again:",
        bullets(f"{title}: {reason}" for title, reason in reasons.items()),
        "Carry on with the goal without it. If you cannot, give your final answer and say what you needed.",
    )


def join(*paragraphs: str | None) -> str:
    return "\n\n".join(filter(None, paragraphs))


def section(title: str, body: str | None) -> str:
    return f"# {title}\n\n{body}" if body else ""


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _project_instructions(needs: Needs, names: Sequence[str], rights: Rights) -> Iterable[str]:
    for folder in needs.folders if names else ():
        # A link could lead anywhere, and the agent may not read outside the project.
        files = (folder / name for name in names if not rights.boundary.hides(str(folder / name)))
        if file := next((each for each in files if each.is_file() and _is_inside(each, needs.root)), None):
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                text = clip(opened.read(10 * _INSTRUCTION_CHARS), _INSTRUCTION_CHARS)
            yield section(f"Project instructions from {file.relative_to(needs.root)}", text)


def _is_inside(file: Path, root: Path) -> bool:
    return file.resolve().is_relative_to(root)
