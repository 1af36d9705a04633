"""Codecs and their framings, `compression.type`, and the old message formats."""

import random
from dataclasses import replace

import lz4.frame
import pytest
import snappy
import zstandard

from rig import api
from rig.cases import versions
from rig.compression import CODECS, XERIAL_HEADER, compress
from rig.errors import Error
from rig.expect import ANY, expect
from rig.host import now_ms
from rig.records import LOG_APPEND_TIME, Record, batch, message_set, records_of, values_of
from rig.replies import not_produced, produced

OLD_CODECS = CODECS[:-1]


def varied_records():
    """Every kind of key, value and header, and enough bytes for several blocks of any codec."""
    text = random.Random(1).randbytes(100_000).hex().encode()
    records = [
        Record(b"value", b"key", (("a", b"1"), ("a", b"2"), ("null", None), ("", b""))),
        Record(None, b"tombstone"),
        Record(b"", b""),
        Record(None, None),
        Record(text, headers=(("é", bytes(300)),)),
    ]
    now = now_ms()
    times = [now - 50, now - 10, now - 90, now - 10, now - 20]
    return [replace(r, offset=i, timestamp=times[i]) for i, r in enumerate(records)]


def expect_framing_that_java_reads(stored):
    """C1, C2"""
    if stored.codec == "snappy":
        assert stored.payload.startswith(XERIAL_HEADER)
    if stored.codec == "lz4":
        info = lz4.frame.get_frame_info(stored.payload)
        assert not info["block_linked"]
        assert not info["content_checksum"]
        assert info["block_size"] == 64 * 1024


@pytest.mark.parametrize("codec", CODECS)
def test_batch_is_stored_as_sent(conn, topic, codec):
    """C3: the zstd frame does not state its size."""
    data = batch(varied_records(), codec, leader_epoch=0)
    api.append(conn, topic, data)
    assert [each.raw for each in api.read_log(conn, topic)] == [data]


FRAMINGS = {
    "snappy-raw": snappy.compress,
    "lz4-size": lambda data: lz4.frame.compress(data, block_linked=False, store_size=True),
    "lz4-checksums": lambda data: lz4.frame.compress(
        data, block_linked=False, content_checksum=True, block_checksum=True
    ),
    "lz4-large-blocks": lambda data: lz4.frame.compress(
        data, block_linked=False, block_size=lz4.frame.BLOCKSIZE_MAX4MB
    ),
    "zstd-size-checksum": zstandard.ZstdCompressor(write_checksum=True).compress,
    "zstd-two-frames": lambda data: compress("zstd", data[:99]) + compress("zstd", data[99:]),
    "gzip-two-members": lambda data: compress("gzip", data[:99]) + compress("gzip", data[99:]),
}


@pytest.mark.parametrize("target", ["producer", "uncompressed"])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_other_framings_are_accepted(conn, framing, target):
    """C1, C2, C3"""
    topic = api.create_topic(conn, configs={"compression.type": target})
    records, codec = varied_records(), framing.partition("-")[0]
    api.append(conn, topic, batch(records, codec, pack=FRAMINGS[framing]))

    (stored,) = api.read_log(conn, topic)
    assert stored.codec == (codec if target == "producer" else "none")
    assert stored.records == records


@pytest.mark.parametrize("source", CODECS)
@pytest.mark.parametrize("target", CODECS)
def test_topic_codec_replaces_the_producers(conn, source, target):
    """C1, C2"""
    setting = "uncompressed" if target == "none" else target
    topic = api.create_topic(conn, configs={"compression.type": setting})
    records, producer_id = varied_records(), api.new_producer_id(conn)
    data = batch(records, source, producer_id=producer_id, producer_epoch=3, base_sequence=9)
    api.append(conn, topic, data)

    (stored,) = api.read_log(conn, topic)
    assert (stored.codec, stored.records) == (target, records)
    assert (stored.producer_id, stored.producer_epoch, stored.base_sequence) == (producer_id, 3, 9)
    assert (stored.last_offset, stored.max_timestamp) == (4, records[1].timestamp)
    expect_framing_that_java_reads(stored)


@pytest.mark.parametrize(
    ("codec", "levels"), [("gzip", (1, 9)), ("lz4", (9, 17)), ("zstd", (1, 19))]
)
def test_topic_level_is_used_to_compress(conn, codec, levels):
    words = [b"%d " % (n * n) for n in range(300)]
    data = batch([b"".join(random.Random(2).choices(words, k=30_000))])

    sizes = []
    for level in levels:
        configs = {"compression.type": codec, f"compression.{codec}.level": level}
        topic = api.create_topic(conn, configs=configs)
        api.append(conn, topic, data)
        sizes.append(len(api.read_log(conn, topic)[0].payload))
    assert sizes[0] > sizes[1]


