"""Groups and their offsets in one call each, and members that move only when a test moves them."""

import struct
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import api, schema
from .api import Topic
from .binary import Reader
from .broker import Broker
from .errors import Error
from .host import wait_for
from .schema import Struct
from .wire import Connection

OFFSETS = Topic("__consumer_offsets")
HEARTBEAT_MS = 100
# Read, Delete, Describe, DescribeConfigs and AlterConfigs.
ALL_OPERATIONS = sum(1 << bit for bit in (3, 6, 8, 10, 11))
RETRIABLE = (
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
)

# Short timeouts are allowed, and Kafka assigns within the heartbeat that calls for it.
QUICK = {
    "group.min.session.timeout.ms": 100,
    "group.consumer.min.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.assignor.offload.enable": "false",
}

# On top of those, for the tests of limits and of timeouts that only the broker sets.
STRICT = {
    "group.initial.rebalance.delay.ms": 500,
    "group.max.size": 2,
    "group.max.session.timeout.ms": 60000,
    "group.consumer.max.size": 2,
    "group.consumer.min.session.timeout.ms": 1500,
    "group.consumer.session.timeout.ms": 1500,
    "group.consumer.assignors": "range",
    "group.consumer.migration.policy": "disabled",
    "offset.metadata.max.bytes": 10,
}


def unique_group() -> str:
    return f"g-{uuid.uuid4().hex[:12]}"


def partition_of(group: str, count: int = 50) -> int:
    """Java's hash of a string, over its UTF-16 units, as Kafka reduces it."""
    value = 0
    for (unit,) in struct.iter_unpack(">H", group.encode("utf-16-be")):
        value = (value * 31 + unit) % (1 << 32)
    return (0 if value == 1 << 31 else min(value, (1 << 32) - value)) % count


def wait_for_coordinator(broker: Broker) -> None:
    """Has the offsets topic made, and waits until each of its partitions is loaded."""
    names = list({partition_of(str(n)): str(n) for n in range(1000)}.values())
    with broker.connect() as conn:
        wait_for(lambda: conn.call("FindCoordinator", 3, key="g").node_id >= 0, "a coordinator")

        def loaded() -> bool:
            described = conn.call("DescribeGroups", 5, groups=names).groups
            return all(each.error_code == Error.NONE for each in described)

        wait_for(loaded, "the groups to load")


def describe(conn: Connection, group: str, version: int = 5, **fields: Any) -> Struct:
    return conn.call("DescribeGroups", version, groups=[group], **fields).groups[0]


def describe_consumers(conn: Connection, group: str, version: int = 1, **fields: Any) -> Struct:
    return conn.call("ConsumerGroupDescribe", version, group_ids=[group], **fields).groups[0]


def listing(conn: Connection, group: str, version: int = 5, **filters: Any) -> Struct | None:
    reply = conn.call("ListGroups", version, **filters)
    assert reply.error_code == Error.NONE, reply
    return next((each for each in reply.groups if each.group_id == group), None)


def delete(conn: Connection, group: str) -> int:
    return conn.call("DeleteGroups", 2, groups_names=[group]).results[0].error_code


def wait_for_state(conn: Connection, group: str, state: str, members: int) -> None:
    """For a classic group: the way to know that a request which has no reply yet has arrived."""

    def reached() -> bool:
        found = describe(conn, group)
        return (found.group_state, len(found.members)) == (state, members)

    wait_for(reached, f"{group} to be {state} with {members} members")


def commit_topic(topic: Topic, offsets: Mapping[int, int], **fields: Any) -> dict[str, Any]:
    """One topic of an OffsetCommit request; `fields` go in each partition."""
    parts = [{"partition_index": i, "committed_offset": n} | fields for i, n in offsets.items()]
    return {"name": topic.name, "topic_id": topic.id, "partitions": parts}


def commit(
    conn: Connection, group: str, topic: Topic, offset: int, version: int = 9, **fields: Any
) -> int:
    """Commits for partition 0, and returns the error code."""
    topics = [commit_topic(topic, {0: offset})]
    reply = conn.call("OffsetCommit", version, group_id=group, topics=topics, **fields)
    return reply.topics[0].partitions[0].error_code


def fetch_offsets(
    conn: Connection,
    group: str,
    wanted: Mapping[Topic, Sequence[int]] | None,
    version: int = 9,
    **member: Any,
) -> Struct:
    """The group's part of the reply, which before version 8 is the whole."""
    topics = [
        {"partition_indexes": indexes}
        | ({"topic_id": topic.id} if version >= 10 else {"name": topic.name})
        for topic, indexes in (wanted or {}).items()
    ]
    query = {"group_id": group, "topics": None if wanted is None else topics}
    reply = conn.call("OffsetFetch", version, groups=[query | member], **query)
    return reply.groups[0] if version >= 8 else reply


