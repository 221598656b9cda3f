"""Everything that a scenario may say. A new step is one function and one row of `STEPS`.

A shape is a type, a literal, a tuple of alternatives, a `range`, `[shape]` for a list, `{key: shape}` for a table
whose keys are all optional, `{str: shape}` for a table with any keys, or `STEP`. `float` is a number from 0 up.
"""

from .session import SETTINGS
from .stage import Player, Stage
from .steps import faults, flow, messages, tools
from .wire import Table

STEP = object()
STEP_LIST = [STEP]
COUNT = range(2**63)
BYTE = range(256)

TOOL_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other")
OPTION_KINDS = ("allow_once", "allow_always", "reject_once", "reject_always")
STOP_REASONS = ("end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled")

CHUNK: Table = {"id": str, "meta": dict}
STREAM: Table = {**CHUNK, "repeat": COUNT, "pace": float}
CALL: Table = {
    "id": str,
    "title": str,
    "kind": TOOL_KINDS,
    "meta": dict,
    "duration": float,
    "during": STEP_LIST,
    "leave_open": (bool, "if_denied"),
    "ask": bool,
    "options": {str: OPTION_KINDS},
    "allowed": STEP_LIST,
    "denied": STEP_LIST,
}

# A verb, what plays it, the shape of its value, and its options.
STEPS: dict[str, tuple[Player, object, Table]] = {
    "say": (messages.say, str, STREAM),
    "think": (messages.think, str, STREAM),
    "notice": (messages.notice, str, {}),
    "plan": (messages.plan, [str], {"done": COUNT}),
    "usage": (messages.usage, dict.fromkeys(messages.USAGE_FIELDS, COUNT), {"cost": float}),
    "question": (messages.question, str, {"choices": [str], "answered": STEP_LIST, "declined": STEP_LIST}),
    "update": (messages.update, dict, {}),
    "request": (messages.request, str, {"params": dict}),
    "raw": (messages.raw, (str, [BYTE]), {}),
    "tool": (
        tools.tool,
        str,
        {**CALL, "paths": [str], "input": dict, "output": str, "status": ("completed", "failed")},
    ),
    "write": (tools.write, str, {**CALL, "text": str}),
    "delete": (tools.delete, str, CALL),
    "run": (tools.run, str, CALL),
    "sleep": (flow.sleep, float, {}),
    "hang": (flow.hang, True, {}),
    "wait_for_file": (flow.wait_for_file, str, {}),
    "touch": (flow.touch, str, {}),
    "wait_for_steer": (flow.wait_for_steer, True, {}),
    "stop": (flow.stop, STOP_REASONS, {}),
    "fail": (flow.fail, str, {"code": int, "data": dict}),
    "huge_line": (faults.huge_line, COUNT, CHUNK),
    "banner": (faults.banner, str, {}),
    "terminal_title": (faults.terminal_title, str, {}),
    "split_characters": (faults.split_characters, str, CHUNK),
    "lone_surrogate": (faults.lone_surrogate, str, CHUNK),
    "flood_stderr": (faults.flood_stderr, COUNT, {}),
    "stop_reading": (faults.stop_reading, True, {}),
    "never_answer": (faults.never_answer, True, {}),
    "crash": (faults.crash, BYTE, {"stderr": str, "hold_stdout": bool}),
    "leave_child": (faults.leave_child, ("plain", "setsid", "double_fork"), {"hold_stdout": bool, "clear_env": bool}),
}

AGENT_FLAGS: Table = {
    "steering": (bool, "ends_turn"),
    "modes": [str],
    "models": [str],
    "efforts": [str],
    "ignore_settings": [tuple(SETTINGS)],
    "close": bool,
    "history": str,
    "restore": [("load", "resume")],
    "protocol_version": COUNT,
    "log": str,
    "pid_file": str,
    "on_initialize": STEP_LIST,
    "on_new_session": STEP_LIST,
    "on_restore": STEP_LIST,
    "cancel_waits_for_answer": bool,
    "ignore_cancel": bool,
    "ignore_eof": bool,
    "ignore_sigterm": bool,
}

TURN: Table = {"steps": STEP_LIST, "after": STEP_LIST}
SCENARIO: Table = {**TURN, "turns": [{**TURN, "match": str}], "agent": AGENT_FLAGS}


def verbs_in(step: Table) -> list[str]:
    return [key for key in step if key in STEPS]


def play_step(stage: Stage, step: Table) -> None:
    play, _, options = STEPS[verbs_in(step)[0]]
    # A branch is filled in when it is played, since it may use the answer that led to it.
    play(stage, {key: value if options.get(key) is STEP_LIST else stage.fill_in(value) for key, value in step.items()})
