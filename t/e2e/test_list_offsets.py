"""ListOffsets."""

import random

import pytest

from rig import api
from rig.api import EARLIEST, LATEST
from rig.cases import versions
from rig.compression import CODECS
from rig.errors import Error
from rig.expect import expect
from rig.host import now_ms
from rig.records import Record, batch
from rig.replies import listed, not_listed

MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING_UPLOAD = -3, -4, -5, -6
FIRST_VERSION = {MAX_TIMESTAMP: 7, EARLIEST_LOCAL: 8, LATEST_TIERED: 9, EARLIEST_PENDING_UPLOAD: 11}

# Recent enough that retention leaves the records alone.
T = now_ms() - 3_600_000


def append_at(conn, topic, times, codec="none", size=1):
    records = [Record(bytes(size), timestamp=T + each) for each in times]
    api.append(conn, topic, batch(records, codec))


@pytest.fixture
def filled(conn, topic):
    append_at(conn, topic, [10, 30, 20])
    append_at(conn, topic, [50, 40])
    return topic


@versions("ListOffsets", first=1)
@pytest.mark.parametrize("isolation_level", [0, 1])
def test_ends_and_times_are_looked_up(conn, filled, version, isolation_level):
    for timestamp, result in (
        (LATEST, listed(5)),
        (EARLIEST, listed(0)),
        (T + 11, listed(1, T + 30)),
    ):
        topics = [{"name": filled.name, "partitions": [{"timestamp": timestamp}]}]
        fields = {"replica_id": -1, "isolation_level": isolation_level, "timeout_ms": 30000}
        reply = conn.call("ListOffsets", version, topics=topics, **fields)
        expect(reply, throttle_time_ms=0, topics=[{"name": filled.name, "partitions": [result]}])


@versions("ListOffsets", first=1)
def test_special_timestamps_each_need_their_version(conn, filled, version):
    answers = {MAX_TIMESTAMP: listed(3, T + 50), EARLIEST_LOCAL: listed(0)}
    for timestamp in *FIRST_VERSION, -7, -(2**63):
        known = version >= FIRST_VERSION.get(timestamp, 99)
        wanted = answers.get(timestamp, not_listed()) if known else None
        result = api.list_offset(conn, filled, timestamp, version=version)
        expect(result, **wanted or not_listed(Error.UNSUPPORTED_VERSION))


def test_empty_log_has_ends_but_no_times(conn, topic):
    for timestamp in LATEST, EARLIEST, EARLIEST_LOCAL:
        expect(api.list_offset(conn, topic, timestamp), **listed(0))
    for timestamp in MAX_TIMESTAMP, 0, T:
        expect(api.list_offset(conn, topic, timestamp), **not_listed())


@pytest.mark.parametrize("codec", CODECS)
def test_time_finds_the_first_record_at_or_after_it(conn, topic, codec):
    append_at(conn, topic, [10, 30, 20], codec)
    append_at(conn, topic, [5, 50, 50, 40], codec)

    for asked, offset, found in (-T, 0, 10), (10, 0, 10), (20, 1, 30), (31, 4, 50), (50, 4, 50):
        expect(api.list_offset(conn, topic, T + asked), **listed(offset, T + found))
    expect(api.list_offset(conn, topic, T + 51), **not_listed())
    expect(api.list_offset(conn, topic, MAX_TIMESTAMP), **listed(4, T + 50))


def test_max_timestamp_is_the_first_of_equals(conn):
    topic = api.create_topic(conn, configs={"segment.bytes": 1 << 20})
    for times in [1], [2, 9], [9], [3], [9]:
        append_at(conn, topic, times, size=300_000)
    expect(api.list_offset(conn, topic, MAX_TIMESTAMP), **listed(2, T + 9))


