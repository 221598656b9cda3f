"""The access table: which kind of action needs which level."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acp_broker.access.commands import judge_command
from acp_broker.access.paths import Boundary
from acp_broker.access.rights import Refusal, Rights

if TYPE_CHECKING:
    from acp_broker.contract.events import Action

_READS = ("read", "search")
_CHANGES = ("edit", "delete", "move")


def decide(action: Action, rights: Rights) -> Refusal | None:
    """None if the action is allowed unasked."""
    if rights.access == "full":
        return None
    # Before the kind, which is arbitrary for MCP tools: Codex says `execute`, Claude `other`.
    if action.mcp_server is not None:
        if action.mcp_server not in rights.mcp_servers:
            return Refusal(f"MCP server {action.mcp_server!r} is not one of the task's", access="full")
        return _require_edit(rights, "use MCP tools")
    if action.kind == "think":
        return None
    # Codex labels `cat FILE` as a read, but what would run is still the command.
    if action.command and action.kind in ("execute", *_READS):
        return judge_command(action.command, action.cwd, rights)
    if action.kind == "execute":
        return Refusal("the request names no command", access="full")
    if action.kind in _READS + _CHANGES:
        return _judge_paths(action, rights)
    return Refusal(f"tools of kind {action.kind!r} are not covered by {rights.access} access", access="full")


def _judge_paths(action: Action, rights: Rights) -> Refusal | None:
    if not action.paths:  # also how a web search looks
        return Refusal("the request names no path", access="full")
    boundary = Boundary(rights)
    changes = action.kind in _CHANGES
    for path in action.paths:
        if path.startswith("~") or not boundary.contains(path):
            return Refusal(f"{path!r} is outside the workspace", access="full")
        if changes and boundary.protects(path):
            return Refusal(f"{path!r} is protected: it could change git's or an agent's own files", access="full")
    return _require_edit(rights, "change files") if changes else None


def _require_edit(rights: Rights, deed: str) -> Refusal | None:
    return Refusal(f"read access cannot {deed}", access="edit") if rights.access == "read" else None
