"""DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources."""

import pytest

from rig import api
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import NO_TEXT, TEXT, expect
from rig.host import wait_for
from rig.records import batch

TOPIC, BROKER, LOGGER, METRICS, GROUP = 2, 4, 8, 16, 32
OWN, OF_NODE, OF_CLUSTER, OF_FILE, DEFAULT = 1, 2, 3, 4, 5
SET, DELETE, APPEND, SUBTRACT = range(4)


def resource(kind, name, **fields):
    return {"resource_type": kind, "resource_name": name} | fields


def describe(conn, kind, name, keys=None, version=4):
    wanted = resource(kind, name, configuration_keys=keys)
    reply = conn.call("DescribeConfigs", version, resources=[wanted], include_synonyms=True)
    return reply.results[0]


def entry(conn, kind, name, key):
    (found,) = describe(conn, kind, name, [key]).configs
    return found


def synonyms(found):
    return [(each.name, each.value, each.source) for each in found.synonyms]


def settles(conn, kind, name, key, value, source):
    """Kafka answers an alteration before its broker has applied it."""

    def applied():
        found = entry(conn, kind, name, key)
        return (found.value, found.config_source) == (value, source)

    wait_for(applied, f"{key}={value} from source {source}", timeout=10)


def edits(*triples):
    return [{"name": key, "config_operation": op, "value": value} for key, op, value in triples]


def alter(conn, kind, name, *triples, version=1, **fields):
    wanted = [resource(kind, name, configs=edits(*triples))]
    return conn.call("IncrementalAlterConfigs", version, resources=wanted, **fields).responses[0]


def change(conn, kind, name, *triples, **fields):
    result = alter(conn, kind, name, *triples, **fields)
    assert result.error_code == Error.NONE, result


@versions("DescribeConfigs")
def test_topic_setting_is_described(broker, conn, version):
    topic = api.create_topic(conn, configs={"flush.messages": " 007"})
    result = describe(conn, TOPIC, topic.name, ["flush.messages", "preallocate", "no"], version)
    result.configs.sort(key=lambda each: each.name)

    flags = {"read_only": False, "is_sensitive": False, "documentation": None}
    own = {"name": "flush.messages", "value": "7"}
    inherited = {"name": "log.flush.interval.messages", "value": str(2**63 - 1)}
    first = own | flags | {"config_source": OWN, "is_default": False, "config_type": 5}
    first["synonyms"] = [own | {"source": OWN}, inherited | {"source": DEFAULT}]
    second = {"name": "preallocate", "value": "false", "config_source": DEFAULT, "config_type": 1}
    second |= flags | {"is_default": differs(broker, "is-default")}
    second["synonyms"] = [{"name": "log.preallocate", "value": "false", "source": DEFAULT}]
    named = resource(TOPIC, topic.name)
    expect(result, error_code=Error.NONE, error_message=NO_TEXT, configs=[first, second], **named)


@versions("AlterConfigs")
def test_source_tells_what_was_set_and_the_old_alter_replaces_all(conn, version):
    """A1"""
    topic = api.create_topic(conn, configs={"cleanup.policy": "delete"})
    sources = {each.name: each.config_source for each in describe(conn, TOPIC, topic.name).configs}
    assert len(sources) == 37
    set_ones = {name: source for name, source in sources.items() if source != DEFAULT}
    assert set_ones == {"cleanup.policy": OWN, "min.insync.replicas": OF_CLUSTER}

    wanted = resource(TOPIC, topic.name, configs=[{"name": "retention.ms", "value": "5000"}])
    reply = conn.call("AlterConfigs", version, resources=[wanted])
    done = resource(TOPIC, topic.name, error_code=Error.NONE, error_message=None)
    expect(reply, throttle_time_ms=0, responses=[done])
    settles(conn, TOPIC, topic.name, "cleanup.policy", "delete", DEFAULT)
    settles(conn, TOPIC, topic.name, "retention.ms", "5000", OWN)


