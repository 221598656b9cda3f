"""Faults of the wire and the process."""

import itertools
import os
import threading
import time
from collections.abc import Iterator

from ..stage import Stage
from ..wire import STDERR, Table, encode_frame, encode_text, repeat_in_blocks, write_all
from .messages import message_chunk

SPLIT_PAUSE_SECONDS = 0.003
STDERR_LINE = b"stub: noise on stderr".ljust(79, b".") + b"\n"
ODD_UPDATES: list[Table] = [
    {"sessionUpdate": "weather_report", "sky": "clear"},
    {"content": "no kind at all"},
    {"sessionUpdate": ["tool_call"]},
    {"sessionUpdate": "agent_message_chunk", "content": 7},
    {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": 7}, "messageId": []},
    {"sessionUpdate": "plan", "entries": "none"},
    {"sessionUpdate": "usage_update", "used": "many", "cost": "free"},
    {"sessionUpdate": "tool_call", "toolCallId": {}, "title": 7, "kind": [], "status": "completed"},
    {"sessionUpdate": "tool_call_update", "toolCallId": "early", "status": "completed"},
    {"sessionUpdate": "tool_call", "toolCallId": "early", "title": "Announced late", "status": "completed"},
]
ODD_FRAMES: list[Table] = [
    {"method": "session/update", "params": None},
    {"method": "_stub/unknown"},
    {"id": "never-asked", "result": {}},
]


def huge_line(stage: Stage, step: Table) -> None:
    frame = stage.session.encode_update(message_chunk("", step))
    head, text_key, tail = frame.partition(b'"text":"')
    padding = repeat_in_blocks(b"x", step["huge_line"] - len(frame.rstrip()))
    stage.wire.write_pieces(itertools.chain([head + text_key], padding, [tail]))


def banner(stage: Stage, step: Table) -> None:
    stage.wire.write(encode_text(step["banner"] + "\n"))


def terminal_title(stage: Stage, step: Table) -> None:
    stage.wire.write(encode_text(f"\x1b]0;{step['terminal_title']}\x07"))


def split_characters(stage: Stage, step: Table) -> None:
    frame = stage.session.encode_update(message_chunk(step["split_characters"], step))
    stage.wire.write_pieces(_cut_inside_characters(frame))


def _cut_inside_characters(data: bytes) -> Iterator[bytes]:
    start = 0
    for index, byte in enumerate(data):
        if byte & 0b1100_0000 == 0b1000_0000:  # A UTF-8 continuation byte.
            yield data[start:index]
            start = index
            time.sleep(SPLIT_PAUSE_SECONDS)  # Or the pipe would join the pieces again.
    yield data[start:]


def lone_surrogate(stage: Stage, step: Table) -> None:
    stage.update(message_chunk(step["lone_surrogate"] + "\ud83d", step))


def odd_updates(stage: Stage, step: Table) -> None:
    stage.wire.write_pieces([*map(stage.session.encode_update, ODD_UPDATES), *map(encode_frame, ODD_FRAMES)])


def odd_requests(stage: Stage, step: Table) -> None:
    stage.request("_stub/unknown", {})
    stage.request("fs/read_text_file", {"path": stage.path("notes.txt")})
    stage.request("session/request_permission", {"toolCall": 7, "options": "none"})
    stage.request("elicitation/create", {})


def flood_stderr(stage: Stage, step: Table) -> None:
    lines, rest = divmod(step["flood_stderr"], len(STDERR_LINE))
    for block in itertools.chain(repeat_in_blocks(STDERR_LINE, lines), [STDERR_LINE[:rest]]):
        write_all(STDERR, block)


def stop_reading(stage: Stage, step: Table) -> None:
    stage.wire.reading = False


def never_answer(stage: Stage, step: Table) -> None:
    threading.Event().wait()


def crash(stage: Stage, step: Table) -> None:
    if step.get("hold_stdout"):
        stage.shared.processes.leave_child("double_fork", stage.session.cwd, hold_stdout=True)
    if "stderr" in step:
        write_all(STDERR, encode_text(step["stderr"] + "\n"))
    os._exit(step["crash"])


def leave_child(stage: Stage, step: Table) -> None:
    stage.shared.processes.leave_child(
        step["leave_child"],
        stage.session.cwd,
        hold_stdout=step.get("hold_stdout", False),
        clear_env=step.get("clear_env", False),
    )
