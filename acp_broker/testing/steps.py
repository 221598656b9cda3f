"""The stub's steps as typed functions. Each makes the table that docs/stub.md describes under the same name."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

Json = Mapping[str, Any]
Step = Mapping[str, Any]
Steps = Sequence[Step]
Path = str | os.PathLike[str]
Subject = Literal["prompt", "steer", "answer", "output", "mode", "model", "effort"]
StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]


class Tokens(TypedDict, total=False):
    input: int
    output: int
    thought: int
    cached_read: int
    cached_write: int


class Chunk(TypedDict, total=False):
    id: str
    meta: Json


class Stream(Chunk, total=False):
    repeat: int
    pace: float


class Call(Chunk, total=False):
    title: str
    kind: Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"]
    duration: float
    during: Steps
    leave_open: bool | Literal["if_denied"]
    ask: bool
    options: Mapping[str, Literal["allow_once", "allow_always", "reject_once", "reject_always"]]
    allowed: Steps
    denied: Steps


class ToolCall(Call, total=False):
    paths: Sequence[Path]
    input: Json
    output: str
    status: Literal["completed", "failed"]


class Edit(Call, total=False):
    text: str


class McpCall(Call, total=False):
    server: str
    input: Json


class Condition(TypedDict, total=False):
    contains: str
    lacks: str
    equals: str
    matches: str


class Branch(Condition, total=False):
    then: Steps
    otherwise: Steps


def _step(**keys: object) -> Step:
    return {key: value for key, value in keys.items() if value is not None}


def say(text: str, /, **options: Unpack[Stream]) -> Step:
    return _step(say=text, **options)


def think(text: str, /, **options: Unpack[Stream]) -> Step:
    return _step(think=text, **options)


def notice(text: str, /) -> Step:
    return _step(notice=text)


def plan(entries: Sequence[str], /, *, done: int | None = None) -> Step:
    return _step(plan=entries, done=done)


def usage(tokens: Tokens, /, *, cost: float | None = None) -> Step:
    return _step(usage=tokens, cost=cost)


def question(
    text: str, /, *, choices: Sequence[str] | None = None, answered: Steps | None = None, declined: Steps | None = None
) -> Step:
    return _step(question=text, choices=choices, answered=answered, declined=declined)


def update(content: Json, /) -> Step:
    return _step(update=content)


def request(method: str, /, *, params: Json | None = None) -> Step:
    return _step(request=method, params=params)


def raw(data: str | Sequence[int], /) -> Step:
    return _step(raw=data)


def tool(title: str, /, **options: Unpack[ToolCall]) -> Step:
    return _step(tool=title, **options)


def write(path: Path, /, **options: Unpack[Edit]) -> Step:
    return _step(write=path, **options)


def delete(path: Path, /, **options: Unpack[Call]) -> Step:
    return _step(delete=path, **options)


def run(command: str, /, **options: Unpack[Call]) -> Step:
    return _step(run=command, **options)


def client_read(path: Path, /, **options: Unpack[Call]) -> Step:
    return _step(client_read=path, **options)


def client_write(path: Path, /, **options: Unpack[Edit]) -> Step:
    return _step(client_write=path, **options)


def client_run(command: str, /, **options: Unpack[Call]) -> Step:
    return _step(client_run=command, **options)


def mcp(tool: str, /, **options: Unpack[McpCall]) -> Step:
    return _step(mcp=tool, **options)


def when(subject: Subject, /, **options: Unpack[Branch]) -> Step:
    return _step(when=subject, **options)


def expect(subject: Subject, /, **options: Unpack[Condition]) -> Step:
    return _step(expect=subject, **options)


def sleep(seconds: float, /) -> Step:
    return _step(sleep=seconds)


def hang() -> Step:
    return _step(hang=True)


def wait_for_file(path: Path, /) -> Step:
    return _step(wait_for_file=path)


def touch(path: Path, /) -> Step:
    return _step(touch=path)


def wait_for_steer() -> Step:
    return _step(wait_for_steer=True)


def stop(reason: StopReason, /) -> Step:
    return _step(stop=reason)


def fail(message: str, /, *, code: int | None = None, data: Json | None = None) -> Step:
    return _step(fail=message, code=code, data=data)


def huge_line(size: int, /, **options: Unpack[Chunk]) -> Step:
    return _step(huge_line=size, **options)


def banner(text: str, /) -> Step:
    return _step(banner=text)


def terminal_title(text: str, /) -> Step:
    return _step(terminal_title=text)


def split_characters(text: str, /, **options: Unpack[Chunk]) -> Step:
    return _step(split_characters=text, **options)


def lone_surrogate(text: str, /, **options: Unpack[Chunk]) -> Step:
    return _step(lone_surrogate=text, **options)


def flood_stderr(size: int, /) -> Step:
    return _step(flood_stderr=size)


def stop_reading() -> Step:
    return _step(stop_reading=True)


def never_answer() -> Step:
    return _step(never_answer=True)


def crash(exit_code: int = 1, /, *, stderr: str | None = None, hold_stdout: bool | None = None) -> Step:
    return _step(crash=exit_code, stderr=stderr, hold_stdout=hold_stdout)


def leave_child(
    how: Literal["plain", "setsid", "double_fork"] = "plain",
    /,
    *,
    hold_stdout: bool | None = None,
    clear_env: bool | None = None,
) -> Step:
    return _step(leave_child=how, hold_stdout=hold_stdout, clear_env=clear_env)


def odd_updates() -> Step:
    return _step(odd_updates=True)


def odd_requests() -> Step:
    return _step(odd_requests=True)


def ignore_stops() -> Step:
    return _step(ignore_stops=True)


def end_at_steer() -> Step:
    return _step(end_at_steer=True)


def say_late(text: str, /, **options: Unpack[Chunk]) -> Step:
    return _step(say_late=text, **options)


def misleading_options(path: Path, /, *, allowed: Steps | None = None, denied: Steps | None = None) -> Step:
    return _step(misleading_options=path, allowed=allowed, denied=denied)


def abandon_call(title: str, /) -> Step:
    return _step(abandon_call=title)


def provider_error(kind: Literal["auth", "quota", "provider"], /, **options: Unpack[Chunk]) -> Step:
    return _step(provider_error=kind, **options)


def false_claim(path: Path, /) -> Step:
    return _step(false_claim=path)


def terminal_escapes(text: str, /) -> Step:
    return _step(terminal_escapes=text)


def reveal_secret(variable: str, /, **options: Unpack[Chunk]) -> Step:
    return _step(reveal_secret=variable, **options)


def inline_mentions() -> Step:
    return _step(inline_mentions=True)


def not_logged_in() -> Step:
    return _step(not_logged_in=True)


def clash_on_lock(path: Path, /) -> Step:
    return _step(clash_on_lock=path)


def ignore_model() -> Step:
    return _step(ignore_model=True)


def forget_session() -> Step:
    return _step(forget_session=True)


def replay_history() -> Step:
    return _step(replay_history=True)


def delegate_again(agent: str, /) -> Step:
    return _step(delegate_again=agent)
