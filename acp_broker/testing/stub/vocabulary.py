"""Everything that a scenario may say. A new step is one function and one row of `STEPS`."""

import re

from .session import SETTINGS
from .shapes import BYTE, COUNT, Varying, error_at, nearest
from .stage import Player, Stage
from .steps import client, conditions, conduct, faults, flow, mcp, messages, tools
from .wire import Table


def _step_shape(step: Table, place: str) -> Table:
    match verbs_in(step):
        case [verb]:
            _, value_shape, options = STEPS[verb]
            if CONDITION.keys() <= options.keys():
                _check_condition(step, place)
            return {verb: value_shape, **options}
        case []:
            key = next(iter(step), "")
            raise error_at(place, f"unknown step {key!r}{nearest(key, STEPS) or '; the steps are ' + ', '.join(STEPS)}")
        case verbs:
            raise error_at(place, f"a step has one verb, and this has {' and '.join(verbs)}")


def _check_condition(step: Table, place: str) -> None:
    if len(step) == 1 or (step.keys().isdisjoint(CONDITION) and step.keys() <= STEPS["when"][2].keys() | {"when"}):
        raise error_at(place, f"needs one of {', '.join(CONDITION)}")
    try:
        re.compile(str(step.get("matches", "")))
    except re.error as error:
        raise error_at(f"{place}.matches", f"not a regular expression: {error}") from None


STEP_LIST = [Varying(_step_shape)]

TOOL_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other")
OPTION_KINDS = ("allow_once", "allow_always", "reject_once", "reject_always")
STOP_REASONS = ("end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled")

CHUNK: Table = {"id": str, "meta": dict}
STREAM: Table = {**CHUNK, "repeat": COUNT, "pace": float}
CONDITION: Table = dict.fromkeys(conditions.TESTS, str)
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
    "client_read": (client.read, str, CALL),
    "client_write": (client.write, str, {**CALL, "text": str}),
    "client_run": (client.run, str, CALL),
    "mcp": (mcp.call, str, {**CALL, "server": str, "input": dict}),
    "when": (conditions.when, conditions.SUBJECTS, {**CONDITION, "then": STEP_LIST, "otherwise": STEP_LIST}),
    "expect": (conditions.expect, conditions.SUBJECTS, CONDITION),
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
    "odd_updates": (faults.odd_updates, True, {}),
    "odd_requests": (faults.odd_requests, True, {}),
    "ignore_stops": (flow.hang, True, {}),
    "end_at_steer": (flow.hang, True, {}),
    "say_late": (conduct.say_late, str, CHUNK),
    "misleading_options": (conduct.misleading_options, str, {"allowed": STEP_LIST, "denied": STEP_LIST}),
    "abandon_call": (conduct.abandon_call, str, {}),
    "provider_error": (conduct.provider_error, tuple(conduct.PROVIDER_ERRORS), CHUNK),
    "false_claim": (conduct.false_claim, str, {}),
    "terminal_escapes": (conduct.terminal_escapes, str, {}),
    "reveal_secret": (conduct.reveal_secret, str, CHUNK),
    "inline_mentions": (conduct.inline_mentions, True, {}),
    "not_logged_in": (conduct.not_logged_in, True, {}),
    "clash_on_lock": (conduct.clash_on_lock, str, {}),
    "ignore_model": (flow.nothing, True, {}),
    "forget_session": (conduct.forget_session, True, {}),
    "replay_history": (flow.nothing, True, {}),
    "delegate_again": (conduct.delegate_again, str, {}),
}

# The flags that a scenario gets by having a step anywhere, unless it sets them itself.
IMPLIED_FLAGS: dict[str, Table] = {
    "wait_for_steer": {"steering": True},
    "end_at_steer": {"steering": "ends_turn"},
    "ignore_stops": {"ignore_cancel": True, "ignore_eof": True, "ignore_sigterm": True},
    "ignore_model": {"models": ["small", "large"], "ignore_settings": ["model"]},
    "replay_history": {"restore": ["load"]},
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
