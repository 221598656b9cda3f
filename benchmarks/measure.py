"""Running a contender once, for its time or for its memory. Never both: sampling takes a core."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.case import AGENT, AGENT_COMMAND, CONFIG, Contender

_TIME_LIMIT = 120
_SAMPLE_INTERVAL = 0.002


class Bench:
    """A scratch home and workspace, and a clean environment."""

    def __init__(self, root: Path, tools: Path) -> None:
        self.root, self.tools = root, tools
        home, self.workspace = root / "home", root / "workspace"
        home.mkdir()
        self.workspace.mkdir()
        path = [Path(sys.executable).parent, tools / "node_modules" / ".bin", os.defpath]
        self.env = {"PATH": os.pathsep.join(map(str, path)), "HOME": str(home), "LANG": "C.UTF-8"}
        self.env["ACP_BROKER_HOME"] = str(root / "state")
        (self.workspace / CONFIG).write_text(
            f"limits.max_concurrent = 256\nagents.minimal.command = {json.dumps(AGENT_COMMAND)}\n"
        )

    def git(self, *arguments: str) -> None:
        settings = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
        subprocess.run(
            ["git", *settings, *arguments], cwd=self.workspace, env=self.env, check=True, capture_output=True
        )

    def version(self, program: str) -> str:
        return subprocess.check_output([program, "--version"], env=self.env, text=True).split()[-1]

    def seconds(self, contender: Contender) -> float:
        with self._running(contender) as (process, began):
            process.wait()
            return time.perf_counter() - began

    def peak_megabytes(self, contender: Contender) -> float:
        peak = 0
        with self._running(contender) as (process, _):
            root = psutil.Process(process.pid)
            while process.poll() is None:
                peak = max(peak, _summed_pss(root))
                time.sleep(_SAMPLE_INTERVAL)
        return peak / 1e6

    @contextmanager
    def _running(self, contender: Contender) -> Iterator[tuple[subprocess.Popen[bytes], float]]:
        # Files, so that nobody waits on a reader.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            stdin.write(contender.stdin.encode())
            stdin.seek(0)
            began = time.perf_counter()
            with subprocess.Popen(
                contender.argv, cwd=self.workspace, env=self.env, stdin=stdin, stdout=out, stderr=errors
            ) as process:
                # Not wait(timeout), which polls and so rounds the time up.
                watchdog = threading.Timer(_TIME_LIMIT, process.kill)
                watchdog.start()
                try:
                    yield process, began
                finally:
                    watchdog.cancel()
                    process.kill()
            out.seek(0)
            errors.seek(0)
            output = out.read().decode()
            if process.returncode or not contender.is_right(output):
                sys.exit(
                    f"No right answer from {contender.argv} (exit code {process.returncode}):\n"
                    f"{output[-500:]}\n{errors.read().decode()[-2000:]}"
                )


def _summed_pss(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                if not _is_left_out(process, root):
                    total += process.memory_full_info().pss
    return total


def _is_left_out(process: psutil.Process, root: psutil.Process) -> bool:
    words = process.cmdline()
    # Between vfork and exec a child shows its parent's memory as its own, which would count that twice.
    return str(AGENT) in words or (process != root and words == psutil.Process(process.ppid()).cmdline())
