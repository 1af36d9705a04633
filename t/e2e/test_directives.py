"""What each directive does, and what `nginx -t` says about each mistake."""

import contextlib
import re
import socket
import struct

import psutil
import pytest

from rig import api, records
from rig.errors import Error
from rig.host import LOOPBACK, free_port, wait_for
from rig.observe import answers, client_ports, errors, stored, write_topic
from rig.website import add_website
from rig.wire import Connection

HERE = "# here\n"
BROKER = "kafka_broker main { path data; }\n"


def in_broker(text):
    return f"kafka_broker main {{\npath data;\n{text} {HERE}}}"


def in_server(text):
    return f"{BROKER}server {{\nlisten {LOOPBACK}:PORT;\nkafka main;\n{text} {HERE}}}"


def one_line_server(text):
    return f"{BROKER}server {{ {text} }} {HERE}"


# The contents of `stream`, with the line to blame marked, and what the message must say.
MISTAKES = {
    "no path": (f"kafka_broker main {{ }} {HERE}", "path"),
    "no name": (f"kafka_broker {{ path data; }} {HERE}", "number of arguments"),
    "same name": (f"{BROKER}kafka_broker main {{ path other; }} {HERE}", "duplicate|already"),
    "same path": (f"{BROKER}kafka_broker other {{ path data; }} {HERE}", "path"),
    "same path, spelt otherwise": (f"{BROKER}kafka_broker b {{ path ./data/; }} {HERE}", "path"),
    "path twice": (in_broker("path other;"), "duplicate"),
    "unknown in broker": (in_broker("colour blue;"), "colour"),
    "node_id not a number": (in_broker("node_id one;"), "node_id"),
    "node_id negative": (in_broker("node_id -1;"), "node_id"),
    "node_id too large": (in_broker("node_id 2147483648;"), "between 0 and 2147483647"),
    "zone_size not a size": (in_broker("zone_size big;"), "zone_size"),
    "zone_size too small": (in_broker("zone_size 1023k;"), "zone_size.*1m"),
    "coordinator_size too small": (in_broker("coordinator_size 1023k;"), "coordinator_size.*1m"),
    "coordinator_size too large": (in_broker("coordinator_size 16385m;"), "16384m"),
    "unknown thread_pool": (in_broker("thread_pool missing;"), "missing"),
    "config without value": (in_broker("config num.partitions;"), "number of arguments"),
    "config unknown": (in_broker("config num.partition 3;"), "num.partition"),
    "config bad value": (in_broker("config num.partitions many;"), "num.partitions.*many"),
    "config out of range": (in_broker("config num.partitions 0;"), "num.partitions"),
    "config twice": (in_broker("config num.partitions 2;\nconfig num.partitions 3;"), "num.part"),
    "config with a directive": (in_broker("config log.dirs /srv;"), "log.dirs.*path"),
    "broker in server": (in_server("kafka_broker inner { path inner; }"), "not allowed here"),
    "unknown broker": (one_line_server(f"listen {LOOPBACK}:PORT; kafka missing;"), "missing"),
    "kafka twice": (in_server("kafka main;"), "duplicate"),
    "kafka in stream": (f"{BROKER}kafka main; {HERE}", "not allowed here"),
    "udp": (one_line_server(f"listen {LOOPBACK}:PORT udp; kafka main;"), "(?i)udp"),
    "unix socket": (one_line_server("listen unix:kafka.sock; kafka main;"), "kafka_advertise"),
    "proxy_protocol": (
        one_line_server(f"listen {LOOPBACK}:PORT proxy_protocol; kafka main;"),
        "kafka_advertise",
    ),
    "advertise no port": (in_server("kafka_advertise example.com;"), "HOST:PORT"),
    "advertise no host": (in_server("kafka_advertise :9092;"), "host"),
    "advertise port 0": (in_server("kafka_advertise example.com:0;"), "port"),
    "advertise port 65536": (in_server("kafka_advertise example.com:65536;"), "port"),
    "advertise port overflows": (
        one_line_server(
            f"listen {LOOPBACK}:PORT; kafka main; kafka_advertise a:65535+$kafka_node_id;"
        ),
        "port",
    ),
    "advertise variable": (in_server("kafka_advertise $hostname:9092;"), "kafka_node_id"),
    "advertise bare IPv6": (in_server("kafka_advertise 2001:db8::1:9092;"), "bracket"),
    "advertise bad node": (in_server("kafka_advertise a:1 node=x;"), "node"),
    "advertise bad option": (in_server("kafka_advertise a:1 rack=x;"), "rack=x"),
    "advertise twice": (in_server("kafka_advertise a:1;\nkafka_advertise b:1;"), "duplicate"),
    "request size not a size": (in_server("kafka_max_request_size big;"), "max_request_size"),
    "request size 0": (in_server("kafka_max_request_size 0;"), "max_request_size"),
    "idle timeout not a time": (in_server("kafka_idle_timeout soon;"), "kafka_idle_timeout"),
    "connections not a number": (in_server("kafka_max_connections many;"), "max_connections"),
}


