"""`acp-broker run`."""

import json

from benchmarks.case import AGENT_COMMAND, Case, Contender, acpx

CHUNKS = 200_000
TOOL_CALLS = 5000

_RUN = ["acp-broker", "run", "--command", AGENT_COMMAND]


def _printing(goal: str, answer: str) -> Contender:
    return Contender([*_RUN, goal], lambda output: output.strip().endswith(answer))


def _counted_every_call(output: str) -> bool:
    run = json.loads(output)
    return run["summary"] == "Done." and sum(run["tool_calls"].values()) == TOOL_CALLS


_STREAM = "".join(f"word {index} " for index in range(CHUNKS)) + "Done."

CASES = [
    Case("One-shot", _printing("Hello", "Done."), acpx("Hello", "Done."), time_target=0.5),
    Case(
        f"{CHUNKS:,} chunks",
        _printing(f"chunks={CHUNKS}", _STREAM),
        acpx(f"chunks={CHUNKS}", _STREAM),
        time_target=0.33,
    ),
    Case(
        f"{TOOL_CALLS:,} tool calls and diffs",
        Contender([*_RUN, "--json", f"tools={TOOL_CALLS}"], _counted_every_call),
        acpx(f"tools={TOOL_CALLS}", f"module_{TOOL_CALLS - 1}.py. Done."),
        time_target=0.33,
    ),
]
