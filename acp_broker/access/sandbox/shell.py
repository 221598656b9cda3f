"""What an agent runs in place of bash. It asks the broker how to run the command, runs it so, and reports back.

    shell -> broker    its arguments, environment and folder
    broker -> shell    the same three to run, or only a note if the command is refused
    shell -> broker    once the command has ended, what it wrote to FOLDER_DESCRIPTOR
    broker -> shell    a note for the model

Each message is its length in 8 bytes and a marshalled value. Every command waits for this script, so it imports
almost nothing.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER_DESCRIPTOR = 9
REFUSED = 126


def exchange(connection: _socket.socket, message: "dict[str, Any]") -> "dict[str, Any]":
    data = marshal.dumps(message)
    connection.sendall(len(data).to_bytes(8) + data)
    size = int.from_bytes(connection.recv(8, _socket.MSG_WAITALL))
    reply: dict[str, Any] = marshal.loads(connection.recv(size, _socket.MSG_WAITALL))
    for note in reply["note"]:
        posix.write(2, f"acp-broker: {note}\n".encode(errors="replace"))
    return reply


def run(argv: list[str], env: dict[str, str], cwd: str, folder_writer: int | None) -> int:
    child = posix.fork()
    if child == 0:
        try:
            if folder_writer is not None:
                posix.dup2(folder_writer, FOLDER_DESCRIPTOR)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            posix.chdir(cwd)
            posix.execve(argv[0], argv, env)
        except OSError as error:
            posix.write(2, f"{error}\n".encode(errors="replace"))
        finally:
            posix._exit(REFUSED)
    # A terminal sends Ctrl-C to the command itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: posix.kill(child, received))
    code = posix.waitstatus_to_exitcode(posix.waitpid(child, 0)[1])
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    return code if code >= 0 else 128 - code


def main() -> int:
    cwd = posix.getcwd()
    # An address holds only about 100 bytes.
    posix.chdir(sys.argv[1])
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect("socket")
    order = exchange(connection, {"argv": sys.argv[2:], "env": posix.environ, "cwd": cwd})
    if "argv" not in order:
        return REFUSED
    reader, writer = posix.pipe()
    code = run(order["argv"], order["env"], order["cwd"], writer if order["tells_folder"] else None)
    posix.set_blocking(reader, False)
    try:
        folder = posix.read(reader, 4096)
    except BlockingIOError:
        folder = b""
    exchange(connection, {"folder": folder})
    return code


if __name__ == "__main__":
    try:
        posix._exit(main())
    except (OSError, EOFError) as error:
        posix.write(2, f"acp-broker: the run's broker does not answer: {error}\n".encode(errors="replace"))
        posix._exit(REFUSED)
