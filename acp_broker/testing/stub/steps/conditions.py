"""Steps that look at what the client sent: to branch on it, or to insist on it."""

import re
from collections.abc import Callable

from ..stage import Stage
from ..wire import INTERNAL_ERROR, RpcError, Table

PLACE = "_place"
"""The key under which the loader tells an expectation where it stands."""
SUBJECTS = ("prompt", "steer", "answer", "output", "mode", "model", "effort")
TESTS: dict[str, Callable[[str, str], object]] = {
    "contains": lambda actual, wanted: wanted in actual,
    "lacks": lambda actual, wanted: wanted not in actual,
    "equals": lambda actual, wanted: wanted == actual,
    "matches": lambda actual, wanted: re.search(wanted, actual),
}


def when(stage: Stage, step: Table) -> None:
    stage.play(step.get("then" if _holds(stage.look_up(step["when"]), step) else "otherwise", []))


def expect(stage: Stage, step: Table) -> None:
    actual = stage.look_up(step["expect"])
    fault = None if _holds(actual, step) else f"expected {describe(step['expect'], step)}, and got {actual!r:.4000}"
    stage.wire.judge(step[PLACE], fault)
    if fault:
        raise RpcError(INTERNAL_ERROR, f"The stub's {step[PLACE]} {fault}")


def describe(subject: str, step: Table) -> str:
    return f"that the {subject} " + " and ".join(f"{test} {step[test]!r}" for test in TESTS if test in step)


def _holds(actual: str, step: Table) -> bool:
    return all(holds(actual, step[test]) for test, holds in TESTS.items() if test in step)