def check_stream(nginx, text):
    """Runs `nginx -t`; returns its result, and the file and line of the marked directive."""
    nginx.config = f"{nginx.preamble()}stream {{\n{text.replace('PORT', str(nginx.port))}\n}}\n"
    line = nginx.config[: nginx.config.index(HERE)].count("\n") + 1
    return nginx.test_config(), f"{nginx.config_file}:{line}"


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_with_its_file_and_line(make_nginx, name):
    text, words = MISTAKES[name]

    result, place = check_stream(make_nginx(), text)

    assert result.returncode == 1, result.stderr
    message = re.findall(r"\[emerg\] (.*)", result.stderr)[0]
    assert re.search(words, message.replace(place, ""))
    assert re.search(rf"{place}\b", message)


def test_a_setting_without_effect_is_a_warning(make_nginx):
    result, place = check_stream(make_nginx(), in_broker("config log.cleaner.threads 2;"))

    assert result.returncode == 0, result.stderr
    assert re.search(rf"\[warn\].*log.cleaner.threads.*no effect.*{place}\b", result.stderr)


@pytest.fixture
def start(make_nginx):
    def started(ready=True, **options):
        nginx = make_nginx(**options)
        nginx.start(ready)
        return nginx

    return started


def advertised(conn):
    (broker,) = conn.call("Metadata", 12, topics=[]).brokers
    (described,) = conn.call("DescribeCluster", 0).brokers
    assert (described.host, described.port) == (broker.host, broker.port)
    return broker.host, broker.port


def test_a_relative_path_starts_at_the_prefix_and_a_broker_may_follow_its_server(make_nginx):
    nginx = make_nginx()
    server = f"server {{ listen {nginx.address()}; kafka main; }}"
    nginx.config = f"{nginx.preamble()}stream {{ {server} kafka_broker main {{ path logs; }} }}"
    nginx.start()

    topic = write_topic(nginx, b"record")

    assert list((nginx.prefix / f"logs/{topic.name}-0").glob("*.log"))


@pytest.mark.parametrize("node_id", [0, 1001, (1 << 31) - 1])
def test_node_id_names_the_broker_the_controller_and_the_leader(start, node_id):
    with start(broker=f"node_id {node_id};").connect() as conn:
        api.create_topic(conn)
        reply = conn.call("Metadata", 12, topics=None)

    leader_id = reply.topics[0].partitions[0].leader_id
    assert (reply.brokers[0].node_id, reply.controller_id, leader_id) == (node_id,) * 3


def test_zone_size_allows_a_partition_for_each_4_kib(start):
    with start(broker="zone_size 1m;").connect() as conn:
        first = api.create_topic(conn, 200)
        last = api.create_topic(conn, 56)
        for topic, count in (first, 200), (last, 56):
            for partition in range(0, count, 5):
                api.append(conn, topic, records.batch([b"record"]), partition)

        (refusal,) = conn.call("CreateTopics", 7, topics=[api.creatable("surplus")]).topics
        assert refusal.error_code != Error.NONE
        assert "zone_size" in refusal.error_message

        api.delete_topic(conn, last)
        again = api.create_topic(conn, 56)
        assert api.append(conn, again, records.batch([b"record"]), 55) == 0


def test_a_zone_too_small_for_the_data_says_so_and_loses_nothing(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 300)
        api.append(conn, topic, records.batch([b"record"]), 299)
    nginx.stop()

    nginx.broker = "zone_size 1m;"
    nginx.start(ready=False)
    nginx.wait_for_log(r"\[error\].*kafka: .*zone_size")
    nginx.broker = "zone_size 2m;"
    nginx.reload()

    assert stored(nginx, topic, 299) == [b"record"]


def test_thread_pool_replaces_the_default_pool_of_32(start):
    nginx = start(main="thread_pool small threads=1;", broker="thread_pool small;")

    assert stored(nginx, write_topic(nginx, b"record")) == [b"record"]
    assert all(psutil.Process(pid).num_threads() < 32 for pid in nginx.worker_pids())


