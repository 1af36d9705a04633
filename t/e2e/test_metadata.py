"""Metadata and DescribeCluster."""

import re
import uuid

import pytest

from rig import api
from rig.api import Topic
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import ANY, TEXT, Where, expect
from rig.host import wait_for
from rig.records import batch, values_of
from rig.replies import NO_OPERATIONS, any_node, listing
from rig.schema import ZERO_ID

CLUSTER_ID = Where("a cluster id", lambda text: bool(re.fullmatch(r"[\w-]{22}", text or "")))

# With no authorizer, every operation that applies to the resource is allowed.
ALL_TOPIC_OPERATIONS = 0b1101_1111_1000
ALL_CLUSTER_OPERATIONS = 0b1_1111_1010_0000


def reply_with(broker, conn, topics, **fields):
    return {
        "throttle_time_ms": 0,
        "brokers": listing(broker, conn, "node_id", rack=None),
        "cluster_id": CLUSTER_ID,
        "controller_id": any_node(broker),
        "topics": topics,
        "cluster_authorized_operations": NO_OPERATIONS,
        "error_code": Error.NONE,
    } | fields


def described(broker, topic, partitions=1, **fields):
    def partition(index):
        return {
            "error_code": Error.NONE,
            "partition_index": index,
            "leader_id": broker.node_id,
            "leader_epoch": 0,
            "replica_nodes": list(broker.replicas),
            "isr_nodes": list(broker.replicas),
            "offline_replicas": [],
        }

    entry = refused(Error.NONE, topic.name, topic.id)
    return entry | {"partitions": list(map(partition, range(partitions)))} | fields


def refused(error, name, topic_id=ZERO_ID):
    return {
        "error_code": error,
        "name": name,
        "topic_id": topic_id,
        "is_internal": False,
        "partitions": [],
        "topic_authorized_operations": NO_OPERATIONS,
    }


def all_names(conn):
    return {each.name for each in conn.call("Metadata", 12, topics=None).topics}


@versions("Metadata")
def test_topic_is_described(broker, conn, version):
    """M4: the controller is one of the listed brokers."""
    topic = api.create_topic(conn, partitions=3)
    reply = conn.call("Metadata", version, topics=[{"name": topic.name}])

    reply.topics[0].partitions.sort(key=lambda each: each.partition_index)
    expect(reply, **reply_with(broker, conn, [described(broker, topic, 3)]))


def test_tls_listener_advertises_its_own_port(broker):
    with broker.connect(tls=True) as conn:
        expect(conn.call("Metadata", 13, topics=[]), **reply_with(broker, conn, []))
        assert conn.call("DescribeCluster", 2).brokers == listing(
            broker, conn, "broker_id", rack=None, is_fenced=False
        )


@versions("Metadata")
def test_all_topics_are_asked_for_with_null_or_in_version_0_with_none(conn, topic, version):
    everything = conn.call("Metadata", version, topics=[] if version == 0 else None).topics
    assert [each.name for each in everything].count(topic.name) == 1
    if version > 0:
        assert conn.call("Metadata", version, topics=[]).topics == []


@versions("Metadata", first=9)
def test_surplus_bytes_after_the_request_are_ignored(conn, topic, version):
    """M1: librdkafka writes the null topic array as four zero bytes."""
    flags = b"\1\0\0" if version <= 10 else b"\1\0"
    reply = conn.call("Metadata", version, b"\0\0\0\0" + flags + b"\0")
    assert topic.name in {each.name for each in reply.topics}
    assert conn.call("Metadata", version, topics=[]).topics == []


@versions("Metadata", first=4)
def test_unknown_topic_is_not_created_unless_allowed(broker, conn, version):
    """M3"""
    name = api.unique_name()
    reply = conn.call("Metadata", version, topics=[{"name": name}], allow_auto_topic_creation=False)
    expect(reply, **reply_with(broker, conn, [refused(Error.UNKNOWN_TOPIC_OR_PARTITION, name)]))

    # Creations take effect in order, so an earlier one would show by the time this one does.
    api.create_topic(conn)
    assert name not in all_names(conn)


