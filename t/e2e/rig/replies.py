"""The usual shapes of replies, as arguments for `expect`. Keyword arguments override fields."""

from collections.abc import Sequence
from typing import Any

from . import records
from .api import Topic
from .broker import Broker
from .errors import Error
from .expect import MAYBE_TEXT, NO_TEXT, Where, mismatches
from .schema import Struct
from .wire import Connection

Fields = dict[str, Any]

DONE = {"error_code": Error.NONE, "error_message": NO_TEXT}
NO_LEADER = {"leader_id": -1, "leader_epoch": -1}
NO_OPERATIONS = -(1 << 31)


def one_of(*choices: Any) -> Where:
    return Where(f"one of {choices}", lambda value: value in choices)


def holding(values: Sequence[bytes | None]) -> Where:
    """A records field whose whole batches hold exactly these values; with none, of length 0."""

    def holds(data: bytes | None) -> bool:
        if data is None or not values:
            return data == b""
        return records.values_of(records.parse(data)) == list(values)

    return Where(f"records {values!r:.200}", holds)


def produced(base_offset: int, **fields: Any) -> Fields:
    return {
        "index": 0,
        "error_code": Error.NONE,
        "base_offset": base_offset,
        "log_append_time_ms": -1,
        "log_start_offset": 0,
        "record_errors": [],
        "error_message": None,
        "current_leader": NO_LEADER,
    } | fields


def not_produced(error: Error | Where, **fields: Any) -> Fields:
    refusal = {"error_code": error, "log_start_offset": -1, "error_message": MAYBE_TEXT}
    return produced(-1) | refusal | fields


def fetched(values: Sequence[bytes | None], high_watermark: int, **fields: Any) -> Fields:
    return {
        "partition_index": 0,
        "error_code": Error.NONE,
        "high_watermark": high_watermark,
        "last_stable_offset": high_watermark,
        "log_start_offset": 0,
        "diverging_epoch": {"epoch": -1, "end_offset": -1},
        "current_leader": NO_LEADER,
        "snapshot_id": {"epoch": -1, "end_offset": -1},
        "aborted_transactions": None,
        "preferred_read_replica": -1,
        "records": holding(values),
    } | fields


def not_fetched(error: Error | Where, **fields: Any) -> Fields:
    refusal = {"log_start_offset": -1, "aborted_transactions": one_of(None, [])}
    return fetched([], -1, error_code=error) | refusal | fields


def fetch_reply(topic: Topic | None = None, *partitions: Fields, **fields: Any) -> Fields:
    """A whole Fetch reply with one topic, or with none."""
    responses = [{"topic": topic.name, "topic_id": topic.id}] if topic else []
    return {
        "throttle_time_ms": 0,
        "error_code": Error.NONE,
        "session_id": 0,
        "responses": [each | {"partitions": list(partitions)} for each in responses],
        "node_endpoints": [],
    } | fields


def listed(offset: int, timestamp: int = -1, **fields: Any) -> Fields:
    return {
        "partition_index": 0,
        "error_code": Error.NONE,
        "timestamp": timestamp,
        "offset": offset,
        "leader_epoch": 0,
    } | fields


def not_listed(error: Error = Error.NONE, **fields: Any) -> Fields:
    return listed(-1, error_code=error, leader_epoch=-1, old_style_offsets=[]) | fields


def listing(broker: Broker, conn: Connection, id_field: str, **fields: Any) -> Where:
    """Every node at its advertised address, in any order, each with exactly these `fields`."""
    wanted = []
    for node in broker.nodes:
        host, port = broker.advertised(node, conn.tls)
        wanted.append({id_field: node, "host": host, "port": port} | fields)

    def matches(found: list[Struct]) -> bool:
        ordered = sorted(found, key=lambda each: each[id_field])
        return len(found) == len(wanted) and not any(map(mismatches, ordered, wanted))

    return Where(str(wanted), matches)


def any_node(broker: Broker) -> Where:
    """Kafka names a broker at random as the controller."""
    return Where(f"one of {broker.nodes}", lambda node: node in broker.nodes)
