"""kafka_status on one node, and on a proxy."""

import contextlib
import gzip
import json
import re
import signal
import socket

import pytest

from rig import api, groups, records
from rig.errors import Error
from rig.gateway import PORT, Gateway
from rig.host import LOOPBACK, REPO, free_port, wait_for
from rig.observe import connection_per_worker, needs_root
from rig.sasl import User
from rig.secured import ALICE
from rig.status import PREFIX, Status
from rig.trace import tracing

BATCH = records.batch([b"one", b"two", b"three"])


@pytest.fixture
def watched(make_nginx):
    def start(settings=None, directives="", **options):
        nginx = make_nginx(groups.QUICK | (settings or {}), **options)
        status = Status(nginx, directives)
        nginx.start()
        return nginx, status

    return start


def test_the_four_addresses_and_no_other(watched):
    _, status = watched()
    kinds = {"": "text/html", "metrics": "text/plain", "status.json": "application/json"}

    for leaf, kind in (kinds | {"ready": "text/plain"}).items():
        code, headers, body = status.ask(f"/kafka/{leaf}?x=1")
        assert (code, headers.get_content_type()) == (200, kind)
        assert (headers["Cache-Control"], int(headers["Content-Length"])) == ("no-store", len(body))
        assert status.ask(f"/kafka/{leaf}", "HEAD")[::2] == (200, b"")
        assert status.ask(f"/kafka/{leaf}", "POST")[0] == 405

    assert status.ask("/kafka/metric")[0] == 404
    code, headers, _ = status.ask("/kafka")
    assert (code, headers["Location"]) == (301, status.url)


def test_answers_can_be_compressed(watched):
    _, status = watched(directives="gzip on; gzip_types application/json text/plain;")

    for leaf, start in ("metrics", b"# HELP"), ("status.json", b"{"):
        _, _, body = status.ask(f"/kafka/{leaf}", **{"Accept-Encoding": "gzip"})
        assert gzip.decompress(body).startswith(start)


def test_the_manual_lists_every_metric_and_each_has_a_series(watched):
    nginx, status = watched()
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as conn:
        groups.commit(conn, "g", api.create_topic(conn), 0)
        api.describe(conn, api.missing_topic())

    metrics = status.metrics()
    served = re.findall(rf"# HELP {PREFIX}(\w+) (.*)\n# TYPE \w+ (\w+)", metrics.text)
    page = (REPO / "docs/monitoring.md").read_text()
    listed = re.findall(r"(?m)^\| `(\w+)` \| (gauge|counter|histogram) \|(.*)\| (.*) \|$", page)
    assert [(name, help_, kind) for name, kind, _, help_ in listed] == served

    for name, kind, labels, _ in listed:
        series = metrics.series(f"{name}_sum" if kind == "histogram" else name)
        shapes = {tuple(own) for own, _ in series}
        wanted = {("kind", "name", *re.findall(r"`(\w+)`", labels))}
        assert shapes == (set() if name == "upstream_nodes" else wanted), name


def test_counters_add_up_across_workers_and_outlive_them(watched):
    nginx, status = watched()
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 2)

    for count, change in enumerate(
        (nginx.reload, lambda: nginx.kill_worker(nginx.worker_pids()[0]), nginx.reload), 1
    ):
        with connection_per_worker(nginx) as conns:
            for partition, conn in enumerate(conns):
                api.append(conn, topic, BATCH, partition)
                api.fetch(conn, topic, 3 * (count - 1), partition)
        change()

        metrics = status.wait_for(lambda it: it("topic_size_bytes"), "the broker")
        assert metrics("requests_total", api="Produce") == 2 * count
        assert metrics("topic_received_records_total", topic=topic.name) == 6 * count
        for name in "topic_received_bytes_total", "topic_sent_bytes_total":
            assert metrics(name, topic=topic.name) == 2 * count * len(BATCH)
        assert metrics("controller_changes_total") == 0


