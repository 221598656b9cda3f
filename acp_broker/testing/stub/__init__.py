"""A scripted ACP v1 agent on stdio. It imports only light parts of the standard library, to start fast."""

import sys

from .agent import Agent
from .scenario import DEFAULT_SCENARIO, ScenarioError, load_scenario

__all__ = ["ScenarioError", "load_scenario", "main"]


def main(scenario: str | None) -> int:
    """Play the scenario file on stdin and stdout until stdin ends, and return the exit code."""
    try:
        agent = Agent(DEFAULT_SCENARIO if scenario is None else load_scenario(scenario))
    except (ScenarioError, OSError) as error:
        print(f"stub: {error}", file=sys.stderr)
        return 2
    agent.serve()
    return 0
