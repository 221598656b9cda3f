"""JSON-RPC over Unix sockets."""

import os
import socket
import struct
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from acp_broker.rpc.peer import Peer
from acp_broker.support.concurrency import background

_MACOS_SOL_LOCAL, _MACOS_LOCAL_PEERPID = 0, 2


@asynccontextmanager
async def listening(path: Path, handlers_for: Callable[[int], Mapping[str, Any]], limit: int) -> AsyncIterator[None]:
    """Serve each connection with the handlers for the process at its other end."""

    async def serve(connection: socket.socket) -> None:
        # Whatever goes wrong with one connection must not stop the runs of this process.
        with connection, suppress(Exception):
            connection.setblocking(False)
            peer = Peer(connection.fileno(), connection.fileno(), handlers_for(_peer_pid(connection)), limit)
            async with peer.running():
                await peer.changed.until(lambda: peer.input_ended)

    async def keep_accepting() -> None:
        while True:
            await anyio.wait_readable(listener)
            try:
                tasks.start_soon(serve, listener.accept()[0])
            except OSError:
                await anyio.sleep(0.05)

    with socket.socket(socket.AF_UNIX) as listener:
        with _address(path) as address:
            listener.bind(address)
        try:
            listener.listen(socket.SOMAXCONN)
            listener.setblocking(False)
            async with background() as tasks:
                tasks.start_soon(keep_accepting)
                yield
        finally:
            path.unlink(missing_ok=True)


async def call(path: Path, method: str, params: Any) -> Any:
    """One request on a connection of its own. Cancelling it cancels the other side's work on it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        with _address(path) as address:
            connection.connect(address)
        async with Peer(connection.fileno(), connection.fileno(), {}, sys.maxsize).running() as peer:
            return await peer.request(method, params)


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """An address holds about 100 bytes. On Linux, a way through the open folder is short whatever its path."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


def _peer_pid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        return int(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
    return connection.getsockopt(_MACOS_SOL_LOCAL, _MACOS_LOCAL_PEERPID)