@pytest.mark.parametrize(
    ("values", "address"),
    [
        (["kafka.example.com:9093"], ("kafka.example.com", 9093)),
        (["b$kafka_node_id.example.com:443"], ("b7.example.com", 443)),
        (["example.com:9100+$kafka_node_id"], ("example.com", 9107)),
        (["[2001:db8::1]:9092"], ("2001:db8::1", 9092)),
        (["b$kafka_node_id.example.com:1", "old.example.com:2 node=7"], ("old.example.com", 2)),
        (["old.example.com:2 node=8", "b$kafka_node_id.example.com:1"], ("b7.example.com", 1)),
    ],
)
def test_kafka_advertise_gives_the_address(start, values, address):
    directives = "".join(f"kafka_advertise {value};" for value in values)
    with start(broker="node_id 7;", server=directives).connect() as conn:
        assert advertised(conn) == address


def test_by_default_a_client_is_told_what_it_dialled(start):
    port = free_port()
    nginx = start(server=f"listen 127.0.0.2:{port};")

    with nginx.connect() as conn:
        assert advertised(conn) == (LOOPBACK, nginx.port)
    with Connection("127.0.0.2", port) as conn:
        assert advertised(conn) == ("127.0.0.2", port)
    with nginx.connect(tls=True) as conn:
        assert advertised(conn) == (LOOPBACK, nginx.tls_port)
    with nginx.connect(tls=True, server_name="localhost") as conn:
        assert advertised(conn) == ("localhost", nginx.tls_port)


def test_a_local_ipv6_address_is_advertised_without_brackets(start):
    port = free_port()
    try:
        socket.create_server(("::1", port), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("the machine has no IPv6 loopback")
    start(server=f"listen [::1]:{port};")

    with Connection("::1", port) as conn:
        assert advertised(conn) == ("::1", port)


def test_a_proxy_protocol_listener_serves_and_logs_the_real_client(start):
    port = free_port()
    listener = f"listen {LOOPBACK}:{port} proxy_protocol; kafka_advertise front.example.com:9092;"
    log = "log_format real $proxy_protocol_addr; access_log access.log real;"
    nginx = start(stream=log, server=listener)

    with Connection(LOOPBACK, port) as conn:
        line = b"PROXY TCP4 192.0.2.7 192.0.2.1 40000 9092\r\n"
        conn.send_raw(line + conn.request("Metadata", 12, topics=[]))
        assert conn.receive().brokers[0].host == "front.example.com"

    wait_for(lambda: "192.0.2.7" in (nginx.prefix / "access.log").read_text(), "the access log")


def test_a_unix_socket_listener_serves(make_nginx):
    nginx = make_nginx()
    path = nginx.prefix / "kafka.sock"
    nginx.server = f"listen unix:{path}; kafka_advertise front.example.com:9092;"
    nginx.start()

    with nginx.connect() as conn:
        conn.socket.close()
        conn.socket = socket.socket(socket.AF_UNIX)
        conn.socket.settimeout(30)
        conn.socket.connect(str(path))

        assert advertised(conn) == ("front.example.com", 9092)
        topic = api.create_topic(conn)
        api.append(conn, topic, records.batch([bytes(500_000)]))
        assert records.values_of(api.read_log(conn, topic)) == [bytes(500_000)]


def takes_request_of(conn, size):
    """Surplus bytes after a request are ignored, so one can be padded to any size."""
    fields = api.produce_request(api.missing_topic(), records.batch([b"record"]))
    request = conn.request("Produce", 11, **fields)[4:]
    with contextlib.suppress(ConnectionError):
        conn.send_raw(struct.pack(">i", size) + request.ljust(size, b"\0"))
        return bool(conn.receive().responses)
    return False


@pytest.mark.parametrize(
    ("directive", "limit"), [("", 100 << 20), ("kafka_max_request_size 2k;", 2048)]
)
def test_kafka_max_request_size_is_exact(start, directive, limit):
    nginx = start(server=directive)

    with nginx.connect() as conn:
        assert takes_request_of(conn, limit)
        assert not takes_request_of(conn, limit + 1)

    nginx.wait_for_log(r"\[error\].*kafka_max_request_size")


def test_servers_inherit_from_stream_unless_they_say_otherwise(start):
    port = free_port()
    nginx = start(
        stream=f"""
            kafka_advertise outer.example.com:1;
            kafka_max_request_size 1k;
            kafka_idle_timeout 500ms;
            server {{
                listen {LOOPBACK}:{port};
                kafka main;
                kafka_advertise inner.example.com:2;
                kafka_max_request_size 4k;
                kafka_idle_timeout 1h;
            }}"""
    )

    with Connection(LOOPBACK, port) as own:
        assert advertised(own) == ("inner.example.com", 2)
        with nginx.connect() as inheriting:
            assert advertised(inheriting) == ("outer.example.com", 1)
            assert inheriting.is_closed()
        with nginx.connect() as inheriting:
            assert not takes_request_of(inheriting, 2048)
        assert takes_request_of(own, 2048)


def test_kafka_idle_timeout_closes_only_idle_connections(start):
    nginx = start(server="kafka_idle_timeout 600ms;")
    wanted = [api.fetch_topic(write_topic(nginx), {0: 0})]

    with contextlib.ExitStack() as stack:
        mute, stalled, busy, parked = (stack.enter_context(nginx.connect()) for _ in range(4))
        stalled.send_raw(b"\0\0\0\x20\0")
        parked.send("Fetch", 12, max_wait_ms=1500, min_bytes=1, topics=wanted)

        while parked.is_silent_for(0.1):
            assert answers(busy)

        assert parked.receive().responses[0].partitions[0].error_code == Error.NONE
        assert answers(parked)
        assert mute.is_closed()
        assert stalled.is_closed()
        assert parked.is_closed()


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_a_client_that_never_reads_is_closed_as_idle(start, tls):
    nginx = start(workers=1, server="kafka_idle_timeout 600ms;")
    wanted = [api.fetch_topic(write_topic(nginx, *[bytes(1_000_000)] * 8), {0: 0})]

    with nginx.connect(tls) as deaf:
        for _ in range(8):
            deaf.send("Fetch", 12, topics=wanted)
        assert not deaf.is_silent_for(10)

        wait_until_unused(nginx)


def wait_until_unused(nginx):
    wait_for(lambda: not any(map(client_ports, nginx.worker_pids())), "connections to end")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"server": "kafka_max_connections 3;"}, 3),
        ({"stream": "kafka_max_connections 5;"}, 5),
        ({"events": "worker_connections 64;"}, 32),
    ],
    ids=["server", "stream", "default"],
)
def test_kafka_max_connections_leaves_room_for_the_website(make_nginx, options, limit):
    nginx = make_nginx(workers=1, **options)
    visit = add_website(nginx)
    nginx.start()
    wait_until_unused(nginx)

    with contextlib.ExitStack() as stack:
        admitted = [stack.enter_context(nginx.connect()) for _ in range(limit)]
        assert all(map(answers, admitted))
        with nginx.connect() as surplus:
            assert not answers(surplus)
        assert nginx.log_lines("kafka: .*kafka_max_connections")
        visit()

        admitted[0].socket.shutdown(socket.SHUT_WR)
        assert admitted[0].is_closed()
        assert answers(stack.enter_context(nginx.connect()))


