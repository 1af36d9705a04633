"""CreateTopics."""

import pytest

from rig import api
from rig.api import Topic, creatable, unique_name
from rig.cases import versions
from rig.errors import Error
from rig.expect import ANY, TEXT, Where, expect
from rig.records import batch
from rig.schema import ZERO_ID

TOPIC_SOURCE, DEFAULT_SOURCE = 1, 5
NEVER = str(2**63 - 1)

DEFAULTS = {
    "cleanup.policy": "delete",
    "compression.gzip.level": "-1",
    "compression.lz4.level": "9",
    "compression.type": "producer",
    "compression.zstd.level": "3",
    "delete.retention.ms": "86400000",
    "errors.deadletterqueue.group.enable": "false",
    "file.delete.delay.ms": "60000",
    "flush.messages": NEVER,
    "flush.ms": NEVER,
    "follower.replication.throttled.replicas": "",
    "index.interval.bytes": "4096",
    "leader.replication.throttled.replicas": "",
    "local.retention.bytes": "-2",
    "local.retention.ms": "-2",
    "max.compaction.lag.ms": NEVER,
    "max.decompressed.message.bytes": "2147483639",
    "max.message.bytes": "1048588",
    "message.timestamp.after.max.ms": "3600000",
    "message.timestamp.before.max.ms": NEVER,
    "message.timestamp.type": "CreateTime",
    "min.cleanable.dirty.ratio": "0.5",
    "min.compaction.lag.ms": "0",
    "min.insync.replicas": "1",
    "preallocate": "false",
    "remote.copy.lag.bytes": "-1",
    "remote.copy.lag.ms": "0",
    "remote.log.copy.disable": "false",
    "remote.log.delete.on.disable": "false",
    "remote.storage.enable": "false",
    "retention.bytes": "-1",
    "retention.ms": "604800000",
    "segment.bytes": "1073741824",
    "segment.index.bytes": "10485760",
    "segment.jitter.ms": "0",
    "segment.ms": "604800000",
    "unclean.leader.election.enable": "false",
}


def create(conn, entry, version=7, **fields):
    reply = conn.call("CreateTopics", version, topics=[entry], **fields)
    expect(reply, throttle_time_ms=0, topics=[ANY])
    return reply.topics[0]


ONE_TOO_MANY = "one too many"


def created(name, partitions=1, **fields):
    return {
        "name": name,
        "topic_id": Where("not zero", lambda value: value != ZERO_ID),
        "error_code": Error.NONE,
        "error_message": None,
        "topic_config_error_code": Error.NONE,
        "num_partitions": partitions,
        "replication_factor": 1,
        "configs": ANY,
    } | fields


def refused(name, error):
    failure = {"error_code": error, "error_message": TEXT, "topic_id": ZERO_ID, "configs": []}
    return created(name, -1, replication_factor=-1, **failure)


def expect_refusal(conn, entry, error):
    for validate_only in True, False:
        expect(create(conn, entry, validate_only=validate_only), **refused(entry["name"], error))
    assert api.describe(conn, Topic(entry["name"])).error_code != Error.NONE


def assigned(*replicas, indexes=None, **fields):
    pairs = zip(indexes or range(len(replicas)), replicas, strict=True)
    assignments = [{"partition_index": index, "broker_ids": ids} for index, ids in pairs]
    unset = {"num_partitions": -1, "replication_factor": -1}
    return creatable(unique_name(), assignments=assignments) | unset | fields


@versions("CreateTopics")
def test_topic_is_created_once(conn, version):
    topic = Topic(unique_name())
    result = create(conn, creatable(topic.name, 3), version)
    expect(result, **created(topic.name, 3))

    api.wait_until_served(conn, topic, 3)
    entry = api.describe(conn, topic)
    assert len(entry.partitions) == 3
    assert result.get("topic_id", entry.topic_id) == entry.topic_id

    again = create(conn, creatable(topic.name, 5), version)
    expect(again, **refused(topic.name, Error.TOPIC_ALREADY_EXISTS))
    assert api.describe(conn, topic) == entry


@versions("CreateTopics")
def test_minus_1_takes_the_brokers_defaults(broker, conn, version):
    name = unique_name()
    made = create(conn, creatable(name, -1, replication_factor=-1), version)
    expect(made, **created(name, replication_factor=len(broker.replicas)))


