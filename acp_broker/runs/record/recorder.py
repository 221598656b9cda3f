"""Writing down what happens in a run, with secrets replaced."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from acp_broker.contract.events import EventType
from acp_broker.runs.record.answer import AnswerWriter
from acp_broker.runs.record.redaction import Redactor, StreamRedactor, without_server_settings
from acp_broker.runs.record.transcript import TranscriptWriter

# A flood of logging must not use up the room that the conversation needs.
_MAX_STDERR_CHARS = 1 << 20


class Recorder:
    def __init__(self, folder: Path, max_bytes: int, redactor: Redactor, on_error: Callable[[OSError], None]) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._redactor = redactor
        self._on_error = on_error
        self._transcript = TranscriptWriter(folder, max_bytes)
        self._answer: AnswerWriter | None = None
        self._streams: dict[EventType, StreamRedactor] = {}
        self._stderr_room = _MAX_STDERR_CHARS

    def note(self, event_type: EventType, text: str) -> None:
        self._transcript.add(event_type, self._redactor.text(text))

    def frame(self, direction: str, frame: bytes) -> None:
        if direction == "sent":
            frame = without_server_settings(frame)
        self._transcript.add_frame(direction, self._redactor.json(frame))

    def stream(self, event_type: EventType, text: str, *, starts: bool = False) -> None:
        if starts:
            self.end_stream(event_type)
        continues = event_type in self._streams
        if not continues:
            self._streams[event_type] = StreamRedactor(self._redactor)
        stream = self._streams[event_type]
        self._write(event_type, stream.feed(text), continues, stream.rest)

    def is_streaming(self, event_type: EventType) -> bool:
        return event_type in self._streams

    def end_stream(self, event_type: EventType) -> None:
        if (stream := self._streams.pop(event_type, None)) and (held := stream.finish()):
            self._write(event_type, held, True, "")

    def stderr(self, text: str) -> None:
        if self._stderr_room > 0:
            self._stderr_room -= len(text)
            self.stream("stderr", text)
            if self._stderr_room <= 0:
                self.note("notice", "The rest of the agent's standard error is not recorded.")
            self.flush()

    def flush(self) -> None:
        try:
            if self._answer:
                self._answer.flush()
            self._transcript.flush()
        except OSError as error:
            self._on_error(error)

    def close(self) -> None:
        for event_type in list(self._streams):
            self.end_stream(event_type)
        self.flush()
        if self._answer:
            # Only what an earlier write has reported can fail here.
            with suppress(OSError):
                self._answer.close()

    def _write(self, event_type: EventType, text: str, continues: bool, held: str) -> None:
        self._transcript.add(event_type, text, continues=continues)
        if event_type == "message":
            try:
                self._answer = self._answer or AnswerWriter(self._folder, self._max_bytes)
                self._answer.add(text, starts_message=not continues, provisional=held)
            except OSError as error:
                self._on_error(error)
