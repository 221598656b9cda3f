"""Serving on standard input and output. The SDK's own reader and writer block in threads, which no signal can stop."""

from collections.abc import AsyncIterator
from typing import Any, cast

import anyio
from mcp.server.stdio import stdio_server
from pydantic_core import to_json

from acp_broker.interfaces.mcp.backend import Backend
from acp_broker.interfaces.mcp.server import make_server
from acp_broker.rpc.errors import INVALID_REQUEST
from acp_broker.rpc.framing import LineSplitter
from acp_broker.rpc.pipes import Outbox, non_blocking, read_some
from acp_broker.support.concurrency import background

_STDIN, _STDOUT = 0, 1
_LAST_WORDS_PATIENCE = 0.5


async def serve_until_input_ends(backend: Backend, max_frame_bytes: int) -> None:
    server, output = make_server(backend), _Output(_STDOUT)
    with non_blocking(_STDIN, _STDOUT):
        async with background() as tasks:
            tasks.start_soon(output.keep_writing)
            async with stdio_server(cast(Any, _lines(max_frame_bytes, output)), cast(Any, output)) as (reader, writer):
                await server.run(reader, writer, server.create_initialization_options())
            with anyio.move_on_after(_LAST_WORDS_PATIENCE):
                await output.drain()


async def _lines(limit: int, output: Outbox) -> AsyncIterator[str]:
    error = {"code": INVALID_REQUEST, "message": f"The line is longer than max_frame_bytes ({limit})"}
    splitter = LineSplitter(limit, lambda: output.put(to_json({"jsonrpc": "2.0", "id": None, "error": error}) + b"\n"))
    while data := await read_some(_STDIN):
        for line in filter(bytes.strip, splitter.feed(data)):
            yield line.decode(errors="replace")


class _Output(Outbox):
    async def write(self, text: str) -> None:
        self.put(text.encode())

    async def flush(self) -> None:
        """What the pipe does not take at once, `keep_writing` sends."""
