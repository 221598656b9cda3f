"""Reads a scenario file and checks it against the vocabulary."""

import json
from collections.abc import Iterator

from .shapes import ScenarioError, check
from .steps.conditions import PLACE, describe
from .vocabulary import AGENT_FLAGS, IMPLIED_FLAGS, SCENARIO, STEP_LIST, STEPS, TURN, verbs_in
from .wire import Table

DEFAULT_SCENARIO: Table = {"agent": {}, "turns": [{"steps": [{"say": "I am a stub, and I did nothing."}]}]}

_BRANCHES = {key for _, _, options in STEPS.values() for key, shape in options.items() if shape is STEP_LIST}
_HOOKS = {flag for flag, shape in AGENT_FLAGS.items() if shape is STEP_LIST}


def load_scenario(path: str) -> Table:
    """Return `{"agent": flags, "turns": turns}`, whichever form the file uses, and what it expects by place."""
    try:
        document = _parse(path)
        check(document, SCENARIO, "")
        if not document:
            raise ScenarioError("the scenario is empty; for a turn that does nothing, write steps = []")
        only_turn = {key: document[key] for key in TURN if key in document}
        if only_turn and "turns" in document:
            raise ScenarioError(f"use either 'turns' or a top-level {next(iter(only_turn))!r}, not both")
    except OSError as error:
        raise ScenarioError(f"{path}: {error.strerror}") from error
    except (ScenarioError, ValueError, RecursionError) as error:
        raise ScenarioError(f"{path}: {error}") from error
    flags: Table = {}
    verbs, expected = set(), {}
    for place, step, is_in_branch in _steps_in(document, ""):
        verbs.add(verb := verbs_in(step)[0])
        flags |= IMPLIED_FLAGS.get(verb, {})
        if verb == "expect":
            step[PLACE] = place
            if not is_in_branch:
                expected[place] = describe(step["expect"], step)
    turns = document.get("turns") or [only_turn]
    return {
        "agent": flags | document.get("agent", {}),
        "turns": turns,
        "expected": expected,
        "sends_late_chunks": "say_late" in verbs or any(turn.get("after") for turn in turns),
    }


def _parse(path: str) -> Table:
    with open(path, encoding="utf-8-sig") as file:
        text = file.read()
    if path.lower().endswith(".toml"):
        import tomllib

        return tomllib.loads(text)
    if not path.lower().endswith(".json"):
        raise ScenarioError('neither a scenario (.toml or .json) nor a cassette (which starts with {"cassette":)')
    document: Table = json.loads(text)
    return document


def _steps_in(table: Table, prefix: str, is_in_branch: bool = False) -> Iterator[tuple[str, Table, bool]]:
    """Every step with its place, and whether it is played only on some condition."""
    for key, value in list(table.items()):
        if key == "agent":
            yield from _steps_in(value, "agent.")
        elif key == "turns" or key in TURN or key in _HOOKS or key in _BRANCHES:
            is_conditional = is_in_branch or (key in _BRANCHES and key != "during")
            for index, item in enumerate(value):
                if key != "turns":
                    yield f"{prefix}{key}[{index}]", item, is_conditional
                yield from _steps_in(item, f"{prefix}{key}[{index}].", is_conditional)
