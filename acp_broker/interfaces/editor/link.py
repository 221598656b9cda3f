"""One side of the relay. Requests keep their ids on the way through, so ours are strings that neither side uses."""

import itertools
import os
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from pydantic_core import to_json

from acp_broker.rpc.framing import LineSplitter
from acp_broker.rpc.pipes import Outbox, read_some

Table = dict[str, Any]
RequestId = str | int | float


class Frame(NamedTuple):
    """A message, and its bytes as they came, which are what is passed on."""

    message: Table
    line: bytes

    @classmethod
    def of(cls, /, **members: Any) -> "Frame":
        message = {"jsonrpc": "2.0", **members}
        return cls(message, to_json(message))

    @property
    def id(self) -> RequestId | None:
        found = self.message.get("id")
        return found if isinstance(found, RequestId) else None

    @property
    def params(self) -> Table:
        found = self.message.get("params")
        return found if isinstance(found, dict) else {}

    def with_params(self, **changed: Any) -> "Frame":
        return Frame.of(**{**self.message, "params": self.params | changed})


def failure(request_id: RequestId | None, code: int, message: str) -> Frame:
    return Frame.of(id=request_id, error={"code": code, "message": message})


class Link:
    def __init__(self, reading: int, writing: int, max_frame_bytes: int) -> None:
        self.outbox = Outbox(writing)
        self.unanswered: dict[RequestId, Callable[[Frame], None]] = {}
        """The requests that this side has been sent, and who gets each response."""
        self.max_frame_bytes = max_frame_bytes
        self._reading = reading
        self._ids = map(f"acp-broker-{os.urandom(3).hex()}-{{}}".format, itertools.count(1))

    async def batches(self, on_oversize: Callable[[], None]) -> AsyncIterator[list[bytes]]:
        splitter = LineSplitter(self.max_frame_bytes, on_oversize)
        while data := await read_some(self._reading):
            if lines := splitter.feed(data):
                yield lines
        yield splitter.feed(b"\n")

    def send(self, frame: Frame) -> None:
        self.send_lines([frame.line])

    def send_lines(self, lines: list[bytes]) -> None:
        if lines:
            self.outbox.put(b"\n".join([*lines, b""]))

    def notify(self, method: str, **params: Any) -> None:
        self.send(Frame.of(method=method, params=params))

    def new_request(self, method: str, **params: Any) -> Frame:
        return Frame.of(id=next(self._ids), method=method, params=params)

    def ask(self, frame: Frame, on_response: Callable[[Frame], None]) -> None:
        """`on_response` runs before the next frame is read, so nothing overtakes what it sends."""
        if frame.id is not None:
            self.unanswered[frame.id] = on_response
        self.send(frame)

    def settle(self, response: Frame) -> bool:
        """Hand a response to whoever asked, and say whether anyone did."""
        on_response = None if response.id is None else self.unanswered.pop(response.id, None)
        if on_response:
            on_response(response)
        return on_response is not None
