"""A scripted ACP v1 agent on stdio. It imports only light parts of the standard library, to start fast."""

import os
import sys

from .agent import Agent
from .cassette import is_cassette, load_cassette
from .scenario import DEFAULT_SCENARIO, load_scenario
from .shapes import ScenarioError
from .wire import Wire

__all__ = ["ScenarioError", "load_scenario", "main"]


def main(script: str | None, *, log: str | None = None, timed: bool = False, strict: bool = False) -> int:
    """Play a scenario or cassette on stdin and stdout until stdin ends, and return the exit code."""
    log = os.environ.get("ACP_BROKER_STUB_LOG") or log
    try:
        if script is not None and is_cassette(script):
            from .replay import Replay

            serve = Replay(load_cassette(script), Wire(log), timed=timed, strict=strict).serve
        elif timed or strict:
            raise ScenarioError("--timed and --strict need a cassette")
        else:
            scenario = DEFAULT_SCENARIO if script is None else load_scenario(script)
            serve = Agent(scenario, Wire(log or scenario["agent"].get("log"))).serve
    except (ScenarioError, OSError) as error:
        print(f"stub: {error}", file=sys.stderr)
        return 2
    return serve()