@versions("Metadata")
@pytest.mark.one_node("any node may lead it")
def test_unknown_topic_is_created_when_allowed(broker, conn, version):
    """M3: before version 4, asking always allows it."""
    name = api.unique_name()
    (first,) = conn.call("Metadata", version, topics=[{"name": name}]).topics

    if differs(broker, "auto-create"):
        expect(first, **described(broker, Topic(name), topic_id=ANY))
    else:
        expect(first, **refused(Error.UNKNOWN_TOPIC_OR_PARTITION, name))
        api.wait_until_served(conn, Topic(name))

    assert api.append(conn, Topic(name), batch([b"a"])) == 0
    later = api.describe(conn, Topic(name))
    expect(later, **described(broker, Topic(name, later.topic_id)))
    assert later.topic_id != ZERO_ID


def test_clients_that_race_to_create_a_topic_get_the_same_one(broker):
    """M3"""
    topic = Topic(api.unique_name())
    conns = [broker.connect() for _ in range(8)]
    for conn in conns:
        conn.send("Metadata", 12, topics=[{"name": topic.name}])
    entries = [conn.receive().topics[0] for conn in conns]

    api.wait_until_served(conns[0], topic)
    ids = {api.describe(conn, topic).topic_id for conn in conns}
    assert len(ids) == 1
    assert {each.topic_id for each in entries if each.error_code == Error.NONE} <= ids
    if differs(broker, "auto-create"):
        assert {each.error_code for each in entries} == {Error.NONE}
    for conn in conns:
        conn.close()


@pytest.mark.parametrize("allow", [False, True])
@pytest.mark.parametrize("name", ["", ".", "..", "a b", "../a", "é", "a\0b", "x" * 250], ids=repr)
def test_illegal_name_is_refused(conn, name, allow):
    """M3"""
    reply = conn.call("Metadata", 12, topics=[{"name": name}], allow_auto_topic_creation=allow)
    expect(reply.topics[0], **refused(Error.INVALID_TOPIC_EXCEPTION, name))


def test_reserved_and_colliding_names_are_not_created(conn):
    stem = api.unique_name()
    api.create_topic(conn, name=f"{stem}.a")
    for name in f"{stem}_a", "__cluster_metadata":
        (entry,) = conn.call("Metadata", 12, topics=[{"name": name}]).topics
        expect(entry, **refused(Error.UNKNOWN_TOPIC_OR_PARTITION, name))
        api.create_topic(conn)
        assert name not in all_names(conn)


def test_internal_topics_are_known_by_name(conn):
    for name, internal in (
        ("__consumer_offsets", True),
        ("__transaction_state", True),
        ("__a", False),
    ):
        assert api.describe(conn, Topic(name)).is_internal == internal


def test_each_topic_gets_its_own_answer_once(conn, topic):
    missing = api.unique_name()
    wanted = [{"name": name} for name in (topic.name, missing, "a b", topic.name)]
    reply = conn.call("Metadata", 12, topics=wanted, allow_auto_topic_creation=False)

    assert sorted((each.name, each.error_code) for each in reply.topics) == sorted(
        [
            (topic.name, Error.NONE),
            (missing, Error.UNKNOWN_TOPIC_OR_PARTITION),
            ("a b", Error.INVALID_TOPIC_EXCEPTION),
        ]
    )


@versions("Metadata", first=8)
def test_authorized_operations_are_given_on_request(broker, conn, topic, version):
    reply = conn.call(
        "Metadata",
        version,
        topics=[{"name": topic.name}],
        include_cluster_authorized_operations=True,
        include_topic_authorized_operations=True,
    )
    entry = described(broker, topic, topic_authorized_operations=ALL_TOPIC_OPERATIONS)
    expect(
        reply,
        **reply_with(broker, conn, [entry], cluster_authorized_operations=ALL_CLUSTER_OPERATIONS),
    )


@versions("Metadata", first=12)
def test_topic_is_found_by_id(broker, conn, topic, version):
    reply = conn.call("Metadata", version, topics=[{"name": None, "topic_id": topic.id}])
    expect(reply, **reply_with(broker, conn, [described(broker, topic)]))

    unknown = uuid.uuid4()
    reply = conn.call("Metadata", version, topics=[{"name": None, "topic_id": unknown}])
    expect(reply, **reply_with(broker, conn, [refused(Error.UNKNOWN_TOPIC_ID, None, unknown)]))


