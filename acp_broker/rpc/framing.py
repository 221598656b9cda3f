"""One JSON value a line."""

import json
from collections.abc import Callable
from itertools import chain
from typing import Any

from pydantic_core import from_json

from acp_broker.support.text import join_surrogates

# Python's own limit depends on its version, and from 3.14 on the size of the stack.
_MAX_DEPTH = 1000


class LineSplitter:
    """Cuts bytes into lines. A line past the limit is reported at once and skipped without being held."""

    def __init__(self, limit: int, on_oversize: Callable[[], None]) -> None:
        self._limit = limit
        self._on_oversize = on_oversize
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines:
            self._extend(lines[0])
            lines[0] = bytes(self._partial)
            self._partial.clear()
            self._skipping = False
            if len(data) > self._limit:
                lines = [line for line in lines if self._fits(len(line))]
        self._extend(rest)
        return lines

    def _extend(self, piece: bytes) -> None:
        if self._skipping:
            return
        if self._fits(len(self._partial) + len(piece)):
            self._partial += piece
        else:
            self._partial.clear()
            self._skipping = True

    def _fits(self, size: int) -> bool:
        if size > self._limit:
            self._on_oversize()
        return size <= self._limit


def decode(line: bytes) -> Any:
    """Parse a line, or raise ValueError."""
    try:
        return from_json(line, allow_inf_nan=False)
    except ValueError:
        return without_surrogates(decode_slowly(line.decode("utf-8-sig")))


def decode_slowly(text: str) -> Any:
    """Parse what the fast parser refuses but JavaScript writes: halves of UTF-16 pairs, and deep nesting."""
    try:
        value = json.loads(text, parse_constant=lambda _: None)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    level = [value]
    for _ in range(_MAX_DEPTH):
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := list(chain.from_iterable(holders))):
            return value
    raise ValueError("nested too deeply")


def without_surrogates(value: Any) -> Any:
    try:
        return decode_slowly(join_surrogates(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("nested too deeply") from None
