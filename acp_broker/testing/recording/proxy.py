"""Recording an agent for any client, as a process that stands in for it."""

import os
import signal
import subprocess
from collections.abc import Sequence

from acp_broker.contract.errors import InvalidInput
from acp_broker.testing.recording.recording import Recording
from acp_broker.testing.recording.relay import Ends, Relay


def record_process(command: Sequence[str], recording: Recording) -> int:
    """Pass the standard streams to and from `command`, and return its exit code."""
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
    try:
        agent = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise InvalidInput(f"Could not start {command[0]!r}: {error.strerror}") from None
    finally:
        for descriptor in (stdin, stdout, stderr):
            os.close(descriptor)

    def pass_on(number: int, _: object) -> None:
        recording.left("client")
        agent.send_signal(number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, pass_on)
    # Saved after each turn, since many clients end their agent with SIGKILL.
    relay = Relay(recording, Ends(*map(os.dup, range(3))), Ends(to_stdin, from_stdout, from_stderr), recording.save)
    code = agent.wait()
    code = code if code >= 0 else 128 - code
    relay.finish(code)
    return code