def test_calls_that_tools_need_in_order_to_start(broker, conn):
    """A2"""
    topic = api.create_topic(conn, configs={"cleanup.policy": "compact"})
    assert entry(conn, TOPIC, topic.name, "cleanup.policy").value == "compact"

    of_broker = {each.name: each for each in describe(conn, BROKER, "1").configs}
    for key, value, source, read_only, kind in [
        ("node.id", "1", OF_FILE, True, 3),
        ("log.dirs", str(broker.data), OF_FILE, True, 7),
        ("auto.create.topics.enable", "true", DEFAULT, True, 1),
        ("log.retention.ms", None, DEFAULT, False, 5),
        ("log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308", DEFAULT, None, 6),
        ("group.consumer.assignors", "uniform,range", DEFAULT, True, 7),
    ]:
        found = of_broker[key]
        assert (found.value, found.config_source, found.config_type) == (value, source, kind)
        assert read_only in (None, found.read_only)
    assert ("listeners" in of_broker) != differs(broker, "broker-keys")

    assert conn.call("DescribeLogDirs", 2, topics=None).results[0].error_code == Error.NONE
    assert conn.call("Metadata", 12, topics=[]).cluster_id
    anything = {"resource_type_filter": 1, "operation": 1, "permission_type": 1}
    assert conn.call("DescribeAcls", 1, **anything).error_code == Error.SECURITY_DISABLED


@pytest.mark.parametrize(
    ("kind", "name", "error"),
    [
        (TOPIC, "missing", Error.UNKNOWN_TOPIC_OR_PARTITION),
        (TOPIC, "a b", Error.INVALID_TOPIC_EXCEPTION),
        (BROKER, "2", Error.INVALID_REQUEST),
        (BROKER, "one", Error.INVALID_REQUEST),
        (99, "x", Error.INVALID_REQUEST),
    ],
)
def test_wrong_resource_is_refused(conn, kind, name, error):
    assert describe(conn, kind, name).error_code == error
    assert alter(conn, kind, name, ("compression.type", SET, "lz4")).error_code == error


@versions("IncrementalAlterConfigs")
def test_edits_keep_the_other_settings(conn, version):
    name = api.create_topic(conn, configs={"flush.ms": 9}).name
    for operation, value, result, source in [
        (APPEND, "compact,delete", "delete,compact", OWN),
        (SUBTRACT, "delete", "compact", OWN),
        (SET, "", "", OWN),
        (DELETE, None, "delete", DEFAULT),
    ]:
        change(conn, TOPIC, name, ("cleanup.policy", operation, value), version=version)
        settles(conn, TOPIC, name, "cleanup.policy", result, source)
    assert entry(conn, TOPIC, name, "flush.ms").value == "9"


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ([("no.such.key", SET, "1")], Error.INVALID_CONFIG),
        ([("flush.ms", SET, "soon")], Error.INVALID_CONFIG),
        ([("flush.ms", APPEND, "1")], Error.INVALID_CONFIG),
        ([("remote.storage.enable", SET, "true")], Error.INVALID_CONFIG),
        ([("min.compaction.lag.ms", SET, "11")], Error.INVALID_CONFIG),
        ([("flush.ms", SET, None)], Error.INVALID_REQUEST),
        ([("flush.ms", SET, "1"), ("flush.ms", DELETE, None)], Error.INVALID_REQUEST),
    ],
)
def test_one_bad_edit_refuses_its_whole_resource(conn, topic, bad, error):
    name = api.create_topic(conn, configs={"max.compaction.lag.ms": 10}).name
    good = ("segment.ms", SET, "77")
    wanted = [resource(TOPIC, name, configs=edits(good, *bad))]
    wanted += [resource(TOPIC, topic.name, configs=edits(good))]
    results = conn.call("IncrementalAlterConfigs", 1, resources=wanted).responses

    by_name = {each.resource_name: each for each in results}
    expect(by_name[name], error_code=error, error_message=TEXT, **resource(TOPIC, name))
    settles(conn, TOPIC, topic.name, "segment.ms", "77", OWN)
    assert entry(conn, TOPIC, name, "segment.ms").config_source == DEFAULT


def test_resource_named_twice_is_refused(conn, topic):
    wanted = [resource(TOPIC, topic.name, configs=[])] * 2
    results = conn.call("IncrementalAlterConfigs", 1, resources=wanted).responses
    assert [each.error_code for each in results] == [Error.INVALID_REQUEST] * 2


def test_validate_only_changes_nothing(conn, topic):
    change(conn, TOPIC, topic.name, ("flush.ms", SET, "1"), validate_only=True)
    refused = alter(conn, TOPIC, topic.name, ("flush.ms", SET, "-1"), validate_only=True)
    assert refused.error_code == Error.INVALID_CONFIG
    change(conn, TOPIC, topic.name, ("segment.ms", SET, "77"))
    settles(conn, TOPIC, topic.name, "segment.ms", "77", OWN)
    assert entry(conn, TOPIC, topic.name, "flush.ms").config_source == DEFAULT


