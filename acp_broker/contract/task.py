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
ShellText = Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00]*$"), AfterValidator(_not_blank)]
SteerText = Annotated[str, Field(max_length=MAX_STEER_CHARS), AfterValidator(_not_blank)]


class TaskSettings(Input):
    """The task fields that a config can set for every task, or for one profile."""

    context: str | None = Field(default=None, max_length=MAX_TEXT_CHARS, description="Background text for the agent.")
    timeout: Duration = Field(default=1800, description="Deadline, counted from the start of the run.")
    idle_timeout: Duration = Field(default=300, description="Longest silence while no tool call is open.")
    access: Access = Field(default="edit", description="What the agent may do unasked.")
    allow_commands: list[Annotated[str, Field(max_length=4096)]] = Field(
        default=[], max_length=1000, description="Commands that may run outside the sandbox, as patterns: 'git push *'."
    )
    allow_paths: list[PathText] = Field(default=[], max_length=100, description="Further files and folders to read.")
    allow_hosts: list[Name] = Field(
        default=[], max_length=200, description="Hosts to reach: docs.example.com, *.example.com, localhost:5432 or *."
    )
    protect: list[PathText] = Field(default=[], max_length=200, description="Globs of what it may not change.")
    hide: list[PathText] = Field(default=[], max_length=200, description="Globs of what it may not read or change.")
    files: list[PathText] = Field(default=[], max_length=100, description="Text files or images to attach.")
    model: Name | None = Field(default=None, description="One of the models that the agent offers.")
    effort: Name | None = Field(default=None, description="One of the reasoning efforts that the agent offers.")
    mcp_servers: list[Name] = Field(default=[], description="Servers from the config that the agent gets.")
    max_tool_calls: int | None = Field(default=None, ge=0, description="Budget of tool calls.")
    max_cost_usd: float | None = Field(default=None, gt=0, allow_inf_nan=False, description="Budget in dollars.")
    retries: int = Field(default=0, ge=0, le=100, description="Fresh attempts after a crash or a stall.")
    fallback: list[Name] = Field(
        default=[], max_length=20, description="Agents to try in turn after an auth, quota or launch failure."
    )
    ask: bool | None = Field(
        default=None, description="Put what access does not cover to the parent. By default, where a person can answer."
    )
    workspace: Literal["auto", "in_place", "worktree"] = Field(default="auto", description="Where the agent works.")
    setup: ShellText | None = Field(default=None, description="A command that runs first in a new worktree.")
    role: Literal["leaf", "orchestrator"] = Field(default="leaf", description="An orchestrator can delegate in turn.")
    verify: ShellText | None = Field(default=None, description="A command that must exit 0 in the workspace.")
    reviewer: Name | None = Field(default=None, description="An agent that judges the work against the goal.")
    output_schema: dict[str, Any] | None = Field(default=None, description="JSON Schema for the run's output.")
    max_rounds: int = Field(default=3, ge=1, le=100, description="Attempts in all at passing the checks.")
    label: Name | None = Field(default=None, description="Free text to group and filter runs by.")
    max_summary_chars: int = Field(default=4000, ge=1, le=1_000_000, description="Cap on the summary.")


class Task(TaskSettings):
    """What to achieve, and within which bounds. Fields left out come from the profile and the config's defaults."""

    goal: Goal = Field(description="What to achieve. The agent sees nothing else of its parent.")
    agent: Name | None = Field(default=None, description="A built-in adapter, or a profile from the config.")
    cwd: PathText | None = Field(default=None, description="The workspace. By default the caller's folder.")
    base: Name | None = Field(default=None, description="A git ref to start from, in a worktree.")
    key: Name | None = Field(default=None, description="The same key returns the same run.")


def as_task(goal: str | Task, **fields: Any) -> Task:
    if not isinstance(goal, Task):
        return parse(Task, {"goal": goal, **fields})
    return parse(Task, {**goal.model_dump(exclude_unset=True), **fields}) if fields else goal