@versions("Fetch", first=9, last=10)
def test_zstd_has_no_version_floor_beyond_the_producers_batch(conn, version):
    """C3: unlike 3.9, Kafka 4.4 leaves it to the consumer to cope with zstd."""
    topic = api.create_topic(conn, configs={"compression.type": "zstd"})
    expect(api.produce(conn, topic, batch([b"a"]), version=3), **produced(0))

    result = api.fetch(conn, topic, version=version)
    assert result.error_code == Error.NONE
    assert result.records == api.read_log(conn, topic)[0].raw


@pytest.mark.dropped
@pytest.mark.parametrize("codec", OLD_CODECS)
@pytest.mark.parametrize("magic", [0, 1])
def test_old_messages_become_one_batch(conn, topic, magic, codec):
    """V4"""
    api.append(conn, topic, batch([b"earlier"]))
    records = [replace(each, headers=()) for each in varied_records()]
    expect(api.produce(conn, topic, message_set(records, magic, codec), version=2), **produced(1))

    (stored,) = api.read_log(conn, topic, offset=1)
    times = [each.timestamp if magic else -1 for each in records]
    assert (stored.magic, stored.codec, stored.producer_id) == (2, codec, -1)
    assert stored.max_timestamp == max(times)
    assert stored.records == [
        replace(each, offset=i + 1, timestamp=times[i]) for i, each in enumerate(records)
    ]
    expect_framing_that_java_reads(stored)


@versions("Produce", last=2)
@pytest.mark.parametrize("magic", [0, 1, 2])
def test_old_versions_take_any_format(conn, topic, version, magic):
    """V4"""
    data = batch([b"a", b"b"]) if magic == 2 else message_set([b"a", b"b"], magic)
    expect(api.produce(conn, topic, data, version=version), **produced(0))
    assert values_of(api.read_log(conn, topic)) == [b"a", b"b"]


@pytest.mark.dropped
@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("magic", [0, 1])
def test_offsets_in_old_messages_are_ignored(conn, topic, magic, codec):
    records = [Record(b"a", offset=0), Record(b"b", offset=0), Record(b"c", offset=0)]
    expect(api.produce(conn, topic, message_set(records, magic, codec), version=2), **produced(0))
    assert [each.offset for each in records_of(api.read_log(conn, topic))] == [0, 1, 2]


@pytest.mark.dropped
@pytest.mark.parametrize("magic", [0, 1])
def test_topic_settings_apply_to_old_messages(conn, magic):
    configs = {"compression.type": "zstd", "message.timestamp.type": "LogAppendTime"}
    topic = api.create_topic(conn, configs=configs)
    result = api.produce(conn, topic, message_set([b"a", b"b"], magic, "snappy"), version=2)
    expect(result, **produced(0, log_append_time_ms=ANY))

    (stored,) = api.read_log(conn, topic)
    assert stored.attributes == LOG_APPEND_TIME | CODECS.index("zstd")
    assert stored.max_timestamp == result.log_append_time_ms > 0
    assert values_of([stored]) == [b"a", b"b"]


OLD_FAULTS = {
    "checksum": (lambda: message_set([b"a", b"b"], 1)[:-1] + b"!", Error.CORRUPT_MESSAGE),
    "mixed magic": (lambda: message_set([b"a"], 1) + message_set([b"b"], 0), Error.INVALID_RECORD),
    "two wrappers": (lambda: message_set([b"a"], 1, "gzip") * 2, Error.INVALID_RECORD),
    "two batches": (lambda: batch([b"a"]) * 2, Error.INVALID_RECORD),
    "zstd": (lambda: message_set([b"a"], 1, "zstd"), Error.INVALID_RECORD),
    "too large": (lambda: message_set([bytes(1 << 20)], 1), Error.MESSAGE_TOO_LARGE),
}


@pytest.mark.dropped
@pytest.mark.parametrize("fault", OLD_FAULTS)
def test_bad_old_messages_are_refused(conn, topic, fault):
    """V4"""
    build, error = OLD_FAULTS[fault]
    expect(api.produce(conn, topic, build(), version=2), **not_produced(error))
    assert api.end_offset(conn, topic) == 0


@pytest.mark.dropped
def test_old_message_that_is_cut_short_is_dropped(conn, topic):
    data = message_set([b"a", b"b"], 1)[:-1]
    expect(api.produce(conn, topic, data, version=2), **produced(0))
    assert values_of(api.read_log(conn, topic)) == [b"a"]
