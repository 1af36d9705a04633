"""A relay between two networks that reads all that a proxy tells its clients."""

import asyncio
import contextlib
import re
import socket
import ssl
import struct
import threading
from collections import Counter
from typing import Any, Self

from . import schema
from .gateway import Gateway
from .namespaces import Network


class Tap:
    """Offers the calling thread's network each address that `gateway` has in `network`.

    It ends a client's TLS, and passes the server name on in a session of its own. `answered`
    counts the replies to each API, `longest` has their greatest size, and `found` describes those
    that match `secret`.
    """

    def __init__(self, gateway: Gateway, network: Network, secret: re.Pattern[bytes]) -> None:
        self.gateway = gateway
        self.network = network
        self.secret = secret
        self.answered: Counter[str] = Counter()
        self.longest: Counter[str] = Counter()
        self.found: list[str] = []
        self._api_names = schema.api_names()

        self._as_client = ssl.create_default_context(cafile=gateway.certificate)
        self._as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._as_server.load_cert_chain(gateway.identity.certificate, gateway.identity.key)
        self._as_server.sni_callback = _note_name
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        listeners = []
        for tls in False, True:
            ports = {self.gateway.advertised(node, tls)[1] for node in self.gateway.nodes}
            for port in {*ports, self.gateway.tls_port if tls else self.gateway.port}:
                listeners.append((socket.create_server((self.gateway.host, port)), tls))

        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(listeners)))
        with self.network.entered():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    async def _run(self, listeners: list[tuple[socket.socket, bool]]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for each, tls in listeners:
                context = self._as_server if tls else None
                server = await asyncio.start_server(self._relay, sock=each, ssl=context)
                stack.callback(server.close)
            await asyncio.to_thread(self._stop.wait)

    async def _relay(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        host, port = client.get_extra_info("sockname")
        options: dict[str, Any] = {}
        if session := client.get_extra_info("ssl_object"):
            options = {"ssl": self._as_client, "server_hostname": session.asked_for or host}

        with contextlib.closing(client), contextlib.suppress(OSError, asyncio.CancelledError):
            replies, proxy = await asyncio.open_connection(host, port, **options)
            asked: dict[bytes, str] = {}
            upward = asyncio.create_task(self._pass_requests(requests, proxy, asked))
            try:
                await self._pass_replies(replies, client, asked)
            finally:
                upward.cancel()
                proxy.close()

    async def _pass_requests(
        self, requests: asyncio.StreamReader, proxy: asyncio.StreamWriter, asked: dict[bytes, str]
    ) -> None:
        with contextlib.closing(proxy), contextlib.suppress(OSError):
            while data := await _read_frame(requests):
                if len(data) >= 12:
                    (key,) = struct.unpack_from(">h", data, 4)
                    asked[data[8:12]] = self._api_names[key]
                proxy.write(data)
                await proxy.drain()

    async def _pass_replies(
        self, replies: asyncio.StreamReader, client: asyncio.StreamWriter, asked: dict[bytes, str]
    ) -> None:
        while data := await _read_frame(replies):
            api = asked.pop(data[4:8], "no request")
            self.answered[api] += 1
            self.longest[api] = max(self.longest[api], len(data))
            if match := self.secret.search(data):
                self.found.append(f"{api}: {data[max(match.start() - 60, 0) : match.end() + 20]!r}")
            client.write(data)
            await client.drain()


def _note_name(session: Any, name: str | None, _: object) -> None:
    session.asked_for = name


async def _read_frame(reader: asyncio.StreamReader) -> bytes:
    """A frame with its length, or as much of one as came before the end."""
    length = b""
    try:
        length = await reader.readexactly(4)
        return length + await reader.readexactly(int.from_bytes(length))
    except asyncio.IncompleteReadError as cut:
        return length + cut.partial