def test_access_log_has_the_status_and_the_bytes(start):
    fields = "$remote_port $status $bytes_received $bytes_sent"
    nginx = start(stream=f'log_format bytes "{fields}"; access_log access.log bytes;')
    wanted = [api.fetch_topic(write_topic(nginx, bytes(500_000)), {0: 0})]

    def entry(port):
        text = (nginx.prefix / "access.log").read_text()
        return re.findall(rf"^{port} (.*)", text, re.MULTILINE)

    with nginx.connect() as conn:
        request, port = conn.request("Fetch", 12, topics=wanted), conn.socket.getsockname()[1]
        conn.send_raw(request)
        sent = 4 + len(conn.receive_frame())
    assert wait_for(lambda: entry(port), "the access log") == [f"200 {len(request)} {sent}"]

    with nginx.connect() as conn:
        port = conn.socket.getsockname()[1]
        conn.send_raw(b"\xff\xff\xff\xff")
        assert wait_for(lambda: entry(port), "the access log") == ["400 4 0"]


def test_allow_and_deny_choose_the_clients(start):
    nginx = start(server=f"allow {LOOPBACK}; deny all;")

    with nginx.connect() as conn:
        assert answers(conn)
        conn.socket.close()
        conn.socket = socket.create_connection((LOOPBACK, nginx.port), 30, ("127.0.0.2", 0))
        assert not answers(conn)

    (line,) = errors(nginx)
    assert "access forbidden by rule" in line


def test_limit_conn_counts_across_workers(start):
    nginx = start(
        stream="limit_conn_zone $remote_addr zone=peers:1m;", server="limit_conn peers 2;"
    )
    wait_until_unused(nginx)

    with nginx.connect() as first, nginx.connect() as second:
        assert answers(first) and answers(second)
        with nginx.connect() as third:
            assert not answers(third)

    def admitted():
        with nginx.connect() as conn:
            return answers(conn)

    wait_for(admitted, "the count to fall")
