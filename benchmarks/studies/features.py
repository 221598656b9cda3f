"""Each feature through each interface, on a small and a large input."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks.case import CONFIG, acpx
from benchmarks.client import Client, add_stub, check, serving, timed
from benchmarks.drivers import DRIVERS, Driver, Unsupported
from benchmarks.measure import Bench
from benchmarks.report import Table

_FILES = 500
_MOST_RUNS = 5
_ACPX_GOALS = {
    "Delegate: one line": "Hello",
    "Delegate: 200,000 chunks": "chunks=200000",
    "Delegate: 5,000 tool calls": "tools=5000",
}


class _Trial:
    """Times one operation. What came of it is read from the store, by another process."""

    def __init__(self, call: Driver, observer: Client) -> None:
        self._call = call
        self._observer = observer

    def to_end(self, operation: str, count: int = 1, **given: Any) -> float:
        before = self._newest(1)
        milliseconds, _ = timed(self._call, operation, **given)
        runs = self._newest(count)
        check(runs[:1] != before and {run["status"] for run in runs} == {"completed"}, runs)
        return milliseconds

    def delegate(self, agent: str, goal: str = "Go") -> float:
        return self.to_end("delegate", agent=agent, goal=goal)

    def on_ended_run(self, agent: str, operation: str, **given: Any) -> float:
        self.delegate(agent)
        return timed(self._call, operation, id=self._newest(1)[0]["id"], **given)[0]

    def on_live_run(self, agent: str, operation: str, **given: Any) -> float:
        # A goal of its own, or MCP would take the call for one that is sent again.
        self._call("spawn", agent=agent, goal=f"Go {time.time()}")
        while not (run := self._newest(1)[0])["summary"] or (agent == "asker" and not run["question"]):
            check(run["status"] in ("queued", "running"), run)
            time.sleep(0.02)
        try:
            return timed(self._call, operation, id=run["id"], **given)[0]
        finally:
            self._observer.call("cancel", id=run["id"])

    def _newest(self, count: int) -> list[Any]:
        return self._observer.call("list", limit=count)["runs"]


def _batch(count: int) -> Callable[[_Trial], float]:
    return lambda trial: trial.to_end("delegate_many", count, tasks=[{"goal": "Go", "agent": "writer"}] * count)


def _chain(count: int) -> Callable[[_Trial], float]:
    tasks = {f"t{n}": {"goal": "Go", "agent": "reader", "after": [f"t{n - 1}"] if n else []} for n in range(count)}
    return lambda trial: trial.to_end("run_plan", count, tasks=tasks)


_FEATURES: dict[str, Callable[[_Trial], float]] = {
    **{name: (lambda trial, goal=goal: trial.delegate("minimal", goal)) for name, goal in _ACPX_GOALS.items()},
    "Delegate: a goal of 2 MB": lambda trial: trial.delegate("minimal", "word " * 400_000),
    "Edit 1 file": lambda trial: trial.delegate("writer"),
    f"Edit {_FILES} files": lambda trial: trial.delegate("rewriter"),
    "`verify`": lambda trial: trial.delegate("verified"),
    "`output_schema`": lambda trial: trial.delegate("shaped"),
    "`reviewer`": lambda trial: trial.delegate("reviewed"),
    "2 edits in worktrees, merged": _batch(2),
    "16 edits in worktrees, merged": _batch(16),
    "A chain of 2 tasks": _chain(2),
    "A chain of 20 tasks": _chain(20),
    "`status`": lambda trial: trial.on_live_run("waiter", "status"),
    "`steer`": lambda trial: trial.on_live_run("waiter", "steer", text="Shorter"),
    "`cancel`": lambda trial: trial.on_live_run("waiter", "cancel"),
    "`answer`": lambda trial: trial.on_live_run("asker", "answer", reply="deny"),
    "`resume`": lambda trial: trial.on_ended_run("reader", "resume"),
    f"`diff` of {_FILES} files": lambda trial: trial.on_ended_run("rewriter", "diff"),
}


def _set_up(bench: Bench) -> None:
    done = {"say": "Done."}
    add_stub(bench, "reader", done, history=str(bench.root / "history"))
    add_stub(bench, "writer", {"run": "echo $$ > file-$$"}, done)
    add_stub(bench, "rewriter", {"run": "for file in src/*; do echo $$ >> $file; done"}, done)
    add_stub(bench, "waiter", done, {"hang": True}, steering=True)
    add_stub(bench, "asker", done, {"run": "deploy", "ask": True}, {"hang": True})
    add_stub(bench, "approver", {"say": '{"approved": true}'})
    with (bench.workspace / CONFIG).open("a") as config:
        config.write(
            'agents.reader.access = "read"\nagents.asker.ask = true\n'
            'agents.verified = { extends = "minimal", verify = "true" }\n'
            'agents.shaped = { extends = "approver", output_schema = { required = ["approved"] } }\n'
            'agents.reviewed = { extends = "minimal", reviewer = "approver" }\n'
        )
    (bench.workspace / "src").mkdir()
    for number in range(_FILES):
        (bench.workspace / "src" / f"module{number}.py").write_text(f"number = {number}\n" * 40)
    bench.git("init")


def features(bench: Bench, runs: int) -> list[Table]:
    _set_up(bench)
    runs = min(runs, _MOST_RUNS)
    rows = [["Feature, in ms", *DRIVERS, "`acpx exec`"]]
    with ExitStack() as stack:
        observer = stack.enter_context(serving(bench, "serve"))
        trials = [_Trial(stack.enter_context(driver(bench)), observer) for driver in DRIVERS.values()]
        for name, feature in _FEATURES.items():
            bench.git("add", ".")
            bench.git("commit", "--allow-empty", "-m", "So far")
            row = [name]
            for trial in trials:
                try:
                    # The first loads what the feature needs.
                    row.append(f"{median([feature(trial) for _ in range(runs + 1)][1:]):.0f}")
                except Unsupported:
                    row.append("")
            theirs = [
                bench.seconds(acpx(_ACPX_GOALS[name], "Done.")) for _ in range(runs if name in _ACPX_GOALS else 0)
            ]
            rows.append([*row, f"{median(theirs) * 1000:.0f}" if theirs else ""])
    return [Table(rows)]


STUDIES = {"Features": features}
