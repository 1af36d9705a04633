"""Batches that Produce must refuse, with nothing appended."""

import struct

import lz4.frame
import pytest

from rig import api
from rig.cases import differs, versions
from rig.compression import CODECS, compress
from rig.errors import Error
from rig.expect import TEXT, expect
from rig.records import CONTROL, TRANSACTIONAL, Record, batch, message_set, records_of, values_of
from rig.replies import not_produced, one_of, produced

TWO = [b"a", b"b"]
MIB = 1 << 20

# Kafka gives the log's start only for faults that it finds late in the append.
ANY_START = one_of(-1, 0)


def expect_refusal(conn, topic, data, error, version=11, **fields):
    result = api.produce(conn, topic, data, version=version)
    expect(result, **not_produced(error, **{"log_start_offset": ANY_START} | fields))
    expect(api.produce(conn, topic, batch([b"next"])), **produced(0))


def undecodable(broker):
    if differs(broker, "named-errors"):
        return one_of(Error.CORRUPT_MESSAGE, Error.INVALID_RECORD)
    return Error.UNKNOWN_SERVER_ERROR


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("position", [17, 22, 40, -1], ids=["checksum", "flags", "time", "end"])
def test_wrong_checksum_is_refused(conn, topic, codec, position):
    """P4"""
    data = bytearray(batch(TWO, codec))
    data[position] ^= 0x40
    expect_refusal(conn, topic, bytes(data), Error.CORRUPT_MESSAGE, log_start_offset=-1)


HEADER_FAULTS = {
    "base offset": {"base_offset": 1},
    "count 0": {"count": 0},
    "negative count": {"count": -1},
    "delta too large": {"last_offset_delta": 2},
    "delta too small": {"last_offset_delta": 0},
    "negative delta": {"last_offset_delta": -1, "count": 0},
    "records missing": {"count": 3, "last_offset_delta": 2},
    "huge count": {"count": 2**31 - 1, "last_offset_delta": 2**31 - 2},
    "records to spare": {"count": 1, "last_offset_delta": 0},
    "control": {"attributes": CONTROL},
    "producer without sequence": {"producer_id": 1, "producer_epoch": 0},
}


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("fault", HEADER_FAULTS)
def test_inconsistent_header_is_refused(conn, topic, codec, fault):
    """P4"""
    expect_refusal(conn, topic, batch(TWO, codec, **HEADER_FAULTS[fault]), Error.INVALID_RECORD)


# A record with the value "a": length, attributes, two deltas, key -1, value, no headers.
RECORD = b"\x0e\0\0\0\x01\x02a\0"
RECORD_FAULTS = {
    "surplus byte": RECORD + b"\0",
    "cut short": RECORD[:-1],
    "negative length": b"\x01" + RECORD[1:],
    "length too small": b"\x0c" + RECORD[1:],
    "padding in the record": b"\x10" + RECORD[1:] + b"\0",
    "value too long": RECORD.replace(b"\x02a", b"\x20a"),
    "negative header count": RECORD[:-1] + b"\x01",
    "missing header": RECORD[:-1] + b"\x02",
    "null header name": b"\x12" + RECORD[1:-1] + b"\x02\x01\x01",
}


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("fault", RECORD_FAULTS)
def test_malformed_record_is_refused(broker, conn, topic, codec, fault):
    assert batch([b"a"]).endswith(RECORD)
    data = batch([b"a"], codec, pack=lambda _: compress(codec, RECORD_FAULTS[fault]))
    if (fault, codec) == ("length too small", "gzip") and not differs(broker, "strict-records"):
        expect(api.produce(conn, topic, data), **produced(0))
    else:
        expect_refusal(conn, topic, data, Error.INVALID_RECORD)


@versions("Produce", first=3)
@pytest.mark.parametrize("fault", ["empty", "cut short", "two batches", "magic 0", "magic 1"])
def test_request_must_hold_exactly_one_current_batch(conn, topic, version, fault):
    """P4, V4"""
    data = {
        "empty": b"",
        "cut short": batch(TWO)[:-1],
        "two batches": batch(TWO) * 2,
        "magic 0": message_set([b"a"], 0),
        "magic 1": message_set([b"a"], 1),
    }[fault]
    expect_refusal(conn, topic, data, Error.INVALID_RECORD, version)


@pytest.mark.parametrize(
    ("position", "patch"),
    [(8, struct.pack(">i", 5)), (8, struct.pack(">i", -5)), (16, b"\3"), (16, b"\xff")],
    ids=["tiny length", "negative length", "magic 3", "magic -1"],
)
def test_impossible_length_or_magic_is_corruption(conn, topic, position, patch):
    data = batch(TWO)
    data = data[:position] + patch + data[position + len(patch) :]
    expect_refusal(conn, topic, data, Error.CORRUPT_MESSAGE)


