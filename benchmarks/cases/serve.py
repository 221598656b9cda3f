"""`acp-broker serve`, from its start to its exit."""

import json
import shlex

from benchmarks.case import CONFIG, Case, Contender, acpx

AT_ONCE = 64

_TASKS = [{"goal": "Hello", "agent": "minimal", "access": "read"}] * AT_ONCE
_REQUEST = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "delegate_many", "params": {"tasks": _TASKS}})
_EACH_ACPX = f"for _ in $(seq {AT_ONCE}); do {shlex.join(acpx('Hello', '').argv)} & done; wait"


def _all_completed(output: str) -> bool:
    (runs,) = [message["result"]["runs"] for message in map(json.loads, output.splitlines()) if "result" in message]
    return [run["summary"] for run in runs] == ["Done."] * AT_ONCE


CASES = [
    Case(
        f"{AT_ONCE} runs at once",
        Contender(["acp-broker", "serve", "--config", CONFIG], _all_completed, _REQUEST),
        Contender(["sh", "-c", _EACH_ACPX], lambda output: output.count("Done.") == AT_ONCE),
        time_target=0.25,
        memory_target=0.25,
        most_runs=2,
    )
]
