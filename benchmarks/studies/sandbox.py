"""What the sandbox adds to one command, beside Anthropic's sandbox runtime."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.case import CONFIG
from benchmarks.client import add_stub, check, serving
from benchmarks.measure import Bench
from benchmarks.report import Comparison, Table

_TIMER = [sys.executable, str(Path(__file__).parents[1] / "time_a_command.py")]
_FILES_PER_FOLDER = 10
_IN_THE_HOME = (".ssh", ".aws", ".cache/pip", ".cache/uv", ".npm/_cacache", ".cargo/registry", ".rustup", ".pyenv")


def _sandbox(bench: Bench, runs: int) -> list[Comparison | Table]:
    for name in _IN_THE_HOME:
        Path(bench.env["HOME"], name).mkdir(parents=True)
    bench.git("init")
    # Codex's adapter gives a stub the broker's shell, and the stub's own `run` is the agent's process calling it.
    timing = f'{shlex.join(_TIMER)} {runs * 3} "${{ACP_BROKER_GUARD%/*}}/bash"'
    add_stub(bench, "timer", {"run": timing}, {"say": "{output}", "id": "m"}, modes=["permission-profile:acp-broker"])
    with (bench.workspace / CONFIG).open("a") as config:
        config.write('agents.timer.extends = "codex"\n')
    results: list[Comparison | Table] = []
    for files in (500, 5000, 50_000):
        for number in range(files):
            folder = bench.workspace / f"src/{number // 1000}/{number // _FILES_PER_FOLDER}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.py").touch()
        bench.git("add", "-A")
        bench.git("commit", "-m", "Grow")
        with serving(bench, "serve") as client:
            run = client.call("delegate", goal="Go", agent="timer", max_summary_chars=100_000)
        check((run["status"], run["enforced_by"]) == ("completed", "sandbox"), run)
        name = f"The sandbox, in a checkout of {files:,} files"
        ours, theirs = json.loads(run["summary"]), _with_srt(bench, runs)
        results.append(Comparison(name, "added to a command, ms", ".0f", ours, [], 20))
        results.append(Comparison(name, "added to a command, ms", ".0f", ours, theirs, None, "`srt`"))
    return results


def _with_srt(bench: Bench, runs: int) -> list[float]:
    settings = bench.root / "srt.json"
    files = {"denyRead": [bench.env["HOME"]], "allowWrite": ["."], "denyWrite": []}
    settings.write_text(json.dumps({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": files}))
    srt = [str(bench.tools / "srt/node_modules/.bin/srt"), "--settings", str(settings)]
    # It needs a ripgrep, and Codex ships one.
    env = {
        **bench.env,
        "PATH": f"{bench.env['PATH']}:{next(bench.tools.glob('node_modules/@openai/*/vendor/*/*/rg')).parent}",
    }
    timed: list[float] = json.loads(subprocess.check_output([*_TIMER, str(runs), *srt], cwd=bench.workspace, env=env))
    return timed


STUDIES = {"The sandbox": _sandbox}
