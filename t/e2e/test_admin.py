"""CreatePartitions, and the calls that describe partitions, producers, disks and the quorum."""

import pytest

from rig import api
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import ANY, NO_TEXT, TEXT, Where, expect
from rig.host import wait_for
from rig.proxied import Proxied
from rig.records import batch, parse

POSITIVE = Where("above 0", lambda value: value > 0)


def grow(conn, name, count, assignments=None, version=3, **fields):
    lists = assignments and [{"broker_ids": each} for each in assignments]
    wanted = {"name": name, "count": count, "assignments": lists}
    return conn.call("CreatePartitions", version, topics=[wanted], timeout_ms=30000, **fields)


@versions("CreatePartitions")
def test_added_partitions_are_served_beside_the_old(broker, conn, topic, version):
    api.append(conn, topic, batch([b"old"]))
    reply = grow(conn, topic.name, 3, [broker.replicas] * 2 if version % 2 else None, version)

    done = {"name": topic.name, "error_code": Error.NONE, "error_message": None}
    expect(reply, throttle_time_ms=0, results=[done])
    api.wait_until_served(conn, topic, 3)
    assert [api.append(conn, topic, batch([b"new"]), index) for index in range(3)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("count", "assignments", "error"),
    [
        (1, None, Error.INVALID_PARTITIONS),
        (-(2**31), None, Error.INVALID_PARTITIONS),
        (20000, None, Error.POLICY_VIOLATION),
        (2, [], Error.INVALID_REPLICA_ASSIGNMENT),
        (2, [[]], Error.INVALID_REPLICA_ASSIGNMENT),
        (2, [[7]], Error.INVALID_REPLICA_ASSIGNMENT),
        (2, [[1, 1]], Error.INVALID_REPLICA_ASSIGNMENT),
    ],
)
def test_unsound_growth_is_refused(conn, topic, count, assignments, error):
    (result,) = grow(conn, topic.name, count, assignments).results
    expect(result, name=topic.name, error_code=error, error_message=TEXT)


def test_growth_that_is_validated_repeated_or_missing_adds_nothing(conn, topic):
    assert grow(conn, topic.name, 5, validate_only=True).results[0].error_code == Error.NONE
    wanted = [{"name": name, "count": 5, "assignments": None} for name in [topic.name] * 2 + ["no"]]
    results = conn.call("CreatePartitions", 3, topics=wanted, timeout_ms=30000).results
    assert sorted((each.error_code, each.name) for each in results) == [
        (Error.UNKNOWN_TOPIC_OR_PARTITION, "no"),
        (Error.INVALID_REQUEST, topic.name),
    ]
    assert grow(conn, topic.name, 2).results[0].error_code == Error.NONE


def test_added_partitions_survive_a_kill(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
        grow(conn, topic.name, 2)
        api.append(conn, topic, batch([b"kept"]), 1)
    nginx.restart(clean=False)
    with nginx.connect() as conn:
        assert api.end_offset(conn, topic, 1) == 1


def test_offsets_topic_cannot_grow(nginx):
    assert differs(nginx, "internal-growth")
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 50, name="__consumer_offsets")
        assert grow(conn, topic.name, 51).results[0].error_code == Error.INVALID_REQUEST


def page(conn, names, limit=2000, cursor=None):
    wanted = [{"name": name} for name in names]
    fields = {"topics": wanted, "response_partition_limit": limit, "cursor": cursor}
    return conn.call("DescribeTopicPartitions", 0, **fields)


def test_topic_partitions_are_described(broker, conn, topic):
    reply = page(conn, [topic.name, "missing", "a b", topic.name])

    partition = {"error_code": 0, "partition_index": 0, "leader_id": 1, "leader_epoch": 0}
    replicas = list(broker.replicas)
    partition |= {"replica_nodes": replicas, "isr_nodes": replicas, "offline_replicas": []}
    partition |= {"eligible_leader_replicas": [], "last_known_elr": []}
    found = {"name": topic.name, "topic_id": topic.id, "partitions": [partition], "error_code": 0}
    found |= {"is_internal": False, "topic_authorized_operations": 3576}
    none = found | {"topic_id": api.ZERO_ID, "partitions": []}
    illegal = none | {"name": "a b", "error_code": Error.INVALID_TOPIC_EXCEPTION}
    missing = none | {"name": "missing", "error_code": Error.UNKNOWN_TOPIC_OR_PARTITION}
    expect(reply, throttle_time_ms=0, topics=[illegal, missing, found], next_cursor=None)


@pytest.mark.parametrize("limit", [0, 2, 3, 7])
@pytest.mark.parametrize("by_name", [True, False])
def test_pages_hold_each_partition_once_in_the_order_of_bytes(conn, limit, by_name):
    stem = api.unique_name()
    sizes = {f"{stem}.z": 3, f"{stem}0": 1, f"{stem}_a": 3}
    for name, size in sizes.items():
        api.create_topic(conn, size, name=name)

    seen, cursor = [], None if by_name else {"topic_name": stem, "partition_index": 2}
    while len(seen) < 7:
        reply = page(conn, reversed(sizes) if by_name else [], limit, cursor)
        more = [(t.name, p.partition_index) for t in reply.topics for p in t.partitions]
        assert len(more) == max(limit, 1) or reply.next_cursor is None
        seen, cursor = seen + more, reply.next_cursor
    assert seen[:7] == [(name, index) for name, size in sizes.items() for index in range(size)]
    assert cursor is None or not by_name


