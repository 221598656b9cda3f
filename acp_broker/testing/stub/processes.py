"""The processes that the stub starts, and the file in which a test finds their pids."""

import os
import signal
from collections.abc import Callable

from .wire import append_to_file

LINGER_SECONDS = 60
"""How long anything that refuses to leave stays, so that a failed test leaks nothing for good."""


class Processes:
    def __init__(self, pid_file: str | None) -> None:
        self._pid_file = pid_file
        self._own_pid_recorded = False
        self._command_groups: set[int] = set()

    def record_own_pid(self, cwd: str) -> None:
        if not self._own_pid_recorded:
            self._own_pid_recorded = True
            self._record(os.getpid(), cwd)

    def run_command(self, command: str, cwd: str, raise_if_ended: Callable[[], None]) -> tuple[int, str]:
        """Return a shell command's exit code and output. It is killed if `raise_if_ended` raises."""
        import subprocess

        with subprocess.Popen(
            command,
            shell=True,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # As real agents do: a signal to the agent's group misses it.
        ) as process:
            self._command_groups.add(process.pid)
            try:
                self._record(process.pid, cwd)
                while True:
                    try:
                        output, _ = process.communicate(timeout=0.02)
                    except subprocess.TimeoutExpired:
                        raise_if_ended()
                    else:
                        return process.returncode, output.decode("utf-8", "replace")
            finally:
                self._command_groups.discard(process.pid)
                if process.returncode is None:
                    _kill_group(process.pid)

    def kill_commands(self) -> None:
        for group in list(self._command_groups):
            _kill_group(group)

    def leave_child(self, how: str, cwd: str, *, hold_stdout: bool = False, clear_env: bool = False) -> None:
        import subprocess

        forks_twice = how == "double_fork"
        sleep = f"sleep {LINGER_SECONDS}"
        # The pid comes back on stderr, because stdout may be the stub's own.
        script = f"{sleep} 2>/dev/null & echo $! >&2" if forks_twice else f"echo $$ >&2; exec {sleep} 2>/dev/null"
        shell = subprocess.Popen(
            script,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=None if hold_stdout else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={"PATH": os.defpath} if clear_env else None,
            start_new_session=how != "plain",
        )
        assert shell.stderr is not None
        with shell.stderr:
            pid = int(shell.stderr.read().split()[-1])
        if forks_twice:
            shell.wait()
        self._record(pid, cwd)

    def _record(self, pid: int, cwd: str) -> None:
        if self._pid_file:
            append_to_file(os.path.join(cwd, self._pid_file), b"%d\n" % pid)


def _kill_group(group: int) -> None:
    try:
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return  # It has just ended; macOS reports a group of zombies as not permitted.
