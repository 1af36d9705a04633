"""Common requests in one call each, for a test's set-up and for checking its outcome.

The `*_request` functions return fields for `Connection.call` that suit every version.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import records
from .errors import Error
from .host import wait_for
from .schema import ZERO_ID, Struct
from .wire import Connection

LATEST = -1
EARLIEST = -2

# What ApiVersions needs from version 3 on.
SOFTWARE = {"client_software_name": "rig", "client_software_version": "1"}


@dataclass(frozen=True)
class Topic:
    name: str
    id: uuid.UUID = ZERO_ID


def unique_name() -> str:
    return f"t-{uuid.uuid4().hex[:12]}"


def missing_topic() -> Topic:
    return Topic(unique_name(), uuid.uuid4())


def creatable(
    name: str, partitions: int = 1, configs: Mapping[str, object] | None = None, **fields: Any
) -> dict[str, Any]:
    """One entry of a CreateTopics request."""
    settings = [
        {"name": key, "value": None if value is None else str(value)}
        for key, value in (configs or {}).items()
    ]
    entry = {"name": name, "num_partitions": partitions, "replication_factor": 1}
    return entry | {"configs": settings} | fields


def create_topic(
    conn: Connection,
    partitions: int = 1,
    configs: Mapping[str, object] | None = None,
    name: str | None = None,
) -> Topic:
    """Creates a topic, by default with a name of its own, and waits until it is served."""
    entry = creatable(name or unique_name(), partitions, configs)
    if conn.replicas:
        placed = [{"partition_index": it, "broker_ids": conn.replicas} for it in range(partitions)]
        entry |= {"num_partitions": -1, "replication_factor": -1, "assignments": placed}
    (result,) = conn.call("CreateTopics", 7, topics=[entry]).topics
    assert result.error_code == Error.NONE, result
    topic = Topic(result.name, result.topic_id)
    wait_until_served(conn, topic, partitions)
    return topic


def gather(conn: Connection, topic: Topic) -> None:
    """Has the first of `conn.replicas` lead every partition, with as many replicas as before."""

    def gathered() -> bool:
        found = describe(conn, topic).partitions
        strays = [it for it in found if it.leader_id != conn.replicas[0]]
        moves = [
            {
                "partition_index": it.partition_index,
                "replicas": conn.replicas[: len(it.replica_nodes)],
            }
            for it in strays
            if conn.replicas[0] not in it.replica_nodes or it.replica_nodes[0] != conn.replicas[0]
        ]
        conn.call(
            "AlterPartitionReassignments", 0, topics=[{"name": topic.name, "partitions": moves}]
        )
        wanted = [{"topic": topic.name, "partitions": [it.partition_index for it in strays]}]
        conn.call("ElectLeaders", 2, topic_partitions=wanted)
        return bool(found) and not strays

    wait_for(gathered, f"node {conn.replicas[0]} to lead all of {topic.name}")


def wait_until_served(conn: Connection, topic: Topic, partitions: int = 1) -> None:
    """Kafka answers CreateTopics, and accepts connections, before it leads the partitions."""
    if conn.replicas:
        gather(conn, topic)
    for index in range(partitions):

        def served(index: int = index) -> bool:
            return list_offset(conn, topic, LATEST, index).error_code == Error.NONE

        wait_for(served, f"a leader for {topic.name}-{index}")


def delete_topic(conn: Connection, topic: Topic) -> None:
    reply = conn.call("DeleteTopics", 5, topic_names=[topic.name], timeout_ms=30000)
    assert reply.responses[0].error_code == Error.NONE, reply
    wait_until_gone(conn, topic)


def wait_until_gone(conn: Connection, topic: Topic) -> None:
    def gone() -> bool:
        codes = describe(conn, topic).error_code, list_offset(conn, topic, LATEST).error_code
        return set(codes) == {Error.UNKNOWN_TOPIC_OR_PARTITION}

    wait_for(gone, f"the deletion of {topic.name}")


def describe(conn: Connection, topic: Topic) -> Struct:
    """The topic's entry in Metadata, asked for by name and without creating it."""
    wanted = [{"name": topic.name}]
    return conn.call("Metadata", 12, topics=wanted, allow_auto_topic_creation=False).topics[0]


