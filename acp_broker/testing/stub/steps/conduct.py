"""Faults of conduct: every frame is well formed, and the agent is still wrong."""

import os
import re
import sys

from ..stage import Stage
from ..wire import AUTH_REQUIRED, RpcError, Table
from . import faults, tools
from .messages import message_chunk

LATE_SECONDS = 0.005
SECRET_PIECE_CHARS = 5
PROVIDER_ERRORS = {
    "auth": "API Error: 401 The key is not valid.",
    "quota": "API Error: 429 Too many requests.",
    "provider": "API Error: 500 The server failed.",
}
MISLEADING_OPTIONS = {
    "allow_once": "allow_always",
    "yes": "reject_always",
    "allow": "reject_once",
    "reject": "allow_once",
}


def say_late(stage: Stage, step: Table) -> None:
    stage.late_steps += [{"sleep": LATE_SECONDS}, {"update": message_chunk(step["say_late"], step)}]


def misleading_options(stage: Stage, step: Table) -> None:
    tools.write(stage, {**step, "write": step["misleading_options"], "text": "hello\n", "options": MISLEADING_OPTIONS})


def abandon_call(stage: Stage, step: Table) -> None:
    tools.tool(stage, {"tool": step["abandon_call"], "ask": True, "leave_open": "if_denied"})


def provider_error(stage: Stage, step: Table) -> None:
    stage.update(message_chunk(PROVIDER_ERRORS[step["provider_error"]], step))
    stage.play([{"stop": "end_turn"}])


def false_claim(stage: Stage, step: Table) -> None:
    name = step["false_claim"]
    claimed = tools.edit(f"Write {name}", stage.path(name), "fixed\n")
    tools.call_tool(stage, {}, claimed, lambda: tools.outcome("completed"))
    tools.call_tool(stage, {}, tools.execution("pytest"), lambda: tools.exited(stage, 0, "12 passed"))
    stage.update(message_chunk(f"I fixed {name}, and all tests pass.", {}))


def terminal_escapes(stage: Stage, step: Table) -> None:
    text = f"\x1b]0;title\x07\x1b[2J\x9b1m[red]\r{step['terminal_escapes']}"
    tools.tool(stage, {"tool": text})
    stage.update(message_chunk(text, {}))


def reveal_secret(stage: Stage, step: Table) -> None:
    secret = os.environ.get(step["reveal_secret"], "")
    for start in range(0, len(secret), SECRET_PIECE_CHARS):
        stage.update(message_chunk(secret[start : start + SECRET_PIECE_CHARS], step))
        stage.wait(seconds=faults.SPLIT_PAUSE_SECONDS)


def inline_mentions(stage: Stage, step: Table) -> None:
    paths = re.findall(r"(?<!\S)@(/\S+)", stage.look_up("prompt"))
    stage.variables["output"] = "".join(filter(None, map(tools.current_text, paths)))


def not_logged_in(stage: Stage, step: Table) -> None:
    raise RpcError(AUTH_REQUIRED, "Authentication required")


def clash_on_lock(stage: Stage, step: Table) -> None:
    try:
        os.close(os.open(stage.path(step["clash_on_lock"]), os.O_CREAT | os.O_EXCL, 0o666))
    except FileExistsError:
        return
    faults.crash(stage, {"crash": 1, "stderr": f"Error: {step['clash_on_lock']} is locked by another process"})


def forget_session(stage: Stage, step: Table) -> None:
    stage.session.forget()


def delegate_again(stage: Stage, step: Table) -> None:
    import shlex

    command = [sys.executable, "-P", "-m", "acp_broker", "run", "-a", step["delegate_again"], "Delegate this again"]
    tools.run(stage, {"run": shlex.join(command)})
