"""Long polls. A wait of `FOREVER` outlasts the connection's timeout, so a missed wake-up fails."""

import time

import pytest

from rig import api
from rig.cases import differs
from rig.errors import Error
from rig.expect import ANY, expect
from rig.records import batch
from rig.replies import fetch_reply, fetched, not_fetched, one_of

FOREVER = 120_000

# Timers may fire a tick early, and a broker may read its clock once per turn.
SLACK = 0.05


def poll(conn, topic, offsets=None, version=12, **fields):
    topics = [api.fetch_topic(topic, offsets or {0: 0})]
    conn.send(
        "Fetch", version, **{"max_wait_ms": FOREVER, "min_bytes": 1, "topics": topics} | fields
    )


@pytest.fixture
def waiter(broker):
    with broker.connect() as connection:
        yield connection


def test_empty_reply_comes_after_max_wait(waiter, topic):
    """F3"""
    start = time.monotonic()
    poll(waiter, topic, max_wait_ms=400)
    expect(waiter.receive(), **fetch_reply(topic, fetched([], 0)))
    assert time.monotonic() - start >= 0.4 - SLACK


@pytest.mark.parametrize(
    "fields",
    [{"max_wait_ms": 0}, {"max_wait_ms": -1}, {"min_bytes": 0}, {"min_bytes": -1}],
    ids=str,
)
def test_fetch_that_asks_for_no_wait_gets_none(waiter, topic, fields):
    """F3"""
    poll(waiter, topic, **fields)
    expect(waiter.receive(), **fetch_reply(topic, fetched([], 0)))


def test_fetch_of_no_partitions_does_not_wait(waiter, topic):
    """F3"""
    poll(waiter, topic, topics=[])
    expect(waiter.receive(), **fetch_reply())


def test_error_on_one_partition_ends_the_wait_for_all(conn, waiter):
    """F3"""
    topic = api.create_topic(conn, partitions=2)
    poll(waiter, topic, {0: 0, 1: 5})
    failed = not_fetched(Error.OFFSET_OUT_OF_RANGE, partition_index=1)
    expect(waiter.receive(), **fetch_reply(topic, fetched([], 0), failed))


def test_diverging_epoch_ends_the_wait(waiter, topic):
    """F3"""
    poll(waiter, topic, topics=[api.fetch_topic(topic, {0: 5}, last_fetched_epoch=0)])
    result = fetched([], 0, diverging_epoch={"epoch": 0, "end_offset": 0})
    expect(waiter.receive(), **fetch_reply(topic, result))


@pytest.mark.parametrize("acks", [0, 1, -1])
def test_one_append_wakes_every_waiting_connection(broker, conn, topic, acks):
    """F3: among a dozen connections, some are on another worker than the producer."""
    waiters = [broker.connect(tls=n % 2 == 1) for n in range(12)]
    for offset in range(3):
        for each in waiters:
            poll(each, topic, {0: offset})
        assert waiters[-1].is_silent_for(0.05)

        conn.send("Produce", 11, **api.produce_request(topic, batch([b"a"]), acks=acks))
        for each in waiters:
            expect(each.receive(), **fetch_reply(topic, fetched([b"a"], offset + 1)))
    for each in waiters:
        each.close()


