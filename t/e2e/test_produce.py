"""Produce: versions, acknowledgements, addressing, timestamps and size limits."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import api
from rig.cases import versions
from rig.errors import Error
from rig.expect import ANY, TEXT, expect
from rig.host import now_ms, wait_for
from rig.records import LOG_APPEND_TIME, Record, batch, message_set, records_of, values_of
from rig.replies import not_produced, produced

HOUR_MS = 3_600_000
MIB = 1 << 20

plain_and_compressed = pytest.mark.parametrize("codec", ["none", "gzip"])


def batch_of_size(size):
    overhead = len(batch([bytes(size - 80)])) - (size - 80)
    data = batch([bytes(size - overhead)])
    assert len(data) == size
    return data


@versions("Produce")
@pytest.mark.parametrize("acks", [1, -1])
def test_records_get_consecutive_offsets(conn, topic, version, acks):
    """V3"""
    for base_offset, values in (0, [b"a", b"b"]), (2, [b"c"]):
        data = batch(values) if version >= 3 else message_set(values, magic=version // 2)
        reply = conn.call("Produce", version, **api.produce_request(topic, data, acks=acks))
        entry = {"name": topic.name, "topic_id": topic.id}
        entry["partition_responses"] = [produced(base_offset)]
        expect(reply, responses=[entry], throttle_time_ms=0, node_endpoints=[])

    api.wait_for_followers(conn, topic, 3)
    stored = records_of(api.read_log(conn, topic))
    assert [(each.offset, each.value) for each in stored] == [(0, b"a"), (1, b"b"), (2, b"c")]


@versions("Produce", first=12)
def test_partitions_of_one_request_succeed_and_fail_alone(conn, version):
    first, second, missing = api.create_topic(conn, 3), api.create_topic(conn), api.missing_topic()
    api.append(conn, second, batch([b"earlier"]))
    good, corrupt = batch([b"a"]), batch([b"a"])[:-1] + b"!"
    sent = {first: {2: good, 0: corrupt, 1: good, 3: good}, missing: {0: good}, second: {0: good}}

    topic_data = [
        {
            "name": topic.name,
            "topic_id": topic.id,
            "partition_data": [{"index": index, "records": data} for index, data in parts.items()],
        }
        for topic, parts in sent.items()
    ]
    reply = conn.call("Produce", version, acks=-1, timeout_ms=30000, topic_data=topic_data)

    by_key = {key: topic for topic in sent for key in (topic.name, topic.id)}
    results = {
        (by_key[each.get("name") or each.topic_id], part.index): (part.error_code, part.base_offset)
        for each in reply.responses
        for part in each.partition_responses
    }
    unknown = Error.UNKNOWN_TOPIC_ID if version >= 13 else Error.UNKNOWN_TOPIC_OR_PARTITION
    assert results == {
        (first, 0): (Error.CORRUPT_MESSAGE, -1),
        (first, 1): (Error.NONE, 0),
        (first, 2): (Error.NONE, 0),
        (first, 3): (Error.UNKNOWN_TOPIC_OR_PARTITION, -1),
        (missing, 0): (unknown, -1),
        (second, 0): (Error.NONE, 1),
    }
    assert [api.end_offset(conn, first, index) for index in range(3)] == [0, 1, 1]


def test_request_with_no_topics_gets_an_empty_reply(conn):
    expect(conn.call("Produce", 13, acks=1), responses=[], throttle_time_ms=0, node_endpoints=[])


@versions("Produce")
def test_unknown_topic_is_refused_and_not_created(conn, version):
    """M3"""
    missing = api.missing_topic()
    error = Error.UNKNOWN_TOPIC_ID if version >= 13 else Error.UNKNOWN_TOPIC_OR_PARTITION
    expect(api.produce(conn, missing, batch([b"a"]), version=version), **not_produced(error))
    assert api.describe(conn, missing).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@versions("Produce", first=12)
@pytest.mark.parametrize("index", [-1, 1, 2**31 - 1])
def test_unknown_partition_is_refused(conn, topic, version, index):
    result = api.produce(conn, topic, batch([b"a"]), index, version=version)
    expect(result, **not_produced(Error.UNKNOWN_TOPIC_OR_PARTITION, index=index))


def test_id_of_a_deleted_topic_does_not_reach_its_successor(conn, topic):
    """M5"""
    api.delete_topic(conn, topic)
    again = api.create_topic(conn, name=topic.name)
    result = api.produce(conn, topic, batch([b"a"]), version=13)
    expect(result, **not_produced(Error.UNKNOWN_TOPIC_ID))
    assert api.end_offset(conn, again) == 0


@pytest.mark.parametrize("acks", [2, -2])
def test_other_acks_values_are_refused(conn, topic, acks):
    result = api.produce(conn, topic, batch([b"a"]), acks=acks)
    expect(result, **not_produced(Error.INVALID_REQUIRED_ACKS))
    assert api.end_offset(conn, topic) == 0

    result = api.produce(conn, api.missing_topic(), batch([b"a"]), acks=acks)
    expect(result, **not_produced(Error.UNKNOWN_TOPIC_OR_PARTITION))


def test_min_insync_replicas_is_capped_at_the_number_of_replicas(conn):
    topic = api.create_topic(conn, configs={"min.insync.replicas": 2})
    expect(api.produce(conn, topic, batch([b"a"]), acks=-1), **produced(0))


@versions("Produce")
def test_acks_0_gets_no_reply(conn, topic, version):
    """P5"""
    conn.client_id = None
    conn.send("Produce", version, **api.produce_request(topic, batch([b"a"]), acks=0))
    assert api.describe(conn, topic).error_code == Error.NONE
    api.wait_for_followers(conn, topic, 1)
    assert values_of(api.read_log(conn, topic)) == [b"a"]


@pytest.mark.parametrize("fault", ["missing topic", "corrupt batch"])
def test_acks_0_reports_an_error_by_closing(conn, topic, fault):
    """P5"""
    target = api.missing_topic() if fault == "missing topic" else topic
    data = batch([b"a"])[:-1] + b"!" if fault == "corrupt batch" else batch([b"a"])
    conn.send("Produce", 11, **api.produce_request(target, data, acks=0))
    assert conn.is_closed()


def test_acks_0_sent_just_before_a_close_is_stored(broker, conn, topic):
    """P5"""
    values = [b"%d" % n for n in range(200)]
    with broker.connect() as hasty:
        requests = (api.produce_request(topic, batch([value]), acks=0) for value in values)
        hasty.send_raw(b"".join(hasty.request("Produce", 11, **each) for each in requests))

    wait_for(lambda: api.end_offset(conn, topic) == len(values), "every record", timeout=10)
    assert values_of(api.read_log(conn, topic)) == values


@pytest.mark.parametrize("configs", [{}, {"flush.messages": 1}], ids=["cached", "synced"])
def test_pipelines_of_many_connections_each_keep_their_order(broker, conn, configs):
    topic = api.create_topic(conn, configs=configs)
    count = 100

    def write(writer):
        with broker.connect(tls=writer % 2 == 1) as own:
            for _ in range(count):
                own.send("Produce", 11, **api.produce_request(topic, batch([b"%d" % writer] * 2)))
            return [own.receive().responses[0].partition_responses[0] for _ in range(count)]

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(write, range(6)))

    stored = records_of(api.read_log(conn, topic))
    assert [each.offset for each in stored] == list(range(6 * count * 2))
    for writer, replies in enumerate(results):
        own = [each.offset for each in stored if each.value == b"%d" % writer]
        assert [each.base_offset for each in replies] == own[::2]


@plain_and_compressed
@pytest.mark.parametrize("claimed", [-1, 1 << 62], ids=["none", "too late"])
def test_broker_sets_max_timestamp_and_leader_epoch(conn, topic, codec, claimed):
    """P3: reading the batch back also checks its checksum."""
    times = [now_ms() + delta for delta in (-20, -5, -10)]
    records = [Record(b"a", timestamp=time) for time in times]
    api.append(conn, topic, batch(records, codec, max_timestamp=claimed, leader_epoch=7))

    (stored,) = api.read_log(conn, topic)
    assert (stored.max_timestamp, stored.codec) == (times[1], codec)
    assert stored.leader_epoch == api.leader_epoch(conn, topic)
    assert [each.timestamp for each in stored.records] == times
    assert api.list_offset(conn, topic, times[1]).offset == 1


@plain_and_compressed
def test_append_time_replaces_the_producers_timestamps(conn, codec):
    configs = {"message.timestamp.type": "LogAppendTime", "message.timestamp.before.max.ms": 1}
    topic = api.create_topic(conn, configs=configs)
    records = [Record(b"a", timestamp=5), Record(b"b", timestamp=now_ms() + 9 * HOUR_MS)]

    before = now_ms()
    result = api.produce(conn, topic, batch(records, codec))
    expect(result, **produced(0, log_append_time_ms=ANY))

    # A broker may read its clock once per turn of its event loop.
    assert before - 1000 <= result.log_append_time_ms <= now_ms()
    (stored,) = api.read_log(conn, topic)
    assert stored.attributes & LOG_APPEND_TIME
    assert (stored.max_timestamp, stored.codec) == (result.log_append_time_ms, codec)


@plain_and_compressed
def test_producer_cannot_claim_append_time(conn, topic, codec):
    data = batch([b"a"], codec, attributes=LOG_APPEND_TIME)
    expect(api.produce(conn, topic, data), **produced(0))
    assert not api.read_log(conn, topic)[0].attributes & LOG_APPEND_TIME


@plain_and_compressed
def test_timestamps_out_of_bounds_are_named_by_index(conn, codec):
    topic = api.create_topic(conn, configs={"message.timestamp.before.max.ms": HOUR_MS})
    hours = [0, -2, 0.9, 1.1, -0.9]
    records = [Record(b"a", timestamp=now_ms() + int(each * HOUR_MS)) for each in hours]

    errors = [{"batch_index": index, "batch_index_error_message": TEXT} for index in (1, 3)]
    fields = {"record_errors": errors, "error_message": TEXT, "log_start_offset": 0}
    result = api.produce(conn, topic, batch(records, codec))
    expect(result, **not_produced(Error.INVALID_TIMESTAMP, **fields))
    expect(api.produce(conn, topic, batch(records[::2], codec)), **produced(0))


@plain_and_compressed
def test_record_without_a_timestamp_is_within_any_bounds(conn, codec):
    topic = api.create_topic(conn, configs={"message.timestamp.before.max.ms": 1})
    expect(api.produce(conn, topic, batch([Record(b"a", timestamp=-1)], codec)), **produced(0))
    assert api.read_log(conn, topic)[0].max_timestamp == -1


@pytest.mark.parametrize("limit", [None, 1000, 3 * MIB])
def test_max_message_bytes_counts_the_whole_batch(conn, limit):
    """P4"""
    topic = api.create_topic(conn, configs={"max.message.bytes": limit} if limit else {})
    limit = limit or MIB + 12
    result = api.produce(conn, topic, batch_of_size(limit + 1))
    expect(result, **not_produced(Error.MESSAGE_TOO_LARGE))
    expect(api.produce(conn, topic, batch_of_size(limit)), **produced(0))


def test_max_message_bytes_applies_to_the_batch_as_sent_and_as_stored(conn):
    squeezed = batch([bytes(5000)], "gzip")
    kept = api.create_topic(conn, configs={"max.message.bytes": 1000})
    expect(api.produce(conn, kept, squeezed), **produced(0))

    for target, data in ("uncompressed", squeezed), ("gzip", batch([bytes(5000)])):
        configs = {"max.message.bytes": 1000, "compression.type": target}
        result = api.produce(conn, api.create_topic(conn, configs=configs), data)
        expect(result, **not_produced(Error.MESSAGE_TOO_LARGE))


def test_batch_must_fit_a_segment(conn):
    topic = api.create_topic(conn, configs={"segment.bytes": MIB, "max.message.bytes": 2 * MIB})
    result = api.produce(conn, topic, batch_of_size(MIB + 1))
    expect(result, **not_produced(Error.RECORD_LIST_TOO_LARGE))
    expect(api.produce(conn, topic, batch_of_size(MIB)), **produced(0))


def segment_offsets(broker, topic):
    return sorted(int(each.stem) for each in broker.partition_folder(topic.name).glob("*.log"))


def test_segment_rolls_before_it_would_outgrow_segment_bytes(broker, conn):
    topic = api.create_topic(conn, configs={"segment.bytes": MIB})
    for _ in range(7):
        api.append(conn, topic, batch([os.urandom(150_000)] * 2))
    assert segment_offsets(broker, topic) == [0, 6, 12]


def test_segment_rolls_when_its_records_span_segment_ms(broker, conn):
    topic = api.create_topic(conn, configs={"segment.ms": HOUR_MS})
    start = now_ms() - 4 * HOUR_MS
    for elapsed in 0, HOUR_MS, HOUR_MS + 1, 2 * HOUR_MS, 3 * HOUR_MS:
        api.append(conn, topic, batch([Record(b"a", timestamp=start + elapsed)]))
    assert segment_offsets(broker, topic) == [0, 2, 4]
