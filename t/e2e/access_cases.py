"""For each API: the rights that it needs, a request, and Kafka's refusal of that request."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rig import access, api, groups, records
from rig.api import Topic
from rig.errors import Error
from rig.expect import ANY, MAYBE_TEXT
from rig.replies import NO_OPERATIONS, not_fetched, not_listed, not_produced
from rig.sasl import SCRAM_256, User
from rig.schema import ZERO_ID

Fields = dict[str, Any]

TOPIC = Error.TOPIC_AUTHORIZATION_FAILED
GROUP = Error.GROUP_AUTHORIZATION_FAILED
CLUSTER = Error.CLUSTER_AUTHORIZATION_FAILED
TRANSACTION = Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
NO_SUCH_PRODUCER = (Error.INVALID_PRODUCER_ID_MAPPING,)


@dataclass(frozen=True)
class Item:
    """A topic with a record, a group with an offset in it, and a name that nothing has yet."""

    topic: Topic
    group: str
    new: str


@dataclass(frozen=True)
class Case:
    """Rights are like "read topic". `needs` ends with the one that `refusal` is about.

    With a `listed` array, `request` takes any number of items and `refusal` is one entry of that
    array. Otherwise it takes one, and `refusal` is the reply. Both are also given the version.
    """

    needs: tuple[str, ...]
    request: Callable[..., Fields]
    refusal: Callable[[Item, int], Fields]
    listed: str | None = None
    rest: Fields = field(default_factory=dict)  # of a reply with a `listed` array
    instead: tuple[str, ...] = ()  # each would do in the place of the last of `needs`
    allowed: tuple[Error, ...] = ()  # errors that the request gets even so
    alters: bool = False
    first: int = 0
    last: int | None = None


def failed(code: Error, **fields: Any) -> Fields:
    return {"error_code": code, "error_message": MAYBE_TEXT} | fields


def whole(right: str, request: Callable[..., Fields], code: Error, **options: Any) -> Case:
    fields = options.pop("fields", {})
    return Case((right,), request, lambda _, __: failed(code, **fields), **options)


def named(item: Item, **fields: Any) -> Fields:
    return {"name": item.topic.name, "topic_id": item.topic.id} | fields


def each_topic(name: str = "name", **fields: Any) -> Callable[..., Fields]:
    return lambda _, *items: {"topics": [{name: each.topic.name} | fields for each in items]}


def produce(_: int, *items: Item) -> Fields:
    data = [{"index": 0, "records": records.batch([b"x"])}]
    topics = [named(each, partition_data=data) for each in items]
    return {"acks": -1, "timeout_ms": 30000, "topic_data": topics}


def metadata(_: int, *items: Item) -> Fields:
    return {"topics": [{"name": each.topic.name} for each in items]}


def hidden_topic(name: str | None, **fields: Any) -> Fields:
    unknown = {"topic_id": ZERO_ID, "is_internal": False, "partitions": []}
    return failed(TOPIC, name=name, topic_authorized_operations=NO_OPERATIONS) | unknown | fields


def not_created(name: str, code: Error = TOPIC) -> Fields:
    unknown = {"topic_id": ZERO_ID, "num_partitions": -1, "replication_factor": -1, "configs": []}
    return failed(code, name=name, topic_config_error_code=0) | unknown


def delete_topics(_: int, *items: Item) -> Fields:
    names = [each.topic.name for each in items]
    return {"topic_names": names, "topics": [{"name": n} for n in names], "timeout_ms": 30000}


def configs(kind: int, name: Callable[[Item], str], **fields: Any) -> Callable[..., Fields]:
    return lambda _, *items: {
        "resources": [{"resource_type": kind, "resource_name": name(i)} | fields for i in items]
    }


def config_cases(kind: int, resource: str, name: Callable[[Item], str], **options: Any) -> Fields:
    code = {"topic": TOPIC, "group": GROUP, "cluster": CLUSTER}[resource]
    edits = [{"name": "retention.ms", "value": "12345678"}] if resource == "topic" else []

    def refusal(item: Item, _: int) -> Fields:
        return failed(code, resource_type=kind, resource_name=name(item), configs=[])

    read = configs(kind, name, configuration_keys=None)
    write = configs(kind, name, configs=edits)
    alter = Case((f"alter_configs {resource}",), write, refusal, "responses", **options)
    return {
        f"DescribeConfigs-{kind}": Case(
            (f"describe_configs {resource}",), read, refusal, "results", **options
        ),
        f"AlterConfigs-{kind}": alter,
        f"IncrementalAlterConfigs-{kind}": alter,
    }


def no_coordinator(code: Error, **fields: Any) -> Fields:
    return failed(code, node_id=-1, host="", port=-1, **fields)


def coordinator_cases(key_type: int, resource: str, code: Error, **options: Any) -> Fields:
    return {
        f"FindCoordinator-{resource}": Case(
            (f"describe {resource}",),
            lambda _, item: {"key": item.group, "key_type": key_type},
            lambda _, __: no_coordinator(code),
            first=key_type,
            last=3,
            **options,
        ),
        f"FindCoordinator-{resource}s": Case(
            (f"describe {resource}",),
            lambda _, *items: {"coordinator_keys": [i.group for i in items], "key_type": key_type},
            lambda item, _: no_coordinator(code, key=item.group),
            "coordinators",
            first=4,
            **options,
        ),
    }


def stranger(_: int, item: Item) -> Fields:
    return {"group_id": item.group, "member_id": "stranger"}


def join(version: int, item: Item) -> Fields:
    protocols = {"protocol_type": "consumer", "protocols": groups.protocols("range")}
    return stranger(version, item) | protocols | {"session_timeout_ms": 30000}


def consumer_heartbeat(_: int, item: Item) -> Fields:
    member = {"group_id": item.new, "member_id": "stranger", "member_epoch": 1}
    return member | {"subscribed_topic_names": [item.topic.name]}


NO_MEMBER = {"member_id": None, "member_epoch": 0, "heartbeat_interval_ms": 0, "assignment": None}


def hidden_group(group: str, code: Error = GROUP) -> Fields:
    texts = dict.fromkeys(("group_state", "protocol_type", "protocol_data", "assignor_name"), "")
    numbers = {"group_epoch": 0, "assignment_epoch": 0, "authorized_operations": NO_OPERATIONS}
    return failed(code, group_id=group, members=[]) | texts | numbers


def offset_commit(_: int, *items: Item) -> Fields:
    topics = [groups.commit_topic(each.topic, {0: 7}) for each in items]
    return {"group_id": items[-1].group, "topics": topics}


def offset_delete(_: int, *items: Item) -> Fields:
    topics = [{"name": each.topic.name, "partitions": [{"partition_index": 0}]} for each in items]
    return {"group_id": items[-1].group, "topics": topics}


def not_committed(code: Error) -> Callable[[Item, int], Fields]:
    return lambda item, _: named(item, partitions=[{"partition_index": 0, "error_code": code}])


def offset_query(*items: Item) -> Fields:
    topics = [{"name": each.topic.name, "partition_indexes": [0]} for each in items]
    return {"group_id": items[-1].group, "topics": topics}


def group_queries(_: int, *items: Item) -> Fields:
    topics = {each: [named(each, partition_indexes=[0])] for each in items}
    return {"groups": [{"group_id": each.group, "topics": topics[each]} for each in items]}


def no_offsets(item: Item, code: Error) -> Fields:
    nothing = {"committed_offset": -1, "committed_leader_epoch": -1, "metadata": ""}
    return named(item, partitions=[{"partition_index": 0, "error_code": code} | nothing])


def transaction(_: int, item: Item) -> Fields:
    return {"transactional_id": item.new, "producer_id": 1}


def add_partitions(_: int, item: Item) -> Fields:
    topics = [{"name": item.topic.name, "partitions": [0]}]
    return {"v3_and_below_transactional_id": item.new, "v3_and_below_topics": topics}


def not_added(code: Error) -> Callable[[Item, int], Fields]:
    results = [{"partition_index": 0, "partition_error_code": code}]
    return lambda item, _: {
        "results_by_topic_v3_and_below": [named(item, results_by_partition=results)]
    }


def add_offsets(version: int, item: Item) -> Fields:
    return transaction(version, item) | {"group_id": item.group}


def txn_commit(version: int, *items: Item) -> Fields:
    return transaction(version, items[-1]) | offset_commit(version, *items)


def txn_commit_case(needs: tuple[str, ...], code: Error) -> Case:
    """The producer is unknown, which Kafka reports with either of two errors."""
    allowed = (*NO_SUCH_PRODUCER, Error.INVALID_TXN_STATE)
    if code == TOPIC:
        return Case(needs, txn_commit, not_committed(code), "topics", allowed=allowed)
    return Case(
        needs, txn_commit, lambda *given: {"topics": [not_committed(code)(*given)]}, allowed=allowed
    )


def hidden_transaction(name: str) -> Fields:
    numbers = "transaction_timeout_ms transaction_start_time_ms producer_id producer_epoch"
    nothing = dict.fromkeys(numbers.split(), 0) | {"transaction_state": "", "topics": []}
    return failed(TRANSACTION, transactional_id=name) | nothing


def write_markers(_: int, item: Item) -> Fields:
    topics = [{"name": item.topic.name, "partition_indexes": [0]}]
    return {"markers": [{"producer_id": 1, "topics": topics}]}


def new_acl(item: Item) -> access.Acl:
    return access.allow(f"User:{item.new}", "read", "topic", item.new)


def old_acl(item: Item) -> access.Acl:
    return access.allow(f"User:{item.new}", "write", "topic", item.new)


def quota_entity(item: Item) -> list[Fields]:
    return access.quota_entity({"user": item.new})


def alter_quotas(_: int, item: Item) -> Fields:
    ops = [{"key": "producer_byte_rate", "value": 1000}]
    return {"entries": [{"entity": quota_entity(item), "ops": ops}]}


def alter_credentials(_: int, item: Item) -> Fields:
    return {"upsertions": [access.upsertion(User(item.new, "secret", SCRAM_256))]}


NO_PRODUCER = {"producer_id": -1, "producer_epoch": -1}
UNMOVED = {"partition_index": 0, "replicas": [], "adding_replicas": [], "removing_replicas": []}
CLUSTER_FIELDS = dict.fromkeys(("brokers", "cluster_id", "controller_id"), ANY)
QUORUM = {"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}

# A name is the API's, and after a dash whatever tells its cases apart.
CASES: dict[str, Case] = {
    "Produce": Case(
        ("write topic",),
        produce,
        lambda item, _: named(item, partition_responses=[not_produced(TOPIC)]),
        "responses",
        {"node_endpoints": []},
        alters=True,
        first=3,
    ),
    "Fetch": Case(
        ("read topic",),
        lambda _, *items: {"topics": [api.fetch_topic(each.topic, {0: 0}) for each in items]},
        lambda item, _: named(item, topic=item.topic.name, partitions=[not_fetched(TOPIC)]),
        "responses",
        {"error_code": 0, "session_id": 0, "node_endpoints": []},
        first=4,
    ),
    "ListOffsets": Case(
        ("describe topic",),
        lambda version, *items: (
            {"replica_id": -1} | each_topic(partitions=[{"timestamp": api.LATEST}])(version, *items)
        ),
        lambda item, _: named(item, partitions=[not_listed(TOPIC)]),
        "topics",
    ),
    "OffsetForLeaderEpoch": Case(
        ("describe topic",),
        each_topic("topic", partitions=[{"partition": 0, "leader_epoch": 0}]),
        lambda item, _: {
            "topic": item.topic.name,
            "partitions": [failed(TOPIC, partition=0, leader_epoch=-1, end_offset=-1)],
        },
        "topics",
        instead=("cluster_action cluster",),
    ),
    "DeleteRecords": Case(
        ("delete topic",),
        lambda version, *items: (
            {"timeout_ms": 30000}
            | each_topic(partitions=[{"partition_index": 0, "offset": 1}])(version, *items)
        ),
        lambda item, _: named(
            item, partitions=[failed(TOPIC, partition_index=0, low_watermark=-1)]
        ),
        "topics",
        alters=True,
    ),
    "DescribeProducers": Case(
        ("read topic",),
        each_topic(partition_indexes=[0]),
        lambda item, _: named(
            item, partitions=[failed(TOPIC, partition_index=0, active_producers=[])]
        ),
        "topics",
    ),
    "InitProducerId": whole(
        "idempotent_write cluster",
        lambda _, __: {"transactional_id": None},
        CLUSTER,
        fields=NO_PRODUCER,
        instead=("write topic",),
    ),
    "InitProducerId-transactional": whole(
        "write transactional_id",
        lambda _, item: {"transactional_id": item.new, "producer_id": 1},
        TRANSACTION,
        fields=NO_PRODUCER,
        allowed=(Error.INVALID_REQUEST,),
        first=3,
    ),
    "AddPartitionsToTxn": Case(
        ("write topic", "write transactional_id"),
        add_partitions,
        not_added(TRANSACTION),
        allowed=NO_SUCH_PRODUCER,
        last=3,
    ),
    "AddPartitionsToTxn-topic": Case(
        ("write transactional_id", "write topic"),
        add_partitions,
        not_added(TOPIC),
        allowed=NO_SUCH_PRODUCER,
        last=3,
    ),
    "AddOffsetsToTxn": Case(
        ("read group", "write transactional_id"),
        add_offsets,
        lambda _, __: failed(TRANSACTION),
        allowed=NO_SUCH_PRODUCER,
    ),
    "AddOffsetsToTxn-group": Case(
        ("write transactional_id", "read group"),
        add_offsets,
        lambda _, __: failed(GROUP),
        allowed=NO_SUCH_PRODUCER,
    ),
    "EndTxn": whole(
        "write transactional_id",
        transaction,
        TRANSACTION,
        fields=NO_PRODUCER,
        allowed=NO_SUCH_PRODUCER,
    ),
    "TxnOffsetCommit": txn_commit_case(
        ("read topic", "read group", "write transactional_id"), TRANSACTION
    ),
    "TxnOffsetCommit-group": txn_commit_case(
        ("read topic", "write transactional_id", "read group"), GROUP
    ),
    "TxnOffsetCommit-topic": txn_commit_case(
        ("write transactional_id", "read group", "read topic"), TOPIC
    ),
    "DescribeTransactions": Case(
        ("describe transactional_id",),
        lambda _, *items: {"transactional_ids": [each.new for each in items]},
        lambda item, _: hidden_transaction(item.new),
        "transaction_states",
        allowed=(Error.TRANSACTIONAL_ID_NOT_FOUND,),
    ),
    "WriteTxnMarkers": Case(
        ("alter cluster",),
        write_markers,
        lambda *given: {
            "markers": [{"producer_id": 1, "topics": [not_committed(CLUSTER)(*given)]}]
        },
        instead=("cluster_action cluster",),
        alters=True,
    ),
    "Metadata": Case(
        ("describe topic",),
        metadata,
        lambda item, _: hidden_topic(item.topic.name),
        "topics",
        CLUSTER_FIELDS | {"error_code": 0, "cluster_authorized_operations": NO_OPERATIONS},
    ),
    "Metadata-id": Case(
        ("describe topic",),
        lambda _, *items: {"topics": [{"name": None, "topic_id": i.topic.id} for i in items]},
        lambda item, _: hidden_topic(None, topic_id=item.topic.id),
        "topics",
        CLUSTER_FIELDS | {"error_code": 0},
        first=12,
    ),
    "DescribeTopicPartitions": Case(
        ("describe topic",),
        metadata,
        lambda item, _: hidden_topic(item.topic.name),
        "topics",
        {"next_cursor": None},
    ),
    "CreateTopics": Case(
        ("create topic",),
        lambda _, *items: {"topics": [api.creatable(each.new) for each in items]},
        lambda item, _: not_created(item.new),
        "topics",
        instead=("create cluster",),
        alters=True,
    ),
    "CreatePartitions": Case(
        ("alter topic",),
        lambda version, *items: (
            {"timeout_ms": 30000} | each_topic(count=2, assignments=None)(version, *items)
        ),
        lambda item, _: failed(TOPIC, name=item.topic.name),
        "results",
        alters=True,
    ),
    "DeleteTopics": Case(
        ("delete topic",),
        delete_topics,
        lambda item, _: failed(TOPIC, name=item.topic.name, topic_id=ZERO_ID),
        "responses",
        instead=("delete cluster",),
        alters=True,
    ),
    **config_cases(2, "topic", lambda item: item.topic.name),
    **config_cases(4, "cluster", lambda _: "", allowed=(Error.INVALID_CONFIG,)),
    **config_cases(16, "cluster", lambda item: item.new, allowed=(Error.INVALID_REQUEST,)),
    **config_cases(32, "group", lambda item: item.group, allowed=(Error.INVALID_REQUEST,), first=1),
    **{
        name: case
        for name, case in config_cases(
            8, "cluster", lambda _: "1", allowed=(Error.INVALID_REQUEST,)
        ).items()
        if not name.startswith("AlterConfigs")
    },
    "ListConfigResources": whole(
        "describe_configs cluster", lambda _, __: {}, CLUSTER, fields={"config_resources": []}
    ),
    **coordinator_cases(0, "group", GROUP),
    **coordinator_cases(
        1,
        "transactional_id",
        TRANSACTION,
        allowed=(Error.COORDINATOR_NOT_AVAILABLE,),
    ),
    "JoinGroup": Case(
        ("read group",),
        join,
        lambda _, version: failed(
            GROUP,
            generation_id=-1,
            protocol_type=None,
            protocol_name=None if version >= 7 else "",
            leader="",
            skip_assignment=False,
            member_id="",
            members=[],
        ),
        allowed=(Error.UNKNOWN_MEMBER_ID,),
    ),
    "SyncGroup": whole(
        "read group",
        lambda *given: stranger(*given) | {"protocol_type": "consumer", "protocol_name": "range"},
        GROUP,
        fields={"protocol_type": None, "protocol_name": None, "assignment": b""},
        allowed=(Error.UNKNOWN_MEMBER_ID,),
    ),
    "Heartbeat": whole("read group", stranger, GROUP, allowed=(Error.UNKNOWN_MEMBER_ID,)),
    "LeaveGroup": whole(
        "read group", stranger, GROUP, fields={"members": []}, allowed=(Error.UNKNOWN_MEMBER_ID,)
    ),
    "ConsumerGroupHeartbeat": Case(
        ("describe topic", "read group"),
        consumer_heartbeat,
        lambda _, __: failed(GROUP, **NO_MEMBER),
        allowed=(Error.GROUP_ID_NOT_FOUND,),
    ),
    "ConsumerGroupHeartbeat-topic": Case(
        ("read group", "describe topic"),
        consumer_heartbeat,
        lambda _, __: failed(TOPIC, **NO_MEMBER),
        allowed=(Error.GROUP_ID_NOT_FOUND,),
    ),
    "DescribeGroups": Case(
        ("describe group",),
        lambda _, *items: {"groups": [each.group for each in items]},
        lambda item, _: hidden_group(item.group),
        "groups",
    ),
    "ConsumerGroupDescribe": Case(
        ("describe group",),
        lambda _, *items: {"group_ids": [each.group for each in items]},
        lambda item, _: hidden_group(item.group),
        "groups",
        allowed=(Error.GROUP_ID_NOT_FOUND,),
    ),
    "DeleteGroups": Case(
        ("delete group",),
        lambda _, *items: {"groups_names": [each.group for each in items]},
        lambda item, _: failed(GROUP, group_id=item.group),
        "results",
        alters=True,
    ),
    "OffsetCommit": Case(
        ("read topic", "read group"),
        offset_commit,
        lambda item, version: {"topics": [not_committed(GROUP)(item, version)]},
        alters=True,
        first=1,
    ),
    "OffsetCommit-topic": Case(
        ("read group", "read topic"),
        offset_commit,
        not_committed(TOPIC),
        "topics",
        alters=True,
        first=1,
    ),
    "OffsetDelete": Case(
        ("read topic", "delete group"),
        offset_delete,
        lambda _, __: failed(GROUP, topics=[]),
        alters=True,
    ),
    "OffsetDelete-topic": Case(
        ("delete group", "read topic"),
        offset_delete,
        not_committed(TOPIC),
        "topics",
        {"error_code": 0},
        alters=True,
    ),
    "OffsetFetch": Case(
        ("describe topic", "describe group"),
        lambda _, item: offset_query(item),
        lambda item, version: failed(GROUP, topics=[no_offsets(item, GROUP)] * (version < 2)),
        first=1,
        last=7,
    ),
    "OffsetFetch-topic": Case(
        ("describe group", "describe topic"),
        lambda _, *items: offset_query(*items),
        lambda item, _: no_offsets(item, TOPIC),
        "topics",
        {"error_code": 0},
        first=1,
        last=7,
    ),
    "OffsetFetch-groups": Case(
        ("describe topic", "describe group"),
        group_queries,
        lambda item, _: failed(GROUP, group_id=item.group, topics=[]),
        "groups",
        first=8,
    ),
    "OffsetFetch-topics": Case(
        ("describe group", "describe topic"),
        group_queries,
        lambda item, _: failed(Error.NONE, group_id=item.group, topics=[no_offsets(item, TOPIC)]),
        "groups",
        first=8,
    ),
    "DescribeLogDirs": whole(
        "describe cluster", each_topic("topic"), CLUSTER, fields={"results": []}
    ),
    "DescribeQuorum": whole(
        "describe cluster",
        lambda _, __: {"topics": [QUORUM]},
        CLUSTER,
        fields={"topics": [], "nodes": []},
    ),
    "ListPartitionReassignments": Case(
        ("describe cluster",),
        each_topic(partition_indexes=[0]),
        lambda item, _: failed(CLUSTER, topics=[named(item, partitions=[UNMOVED])]),
    ),
    "AlterPartitionReassignments": Case(
        ("alter cluster",),
        each_topic(partitions=[{"partition_index": 0, "replicas": None}]),
        lambda item, _: failed(
            CLUSTER,
            allow_replication_factor_change=True,
            responses=[named(item, partitions=[failed(CLUSTER, partition_index=0)])],
        ),
        allowed=(Error.NO_REASSIGNMENT_IN_PROGRESS,),
    ),
    "ElectLeaders": Case(
        ("alter cluster",),
        lambda _, item: {"topic_partitions": [{"topic": item.topic.name, "partitions": [0]}]},
        lambda item, _: failed(
            CLUSTER,
            replica_election_results=[
                {"topic": item.topic.name, "partition_result": [failed(CLUSTER, partition_id=0)]}
            ],
        ),
        allowed=(Error.ELECTION_NOT_NEEDED,),
    ),
    "UnregisterBroker": whole(
        "alter cluster",
        lambda _, __: {"broker_id": 77},
        CLUSTER,
        allowed=(Error.BROKER_ID_NOT_REGISTERED,),
    ),
    "DescribeAcls": whole(
        "describe cluster",
        lambda _, item: access.acl_filter(old_acl(item)),
        CLUSTER,
        fields={"resources": []},
    ),
    "CreateAcls": Case(
        ("alter cluster",),
        lambda _, item: {"creations": [new_acl(item)] * 2},
        lambda _, __: {"results": [failed(CLUSTER)] * 2},
        alters=True,
    ),
    "DeleteAcls": Case(
        ("alter cluster",),
        lambda _, item: {"filters": [access.acl_filter(old_acl(item))] * 2},
        lambda _, __: {"filter_results": [failed(CLUSTER, matching_acls=[])] * 2},
        alters=True,
    ),
    "DescribeClientQuotas": whole(
        "describe_configs cluster", lambda _, __: {}, CLUSTER, fields={"entries": None}
    ),
    "AlterClientQuotas": Case(
        ("alter_configs cluster",),
        alter_quotas,
        lambda item, _: {"entries": [failed(CLUSTER, entity=quota_entity(item))]},
        alters=True,
    ),
    "DescribeUserScramCredentials": whole(
        "describe cluster",
        lambda _, item: {"users": [{"name": item.new}]},
        CLUSTER,
        fields={"results": [failed(CLUSTER, user="", credential_infos=[])]},
        allowed=(Error.RESOURCE_NOT_FOUND,),
    ),
    "AlterUserScramCredentials": Case(
        ("alter cluster",),
        alter_credentials,
        lambda item, _: {"results": [failed(CLUSTER, user=item.new)]},
        alters=True,
    ),
}

# These are never refused. What they show of others' resources has tests of its own.
OPEN_TO_ALL = {
    "ApiVersions",
    "SaslHandshake",
    "SaslAuthenticate",
    "DescribeCluster",
    "ListGroups",
    "ListTransactions",
}
