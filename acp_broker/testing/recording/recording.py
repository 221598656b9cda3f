"""What passed between a client and one agent process, on its way to becoming a cassette."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from acp_broker.agents.acp.shapes import at, tables_at, text_at
from acp_broker.agents.adapter import built_in
from acp_broker.agents.environment import known_secrets
from acp_broker.contract.config import McpServer
from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.folders import state_folder
from acp_broker.runs.record.redaction import Redactor
from acp_broker.testing.recording.scrubbing import Scrubber
from acp_broker.testing.recording.workspace import Watch
from acp_broker.testing.stub import cassette
from acp_broker.testing.stub.matching import COMPARED_PARAMS
from acp_broker.testing.stub.wire import encode_text

_OPENERS = ("session/new", "session/load", "session/resume")
_FAREWELLS = ("session/cancel", "session/close")
_ABOUT_THE_ACCOUNT = ("auth/status_update", "_auth/status_update", "quota/status_update")
_STDERR_LINES = 40


def check_destination(file: str) -> Path:
    """Before the agent starts, so that nobody pays for a run that cannot be kept."""
    path = Path(file).resolve()
    if path.exists() and not (path.is_file() and (cassette.is_cassette(str(path)) or not path.stat().st_size)):
        raise InvalidInput(f"{file} exists and is not a cassette. Name another file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    return path


class Recording:
    """It is kept in memory, so that nothing reaches the disk before it is scrubbed. Any thread may call it."""

    def __init__(
        self,
        path: Path,
        adapter: str | None,
        secrets: Iterable[str],
        warn: Callable[[str], None],
        *,
        is_sandboxed: bool = False,
    ) -> None:
        self._header = cassette.header(adapter, is_sandboxed=is_sandboxed)
        self._path = path
        self._adapter = adapter
        self._secrets = set(secrets)
        self._warn = warn
        self._warnings: set[str] = set()
        self._lock = threading.RLock()
        self._began = time.monotonic()
        self._entries: list[str] = []
        self._folders = {cassette.HOME: os.path.expanduser("~"), cassette.TMP: tempfile.gettempdir()}
        self._watch: Watch | None = None
        self._unanswered: dict[str, str] = {}
        self._stderr: list[bytes] = []
        self._first_to_leave: str | None = None

    def from_client(self, line: bytes) -> None:
        if self._first_to_leave == "agent" or (frame := _frame_in(line)) is None:
            return
        with self._lock:
            # What changed before a decision must not wait on it in the replay. A stop has no time for that.
            if "session/prompt" in self._unanswered.values() and frame.get("method") not in _FAREWELLS:
                self._note_changes()
            if "method" in frame:
                if frame["method"] in _OPENERS:
                    self._open(frame.get("params"))
                if "id" in frame:
                    self._unanswered[repr(frame["id"])] = frame["method"]
                frame["params"] = _needed_for_replay(frame.get("params"))
            self._add({"client": frame})

    def from_agent(self, line: bytes) -> bool:
        """Return whether this ends a turn."""
        frame = _frame_in(line)
        with self._lock:
            if frame is None:
                self._add({"stdout": line.decode(errors="replace")})
                return False
            answered = None if "method" in frame else self._unanswered.pop(repr(frame.get("id")), None)
            if answered == "session/prompt" or at(frame, "params.update.status") in ("completed", "failed"):
                self._note_changes()
            if frame.get("method") not in _ABOUT_THE_ACCOUNT:
                self._add({"agent": frame})
            return answered == "session/prompt"

    def from_stderr(self, line: bytes) -> None:
        self._stderr = [*self._stderr[1 - _STDERR_LINES :], line]

    def left(self, side: str) -> None:
        self._first_to_leave = self._first_to_leave or side

    def save(self) -> None:
        with self._lock:
            entries = [json.loads(entry) for entry in self._entries]
            Scrubber(self._secrets, self._folders).scrub(entries)
            lines = (json.dumps(each, ensure_ascii=False) + "\n" for each in (self._header, *entries))
            draft = self._path.with_name(f".{self._path.name}.{os.getpid()}")
            try:
                draft.write_bytes(encode_text("".join(lines)))
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)

    def finish(self, exit_code: int) -> None:
        with self._lock:
            # After a turn that ended, the workspace is no longer the agent's, and a worktree may be gone.
            if "session/prompt" in self._unanswered.values():
                self._note_changes()
            if self._unanswered and self._first_to_leave != "client":
                # A client that tidies up after a crash must not be waited for before it.
                while self._entries and at(json.loads(self._entries[-1]), "client.method") in _FAREWELLS:
                    self._entries.pop()
                self._add({"exit": exit_code, "stderr": b"".join(self._stderr).decode(errors="replace")})
            self.close()
            self.save()

    def close(self) -> None:
        with self._lock:
            if self._watch:
                self._watch.close()
            self._watch = None

    def _open(self, params: Any) -> None:
        def pairs(server: dict[str, Any], key: str) -> dict[str, str]:
            return {str(pair.get("name")): str(pair.get("value")) for pair in tables_at(server, key)}

        servers = [
            McpServer.model_construct(
                command=["", *map(str, arguments)] if isinstance(arguments := server.get("args"), list) else None,
                env=pairs(server, "env"),
                url=text_at(server, "url"),
                headers=pairs(server, "headers"),
            )
            for server in tables_at(params, "mcpServers")
        ]
        self._secrets |= known_secrets((), servers)
        cwd = text_at(params, "cwd")
        if cwd and cassette.CWD not in self._folders:
            self._folders = {cassette.CWD: cwd, **self._folders}
            layers = built_in(self._adapter).setup if self._adapter else []
            leftovers = [name for layer in layers for name in layer.leftovers]
            ignored = [self._path, state_folder().resolve()]
            self._watch = Watch(Path(cwd).resolve(), ignored, leftovers, self._warn_once)
        elif cwd and cwd != self._folders[cassette.CWD]:
            self._warn_once(f"Only the first session's folder is recorded, so the cassette lacks changes in {cwd}.")

    def _note_changes(self) -> None:
        for entry in self._watch.news(Redactor(self._secrets)) if self._watch else ():
            self._add(entry)

    def _add(self, entry: dict[str, Any]) -> None:
        self._entries.append(json.dumps({"time": round(time.monotonic() - self._began, 3), **entry}))

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._warn(text)


def _frame_in(line: bytes) -> dict[str, Any] | None:
    """The JSON-RPC message on a line, if it is a sound one."""
    try:
        frame = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(frame, dict) and frame.pop("jsonrpc", None)):
        return None
    is_sound = isinstance(frame.get("method", ""), str) and type(frame.get("id")) in (int, str, type(None))
    return frame if is_sound else None


def _needed_for_replay(params: Any) -> dict[str, Any]:
    """The rest holds logins, servers' keys and images, and is never compared."""
    kept = {key: params[key] for key in COMPARED_PARAMS if isinstance(params, dict) and key in params}
    if texts := [block for block in tables_at(params, "prompt") if block.get("type") == "text"]:
        kept["prompt"] = texts
    return kept
