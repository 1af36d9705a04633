"""Builds and parses record batches (magic 2) and message sets (magic 0 and 1)."""

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from crc32c import crc32c

from .binary import MalformedError, Reader, varint
from .compression import CODECS, compress, decompress, with_lz4_header_checksum
from .host import now_ms

LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20

_CHECKED_HEADER = "hiqqqhii"


@dataclass(frozen=True)
class Record:
    """When building, a missing timestamp is the present and a missing offset is the position."""

    value: bytes | None = None
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    timestamp: int | None = None
    offset: int | None = None


@dataclass(frozen=True)
class Batch:
    """A parsed batch, or one top-level entry of a message set. `payload` is still compressed."""

    raw: bytes
    payload: bytes
    magic: int
    attributes: int
    records: list[Record]
    base_offset: int
    last_offset: int
    base_timestamp: int = -1
    max_timestamp: int = -1
    leader_epoch: int = -1
    producer_id: int = -1
    producer_epoch: int = -1
    base_sequence: int = -1

    @property
    def codec(self) -> str:
        return CODECS[self.attributes & 7]


def _complete(records: Iterable[Record | bytes]) -> list[tuple[int, int, Record]]:
    """Returns the offset and the timestamp to write for each record."""
    now = now_ms()
    whole = (each if isinstance(each, Record) else Record(each) for each in records)
    return [
        (i if r.offset is None else r.offset, now if r.timestamp is None else r.timestamp, r)
        for i, r in enumerate(whole)
    ]


def _varbytes(data: bytes | None) -> bytes:
    return varint(-1) if data is None else varint(len(data)) + data


def encode_record(record: Record, offset_delta: int, timestamp_delta: int) -> bytes:
    parts = [b"\0", varint(timestamp_delta), varint(offset_delta)]
    parts += [_varbytes(record.key), _varbytes(record.value), varint(len(record.headers))]
    parts += [_varbytes(name.encode()) + _varbytes(value) for name, value in record.headers]
    return _varbytes(b"".join(parts))


def batch(
    records: Iterable[Record | bytes],
    codec: str = "none",
    *,
    producer_id: int = -1,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    base_offset: int = 0,
    leader_epoch: int = -1,
    attributes: int = 0,
    max_timestamp: int | None = None,
    last_offset_delta: int | None = None,
    count: int | None = None,
    pack: Callable[[bytes], bytes] | None = None,
) -> bytes:
    """Builds a batch with a correct checksum, whatever the other fields are set to.

    Plain bytes stand for a record with that value. `attributes` adds to the codec's bits. `pack`
    replaces the codec's compressor, for other framings and for damage under the checksum.
    """
    whole = _complete(records)
    times = [timestamp for _, timestamp, _ in whole] or [-1]
    body = b"".join(encode_record(r, offset, time - times[0]) for offset, time, r in whole)
    checked = struct.pack(
        ">" + _CHECKED_HEADER,
        attributes | CODECS.index(codec),
        len(whole) - 1 if last_offset_delta is None else last_offset_delta,
        times[0],
        max(times) if max_timestamp is None else max_timestamp,
        producer_id,
        producer_epoch,
        base_sequence,
        len(whole) if count is None else count,
    ) + (pack(body) if pack else compress(codec, body))
    head = struct.pack(">qiibI", base_offset, len(checked) + 9, leader_epoch, 2, crc32c(checked))
    return head + checked


def _message(magic: int, attributes: int, offset: int, timestamp: int, record: Record) -> bytes:
    checked = struct.pack(">bb", magic, attributes)
    if magic == 1:
        checked += struct.pack(">q", timestamp)
    for data in record.key, record.value:
        checked += struct.pack(">i", -1 if data is None else len(data)) + (data or b"")
    return struct.pack(">qiI", offset, len(checked) + 4, zlib.crc32(checked)) + checked


