"""What a benchmark is made of."""

import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

AGENT = Path(__file__).with_name("minimal_agent.py")
AGENT_COMMAND = shlex.join([sys.executable, "-I", "-S", str(AGENT)])
CONFIG = "../config.toml"
"""From the workspace. It names the minimal agent `minimal`."""


class Contender(NamedTuple):
    """A program that does the work and exits. `python` and `acp-broker` are on its PATH, and so are the tools."""

    argv: Sequence[str]
    is_right: Callable[[str], bool]
    """Whether its standard output shows that the work was done."""
    stdin: str = ""


class Case(NamedTuple):
    name: str
    ours: Contender
    theirs: Contender
    time_target: float | None = None
    """The most that ours may take, as a share of theirs."""
    memory_target: float | None = 0.5
    most_runs: int = 1000
    """For a case that takes long."""


def acpx(goal: str, answer: str) -> Contender:
    argv = ["acpx", "--format", "quiet", "--agent", AGENT_COMMAND, "exec", goal]
    return Contender(argv, lambda output: output.strip().endswith(answer))
