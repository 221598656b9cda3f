"""A flag for each field of `Task`."""

import os
import sys
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.task import MAX_TEXT_CHARS, Task

_SHORT = {"agent": ["-a"]}
_METAVARS = {
    **dict.fromkeys(("agent", "fallback", "model", "effort", "mcp_servers"), "NAME"),
    **dict.fromkeys(("max_tool_calls", "max_cost_usd", "retries", "max_summary_chars"), "N"),
    **dict.fromkeys(("timeout", "idle_timeout"), "DURATION"),
    "cwd": "FOLDER",
    "files": "FILE",
    "allow_commands": "PATTERN",
}
_MAX_UTF8_BYTES = 4


def task_flags() -> list[click.Parameter]:
    names = ["agent", "cwd", *Task.model_fields]
    return [_flag(name, Task.model_fields[name]) for name in dict.fromkeys(names) if name != "goal"]


def given_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    fields = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value not in (None, ())
    }
    return fields | ({"files": list(map(os.path.abspath, fields["files"]))} if "files" in fields else {})


def text_or_stdin(text: str) -> str:
    if text != "-":
        return text
    try:
        return sys.stdin.buffer.read(MAX_TEXT_CHARS * _MAX_UTF8_BYTES + 1).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"Standard input is not UTF-8 text at byte {error.start}") from None


def _flag(name: str, field: FieldInfo) -> click.Option:
    annotation = field.annotation
    is_list = get_origin(annotation) is list
    flag = "--" + (name.removesuffix("s") if is_list else name).replace("_", "-")
    metavar = "|".join(get_args(annotation)) if get_origin(annotation) is Literal else _METAVARS.get(name, "TEXT")
    note = " Repeatable." if is_list else "" if field.default is None else f" Default: {field.default}."
    return click.Option(
        [*_SHORT.get(name, []), flag, name], multiple=is_list, metavar=metavar, help=f"{field.description}{note}"
    )
