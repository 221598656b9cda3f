"""What happens to the broker as streams, runs, the store and the repository grow."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import quantiles
from typing import Any

import psutil

from acp_broker.contract.run import Run
from acp_broker.runs import changes
from acp_broker.runs.record.redaction import Redactor
from benchmarks.case import AGENT, AGENT_COMMAND, Contender
from benchmarks.client import add_agent, check, serving, timed
from benchmarks.measure import Bench
from benchmarks.report import Comparison

_RUN = ["acp-broker", "run", "--command", AGENT_COMMAND]


def long_stream(bench: Bench, _: int) -> list[Comparison]:
    def peak(chunks: int) -> float:
        return bench.peak_megabytes(Contender([*_RUN, f"chunks={chunks}"], lambda out: out.count("word") == chunks))

    return [Comparison("2,000,000 chunks", "peak PSS, MB", ".0f", [peak(2_000_000)], [peak(200_000)], 1.1, "200,000")]


def many_at_once(bench: Bench, _: int) -> list[Comparison]:
    count = 256
    add_agent(bench, "talker", sys.executable, "-I", "-S", str(AGENT.with_name("talking_agent.py")))
    with serving(bench, "serve") as client:
        started = client.call("spawn_many", tasks=[{"goal": "Talk", "agent": "talker", "access": "read"}] * count)
        ids = [run["id"] for run in started["runs"]]
        for run_id in ids:
            while not client.call("status", id=run_id)["summary"]:
                check(client.call("status", id=run_id)["error"] is None, run_id)
                time.sleep(0.1)
        took: dict[str, list[float]] = {"status": [], "steer": []}
        for run_id in ids * 2:
            for method, params, expected in (("status", {}, "running"), ("steer", {"text": "Shorter"}, "injected")):
                milliseconds, result = timed(client.call, method, id=run_id, **params)
                check(expected in (result.get("status"), result.get("delivery")), result)
                took[method].append(milliseconds)
                time.sleep(0.01)
    case = f"{count} runs at once, 50 chunks a second each"
    return [
        Comparison(case, f"`{method}` at the 99th percentile, ms", ".0f", [quantiles(times, n=100)[98]], [], 50)
        for method, times in took.items()
    ]


def many_in_turn(bench: Bench, _: int) -> list[Comparison]:
    tasks = [{"goal": "Hello", "agent": "minimal", "access": "read"}] * 8
    readings = []
    with serving(bench, "serve") as client:
        broker = psutil.Process(client.process.pid)
        for _thousand in range(10):
            began = time.perf_counter()
            for _batch in range(125):
                runs = client.call("delegate_many", tasks=tasks)["runs"]
                check({run["status"] for run in runs} == {"completed"}, runs)
            readings.append((time.perf_counter() - began, broker.memory_info().rss / 1e6, broker.num_fds()))
    measures = (("time per run, ms", 1.1), ("RSS, MB", 1.05), ("descriptors", 1))
    return [
        Comparison("10,000 runs through one broker", measure, ".0f", [last], [first], slack, "first 1,000")
        for (measure, slack), first, last in zip(measures, readings[0], readings[-1], strict=True)
    ]


def large_store(bench: Bench, runs: int) -> list[Comparison]:
    made = subprocess.run([*_RUN, "--json", "Hello"], cwd=bench.workspace, env=bench.env, capture_output=True)
    run_id = json.loads(made.stdout)["id"]
    (file,) = bench.root.rglob("runs.db")
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 99999)"
            " INSERT INTO runs (id, status, created, run)"
            " SELECT printf('%08x', i * 42949), status, created, json_set(run, '$.id', printf('%08x', i * 42949))"
            " FROM n, (SELECT * FROM runs)"
        )
    theirs = Contender(["acpx", "--help"], lambda output: "Usage" in output)
    commands = {
        "`ps` with 100,000 stored runs": Contender(
            ["acp-broker", "ps"], lambda output: output.count("completed") == 50
        ),
        "`status` with 100,000 stored runs": Contender(
            ["acp-broker", "status", run_id], lambda output: "Done." in output
        ),
        "`--help`": Contender(["acp-broker", "--help"], lambda output: "Usage" in output),
    }
    rows = []
    for name, ours in commands.items():
        mine, its = zip(*((bench.seconds(ours), bench.seconds(theirs)) for _ in range(runs)), strict=True)
        rows.append(Comparison(name, "wall time, s", ".3f", list(mine), list(its), 1, "`acpx --help`"))
    return rows


def _conclude(run: Run, folder: Path) -> dict[str, Any]:
    return changes.conclude(changes.in_place(folder), run, Redactor(()), changes.baseline_in(folder))


def large_repository(bench: Bench, runs: int) -> list[Comparison]:
    files = [bench.workspace / f"package{number // 100}" / f"module{number}.py" for number in range(50_000)]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"name = {file.stem!r}\n")
    bench.git("init")
    bench.git("add", ".")
    bench.git("commit", "-m", "Start")
    ours, theirs = [], []
    for number in range(runs):
        folder = bench.root / "elsewhere" / "runs" / str(number)
        fields = {"id": "x", "agent": "x", "goal": "x", "status": "running", "created_at": 0}
        run = Run(**fields, workspace={"path": str(bench.workspace)}, transcript=str(folder / "x"))
        bench.git("status")
        theirs.append(timed(bench.git, "status")[0])
        before, _ = timed(changes.record_start, bench.workspace, folder, Redactor(()))
        for file in files[number::10_000]:
            file.write_text("edited = True\n")
        after, found = timed(_conclude, run, folder)
        check(len(found["changes"]) == 5, found)
        ours.append(before + after)
    return [
        Comparison("Measuring 5 edits in 50,000 files", "before and after, ms", ".0f", ours, theirs, 3, "`git status`")
    ]


STUDIES = {
    "2,000,000 chunks": long_stream,
    "256 runs at once": many_at_once,
    "10,000 runs": many_in_turn,
    "100,000 stored runs": large_store,
    "50,000 files": large_repository,
}
