"""How a test tells every broker, in any of its processes, which stubs stand in for which agents.

It is a folder with a file for each. The broker reads this at every start, so it imports only the standard library.
"""

import json
import os
from typing import NamedTuple

VARIABLE = "ACP_BROKER_STAND_INS"
FOLDER_NAME = "acp-broker-stand-ins"
_SURROUNDINGS = "surroundings"


class StandIn(NamedTuple):
    command: list[str]
    sends_late_chunks: bool = False


class Surroundings(NamedTuple):
    """The run that the test suite itself is in, if an agent runs it."""

    run_folder: str | None = None
    depth: int = 0


def folder() -> str | None:
    """None outside a test. It is on PATH too, since MCP hosts pass on little else of their environment."""
    on_path = (entry for entry in os.get_exec_path() if entry.endswith(os.sep + FOLDER_NAME))
    return os.environ.get(VARIABLE) or next(on_path, None)


def create(path: str, surroundings: Surroundings) -> None:
    os.makedirs(path, exist_ok=True)
    _write(os.path.join(path, _SURROUNDINGS), surroundings)


def add(path: str, name: str, stand_in: StandIn) -> None:
    _write(os.path.join(path, f"{name}.json"), stand_in)


def current() -> dict[str, StandIn] | None:
    """By the name of the agent. None outside a test, and empty once the test's folder is gone."""
    if (path := folder()) is None:
        return None
    files = [file for file in sorted(os.listdir(path)) if file.endswith(".json")] if os.path.isdir(path) else []
    return {file.removesuffix(".json"): StandIn(*json.loads(_read(path, file))) for file in files}


def surroundings() -> Surroundings:
    path = folder()
    return Surroundings(*json.loads(_read(path, _SURROUNDINGS))) if path and os.path.isdir(path) else Surroundings()


def _read(path: str, name: str) -> bytes:
    with open(os.path.join(path, name), "rb") as file:
        return file.read()


def _write(path: str, value: object) -> None:
    # In one step, since a broker may be reading.
    with open(f"{path}.new", "w", encoding="ascii") as file:
        json.dump(value, file)
    os.replace(f"{path}.new", path)
