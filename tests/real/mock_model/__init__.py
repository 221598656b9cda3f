"""A scripted model server for real agents: one script drives any of them, whichever API it speaks."""

from .script import Reply, Tokens, one_by_one
from .server import MockModel, Request
from .tools import Mcp, Read, Shell, Subagent, Tool, Write

__all__ = ["Mcp", "MockModel", "Read", "Reply", "Request", "Shell", "Subagent", "Tokens", "Tool", "Write", "one_by_one"]
