"""How a process with another environment finds a run's secrets in a text, without being told them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import accumulate, compress, count
from operator import sub
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from acp_broker.runs.record.redaction import Redactor

_BLOCK_BYTES = 1 << 20


class _Fingerprint(NamedTuple):
    """Some 30 bits: few texts match by chance, and countless keys would."""

    size: int
    total: int
    """The sum of its bytes, which is quick to try at every offset."""
    check: int


def save(redactor: Redactor, file: Path) -> None:
    file.write_text(json.dumps(list(_of_secrets(redactor))))


def completed(redactor: Redactor, file: Path, texts: Iterable[bytes]) -> Redactor:
    """`redactor`, and those secrets of the one saved in `file` that stand in `texts`."""
    try:
        unknown = {_Fingerprint(*row) for row in json.loads(file.read_bytes())} - _of_secrets(redactor)
    except (FileNotFoundError, json.JSONDecodeError):  # its process was killed before the agent had a prompt
        return redactor
    found: set[str] = set()
    for source in map(BytesIO, texts if unknown else ()):
        while block := b"".join(source.readlines(_BLOCK_BYTES)):
            for match in _matches(unknown, block):
                with suppress(UnicodeDecodeError):
                    found.add(match.decode())
    return Redactor([*redactor.secrets, *found]) if found else redactor


def _matches(wanted: Iterable[_Fingerprint], data: bytes) -> Iterator[bytes]:
    sums = [0, *accumulate(data)]
    for each in wanted:
        for start in compress(count(), map(each.total.__eq__, map(sub, sums[each.size :], sums))):
            if _of(candidate := data[start : start + each.size]) == each:
                yield candidate


def _of_secrets(redactor: Redactor) -> set[_Fingerprint]:
    return {_of(secret.encode()) for secret in redactor.secrets}


def _of(data: bytes) -> _Fingerprint:
    return _Fingerprint(len(data), sum(data), crc32(data) & 0xFFFFF)
