"""Standing between a client and an agent: every line is shown to a recording, then passed on unchanged."""

import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from acp_broker.contract.errors import BrokerError
from acp_broker.testing.recording.recording import Recording
from acp_broker.testing.stub.wire import write_all

_DRAIN_SECONDS = 2


class Ends(NamedTuple):
    """Descriptors, named after the agent's streams."""

    stdin: int
    stdout: int
    stderr: int


class Relay:
    """It owns the descriptors, and closes each pair when its stream ends."""

    def __init__(self, recording: Recording, client: Ends, agent: Ends, after_turn: Callable[[], None]) -> None:
        def from_agent(line: bytes) -> None:
            if recording.from_agent(line):
                after_turn()

        self.recording = recording
        self.failure: Exception | None = None
        """What went wrong in recording. The conversation goes on regardless."""
        self._start(client.stdin, agent.stdin, recording.from_client, "client")
        self._outputs = [
            self._start(agent.stdout, client.stdout, from_agent, "agent"),
            self._start(agent.stderr, client.stderr, recording.from_stderr, None),
        ]

    def finish(self, exit_code: int) -> None:
        """For when the agent has gone. A child of its own may keep its output open, so the wait is bounded."""
        self.recording.left("agent")
        for thread in self._outputs:
            thread.join(_DRAIN_SECONDS)
        if self.failure:
            self.recording.close()
            raise BrokerError(f"Could not record: {self.failure}")
        try:
            self.recording.finish(exit_code)
        except OSError as error:
            raise BrokerError(f"Could not write the cassette: {error}") from None

    def _start(self, source: int, target: int, show: Callable[[bytes], None], side: str | None) -> threading.Thread:
        def pump() -> None:
            with open(source, "rb") as lines, open(target, "wb", buffering=0):
                for line in lines:
                    try:
                        show(line)
                    except Exception as error:
                        self.failure = error
                    write_all(target, line)
                if side:
                    self.recording.left(side)

        for descriptor in (source, target):
            os.set_blocking(descriptor, True)
        thread = threading.Thread(target=pump, daemon=True)
        thread.start()
        return thread
