"""Steps that wait, signal a test, or end the turn."""

import os

from ..stage import Stage, TurnEnded
from ..wire import INTERNAL_ERROR, RpcError, Table, append_to_file

FILE_POLL_SECONDS = 0.005


def sleep(stage: Stage, step: Table) -> None:
    stage.wait(seconds=step["sleep"])


def hang(stage: Stage, step: Table) -> None:
    stage.wait()


def nothing(stage: Stage, step: Table) -> None:
    """For a step that acts only through the flags that it implies."""


def wait_for_file(stage: Stage, step: Table) -> None:
    while not os.path.exists(stage.path(step["wait_for_file"])):
        stage.wait(seconds=FILE_POLL_SECONDS)


def touch(stage: Stage, step: Table) -> None:
    append_to_file(stage.path(step["touch"]), b"")


def wait_for_steer(stage: Stage, step: Table) -> None:
    stage.wait(until=lambda: stage.unread_steers)
    stage.variables["steer"] = stage.unread_steers.pop(0)


def stop(stage: Stage, step: Table) -> None:
    raise TurnEnded(step["stop"])


def fail(stage: Stage, step: Table) -> None:
    raise RpcError(step.get("code", INTERNAL_ERROR), step["fail"], step.get("data"))
