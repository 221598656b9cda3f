"""The test kit against its targets. It is measured from inside pytest, with the dev extra, and not beside acpx:

python -m pytest -s -q benchmarks/kit_in_pytest.py
"""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from acp_broker.testing.steps import say

if TYPE_CHECKING:
    from acp_broker.testing import Blocking, StubAgent

    MakeStub = Callable[..., StubAgent]
    Keep = Callable[[str, object], None]


RUNS = 11
INITIALIZE = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}\n'
SDK_AGENT = """
import asyncio, acp

class Agent:
    async def initialize(self, **_):
        return acp.schema.InitializeResponse(protocol_version=1)

asyncio.run(acp.run_agent(Agent()))
"""


def test_a_stubbed_delegation(stub_agent: MakeStub, broker: Blocking, tmp_path: Path, record_property: Keep) -> None:
    def delegate() -> float:
        began = time.perf_counter()
        stub_agent("claude", [say("Done.")])
        assert broker.delegate("Hello", cwd=tmp_path).summary == "Done."
        return time.perf_counter() - began

    assert _report(record_property, "Stubbed delegation", [delegate() for _ in range(RUNS + 1)]) <= 0.1


def test_the_stubs_start(stub_agent: MakeStub, record_property: Keep) -> None:
    stub = stub_agent("claude", [say("Done.")])
    contenders = {
        "Stub, as stub_agent starts it": stub.command,
        "Stub, by python -m": [sys.executable, "-m", "acp_broker.testing.stub", stub.command[-1]],
        "Stub, by acp-broker stub": [sys.executable, "-m", "acp_broker", "stub", stub.command[-1]],
        "Minimal agent on the SDK": [sys.executable, "-c", SDK_AGENT],
    }
    # They take turns, so that other load on the machine falls on all.
    rounds = [[_seconds_to_initialize(command) for command in contenders.values()] for _ in range(RUNS + 1)]
    *stubs, sdk = map(partial(_report, record_property), contenders, map(list, zip(*rounds, strict=True)))
    assert sdk >= 5 * max(stubs)


def _seconds_to_initialize(command: list[str]) -> float:
    began = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as agent:
        assert agent.stdin
        assert agent.stdout
        agent.stdin.write(INITIALIZE)
        assert b"protocolVersion" in agent.stdout.read(65536)
        seconds = time.perf_counter() - began
        agent.kill()
    return seconds


def _report(keep: Keep, name: str, seconds: list[float]) -> float:
    """The first run fills the caches, and is shown apart."""
    first, *rest = (1000 * each for each in seconds)
    keep(name, rest)
    print(f"\n{name}: {median(rest):.0f} ms ({min(rest):.0f} to {max(rest):.0f}), the first {first:.0f}", end="")
    return median(rest) / 1000
