"""The error log on syslog, whose writer in nginx is not made for threads."""

import contextlib
import re
import socket

import pytest

from rig.host import LOOPBACK, wait_for
from rig.observe import needs_root
from rig.plugins import Plugged, allowed_topics, ask_about
from rig.trace import tracing


@pytest.fixture
def syslog():
    with socket.socket(type=socket.SOCK_DGRAM) as made:
        made.bind((LOOPBACK, 0))
        made.setblocking(False)
        yield made


def logging_to(syslog, probe, level):
    directive = f"error_log syslog:server={LOOPBACK}:{syslog.getsockname()[1]} {level};"
    return Plugged(probe, "gates=.", "kafka_authorize it;", main=directive)


@needs_root
def test_no_line_is_lost_while_another_thread_sends_one(syslog, probe):
    topics = {f"later-{n}" for n in range(8)}
    expected = {(event, name) for event in ("asked", "answered") for name in topics}
    heard = set()

    def has_all():
        with contextlib.suppress(BlockingIOError):
            while True:
                heard.update(re.findall(r"(\w+) (later-\d)\.", syslog.recv(4096).decode()))
        return heard >= expected

    with (
        logging_to(syslog, probe, "notice") as nginx,
        nginx.dial() as conn,
        tracing(nginx, "sendto", inject="sendto:delay_enter=20000"),
    ):
        ask_about(conn, *topics)
        assert allowed_topics(conn) == topics
        wait_for(has_all, "every line", timeout=10)


def test_a_worker_logs_on_after_it_has_unloaded_the_module(syslog, probe):
    with logging_to(syslog, probe, "debug") as nginx:
        (worker,) = nginx.worker_pids()
        nginx.stop()
        assert nginx.log_lines(f"worker process {worker} exited with code 0")
