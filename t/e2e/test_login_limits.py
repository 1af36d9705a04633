"""What a client may cost before it logs in, and how much of its requests is held after."""

import contextlib
import fcntl
import json
import re
import socket
import struct
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from rig import api, records, sasl, strangers
from rig.access import allow
from rig.api import SOFTWARE
from rig.errors import Error
from rig.host import wait_for
from rig.observe import answers, client_ports
from rig.plugins import Plugged, allowed_topics, ask_about
from rig.sasl import PLAIN, LoginError, User
from rig.secured import ADMIN, ALICE
from rig.strangers import PRE_LOGIN_LIMIT, closing, is_dropped
from rig.wire import ClosedError, Connection

WRONG = User(ALICE.name, "wrong", PLAIN)
MIB = 1 << 20


def dial_in_turn(nginx, dial):
    """Returns once the one worker has accepted the connection."""
    conn = dial()
    (worker,) = nginx.worker_pids()
    wait_for(lambda: conn.socket.getsockname()[1] in client_ports(worker), "an accept")
    return conn


def test_whoever_has_not_logged_in_by_the_deadline_is_closed(start_secured):
    nginx = start_secured(server="kafka_auth_timeout 2s;")
    began = time.monotonic()
    waiting = {
        "silent": nginx.dial(),
        "silent after TLS": nginx.dial(tls=True),
        "silent before TLS": Connection(nginx.host, nginx.tls_port),
        "stuck in TLS": strangers.stuck_in_tls(nginx),
        "stuck in TLS, with no SASL": Connection(nginx.host, nginx.certificate_port),
        "halfway": nginx.dial(),
    }
    sasl.handshake(waiting["halfway"], PLAIN)

    with closing(list(waiting.values())), nginx.connect() as user, nginx.connect_with(None) as idle:
        for name, conn in waiting.items():
            assert is_dropped(conn, within=8), name
            assert time.monotonic() - began > 1.9, name
        assert user.is_silent_for(0.5)
        assert answers(user) and answers(idle)


@pytest.mark.parametrize("kind", ["a frame", "a frame in TLS", "a TLS handshake", "requests"])
def test_dribbling_does_not_move_the_deadline(start_secured, kind):
    nginx = start_secured(server="kafka_auth_timeout 1s;")
    if kind == "a TLS handshake":
        conn, data = Connection(nginx.host, nginx.tls_port), strangers.client_hello()
    else:
        conn, data = nginx.dial(tls=kind == "a frame in TLS"), strangers.longest_frame()
    pieces = [data[n : n + 1] for n in range(60)]
    if kind == "requests":
        pieces = [struct.pack(">ihhih", 10, 18, 99, 0, -1)] * 60

    def dropped_after(piece):
        with contextlib.suppress(OSError):
            conn.send_raw(piece)
        return is_dropped(conn, within=0.1)

    with conn:
        assert not dropped_after(pieces[0])
        assert any(map(dropped_after, pieces[1:]))


@pytest.mark.parametrize("version", [None, 1], ids=["raw", "framed"])
def test_a_frame_before_login_may_have_64_kib(start_secured, version):
    nginx = start_secured(server="kafka_auth_timeout 1m;")

    with nginx.dial(timeout=10) as conn:
        sasl.handshake(conn, PLAIN, version or 0)
        conn.send_raw(struct.pack(">i", PRE_LOGIN_LIMIT + 1))
        assert conn.is_closed()

    with nginx.dial() as conn:
        padded = conn.request("ApiVersions", 3, **SOFTWARE, unknown_tags={9: bytes(65511)})
        assert len(padded) == 4 + PRE_LOGIN_LIMIT
        conn.send_raw(padded)
        assert conn.receive().error_code == Error.NONE

        sasl.login(conn, ADMIN, version)
        api.append(conn, api.create_topic(conn), records.batch([bytes(PRE_LOGIN_LIMIT * 4)]))


@pytest.mark.parametrize("kind", ["silent", "stuck in TLS"])
@pytest.mark.parametrize("limit", ["kafka_max_pending_logins 4;", "kafka_max_connections 5;"])
def test_the_oldest_stranger_makes_room_for_a_real_client(start_secured, limit, kind):
    nginx = start_secured(workers=1, stream=f"{limit} kafka_auth_timeout 1m;")
    dial = nginx.dial if kind == "silent" else lambda: strangers.stuck_in_tls(nginx)

    with nginx.connect() as early, closing([]) as crowd:
        crowd += [dial_in_turn(nginx, dial) for _ in range(4)]
        assert not is_dropped(crowd[0], within=0.1)

        with nginx.connect(tls=True) as late:
            assert is_dropped(crowd[0], within=10)
            assert not any(is_dropped(each, within=0.02) for each in crowd[1:])

            crowd += [dial_in_turn(nginx, dial) for _ in range(10)]
            assert all(is_dropped(each, within=10) for each in crowd[1:10])
            assert answers(early) and answers(late)


