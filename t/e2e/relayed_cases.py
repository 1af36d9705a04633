"""As access_cases.py, for the APIs that only the proxy takes.

A case with the name of one there replaces it, in front of Kafka.
"""

from collections.abc import Callable
from typing import Any

from access_cases import (
    CLUSTER,
    GROUP,
    NO_MEMBER,
    TOPIC,
    Case,
    Fields,
    Item,
    each_topic,
    failed,
    hidden_group,
    named,
    whole,
)
from rig import schema
from rig.api import Topic
from rig.errors import Error
from rig.expect import ANY, MAYBE_TEXT
from rig.replies import one_of
from rig.schema import ZERO_ID

NOT_SUBSCRIBED = (Error.UNKNOWN_SERVER_ERROR,)  # for a partition that its share group lacks
NO_GROUP = (Error.GROUP_ID_NOT_FOUND,)


def since(api: str, **options: Any) -> Fields:
    return {"first": schema.stable_versions(api).start} | options


def member(_: int, item: Item) -> Fields:
    return {"group_id": item.new, "member_id": "stranger"}


def share_heartbeat(version: int, item: Item) -> Fields:
    subscription = {"member_epoch": 1, "subscribed_topic_names": [item.topic.name]}
    return member(version, item) | subscription


def share_topics(*topics: Topic, **fields: Any) -> list[Fields]:
    return [{"topic_id": e.id, "partitions": [{"partition_index": 0} | fields]} for e in topics]


def share_fetch(version: int, *items: Item) -> Fields:
    topics = share_topics(*(each.topic for each in items))
    return member(version, items[-1]) | {"topics": topics, "max_records": 10, "batch_size": 10}


def share_acknowledge(version: int, item: Item) -> Fields:
    return member(version, item) | {"share_session_epoch": 1, "topics": share_topics(item.topic)}


NO_SHARES = {"acquisition_lock_timeout_ms": 0, "responses": [], "node_endpoints": []}
NO_HINT = {"leader_id": 0, "leader_epoch": 0}


def not_shared(topic: Topic, code: Error = TOPIC, acknowledged: Error = Error.NONE) -> Fields:
    acknowledgement = {
        "acknowledge_error_code": acknowledged,
        "acknowledge_error_message": MAYBE_TEXT,
    }
    nothing = {"current_leader": NO_HINT, "records": b"", "acquired_records": []}
    partition = failed(code, partition_index=0) | acknowledgement | nothing
    return {"topic_id": topic.id, "partitions": [partition]}


def share_queries(_: int, *items: Item) -> Fields:
    topics = {each: [{"topic_name": each.topic.name, "partitions": [0]}] for each in items}
    return {"groups": [{"group_id": each.new, "topics": topics[each]} for each in items]}


def no_share_offsets(topic: Topic) -> Fields:
    partition = failed(TOPIC, partition_index=0, start_offset=-1, leader_epoch=0, lag=-1)
    return {"topic_name": topic.name, "topic_id": ZERO_ID, "partitions": [partition]}


def share_offsets(**fields: Any) -> Callable[..., Fields]:
    topics = each_topic("topic_name", **fields)
    return lambda version, *items: {"group_id": items[-1].new} | topics(version, *items)


RESET = share_offsets(partitions=[{"partition_index": 0, "start_offset": 0}])


def streams_join(group: str, **subtopology: Any) -> Fields:
    tasks = dict.fromkeys(("active_tasks", "standby_tasks", "warmup_tasks"), ())
    topology = {"subtopologies": [{"subtopology_id": "0"} | subtopology]}
    who = {"group_id": group, "member_id": "stranger", "process_id": "process"}
    return who | tasks | {"rebalance_timeout_ms": 30000, "topology": topology}


def streams_heartbeat(_: int, item: Item) -> Fields:
    return streams_join(item.new, source_topics=[item.topic.name])


def not_streaming(code: Error) -> Fields:
    lists = "active_tasks standby_tasks warmup_tasks partitions_by_user_endpoint"
    numbers = "acceptable_recovery_lag_legacy task_offset_interval_ms endpoint_information_epoch"
    return (
        failed(code, **NO_MEMBER)
        | dict.fromkeys(lists.split())
        | dict.fromkeys(numbers.split(), 0)
        | {"member_id": "", "status": [], "acceptable_recovery_lag": -1}
        | {"topology_description_required": False}
    )


def hidden_streams_group(group: str, code: Error = GROUP) -> Fields:
    nothing = dict.fromkeys(("topology", "topology_description", "assignor_name"))
    return hidden_group(group, code) | nothing | {"topology_description_status": 0}


def group_ids(_: int, *items: Item) -> Fields:
    return {"group_ids": [each.new for each in items]}


def operation(request: Fields, *allowed: Error, **fields: Any) -> Case:
    """Each of these requests is at fault, so that the cluster stays as it is."""
    return whole("alter cluster", lambda _, __: request, CLUSTER, allowed=allowed, fields=fields)


OTHER_VOTER = {"cluster_id": "another", "voter_id": 99}

