"""Whether what an agent asks for is allowed unasked. Only path resolution touches the disk."""

from acp_broker.access.decision import decide
from acp_broker.access.patterns import check_pattern, pattern_covers
from acp_broker.access.rights import Refusal, Rights

__all__ = ["Refusal", "Rights", "check_pattern", "decide", "pattern_covers"]
