"""Fetch without sessions or waiting: versions, offsets, limits and segments."""

import random

import pytest

from rig import api
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import expect
from rig.records import batch, parse, records_of, values_of
from rig.replies import fetch_reply, fetched, not_fetched

MIB = 1 << 20

# Three batches of two records each, all of one size.
VALUES = [b"%d" % n * 50 for n in range(6)]
BATCH_SIZE = len(batch(VALUES[:2]))


def fill(conn, topic, partition=0):
    for start in 0, 2, 4:
        api.append(conn, topic, batch(VALUES[start : start + 2]), partition)


@pytest.fixture
def filled(conn, topic):
    fill(conn, topic)
    return topic


def whole_batches(reply):
    """How many each partition got, in the order of the reply."""
    parts = (part for each in reply.responses for part in each.partitions)
    return [(part.partition_index, len(parse(part.records))) for part in parts]


@versions("Fetch", first=4)
@pytest.mark.parametrize("isolation_level", [0, 1])
def test_records_come_back(conn, filled, version, isolation_level):
    topics = [api.fetch_topic(filled, {0: 0})]
    reply = conn.call("Fetch", version, isolation_level=isolation_level, topics=topics, rack_id="a")
    aborted = [] if isolation_level else None
    expect(reply, **fetch_reply(filled, fetched(VALUES, 6, aborted_transactions=aborted)))


@versions("Fetch", last=3)
def test_versions_for_old_message_formats(broker, conn, filled, version):
    conn.client_id = api.unique_name()
    reply = conn.call("Fetch", version, topics=[api.fetch_topic(filled, {0: 0})])

    if differs(broker, "fetch-v0-3"):
        expect(reply, **fetch_reply(filled, not_fetched(Error.UNSUPPORTED_VERSION)))
        broker.wait_for_log(conn.client_id)
    else:
        expect(reply, **fetch_reply(filled, fetched(VALUES, 6)))


@pytest.mark.parametrize("offset", range(6))
def test_reply_starts_with_the_batch_that_holds_the_offset(conn, filled, offset):
    expect(api.fetch(conn, filled, offset), **fetched(VALUES[offset - offset % 2 :], 6))


@versions("Fetch", first=4)
def test_no_records_are_sent_as_length_0(conn, topic, version):
    """F1"""
    expect(api.fetch(conn, topic, version=version), **fetched([], 0))
    fill(conn, topic)
    expect(api.fetch(conn, topic, 6, version=version), **fetched([], 6))


@versions("Fetch", first=4)
def test_errors_come_with_records_of_length_0(conn, filled, version):
    """F1"""
    for offset in 7, -1, 2**63 - 1:
        result = api.fetch(conn, filled, offset, version=version)
        expect(result, **not_fetched(Error.OFFSET_OUT_OF_RANGE))

    for index in 1, -1:
        result = api.fetch(conn, filled, partition=index, version=version)
        expect(result, **not_fetched(Error.UNKNOWN_TOPIC_OR_PARTITION, partition_index=index))

    missing = api.missing_topic()
    error = Error.UNKNOWN_TOPIC_ID if version >= 13 else Error.UNKNOWN_TOPIC_OR_PARTITION
    reply = conn.call("Fetch", version, topics=[api.fetch_topic(missing, {0: 0})])
    expect(reply, **fetch_reply(missing, not_fetched(error)))


def test_id_of_a_deleted_topic_does_not_read_its_successor(conn, filled):
    """M5"""
    api.delete_topic(conn, filled)
    fill(conn, api.create_topic(conn, name=filled.name))
    expect(api.fetch(conn, filled, version=13), **not_fetched(Error.UNKNOWN_TOPIC_ID))


def test_partitions_of_one_request_succeed_and_fail_alone(conn, filled):
    other = api.create_topic(conn, partitions=2)
    fill(conn, other, 1)
    topics = [api.fetch_topic(other, {5: 0, 1: 4, 0: 1}), api.fetch_topic(filled, {0: 2})]
    reply = conn.call("Fetch", 13, topics=topics)

    found = {(t.topic_id, p.partition_index): p for t in reply.responses for p in t.partitions}
    assert len(found) == 4
    expect(found[other.id, 5], **not_fetched(Error.UNKNOWN_TOPIC_OR_PARTITION, partition_index=5))
    expect(found[other.id, 1], **fetched(VALUES[4:], 6, partition_index=1))
    expect(found[other.id, 0], **not_fetched(Error.OFFSET_OUT_OF_RANGE))
    expect(found[filled.id, 0], **fetched(VALUES[2:], 6))


def test_partition_named_twice_is_read_once_from_the_later_offset(conn, filled):
    topics = [api.fetch_topic(filled, {0: 0}), api.fetch_topic(filled, {0: 4})]
    expect(conn.call("Fetch", 12, topics=topics), **fetch_reply(filled, fetched(VALUES[4:], 6)))


