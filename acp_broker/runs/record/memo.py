"""What is stored of a run beside its `Run`, so that it can be resumed."""

from typing import Any

from acp_broker.contract.run import Result


class Memo(Result):
    session: str | None = None
    """The agent's own id for it, once it has been prompted and if it can be restored."""
    origin: str | None = None
    """The first run of those that this one continues."""
    was_prompted: bool = False
    earlier_cost: float = 0
    """What the session had cost before this run."""
    has_passed: bool = False
    """Its work is done, and only the merge is left."""
    additions: list[str] = []
    """What was added to the goal, by steers and earlier resumes."""
    worktree: str | None = None
    checkout_branch: str | None = None
    """The one that the checkout was on when the worktree was made."""
    git_position: str | None = None
    """Where git stood in its copy when it ended."""
    verified: str | None = None
    """A digest of its unmerged work, if `verify` has passed on just that."""
    launch: dict[str, Any] = {}
    """The parts of the agent's profile that may have come from a command line."""
    max_depth: int = 2
