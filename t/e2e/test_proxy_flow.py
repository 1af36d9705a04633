"""Order, back-pressure, timeouts, failures and reloads."""

import contextlib
import os
import random
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rig import api, schema
from rig.errors import Error
from rig.host import wait_for
from rig.observe import answers
from rig.secured import ALICE, BOB
from rig.upstream import INTERNAL, hold, response
from rig.wire import ClosedError, frame
from scripted import complaints, endings, is_turned_away, send_unheeded

pytest_plugins = ["scripted"]

MIB = 1 << 20
TOPIC = api.Topic("orders")


def produce(size=10, acks=1, **fields):
    return api.produce_request(TOPIC, bytes(size), acks=acks) | fields


def fetched(data):
    return {"responses": [{"topic": TOPIC.name, "partitions": [{"records": data}]}]}


def once_steady(measure):
    """The value of something that has stopped changing."""
    last, now = None, measure()
    while now != last:
        time.sleep(0.25)
        last, now = now, measure()
    return now


def memory(gateway):
    (pid,) = gateway.worker_pids()
    about = psutil.Process(pid).memory_info()
    return about.rss - about.shared


def check_growth(gateway, before, limit):
    """A sanitizer holds on to what is freed."""
    assert memory(gateway) - before < limit or "KAFKA_PRELOAD" in os.environ


def test_a_connection_has_one_link_from_its_first_request_until_it_closes(upstream, front):
    gateway = front(upstream)

    with gateway.dial() as conn:
        assert conn.is_silent_for(0.1) and not upstream.links
        for _ in range(3):
            assert answers(conn)

    (link,) = upstream.links
    link.wait_until_closed()
    assert endings(gateway) == [(200, "client", link.node.address)]


def test_requests_are_forwarded_without_waiting_for_replies(upstream, front):
    upstream.on["Produce"] = upstream.on["Fetch"] = hold

    with front(upstream).dial() as conn:
        for _ in range(10):
            conn.send("Produce", 11, **produce())
            conn.send("Fetch", 12)
        upstream.wait_for("Fetch", 10)
        for number, request in enumerate(upstream.requests(client_id="rig")):
            request.answer({"throttle_time_ms": number})

        assert [conn.receive().throttle_time_ms for _ in range(20)] == list(range(20))


@pytest.mark.parametrize("tls", [False, True])
def test_a_long_pipeline_of_all_sizes_keeps_its_order(upstream, front, tls):
    source = random.Random(1)
    sizes = [source.choice((0, 10, 5000, 65500, 70000, 600000)) for _ in range(300)]
    data = source.randbytes(600000)
    upstream.on["Fetch"] = lambda request: fetched(data[: request.body.max_bytes])

    with front(upstream).dial(tls) as conn:
        for size in sizes:
            conn.send("Fetch", 12, max_bytes=size)
            conn.send("Produce", 11, **produce(acks=0))
        for size in sizes:
            assert conn.receive().responses[0].partitions[0].records == data[:size]

    assert len(upstream.wait_for("Produce", len(sizes))) == len(sizes)


@pytest.mark.parametrize("size", [10, MIB])
def test_the_proxys_own_refusal_waits_behind_a_fetch(upstream, front, size):
    """F6"""
    upstream.on["Fetch"] = hold
    gateway = front(upstream, secured=True, acls="allow User:alice read topic=orders\n")

    with gateway.connect(user=ALICE) as conn:
        conn.send("Fetch", 12, topics=[api.fetch_topic(TOPIC, {0: 0})], max_wait_ms=5000)
        conn.send("Produce", 11, **produce())
        (fetch,) = upstream.wait_for("Fetch")
        assert conn.is_silent_for(0.2)
        fetch.answer(fetched(bytes(size)))

        assert conn.receive().responses[0].partitions[0].records == bytes(size)
        assert conn.receive().responses[0].partition_responses[0].error_code == 29


def test_no_reply_is_awaited_for_acks_0(upstream, front):
    """P5"""
    with front(upstream, server="kafka_proxy_timeout 200ms;").dial() as conn:
        conn.client_id = None
        conn.send("Produce", 11, **produce(acks=0, timeout_ms=0))
        assert conn.is_silent_for(0.5)
        assert answers(conn)

    assert [each.client_id for each in upstream.requests("Produce")] == [None]


