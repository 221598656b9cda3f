"""What a copy of a checkout costs a run, beside warmtree's pool and `git worktree add`."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.case import CONFIG
from benchmarks.client import Client, add_agent, add_stub, check, serving, timed
from benchmarks.measure import Bench
from benchmarks.report import Comparison, Table

_FILES_PER_FOLDER = 15
_WRITERS = 8


def add_files(folder: Path, count: int) -> None:
    for number in range(count):
        file = folder / f"{number // 500}/{number // _FILES_PER_FOLDER}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * (number % 200))


def make_project(bench: Bench, files: int, dependencies: int = 0) -> None:
    add_files(bench.workspace / "src", files)
    add_files(bench.workspace / "node_modules", dependencies)
    (bench.workspace / ".gitignore").write_text("node_modules\n.warmtree.toml\n")
    bench.git("init")
    bench.git("add", ".")
    bench.git("commit", "-m", "Start")
    bench.git("gc")


def _readiness(bench: Bench, runs: int) -> list[Comparison | Table]:
    """From the call to the agent's first instruction, so it includes the start of the agent's keeper."""
    started = bench.root / "started"
    add_agent(bench, "stamp", "sh", "-c", f"date +%s.%N > {started}; exec acp-broker stub")
    add_stub(bench, "writer", {"run": "echo $$ > made-$$; sleep 2"}, {"say": "Done."})
    make_project(bench, 5000, 10_000)
    copying = f"cp -a {bench.workspace}/node_modules ."
    (bench.workspace / ".warmtree.toml").write_text(f"[pool]\nsize = 1\n[warm]\nrun = [{json.dumps(copying)}]\n")

    def command(*words: str | Path) -> float:
        options = {"cwd": bench.workspace, "env": bench.env, "check": True, "capture_output": True}
        return timed(subprocess.run, words, **options)[0]

    def until_started(start: Callable[[], object]) -> float:
        _edit(bench)
        began = time.time()
        start()
        return (float(started.read_text()) - began) * 1000

    def ours(client: Client, **more: str) -> float:
        task = {"goal": "Go", "agent": "stamp", "workspace": "worktree", **more}
        return until_started(lambda: check(client.call("delegate", **task)["status"] == "completed", task))

    def by_command() -> float:
        words = ("run", "--config", CONFIG, "-a", "stamp", "--workspace", "worktree", "Go")
        return until_started(lambda: command("acp-broker", *words))

    def warmtree(number: int) -> float:
        program = bench.tools / "warmtree/bin/warmtree"
        command(program, "fill")
        taken = command(program, "take", f"work{number}", "--no-refill")
        command(program, "release", f"work{number}")
        return taken

    release = str(bench.tools / "release/bin/acp-broker")
    with serving(bench, "serve") as client, serving(bench, "serve", program=release) as released:
        for each in (client, released):
            ours(each)
        cold = [(client.call("prune") and ours(client), ours(released, setup=copying)) for _ in range(runs)]
        warm = [(ours(client), warmtree(number)) for number in range(runs)]
        one_shot = [(by_command(), warmtree(runs + number)) for number in range(runs)]
        client.call("delegate_many", tasks=[{"goal": "Go", "agent": "writer"}] * _WRITERS)
    name = "A copy of 5,000 files and 10,000 of dependencies"
    pool, checkout = _megabytes(bench.root / "state/pool"), _megabytes(bench.workspace)
    return [
        Comparison(name, "ready from the pool, ms", ".0f", *_sides(warm), 0.5, "`warmtree take`"),
        Comparison(name, "the first one ready, ms", ".0f", *_sides(cold), 1, "the last release, with `cp -a`"),
        Comparison(name, "`acp-broker run` to its agent, ms", ".0f", *_sides(one_shot), None, "`warmtree take`"),
        Comparison(name, f"disk for {_WRITERS} writers, MB", ".0f", [pool], [checkout], None, "the checkout"),
    ]


def _added_to_a_run(bench: Bench, runs: int) -> list[Comparison | Table]:
    add_stub(bench, "editor", {"run": "for f in src/0/0/[1-5].py; do echo $$ >> $f; done"}, {"say": "Done."})
    task, rows = {"goal": "Go", "agent": "editor"}, list[Comparison | Table]()

    def added(client: Client) -> float:
        in_place, _ = timed(client.call, "delegate", **task)
        in_a_copy, plan = timed(client.call, "run_plan", tasks={"only": task})
        check(plan["runs"]["only"]["workspace"]["merged"], plan)
        return in_a_copy - in_place

    def with_git(number: int) -> float:
        milliseconds, _ = timed(bench.git, "worktree", "add", "--detach", str(folder := bench.root / f"linked{number}"))
        shutil.move(folder, bench.root / f"used-{time.time_ns()}")
        bench.git("worktree", "prune")
        return milliseconds

    for files in (20_000, 50_000):
        make_project(bench, files)
        with serving(bench, "serve") as client:
            added(client)
            pairs = [(added(client), with_git(number)) for number in range(runs)]
        name = f"A copy of {files:,} files and its merge"
        rows.append(Comparison(name, "added to a run, ms", ".0f", *_sides(pairs), 0.15, "`git worktree add`"))
    return rows


def _edit(bench: Bench) -> None:
    """The user has not been idle since the copy was last used."""
    for number in range(1, 6):
        with (bench.workspace / f"src/0/0/{number}.py").open("a") as file:
            file.write("edited = True\n")


def _sides(pairs: list[tuple[float, float]]) -> tuple[list[float], list[float]]:
    return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]


def _megabytes(folder: Path) -> float:
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / 1e6


STUDIES = {"Copies: when one is ready": _readiness, "Copies: what one adds to a run": _added_to_a_run}
