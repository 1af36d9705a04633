"""What the tests of retention, compaction and DeleteRecords share."""

from collections.abc import Mapping

from rig import api
from rig.errors import Error
from rig.host import wait_for
from rig.schema import Struct
from rig.wire import Connection

# A broker that looks for work all the time.
EAGER = {
    "log.retention.check.interval.ms": 100,
    "log.cleaner.backoff.ms": 100,
    "log.initial.task.delay.ms": 0,
}


def delete_records(
    conn: Connection, topic: api.Topic, offsets: Mapping[int, int], version: int = 2
) -> Struct:
    parts = [{"partition_index": index, "offset": offset} for index, offset in offsets.items()]
    topics = [{"name": topic.name, "partitions": parts}]
    return conn.call("DeleteRecords", version, topics=topics, timeout_ms=30000)


def delete_before(conn: Connection, topic: api.Topic, offset: int) -> int:
    """A deletion that must succeed; returns the low watermark."""
    (result,) = delete_records(conn, topic, {0: offset}).topics[0].partitions
    assert result.error_code == Error.NONE, result
    return result.low_watermark


def log_start(conn: Connection, topic: api.Topic) -> int:
    result = api.list_offset(conn, topic, api.EARLIEST)
    assert result.error_code == Error.NONE, result
    return result.offset


def wait_for_start(conn: Connection, topic: api.Topic, offset: int) -> None:
    wait_for(lambda: log_start(conn, topic) >= offset, f"the log to start at {offset}")
    assert log_start(conn, topic) == offset