@pytest.mark.parametrize("tls", [False, True])
def test_acks_0_and_an_immediate_close_loses_nothing(upstream, front, tls):
    """P5: the client has gone before the link is up."""
    # TLS 1.3 would leave this client unread tickets. Its kernel would then close with a reset, and
    # drop what it has yet to send. A real client has read them, with its ApiVersions reply.
    gateway = front(upstream, stream="ssl_protocols TLSv1.2;")
    sizes = [10] * 200 + [MIB] * 3

    for count in 1, len(sizes):
        with gateway.dial_node(1, tls) as conn:
            for size in sizes[:count]:
                conn.send("Produce", 11, **produce(size, acks=0))

    seen = upstream.wait_for("Produce", 1 + len(sizes))
    lengths = [len(each.body.topic_data[0].partition_data[0].records) for each in seen]
    assert lengths == [10, *sizes]


def test_a_client_that_only_stops_sending_still_gets_its_replies(upstream, front):
    with front(upstream).dial() as conn:
        for _ in range(3):
            conn.send("Metadata", 4, topics=[])
        conn.socket.shutdown(socket.SHUT_WR)

        assert all(conn.receive().brokers for _ in range(3))
        assert conn.is_closed()


def test_a_client_that_leaves_in_a_long_poll_frees_its_link(upstream, front):
    upstream.on["Fetch"] = hold

    with front(upstream).dial() as conn:
        conn.send("Fetch", 12, max_wait_ms=600_000)
        (fetch,) = upstream.wait_for("Fetch")

    fetch.link.wait_until_closed()


def test_a_waiting_request_is_not_idle_but_silence_is(upstream, front):
    """R4"""
    waits = {
        "Fetch": (12, {"max_wait_ms": 9000}),
        "ShareFetch": (1, {"max_wait_ms": 9000}),
        "JoinGroup": (9, {"rebalance_timeout_ms": 9000}),
        "Produce": (11, produce(timeout_ms=9000)),
        "CreateTopics": (7, {"timeout_ms": 9000}),
    }
    upstream.on = dict.fromkeys(waits, hold)
    gateway = front(upstream, server="kafka_idle_timeout 300ms; kafka_proxy_timeout 300ms;")

    with contextlib.ExitStack() as stack:
        connections = {name: stack.enter_context(gateway.dial()) for name in waits}
        for name, (version, fields) in waits.items():
            connections[name].send(name, version, **fields)
        assert connections["Fetch"].is_silent_for(0.9)
        for name, conn in connections.items():
            upstream.wait_for(name)[0].answer({})
            conn.receive()
        assert all(conn.is_closed() for conn in connections.values())

    for link in upstream.links:
        link.wait_until_closed()
    assert {each[:2] for each in endings(gateway, len(waits))} == {(200, "idle")}


def test_a_request_behind_a_long_poll_is_timed_from_its_turn(upstream, front):
    upstream.on["Fetch"] = hold

    with front(upstream, server="kafka_proxy_timeout 200ms;").dial() as conn:
        conn.send("Fetch", 12, max_wait_ms=9000)
        conn.send("Metadata", 4, topics=[])
        assert conn.is_silent_for(0.6)
        upstream.wait_for("Fetch")[0].answer({})

        conn.receive()
        assert conn.receive().brokers


def test_a_link_has_tcp_keepalive(upstream, front):
    """R4: in /proc/net/tcp, timer 2 is keepalive's."""
    with front(upstream).dial() as conn:
        assert answers(conn)
        near = f":{upstream.links[0].socket.getpeername()[1]:04X}"
        far = f":{upstream.nodes[1].port:04X}"

        def timer():
            with open("/proc/net/tcp") as table:
                rows = [line.split() for line in table]
            return [r[5][:2] for r in rows if r[1].endswith(near) and r[2].endswith(far)]

        wait_for(lambda: timer() == ["02"], "the keepalive timer", 2)


@pytest.mark.parametrize("part", [0, 30, 200_000], ids=["none", "some", "streamed"])
def test_a_reply_that_does_not_come_times_out(upstream, front, part):
    upstream.on["Fetch"] = lambda request: request.link.send(
        request.frame(fetched(bytes(MIB)))[:part]
    )
    gateway = front(upstream, server="kafka_proxy_timeout 200ms;")

    with gateway.dial(timeout=5) as conn, pytest.raises(ClosedError):
        conn.call("Fetch", 12, max_wait_ms=100)

    upstream.links[0].wait_until_closed()
    assert endings(gateway)[0][:2] == (502, "upstream")
    assert complaints(gateway, "timed out|kafka_proxy_timeout")


