"""An HTTP service on loopback that answers as a test says, and remembers what it was asked."""

import contextlib
import json
import select
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.client import parse_headers
from pathlib import Path
from typing import Any, Self

from .host import LOOPBACK


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    connection: int
    abandoned: bool = False
    released: bool = False

    @property
    def input(self) -> dict[str, Any]:
        return json.loads(self.body)["input"]


@dataclass(frozen=True)
class Held:
    """A reply that waits until its request is `released`, or is abandoned."""

    reply: bytes = b""


def reply(status: int, body: object = b"", *headers: str) -> bytes:
    """A body that is not bytes goes as JSON."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"HTTP/1.1 {status} Status", f"Content-Length: {len(data)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + data


class Service:
    """`answer` is a reply, or makes one of a request. One with no length ends its connection."""

    def __init__(self, tls: tuple[Path, Path] | None = None, unix: Path | None = None) -> None:
        self.answer: bytes | Held | Callable[[Request], bytes | Held] = reply(204)
        self.requests: list[Request] = []
        self._tls = None
        if tls:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(*tls)
        if unix:
            self._listener = socket.create_server(str(unix), family=socket.AF_UNIX)
            unix.chmod(0o666)
            self.url = "http://localhost"
        else:
            self._listener = socket.create_server((LOOPBACK, 0), backlog=1024)
            port = self._listener.getsockname()[1]
            self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{port}"
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                self._sockets.append(peer)
                arguments = peer, len(self._sockets)
                threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _serve(self, peer: socket.socket, number: int) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(peer)
            if self._tls:
                peer = stack.enter_context(self._tls.wrap_socket(peer, server_side=True))
            stream = stack.enter_context(peer.makefile("rb"))

            while line := stream.readline():
                method, path, _ = line.decode().split()
                headers = parse_headers(stream)
                body = stream.read(int(headers.get("Content-Length", 0)))
                request = Request(method, path, headers, body, number)
                answer = self.answer(request) if callable(self.answer) else self.answer
                self.requests.append(request)

                if isinstance(answer, Held):
                    answer = self._hold(peer, request, answer)
                peer.sendall(answer)
                if b"Content-Length: " not in answer or b"Connection: close" in answer:
                    return

    @staticmethod
    def _hold(peer: socket.socket, request: Request, held: Held) -> bytes:
        poll = select.poll()
        poll.register(peer, select.POLLIN)
        while not request.released:
            if poll.poll(50):
                request.abandoned = True
                return b""
        return held.reply