def test_layers_rank_take_effect_and_survive_a_kill(own_broker):
    broker = own_broker({"message.max.bytes": 4000, "log.retention.hours": 100})
    key, inherited = "message.max.bytes", "max.message.bytes"

    with broker.connect() as conn:
        topic = api.create_topic(conn)

        def takes_no_more_than(limit, source):
            settles(conn, TOPIC, topic.name, inherited, str(limit), source)
            wait_for(lambda: api.produce(conn, topic, batch([bytes(limit)])).error_code, "a limit")
            api.append(conn, topic, batch([bytes(limit - 100)]))

        takes_no_more_than(4000, OF_FILE)
        change(conn, BROKER, "", (key, SET, "3000"))
        takes_no_more_than(3000, OF_CLUSTER)
        change(conn, BROKER, "1", (key, SET, "2000"))
        takes_no_more_than(2000, OF_NODE)
        (created,) = conn.call("CreateTopics", 7, topics=[api.creatable("later")]).topics
        assert (inherited, "2000") in [(each.name, each.value) for each in created.configs]
        change(conn, TOPIC, topic.name, (inherited, SET, "1000"))
        takes_no_more_than(1000, OWN)

        # Kafka names no source for a default that only a setting of lower rank gives.
        retention = entry(conn, TOPIC, topic.name, "retention.ms")
        assert (retention.value, synonyms(retention)) == ("360000000", [])

    broker.restart(clean=False)

    with broker.connect() as conn:
        assert synonyms(entry(conn, TOPIC, topic.name, inherited)) == [
            (inherited, "1000", OWN),
            (key, "2000", OF_NODE),
            (key, "3000", OF_CLUSTER),
            (key, "4000", OF_FILE),
            (key, "1048588", DEFAULT),
        ]
        of_cluster = {each.name: each.value for each in describe(conn, BROKER, "").configs}
        assert of_cluster == {key: "3000", "min.insync.replicas": "1"}
        change(conn, BROKER, "1", (key, DELETE, None))
        settles(conn, BROKER, "1", key, "3000", OF_CLUSTER)


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("num.partitions", "3", Error.INVALID_REQUEST),
        ("log.retention.hours", "1", Error.INVALID_REQUEST),
        ("log.retention.ms", "0", Error.INVALID_REQUEST),
        ("log.segment.bytes", "5", Error.INVALID_REQUEST),
        ("min.insync.replicas", "1", Error.INVALID_CONFIG),
    ],
)
def test_broker_setting_that_cannot_change_is_refused(conn, key, value, error):
    result = alter(conn, BROKER, "1", (key, SET, value))
    expect(result, error_code=error, error_message=TEXT, **resource(BROKER, "1"))


@pytest.mark.parametrize(
    ("row", "kind", "name", "key", "value"),
    [
        ("dynamic-settings", BROKER, "1", "no.such.key", "1"),
        ("dynamic-settings", BROKER, "1", "num.io.threads", "9"),
        ("other-resources", GROUP, "g", "consumer.session.timeout.ms", "50000"),
        ("other-resources", METRICS, "m", "interval.ms", "1000"),
        ("other-resources", LOGGER, "1", "root", "WARN"),
    ],
)
def test_what_would_not_be_honoured_is_refused(broker, conn, row, kind, name, key, value):
    result = alter(conn, kind, name, (key, SET, value), validate_only=True)
    assert result.error_code == (Error.INVALID_REQUEST if differs(broker, row) else Error.NONE)


@pytest.mark.nginx_only
def test_oversized_requests_are_refused(conn, topic):
    assert describe(conn, TOPIC, topic.name, ["k"] * 1001).error_code == Error.INVALID_REQUEST
    wanted = [resource(TOPIC, f"t{i}", configs=[]) for i in range(10001)]
    results = conn.call("AlterConfigs", 2, resources=wanted).responses
    assert {each.error_code for each in results} == {Error.POLICY_VIOLATION}


def test_resources_are_listed_by_type(broker, conn, topic):
    def listed(*kinds, version=1):
        reply = conn.call("ListConfigResources", version, resource_types=list(kinds))
        assert reply.error_code == Error.NONE
        return [tuple(each.values()) for each in reply.config_resources]

    assert {(topic.name, TOPIC), ("1", BROKER)} <= set(listed())
    assert listed(TOPIC, TOPIC).count((topic.name, TOPIC)) == 1
    assert sorted(listed(BROKER, METRICS)) == sorted((str(n), BROKER) for n in broker.nodes)
    assert listed(version=0) == []
    refused = conn.call("ListConfigResources", 1, resource_types=[9])
    assert refused.error_code == Error.UNSUPPORTED_VERSION