@versions("CreateTopics", first=1)
def test_validate_only_creates_nothing(conn, version):
    entry = creatable(unique_name(), 2)
    for validate_only in True, True, False:
        result = create(conn, entry, version, validate_only=validate_only)
        expect(result, **created(entry["name"], 2))


@versions("CreateTopics", first=5)
@pytest.mark.parametrize("validate_only", [False, True])
def test_every_setting_is_listed_with_its_source(conn, version, validate_only):
    """A setting counts as the topic's own even when it is set to the default."""
    own = {"cleanup.policy": "delete", "retention.ms": "1000"}
    result = create(conn, creatable(unique_name(), 1, own), version, validate_only=validate_only)

    sources = dict.fromkeys(DEFAULTS, DEFAULT_SOURCE) | dict.fromkeys(own, TOPIC_SOURCE)
    flags = {"read_only": False, "is_sensitive": False}
    configs = [
        {"name": name, "value": value, "config_source": sources[name]} | flags
        for name, value in (DEFAULTS | own).items()
    ]

    # Kafka's controller writes this one into the cluster's settings when it first starts.
    configs[list(DEFAULTS).index("min.insync.replicas")]["config_source"] = ANY
    expect(result, **created(result.name, configs=configs))


@pytest.mark.parametrize(
    "configs",
    [
        DEFAULTS,
        {"retention.ms": " +05 "},
        {"preallocate": "FALSE"},
        {"cleanup.policy": "compact , delete"},
        {"cleanup.policy": ""},
        {"min.cleanable.dirty.ratio": ".25"},
        {"segment.bytes": "1048576", "segment.index.bytes": "4"},
    ],
    ids=lambda configs: str(configs)[:50],
)
def test_valid_settings_are_echoed_as_written(conn, configs):
    result = create(conn, creatable(unique_name(), 1, configs))
    assert {c.name: c.value for c in result.configs if c.config_source == TOPIC_SOURCE} == configs


@pytest.mark.parametrize(
    "configs",
    [
        {"no.such.setting": 1},
        {"log.retention.ms": 1},
        {"message.format.version": "3.0"},
        {"retention.ms": None},
        {"retention.ms": ""},
        {"retention.ms": "1h"},
        {"retention.ms": -2},
        {"retention.ms": 2**63},
        {"max.message.bytes": 2**31},
        {"segment.bytes": 1048575},
        {"segment.index.bytes": 3},
        {"segment.ms": 0},
        {"flush.messages": 0},
        {"min.insync.replicas": 0},
        {"min.cleanable.dirty.ratio": 1.5},
        {"preallocate": "yes"},
        {"cleanup.policy": "delete,shred"},
        {"compression.type": "GZIP"},
        {"compression.type": "none"},
        {"compression.gzip.level": 0},
        {"message.timestamp.type": "createtime"},
        {"min.compaction.lag.ms": 10, "max.compaction.lag.ms": 5},
        {"remote.storage.enable": "true"},
    ],
    ids=str,
)
def test_invalid_settings_are_refused(conn, configs):
    expect_refusal(conn, creatable(unique_name(), 1, configs), Error.INVALID_CONFIG)


@pytest.mark.parametrize("name", ["", ".", "..", "a b", "../a", "é", "a\0b", "x" * 250], ids=repr)
def test_illegal_name_is_refused(conn, name):
    expect_refusal(conn, creatable(name), Error.INVALID_TOPIC_EXCEPTION)


@pytest.mark.parametrize("pattern", ["{:x<249}", "..{}", "-{}-0", "__{}", "A.b_{}"])
def test_unusual_names_work(conn, pattern):
    topic = api.create_topic(conn, name=pattern.format(unique_name()))
    assert api.append(conn, topic, batch([b"a"])) == 0
    api.delete_topic(conn, topic)


def test_names_differ_by_case_but_not_by_dot_against_underscore(conn):
    stem = unique_name()
    api.create_topic(conn, name=f"{stem}.a")
    api.create_topic(conn, name=f"{stem}.A")
    expect_refusal(conn, creatable(f"{stem}_a"), Error.INVALID_TOPIC_EXCEPTION)


def test_name_of_the_metadata_log_is_reserved(conn):
    expect_refusal(conn, creatable("__cluster_metadata"), Error.INVALID_REQUEST)


