"""A stub as a test sees it: how to start it, what it received, and whether that was what it expected."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp_broker.testing import stub
from acp_broker.testing.stub.cassette import expected_of_client, is_cassette, load_cassette
from acp_broker.testing.stub.session import prompt_text
from acp_broker.testing.stub.wire import VERDICT

_PROGRAM = os.path.join(os.path.dirname(stub.__file__), "__main__.py")


class StubAgent:
    """It covers every process that is started with `command`."""

    def __init__(self, name: str, script: Path, log: Path, *, timed: bool = False, strict: bool = False) -> None:
        self.name = name
        self._log = log
        self._is_replay = is_cassette(str(script))
        if self._is_replay:
            self._expected = expected_of_client(load_cassette(str(script)))
            self.sends_late_chunks = True
        elif timed or strict:
            raise stub.ScenarioError("timed and strict need a cassette")
        else:
            scenario = stub.load_scenario(str(script))
            self._expected, self.sends_late_chunks = scenario["expected"], scenario["sends_late_chunks"]
        switches = ["--timed"] * timed + ["--strict"] * strict
        self.command = [sys.executable, "-I", "-S", _PROGRAM, "--log", str(log), *switches, str(script)]
        """Starts the stub for any ACP client."""

    def __repr__(self) -> str:
        return f"<StubAgent {self.name}>"

    @property
    def received(self) -> list[dict[str, Any]]:
        """Every frame from the client so far, in order."""
        return [entry for entry in self._entries() if VERDICT not in entry]

    @property
    def prompts(self) -> list[str]:
        return list(map(prompt_text, self.params("session/prompt")))

    @property
    def steers(self) -> list[str]:
        """Those that came into a running turn. A steer that came as a new prompt is in `prompts`."""
        return list(map(prompt_text, self.params("_session/steering")))

    @property
    def answers(self) -> list[Any]:
        """The result or error of each response to the stub's own requests."""
        return [frame.get("result", frame.get("error")) for frame in self.received if "method" not in frame]

    def params(self, method: str) -> list[Any]:
        return [frame.get("params") for frame in self.received if frame.get("method") == method]

    def unmet(self) -> list[str]:
        """The expectations that failed, or else those that were never reached."""
        verdicts = [(entry[VERDICT], entry["fault"]) for entry in self._entries() if VERDICT in entry]
        faults = [f"{place}: {fault}" for place, fault in verdicts if fault]
        missed = {place: wanted for place, wanted in self._expected.items() if place not in dict(verdicts)}
        if missed and not faults and (self.received or not self._is_replay):
            came = ", ".join(frame.get("method", "a response") for frame in self.received) or "nothing"
            prompt = f". The last prompt was {self.prompts[-1]!r:.4000}" if self.prompts else ""
            faults = [f"{place}: expected {wanted}, and never got that far" for place, wanted in missed.items()]
            faults[-1] += f". It received {came}{prompt}"
        return [f"stub {self.name!r}, {fault}" for fault in faults]

    def _entries(self) -> list[dict[str, Any]]:
        entries = []
        for line in self._log.read_bytes().splitlines() if self._log.exists() else ():
            # A client under test may send anything, and the last line may be half written.
            with suppress(ValueError):
                entries.append(json.loads(line))
        return [entry for entry in entries if isinstance(entry, dict)]
