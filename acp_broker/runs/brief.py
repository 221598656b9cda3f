"""The words that the broker says to an agent. Each text opens with ours, so none is taken for a slash command."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from acp_broker.agents.attachments import Attachment
from acp_broker.agents.needs import Needs
from acp_broker.agents.recipe import Started
from acp_broker.contract.task import Task
from acp_broker.support.text import clip, spell_duration

_INSTRUCTION_CHARS = 100_000
_ACCESS = {
    "read": "You may read and search the workspace. Change nothing.",
    "edit": "You may read and edit files in the workspace, but not its .git folder or any agent's settings.",
    "full": "You have full access.",
}


def opening(task: Task, attachments: Iterable[Attachment], started: Started) -> str:
    needs, setup = started.needs, started.setup
    rules = [f"Your workspace is {needs.workspace}", _ACCESS[task.access]]
    if started.is_sandboxed:
        rules.append("You run in a sandbox. Any command may run, and what you may not change is read-only.")
    elif task.access != "full":
        if task.allow_commands:
            rules.append("These commands are allowed: " + ", ".join(f"`{each}`" for each in task.allow_commands))
        rules.append("Anything else may be refused. Do not work around a refusal; do what you can, and report it.")
    if task.max_tool_calls is not None:
        rules.append(f"You may make at most {task.max_tool_calls} tool calls.")
    rules += setup.brief
    rules.append(f"You have {spell_duration(task.timeout)}.")
    rules.append(
        "Your parent sees only your last message. End with one that stands alone: what you did or found, what you "
        f"checked, and what is left. Keep it under {task.max_summary_chars:,} characters."
    )
    return join(
        "You are working on a goal that a parent has delegated to you.",
        section("Goal", task.goal),
        section("Context", task.context),
        *(
            section(f"Attached file {file.name}", file.content or "(empty)")
            for file in attachments
            if not file.image_type
        ),
        *_project_instructions(needs, setup.instructions),
        section("Rules", bullets(rules)),
    )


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


def wrap_up(what: str) -> str:
    return f"You have used nine tenths of your {what}. Start nothing new: wrap up, and give your final answer now."


def refusals(titles: Iterable[str]) -> str:
    return join(
        "This was refused, and will be refused again:",
        bullets(titles),
        "Carry on with the goal without it. If you cannot, give your final answer and say what you needed.",
    )


def join(*paragraphs: str | None) -> str:
    return "\n\n".join(filter(None, paragraphs))


def section(title: str, body: str | None) -> str:
    return f"# {title}\n\n{body}" if body else ""


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _project_instructions(needs: Needs, names: Sequence[str]) -> Iterable[str]:
    for folder in needs.folders if names else ():
        # A link could lead anywhere, and the agent may not read outside the project.
        files = (folder / name for name in names)
        if file := next((each for each in files if each.is_file() and _is_inside(each, needs.root)), None):
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                text = clip(opened.read(10 * _INSTRUCTION_CHARS), _INSTRUCTION_CHARS)
            yield section(f"Project instructions from {file.relative_to(needs.root)}", text)


def _is_inside(file: Path, root: Path) -> bool:
    return file.resolve().is_relative_to(root)