def test_records_without_timestamps_are_not_found_by_time(conn, topic):
    api.append(conn, topic, batch([Record(b"a", timestamp=-1)]))
    expect(api.list_offset(conn, topic, 0), **not_listed())
    append_at(conn, topic, [10])
    expect(api.list_offset(conn, topic, 0), **listed(1, T + 10))


def test_append_time_is_what_counts_on_its_topics(conn):
    topic = api.create_topic(conn, configs={"message.timestamp.type": "LogAppendTime"})
    data = batch([Record(b"a", timestamp=T), Record(b"b", timestamp=T + 5)])
    stamped = api.produce(conn, topic, data).log_append_time_ms

    for timestamp in T + 1, stamped, MAX_TIMESTAMP:
        expect(api.list_offset(conn, topic, timestamp), **listed(0, stamped))
    expect(api.list_offset(conn, topic, stamped + 1), **not_listed())


def test_unordered_times_are_found_across_segments(conn):
    topic = api.create_topic(conn, configs={"segment.bytes": 1 << 20})
    rng = random.Random(5)
    times = []
    for step in range(400):
        more = [10 * step + rng.randint(0, 300) for _ in range(rng.randint(1, 4))]
        append_at(conn, topic, more, size=rng.choice([10, 8000]))
        times += more

    for asked in range(0, max(times) + 1, 7):
        offset = next(i for i, each in enumerate(times) if each >= asked)
        expect(api.list_offset(conn, topic, T + asked), **listed(offset, T + times[offset]))
    latest = listed(times.index(max(times)), T + max(times))
    expect(api.list_offset(conn, topic, MAX_TIMESTAMP), **latest)


@versions("ListOffsets")
def test_unknown_topic_or_partition_is_refused(conn, topic, version):
    for target, index in (api.missing_topic(), 0), (topic, 1), (topic, -1):
        result = api.list_offset(conn, target, LATEST, index, version)
        expect(result, **not_listed(Error.UNKNOWN_TOPIC_OR_PARTITION, partition_index=index))


def test_partition_named_twice_is_refused(conn):
    topic = api.create_topic(conn, partitions=2)
    parts = [{"partition_index": index, "timestamp": LATEST} for index in (0, 1, 0)]
    topics = [{"name": topic.name, "partitions": parts}]
    results = conn.call("ListOffsets", 9, replica_id=-1, topics=topics).topics[0].partitions

    assert {each.partition_index for each in results} == {0, 1}
    for each in results:
        twice = each.partition_index == 0
        expect(each, **not_listed(Error.INVALID_REQUEST) if twice else listed(0, partition_index=1))


def test_replica_id_left_at_0_is_served(conn, filled):
    topics = [{"name": filled.name, "partitions": [{"timestamp": LATEST}]}]
    expect(conn.call("ListOffsets", 9, topics=topics).topics[0].partitions[0], **listed(5))


@pytest.mark.dropped
def test_version_0_lists_segment_boundaries(conn):
    """V3: times are compared with the segment files' modification times."""
    topic = api.create_topic(conn, configs={"segment.bytes": 1 << 20})

    def offsets(timestamp, count):
        result = api.list_offset(conn, topic, timestamp, version=0, max_num_offsets=count)
        assert (result.partition_index, result.error_code) == (0, Error.NONE)
        return result.old_style_offsets

    assert offsets(LATEST, 5) == offsets(EARLIEST, 5) == [0]
    for _ in range(3):
        append_at(conn, topic, [0, 0], size=300_000)

    assert offsets(LATEST, 1) == [6]
    assert offsets(LATEST, 2) == [6, 4]
    assert offsets(LATEST, 9) == offsets(now_ms() + 60_000, 9) == [6, 4, 2, 0]
    assert offsets(EARLIEST, 9) == [0]
    assert offsets(LATEST, 0) == offsets(T + 1, 9) == []
    result = api.list_offset(conn, topic, MAX_TIMESTAMP, version=0)
    expect(result, **not_listed(Error.UNSUPPORTED_VERSION))
