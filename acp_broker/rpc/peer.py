"""A two-way JSON-RPC 2.0 peer over a pair of descriptors."""

from __future__ import annotations

import itertools
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic_core import to_json

from acp_broker.rpc.errors import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, Disconnected, RpcError
from acp_broker.rpc.framing import LineSplitter, decode
from acp_broker.rpc.pipes import Outbox, read_some
from acp_broker.support.concurrency import Signal, background

if TYPE_CHECKING:
    from acp_broker.rpc.dispatch import Handler


class Peer:
    """Serves requests concurrently and makes its own. What is not JSON-RPC gets the standard error."""

    def __init__(self, reading: int, writing: int, handlers: Mapping[str, Handler], max_frame_bytes: int) -> None:
        self.outbox = Outbox(writing)
        self.changed = Signal()
        self.input_ended = False
        self.requests_in_hand = 0
        self.max_frame_bytes = max_frame_bytes
        self._reading = reading
        self._handlers = handlers
        self._ids = itertools.count(1)
        self._responses: dict[int, dict[str, Any] | None] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        async with background() as self._tasks:
            self._tasks.start_soon(self._keep_reading)
            self._tasks.start_soon(self.outbox.keep_writing)
            yield self

    async def finish_requests(self) -> None:
        """Return once the input has ended and every request in it has its response."""
        await self.changed.until(lambda: self.input_ended and not self.requests_in_hand)

    def notify(self, method: str, params: Any) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def request(self, method: str, params: Any) -> Any:
        request_id = self.begin(method, params)
        try:
            await self.changed.until(lambda: self.is_settled(request_id))
            return self.take_result(request_id)
        finally:
            self._responses.pop(request_id, None)

    def begin(self, method: str, params: Any) -> int:
        request_id = next(self._ids)
        self._responses[request_id] = None
        self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return request_id

    @property
    def awaited_responses(self) -> int:
        return len(self._responses)

    def is_settled(self, request_id: int) -> bool:
        return self._responses[request_id] is not None or self.input_ended

    def take_result(self, request_id: int) -> Any:
        response = self._responses.pop(request_id)
        if response is None:
            raise Disconnected
        if (error := response.get("error")) is None:
            return response.get("result")
        details = error if isinstance(error, dict) else {"message": error}
        code = details.get("code")
        raise RpcError(
            code if isinstance(code, int) else INTERNAL_ERROR, str(details.get("message", "")), details.get("data")
        )

    def send(self, message: Any) -> None:
        self.send_frame(to_json(message))

    def send_frame(self, frame: bytes) -> None:
        self.outbox.put(frame + b"\n")

    def receive_lines(self, lines: list[bytes]) -> None:
        for line in filter(bytes.strip, lines):
            try:
                message = decode(line)
            except ValueError as error:
                self.send(_error(None, PARSE_ERROR, f"Parse error: {error}"))
            else:
                self.receive(message)

    def receive(self, message: Any) -> None:
        if isinstance(message, dict) and "method" not in message and ("result" in message or "error" in message):
            if isinstance(request_id := message.get("id"), int) and self._responses.get(request_id, ()) is None:
                self._responses[request_id] = message
                self.changed.fire()
        else:
            self.requests_in_hand += 1
            self._tasks.start_soon(self._serve, message)

    async def before_next_read(self, last_size: int) -> None:
        pass

    def on_oversize(self) -> None:
        self.send(_error(None, INVALID_REQUEST, f"The line is longer than max_frame_bytes ({self.max_frame_bytes})"))

    def end_input(self) -> None:
        self.input_ended = True
        self.changed.fire()

    def fault_in(self, request: Any) -> str | None:
        """Why `request` is not a JSON-RPC request, if it is not."""
        if not isinstance(request, dict):
            return "a request is an object"
        if request.get("jsonrpc") != "2.0":
            return 'jsonrpc should be "2.0"'
        if not isinstance(request.get("method"), str):
            return "method should be a string"
        if not _is_id(request.get("id")):
            return "id should be a string or a number"
        if not isinstance(request.get("params"), dict | list | None):
            return "params should be an object"
        return None

    async def _keep_reading(self) -> None:
        splitter = LineSplitter(self.max_frame_bytes, self.on_oversize)
        while data := await read_some(self._reading):
            if lines := splitter.feed(data):
                self.receive_lines(lines)
                await self.before_next_read(len(data))
        self.receive_lines(splitter.feed(b"\n"))
        self.end_input()

    async def _serve(self, message: Any) -> None:
        try:
            is_batch = isinstance(message, list) and message
            if response := await (self._respond_to_batch(message) if is_batch else self._respond_to(message)):
                self.send(response)
        finally:
            self.requests_in_hand -= 1
            self.changed.fire()

    async def _respond_to_batch(self, requests: list[Any]) -> list[Any]:
        responses: list[Any] = [None] * len(requests)

        async def respond(index: int) -> None:
            responses[index] = await self._respond_to(requests[index])

        async with anyio.create_task_group() as tasks:
            for index in range(len(requests)):
                tasks.start_soon(respond, index)
        return [response for response in responses if response]

    async def _respond_to(self, request: Any) -> Any:
        from acp_broker.rpc.dispatch import dispatch

        if fault := self.fault_in(request):
            request_id = request.get("id") if isinstance(request, dict) else None
            return _error(request_id if _is_id(request_id) else None, INVALID_REQUEST, f"Invalid request: {fault}")
        return await dispatch(request, self._handlers)


def _is_id(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value is None or type(value) in (str, int)


def _error(request_id: object, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
