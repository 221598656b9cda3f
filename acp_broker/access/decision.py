"""The access table: which kind of action needs which level."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from acp_broker.access.hosts import ANY_HOST, covers_host, pattern_for
from acp_broker.access.rights import Refusal, Rights

if TYPE_CHECKING:
    from acp_broker.contract.events import Action

OUTSIDE_MARK = "# outside the sandbox"
"""The first line of a command with which a model asks to leave the sandbox, whatever its agent."""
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
        if rights.sandboxed and not _asks_to_leave(action):
            return None
        from acp_broker.access.commands import judge_command

        return judge_command(action.command, action.cwd, rights)
    if action.kind == "execute":
        return Refusal("the request names no command", access="full")
    if action.kind == "fetch" or (action.kind == "search" and not action.paths):
        return _judge_hosts(action, rights)
    if action.kind in _READS + _CHANGES:
        return _judge_paths(action, rights)
    return Refusal(f"tools of kind {action.kind!r} are not covered by {rights.access} access", access="full")


def runs_outside(action: Action, rights: Rights) -> bool:
    """Whether `allow_commands` takes a command out of the sandbox."""
    if not (action.command and rights.allow_commands):
        return False
    from acp_broker.access.commands import is_named

    return is_named(action.command, action.cwd, rights)


def _asks_to_leave(action: Action) -> bool:
    return action.leaves_sandbox or (action.command or "").lstrip().lower().startswith(OUTSIDE_MARK)


def _judge_hosts(action: Action, rights: Rights) -> Refusal | None:
    if ANY_HOST in rights.allow_hosts:
        return None
    if not action.hosts:
        return Refusal("it may reach any host", allow_hosts=(ANY_HOST,))
    missing = tuple(pattern_for(host) for host in action.hosts if not covers_host(rights.allow_hosts, host))
    return Refusal(f"{missing[0]} is not an allowed host", allow_hosts=missing) if missing else None


def _judge_paths(action: Action, rights: Rights) -> Refusal | None:
    if not action.paths:
        return Refusal("the request names no path", access="full")
    judge = _judge_change if action.kind in _CHANGES else _judge_search if action.kind == "search" else _judge_read
    refusals = [refusal for path in action.paths if (refusal := judge(path, rights))]
    # What nobody can allow comes first, or a person's answer to another would cover it.
    refusal = max(refusals, key=lambda each: each.is_final, default=None)
    return refusal or (_require_edit(rights, "change files") if action.kind in _CHANGES else None)


def _judge_read(path: str, rights: Rights) -> Refusal | None:
    # Tools differ on whether they expand `~`.
    boundary, meanings = rights.boundary, {path, os.path.expanduser(path)}
    if any(map(boundary.hides, meanings)):
        return Refusal(f"{path!r} is hidden by a rule", is_final=True)
    if all(map(boundary.may_read, meanings)):
        return None
    places = {str(place) for meaning in meanings for place in boundary.targets(meaning)}
    missing = tuple(sorted(place for place in places if not boundary.may_read(place)))
    reason = f"{path!r} is outside the project and the user's tools"
    return Refusal(reason, allow_paths=missing, access=None if missing else "full")


def _judge_search(path: str, rights: Rights) -> Refusal | None:
    if refusal := _judge_read(path, rights):
        return refusal
    if rights.boundary.may_search(os.path.expanduser(path)):
        return None
    return Refusal(f"{path!r} holds hidden files, so search it in the shell, or search a part of it", is_final=True)


def _judge_change(path: str, rights: Rights) -> Refusal | None:
    boundary = rights.boundary
    if boundary.guards(os.path.expanduser(path)):
        return Refusal(f"{path!r} is protected by a rule", is_final=True)
    if path.startswith("~") or not boundary.contains(path):
        return Refusal(f"{path!r} is outside the workspace", access="full")
    if not boundary.may_change(path):
        return Refusal(f"{path!r} is protected: it could change git's or an agent's own files", access="full")
    return None


def _require_edit(rights: Rights, deed: str) -> Refusal | None:
    return Refusal(f"read access cannot {deed}", access="edit") if rights.access == "read" else None
