"""The params and results of the broker's operations, other than `Task` and `Run`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from acp_broker.contract.model import Duration, Input, Name, Wait
from acp_broker.contract.run import Delivery, Result, Run, Status
from acp_broker.contract.task import Goal, ShellText, SteerMode, SteerText, Task, TaskSettings

WaitMode = Literal["all", "any"]
TranscriptPart = Literal["log", "answer"]

DEFAULT_PAGE_BYTES = 1 << 20
DEFAULT_LIST_LENGTH = 50


class NoParams(Input):
    pass


class OneRun(Input):
    id: Name = Field(description="The run's id, or a unique prefix of it.")


class Batch(Input):
    tasks: list[Task]


class SpawnParams(Task):
    detach: bool = Field(default=False, description="Give the run a broker of its own, which outlives this one.")


class ResumeFields(TaskSettings):
    agent: Name | None = Field(default=None, description="Another agent, to hand the work over to.")
    goal: Goal | None = Field(default=None, description="Replaces the earlier goal.")
    key: Name | None = None


class ResumeParams(ResumeFields, OneRun):
    text: Goal | None = Field(default=None, description="What to do now. By default, to carry on.")
    wait: bool = Field(default=True, description="Return the final run, rather than the new one at once.")
    detach: bool = False


class ExtendParams(OneRun):
    duration: Duration


class AnswerParams(OneRun):
    reply: Annotated[str, Field(max_length=100_000)] | dict[str, Any] = Field(
        description="To a permission: allow, allow_for_run or deny. To a question: text, a table of values, or decline."
    )
    question: Name | None = Field(default=None, description="The question's id, so that no later one gets this reply.")


class ApplyParams(OneRun):
    commit: bool = Field(default=False, description="Also commit the run's work, on the branch that is checked out.")
    branch: Name | None = Field(default=None, description="Commit it on this new branch, and change no file.")
    message: ShellText | None = Field(default=None, description="Make it one commit, with this message.")
    verify: bool = Field(default=True, description="Run a `verify` that passed again if the checkout has moved.")

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.commit and self.branch:
            raise ValueError("give either commit or branch")
        if self.message and not (self.commit or self.branch):
            raise ValueError("message needs commit or branch")
        return self


class PruneParams(Input):
    older_than: Wait | None = Field(default=None, description="By default the config's keep_transcripts.")
    discard: list[Name] = Field(default=[], description="Runs whose worktrees go even though they are not merged.")


class WaitParams(Input):
    ids: list[Name] = Field(min_length=1)
    mode: WaitMode = "all"
    timeout: Wait | None = None


class SteerParams(OneRun):
    text: SteerText
    mode: SteerMode = "auto"


class ListParams(Input):
    status: Literal[Status, "live"] | None = None
    label: Name | None = None
    parent: Name | None = None
    limit: int = Field(default=DEFAULT_LIST_LENGTH, ge=1, le=10_000)
    cursor: Name | None = Field(default=None, description="The previous page's `next_cursor`.")


class PageParams(OneRun):
    cursor: int = Field(default=0, ge=0, lt=2**53, description="The previous page's `next_cursor`.")
    limit: int = Field(default=DEFAULT_PAGE_BYTES, ge=1, le=64 << 20, description="The page's size, in bytes.")


class DiffParams(PageParams):
    stat: bool = Field(default=False, description="Only each file's counts of lines.")


class TranscriptParams(PageParams):
    part: TranscriptPart = "log"


class Pruned(Result):
    transcripts: int
    worktrees: list[str]
    unmerged: list[str]
    """Branches that hold work, and so were kept."""


class Runs(Result):
    runs: list[Run]


class RunPage(Runs):
    next_cursor: str | None


class TextPage(Result):
    text: str
    next_cursor: int | None


class Steered(Result):
    delivery: Delivery


class AgentInfo(Result):
    name: str
    description: str
    installed: bool
    available: bool
    """Installed, or the user has the vendor's own CLI, so that its adapter is installed on first use."""
    tested: bool
    """Whether the broker's tests run this agent. An untested one is a launch command and no more."""
    default: bool


class Problem(Result):
    message: str
    mend: str


class Checkup(Result):
    agent: str
    version: str | None = None
    model: str | None = None
    credential: str | None = None
    steering: str | None = None
    access: dict[str, str] = {}
    """What enforces each level, or why it is refused."""
    problems: list[Problem] = []


class Agents(Result):
    agents: list[AgentInfo]