def test_a_cluster_that_reads_nothing_times_out(upstream, front):
    deaf = threading.Event()
    upstream.on["Produce"] = lambda _: deaf.wait(10) and None
    gateway = front(upstream, server="kafka_proxy_timeout 300ms;")

    with gateway.dial(timeout=5) as conn:
        with contextlib.suppress(ConnectionError):
            for _ in range(200):
                conn.send("Produce", 11, **produce(MIB, acks=0, timeout_ms=0))
        assert conn.is_closed()

    deaf.set()
    assert endings(gateway)[0][:2] == (502, "upstream")


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_failed_link_closes_its_client_after_the_replies_that_came(upstream, front, how):
    upstream.on["Produce"] = hold
    gateway = front(upstream)

    with gateway.dial() as conn, gateway.dial() as idle:
        for _ in range(3):
            conn.send("Produce", 11, **produce())
        first, *_ = upstream.wait_for("Produce", 3)
        assert answers(idle)
        first.answer({"throttle_time_ms": 1})
        assert not conn.is_silent_for(5)
        for link in upstream.links:
            getattr(link, how)()

        assert conn.receive().throttle_time_ms == 1
        assert conn.is_closed() and idle.is_closed()

    assert len(upstream.requests("Produce")) == 3
    assert (502, "upstream", first.link.node.address) in endings(gateway, 2)


def test_a_request_that_may_have_taken_effect_is_never_sent_to_another_server(upstream, front):
    upstream.add(2)
    upstream.on["ListGroups"] = lambda request: request.link.close()

    assert is_turned_away(front([node.address for node in upstream.nodes.values()]).dial())

    assert len(upstream.requests("ListGroups")) == 1


def test_a_whole_reply_is_delivered_though_the_link_closes_behind_it(upstream, front):
    def answer_and_close(request):
        request.answer(fetched(bytes(request.body.max_bytes)))
        request.link.close()

    upstream.on["Fetch"] = answer_and_close
    gateway = front(upstream)

    for size in 10, 3 * MIB:
        with gateway.dial() as conn:
            reply = conn.call("Fetch", 12, max_bytes=size)
            assert len(reply.responses[0].partitions[0].records) == size
            assert conn.is_closed()


def test_a_malformed_reply_closes_its_connection_and_is_not_passed_on(upstream, front):
    def cut(data, count):
        return frame(data[4:-count])

    listing = upstream.metadata()
    large = fetched(bytes(MIB)) | {"node_endpoints": [upstream.nodes[1].endpoint]}
    understated = schema.encode("FetchResponse", 16, large).replace(
        b"\x81\x80\x40", b"\x81\x80\x20"
    )
    cases = {
        "negative length": ("Metadata", 12, lambda r: struct.pack(">i", -5) + bytes(20)),
        "empty": ("Metadata", 12, lambda r: frame(b"")),
        "not Kafka": ("Metadata", 12, lambda r: b"HTTP/1.1 400 Bad Request\r\n\r\n"),
        "two gigabytes": ("Metadata", 12, lambda r: b"\x7f\xff\xff\xff" + r.frame(listing)[4:]),
        "another id": ("Metadata", 12, lambda r: response(r.api, 12, 999, listing)),
        "cut short": ("Metadata", 12, lambda r: cut(r.frame(listing), 12)),
        "endless array": ("Metadata", 4, lambda r: r.frame(bytes(4) + b"\x7f\xff\xff\xff")),
        "streamed, another id": ("Fetch", 16, lambda r: response(r.api, 16, 999, large)),
        "streamed, records overrun": ("Fetch", 16, lambda r: cut(r.frame(large), 500)),
        "streamed, records understated": ("Fetch", 16, lambda r: r.frame(understated)),
    }
    gateway = front(upstream)

    for number, (name, (api_name, version, make)) in enumerate(cases.items(), 1):
        upstream.on[api_name] = lambda request, make=make: request.answer_raw(make(request))
        with gateway.dial(timeout=5) as conn:
            send_unheeded(conn, api_name, version, schema.encode(f"{api_name}Request", version, {}))
            received = b"".join(iter(lambda conn=conn: conn.socket.recv(MIB), b""))
        assert INTERNAL.encode() not in received, name
        assert not received or len(received) < 4 + int.from_bytes(received[:4]), name
        assert endings(gateway, number)[-1][:2] == (502, "upstream"), name


def test_a_reply_that_nobody_asked_for_closes_the_connection(upstream, front):
    with front(upstream).dial(timeout=5) as conn:
        assert answers(conn)
        upstream.links[0].send(response("Metadata", 4, 2, upstream.metadata()))
        assert conn.is_closed()


