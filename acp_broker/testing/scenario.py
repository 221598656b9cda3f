"""Scenarios in Python. They become the same document as a scenario file, and are checked as one."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

from acp_broker.testing.steps import Step, Steps


class Flags(TypedDict, total=False):
    steering: bool | Literal["ends_turn"]
    modes: Sequence[str]
    models: Sequence[str]
    efforts: Sequence[str]
    ignore_settings: Sequence[Literal["mode", "model", "effort"]]
    close: bool
    history: str
    restore: Sequence[Literal["load", "resume"]]
    protocol_version: int
    log: str
    pid_file: str
    on_initialize: Steps
    on_new_session: Steps
    on_restore: Steps
    cancel_waits_for_answer: bool
    ignore_cancel: bool
    ignore_eof: bool
    ignore_sigterm: bool


class Turn:
    """What the stub does with one prompt, which must contain `match`."""

    def __init__(self, *steps: Step, match: str | None = None, after: Steps = ()) -> None:
        given = {"match": match, "after": after}
        self.document: dict[str, Any] = {"steps": steps, **{key: value for key, value in given.items() if value}}


class Scenario:
    """The steps of one turn, or several turns, and the agent's flags."""

    def __init__(self, *parts: Step | Turn, **flags: Unpack[Flags]) -> None:
        turns = [part.document for part in parts if isinstance(part, Turn)]
        if turns and len(turns) < len(parts):
            raise TypeError("A scenario has steps or turns, not both: put the steps in a Turn")
        self.document: dict[str, Any] = {"agent": flags, **({"turns": turns} if turns else {"steps": parts})}
