"""The agent's last message. It lives in a file, so that it costs no memory and outlasts a killed broker."""

import os
from pathlib import Path

FILE_NAME = "answer.txt"
_MAX_BYTES_PER_CHAR = 4
_MIN_KEPT = 20
_KEPT_TAIL = 2 << 20


class AnswerWriter:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._max_bytes = max(max_bytes, 4 * _KEPT_TAIL)
        self._file = (folder / FILE_NAME).open("w+b")
        self._size = 0
        self._written = 0
        self._unwritten: list[str] = []
        self._provisional = ""

    def add(self, text: str, *, starts_message: bool, provisional: str) -> None:
        """Add `text`, and after it `provisional`, which the next addition replaces."""
        if starts_message:
            self._size = 0
            self._unwritten.clear()
        self._unwritten.append(text)
        self._provisional = provisional

    def flush(self) -> None:
        if not self._unwritten:
            return
        text, self._unwritten = "".join(self._unwritten), []
        if self._written != self._size:
            self._file.truncate(self._file.seek(self._size))
        self._size += self._file.write(text.encode())
        if self._size > self._max_bytes:
            self._cut_the_middle()
        self._written = self._size + self._file.write(self._provisional.encode())
        self._file.flush()

    def _cut_the_middle(self) -> None:
        self._file.seek(self._size - _KEPT_TAIL)
        tail = self._file.read(_KEPT_TAIL)
        self._file.seek(self._max_bytes // 2)
        self._file.write("\n[… cut at max_transcript_bytes …]\n".encode() + tail)
        self._size = self._file.truncate()

    def close(self) -> None:
        self._file.close()


def read_summary(folder: Path, limit: int) -> tuple[str | None, bool]:
    """The answer within `limit` characters, and whether it had to be cut."""
    reach = limit * _MAX_BYTES_PER_CHAR
    try:
        with (folder / FILE_NAME).open("rb") as file:
            head = file.read(reach).decode(errors="ignore")
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - reach, 0))
            tail = file.read(reach).decode(errors="ignore")
    except FileNotFoundError:
        return None, False
    if size <= reach and len(head) <= limit:
        return head or None, False
    cut = f'\n[… cut from {size:,} bytes, see transcript("{folder.name}", part="answer") …]\n'
    if len(cut) + _MIN_KEPT > limit:
        cut = "…"
    kept = limit - len(cut)
    return head[: kept - kept // 2] + cut + tail[len(tail) - kept // 2 :], True