def test_damaged_replies_never_harm_the_worker(upstream, front):
    """Each is passed on or closes its connection, and the fixture then checks the log."""
    source = random.Random(5)
    hints = {"node_endpoints": [upstream.nodes[1].endpoint]}
    replies = [
        ("DescribeCluster", 2, {"brokers": [{"broker_id": 1, "host": "h"}]}),
        ("FindCoordinator", 4, {"coordinators": [upstream.nodes[1].endpoint]}),
        ("Fetch", 16, fetched(bytes(20)) | hints),
        ("Fetch", 16, fetched(bytes(70000)) | hints),
        ("ShareFetch", 1, {"responses": [{"partitions": [{"records": bytes(70000)}]}]} | hints),
    ]
    gateway, outcomes = front(upstream, workers=1), set()

    for name, version, fields in replies * 60:
        body = bytearray(schema.encode(f"{name}Response", version, fields))
        reach = min(len(body), 60)
        body[source.randrange(-reach, reach)] = source.choice((0, 1, 2, 0x7F, 0x80, 0xFF))
        upstream.on[name] = lambda request, body=body: request.answer(bytes(body))
        with gateway.dial(timeout=5) as conn:
            conn.send(name, version)
            try:
                outcomes.add(bool(conn.receive_frame()))
            except ClosedError:
                outcomes.add(False)

    assert outcomes == {True, False}


@pytest.mark.parametrize("tls", [False, True])
def test_a_slow_reader_of_large_fetches_holds_little_memory(upstream, front, tls):
    data = random.Random(2).randbytes(MIB) * 50
    upstream.on["Fetch"] = lambda request: fetched(data[: request.body.max_bytes])
    gateway = front(upstream, workers=1, server="kafka_proxy_timeout 300ms;")

    with gateway.dial(tls) as conn:
        conn.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        conn.call("Fetch", 16, max_bytes=1, max_wait_ms=30000)
        before = memory(gateway)
        for _ in range(2):
            conn.send("Fetch", 16, max_bytes=len(data), max_wait_ms=30000)
        (link,) = upstream.links
        wait_for(lambda: link.sent > MIB, "the reply to begin")

        assert once_steady(lambda: link.sent) < len(data)
        check_growth(gateway, before, MIB)
        for _ in range(2):
            assert conn.receive().responses[0].partitions[0].records == data
        check_growth(gateway, before, MIB)


def test_a_client_that_pauses_in_a_trickling_fetch_does_not_make_the_upstream_late(upstream, front):
    data = bytes(8 * MIB)

    def trickle(request):
        reply = request.frame(fetched(data))
        for start in range(0, len(reply), 16384):
            request.link.send(reply[start : start + 16384])
            time.sleep(0.001)

    upstream.on["Fetch"] = trickle
    gateway = front(upstream, workers=1, server="kafka_proxy_timeout 1s;")

    with gateway.dial() as conn:
        conn.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        conn.send("Fetch", 16, max_wait_ms=30000)
        wait_for(lambda: upstream.links and upstream.links[0].sent > MIB, "the reply to begin")
        once_steady(lambda: upstream.links[0].sent)
        time.sleep(1.2)
        assert conn.receive().responses[0].partitions[0].records == data


def test_a_client_that_reads_no_small_replies_holds_little_memory(upstream, front):
    upstream.on["Fetch"] = fetched(bytes(60000))
    gateway, count = front(upstream, workers=1), 1000

    with gateway.dial() as conn:
        conn.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        conn.call("Fetch", 12)
        before = memory(gateway)
        conn.send_raw(b"".join(conn.request("Fetch", 12) for _ in range(count)))

        assert once_steady(lambda: len(upstream.requests("Fetch"))) < count
        check_growth(gateway, before, MIB)
        for _ in range(count):
            conn.discard_reply()


@pytest.mark.parametrize("acks", [0, 1])
def test_a_slow_cluster_slows_the_producer(upstream, front, acks):
    listening, sent, count = threading.Event(), [], 100
    upstream.on["Produce"] = lambda _: listening.wait(20) and ({} if acks else None)
    gateway = front(upstream, workers=1)

    with gateway.dial() as conn, ThreadPoolExecutor(1) as pool:
        assert answers(conn)
        before = memory(gateway)
        sender = pool.submit(
            lambda: [
                sent.append(conn.send("Produce", 11, **produce(MIB, acks))) for _ in range(count)
            ]
        )
        try:
            assert once_steady(lambda: len(sent)) < count
            check_growth(gateway, before, 8 * MIB)
        finally:
            listening.set()
        sender.result()
        for _ in range(count * acks):
            conn.receive()
        upstream.wait_for("Produce", count)


