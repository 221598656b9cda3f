"""The connection to an agent. Reading it is the hot path: a chunk of text costs one parse and one append."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import anyio
from pydantic_core import from_json, to_json

from acp_broker.agents.acp.updates import Updates
from acp_broker.agents.session import Listener
from acp_broker.contract.events import Exchanged
from acp_broker.process.launch import Kept
from acp_broker.rpc.framing import decode_slowly, without_surrogates
from acp_broker.rpc.peer import Peer
from acp_broker.support.concurrency import Signal

_BODIES = ("method", "result", "error")
_MAX_BACKLOG = 8 << 20
_TRICKLE_BYTES = 16_384
_REPLY_TIME = 0.5
_FEW_STREAMS = 16
_PAUSE_PER_STREAM = 0.002
_LONGEST_PAUSE = 0.5


class _Crowd:
    """Counts the wires of this process that have streamed text within the last second."""

    def __init__(self) -> None:
        self._since = 0.0
        self._counting: set[int] = set()
        self._size = 0

    def pause_for(self, wire: object, now: float) -> float:
        if now - self._since > 1:
            self._size = len(self._counting) if now - self._since < 2 else 0
            self._since, self._counting = now, set()
        self._counting.add(id(wire))
        return min(self._size * _PAUSE_PER_STREAM, _LONGEST_PAUSE) if self._size > _FEW_STREAMS else 0


_crowd = _Crowd()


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
        self._is_trickling = False
        self._has_sent = Signal()
        self._last_sent = 0.0

    def send_frame(self, frame: bytes) -> None:
        self._listener.observe(Exchanged("sent", frame))
        super().send_frame(frame)
        self._last_sent = time.monotonic()
        self._has_sent.fire()

    async def before_next_read(self, last_size: int) -> None:
        """A read costs far more than a chunk. So while many agents trickle text, each one's is left to gather."""
        if self.requests_in_hand and self.outbox.backlog > _MAX_BACKLOG:
            # It asks and does not read the answers, which would pile up here.
            await self.outbox.drain()
        now = time.monotonic()
        if not self._is_trickling or last_size > _TRICKLE_BYTES or now - self._last_sent < _REPLY_TIME:
            return
        if pause := _crowd.pause_for(self, now):
            with anyio.move_on_after(pause):
                await self._has_sent.wait()

    def receive_lines(self, lines: list[bytes]) -> None:
        if self.overflowed:
            return
        take_chunk = self._updates.take_chunk
        self._is_trickling = True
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
        self._is_trickling = False
        self._updates.flush()
        self._listener.observe(Exchanged("received", line.strip()))
        if message.get("id") is None and "method" in message:
            self._updates.take_notification(message["method"], message.get("params"))
        else:
            if "method" not in message and self.awaited_responses > 1:
                # What was waited for beside the turn has come.
                self._last_sent = 0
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