@pytest.mark.parametrize(("name", "index"), [("other", 0), (None, -1)])
def test_unsound_cursor_is_refused(conn, topic, name, index):
    cursor = {"topic_name": name or topic.name, "partition_index": index}
    (result,) = page(conn, [topic.name], cursor=cursor).topics
    assert (result.error_code, result.partitions) == (Error.INVALID_REQUEST, [])


@versions("DescribeLogDirs")
def test_log_dir_gives_the_size_of_all_segments(broker, conn, version):
    topic = api.create_topic(conn, 3, {"segment.bytes": 1 << 20})
    data = batch([bytes(600_000)])
    for _ in range(3):
        api.append(conn, topic, data, 1)

    wanted = [{"topic": topic.name, "partitions": [1, 1, 2, 9]}, {"topic": "no", "partitions": [0]}]
    (result,) = conn.call("DescribeLogDirs", version, topics=wanted).results

    sizes = {t.name: {p.partition_index: p for p in t.partitions} for t in result.topics}
    assert sorted(sizes[topic.name]) == [1, 2]
    for index, size in (1, 3 * len(data)), (2, 0):
        rest = {"offset_lag": 0, "is_future_key": False}
        expect(sizes[topic.name][index], partition_index=index, partition_size=size, **rest)
    disk = {"total_bytes": POSITIVE, "usable_bytes": POSITIVE, "is_cordoned": False}
    expect(result, error_code=Error.NONE, log_dir=str(broker.data), topics=ANY, **disk)

    everything = conn.call("DescribeLogDirs", version, topics=None).results[0].topics
    assert [len(each.partitions) for each in everything if each.name == topic.name] == [3]


def test_producers_are_described(conn, topic):
    ids = [api.new_producer_id(conn) for _ in range(6)]
    for each in ids:
        data = batch([b"a", b"b"], producer_id=each, producer_epoch=3, base_sequence=0)
        api.append(conn, topic, data)
    api.append(conn, topic, batch([b"anonymous"]))
    stamps = [each.max_timestamp for each in parse(api.fetch(conn, topic).records)]

    wanted = [{"name": name, "partition_indexes": [0, 7]} for name in (topic.name, "no", "a b")]
    topics = conn.call("DescribeProducers", 0, topics=wanted).topics

    assert [[p.error_code for p in t.partitions] for t in topics] == [[0, 3], [3, 3], [17, 17]]
    found = sorted(topics[0].partitions[0].active_producers, key=lambda each: each.producer_id)
    same = {"producer_epoch": 3, "last_sequence": 1}
    same |= {"coordinator_epoch": -1, "current_txn_start_offset": -1}
    assert found == [
        same | {"producer_id": each, "last_timestamp": stamp}
        for each, stamp in zip(ids, stamps, strict=False)
    ]


def quorum(conn, name="__cluster_metadata", version=2):
    wanted = [{"topic_name": name, "partitions": [{"partition_index": 0}]}]
    return conn.call("DescribeQuorum", version, topics=wanted)


@versions("DescribeQuorum")
@pytest.mark.one_node("a cluster has three voters")
def test_quorum_has_one_voter_and_its_log_grows(broker, conn, version):
    def log():
        return quorum(conn, version=version).topics[0].partitions[0]

    before = log()
    voter = {"replica_id": 1, "replica_directory_id": ANY, "log_end_offset": POSITIVE}
    voter |= {"last_fetch_timestamp": POSITIVE, "last_caught_up_timestamp": POSITIVE}
    state = {"leader_id": 1, "leader_epoch": POSITIVE, "high_watermark": POSITIVE}
    others = list(broker.nodes[1:])
    observers = Where("the other nodes", lambda got: sorted(o.replica_id for o in got) == others)
    state |= {"current_voters": [voter], "observers": observers}
    expect(before, partition_index=0, error_code=Error.NONE, error_message=NO_TEXT, **state)
    api.create_topic(conn)
    wait_for(lambda: log().high_watermark > before.high_watermark, "the log to grow")

    (listener,) = quorum(conn).nodes[0].listeners
    for_clients = (listener.host, listener.port) == broker.advertised(1, conn.tls)
    assert for_clients == (differs(broker, "quorum-endpoint") or isinstance(broker, Proxied))
    other = quorum(conn, "other", version).topics[0].partitions[0]
    assert other.error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@versions("DescribeAcls")
def test_acls_need_an_authorizer(conn, version):
    anything = {"resource_type_filter": 1, "operation": 1, "permission_type": 1}
    reply = conn.call("DescribeAcls", version, **anything)
    refusal = {"error_code": Error.SECURITY_DISABLED, "error_message": TEXT}
    expect(reply, throttle_time_ms=0, resources=[], **refusal)


def test_no_partition_is_being_reassigned(conn, topic):
    wanted = [{"name": topic.name, "partition_indexes": [0]}]
    reply = conn.call("ListPartitionReassignments", 0, topics=wanted)
    expect(reply, throttle_time_ms=0, error_code=Error.NONE, error_message=None, topics=[])
