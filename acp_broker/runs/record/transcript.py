"""A run's full record: one JSON object a line, each starting with its type."""

import time
from collections.abc import Collection
from pathlib import Path

from pydantic_core import from_json, to_json

from acp_broker.contract.events import EVENT_TYPES, Event, EventType

FILE_NAME = "transcript.jsonl"
FORMAT_VERSION = 1
_INDENT = " " * 18


class TranscriptWriter:
    """Entries gather until `flush`, which is one write. The file is open only for that, as runs queue by thousands."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._path = folder / FILE_NAME
        self._room = max_bytes
        self._began = time.monotonic()
        self._unwritten = [to_json({"type": "transcript", "version": FORMAT_VERSION, "run": folder.name})]

    def add(self, event_type: EventType, text: str, *, continues: bool = False) -> None:
        if self._room >= 0 or event_type == "status":
            self._append(self._event(event_type, text, continues))

    def add_frame(self, direction: str, frame: bytes) -> None:
        if self._room >= 0:
            self._append(b'{"type":"%s","time":%.3f,"frame":%s}' % (direction.encode(), self._now(), frame))

    def flush(self) -> None:
        if self._unwritten:
            entries, self._unwritten = self._unwritten, []
            with open(self._path, "ab") as file:
                file.write(b"\n".join([*entries, b""]))

    def _append(self, entry: bytes) -> None:
        if 0 <= self._room <= len(entry):
            self._room = -1
            entry = self._event("notice", "Recording stops here: the transcript reached max_transcript_bytes.", False)
        self._room -= len(entry) + 1
        self._unwritten.append(entry)

    def _event(self, event_type: EventType, text: str, continues: bool) -> bytes:
        ending = b',"continues":true}' if continues else b"}"
        return b'{"type":"%s","time":%.3f,"text":%s%s' % (event_type.encode(), self._now(), to_json(text), ending)

    def _now(self) -> float:
        return time.monotonic() - self._began


def read_events(
    folder: Path, offset: int, size: int, types: Collection[EventType] = EVENT_TYPES
) -> tuple[list[Event], int, bool]:
    """The events in about `size` bytes of them from `offset`, where to go on, and whether there is more already."""
    openings = tuple(b'{"type":"%s"' % name.encode() for name in types)
    events: list[Event] = []
    scan_end = offset + max(size, 1 << 20)
    try:
        with (folder / FILE_NAME).open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                if size <= 0 or offset >= scan_end:
                    return events, offset, True
                offset += len(line)
                if line.startswith(openings):
                    size -= len(line)
                    events.append(Event(**from_json(line)))
    except FileNotFoundError:
        pass
    return events, offset, False


def read_page(folder: Path, offset: int, size: int) -> tuple[str, int | None]:
    events, offset, has_more = read_events(folder, offset, size)
    printer = EventPrinter()
    return "".join(map(printer.text_of, events)) + printer.finish(), offset if has_more else None


class EventPrinter:
    """Turns events into a log for people: a line each, with streamed text joined up."""

    def __init__(self) -> None:
        self._open_type: EventType | None = None
        self._at_line_start = True

    def text_of(self, event: Event) -> str:
        joins = event.continues and event.type == self._open_type
        text = "" if joins else f"{self.finish()}{event.time:7.1f}s {event.type:<9}"
        if joins and self._at_line_start:
            text = _INDENT
        body = event.text.removesuffix("\n").replace("\n", "\n" + _INDENT)
        self._open_type, self._at_line_start = event.type, event.text.endswith("\n")
        is_streamed = event.type in ("message", "thought", "stderr")
        return text + body + ("\n" if self._at_line_start else "" if is_streamed else self.finish())

    def finish(self) -> str:
        ending = "" if self._at_line_start else "\n"
        self._at_line_start = True
        return ending
