"""A proxy that speaks HTTP, SOCKS4 and SOCKS5. Whatever host is asked for, it goes to loopback."""

import asyncio
import base64
import socket
from contextlib import closing, suppress
from urllib.parse import urlsplit


class Listener:
    """A TCP server on a free loopback port, open inside `async with`."""

    tls = None

    async def __aenter__(self):
        self._tasks = set()
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.tls)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            await self.handle(reader, writer)


async def relay(reader, writer, port, first=b""):
    async def copy(source, target):
        with closing(target), suppress(OSError):
            while data := await source.read(65_536):
                target.write(data)

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    far_writer.write(first)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class TlsFront(Listener):
    """TLS in front of another fake, with a certificate from that authority."""

    def __init__(self, port, tls):
        self._behind, self.tls = port, tls

    async def handle(self, reader, writer):
        await relay(reader, writer, self._behind)


class FakeProxy(Listener):
    """`hosts` are those that it has connected to. With a `login` it demands that one."""

    def __init__(self):
        self.hosts = []
        self.login = None  # As user:password.
        self.blocked = set()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    async def handle(self, reader, writer):
        first = await reader.readexactly(1)
        speak = {b"\4": self._socks4, b"\5": self._socks5}.get(first, self._http)
        await speak(first, reader, writer)

    def _admits(self, host, login):
        admitted = self.login in (None, login) and host not in self.blocked
        self.hosts += [host] if admitted else []
        return admitted

    async def _http(self, first, reader, writer):
        start, *headers = (first + await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
        method, target, version = start.split()
        given = [h.split()[-1] for h in headers if h.lower().startswith("proxy-authorization")]
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if not self._admits(url.hostname, base64.b64decode("".join(given)).decode()):
            writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
        elif method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await relay(reader, writer, url.port)
        else:
            path = target.removeprefix(f"http://{url.netloc}")
            head = "\r\n".join([f"{method} {path} {version}", "Connection: close", *headers])
            await relay(reader, writer, url.port, head.encode())

    async def _socks4(self, first, reader, writer):
        request = await reader.readexactly(7)
        user = (await reader.readuntil(b"\0"))[:-1].decode()
        host = socket.inet_ntoa(request[3:])
        if host.startswith("0.0.0."):
            host = (await reader.readuntil(b"\0"))[:-1].decode()
        admitted = self._admits(host, user)
        writer.write((b"\0Z" if admitted else b"\0[") + bytes(6))
        if admitted:
            await relay(reader, writer, int.from_bytes(request[1:3]))

    async def _socks5(self, first, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        login = ""
        has_login = 2 in await counted()
        writer.write(b"\5\2" if has_login else b"\5\0")
        if has_login:
            await reader.readexactly(1)
            login = (await counted() + b":" + await counted()).decode()
            writer.write(b"\1\0")
        is_name = (await reader.readexactly(4))[3] == 3
        host = (
            (await counted()).decode() if is_name else socket.inet_ntoa(await reader.readexactly(4))
        )
        port = int.from_bytes(await reader.readexactly(2))
        admitted = self._admits(host, login)
        writer.write((b"\5\0\0\1" if admitted else b"\5\2\0\1") + bytes(6))
        if admitted:
            await relay(reader, writer, port)
