"""Fetch and ListOffsets at read_committed."""

import pytest

from rig import api, records, transactions
from rig.cases import versions
from rig.expect import ANY, expect
from rig.records import Record
from rig.replies import fetch_reply, fetched, listed, not_listed
from rig.transactions import ABORT, COMMIT, Producer, both_outcomes, fetch_request, read_committed

pytest_plugins = ["transacting"]


@pytest.fixture(scope="session")
def broker(transacting):
    return transacting()


def aborted_in(result):
    return sorted((each.producer_id, each.first_offset) for each in result.aborted_transactions)


@versions("Fetch", first=4)
def test_only_read_committed_stops_at_the_stable_offset_and_lists_aborts(
    conn, producer, topic, version
):
    """T1"""

    def fetch(level):
        return conn.call("Fetch", version, **fetch_request(topic) | {"isolation_level": level})

    producer.write(topic, b"a")

    expect(fetch(0), **fetch_reply(topic, fetched([b"a"], 1, last_stable_offset=0)))
    nothing = fetched([], 1, last_stable_offset=0, aborted_transactions=[])
    expect(fetch(1), **fetch_reply(topic, nothing))

    producer.end(ABORT)

    aborted = [{"producer_id": producer.id, "first_offset": 0}]
    expect(fetch(0), **fetch_reply(topic, fetched([b"a", ANY], 2)))
    expect(fetch(1), **fetch_reply(topic, fetched([b"a", ANY], 2, aborted_transactions=aborted)))


def test_oldest_open_transaction_holds_back_everything_after_it(conn, topic):
    first, second = Producer(conn).init(), Producer(conn, bumping=True).init()
    api.append(conn, topic, records.batch([b"before"]))
    first.write(topic, b"first")
    api.append(conn, topic, records.batch([b"plain"]))
    second.write(topic, b"second")
    first.write(topic, b"first again")
    assert read_committed(conn, topic) == [b"before"]

    first.end(COMMIT)
    assert transactions.stable_offset(conn, topic) == 3
    assert read_committed(conn, topic) == [b"before", b"first", b"plain"]

    second.end(ABORT)
    assert read_committed(conn, topic) == [b"before", b"first", b"plain", b"first again"]


def test_offset_past_the_stable_one_is_in_range_and_gives_nothing(conn, producer, topic):
    for _ in range(2):
        producer.write(topic, b"a")

    for offset in 1, 2:
        nothing = fetched([], 2, last_stable_offset=0, aborted_transactions=[])
        expect(transactions.fetch(conn, topic, offset), **nothing)


def test_aborted_list_has_those_that_overlap_what_is_fetched(conn, topic):
    long, short = Producer(conn).init(), Producer(conn).init()
    long.write(topic, b"0")
    for _ in range(2):
        short.write(topic, b"1 and 3")
        short.end(ABORT)
    long.end(ABORT)
    api.append(conn, topic, records.batch([b"6"]))

    def aborted(offset):
        return set(aborted_in(transactions.fetch(conn, topic, offset)))

    assert aborted(0) == aborted(2) == {(long.id, 0), (short.id, 1), (short.id, 3)}
    assert aborted(3) == {(long.id, 0), (short.id, 3)}
    assert aborted(5) == {(long.id, 0)}
    assert aborted(6) == set()


@pytest.mark.parametrize("limit", [1, 700, 1 << 20])
def test_reader_of_any_size_skips_aborts_across_segments_from_any_offset(conn, limit):
    topic = api.create_topic(conn, configs={"internal.segment.bytes": 1024})
    long, short = Producer(conn, bumping=True).init(), Producer(conn).init()
    kept = {}
    for turn in range(9):
        value = (b"%d" % turn).ljust(200)
        long.write(topic, b"never")
        offset = short.write(topic, value)
        short.end(commit := turn % 3 > 0)
        kept |= {offset: value} if commit else {}
    long.end(ABORT)

    for start in range(0, api.end_offset(conn, topic), 4):
        found = read_committed(conn, topic, offset=start, partition_max_bytes=limit)
        assert found == [value for offset, value in kept.items() if offset >= start]


@both_outcomes
def test_parked_fetch_is_woken_by_the_marker_and_not_before(broker, producer, topic, commit):
    with broker.connect(timeout=10) as reader:
        reader.send("Fetch", 12, max_wait_ms=60000, min_bytes=1, **fetch_request(topic))
        producer.write(topic, b"a")
        assert reader.is_silent_for(0.2)

        producer.decide(commit)

        aborted = [] if commit else [{"producer_id": producer.id, "first_offset": 0}]
        result = fetched([b"a", ANY], 2, aborted_transactions=aborted)
        expect(reader.receive(), **fetch_reply(topic, result))


