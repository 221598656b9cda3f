"""Whether what an agent asks for is allowed unasked, and the sandbox that holds its commands to that."""

from acp_broker.access.decision import OUTSIDE_MARK, decide, runs_outside
from acp_broker.access.patterns import check_pattern, pattern_covers
from acp_broker.access.rights import Refusal, Rights

__all__ = ["OUTSIDE_MARK", "Refusal", "Rights", "check_pattern", "decide", "pattern_covers", "runs_outside"]
