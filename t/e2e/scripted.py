"""Fixtures and helpers for the tests that put the proxy before a scripted cluster."""

import contextlib

import pytest

from rig.gateway import Gateway, SecuredGateway
from rig.host import wait_for
from rig.upstream import Upstream
from rig.wire import frame, request_header

ACCESS_LOG = """log_format ends '$status $kafka_close_reason "$upstream_addr"';
    access_log access.log ends;"""


@pytest.fixture
def held(make_nginx):
    """Closes what it is given after the test. `make_nginx` keeps the test out of runs on Kafka."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def upstream(held):
    """One scripted node."""
    return held(Upstream())


@pytest.fixture
def front(held):
    """Starts a `Gateway` for an `Upstream`, or for addresses as that class takes them."""

    def start(target, secured=False, stream="", **options):
        if isinstance(target, Upstream):
            options.setdefault("nodes", tuple(target.nodes))
            target = next(iter(target.nodes.values())).address
        kind = SecuredGateway if secured else Gateway
        return held(kind(target, stream=f"{ACCESS_LOG}\n{stream}", **options))

    return start


def endings(gateway, count=1):
    """The status, close reason and `$upstream_addr` of each connection, once so many ended."""

    def lines():
        found = (gateway.prefix / "access.log").read_text().splitlines()
        return found if len(found) >= count else None

    rows = (line.split(" ", 2) for line in wait_for(lines, f"{count} ended connections", 10))
    return [(int(status), reason, address.strip('"')) for status, reason, address in rows]


def complaints(gateway, pattern):
    """Waits for a warning or an error like that."""
    return gateway.wait_for_log(rf"\[(warn|error)\].*{pattern}")


def reached(upstream, conn):
    """The node that a connection's requests go to."""
    before = upstream.requests("ListGroups")
    conn.call("ListGroups", 0)
    (request,) = (each for each in upstream.requests("ListGroups") if each not in before)
    return request.link.node


def is_turned_away(conn):
    """Tells whether a request gets a close and no reply."""
    with conn:
        with contextlib.suppress(OSError):
            conn.send("ListGroups", 0)
        return conn.is_closed()


def send_unheeded(conn, api, version, body):
    """Sends a request whose reply is for `receive_frame`."""
    conn.send_raw(frame(request_header(api, version, 77) + body))
