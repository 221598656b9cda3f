"""Calling a tool of a stdio MCP server that the client named when it opened the session."""

import itertools
import json
import os
import threading

from ..session import Session
from ..stage import Stage
from ..wire import METHOD_NOT_FOUND, Table, encode_frame, write_all
from .tools import ToolFailed, call_tool, outcome

HELLO: Table = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "acp-broker-stub", "version": "1"},
}


class Server:
    """It stays for further calls, and its stdin ends with the stub."""

    def __init__(self, stage: Stage, settings: Table) -> None:
        import subprocess

        self._process = subprocess.Popen(
            [settings["command"], *settings.get("args", [])],
            env=os.environ | {pair["name"]: pair["value"] for pair in settings.get("env", [])},
            cwd=stage.session.cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._changed = stage.shared.changed
        self._ids = itertools.count(1)
        self._responses: dict[object, Table] = {}
        self._has_ended = False
        threading.Thread(target=self._read, daemon=True).start()
        self.request(stage, "initialize", HELLO)
        self._send({"method": "notifications/initialized"})

    def request(self, stage: Stage, method: str, params: Table) -> Table:
        request_id = next(self._ids)
        self._send({"id": request_id, "method": method, "params": params})
        stage.wait(until=lambda: request_id in self._responses or self._has_ended)
        match self._responses.pop(request_id, None):
            case {"result": dict(result)}:
                return result
            case {"error": {"message": message}}:
                raise ToolFailed(f"{method}: {message}")
        raise ToolFailed(f"The MCP server gave no answer to {method}")

    def _send(self, message: Table) -> None:
        assert self._process.stdin is not None
        write_all(self._process.stdin.fileno(), encode_frame(message))

    def _read(self) -> None:
        try:
            for line in self._process.stdout or ():
                self._receive(line)
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def _receive(self, line: bytes) -> None:
        message: Table = json.loads(line) if line.startswith(b"{") else {}
        match message:
            case {"id": request_id, "method": "ping"}:
                self._send({"id": request_id, "result": {}})
            case {"id": request_id, "method": _}:
                self._send({"id": request_id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})
            case {"id": int(request_id)}:
                with self._changed:
                    self._responses[request_id] = message
                    self._changed.notify_all()


_running: dict[tuple[Session, str], Server] = {}


def call(stage: Stage, step: Table) -> None:
    offered = {settings["name"]: settings for settings in stage.session.mcp_servers if "command" in settings}
    name, arguments = step.get("server") or next(iter(offered), ""), step.get("input", {})

    def call_server() -> Table:
        if name not in offered:
            raise ToolFailed(f"The session has no stdio MCP server {name!r}; it has {', '.join(offered) or 'none'}")
        if (key := (stage.session, name)) not in _running:
            _running[key] = Server(stage, offered[name])
        result = _running[key].request(stage, "tools/call", {"name": step["mcp"], "arguments": arguments})
        text = "\n".join(block["text"] for block in result.get("content", []) if block["type"] == "text")
        stage.variables["output"] = text
        return outcome("failed" if result.get("isError") else "completed", text)

    call_tool(
        stage, step, {"title": f"mcp__{name}__{step['mcp']}", "kind": "other", "rawInput": arguments}, call_server
    )
