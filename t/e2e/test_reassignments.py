"""ElectLeaders, AlterPartitionReassignments and UnregisterBroker where nothing needs to move."""

import pytest

from rig import api
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import MAYBE_TEXT, NO_TEXT, TEXT, expect
from rig.host import wait_for

PREFERRED, UNCLEAN = 0, 1


def elect(conn, wanted, kind=PREFERRED, version=2):
    topics = wanted and [{"topic": name, "partitions": indexes} for name, indexes in wanted]
    return conn.call("ElectLeaders", version, election_type=kind, topic_partitions=topics)


def elected(name, *results):
    partitions = [
        {"partition_id": index, "error_code": code, "error_message": MAYBE_TEXT}
        for index, code in results
    ]
    return {"topic": name, "partition_result": partitions}


def reassign(conn, name, replicas, index=0, version=1, **fields):
    topics = [{"name": name, "partitions": [{"partition_index": index, "replicas": replicas}]}]
    return conn.call("AlterPartitionReassignments", version, topics=topics, **fields)


def expect_reassigned(reply, name, code, index=0, may_change_factor=True):
    text = NO_TEXT if code == Error.NONE else MAYBE_TEXT
    result = {"partition_index": index, "error_code": code, "error_message": text}
    expect(
        reply,
        throttle_time_ms=0,
        allow_replication_factor_change=may_change_factor,
        error_code=Error.NONE,
        error_message=None,
        responses=[{"name": name, "partitions": [result]}],
    )


@versions("ElectLeaders")
@pytest.mark.parametrize("kind", [PREFERRED, UNCLEAN])
def test_partition_with_its_leader_needs_no_election(conn, topic, version, kind):
    missing = api.unique_name()
    wanted = [(topic.name, [0, 1, -1, 0]), (topic.name, []), (missing, [0])]
    reply = elect(conn, wanted, kind if version > 0 else PREFERRED, version)

    unknown, needless = Error.UNKNOWN_TOPIC_OR_PARTITION, Error.ELECTION_NOT_NEEDED
    results = [
        elected(topic.name, (0, needless), (1, unknown), (-1, unknown), (0, needless)),
        elected(topic.name),
        elected(missing, (0, unknown)),
    ]
    expect(reply, throttle_time_ms=0, error_code=Error.NONE, replica_election_results=results)


def test_election_for_all_lists_every_topic_and_only_partitions_in_need(conn, topic):
    reply = elect(conn, None, UNCLEAN)
    assert reply.error_code == Error.NONE
    listed = {each.topic: each.partition_result for each in reply.replica_election_results}
    assert listed[topic.name] == []

    expect(elect(conn, []), throttle_time_ms=0, error_code=Error.NONE, replica_election_results=[])


def test_election_may_name_more_partitions_than_one_entry_changes(conn, topic):
    reply = elect(conn, [(topic.name, [1] * 15_000), (topic.name, [0] * 6_000)])
    codes = [{p.error_code for p in t.partition_result} for t in reply.replica_election_results]
    assert codes == [{Error.UNKNOWN_TOPIC_OR_PARTITION}, {Error.ELECTION_NOT_NEEDED}]


@pytest.mark.parametrize("named", [True, False])
def test_unknown_kind_of_election_is_refused(conn, topic, named):
    reply = elect(conn, [(topic.name, [0])] if named else None, kind=2)
    results = [elected(topic.name, (0, Error.INVALID_REQUEST))] if named else []
    code = Error.INVALID_REQUEST
    expect(reply, throttle_time_ms=0, error_code=code, replica_election_results=results)


@versions("AlterPartitionReassignments")
def test_reassignment_to_the_same_replicas_changes_nothing(conn, topic, version):
    before = api.describe(conn, topic).partitions
    reply = reassign(conn, topic.name, before[0].replica_nodes, version=version)
    expect_reassigned(reply, topic.name, Error.NONE)
    assert api.describe(conn, topic).partitions == before
    assert conn.call("ListPartitionReassignments", 0, topics=None).topics == []


@pytest.mark.parametrize(
    ("index", "replicas", "code"),
    [
        (0, None, Error.NO_REASSIGNMENT_IN_PROGRESS),
        (0, [], Error.INVALID_REPLICA_ASSIGNMENT),
        (0, [1, 1], Error.INVALID_REPLICA_ASSIGNMENT),
        (0, [77], Error.INVALID_REPLICA_ASSIGNMENT),
        (0, [-1], Error.INVALID_REPLICA_ASSIGNMENT),
        (0, [1] * 1000, Error.INVALID_REPLICA_ASSIGNMENT),
        (1, [1], Error.UNKNOWN_TOPIC_OR_PARTITION),
        (-1, None, Error.UNKNOWN_TOPIC_OR_PARTITION),
    ],
)
@pytest.mark.parametrize("may_change_factor", [True, False])
def test_faulty_reassignment_is_refused(conn, topic, index, replicas, code, may_change_factor):
    reply = reassign(
        conn, topic.name, replicas, index, allow_replication_factor_change=may_change_factor
    )
    expect_reassigned(reply, topic.name, code, index, may_change_factor)


@pytest.mark.parametrize("name", ["missing", "", "not a name"])
def test_reassignment_of_a_missing_topic_is_refused(conn, name):
    expect_reassigned(reassign(conn, name, [1]), name, Error.UNKNOWN_TOPIC_OR_PARTITION)


@pytest.mark.parametrize("node", [77, -1])
def test_unknown_broker_cannot_be_unregistered(conn, node):
    reply = conn.call("UnregisterBroker", 0, broker_id=node)
    code = Error.BROKER_ID_NOT_REGISTERED
    expect(reply, throttle_time_ms=0, error_code=code, error_message=TEXT)


@pytest.mark.direct("it ends the broker")
@pytest.mark.one_node("it is not the last")
def test_last_node_stays_registered(own_broker):
    broker = own_broker()
    with broker.connect() as conn:
        reply = conn.call("UnregisterBroker", 0, broker_id=broker.node_id)
        if differs(broker, "last-node"):
            expect(reply, throttle_time_ms=0, error_code=Error.INVALID_REQUEST, error_message=TEXT)
            api.create_topic(conn)
        else:
            assert reply.error_code == Error.NONE
            broker.kill()


@pytest.mark.parametrize("side", ["leader", "follower"])
def test_replication_throttle_is_set_and_removed(broker, conn, side):
    key = f"{side}.replication.throttled.rate"
    resource = {"resource_type": 4, "resource_name": str(broker.node_id)}

    def edit(operation, value):
        configs = [{"name": key, "config_operation": operation, "value": value}]
        reply = conn.call("IncrementalAlterConfigs", 1, resources=[resource | {"configs": configs}])
        return reply.responses[0].error_code

    def described():
        wanted = resource | {"configuration_keys": [key]}
        configs = conn.call("DescribeConfigs", 4, resources=[wanted]).results[0].configs
        return [(each.value, each.config_source, each.read_only) for each in configs]

    assert described() == []
    assert edit(0, "-1") == Error.INVALID_REQUEST
    assert edit(0, "1000") == Error.NONE
    wait_for(lambda: described() == [("1000", 2, False)], "the throttle")
    assert edit(1, None) == Error.NONE
    wait_for(lambda: described() == [], "the throttle's end")
