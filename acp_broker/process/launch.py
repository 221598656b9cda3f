"""Starting a program under a keeper. It needs no event loop, so an agent can boot while the broker still does."""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

TREE_VARIABLE = "ACP_BROKER_TREES"
KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")


class Launch(NamedTuple):
    argv: Sequence[str]
    """The first word is a path: the keeper does not search PATH."""
    env: Mapping[str, str]
    cwd: str
    scratch: str | None = None
    """A folder that the keeper deletes once the tree is gone."""


class Kept:
    """A keeper, and our ends of the pipes of the program that it will start."""

    def __init__(self, *, on_terminal: bool = False) -> None:
        self.marker = os.urandom(8).hex()
        with ExitStack() as ours, ExitStack() as theirs:

            def own(our_end: int, their_end: int) -> tuple[int, int]:
                ours.callback(os.close, our_end)
                theirs.callback(os.close, their_end)
                os.set_blocking(our_end, False)
                return our_end, their_end

            def socket_pair() -> tuple[socket.socket, int]:
                our_end, their_end = socket.socketpair()
                return ours.enter_context(our_end), theirs.enter_context(their_end).fileno()

            if on_terminal:
                self.stdin, stdin = self.stdout, stdout = self.stderr, stderr = own(*_open_terminal())
            else:
                self.stdin, stdin = own(*os.pipe()[::-1])
                self.stdout, stdout = own(*os.pipe())
                self.stderr, stderr = own(*os.pipe())
            self.control, control = socket_pair()
            self._pocket, pocket = socket_pair()
            self._keeper = subprocess.Popen(
                [os.path.realpath(sys.executable), "-I", "-S", KEEPER, str(control), str(pocket)],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=(control, pocket),
                start_new_session=True,
            )
            self._descriptors = ours.pop_all()

    @property
    def is_running(self) -> bool:
        return self._keeper.poll() is None

    def start(self, launch: Launch) -> None:
        # Markers add up, so that a broker inside a run leaves its agents findable by the outer one.
        markers = f"{os.environ.get(TREE_VARIABLE, '')} {self.marker}".lstrip()
        env = {**launch.env, "PWD": launch.cwd, TREE_VARIABLE: markers}
        order = marshal.dumps(
            {
                "argv": [os.fsencode(word) for word in launch.argv],
                "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
                "cwd": os.fsencode(launch.cwd),
                "scratch": launch.scratch,
                "marker": self.marker,
                "import_path": [*map(str, sys.path), KEEPER.rsplit(os.sep, 3)[0]],
            }
        )
        self.control.sendall(len(order).to_bytes(8) + order)
        self.control.setblocking(False)

    def own(self, listener: socket.socket) -> socket.socket:
        """Have it closed with our ends of the pipes."""
        return self._descriptors.enter_context(listener)

    def hold(self, locks: Sequence[int]) -> None:
        """Keep `locks` held until the tree is gone, even if this process dies first."""
        # The keeper never reads this socket, so the descriptors stay in it until the keeper exits.
        with suppress(OSError):
            socket.send_fds(self._pocket, [b"."], locks)

    def remove_afterwards(self, paths: Iterable[os.PathLike[str]]) -> None:
        """Have these removed once the tree is gone, if they are then empty."""
        self._send_notes(f"-{os.fspath(path)}" for path in paths)

    def belong_to(self, run_folder: os.PathLike[str]) -> None:
        self._send_notes([f"@{os.fspath(run_folder)}"])

    def _send_notes(self, notes: Iterable[str]) -> None:
        with suppress(OSError):
            self.control.sendall(b"".join(os.fsencode(note) + b"\0" for note in notes))

    def close_stdin(self) -> None:
        # The number stays taken, so that it is closed once with the others.
        os.dup2(self._pocket.fileno(), self.stdin, inheritable=False)

    def stop(self) -> None:
        with suppress(OSError):
            self.control.shutdown(socket.SHUT_WR)

    def release(self) -> None:
        """Stop the tree if it still runs, wait for the keeper, and close our ends."""
        self.stop()
        self._keeper.wait()
        self._descriptors.close()


def _open_terminal() -> tuple[int, int]:
    import termios

    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    # Line editing would cut each line at 4,096 bytes, and an echo would pass for the agent's own words.
    modes[3] &= ~(termios.ICANON | termios.ECHO)
    modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    termios.tcsetwinsize(theirs, (50, 10_000))
    return ours, theirs
