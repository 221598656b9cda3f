"""A run is one agent working on one task. It has the same shape while it lasts and afterwards."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from acp_broker.support.text import some

LiveStatus = Literal["queued", "running", "waiting"]
FinalStatus = Literal["completed", "incomplete", "blocked", "failed", "timed_out", "cancelled", "interrupted"]
"""Where several fit, the last one wins."""
Status = Literal[LiveStatus, FinalStatus]
LIVE_STATUSES: tuple[LiveStatus, ...] = get_args(LiveStatus)
FINAL_STATUSES: tuple[FinalStatus, ...] = get_args(FinalStatus)

Delivery = Literal["pending", "injected", "reprompted", "queued", "undelivered"]
EnforcedBy = Literal["sandbox", "agent", "requests"]
ErrorKind = Literal[
    "max_tokens",
    "max_turns",
    "budget",
    "checks",
    "denied",
    "conflict",
    "dependency",
    "resume",
    "workspace",
    "launch",
    "auth",
    "quota",
    "provider",
    "protocol",
    "crash",
    "refusal",
    "empty",
    "storage",
    "internal",
    "timeout",
    "stall",
    "cancelled",
    "interrupted",
]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class RunError(Result):
    kind: ErrorKind
    message: str
    hint: str


class Change(Result):
    path: str
    kind: Literal["added", "modified", "deleted"]
    added: int | None
    removed: int | None


class Denial(Result):
    kind: str
    title: str
    reason: str
    allow_commands: list[str] = []
    allow_hosts: list[str] = []
    allow_paths: list[str] = []
    """What would allow it. If all three are empty, `access` is the level that would, if any."""
    access: Literal["edit", "full"] | None = None

    @property
    def mend(self) -> str | None:
        """The task field that would allow it, with its value."""
        fields = ("allow_commands", "allow_hosts", "allow_paths", "access")
        return next((f"{name} {getattr(self, name)}" for name in fields if getattr(self, name)), None)


class Steer(Result):
    text: str
    mode: str
    delivery: Delivery
    seen: bool = False
    """Whether the model has replied to a request that held it."""


class PlanProgress(Result):
    done: int
    total: int
    step: str | None


class Activity(Result):
    tool: str | None
    plan: PlanProgress | None
    idle_seconds: float
    seconds_left: float


class Usage(Result):
    input_tokens: int | None = None
    """Without those read from or written to a cache."""
    output_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        """What either does not know, the sum does not know."""
        pairs = {name: (value, getattr(other, name)) for name, value in self}
        return Usage(**{name: None if None in pair else sum(pair) for name, pair in pairs.items()})


def total_usage(parts: Sequence[Usage | None]) -> Usage | None:
    total = reduce(add, (part or Usage() for part in parts)) if any(parts) else None
    return total if total and total.model_dump(exclude_none=True) else None


class Attempt(Result):
    """An earlier try that was given up for a retry or a fallback."""

    agent: str
    error: RunError


class Question(Result):
    id: str
    kind: Literal["permission", "question"]
    text: str
    detail: str | None = None
    """The whole command, the diff, or the fields of a form."""
    choices: list[str] = []


class Check(Result):
    name: Literal["output_schema", "verify", "reviewer", "verify_merged"]
    passed: bool
    round: int
    detail: str | None = None
    changed: list[str] = []
    """The files that the command names and that the run changed."""

    @property
    def verdict(self) -> str:
        doubt = f", but the run changed {some(self.changed, 3)}" if self.changed else ""
        return f"passed{doubt}" if self.passed else "failed"


class Workspace(Result):
    path: str
    branch: str | None = None
    """Set for a worktree."""
    merged: bool | None = None
    """Whether a worktree's changes are in the checkout."""
    conflicts: list[str] = []
    target: str | None = None
    """The folder that they were merged into: the checkout, or the copy of a parent."""
    commit: str | None = None
    """The last commit that `apply` made of them."""
    undone: bool = False
    left_behind: list[str] = []
    """What the run made or changed in a worktree that git ignores, and that is not merged."""
    unmerged_children: list[str] = []
    switched: str | None = None
    """In place: the branches that were checked out at its start and at its end, if they differ."""


class Run(Result):
    id: str
    agent: str
    model: str | None = None
    goal: str
    label: str | None = None
    parent: str | None = None
    depth: int = 1
    resumed_from: str | None = None
    plan: str | None = None
    plan_task: str | None = None
    status: Status
    summary: str | None = None
    summary_truncated: bool = False
    output: Any = None
    error: RunError | None = None
    attempts: list[Attempt] = []
    changes: list[Change] | None = None
    denied: list[Denial] = []
    steers: list[Steer] = []
    activity: Activity | None = None
    question: Question | None = None
    tool_calls: dict[str, int] = {}
    usage: Usage | None = None
    tree_usage: Usage | None = None
    """With all descendants."""
    checks: list[Check] = []
    created_at: float
    duration: float | None = None
    workspace: Workspace
    enforced_by: EnforcedBy | None = None
    resumable: bool = False
    transcript: str
    omitted: dict[str, int] = {}
    """How many items were left out of each list that reached its cap."""

    @property
    def is_final(self) -> bool:
        return self.status not in LIVE_STATUSES

    @property
    def is_unmerged(self) -> bool:
        """Whether its work waits for `apply`."""
        place = self.workspace
        return self.is_final and place.merged is False and bool(place.branch) and not place.commit

    @property
    def exit_code(self) -> int:
        return {"completed": 0, "timed_out": 124, "cancelled": 130}.get(self.status, 1)