@pytest.mark.parametrize("size", [5, 30])
def test_partial_batch_after_a_whole_one_is_dropped(conn, topic, size):
    expect(api.produce(conn, topic, batch(TWO) + batch([b"cut"])[:size]), **produced(0))
    api.append(conn, topic, batch([b"c"]))
    assert values_of(api.read_log(conn, topic)) == [*TWO, b"c"]


def test_null_records_are_refused(broker, conn, topic):
    if differs(broker, "named-errors"):
        expect_refusal(conn, topic, None, undecodable(broker))
    else:
        conn.send("Produce", 11, **api.produce_request(topic, None))
        assert conn.is_silent_for(0.5)


@pytest.mark.parametrize("codec", CODECS[1:])
@pytest.mark.parametrize("fault", ["garbage", "cut short"])
def test_payload_that_does_not_decompress_is_refused(broker, conn, topic, codec, fault):
    def pack(data):
        return b"garbage" * 5 if fault == "garbage" else compress(codec, data)[:-6]

    expect_refusal(conn, topic, batch([b"a" * 500], codec, pack=pack), undecodable(broker))


@pytest.mark.parametrize("number", [5, 6, 7])
def test_unknown_codec_is_refused(broker, conn, topic, number):
    expect_refusal(conn, topic, batch(TWO, attributes=number), undecodable(broker))


def test_lz4_with_linked_blocks_is_refused(broker, conn, topic):
    """C2"""

    def pack(data):
        return lz4.frame.compress(data, block_linked=True)

    expect_refusal(conn, topic, batch([b"a" * 200_000], "lz4", pack=pack), undecodable(broker))


@versions("Produce", first=3, last=7)
def test_zstd_needs_version_7(conn, topic, version):
    """C3"""
    if version < 7:
        expect_refusal(conn, topic, batch(TWO, "zstd"), Error.UNSUPPORTED_COMPRESSION_TYPE, version)
    else:
        expect(api.produce(conn, topic, batch(TWO, "zstd"), version=version), **produced(0))


def test_transactional_batch_needs_a_transactional_id(conn, topic):
    producer = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0, "base_sequence": 0}
    data = batch(TWO, attributes=TRANSACTIONAL, **producer)
    expect_refusal(conn, topic, data, Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED)


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_compacted_topic_names_the_records_without_a_key(conn, codec):
    """P4"""
    topic = api.create_topic(conn, configs={"cleanup.policy": "compact"})
    records = [Record(b"a", b"key"), Record(b"b"), Record(None, b""), Record(b"d")]

    errors = [{"batch_index": index, "batch_index_error_message": TEXT} for index in (1, 3)]
    fields = {"record_errors": errors, "error_message": TEXT, "log_start_offset": ANY_START}
    result = api.produce(conn, topic, batch(records, codec))
    expect(result, **not_produced(Error.INVALID_RECORD, **fields))
    expect(api.produce(conn, topic, batch(records[::2], codec)), **produced(0))


def test_records_never_claim_offsets_outside_their_batch(broker, conn, topic):
    result = api.produce(conn, topic, batch([Record(b"a", offset=0), Record(b"b", offset=7)]))
    offsets = [each.offset for each in records_of(api.read_log(conn, topic))]

    if differs(broker, "strict-records"):
        assert (result.error_code, offsets) in [(Error.INVALID_RECORD, []), (Error.NONE, [0, 1])]
    else:
        assert (result.error_code, offsets) == (Error.NONE, [0, 7])


def test_max_decompressed_message_bytes_limits_each_compressed_record(conn):
    topic = api.create_topic(conn, configs={"max.decompressed.message.bytes": 1000})
    expect_refusal(conn, topic, batch([bytes(2000)], "gzip"), Error.INVALID_RECORD)
    expect(api.produce(conn, topic, batch([bytes(600)] * 5, "gzip")), **produced(1))
    expect(api.produce(conn, topic, batch([bytes(2000)])), **produced(6))


def test_batch_may_inflate_to_64_mib(broker, conn, topic):
    large = batch([bytes(MIB)] * 65, "zstd")
    if differs(broker, "inflate-limit"):
        expect_refusal(conn, topic, large, Error.MESSAGE_TOO_LARGE)
    else:
        api.append(conn, topic, large)

    start = api.append(conn, topic, batch([bytes(MIB)] * 63, "zstd"))
    assert api.end_offset(conn, topic) == start + 63
