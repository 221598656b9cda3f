"""Reads a scenario file and checks it against the vocabulary."""

import json
from collections.abc import Iterable

from .vocabulary import COUNT, SCENARIO, STEP, STEPS, TURN, verbs_in
from .wire import Table

DEFAULT_SCENARIO: Table = {"agent": {}, "turns": [{"steps": [{"say": "I am a stub, and I did nothing."}]}]}

TYPE_NAMES: dict[object, str] = {
    str: "a string",
    int: "an integer",
    float: "a number from 0 up",
    bool: "true or false",
    dict: "a table",
    COUNT: "an integer from 0 up",
}


class ScenarioError(Exception):
    """The message names the file, the place in it and the cause."""


def load_scenario(path: str) -> Table:
    """Return the scenario as `{"agent": flags, "turns": turns}`, whichever form the file uses."""
    try:
        document = _parse(path)
        _check(document, SCENARIO, "")
        only_turn = {key: document[key] for key in TURN if key in document}
        if only_turn and "turns" in document:
            raise ScenarioError(f"use either 'turns' or a top-level {next(iter(only_turn))!r}, not both")
    except OSError as error:
        raise ScenarioError(f"{path}: {error.strerror}") from error
    except (ScenarioError, ValueError) as error:
        raise ScenarioError(f"{path}: {error}") from error
    return {"agent": document.get("agent", {}), "turns": document.get("turns") or [only_turn]}


def _parse(path: str) -> Table:
    if not path.endswith((".toml", ".json")):
        raise ScenarioError("a scenario is a .toml or .json file")
    with open(path, encoding="utf-8-sig") as file:
        text = file.read()
    if path.endswith(".toml"):
        import tomllib

        return tomllib.loads(text)
    document: Table = json.loads(text)
    return document


def _check(value: object, shape: object, place: str) -> None:
    alternatives = shape if isinstance(shape, tuple) else (shape,)
    fitting = next((alternative for alternative in alternatives if _fits(value, alternative)), None)
    if fitting is None:
        expected = " or ".join(map(_describe, alternatives))
        hint = _nearest(value, [word for word in alternatives if isinstance(word, str)])
        raise _error(place, f"expected {expected}, not {value!r:.60}{hint}")
    if isinstance(value, list) and isinstance(fitting, list):
        for index, item in enumerate(value):
            _check(item, fitting[0], f"{place}[{index}]")
    elif isinstance(value, dict) and fitting is STEP:
        _check(value, _step_shape(value, place), place)
    elif isinstance(value, dict) and isinstance(fitting, dict):
        for key, item in value.items():
            if key not in fitting and str not in fitting:
                hint = _nearest(key, fitting) or f"; the keys here are {', '.join(fitting)}"
                raise _error(place, f"unknown key {key!r}{hint}")
            _check(item, fitting.get(key, fitting.get(str)), f"{place}.{key}" if place else key)


def _fits(value: object, shape: object) -> bool:
    """Judge the value itself, not what it holds."""
    if shape is STEP or isinstance(shape, dict):
        return isinstance(value, dict)
    if isinstance(shape, list):
        return isinstance(value, list)
    if isinstance(shape, range):
        return type(value) is int and value in shape
    if shape is float:
        return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < float("inf")
    if isinstance(shape, type):
        return type(value) is shape
    return type(value) is type(shape) and value == shape


def _describe(shape: object) -> str:
    if shape is STEP or isinstance(shape, dict):
        return TYPE_NAMES[dict]
    if isinstance(shape, list):
        return "a list"
    if shape in TYPE_NAMES:
        return TYPE_NAMES[shape]
    if isinstance(shape, range):
        return f"an integer from {shape[0]} to {shape[-1]}"
    return json.dumps(shape)


def _step_shape(step: Table, place: str) -> Table:
    match verbs_in(step):
        case [verb]:
            _, value_shape, options = STEPS[verb]
            return {verb: value_shape, **options}
        case []:
            key = next(iter(step), "")
            raise _error(place, f"unknown step {key!r}{_nearest(key, STEPS) or '; the steps are ' + ', '.join(STEPS)}")
        case verbs:
            raise _error(place, f"a step has one verb, and this has {' and '.join(verbs)}")


def _nearest(word: object, choices: Iterable[str]) -> str:
    import difflib

    matches = difflib.get_close_matches(str(word), list(choices), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""


def _error(place: str, cause: str) -> ScenarioError:
    return ScenarioError(f"{place}: {cause}" if place else cause)
