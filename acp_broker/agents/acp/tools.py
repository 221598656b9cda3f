"""Following tool calls, whose facts arrive in pieces and in any order."""

import re
import shlex
from collections.abc import Iterable
from typing import Any, Literal

from acp_broker.access.hosts import host_of
from acp_broker.agents.acp.shapes import at, tables_at, text_at
from acp_broker.agents.adapter import Dialect
from acp_broker.contract.events import Action, ToolCalled

_KINDS = frozenset(("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode"))
_KEPT_FIELDS = frozenset(("kind", "name", "title", "rawInput", "locations", "content", "_meta"))
_MAX_OPEN = 256
_MAX_REMEMBERED = 4096


class ToolCalls:
    def __init__(self, dialect: Dialect, mcp_servers: Iterable[str]) -> None:
        self._mcp_servers = sorted(mcp_servers, key=len, reverse=True)
        self._dialect = dialect
        self._open: dict[str, dict[str, Any]] = {}
        self._closed: dict[str, None] = {}

    def update(self, update: dict[str, Any]) -> list[ToolCalled]:
        call_id = str(update.get("toolCallId"))
        status = update.get("status")
        announces = update.get("sessionUpdate") == "tool_call"
        if call_id in self._closed:
            return []
        is_new = call_id not in self._open
        call = self._open.setdefault(call_id, {})
        before = _title(call)
        if self._dialect.command_prefix and (title := text_at(update, "title")):
            update = {**update, "title": self._without_prefix(title)}
        for key in _KEPT_FIELDS.intersection(update):
            if update[key] is not None:
                call[key] = update[key]
        if status in ("completed", "failed"):
            return [self._close(call_id, status, is_new)]
        if is_new and not announces and status is None:
            # Nothing says that it runs, and an open call would switch off the idle timer.
            del self._open[call_id]
            return []
        events = [self._close(next(iter(self._open)), "failed")] if len(self._open) > _MAX_OPEN else []
        if is_new or _title(call) != before:
            events.append(ToolCalled(call_id, _kind(call), _title(call), "open", is_new))
        return events

    def content_of(self, requested: dict[str, Any]) -> list[dict[str, Any]]:
        known = self._open.get(str(requested.get("toolCallId")))
        return tables_at(requested, "content") or tables_at(known, "content")

    def deny(self, requested: dict[str, Any]) -> list[ToolCalled]:
        """Close the call that a refused request was for, since some agents never do."""
        call_id = str(requested.get("toolCallId"))
        return [self._close(call_id, "failed")] if call_id in self._open else []

    def allow(self, requested: dict[str, Any]) -> list[ToolCalled]:
        """Open the call that a granted request was for, if the agent has announced none."""
        if self._open or self._dialect.announces_after_asking:
            return []
        return self.update({**requested, "status": "in_progress"})

    def end_turn(self, state: Literal["completed", "failed"]) -> list[ToolCalled]:
        return [self._close(call_id, state) for call_id in list(self._open)]

    def begin_turn(self) -> None:
        # Some agents number their calls afresh in each turn.
        self._closed.clear()

    def action(self, requested: dict[str, Any]) -> Action:
        """What a permission request asks for, filled in from the call that it belongs to."""
        known = self._open.get(str(requested.get("toolCallId")), {})
        call = {**known, **{key: value for key, value in requested.items() if value is not None}}
        dialect, given = self._dialect, call.get("rawInput")
        # A request to go outside the workspace may have no kind of its own.
        kind = _kind(known) if _kind(call) == "other" else _kind(call)
        paths = [*_paths(known), *_paths(requested)]
        paths += [text_at(given, key) for key in ("file_path", "filePath", "path", "destination")]
        paths += [text_at(given, key) or "." for key in self._dialect.search_path_keys.get(str(call.get("name")), ())]
        command = _command(at(call, dialect.command_path)) if kind == "execute" else None
        folders = [text_at(source.get("rawInput"), key) for source in (requested, known) for key in ("cwd", "workdir")]
        if dialect.cwd_in_content:
            folders += re.findall(dialect.cwd_in_content, text_at(call, "content.0.content.text") or "")
        if (call.get("name") or call.get("title")) in dialect.search_without_content:
            kind = "read"
        return Action(
            kind=kind,
            title=text_at(call, "title") or kind,
            command=command and self._without_prefix(command),
            cwd=next(filter(None, folders), None),
            paths=tuple(dict.fromkeys(filter(None, paths))),
            mcp_server=self._mcp_server(call, kind),
            hosts=_hosts(call) if kind == "fetch" else (),
            leaves_sandbox=bool(at(call, dialect.leaves_sandbox_path)),
            call_id=str(requested.get("toolCallId")),
        )

    def _without_prefix(self, command: str) -> str:
        prefix = self._dialect.command_prefix and re.match(self._dialect.command_prefix, command)
        return command[prefix.end() :] if prefix else command

    def _mcp_server(self, call: dict[str, Any], kind: str) -> str | None:
        dialect = self._dialect
        if dialect.mcp_server_path:
            server = text_at(call, dialect.mcp_server_path)
            return server and server.removeprefix(dialect.mcp_name_prefix)
        # A search's title is whatever the model chose to look for.
        if kind != "other" or at(call, "rawInput.query") == call.get("title"):
            return None
        tool = (text_at(call, "name") or text_at(call, "title") or "").replace("-", "_")
        prefixes = {name: dialect.mcp_tool_prefix.format(name.replace("-", "_")) for name in self._mcp_servers}
        return next((name for name, prefix in prefixes.items() if tool.startswith(prefix)), None)

    def _close(self, call_id: str, state: Literal["completed", "failed"], is_new: bool = False) -> ToolCalled:
        call = self._open.pop(call_id)
        self._closed[call_id] = None
        if len(self._closed) > 2 * _MAX_REMEMBERED:
            self._closed = dict.fromkeys(list(self._closed)[_MAX_REMEMBERED:])
        kind = _kind(call)
        paths = tuple(filter(None, _paths(call))) if kind in ("edit", "move") else ()
        return ToolCalled(call_id, kind, text_at(call, "title") or kind, state, is_new, paths)


def _paths(call: dict[str, Any]) -> list[str | None]:
    return [text_at(item, "path") for key in ("locations", "content") for item in tables_at(call, key)]


def _hosts(call: dict[str, Any]) -> tuple[str, ...]:
    """Empty unless all are known."""
    urls = at(call, "rawInput.urls") or at(call, "rawInput.url")
    if urls is None and "rawInput" not in call and "..." not in (title := _title(call)):
        urls = re.findall(r"""\w+://[^\s"]*""", title)
    hosts = [host_of(url) if isinstance(url, str) else None for url in (urls if isinstance(urls, list) else [urls])]
    return tuple(filter(None, hosts)) if all(hosts) else ()


def _kind(call: dict[str, Any]) -> str:
    kind = call.get("kind")
    return kind if isinstance(kind, str) and kind in _KINDS else "other"


def _title(call: dict[str, Any]) -> str:
    # While the model still writes a call's input, its title is a placeholder.
    title = call.get("title")
    return title if isinstance(title, str) and call.get("rawInput") != {} else ""


def _command(given: Any) -> str | None:
    if isinstance(given, list) and all(isinstance(word, str) for word in given):
        return shlex.join(given)
    return given if isinstance(given, str) else None
