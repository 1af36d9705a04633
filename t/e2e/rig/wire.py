"""A raw Kafka connection: exactly the requests a test asks for, with no retries."""

import itertools
import socket
import ssl
import struct
from collections import deque
from collections.abc import Sequence
from typing import Any, Self

from . import schema
from .binary import MalformedError, Reader
from .schema import Struct


class ClosedError(ConnectionError):
    """The broker closed the connection instead of answering."""


def frame(payload: bytes) -> bytes:
    return struct.pack(">i", len(payload)) + payload


def request_header(
    api: str, version: int, correlation_id: int = 0, client_id: str | None = "rig"
) -> bytes:
    flexible = schema.message(f"{api}Request", version).compact
    fields = {
        "request_api_key": schema.api_key(api),
        "request_api_version": version,
        "correlation_id": correlation_id,
        "client_id": client_id,
    }
    return schema.encode("RequestHeader", 2 if flexible else 1, fields)


def decode_response(api: str, version: int, payload: bytes) -> tuple[int, Struct]:
    """Returns the correlation id and the body; anything left over is an error."""
    reader = Reader(payload)
    flexible = api != "ApiVersions" and schema.message(f"{api}Response", version).compact
    header = schema.decode("ResponseHeader", int(flexible), reader)
    body = schema.decode(f"{api}Response", version, reader)
    reader.finish(f"{api}Response v{version}")
    return header.correlation_id, body


class Connection:
    """Use `call` for one round trip, or several `send` and then as many `receive` to pipeline."""

    replicas: Sequence[int] = ()  # where the rig puts its topics, in a cluster

    def __init__(
        self,
        host: str,
        port: int,
        tls: ssl.SSLContext | None = None,
        server_name: str | None = None,
        timeout: float = 30,
        source: str | None = None,
        preface: bytes = b"",
    ) -> None:
        """`source` is the address to dial from, and `preface` goes out before any TLS."""
        self.client_id: str | None = "rig"
        self.tls = tls is not None
        self.socket = socket.create_connection(
            (host, port), timeout, (source, 0) if source else None
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(preface)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=server_name or host)
        self._correlation_ids = itertools.count(1)
        self._awaited: deque[tuple[str, int, int]] = deque()
        self._input = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def request(self, api: str, version: int, body: bytes | None = None, /, **fields: Any) -> bytes:
        """Returns a request's frame, for `send_raw`, and notes that its reply is due.

        `body` stands in for the encoded fields.
        """
        correlation_id = next(self._correlation_ids)
        if body is None:
            body = schema.encode(f"{api}Request", version, fields)
        if not (api == "Produce" and fields.get("acks") == 0):
            self._awaited.append((api, version, correlation_id))
        return frame(request_header(api, version, correlation_id, self.client_id) + body)

    def send(self, api: str, version: int, body: bytes | None = None, /, **fields: Any) -> None:
        self.send_raw(self.request(api, version, body, **fields))

    def receive(self) -> Struct:
        """Reads the next reply, which must be to the oldest unanswered request."""
        payload = self.receive_frame()
        api, version, awaited = self._awaited.popleft()
        correlation_id, body = decode_response(api, version, payload)
        if correlation_id != awaited:
            raise MalformedError(f"reply {correlation_id} came where {awaited} was due")
        return body

    def discard_reply(self) -> bytes:
        """Reads the next reply without decoding it."""
        payload = self.receive_frame()
        self._awaited.popleft()
        return payload

    def call(self, api: str, version: int, body: bytes | None = None, /, **fields: Any) -> Struct:
        self.send(api, version, body, **fields)
        return self.receive()

    def send_raw(self, data: bytes) -> None:
        self.socket.sendall(data)

    def send_frame(self, payload: bytes) -> None:
        self.send_raw(frame(payload))

    def receive_frame(self) -> bytes:
        """Reads one frame and returns it without its length."""
        self._fill(4)
        end = 4 + int.from_bytes(self._input[:4])
        self._fill(end)
        payload = bytes(self._input[4:end])
        del self._input[:end]
        return payload

    def is_silent_for(self, seconds: float) -> bool:
        """Tells whether nothing arrives for that long. Whatever does arrive is kept."""
        timeout = self.socket.gettimeout()
        self.socket.settimeout(seconds)
        try:
            self._fill(1)
        except TimeoutError:
            return True
        finally:
            self.socket.settimeout(timeout)
        return False

    def is_closed(self) -> bool:
        """Waits for the broker's next move, and tells whether it is a close with no reply."""
        try:
            self._fill(1)
        except ClosedError:
            return True
        return False

    def _fill(self, size: int) -> None:
        while len(self._input) < size:
            try:
                data = self.socket.recv(1 << 18)
            except (ConnectionResetError, ssl.SSLEOFError):
                data = b""
            if not data:
                raise ClosedError(f"closed after {len(self._input)} of {size} bytes")
            self._input += data
