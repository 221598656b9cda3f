"""A task says what to do."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from acp_broker.contract.model import Duration, Input, Name, PathText, parse

Access = Literal["read", "edit", "full"]
SteerMode = Literal["auto", "queue", "interrupt"]

MAX_TEXT_CHARS = 10_000_000
MAX_STEER_CHARS = 4000


def _not_blank(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("should not be empty")
    return text


Goal = Annotated[str, Field(max_length=MAX_TEXT_CHARS), AfterValidator(_not_blank)]
SteerText = Annotated[str, Field(max_length=MAX_STEER_CHARS), AfterValidator(_not_blank)]


class TaskSettings(Input):
    """The task fields that a config can set for every task, or for one profile."""

    context: str | None = Field(default=None, max_length=MAX_TEXT_CHARS, description="Background text for the agent.")
    timeout: Duration = Field(default=1800, description="Deadline, counted from the start of the run.")
    idle_timeout: Duration = Field(default=300, description="Longest silence while no tool call is open.")
    access: Access = Field(default="edit", description="What the agent may do unasked.")
    allow_commands: list[Annotated[str, Field(max_length=4096)]] = Field(
        default=[], max_length=1000, description="Commands that may run unasked, as patterns: 'pytest *'."
    )
    max_summary_chars: int = Field(default=4000, ge=1, le=1_000_000, description="Cap on the summary.")


class Task(TaskSettings):
    """What to achieve, and within which bounds. Fields left out come from the profile and the config's defaults."""

    goal: Goal = Field(description="What to achieve. The agent sees nothing else of its parent.")
    agent: Name | None = Field(default=None, description="A built-in adapter, or a profile from the config.")
    cwd: PathText | None = Field(default=None, description="The workspace. By default the caller's folder.")


def as_task(goal: str | Task, **fields: Any) -> Task:
    if not isinstance(goal, Task):
        return parse(Task, {"goal": goal, **fields})
    return parse(Task, {**goal.model_dump(exclude_unset=True), **fields}) if fields else goal
