"""Unix sockets at paths of any length."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def address_of(path: Path) -> Iterator[str]:
    """An address holds about 100 bytes. On Linux, a way through the open folder is short whatever its path."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


def listen_at(path: Path) -> socket.socket:
    with ExitStack() as on_failure, address_of(path) as address:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        on_failure.pop_all()
    return listener
