"""What passes through Temporal, and how it stays within Temporal's limits."""

import re
from typing import Annotated, Any

from pydantic import Field

from acp_broker.contract.run import Result, Run, Steer, Workspace
from acp_broker.contract.task import SteerMode
from acp_broker.runs import outcome
from acp_broker.runs.outcome import Ending
from acp_broker.support.text import clip

# Temporal takes 2 MB in a payload and, in a workflow, 50 MB of history and 2,000 pending activities.
MAX_PLAN_BYTES = 1_000_000
MAX_TASKS = 1000
MAX_STEERS = 20
MIN_RUN_BYTES = 20_000
_MAX_RUN_BYTES = 250_000
_GOAL_CHARS = 200
_LISTS = ("changes", "denied", "steers", "checks", "attempts")

# These come over the network, and end up in a worker's paths and git commands.
RefPart = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]*$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class Step(Result):
    task: dict[str, Any]
    """Only the fields that the plan sets, with paths relative to the repository. The worker's config has the rest."""
    after: list[str]
    tolerate_failures: bool


class Job(Result):
    plan: RefPart
    name: str
    slug: RefPart
    """The name as a part of a git ref or a path."""
    task: dict[str, Any]
    base: Commit | None
    """The commit to start from. Without it, the plan's branch as it is by then."""
    created_at: float
    max_run_bytes: int

    def unstarted(self, ending: Ending | None = None) -> Run:
        """What stands for the task while no worker has a run of it."""
        run = Run(
            id=f"{self.plan}-{self.slug}",
            agent=self.task.get("agent") or "",
            goal=clip(self.task["goal"], _GOAL_CHARS),
            label=self.task.get("label"),
            plan=self.plan,
            plan_task=self.name,
            status="queued",
            created_at=self.created_at,
            workspace=Workspace(path=self.task["cwd"]),
            transcript="",
        )
        return ended(run, ending) if ending else run


class Spec(Result):
    id: str
    snapshot: str
    remote: str | None = None
    """A digest of the address of the remote that has the work."""
    branch: str | None = None
    """The one that the caller's checkout was on."""
    steps: dict[str, Step]
    heartbeat_timeout: float
    created_at: float

    def jobs(self) -> dict[str, Job]:
        return {
            name: Job(
                plan=self.id,
                name=name,
                slug=f"{number}-{re.sub('[^A-Za-z0-9]+', '-', name)[:40]}".rstrip("-"),
                task=step.task,
                base=None if step.after else self.snapshot,
                created_at=self.created_at,
                max_run_bytes=min(MIN_RUN_BYTES * MAX_TASKS // len(self.steps), _MAX_RUN_BYTES),
            )
            for number, (name, step) in enumerate(self.steps.items(), 1)
        }


class Began(Result):
    name: str
    attempt: int
    run_id: str
    queue: str
    """The task queue that only this attempt's worker serves."""


class Steering(Result):
    name: str
    text: str
    mode: SteerMode

    def as_steer(self) -> Steer:
        return Steer(text=clip(self.text, _GOAL_CHARS), mode=self.mode, delivery="undelivered", seen=False)


class Briefing(Result):
    background: str
    steers: list[str]


def ended(run: Run, ending: Ending) -> Run:
    return run.model_copy(update={"status": ending.status, "error": ending.error, "activity": None, "question": None})


def fitted(run: Run, limit: int) -> Run:
    """The run in `limit` bytes. Lists and the summary are cut and say so. An output cannot be, and fails the run."""

    def fits() -> bool:
        return len(run.model_dump_json().encode()) <= limit

    for kept in (10, 0):
        if fits():
            return run
        cut = {name: items for name in _LISTS if len(items := getattr(run, name) or ()) > kept}
        omitted = run.omitted | {name: run.omitted.get(name, 0) + len(items) - kept for name, items in cut.items()}
        summary = run.summary and clip(run.summary, limit // 8)
        fields = {"summary": summary, "summary_truncated": run.summary_truncated or summary != run.summary}
        run = run.model_copy(update={name: items[:kept] for name, items in cut.items()} | fields | {"omitted": omitted})
    if fits() or run.output is None:
        return run
    message = f"Its output does not fit in the {limit:,} bytes that a result of this plan may have."
    ending = outcome.failure("storage", message, "Have the agent write it to a file.")
    return ended(run, ending).model_copy(update={"output": None})