def leader_epoch(conn: Connection, topic: Topic) -> int:
    return describe(conn, topic).partitions[0].leader_epoch


def produce_request(
    topic: Topic, data: bytes | None, partition: int = 0, acks: int = -1
) -> dict[str, Any]:
    entry = {"name": topic.name, "topic_id": topic.id}
    parts = [{"index": partition, "records": data}]
    return {"acks": acks, "timeout_ms": 30000, "topic_data": [entry | {"partition_data": parts}]}


def produce(
    conn: Connection,
    topic: Topic,
    data: bytes | None,
    partition: int = 0,
    acks: int = -1,
    version: int = 11,
) -> Struct:
    """Returns the partition's result, error or not."""
    reply = conn.call("Produce", version, **produce_request(topic, data, partition, acks))
    return reply.responses[0].partition_responses[0]


def append(conn: Connection, topic: Topic, data: bytes, partition: int = 0) -> int:
    """Produces what must succeed, and returns its base offset."""
    result = produce(conn, topic, data, partition)
    assert result.error_code == Error.NONE, result
    return result.base_offset


def fetch_topic(topic: Topic, offsets: Mapping[int, int], **fields: Any) -> dict[str, Any]:
    """One topic of a Fetch request, from offsets by partition; `fields` go in each partition."""
    parts = [
        {"partition": index, "fetch_offset": offset, "partition_max_bytes": 1 << 23} | fields
        for index, offset in offsets.items()
    ]
    return {"topic": topic.name, "topic_id": topic.id, "partitions": parts}


def fetch(
    conn: Connection,
    topic: Topic,
    offset: int = 0,
    partition: int = 0,
    version: int = 12,
    **fields: Any,
) -> Struct:
    """Fetches without waiting and returns the partition's result; `fields` go in the partition."""
    reply = conn.call("Fetch", version, topics=[fetch_topic(topic, {partition: offset}, **fields)])
    return reply.responses[0].partitions[0]


def read_log(
    conn: Connection, topic: Topic, partition: int = 0, offset: int = 0
) -> list[records.Batch]:
    """Every batch from `offset` to the high watermark."""
    batches: list[records.Batch] = []
    while True:
        result = fetch(conn, topic, offset, partition)
        assert result.error_code == Error.NONE, result
        if offset >= result.high_watermark:
            return batches
        more = records.parse(result.records)
        assert more, f"no batch at {offset}, below the high watermark {result.high_watermark}"
        batches += more
        offset = more[-1].last_offset + 1


def list_offset(
    conn: Connection,
    topic: Topic,
    timestamp: int,
    partition: int = 0,
    version: int = 9,
    **fields: Any,
) -> Struct:
    """Returns the partition's result; `fields` go in the partition."""
    parts = [{"partition_index": partition, "timestamp": timestamp} | fields]
    topics = [{"name": topic.name, "partitions": parts}]
    return conn.call("ListOffsets", version, replica_id=-1, topics=topics).topics[0].partitions[0]


def end_offset(conn: Connection, topic: Topic, partition: int = 0) -> int:
    result = list_offset(conn, topic, LATEST, partition)
    assert result.error_code == Error.NONE, result
    return result.offset


def wait_for_followers(conn: Connection, topic: Topic, end: int) -> None:
    """Without acks=all, a cluster shows records a little after it has taken them."""
    if conn.replicas:
        wait_for(lambda: end_offset(conn, topic) >= end, "the high watermark")


def new_producer_id(conn: Connection) -> int:
    """Kafka refuses the first requests while it loads a block of ids."""

    def granted() -> Struct | None:
        reply = conn.call("InitProducerId", 4, transactional_id=None)
        assert reply.error_code in (Error.NONE, Error.COORDINATOR_LOAD_IN_PROGRESS), reply
        return reply if reply.error_code == Error.NONE else None

    return wait_for(granted, "a producer id").producer_id