def committed(conn: Connection, group: str) -> dict[tuple[str, int], int]:
    """Every offset of the group, by topic name and partition."""
    reply = fetch_offsets(conn, group, None)
    assert reply.error_code == Error.NONE, reply
    return {
        (topic.name, each.partition_index): each.committed_offset
        for topic in reply.topics
        for each in topic.partitions
    }


def stored_records(conn: Connection, group: str) -> list[tuple[int, bytes | None]]:
    """The key version and the value of each record that the group has in its partition."""
    name = struct.pack(">h", len(group.encode())) + group.encode()
    return [
        (int.from_bytes(record.key[:2]), record.value)
        for batch in api.read_log(conn, OFFSETS, partition_of(group))
        for record in batch.records
        if record.key and record.key[2:].startswith(name)
    ]


def subscription(topic: Topic, owned: Iterable[int] = (), generation: int = -1) -> bytes:
    """What a classic consumer sends as its protocol's metadata."""
    held = [{"topic": topic.name, "partitions": sorted(owned)}] if owned else []
    fields = {"topics": [topic.name], "owned_partitions": held, "generation_id": generation}
    return b"\0\3" + schema.encode("ConsumerProtocolSubscription", 3, fields)


def assignment(topic: Topic, partitions: Iterable[int], user_data: bytes | None = None) -> bytes:
    entry = {"topic": topic.name, "partitions": sorted(partitions)}
    fields = {"assigned_partitions": [entry], "user_data": user_data}
    return b"\0\3" + schema.encode("ConsumerProtocolAssignment", 3, fields)


def assigned_partitions(data: bytes) -> set[int]:
    decoded = schema.decode(
        "ConsumerProtocolAssignment", int.from_bytes(data[:2]), Reader(data[2:])
    )
    return {index for each in decoded.assigned_partitions for index in each.partitions}


class Member:
    """A member of a classic group, with a connection of its own since its requests may wait.

    `fields` go in each JoinGroup. It takes its id and generation from the replies.
    """

    def __init__(
        self, conn: Connection, group: str, instance: str | None = None, **fields: Any
    ) -> None:
        self.conn = conn
        self.group = group
        self.instance = instance
        self.id = ""
        self.generation = -1
        self.fields: dict[str, Any] = {
            "session_timeout_ms": 30000,
            "rebalance_timeout_ms": 30000,
            "protocol_type": "work",
            "protocols": protocols("plain"),
        } | fields

    def names(self) -> dict[str, Any]:
        return {"group_id": self.group, "member_id": self.id, "group_instance_id": self.instance}

    def send_join(self, version: int = 9, **fields: Any) -> None:
        self.conn.send("JoinGroup", version, **self.names() | self.fields | fields)

    def joined(self) -> Struct:
        reply = self.conn.receive()
        if reply.error_code in (Error.NONE, Error.MEMBER_ID_REQUIRED):
            self.id, self.generation = reply.member_id, reply.generation_id
        return reply

    def try_join(self, version: int = 9, **fields: Any) -> Struct:
        """Exactly one round trip."""
        self.send_join(version, **fields)
        return self.joined()

    def start_join(self, version: int = 9) -> None:
        """Asks for an id if it must, and sends the JoinGroup that `joined` finishes."""
        if version >= 4 and not self.id and not self.instance:
            assert self.try_join(version).error_code == Error.MEMBER_ID_REQUIRED
        self.send_join(version)

    def join(self, version: int = 9) -> Struct:
        self.start_join(version)
        return self.joined()

    def send_sync(
        self, shares: Mapping["Member", bytes] | None = None, version: int = 5, **fields: Any
    ) -> None:
        request = self.names() | {
            "generation_id": self.generation,
            "protocol_type": self.fields["protocol_type"],
            "protocol_name": self.fields["protocols"][0]["name"],
            "assignments": [
                {"member_id": m.id, "assignment": a} for m, a in (shares or {}).items()
            ],
        }
        self.conn.send("SyncGroup", version, **request | fields)

    def sync(
        self, shares: Mapping["Member", bytes] | None = None, version: int = 5, **fields: Any
    ) -> Struct:
        self.send_sync(shares, version, **fields)
        return self.conn.receive()

    def heartbeat(self, version: int = 4, **fields: Any) -> int:
        request = self.names() | {"generation_id": self.generation} | fields
        return self.conn.call("Heartbeat", version, **request).error_code

    def wait_for_rebalance(self) -> None:
        wait_for(lambda: self.heartbeat() == Error.REBALANCE_IN_PROGRESS, "a rebalance")

    def leave(self, version: int = 5) -> Struct:
        members = [{"member_id": self.id, "group_instance_id": self.instance}]
        request = {"group_id": self.group, "member_id": self.id, "members": members}
        return self.conn.call("LeaveGroup", version, **request)

    def commit(self, topic: Topic, offset: int, version: int = 9, **fields: Any) -> int:
        names = {"member_id": self.id, "group_instance_id": self.instance}
        request = names | {"generation_id_or_member_epoch": self.generation} | fields
        return commit(self.conn, self.group, topic, offset, version, **request)


