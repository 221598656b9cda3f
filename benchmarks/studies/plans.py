"""How soon a plan's task follows the one before it, and what a task costs as plans grow."""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.case import CONFIG
from benchmarks.client import Client, add_stub, check, serving, timed
from benchmarks.measure import Bench
from benchmarks.report import Comparison
from benchmarks.studies.copies import make_project

_FILES = 5000
_WIDTH = 10
_MOST_RUNS = 3


def handover(bench: Bench, runs: int) -> list[Comparison]:
    """From a run being final to the first instruction of the next one's agent, in a chain."""
    starts = bench.root / "starts"
    scenario = bench.root / "writer.json"
    scenario.write_text(json.dumps({"steps": [{"run": "echo $$ >> log"}, {"say": "Done."}]}))
    stamped = ["sh", "-c", 'date +%s.%N >> "$0"; exec "$@"', str(starts)]
    stub = [sys.executable, "-P", "-m", "acp_broker.testing.stub"]
    with (bench.workspace / CONFIG).open("a") as config:
        config.write(f"agents.reader = {{ access = 'read', command = {json.dumps([*stamped, *stub])} }}\n")
        config.write(f"agents.writer.command = {json.dumps([*stamped, *stub, str(scenario)])}\n")
    make_project(bench, _FILES)
    rows = []
    for agent, case in (("reader", "readers"), ("writer", f"writers in a repository of {_FILES:,} files")):
        starts.write_text("")
        with serving(bench, "serve") as client:
            ends = list(map(_end_of, _run(client, _layers(2 * runs + 1, 1, agent))))
        gaps = [
            (float(start) - end) * 1000 for start, end in zip(starts.read_text().split()[1:], ends[:-1], strict=True)
        ]
        rows.append(Comparison(f"A plan's chain of {case}", "from an end to the next start, ms", ".0f", gaps, [], 100))
    return rows


def growth(bench: Bench, runs: int) -> list[Comparison]:
    add_stub(bench, "reader", {"say": "Done."})

    def cost(count: int) -> float:
        with serving(bench, "serve") as client:
            _run(client, _layers(1, 1, "reader", access="read"))  # so that neither pays for the start-up
            return timed(_run, client, _layers(count, _WIDTH, "reader", access="read"))[0] / count

    large, small = zip(*((cost(1000), cost(100)) for _ in range(min(runs, _MOST_RUNS))), strict=True)
    return [Comparison("A plan of 1,000 tasks", "time per task, ms", ".1f", list(large), list(small), 1.2, "100 tasks")]


def _layers(count: int, width: int, agent: str, **fields: str) -> dict[str, Any]:
    """Each task comes after all of the layer before it."""
    names = [f"task{number}" for number in range(count)]
    layers = [[], *(names[start : start + width] for start in range(0, count, width))]
    return {
        name: {"goal": "Go", "agent": agent, "after": layers[at // width], **fields} for at, name in enumerate(names)
    }


def _run(client: Client, tasks: dict[str, Any]) -> list[dict[str, Any]]:
    runs = list(client.call("run_plan", tasks=tasks)["runs"].values())
    check({run["status"] for run in runs} == {"completed"}, [run["error"] for run in runs if run["error"]][:1])
    return runs


def _end_of(run: dict[str, Any]) -> float:
    """A transcript's last write is the final status. Its time is rounded down, so the gap is never understated."""
    return Path(run["transcript"]).stat().st_mtime


STUDIES = {"A plan's chain": handover, "A plan of 1,000 tasks": growth}
