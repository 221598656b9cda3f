"""A sandbox's only way to the network: an HTTP proxy that asks about each host, and forwarded local ports."""

import ipaddress
import re
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import anyio
from anyio.abc import ByteStream, SocketListener
from anyio.streams.buffered import BufferedByteReceiveStream

from acp_broker.access.hosts import host_of

HostJudge = Callable[[str], Awaitable[str | None]]
"""Given `name:port`, it returns why not, or None."""

_MAX_HEAD_BYTES = 65_536
_MAX_CONNECTIONS = 128
_CONNECT_PATIENCE = 30
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, anyio.IncompleteRead)


async def serve_proxy(listening: socket.socket, judge: HostJudge) -> None:
    await _serve(listening, lambda client: _proxy(client, judge))


async def forward_port(listening: socket.socket) -> None:
    """To the same port on this machine's own loopback."""
    port = listening.getsockname()[1]

    async def forward(client: ByteStream) -> None:
        async with await anyio.connect_tcp("localhost", port) as server:
            await _join(client, server)

    await _serve(listening, forward)


async def _serve(listening: socket.socket, handle: Callable[[ByteStream], Awaitable[None]]) -> None:
    # A command must not be able to use up the broker's descriptors.
    room = anyio.Semaphore(_MAX_CONNECTIONS)

    async def serve(client: ByteStream) -> None:
        try:
            async with client:
                with suppress(*_BROKEN, ValueError, anyio.DelimiterNotFound):
                    await handle(client)
        finally:
            room.release()

    async with await SocketListener.from_socket(listening) as listener, anyio.create_task_group() as tasks:
        while True:
            await room.acquire()
            try:
                tasks.start_soon(serve, await listener.accept())
            except _BROKEN:
                room.release()
                await anyio.sleep(0.05)


async def _proxy(client: ByteStream, judge: HostJudge) -> None:
    reader = BufferedByteReceiveStream(client)
    first, *headers = (await reader.receive_until(b"\r\n\r\n", _MAX_HEAD_BYTES)).decode("latin-1").split("\r\n")
    method, target, version = first.split(" ")
    is_tunnel = method == "CONNECT"
    url = f"https://{target}" if is_tunnel else target
    if (host := host_of(url)) is None:
        await _reply(client, 400, "The sandbox's proxy cannot read that address")
        return
    if reason := await judge(host):
        await _reply(client, 403, reason)
        return
    upstream = _users_proxy(url, host)
    try:
        with anyio.fail_after(_CONNECT_PATIENCE):
            server = await (anyio.connect_tcp(*upstream[:2]) if upstream else _connect(host))
    except OSError as error:
        await _reply(client, 502, f"Could not reach {host}: {error}")
        return
    async with server:
        if is_tunnel and not upstream:
            await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            # One request a connection, since the next could be for another host.
            kept = [line for line in headers if not re.match(r"(?i)(connection|host|proxy-[\w-]+):", line)]
            kept += [f"Host: {urlsplit(url).netloc}", *([] if is_tunnel else ["Connection: close"])]
            path = target if upstream else "/" + target.partition("://")[2].partition("/")[2]
            head = [f"{method} {path} {version}", *kept, *(upstream[2] if upstream else ()), "", ""]
            await server.send("\r\n".join(head).encode("latin-1"))
        if reader.buffer:
            await server.send(reader.buffer)
        await _join(client, server)


async def _connect(host: str) -> ByteStream:
    name, _, port = host.rpartition(":")
    name = name.strip("[]")
    failure = OSError("its name leads to this machine or its link, which only an address or localhost can allow")
    for *_, (address, *_) in await anyio.getaddrinfo(name, int(port), type=socket.SOCK_STREAM):
        found = ipaddress.ip_address(address)
        found = getattr(found, "ipv4_mapped", None) or found
        if name in (address, "localhost") or not (found.is_loopback or found.is_link_local or found.is_unspecified):
            try:
                return await anyio.connect_tcp(address, int(port))
            except OSError as error:
                failure = error
    raise failure


def _users_proxy(url: str, host: str) -> tuple[str, int, list[str]] | None:
    """Its address, and the header that logs in to it."""
    from urllib.request import getproxies, proxy_bypass

    named = getproxies().get(url.partition(":")[0].lower())
    if not named or proxy_bypass(host):
        return None
    proxy = urlsplit(named if "://" in named else f"http://{named}")
    login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    return proxy.hostname or "", proxy.port or 80, [f"Proxy-Authorization: Basic {login}"] if proxy.username else []


async def _reply(client: ByteStream, status: int, text: str) -> None:
    # Clients show the status line of a refused tunnel, and not its body.
    line = " ".join(text.split())
    await client.send(f"HTTP/1.1 {status} {line}\r\nConnection: close\r\n\r\n{line}\n".encode("ascii", "replace"))


async def _join(client: ByteStream, server: ByteStream) -> None:
    async def copy(source: ByteStream, target: ByteStream) -> None:
        try:
            async for data in source:
                await target.send(data)
            await target.send_eof()
        except _BROKEN:
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(copy, client, server)
        tasks.start_soon(copy, server, client)
