"""Checking a document against a shape, with errors that name the place and the cause.

A shape is a type, a literal, a tuple of alternatives, a `range`, `[shape]` for a list, `{key: shape}` for a table
whose keys are all optional, `{str: shape}` for a table with any keys, or a `Varying`. `float` is a number from 0 up.
"""

import json
from collections.abc import Callable, Iterable

from .wire import Table

COUNT = range(2**63)
BYTE = range(256)

TYPE_NAMES: dict[object, str] = {
    str: "a string",
    int: "an integer",
    float: "a number from 0 up",
    bool: "true or false",
    dict: "a table",
    type(None): "null",
    COUNT: "an integer from 0 up",
}


class ScenarioError(Exception):
    """The message names the file, the place in it and the cause."""


class Varying:
    """A table whose shape depends on what it holds."""

    def __init__(self, shape_of: Callable[[Table, str], Table]) -> None:
        self.shape_of = shape_of


def check(value: object, shape: object, place: str) -> None:
    alternatives = shape if isinstance(shape, tuple) else (shape,)
    fitting = next((alternative for alternative in alternatives if _fits(value, alternative)), None)
    if fitting is None:
        expected = " or ".join(map(_describe, alternatives))
        hint = nearest(value, [word for word in alternatives if isinstance(word, str)])
        raise error_at(place, f"expected {expected}, not {value!r:.60}{hint}")
    if isinstance(value, list) and isinstance(fitting, list):
        for index, item in enumerate(value):
            check(item, fitting[0], f"{place}[{index}]")
    elif isinstance(value, dict) and isinstance(fitting, Varying):
        check(value, fitting.shape_of(value, place), place)
    elif isinstance(value, dict) and isinstance(fitting, dict):
        for key, item in value.items():
            if key not in fitting and str not in fitting:
                hint = nearest(key, fitting) or f"; the keys here are {', '.join(fitting)}"
                raise error_at(place, f"unknown key {key!r}{hint}")
            check(item, fitting.get(key, fitting.get(str)), f"{place}.{key}" if place else key)


def _fits(value: object, shape: object) -> bool:
    """Judge the value itself, not what it holds."""
    if isinstance(shape, dict | Varying):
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
    if isinstance(shape, dict | Varying):
        return TYPE_NAMES[dict]
    if isinstance(shape, list):
        return "a list"
    if shape in TYPE_NAMES:
        return TYPE_NAMES[shape]
    if isinstance(shape, range):
        return f"an integer from {shape[0]} to {shape[-1]}"
    return json.dumps(shape)


def nearest(word: object, choices: Iterable[str]) -> str:
    import difflib

    matches = difflib.get_close_matches(str(word), list(choices), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""


def error_at(place: str, cause: str) -> ScenarioError:
    return ScenarioError(f"{place}: {cause}" if place else cause)
