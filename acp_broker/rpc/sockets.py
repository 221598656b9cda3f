"""JSON-RPC over Unix sockets."""

import socket
import struct
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from acp_broker.rpc.peer import Peer
from acp_broker.support.addresses import address_of, listen_at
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

    with listen_at(path) as listener:
        try:
            async with background() as tasks:
                tasks.start_soon(keep_accepting, listener, lambda connection: tasks.start_soon(serve, connection))
                yield
        finally:
            path.unlink(missing_ok=True)


async def keep_accepting(listener: socket.socket, on_connection: Callable[[socket.socket], object]) -> None:
    while True:
        await anyio.wait_readable(listener)
        try:
            on_connection(listener.accept()[0])
        except OSError:
            await anyio.sleep(0.05)


async def call(path: Path, method: str, params: Any) -> Any:
    """One request on a connection of its own. Cancelling it cancels the other side's work on it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        with address_of(path) as address:
            connection.connect(address)
        async with Peer(connection.fileno(), connection.fileno(), {}, sys.maxsize).running() as peer:
            return await peer.request(method, params)


def _peer_pid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        return int(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
    return connection.getsockopt(_MACOS_SOL_LOCAL, _MACOS_LOCAL_PEERPID)