def test_a_stranger_never_displaces_a_client_that_has_logged_in(start_secured):
    nginx = start_secured(workers=1, server="kafka_max_connections 2;")

    with nginx.connect() as first, nginx.connect() as second:
        with pytest.raises(OSError):
            nginx.connect()
        assert answers(first) and answers(second)


@pytest.mark.parametrize(
    ("settings", "server"),
    [
        ({"connection.failed.authentication.delay.ms": 700}, ""),
        ({"connection.failed.authentication.delay.ms": 0}, "kafka_auth_delay 700ms;"),
    ],
    ids=["setting", "directive"],
)
def test_a_failure_is_told_only_after_the_delay(start_secured, settings, server):
    nginx = start_secured(settings, server=server)

    def fail(version):
        with nginx.dial() as conn:
            began = time.monotonic()
            with pytest.raises(ClosedError if version is None else LoginError):
                sasl.login(conn, WRONG, version)
            return time.monotonic() - began

    with ThreadPoolExecutor() as pool:
        assert min(pool.map(fail, [None, 2])) > 0.69


def test_the_delay_holds_up_nobody_else(start_secured):
    nginx = start_secured(workers=1, server="kafka_auth_delay 1m; kafka_auth_timeout 2m;")

    with nginx.dial() as failing:
        sasl.handshake(failing, PLAIN)
        failing.send("SaslAuthenticate", 2, auth_bytes=next(sasl.plain(WRONG)))
        assert nginx.accepts(ALICE)
        assert failing.is_silent_for(0.2)


def test_kafka_auth_lifetime_wins_over_the_brokers_setting(start_secured):
    nginx = start_secured({"connections.max.reauth.ms": 5000}, server="kafka_auth_lifetime 1h;")
    with nginx.dial() as conn:
        assert sasl.login(conn, ALICE) == 3_600_000


@pytest.fixture
def tight(start_secured):
    """A worker that may buffer 2 MiB, and a topic."""
    settings = {"message.max.bytes": 16 * MIB}
    directives = "kafka_max_buffered 2m;"
    nginx = start_secured(settings, workers=1, stream=directives)
    with nginx.connect() as conn:
        return nginx, api.create_topic(conn)


def produce_frame(conn, topic, size):
    return conn.request("Produce", 9, **api.produce_request(topic, records.batch([bytes(size)])))


def succeeded(conn):
    return conn.receive().responses[0].partition_responses[0].error_code == Error.NONE


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
@pytest.mark.parametrize("size", [MIB, 3 * MIB], ids=["within", "beyond"])
def test_large_requests_that_together_pass_the_budget_all_succeed(tight, size, tls):
    nginx, topic = tight

    def write(conn):
        conn.send_raw(produce_frame(conn, topic, size) + produce_frame(conn, topic, size))
        return succeeded(conn) and succeeded(conn)

    with closing([nginx.connect(tls) for _ in range(12)]) as writers:
        with ThreadPoolExecutor(len(writers)) as pool:
            assert all(pool.map(write, writers))
        assert api.end_offset(writers[0], topic) == 24


def test_a_declared_length_reserves_nothing(tight):
    nginx, topic = tight

    with closing([nginx.connect() for _ in range(8)]) as promisers, nginx.connect() as conn:
        frames = [produce_frame(each, topic, 2 * MIB) for each in promisers]
        for each, data in zip(promisers, frames, strict=True):
            each.send_raw(data[:100])
        assert answers(conn)

        api.append(conn, topic, records.batch([bytes(MIB)]))

        for each, data in zip(promisers, frames, strict=True):
            each.send_raw(data[100:])
            assert succeeded(each)


@pytest.mark.slow
def test_a_client_that_stalls_in_a_frame_blocks_nobody_for_ever(tight):
    nginx, topic = tight

    with nginx.connect() as stalled, nginx.connect() as large, nginx.connect() as small:
        stalled.send_raw(produce_frame(stalled, topic, 8 * MIB)[:-1])

        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(large.send_raw, produce_frame(large, topic, 8 * MIB))
            api.append(small, topic, records.batch([b"small"]))
            assert nginx.accepts(ALICE)
            assert not is_dropped(stalled, within=0.01), "the small request had to wait"
            sending.result()
        assert succeeded(large)
        assert is_dropped(stalled, within=10)


def test_a_client_that_leaves_in_a_frame_gives_its_share_back(tight):
    nginx, topic = tight
    for _ in range(4):
        with nginx.connect() as conn:
            conn.send_raw(produce_frame(conn, topic, 3 * MIB)[:-1])

    with nginx.connect() as conn:
        assert api.append(conn, topic, records.batch([bytes(3 * MIB)])) == 0


def unread_bytes(conn):
    return struct.unpack("i", fcntl.ioctl(conn.socket, termios.FIONREAD, bytes(4)))[0]


def unsent_bytes(conn):
    """What the kernel holds on the broker's side of the connection."""
    ends = (conn.socket.getpeername()[1], conn.socket.getsockname()[1])
    pattern = r":{:04X} \w+:{:04X} 01 (\w+):".format(*ends)
    return int(re.findall(pattern, Path("/proc/net/tcp").read_text())[0], 16)


