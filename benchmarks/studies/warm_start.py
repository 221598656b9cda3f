"""From the call to the model's first request, with real agents on the mock model. It runs under scripts/isolated."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from benchmarks.client import check
from benchmarks.measure import Bench
from benchmarks.report import Comparison

_COMMANDS = {"claude": "claude-agent-acp", "codex": "codex-acp", "gemini": "gemini --acp"}
_CHECKOUT = Path(__file__).parents[2]
# A caller's pause between two runs, in which the spare starts.
_PAUSE = 3
_MOST_RUNS = 5


def warm_starts(bench: Bench, runs: int) -> list[Comparison]:
    argv = [_CHECKOUT / "scripts/isolated", sys.executable, "-m", __name__, str(min(runs, _MOST_RUNS))]
    env = {"PATH": f"{bench.env['PATH']}:/usr/sbin", "ACP_BROKER_TEST_TOOLS": str(bench.tools)}
    found = json.loads(subprocess.run(argv, cwd=_CHECKOUT, env=env, check=True, stdout=subprocess.PIPE).stdout)
    sides = [
        ("warm", "exec", 0.33, "`acpx exec`"),
        ("warm", "session", None, "acpx's live session"),
        ("cold", "exec", None, "`acpx exec`"),
    ]
    return [
        Comparison(f"First model request, {agent}, {ours}", "s", ".2f", times[ours], times[theirs], target, beside)
        for agent, times in found.items()
        for ours, theirs, target, beside in sides
    ]


def _measure(agent: str, runs: int, root: Path) -> dict[str, list[float]]:
    from tests.real.mock_model import MockModel
    from tests.real.rig import Rig

    with MockModel() as model, closing(Rig(root, model)) as rig:
        client = rig.serve()
        acpx = ["acpx", "--format", "quiet", "--ttl", "30", "--agent", _COMMANDS[agent]]

        def start(*argv: str) -> Callable[[], object]:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen(argv, cwd=rig.repo, env=rig.env, text=True, **pipes)
            return lambda: process.communicate()[0]

        def delegate(goal: str) -> Callable[[], object]:
            request = client.begin("delegate", goal=goal, agent=agent)
            return lambda: client.response(request)

        ways = {
            "warm": delegate,
            "cold": lambda goal: start("acp-broker", "run", "-a", agent, goal),
            "exec": lambda goal: start(*acpx, "exec", goal),
            "session": lambda goal: start(*acpx, "prompt", goal),
        }
        times: dict[str, list[float]] = {}
        for name, begin in ways.items():
            if name == "session":
                start(*acpx, "sessions", "new")()
            for _ in range(runs + 1):
                time.sleep(_PAUSE if name == "warm" else 0)
                marker = model.script("Done.")
                began = time.perf_counter()
                finish = begin(marker)
                model.wait_for(marker=marker)
                times.setdefault(name, []).append(time.perf_counter() - began)
                check("Done." in str(answer := finish()), answer)
            time.sleep(_PAUSE if name == "warm" else 0)
        # The first of each fills the caches, and leaves the spare or the live session.
        return {name: seconds[1:] for name, seconds in times.items()}


STUDIES = {"Warm starts": warm_starts}

if __name__ == "__main__":
    results = {}
    for each in _COMMANDS:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            results[each] = _measure(each, int(sys.argv[1]), Path(scratch))
    print(json.dumps(results))