def test_append_that_races_with_the_fetch_is_never_missed(broker, topic):
    conns = [broker.connect() for _ in range(5)]
    for offset in range(500):
        reader, writer = conns[offset % 5], conns[(offset + 1 + offset // 5 % 4) % 5]
        poll(reader, topic, {0: offset})
        api.append(writer, topic, batch([b"a"]))
        end = offset + 1 if differs(broker, "racing-fetch") else one_of(offset, offset + 1)
        expect(reader.receive(), **fetch_reply(topic, fetched([b"a"], end)))
    for each in conns:
        each.close()


def test_only_the_fetched_partitions_end_the_wait(conn, waiter):
    topic = api.create_topic(conn, partitions=3)
    poll(waiter, topic, {0: 0, 2: 0})
    api.append(conn, topic, batch([b"other"]), 1)
    assert waiter.is_silent_for(0.2)

    api.append(conn, topic, batch([b"a"]), 2)
    parts = fetched([], 0), fetched([b"a"], 1, partition_index=2)
    expect(waiter.receive(), **fetch_reply(topic, *parts))


def test_min_bytes_adds_up_over_partitions(conn, waiter):
    topic, data = api.create_topic(conn, partitions=2), batch([b"a"])
    api.append(conn, topic, data)
    poll(waiter, topic, {0: 0, 1: 0}, min_bytes=3 * len(data))
    api.append(conn, topic, data, 1)
    assert waiter.is_silent_for(0.2)

    api.append(conn, topic, data)
    parts = fetched([b"a", b"a"], 2), fetched([b"a"], 1, partition_index=1)
    expect(waiter.receive(), **fetch_reply(topic, *parts))


def test_less_than_min_bytes_is_sent_after_max_wait(conn, waiter, topic):
    api.append(conn, topic, batch([b"a"]))
    start = time.monotonic()
    poll(waiter, topic, min_bytes=10_000, max_wait_ms=300)
    expect(waiter.receive(), **fetch_reply(topic, fetched([b"a"], 1)))
    assert time.monotonic() - start >= 0.3 - SLACK


def test_append_that_starts_a_segment_ends_the_wait(conn, waiter):
    topic, value = api.create_topic(conn, configs={"segment.bytes": 1 << 20}), bytes(600_000)
    api.append(conn, topic, batch([value]))
    poll(waiter, topic, {0: 1})
    assert waiter.is_silent_for(0.05)
    api.append(conn, topic, batch([value]))
    expect(waiter.receive(), **fetch_reply(topic, fetched([value], 2)))


def test_end_of_an_old_segment_does_not_wait_for_min_bytes(conn, waiter):
    topic, value = api.create_topic(conn, configs={"segment.bytes": 1 << 20}), bytes(600_000)
    for _ in range(3):
        api.append(conn, topic, batch([value]))
    poll(waiter, topic, min_bytes=1 << 20)
    expect(waiter.receive(), **fetch_reply(topic, fetched([], 3, records=ANY)))


@pytest.mark.parametrize("version", [12, 13])
def test_deleting_the_topic_ends_the_wait(conn, waiter, topic, version):
    poll(waiter, topic, version=version)
    assert waiter.is_silent_for(0.1)
    api.delete_topic(conn, topic)

    # Which one Kafka gives depends on how far the deletion has got.
    gone = [Error.UNKNOWN_TOPIC_OR_PARTITION, Error.NOT_LEADER_OR_FOLLOWER]
    gone += [Error.UNKNOWN_TOPIC_ID] if version >= 13 else []
    expect(waiter.receive(), **fetch_reply(topic, not_fetched(one_of(*gone))))


def test_later_requests_wait_behind_a_waiting_fetch(conn, waiter, topic):
    """F6: the connection checks that correlation ids come back in order."""
    poll(waiter, topic)
    waiter.send("ApiVersions", 0)
    waiter.send("Metadata", 12, topics=[])
    assert waiter.is_silent_for(0.2)

    api.append(conn, topic, batch([b"a"]))
    expect(waiter.receive(), **fetch_reply(topic, fetched([b"a"], 1)))
    assert waiter.receive().error_code == Error.NONE
    assert waiter.receive().topics == []


def test_requests_take_effect_in_order_behind_a_waiting_fetch(waiter, topic):
    """F6"""
    poll(waiter, topic, max_wait_ms=200)
    waiter.send("Produce", 11, **api.produce_request(topic, batch([b"a"])))
    poll(waiter, topic)

    expect(waiter.receive(), **fetch_reply(topic, fetched([], 0)))
    assert waiter.receive().responses[0].partition_responses[0].base_offset == 0
    expect(waiter.receive(), **fetch_reply(topic, fetched([b"a"], 1)))


def test_client_that_leaves_while_waiting_disturbs_nobody(broker, conn, waiter, topic):
    poll(waiter, topic)
    for n in range(10):
        with broker.connect(tls=n % 2 == 1) as leaver:
            poll(leaver, topic)
            assert leaver.is_silent_for(0.01)

    api.append(conn, topic, batch([b"a"]))
    expect(waiter.receive(), **fetch_reply(topic, fetched([b"a"], 1)))