def test_a_client_that_reads_no_replies_cannot_pile_up_requests(make_nginx):
    """A reply keeps its request's memory, however short the reply is."""
    nginx = make_nginx(workers=1)
    port = nginx.claim_port()
    nginx.stream += nginx.server_block([f"{port} sndbuf=4k rcvbuf=64k"])
    nginx.start()

    with Connection(nginx.host, port, timeout=30) as conn:
        conn.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        padded = conn.request("ApiVersions", 3, **SOFTWARE, unknown_tags={9: bytes(MIB)})
        conn.send_raw(padded)
        reply = conn.receive_frame()
        conn.socket.settimeout(1)
        sent = 0
        with pytest.raises(TimeoutError):
            while True:
                conn.send_raw(padded)
                sent += 1

        answered = (unread_bytes(conn) + unsent_bytes(conn)) // (4 + len(reply))
        assert sent - answered < 50
        conn.socket.settimeout(30)
        assert all(conn.receive_frame() == reply for _ in range(sent))


@pytest.mark.slow
def test_a_large_reply_that_is_not_read_counts_against_the_budget(make_nginx):
    nginx = make_nginx({"message.max.bytes": 16 * MIB}, workers=1, stream="kafka_max_buffered 2m;")
    port = nginx.claim_port()
    nginx.stream += nginx.server_block([f"{port} sndbuf=4k"])
    nginx.start()

    with Connection(nginx.host, port) as deaf, nginx.connect() as conn:
        topic = api.create_topic(conn)
        deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        ask_about(deaf, *(f"missing-{n}" for n in range(50000)))
        wait_for(lambda: unread_bytes(deaf), "the reply to begin")

        assert api.append(conn, topic, records.batch([bytes(3 * MIB)])) == 0
        assert nginx.log_lines("while others wait for memory")
        assert is_dropped(deaf, within=10)


def test_a_stranger_may_send_only_so_many_requests(start_secured):
    nginx = start_secured(server="kafka_auth_timeout 1m;")
    too_new = struct.pack(">ihhih", 10, 18, 99, 0, -1)

    with nginx.dial(timeout=10) as conn:
        conn.send_raw(too_new * 65)
        assert all(conn.receive_frame() for _ in range(64))
        assert conn.is_closed()
    assert nginx.log_lines("64 requests without logging in")


def test_listings_that_show_nothing_still_take_turns(probe):
    with Plugged(probe, "", "kafka_authorize it;") as nginx, nginx.connect() as admin:
        hidden = [api.creatable(f"deny-{n}") for n in range(100)]
        admin.call("CreateTopics", 7, topics=hidden, timeout_ms=30000)
        worker = psutil.Process(*nginx.worker_pids())

        with nginx.dial() as lister, nginx.dial() as other:
            assert answers(lister) and answers(other)
            listings = [lister.request("DescribeTopicPartitions", 0, topics=[]) for _ in range(50)]
            worker.suspend()
            try:
                wait_for(lambda: worker.status() == psutil.STATUS_STOPPED, "the worker to stop")
                lister.send_raw(b"".join(listings))
                ask_about(other, "mine")
            finally:
                worker.resume()
            assert allowed_topics(other) == {"mine"}
            assert all(lister.receive().topics == [] for _ in range(50))

        asked = re.findall(r"asked (deny-0|mine)\.", nginx.log())
        assert len(asked) == 51 and asked.index("mine") < 25


def test_strangers_leave_a_plugin_room_for_those_who_have_logged_in(probe):
    uses = "kafka_sasl PROBE it; kafka_authorize it; kafka_auth_timeout 5m;"
    events = "worker_connections 4096;"

    with Plugged(probe, "gates=.", uses, events=events) as nginx, closing([]) as crowd:
        crowd.append(known := nginx.begin("PROBE", b"now"))
        known.receive()
        crowd.append(nginx.begin("PROBE", b"offload-held"))
        nginx.wait_for_log("working offload-held")
        crowd += [nginx.begin("PROBE", b"offload-stranger") for _ in range(1025)]
        nginx.wait_for_log("the plugin is overloaded")

        ask_about(known, "offload-known")
        nginx.wait_for_log("asked offload-known")
        (nginx.prefix / "offload-held").touch()
        assert allowed_topics(known) == {"offload-known"}


def test_the_audit_line_of_a_huge_change_is_cut_and_says_so(start_secured):
    nginx = start_secured(stream="kafka_audit_log audit.log;")
    nginx.grant(allow(ALICE, "delete", "group", "mine"))
    padding = [f"{n}" + "\1" * 30000 for n in range(50)]

    with nginx.connect(user=ALICE) as conn:
        assert len(conn.call("DeleteGroups", 2, groups_names=[*padding, "mine"]).results) == 51

    small, huge = nginx.audited("change")[-2:]
    assert huge["request"] == {"groups_names": ["mine"]}
    assert huge["response"]["results"][0]["group_id"] == "mine"
    assert len(json.dumps(huge)) < 5 * MIB
    assert huge["truncated"] and "truncated" not in small