def test_a_reader_that_has_stopped_is_closed_as_idle(upstream, front):
    upstream.on["Fetch"] = fetched(bytes(50 * MIB))
    gateway = front(upstream, server="kafka_idle_timeout 300ms;")

    with gateway.dial() as conn:
        conn.send("Fetch", 12)
        assert endings(gateway)[0][1] == "idle"

    upstream.links[0].wait_until_closed()


def test_a_request_over_the_limit_is_not_forwarded(upstream, front):
    gateway = front(upstream, server="kafka_max_request_size 4k;")

    with gateway.dial() as conn:
        conn.call("Produce", 11, **produce(3000))
        conn.send("Produce", 11, **produce(5000))
        assert conn.is_closed()

    assert len(upstream.requests("Produce")) == 1


def test_a_reload_closes_between_requests(upstream, front, held):
    """The Produce is answered later than the second that a broker's connections get."""
    upstream.on["Produce"] = hold
    upstream.on["Fetch"] = fetched(bytes(20 * MIB))
    gateway = front(upstream)
    idle, writing, reading = (held(gateway.dial_node(1)) for _ in range(3))
    assert answers(idle)
    writing.send("Produce", 11, **produce())
    reading.send("Fetch", 12)
    (request,) = upstream.wait_for("Produce")
    assert not reading.is_silent_for(5)

    old = gateway.reload()

    assert idle.is_closed()
    assert writing.is_silent_for(1.3)
    request.answer({"throttle_time_ms": 1})
    assert writing.receive().throttle_time_ms == 1
    assert len(reading.receive().responses[0].partitions[0].records) == 20 * MIB
    assert writing.is_closed() and reading.is_closed()
    wait_for(lambda: not any(map(psutil.pid_exists, old)), "the old workers to exit", 5)
    assert {each[:2] for each in endings(gateway, 3)} == {(200, "shutdown")}


def test_every_request_forwarded_across_reloads_is_answered(upstream, front):
    gateway, answered = front(upstream), 0

    for _ in range(3):
        with gateway.dial_node(1) as conn, pytest.raises(ConnectionError):
            for turn in range(100_000):
                if turn == 20:
                    gateway.reload(wait=False)
                conn.send_raw(b"".join(conn.request("Produce", 11, **produce()) for _ in range(5)))
                for _ in range(5):
                    conn.receive()
                    answered += 1

    assert len(upstream.requests("Produce")) == answered


RATE = 10_000


def test_a_producers_quota_holds_and_the_clusters_longer_wait_passes(upstream, front):
    gateway = front(upstream, secured=True, acls="allow User:* all topic=*\n")
    gateway.server = f"kafka_quota user=alice produce={RATE};"
    gateway.reload()

    with gateway.connect(user=ALICE) as alice, gateway.connect(user=BOB) as bob:
        assert bob.call("Produce", 11, **produce(30 * RATE)).throttle_time_ms == 0
        assert 18_000 < alice.call("Produce", 11, **produce(30 * RATE)).throttle_time_ms < 21_000
        alice.send("Produce", 11, **produce())
        assert alice.is_silent_for(0.2)
        assert len(upstream.requests("Produce")) == 2

    upstream.on["Produce"] = {"throttle_time_ms": 90_000}
    with gateway.connect(user=ALICE) as alice:
        assert alice.call("Produce", 11, **produce()).throttle_time_ms == 90_000


@pytest.mark.parametrize("size", [30_000, 3_000_000], ids=["small", "streamed"])
@pytest.mark.parametrize(("name", "version"), [("Fetch", 16), ("ShareFetch", 1)])
def test_fetched_bytes_count_against_the_quota(upstream, front, name, version, size):
    upstream.on[name] = {"responses": [{"partitions": [{"records": bytes(size)}]}]}
    gateway = front(upstream, server=f"kafka_quota client_id=* fetch={size // 30};")

    with gateway.dial() as conn:
        reply = conn.call(name, version)
        assert reply.error_code == Error.NONE
        assert len(reply.responses[0].partitions[0].records) == size
        assert 18_000 < reply.throttle_time_ms < 21_000
        conn.send(name, version)
        assert conn.is_silent_for(0.2)

    assert len(upstream.requests(name)) == 1