def test_fetch_session_brings_what_a_marker_has_made_stable(conn, producer, topic):
    producer.write(topic, b"a")
    session = conn.call("Fetch", 12, session_epoch=0, **fetch_request(topic)).session_id
    again = {"isolation_level": 1, "session_id": session}
    assert conn.call("Fetch", 12, session_epoch=1, **again).responses == []

    producer.end(COMMIT)

    result = fetched([b"a", ANY], 2, aborted_transactions=[])
    reply = conn.call("Fetch", 12, session_epoch=2, **again)
    expect(reply, **fetch_reply(topic, result, session_id=session))


def list_committed(conn, topic, timestamp, version):
    topics = [{"name": topic.name, "partitions": [{"timestamp": timestamp}]}]
    reply = conn.call("ListOffsets", version, replica_id=-1, isolation_level=1, topics=topics)
    return reply.topics[0].partitions[0]


@versions("ListOffsets", first=2)
def test_offsets_are_listed_up_to_the_stable_one(conn, producer, version):
    topic = api.create_topic(conn, configs={"retention.ms": -1})
    api.append(conn, topic, records.batch([Record(b"plain", timestamp=1000)]))
    producer.write(topic, Record(b"open", timestamp=2000))

    expect(list_committed(conn, topic, api.LATEST, version), **listed(1))
    expect(list_committed(conn, topic, 1000, version), **listed(0, 1000))
    expect(list_committed(conn, topic, 1001, version), **not_listed())
    expect(api.list_offset(conn, topic, api.LATEST, version=version), **listed(2))
    expect(api.list_offset(conn, topic, 1001, version=version), **listed(1, 2000))

    producer.end(ABORT)

    expect(list_committed(conn, topic, api.LATEST, version), **listed(3))
    expect(list_committed(conn, topic, 1001, version), **listed(1, 2000))


def test_newest_timestamp_is_not_listed_while_it_is_unstable(conn, producer):
    topic = api.create_topic(conn, configs={"retention.ms": -1})
    api.append(conn, topic, records.batch([Record(b"plain", timestamp=1000)]))
    producer.write(topic, Record(b"open", timestamp=2000))

    expect(list_committed(conn, topic, -3, 9), **not_listed())


def test_deleted_records_take_the_stable_offset_with_them(conn, producer, topic):
    for _ in range(3):
        producer.write(topic, b"a")
    wanted = [{"name": topic.name, "partitions": [{"partition_index": 0, "offset": 2}]}]
    conn.call("DeleteRecords", 2, topics=wanted, timeout_ms=30000)

    assert transactions.fetch(conn, topic, 2).last_stable_offset == 2

    producer.end(ABORT)
    assert transactions.fetch(conn, topic, 2).last_stable_offset == 4
    assert read_committed(conn, topic, offset=2) == []


def test_a_session_that_lowers_its_isolation_gets_the_open_transaction(conn, topic, producer):
    producer.write(topic, b"open")
    wanted = [api.fetch_topic(topic, {0: 0})]
    opened = conn.call("Fetch", 12, topics=wanted, session_epoch=0, isolation_level=1)
    session = {"session_id": opened.session_id}
    assert conn.call("Fetch", 12, session_epoch=1, isolation_level=1, **session).responses == []

    reply = conn.call("Fetch", 12, session_epoch=2, isolation_level=0, **session)

    assert records.values_of(records.parse(reply.responses[0].partitions[0].records)) == [b"open"]


def test_a_commit_ends_the_wait_of_a_quiet_session(broker, conn, topic, producer):
    producer.write(topic, b"open")

    with broker.connect() as reader:
        wanted = [api.fetch_topic(topic, {0: 0})]
        opened = reader.call("Fetch", 12, topics=wanted, session_epoch=0, isolation_level=1)
        waiting = {"max_wait_ms": 120_000, "min_bytes": 1, "isolation_level": 1}
        reader.send("Fetch", 12, session_id=opened.session_id, session_epoch=1, **waiting)
        producer.end(COMMIT)

        (result,) = reader.receive().responses[0].partitions
    assert result.last_stable_offset == 2
    assert records.parse(result.records)[0].records[0].value == b"open"