def protocols(*names: str, metadata: bytes | None = None) -> list[dict[str, Any]]:
    """Each protocol's metadata is its name, unless given."""
    return [{"name": n, "metadata": n.encode() if metadata is None else metadata} for n in names]


def join_all(*members: Member) -> list[Struct]:
    """Brings new members into a new group, led by the first, which then has to assign."""
    leader, *others = members
    replies = [leader.join()]
    for count, each in enumerate(others, 2):
        each.start_join()
        wait_for_state(leader.conn, leader.group, "PreparingRebalance", count)
    if others:
        replies = [leader.join(), *(each.joined() for each in others)]
    assert all(each.error_code == Error.NONE for each in replies), replies
    return replies


def stabilize(*members: Member, shares: Sequence[bytes] | None = None) -> None:
    """Makes a stable group, by default with the shares b"0", b"1" and so on."""
    name = join_all(*members)[0].protocol_name
    given = dict(zip(members, shares or [b"%d" % n for n in range(len(members))], strict=True))
    for each in members:
        reply = each.sync(given if each is members[0] else None, protocol_name=name)
        assert (reply.error_code, reply.assignment) == (Error.NONE, given[each])


class Consumer:
    """A member under the consumer protocol. `fields` go in the heartbeat with which it joins."""

    def __init__(self, conn: Connection, group: str, *topics: Topic, **fields: Any) -> None:
        self.conn = conn
        self.group = group
        self.id = fields.pop("member_id", uuid.uuid4().hex)
        self.instance = fields.pop("instance_id", None)
        self.epoch = 0
        self.assigned: set[tuple[uuid.UUID, int]] = set()
        names = [each.name for each in topics]
        self.fields = {"rebalance_timeout_ms": 30000, "subscribed_topic_names": names} | fields

    @property
    def partitions(self) -> set[int]:
        return {index for _, index in self.assigned}

    def heartbeat(self, version: int = 1, **fields: Any) -> Struct:
        """Sends only who it is and `fields`, and notes what the reply says."""
        request = {"group_id": self.group, "member_id": self.id, "member_epoch": self.epoch}
        request["instance_id"] = self.instance
        reply = self.conn.call("ConsumerGroupHeartbeat", version, **request | fields)
        if reply.error_code == Error.NONE:
            self.id, self.epoch = reply.member_id or self.id, reply.member_epoch
            if reply.assignment is not None:
                granted = reply.assignment.topic_partitions
                self.assigned = {(t.topic_id, i) for t in granted for i in t.partitions}
        return reply

    def join(self, version: int = 1, **fields: Any) -> Struct:
        return self.heartbeat(
            version, **{"member_epoch": 0, "topic_partitions": []} | self.fields | fields
        )

    def acknowledge(self, **fields: Any) -> Struct:
        """Reports that it owns what it was last assigned, and nothing else."""
        by_topic: dict[uuid.UUID, list[int]] = {}
        for topic_id, index in sorted(self.assigned):
            by_topic.setdefault(topic_id, []).append(index)
        owned = [{"topic_id": key, "partitions": value} for key, value in by_topic.items()]
        return self.heartbeat(topic_partitions=owned, **fields)

    def commit(self, topic: Topic, offset: int, version: int = 9, **fields: Any) -> int:
        request = {"member_id": self.id, "generation_id_or_member_epoch": self.epoch} | fields
        return commit(self.conn, self.group, topic, offset, version, **request)


def settle(*consumers: Consumer, partitions: int) -> None:
    """Joins and heartbeats until a stable group owns that many partitions, none of them twice."""

    def settled() -> bool:
        for each in consumers:
            reply = each.acknowledge() if each.epoch > 0 else each.join()
            assert reply.error_code == Error.NONE, reply
            owned = [held for member in consumers for held in member.assigned]
            assert len(owned) == len(set(owned)), "a partition has two owners"
        state = describe_consumers(consumers[0].conn, consumers[0].group).group_state
        return state == "Stable" and len(owned) == partitions

    wait_for(settled, f"a stable group with {partitions} partitions")


def known_topic(conn: Connection, partitions: int) -> Topic:
    """Creates a topic and waits until the coordinator knows it, which in Kafka takes a moment."""
    topic = api.create_topic(conn, partitions)
    settle(scout := Consumer(conn, unique_group(), topic), partitions=partitions)
    scout.heartbeat(member_epoch=-1)
    return topic
