"""The connection to an agent. Reading it is the hot path: a chunk of text costs one parse and one append."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from acp_broker.agents.acp.updates import Updates
from acp_broker.agents.launch import Kept
from acp_broker.agents.session import Listener
from acp_broker.contract.events import Exchanged
from acp_broker.rpc.framing import decode_slowly, without_surrogates
from acp_broker.rpc.peer import Peer

_BODIES = ("method", "result", "error")


class Wire(Peer):
    def __init__(
        self,
        kept: Kept,
        handlers: Mapping[str, Any],
        max_frame_bytes: int,
        updates: Updates,
        listener: Listener,
        on_noise: Callable[[str], None],
    ) -> None:
        super().__init__(kept.stdout, kept.stdin, handlers, max_frame_bytes)
        self.overflowed = False
        self._updates = updates
        self._listener = listener
        self._on_noise = on_noise

    def send_frame(self, frame: bytes) -> None:
        self._listener.observe(Exchanged("sent", frame))
        super().send_frame(frame)

    def receive_lines(self, lines: list[bytes]) -> None:
        if self.overflowed:
            return
        take_chunk = self._updates.take_chunk
        for line in lines:
            try:
                message = from_json(line, allow_inf_nan=False)
            except ValueError:
                self._salvage(line)
            else:
                if not take_chunk(message):
                    self._route(message, line)
        self._updates.flush()
        self._listener.caught_up()
        self.changed.fire()

    def on_oversize(self) -> None:
        self.overflowed = True
        self.end_input()

    def fault_in(self, request: Any) -> str | None:
        return super().fault_in({**request, "jsonrpc": "2.0"})

    def _route(self, message: Any, line: bytes) -> None:
        if isinstance(message, list) and message and all(map(_is_frame, message)):
            self.receive_lines([to_json(frame) for frame in message])
            return
        if not _is_frame(message):
            self._noise(line.decode(errors="replace"))
            return
        self._updates.flush()
        self._listener.observe(Exchanged("received", line.strip()))
        if message.get("id") is None and "method" in message:
            self._updates.take_notification(message["method"], message.get("params"))
        else:
            self.receive(message)

    def _salvage(self, line: bytes) -> None:
        """Find the frame in a line that is not clean JSON, and keep the rest as noise."""
        text = line.decode(errors="replace")
        end = text.rfind("}") + 1
        for start in sorted({text.find(opening) for opening in ("{", '{"', '{"jsonrpc"')} - {-1}):
            try:
                message = decode_slowly(text[start:end])
                if _is_frame(message):
                    if not self._updates.take_chunk(message):
                        message = without_surrogates(message)
                        self._route(message, json.dumps(message, ensure_ascii=False).encode())
                    text = text[:start] + text[end:]
                    break
            except ValueError:
                continue
        self._noise(text)

    def _noise(self, text: str) -> None:
        if text.strip():
            self._on_noise(text + "\n")


def _is_frame(message: Any) -> bool:
    return isinstance(message, dict) and (
        "jsonrpc" in message or "params" in message or ("id" in message and not message.keys().isdisjoint(_BODIES))
    )
