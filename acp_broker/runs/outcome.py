"""Which final status a run gets. No I/O happens here."""

from collections.abc import Sequence
from typing import NamedTuple

from acp_broker.agents.failure import AgentFailure
from acp_broker.agents.session import StopReason
from acp_broker.contract.run import FINAL_STATUSES, Check, ErrorKind, FinalStatus, Run, RunError
from acp_broker.support.text import some


class Ending(NamedTuple):
    status: FinalStatus
    kind: ErrorKind
    message: str
    hint: str

    @property
    def error(self) -> RunError:
        return RunError(kind=self.kind, message=self.message, hint=self.hint)


class Facts(NamedTuple):
    """What is known once the agent has ended its last turn by itself."""

    stop_reason: StopReason
    answered: bool
    changed: bool
    could_edit: bool
    denied_anything: bool
    denied_an_edit: bool


_SEE_CHANGES = "`changes` and `summary` show how far it came."
_ALLOW = "`denied` names the setting that would allow it."
_SPLIT = "Split the goal into smaller ones."

CANCELLED = Ending("cancelled", "cancelled", "The run was cancelled.", _SEE_CHANGES)
BROKER_STOPPED = Ending("interrupted", "interrupted", "The run's broker stopped.", _SEE_CHANGES)
BROKER_DIED = BROKER_STOPPED._replace(message="The run's broker died.")


def gravest(*endings: Ending | None) -> Ending | None:
    return max(filter(None, endings), key=lambda ending: FINAL_STATUSES.index(ending.status), default=None)


def judge(facts: Facts) -> Ending | None:
    """Why the run is not `completed`, if it is not."""
    reason = facts.stop_reason
    if reason == "refusal":
        return Ending("failed", "refusal", "The model refused the goal.", "Reword the goal, or use another agent.")
    if not facts.denied_anything:
        if reason == "cancelled":
            return Ending("failed", "protocol", "The agent cancelled its own turn.", "Look at `acp-broker logs`.")
        if reason == "end_turn" and not (facts.answered or facts.changed):
            message = "The agent ended its turn with no answer and no changes."
            return Ending("failed", "empty", message, "Try again. If it persists, look at `acp-broker logs`.")
    if facts.could_edit and facts.denied_an_edit and not facts.changed:
        return Ending("blocked", "denied", "The agent had an edit denied and changed nothing.", _ALLOW)
    if facts.denied_anything and (not facts.answered or reason == "cancelled"):
        return Ending("blocked", "denied", "The agent was denied something and gave no answer.", _ALLOW)
    if reason == "max_tokens":
        return Ending("incomplete", "max_tokens", "The model ran out of tokens.", _SPLIT)
    if reason == "max_turn_requests":
        return Ending("incomplete", "max_turns", "The agent reached its limit of model requests.", _SPLIT)
    return None


def failure(kind: ErrorKind, message: str, hint: str) -> Ending:
    return Ending("incomplete" if kind in ("max_tokens", "budget") else "failed", kind, message, hint)


def of_failure(cause: AgentFailure) -> Ending:
    return failure(cause.kind, cause.message, cause.hint)


def storage_failure(cause: object) -> Ending:
    return failure("storage", f"The run could not be recorded: {cause}", "Free some space in the state folder.")


def conflict(files: Sequence[str], run: Run) -> Ending:
    message = f"Its changes conflict with the checkout in {some(files)}. They are on the branch {run.workspace.branch}."
    hint = f"Nothing was changed. Settle those files and use `apply {run.id}`, or merge the branch by hand."
    return Ending("blocked", "conflict", message, hint)


def held_back(cause: str, run: Run) -> Ending:
    hint = f"Nothing was changed. Look at `diff {run.id}`, and if that is what you want, use `apply {run.id}`."
    return Ending("blocked", "conflict", f"{cause} Its changes are on the branch {run.workspace.branch}.", hint)


def changed_unasked(paths: Sequence[str]) -> Ending:
    message = f"These changed while it ran, though it was not allowed to change them: {some(paths)}."
    hint = "Nothing here can hold this agent. `diff` shows the changes, and `acp-broker doctor` how to get a sandbox."
    return Ending("blocked", "denied", message, hint)


def failed_when_merged(check: Check) -> Ending:
    message = f"verify passed on the run's own work, but not on the batch's merged result: {check.detail}"
    return Ending("incomplete", "checks", message, "All is merged into the checkout. Mend it there.")