RELAYED_CASES: dict[str, Case] = {
    "ShareGroupHeartbeat": Case(
        ("describe topic", "read group"),
        share_heartbeat,
        lambda _, __: failed(GROUP, **NO_MEMBER),
        **since("ShareGroupHeartbeat", allowed=NO_GROUP),
    ),
    "ShareGroupHeartbeat-topic": Case(
        ("read group", "describe topic"),
        share_heartbeat,
        lambda _, __: failed(TOPIC, **NO_MEMBER),
        **since("ShareGroupHeartbeat", allowed=NO_GROUP),
    ),
    "ShareGroupDescribe": Case(
        ("describe group",),
        group_ids,
        lambda item, _: hidden_group(item.new),
        "groups",
        **since("ShareGroupDescribe", allowed=NO_GROUP),
    ),
    "ShareFetch": Case(
        ("read topic", "read group"),
        share_fetch,
        lambda _, __: failed(GROUP, **NO_SHARES),
        **since("ShareFetch", alters=True, allowed=NOT_SUBSCRIBED),
    ),
    "ShareFetch-topic": Case(
        ("read group", "read topic"),
        share_fetch,
        lambda item, _: (
            failed(Error.NONE, **NO_SHARES)
            | {"acquisition_lock_timeout_ms": ANY, "responses": [not_shared(item.topic)]}
        ),
        **since("ShareFetch", alters=True, allowed=NOT_SUBSCRIBED),
    ),
    "ShareAcknowledge": Case(
        ("read topic", "read group"),
        share_acknowledge,
        lambda _, __: failed(GROUP, **NO_SHARES),
        **since("ShareAcknowledge", alters=True, allowed=(Error.SHARE_SESSION_NOT_FOUND,)),
    ),
    "DescribeShareGroupOffsets": Case(
        ("describe topic", "describe group"),
        share_queries,
        lambda item, _: failed(GROUP, group_id=item.new, topics=[]),
        "groups",
    ),
    "DescribeShareGroupOffsets-topic": Case(
        ("describe group", "describe topic"),
        share_queries,
        lambda item, _: failed(
            Error.NONE, group_id=item.new, topics=[no_share_offsets(item.topic)]
        ),
        "groups",
    ),
    "AlterShareGroupOffsets": Case(
        ("read topic", "read group"), RESET, lambda _, __: failed(GROUP, responses=[]), alters=True
    ),
    "AlterShareGroupOffsets-topic": Case(
        ("read group", "read topic"),
        # Kafka makes the group even if every topic is denied, so it is not the item's.
        lambda version, *items: RESET(version, *items) | {"group_id": f"{items[-1].new}-reset"},
        lambda item, _: {
            "topic_name": item.topic.name,
            "topic_id": one_of(ZERO_ID, item.topic.id),
            "partitions": [failed(TOPIC, partition_index=0)],
        },
        "responses",
        failed(Error.NONE),
        alters=True,
    ),
    "DeleteShareGroupOffsets": Case(
        ("read topic", "delete group"),
        share_offsets(),
        lambda _, __: failed(GROUP, responses=[]),
        allowed=NO_GROUP,
    ),
    "StreamsGroupHeartbeat": Case(
        ("describe topic", "read group"),
        streams_heartbeat,
        lambda _, __: not_streaming(GROUP),
        alters=True,
    ),
    "StreamsGroupHeartbeat-topic": Case(
        ("read group", "describe topic"),
        streams_heartbeat,
        lambda _, __: not_streaming(TOPIC),
        alters=True,
    ),
    "StreamsGroupDescribe": Case(
        ("describe group",),
        group_ids,
        lambda item, _: hidden_streams_group(item.new),
        "groups",
        allowed=NO_GROUP,
    ),
    "StreamsGroupTopologyDescriptionUpdate": whole(
        "read group", member, GROUP, allowed=(Error.UNSUPPORTED_VERSION,)
    ),
    "AlterReplicaLogDirs": Case(
        ("alter cluster",),
        lambda *given: {"dirs": [{"path": "/nowhere"} | each_topic(partitions=[0])(*given)]},
        lambda item, _: {
            "results": [
                {"topic_name": item.topic.name, "partitions": [failed(CLUSTER, partition_index=0)]}
            ]
        },
        **since("AlterReplicaLogDirs", allowed=(Error.LOG_DIR_NOT_FOUND,)),
    ),
    "AlterPartitionReassignments": Case(
        ("alter cluster",),
        each_topic(partitions=[{"partition_index": 0, "replicas": [1]}]),
        lambda item, _: failed(
            CLUSTER,
            allow_replication_factor_change=True,
            responses=[named(item, partitions=[failed(CLUSTER, partition_index=0)])],
        ),
    ),
    "UpdateFeatures": operation(
        {"feature_updates": [{"feature": "none", "max_version_level": 1}]},
        Error.INVALID_UPDATE_VERSION,
        results=[],
    ),
    "UnregisterBroker": operation({"broker_id": 99}, Error.BROKER_ID_NOT_REGISTERED),
    "UnregisterController": operation({"controller_id": 99}, Error.CONTROLLER_ID_NOT_REGISTERED),
    "AddRaftVoter": operation(OTHER_VOTER, Error.INCONSISTENT_CLUSTER_ID),
    "RemoveRaftVoter": operation(OTHER_VOTER, Error.INCONSISTENT_CLUSTER_ID),
}

RELAYED_OPEN_TO_ALL = {"GetTelemetrySubscriptions", "PushTelemetry"}