def test_a_request_counts_with_its_bytes_its_time_and_its_first_error(watched):
    nginx, status = watched()
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
        wanted = [api.fetch_topic(topic, {0: 0})]
        frame = conn.request("Fetch", 12, topics=wanted, min_bytes=1, max_wait_ms=300)
        conn.send_raw(frame)
        reply = conn.receive_frame()
    with nginx.connect() as conn:
        assert api.produce(conn, topic, BATCH, 7).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
        conn.send("Produce", 11, **api.produce_request(topic, BATCH, 7, acks=0))
        assert conn.is_closed()

    metrics = status.metrics()
    assert metrics("request_bytes_total", api="Fetch") == len(frame)
    assert metrics("response_bytes_total", api="Fetch") == 4 + len(reply)
    buckets = metrics.series("request_duration_seconds_bucket", api="Fetch")
    assert {value for own, value in buckets if float(own["le"]) <= 0.25} == {0}
    assert buckets[-1][1] == metrics("request_duration_seconds_count", api="Fetch") == 1
    assert metrics("request_duration_seconds_sum", api="Fetch") > 0.25
    assert metrics("request_errors_total", api="Fetch") is None
    errors = {own["error"]: n for own, n in metrics.series("request_errors_total", api="Produce")}
    assert errors == {"UNKNOWN_TOPIC_OR_PARTITION": 1, "CONNECTION_CLOSED": 1}
    assert metrics("request_errors_total", api="ApiVersions") is None


def test_a_repeated_batch_counts_once_and_a_new_topic_starts_at_zero(watched):
    nginx, status = watched()
    with nginx.connect() as conn:
        first, second = (api.create_topic(conn, name=name) for name in ("first", "second"))
        producer = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0}
        untimed = records.Record(value=b"x", timestamp=-1)
        for topic in first, first, second:
            api.append(conn, topic, records.batch([untimed], base_sequence=0, **producer))
        api.append(conn, second, BATCH)
        assert status.metrics()("topic_received_records_total", topic="first") == 1

        api.delete_topic(conn, first)
        assert status.metrics()("topic_received_records_total", topic="first") is None
        api.create_topic(conn, name="first")

    counted = status.metrics().series("topic_received_records_total")
    assert {own["topic"]: value for own, value in counted} == {"first": 0, "second": 4}


def test_connections_of_a_killed_worker_are_not_left_open(watched):
    nginx, status = watched(workers=1, stream="kafka_max_connections 3;")
    status.wait_for(lambda it: it("connections") == 0, "the first connections to end")

    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(nginx.connect()).call("ApiVersions", 0)
        with nginx.connect() as refused:
            assert refused.is_closed()
        metrics = status.metrics()
        assert (metrics("connections"), metrics("connections_closed_total", reason="crowded")) == (
            3,
            1,
        )

        nginx.kill_worker(nginx.worker_pids()[0])
        assert status.metrics()("connections") == 0


def test_logins_and_denials_count_without_an_audit_log(watched):
    nginx, status = watched(secured=True)
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
    before = status.metrics()

    assert not nginx.accepts(User(ALICE.name, "wrong", ALICE.mechanism))
    with nginx.connect(user=ALICE) as conn:
        assert api.produce(conn, topic, BATCH).error_code == Error.TOPIC_AUTHORIZATION_FAILED

    after = status.metrics()
    for name in "logins_total", "failed_logins_total", "denials_total":
        assert after(name) - before(name) == 1, name
    assert after("request_errors_total", error="TOPIC_AUTHORIZATION_FAILED") == 1


def test_lag_is_from_each_commit_to_the_end(watched):
    nginx, status = watched()
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 4)
        for partition in 0, 0, 1, 2, 3:
            api.append(conn, topic, BATCH, partition)
        offsets = [groups.commit_topic(topic, {0: 1, 1: 2, 2: 1000})]
        conn.call("OffsetCommit", 9, group_id="readers", topics=offsets)
        conn.client_id = "busy-client"
        groups.stabilize(groups.Member(conn, "busy"))

        metrics = status.metrics()
        assert metrics("group_lag_records", group="readers", topic=topic.name) == 5 + 1
        assert metrics("group_lag_records", group="busy") is None
        assert [metrics("group_members", group=it) for it in ("readers", "busy")] == [0, 1]
        busy = status.cluster()["groups"][0]
        assert (busy["name"], busy["state"], busy["clients"]) == ("busy", "Stable", ["busy-client"])


