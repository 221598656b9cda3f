"""A flag for each field of `Task`."""

import json
import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from acp_broker.contract.errors import InvalidInput
from acp_broker.contract.task import MAX_TEXT_CHARS, Task

_SHORT = {"agent": ["-a"]}
_METAVARS = {
    **dict.fromkeys(("agent", "fallback", "model", "effort", "mcp_servers", "reviewer"), "NAME"),
    **dict.fromkeys(("max_tool_calls", "max_cost_usd", "retries", "max_rounds", "max_summary_chars"), "N"),
    **dict.fromkeys(("timeout", "idle_timeout"), "DURATION"),
    **dict.fromkeys(("setup", "verify"), "COMMAND"),
    "output_schema": "JSON|FILE",
    "cwd": "FOLDER",
    "base": "REF",
    "files": "FILE",
    "allow_commands": "PATTERN",
    "allow_paths": "PATH",
    "allow_hosts": "HOST",
    **dict.fromkeys(("protect", "hide"), "GLOB"),
}
_MAX_UTF8_BYTES = 4


def task_flags(*, without: Collection[str] = ()) -> list[click.Parameter]:
    names = dict.fromkeys(["agent", "cwd", *Task.model_fields])
    return [_flag(name, Task.model_fields[name]) for name in names if name not in ("goal", *without)]


def given_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    fields = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value not in (None, ())
    }
    for name in fields.keys() & {"files", "allow_paths"}:
        fields[name] = [os.path.abspath(os.path.expanduser(path)) for path in fields[name]]
    if "output_schema" in fields:
        fields["output_schema"] = _json_or_file(values["output_schema"])
    return fields


def _json_or_file(given: str) -> Any:
    try:
        return json.loads(given if given.lstrip().startswith("{") else Path(given).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput(f"output_schema: neither JSON nor a file of it: {error}") from None


def text_or_stdin(text: str) -> str:
    if text != "-":
        return text
    try:
        return sys.stdin.buffer.read(MAX_TEXT_CHARS * _MAX_UTF8_BYTES + 1).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"Standard input is not UTF-8 text at byte {error.start}") from None


def _flag(name: str, field: FieldInfo) -> click.Option:
    annotation = field.annotation
    if annotation == bool | None:
        return click.Option([f"--{name}/--no-{name}"], default=None, help=field.description)
    is_list = get_origin(annotation) is list
    flag = "--" + (name.removesuffix("s") if is_list else name).replace("_", "-")
    metavar = "|".join(get_args(annotation)) if get_origin(annotation) is Literal else _METAVARS.get(name, "TEXT")
    note = " Repeatable." if is_list else "" if field.default is None else f" Default: {field.default}."
    return click.Option(
        [*_SHORT.get(name, []), flag, name], multiple=is_list, metavar=metavar, help=f"{field.description}{note}"
    )