@pytest.mark.parametrize(
    ("partitions", "replicas", "error"),
    [
        (0, 1, Error.INVALID_PARTITIONS),
        (-2, 1, Error.INVALID_PARTITIONS),
        (1, 0, Error.INVALID_REPLICATION_FACTOR),
        (1, -2, Error.INVALID_REPLICATION_FACTOR),
        (1, ONE_TOO_MANY, Error.INVALID_REPLICATION_FACTOR),
        (10_001, 1, Error.POLICY_VIOLATION),
        (2**31 - 1, 1, Error.POLICY_VIOLATION),
    ],
)
def test_impossible_counts_are_refused(broker, conn, partitions, replicas, error):
    replicas = len(broker.nodes) + 1 if replicas is ONE_TOO_MANY else replicas
    expect_refusal(conn, creatable(unique_name(), partitions, replication_factor=replicas), error)


def test_partition_limit_covers_the_whole_request(conn):
    topics = [creatable(unique_name(), count) for count in (5000, 5000, 1)]
    reply = conn.call("CreateTopics", 7, topics=topics, validate_only=True)
    assert [each.error_code for each in reply.topics] == [Error.POLICY_VIOLATION] * 3


def test_first_fault_in_kafkas_order_is_the_one_reported(conn, topic):
    def error(name, configs, replicas):
        return create(conn, creatable(name, 0, configs, replication_factor=replicas)).error_code

    assert error("a b", {"x": 1}, 0) == Error.INVALID_TOPIC_EXCEPTION
    assert error(topic.name, {"x": 1}, 0) == Error.TOPIC_ALREADY_EXISTS
    assert error(unique_name(), {"x": 1}, 0) == Error.INVALID_CONFIG
    assert error(unique_name(), {}, 0) == Error.INVALID_REPLICATION_FACTOR
    assert error(unique_name(), {}, 2) == Error.INVALID_PARTITIONS


@versions("CreateTopics")
def test_assignment_gives_the_partitions(broker, conn, version):
    entry = assigned([broker.node_id], [broker.node_id], indexes=[1, 0])
    expect(create(conn, entry, version), **created(entry["name"], 2))
    api.wait_until_served(conn, Topic(entry["name"]), 2)


BAD_ASSIGNMENTS = {
    "gap": assigned([1], [1], indexes=[0, 2]),
    "not from 0": assigned([1], indexes=[1]),
    "negative": assigned([1], indexes=[-1]),
    "partition twice": assigned([1], [1], indexes=[0, 0]),
    "unknown broker": assigned([9]),
    "broker twice": assigned([1, 1]),
    "no broker": assigned([]),
}


@pytest.mark.parametrize("fault", BAD_ASSIGNMENTS)
def test_bad_assignment_is_refused(conn, fault):
    expect_refusal(conn, BAD_ASSIGNMENTS[fault], Error.INVALID_REPLICA_ASSIGNMENT)


@pytest.mark.parametrize("count", ["num_partitions", "replication_factor"])
def test_assignment_excludes_counts(conn, count):
    expect_refusal(conn, assigned([1], **{count: 1}), Error.INVALID_REQUEST)


def test_topics_of_one_request_succeed_and_fail_alone(conn):
    good, twice, bad = unique_name(), unique_name(), unique_name()
    topics = [creatable(twice), creatable(good, 2), creatable(bad, 0), creatable(twice)]
    results = conn.call("CreateTopics", 7, topics=topics).topics

    by_name = {each.name: each for each in results}
    assert len(results) == 3
    expect(by_name[good], **created(good, 2))
    expect(by_name[twice], **refused(twice, Error.INVALID_REQUEST))
    expect(by_name[bad], **refused(bad, Error.INVALID_PARTITIONS))
    api.wait_until_served(conn, Topic(good), 2)
    assert api.describe(conn, Topic(twice)).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_request_with_no_topics_gets_an_empty_reply(conn):
    expect(conn.call("CreateTopics", 7), throttle_time_ms=0, topics=[])


def test_one_of_many_racing_connections_creates_the_topic(broker):
    """M4: any connection takes admin writes."""
    entry, conns = creatable(unique_name()), [broker.connect() for _ in range(8)]
    for each in conns:
        each.send("CreateTopics", 7, topics=[entry])
    errors = sorted(each.receive().topics[0].error_code for each in conns)
    assert errors == [Error.NONE] + [Error.TOPIC_ALREADY_EXISTS] * 7
    for each in conns:
        each.close()