def test_a_groups_name_stays_text_or_is_left_out(watched):
    nginx, status = watched()
    groups.wait_for_coordinator(nginx)
    kept = ['a"} 1\nnginx_kafka_ready{x="', "back\\slash\\n", "<b>é\r\t\x1b", "k" * 1024]
    left_out = ["k" * 1025, "nul\0"]
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
        for name in kept + left_out:
            assert groups.commit(conn, name, topic, 0) == Error.NONE
        offsets = [groups.commit_topic(topic, {0: 0})]
        frame = conn.request("OffsetCommit", 9, group_id="bad-?", topics=offsets)
        conn.send_raw(frame.replace(b"bad-?", b"bad-\xff"))
        assert conn.receive().topics[0].partitions[0].error_code == Error.NONE

    metrics = status.metrics()
    assert sorted(own["group"] for own, _ in metrics.series("group_lag_records")) == sorted(kept)
    assert sorted(each["name"] for each in status.cluster()["groups"]) == sorted(kept)
    assert (metrics("omitted_groups"), metrics("ready")) == (3, 1)


def test_the_series_are_bounded(watched):
    nginx, status = watched({"offsets.topic.num.partitions": 1})
    groups.wait_for_coordinator(nginx)
    names = [f"t{number:05}" for number in range(10_010)]
    with nginx.connect() as conn:
        for part in names[:5000], names[5000:]:
            conn.call("CreateTopics", 7, topics=[*map(api.creatable, part)], timeout_ms=30000)
        offsets = [groups.commit_topic(api.Topic(name), {0: 0}) for name in names[:1000]]
        for number in range(12):
            conn.call("OffsetCommit", 9, group_id=f"g{number:02}", topics=offsets)

    metrics = status.wait_for(lambda it: it("group_lag_records") is not None, "the logs")
    assert len(metrics.series("topic_size_bytes")) == 10_000
    assert len(metrics.series("group_members")) == 10
    assert (metrics("omitted_topics"), metrics("omitted_groups")) == (11, 2)
    assert len(status.cluster()["topics"]) == metrics("topics") == 10_011


def test_json_has_each_partition_and_no_record(watched):
    nginx, status = watched(broker="zone_size 1m;")
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 2)
        api.append(conn, topic, BATCH, 1)
        cluster_id = conn.call("Metadata", 12, topics=[]).cluster_id

    text = status.read("status.json")
    (service,) = json.loads(text)["services"]
    cluster = service["cluster"]
    assert (service["kind"], service["name"], service["ready"]) == ("broker", "main", True)
    assert (cluster["id"], cluster["controller_id"]) == (cluster_id, 1)
    assert cluster["topics"][0]["partitions"][1] == {
        "leader": 1,
        "replicas": [1],
        "isr": [1],
        "state": "ok",
        "log_start_offset": 0,
        "high_watermark": 3,
        "size_bytes": len(BATCH),
    }
    assert "three" not in text

    metrics = status.metrics()
    assert metrics("zone_usage_ratio", table="partitions") == 2 / 256
    assert 0 < metrics("disk_free_bytes") < metrics("disk_bytes")
    assert metrics("log_bytes") == len(BATCH)


@needs_root
def test_a_log_whose_sync_has_failed_is_offline(watched):
    nginx, status = watched()
    with nginx.connect() as conn:
        topic = api.create_topic(conn, configs={"flush.messages": 1})
        api.append(conn, topic, BATCH)
        (segment,) = nginx.partition_folder(topic.name).glob("*.log")
        with tracing(nginx, "fsync,fdatasync", "fsync,fdatasync:error=EIO", path=segment):
            assert api.produce(conn, topic, BATCH).error_code == Error.KAFKA_STORAGE_ERROR

    metrics = status.metrics()
    assert (metrics("failed_replicas"), metrics("offline_partitions")) == (1, 1)