@pytest.mark.parametrize("scope", ["partition", "request"])
@pytest.mark.parametrize(
    ("limit", "count"),
    [
        (0, 1),
        (BATCH_SIZE - 1, 1),
        (2 * BATCH_SIZE - 1, 1),
        (2 * BATCH_SIZE, 2),
        (3 * BATCH_SIZE - 1, 2),
        (2**31 - 1, 3),
    ],
)
def test_limit_holds_except_for_the_first_batch(conn, filled, scope, limit, count):
    per_partition, per_request = (limit, MIB) if scope == "partition" else (MIB, limit)
    topics = [api.fetch_topic(filled, {0: 0}, partition_max_bytes=per_partition)]
    reply = conn.call("Fetch", 12, max_bytes=per_request, topics=topics)

    expect(reply, **fetch_reply(filled, fetched(VALUES[: 2 * count], 6)))
    assert len(reply.responses[0].partitions[0].records) <= max(limit, BATCH_SIZE)


def test_only_the_first_partition_with_records_may_exceed_a_limit(conn):
    topic = api.create_topic(conn, partitions=3)
    fill(conn, topic, 0)
    fill(conn, topic, 1)

    for max_bytes, partition_max_bytes in (10, MIB), (MIB, 10):
        wanted = api.fetch_topic(topic, {2: 0, 1: 0, 0: 0}, partition_max_bytes=partition_max_bytes)
        expect(
            conn.call("Fetch", 12, max_bytes=max_bytes, topics=[wanted]),
            **fetch_reply(
                topic,
                fetched([], 0, partition_index=2),
                fetched(VALUES[:2], 6, partition_index=1),
                fetched([], 6, partition_index=0),
            ),
        )


def test_request_limit_is_spent_in_request_order(conn):
    topic = api.create_topic(conn, partitions=3)
    for index in range(3):
        fill(conn, topic, index)

    topics = [api.fetch_topic(topic, {1: 0, 2: 0, 0: 0})]
    reply = conn.call("Fetch", 12, max_bytes=5 * BATCH_SIZE, topics=topics)
    assert whole_batches(reply) == [(1, 3), (2, 2), (0, 0)]


@pytest.mark.direct("it refuses every fetch by a replica")
@versions("Fetch", first=14, last=15)
def test_only_a_follower_may_fetch_as_one(conn, filled, version):
    """Replica -2 stands for a debugging tool."""
    for replica, result in (2, not_fetched(Error.NOT_LEADER_OR_FOLLOWER)), (-2, fetched(VALUES, 6)):
        fields = {"replica_id": replica, "replica_state": {"replica_id": replica}}
        reply = conn.call("Fetch", version, topics=[api.fetch_topic(filled, {0: 0})], **fields)
        expect(reply, **fetch_reply(filled, result))


def test_every_offset_is_found_across_segments(broker, conn):
    topic = api.create_topic(conn, configs={"segment.bytes": MIB})
    rng = random.Random(3)
    values = []
    while len(values) < 900:
        more = [rng.randbytes(rng.choice([10, 500, 12_000])) for _ in range(rng.randint(1, 5))]
        assert api.append(conn, topic, batch(more)) == len(values)
        values += more
    assert len(list(broker.partition_folder(topic.name).glob("*.log"))) >= 3

    assert values_of(api.read_log(conn, topic)) == values
    for offset, value in enumerate(values):
        (first,) = parse(api.fetch(conn, topic, offset, partition_max_bytes=1).records)
        assert first.base_offset <= offset <= first.last_offset
        assert first.records[offset - first.base_offset].value == value


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_replies_larger_than_the_socket_buffers_arrive_whole_and_in_order(broker, conn, tls):
    """The client reads nothing until it has sent everything, so the broker's writes block."""
    topic = api.create_topic(conn, partitions=4)
    rng = random.Random(4)
    values = [[rng.randbytes(700_000) for _ in range(5)] for _ in range(4)]
    for index, column in enumerate(values):
        for value in column:
            api.append(conn, topic, batch([value]), index)

    with broker.connect(tls) as reader:
        for offset in range(3):
            reader.send(
                "Fetch", 16, topics=[api.fetch_topic(topic, dict.fromkeys(range(4), offset))]
            )
        api.describe(conn, topic)
        for offset in range(3):
            parts = [fetched(values[i][offset:], 5, partition_index=i) for i in range(4)]
            expect(reader.receive(), **fetch_reply(topic, *parts))


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_one_reply_may_cover_hundreds_of_partitions(broker, conn, tls):
    topic = api.create_topic(conn, partitions=200)
    for index in range(200):
        api.append(conn, topic, batch([b"%d" % index]), index)

    with broker.connect(tls) as reader:
        reply = reader.call(
            "Fetch", 16, topics=[api.fetch_topic(topic, dict.fromkeys(range(200), 0))]
        )
    parts = [fetched([b"%d" % index], 1, partition_index=index) for index in range(200)]
    expect(reply, **fetch_reply(topic, *parts))


def test_acknowledged_record_is_visible_on_every_connection(broker, topic):
    conns = [broker.connect() for _ in range(6)]
    for offset in range(60):
        assert api.append(conns[offset % 6], topic, batch([b"%d" % offset])) == offset
        for each in conns:
            (record,) = records_of(parse(api.fetch(each, topic, offset).records))
            assert (record.offset, record.value) == (offset, b"%d" % offset)
    for each in conns:
        each.close()
