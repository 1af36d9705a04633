"""Connections that never log in."""

import contextlib
import ssl
from collections.abc import Iterator

from .broker import Broker
from .wire import Connection, frame, request_header

PRE_LOGIN_LIMIT = 65536


def client_hello() -> bytes:
    """The first flight of a TLS handshake."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(incoming, outgoing, server_hostname="localhost").do_handshake()
    return outgoing.read()


def longest_frame() -> bytes:
    """The largest frame that a stranger may send, for sending a little at a time."""
    return frame(request_header("SaslHandshake", 1).ljust(PRE_LOGIN_LIMIT, b"\0"))


def stuck_in_tls(broker: Broker) -> Connection:
    """Begins a TLS handshake and never answers the server."""
    return Connection(broker.host, broker.tls_port, preface=client_hello())


def is_dropped(conn: Connection, within: float) -> bool:
    """Tells whether the broker closes in that time, whatever it sends first."""
    conn.socket.settimeout(within)
    try:
        while conn.socket.recv(1 << 16):
            pass
    except TimeoutError:
        return False
    except OSError:
        pass
    return True


@contextlib.contextmanager
def closing(connections: list[Connection]) -> Iterator[list[Connection]]:
    """Closes whatever the list holds at the end."""
    try:
        yield connections
    finally:
        for each in connections:
            each.close()