def message_set(records: Iterable[Record | bytes], magic: int, codec: str = "none") -> bytes:
    """Builds messages of format 0 or 1; with a codec, one wrapper message that holds them."""
    whole = _complete(records)
    messages = b"".join(_message(magic, 0, *each) for each in whole)
    if codec == "none":
        return messages

    payload = compress(codec, messages)
    if codec == "lz4":
        payload = with_lz4_header_checksum(payload, magic)
    latest = max(timestamp for _, timestamp, _ in whole)
    return _message(magic, CODECS.index(codec), whole[-1][0], latest, Record(payload))


def _parse_record(outer: Reader, base_offset: int, base_timestamp: int) -> Record:
    reader = Reader(outer.take(outer.varint()))
    reader.take(1)
    timestamp, offset = base_timestamp + reader.varint(), base_offset + reader.varint()
    key, value = reader.take_nullable(reader.varint()), reader.take_nullable(reader.varint())
    headers = tuple(
        (reader.take(reader.varint()).decode(), reader.take_nullable(reader.varint()))
        for _ in range(reader.varint())
    )
    reader.finish("a record")
    return Record(value, key, headers, timestamp, offset)


def _parse_batch(raw: bytes) -> Batch:
    reader = Reader(raw)
    base_offset, _, leader_epoch, magic, checksum = reader.unpack("qiibI")
    if checksum != crc32c(raw[reader.position :]):
        raise MalformedError(f"wrong checksum in the batch at offset {base_offset}")
    attributes, delta, base_time, max_time, *producer, count = reader.unpack(_CHECKED_HEADER)
    payload = reader.take(reader.left)

    body = Reader(decompress(CODECS[attributes & 7], payload))
    records = [_parse_record(body, base_offset, base_time) for _ in range(count)]
    body.finish("the records of a batch")
    if attributes & LOG_APPEND_TIME:
        records = [replace(each, timestamp=max_time) for each in records]

    span = (base_offset, base_offset + delta, base_time, max_time)
    return Batch(raw, payload, magic, attributes, records, *span, leader_epoch, *producer)


def _parse_message(raw: bytes) -> Batch:
    reader = Reader(raw)
    offset, _, checksum, magic, attributes = reader.unpack("qiIbb")
    if checksum != zlib.crc32(raw[16:]):
        raise MalformedError(f"wrong checksum in the message at offset {offset}")
    timestamp = reader.number("q") if magic == 1 else -1
    key, value = reader.take_nullable(reader.number("i")), reader.take_nullable(reader.number("i"))
    reader.finish("a message")

    payload, codec = value or b"", CODECS[attributes & 7]
    if codec == "none":
        record = Record(value, key, (), timestamp, offset)
        return Batch(raw, payload, magic, attributes, [record], offset, offset, -1, timestamp)

    packed = with_lz4_header_checksum(payload, 1) if (codec, magic) == ("lz4", 0) else payload
    inner = parse(decompress(codec, packed))
    shift = offset - inner[-1].base_offset  # The wrapper carries the last message's offset.
    records = [replace(each.records[0], offset=each.base_offset + shift) for each in inner]
    first = inner[0].base_offset + shift
    return Batch(raw, payload, magic, attributes, records, first, offset, -1, timestamp)


def parse(data: bytes) -> list[Batch]:
    """Parses and checks every whole batch. Like any client, ignores one that a limit cut short."""
    batches = []
    reader = Reader(data)
    while reader.left >= 12:
        size = 12 + struct.unpack_from(">i", data, reader.position + 8)[0]
        if size > reader.left:
            break
        raw = reader.take(size)
        batches.append(_parse_batch(raw) if raw[16] == 2 else _parse_message(raw))
    return batches


def records_of(batches: Sequence[Batch]) -> list[Record]:
    return [record for each in batches for record in each.records]


def values_of(batches: Sequence[Batch]) -> list[bytes | None]:
    return [record.value for record in records_of(batches)]
