"""JSON-RPC lines on the raw standard descriptors, which no locale or buffer can alter."""

import json
import os
import threading
from collections.abc import Iterable, Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Table = dict[str, "Any"]

STDIN, STDOUT, STDERR = 0, 1, 2
BLOCK_BYTES = 64 * 1024
VERDICT = "stub_verdict"

AUTH_REQUIRED = -32000
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.body: Table = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data


def encode_text(text: str) -> bytes:
    # A lone surrogate comes out as \udXXX, which is also its JSON escape.
    return text.encode("utf-8", "backslashreplace")


def encode_frame(message: Table) -> bytes:
    return encode_text(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False, separators=(",", ":")) + "\n")


def repeat_in_blocks(unit: bytes, count: int) -> Iterator[bytes]:
    """Yield `unit * count` in pieces, so that a flood costs the stub little memory and few writes."""
    units_per_block = max(1, BLOCK_BYTES // len(unit))
    for sent in range(0, count, units_per_block):
        yield unit * min(units_per_block, count - sent)


def write_all(descriptor: int, data: bytes) -> None:
    remaining = memoryview(data)
    try:
        while remaining:
            remaining = remaining[os.write(descriptor, remaining) :]
    except BrokenPipeError:
        return  # The client is gone; the end of stdin decides whether the stub goes too.


def tell(text: str) -> None:
    write_all(STDERR, encode_text(f"stub: {text}\n"))


def append_to_file(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with open(path, "ab") as file:
        file.write(data)


class Wire:
    def __init__(self, log_path: str | None) -> None:
        self.reading = True
        self.exit_code = 0
        self._log_path = log_path
        self._write_lock = threading.Lock()
        if log_path:
            append_to_file(log_path, b"")  # A bad path should fail at the start.

    def lines(self) -> Iterator[bytes]:
        """Yield the client's lines until stdin ends or `reading` is turned off."""
        with open(STDIN, "rb", closefd=False) as stdin:
            # Peeking first lets `reading` be turned off while this thread waits for the next line.
            while stdin.peek(1) and self.reading:
                line = stdin.readline()
                if self._log_path:
                    append_to_file(self._log_path, line.removesuffix(b"\n") + b"\n")
                if line.strip():
                    yield line

    def judge(self, place: str, fault: str | None) -> None:
        """Put a verdict on the client in the log, where a test finds it even if the stub is killed next."""
        if self._log_path:
            append_to_file(self._log_path, json.dumps({VERDICT: place, "fault": fault}).encode() + b"\n")
        if fault:
            self.exit_code = 1
            tell(f"{place}: {fault}")

    def send(self, message: Table) -> None:
        self.write(encode_frame(message))

    def write(self, data: bytes) -> None:
        self.write_pieces([data])

    def write_pieces(self, pieces: Iterable[bytes]) -> None:
        """Write each piece by itself, with nothing from another thread in between."""
        with self._write_lock:
            for piece in pieces:
                write_all(STDOUT, piece)
