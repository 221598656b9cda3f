"""A parent that speaks JSON-RPC to a child process, one call at a time, and stub agents for it to ask for."""

import itertools
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from benchmarks.case import CONFIG
from benchmarks.measure import Bench


class Client:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.on_other: Callable[[bytes], None] = lambda line: None
        self._ids = itertools.count()
        self._responses: SimpleQueue[bytes] = SimpleQueue()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def send(self, **message: Any) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def call(self, method: str, /, **params: Any) -> Any:
        self.send(id=next(self._ids), method=method, params=params)
        response = json.loads(self._responses.get(timeout=600))
        if "error" in response:
            sys.exit(f"{method} failed: {response['error']}")
        return response["result"]

    def _read(self) -> None:
        for line in self.process.stdout:
            (self.on_other if b'"method"' in line[:80] else self._responses.put)(line)


@contextmanager
def serving(bench: Bench, *command: str, program: str = "acp-broker") -> Iterator[Client]:
    argv = [program, *command, "--config", CONFIG]
    with subprocess.Popen(
        argv, cwd=bench.workspace, env=bench.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        client = Client(process)
        try:
            yield client
        finally:
            process.terminate()
            client.reader.join()


def add_stub(bench: Bench, name: str, *steps: dict[str, Any], **flags: Any) -> None:
    scenario = bench.root / f"{name}.json"
    scenario.write_text(json.dumps({"agent": flags, "steps": steps}))
    add_agent(bench, name, sys.executable, "-P", "-m", "acp_broker.testing.stub", str(scenario))


def add_agent(bench: Bench, name: str, *command: str) -> None:
    with (bench.workspace / CONFIG).open("a") as config:
        config.write(f"agents.{name}.command = {json.dumps(command)}\n")


def timed(work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    """Milliseconds, and the result."""
    began = time.perf_counter()
    result = work(*arguments, **keywords)
    return (time.perf_counter() - began) * 1000, result


def check(holds: object, what: object) -> None:
    if not holds:
        sys.exit(f"A wrong result: {what}")