def test_names_are_ignored_beside_an_id(broker, conn, topic):
    wanted = [{"name": api.unique_name()}, {"name": "other", "topic_id": topic.id}]
    expect(
        conn.call("Metadata", 12, topics=wanted),
        **reply_with(broker, conn, [described(broker, topic)]),
    )


@versions("Metadata", first=10, last=11)
@pytest.mark.parametrize("name", [None, "a"])
def test_ids_are_refused_before_version_12(broker, conn, topic, version, name):
    reply = conn.call("Metadata", version, topics=[{"name": name, "topic_id": topic.id}])
    entry = refused(Error.INVALID_REQUEST, name or "", topic.id)
    expect(
        reply, **reply_with(broker, conn, [entry], brokers=[], cluster_id=None, controller_id=-1)
    )


def test_topic_with_neither_name_nor_id_is_refused(broker, conn):
    named = differs(broker, "named-errors")
    entry = refused(Error.INVALID_REQUEST if named else Error.UNKNOWN_SERVER_ERROR, "")
    reply = conn.call("Metadata", 12, topics=[{"name": None}])
    expect(
        reply, **reply_with(broker, conn, [entry], brokers=[], cluster_id=None, controller_id=-1)
    )


def test_topic_created_again_is_a_new_topic(broker, conn, topic):
    """M5"""
    api.append(conn, topic, batch([b"old", b"old"]))
    api.delete_topic(conn, topic)
    again = api.create_topic(conn, name=topic.name)

    assert again.id not in (topic.id, ZERO_ID)
    expect(api.describe(conn, again), **described(broker, again))
    (by_old_id,) = conn.call("Metadata", 12, topics=[{"name": None, "topic_id": topic.id}]).topics
    expect(by_old_id, **refused(Error.UNKNOWN_TOPIC_ID, None, topic.id))
    assert api.append(conn, again, batch([b"new"])) == 0
    assert values_of(api.read_log(conn, again)) == [b"new"]


def test_every_connection_sees_a_topic_once_one_does(broker, conn):
    others = [broker.connect() for _ in range(8)]
    for _ in range(5):
        topic = Topic(api.unique_name())
        conn.call("CreateTopics", 7, topics=[api.creatable(topic.name)])
        wait_for(lambda t=topic: api.describe(conn, t).error_code == Error.NONE, "the topic")
        assert {api.describe(other, topic).error_code for other in others} == {Error.NONE}
    for other in others:
        other.close()


@versions("DescribeCluster")
@pytest.mark.parametrize("operations", [False, True])
def test_cluster_is_described(broker, conn, version, operations):
    fields = {"include_cluster_authorized_operations": operations, "include_fenced_brokers": True}
    expect(
        conn.call("DescribeCluster", version, **fields),
        throttle_time_ms=0,
        error_code=Error.NONE,
        error_message=None,
        endpoint_type=1,
        cluster_id=conn.call("Metadata", 12, topics=[]).cluster_id,
        controller_id=any_node(broker),
        brokers=listing(broker, conn, "broker_id", rack=None, is_fenced=False),
        cluster_authorized_operations=ALL_CLUSTER_OPERATIONS if operations else NO_OPERATIONS,
    )


@versions("DescribeCluster", first=1)
@pytest.mark.parametrize(
    ("endpoint_type", "error"),
    [
        (2, Error.MISMATCHED_ENDPOINT_TYPE),
        (0, Error.UNSUPPORTED_ENDPOINT_TYPE),
        (3, Error.UNSUPPORTED_ENDPOINT_TYPE),
    ],
)
def test_only_broker_endpoints_are_described(conn, version, endpoint_type, error):
    expect(
        conn.call("DescribeCluster", version, endpoint_type=endpoint_type),
        throttle_time_ms=0,
        error_code=error,
        error_message=TEXT,
        endpoint_type=1,
        cluster_id="",
        controller_id=-1,
        brokers=[],
        cluster_authorized_operations=NO_OPERATIONS,
    )