def test_a_broker_that_waits_for_its_directory_is_not_ready(nginx, make_nginx):
    second = make_nginx()
    second.data = nginx.data
    status = Status(second)
    second.start(ready=False)

    second.wait_for_log("is waiting for")
    code, reason = status.ready()
    assert code == 503 and re.match('broker "main" is not ready: .*locked by another', reason)
    assert (status.metrics()("ready"), status.cluster()) == (0, None)

    nginx.stop()
    wait_for(lambda: status.ready() == (200, "ready\n"), "the second to be ready")
    second.stop()


def test_an_nginx_with_no_kafka_says_so(make_nginx):
    nginx = make_nginx(config=lambda it: it.preamble())
    status = Status(nginx)
    nginx.start(ready=False)

    assert status.ready() == (503, "this nginx has no kafka_broker and no kafka_pass\n")


def test_a_location_has_one_handler(make_nginx):
    nginx = make_nginx()
    Status(nginx, "kafka_status;")

    assert '"kafka_status" directive is duplicate' in nginx.test_config().stderr


def send_request(status):
    client = socket.create_connection((LOOPBACK, status.port), timeout=20)
    client.sendall(b"GET /kafka/metrics HTTP/1.0\r\n\r\n")
    return client


@needs_root
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT], ids=["reload", "stop"])
def test_a_slow_disk_holds_up_eight_answers_and_nothing_else(watched, number):
    nginx, status = watched(workers=1)

    with contextlib.ExitStack() as stack, tracing(nginx, "fstatfs", "fstatfs:delay_enter=3s"):
        clients = [stack.enter_context(send_request(status)) for _ in range(9)]
        assert b" 429 " in clients.pop().recv(100)
        assert status.ready() == (200, "ready\n")
        clients.pop().close()
        nginx.send_signal(number)

        for client in clients:
            assert b'nginx_kafka_disk_bytes{kind="broker"' in client.makefile("rb").read()


def test_a_proxy_counts_what_passes(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
    large = records.batch([bytes(200_000)])

    with contextlib.closing(Gateway(nginx.address(), routing=PORT)) as proxy:
        status = Status(proxy)
        proxy.start()
        with proxy.connect() as conn:
            api.describe(conn, api.missing_topic())
        with proxy.dial_node(1) as conn:
            api.append(conn, topic, large)
        proxy.reload()
        with proxy.dial_node(1, tls=True) as conn:
            api.fetch(conn, topic)

        metrics = status.metrics()
        assert metrics.series("ready") == [({"kind": "proxy", "name": nginx.address()}, 1)]
        assert (metrics("upstream_nodes"), metrics("nodes")) == (1, None)
        assert [metrics("requests_total", api=it) for it in ("Produce", "Fetch")] == [1, 1]
        assert len(large) < metrics("request_bytes_total", api="Produce") < len(large) + 200
        assert len(large) < metrics("response_bytes_total", api="Fetch") < len(large) + 200
        assert metrics("request_errors_total", error="UNKNOWN_TOPIC_OR_PARTITION") == 1


def test_a_proxy_with_no_upstream_stays_ready_and_counts_the_loss():
    with contextlib.closing(Gateway(f"{LOOPBACK}:{free_port()}", routing=PORT)) as proxy:
        status = Status(proxy)
        proxy.start()
        with proxy.connect() as conn:
            conn.send("Metadata", 12, topics=[])
            assert conn.is_closed()

        lost = status.wait_for(
            lambda it: it("connections_closed_total", reason="upstream"), "a loss"
        )
        assert lost("request_errors_total", api="Metadata", error="CONNECTION_CLOSED") == 1
        assert status.ready()[0] == 200
