"""A run is one agent working on one task. It has the same shape while it lasts and afterwards."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

LiveStatus = Literal["queued", "running"]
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
    "denied",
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
    """Patterns that would allow it. If there are none, `access` is the level that would."""
    access: Literal["edit", "full"] | None = None


class Steer(Result):
    text: str
    mode: str
    delivery: Delivery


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


class Attempt(Result):
    """An earlier try that was given up for a retry or a fallback."""

    agent: str
    error: RunError


class Workspace(Result):
    path: str


class Run(Result):
    id: str
    agent: str
    model: str | None = None
    goal: str
    status: Status
    summary: str | None = None
    summary_truncated: bool = False
    error: RunError | None = None
    attempts: list[Attempt] = []
    changes: list[Change] | None = None
    denied: list[Denial] = []
    steers: list[Steer] = []
    activity: Activity | None = None
    tool_calls: dict[str, int] = {}
    usage: Usage | None = None
    created_at: float
    duration: float | None = None
    workspace: Workspace
    enforced_by: EnforcedBy | None = None
    transcript: str
    omitted: dict[str, int] = {}
    """How many items were left out of each list that reached its cap."""

    @property
    def is_final(self) -> bool:
        return self.status not in LIVE_STATUSES

    @property
    def exit_code(self) -> int:
        return {"completed": 0, "timed_out": 124, "cancelled": 130}.get(self.status, 1)
