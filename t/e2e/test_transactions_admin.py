"""DescribeTransactions, ListTransactions, and Kafka's own tools for transactions."""

import json

import pytest

from rig import api, groups, transactions
from rig.cases import versions, writes_markers
from rig.errors import Error
from rig.expect import ANY, Where, expect
from rig.host import now_ms, wait_for
from rig.records import Record
from rig.transactions import ABORT, COMMIT, STATE, Producer, both_protocols, read_committed

pytest_plugins = ["transacting"]

STATES = ["Empty", "Ongoing", "CompleteCommit", "CompleteAbort"]


@pytest.fixture(scope="session")
def broker(transacting):
    return transacting()


def described(producer, state, start, topics=()):
    return {
        "error_code": Error.NONE,
        "transactional_id": producer.name,
        "transaction_state": state,
        "transaction_timeout_ms": producer.timeout_ms,
        "transaction_start_time_ms": start,
        "producer_id": producer.id,
        "producer_epoch": producer.epoch,
        "topics": list(topics),
    }


@both_protocols
def test_transaction_is_described_in_each_state(producer, topic, bumping):
    expect(producer.describe(), **described(producer, "Empty", -1))
    before = now_ms()

    producer.write(topic, b"a")

    found, recent = producer.describe(), Where("recent", lambda it: before <= it <= now_ms())
    topics = [{"topic": topic.name, "partitions": [0]}]
    expect(found, **described(producer, "Ongoing", recent, topics))

    producer.end(COMMIT)
    start = found.transaction_start_time_ms
    expect(producer.describe(), **described(producer, "CompleteCommit", start))
    expect(producer.init().describe(), **described(producer, "Empty", -1))


def test_each_id_has_its_own_answer(conn, producer):
    def refused(name, error):
        nobody = producer.twin(name=name, id=0, epoch=0, timeout_ms=0)
        return described(nobody, "", 0) | {"error_code": error}

    reply = conn.call("DescribeTransactions", 0, transactional_ids=["unknown", producer.name, ""])

    states = [
        refused("unknown", Error.TRANSACTIONAL_ID_NOT_FOUND),
        described(producer, "Empty", -1),
        refused("", Error.INVALID_REQUEST),
    ]
    expect(reply, throttle_time_ms=0, transaction_states=states)


@pytest.fixture
def cast(conn, topic):
    """A producer in each of the states."""
    stem = transactions.unique_id()
    made = {state: Producer(conn, name=f"{stem}-{state}").init() for state in STATES}
    for state in STATES[1:]:
        made[state].add(topic)
    made["CompleteCommit"].end(COMMIT)
    made["CompleteAbort"].end(ABORT)
    return made


def states_listed(conn, cast, version, unknown=(), **filters):
    reply = conn.call("ListTransactions", version, **filters)
    expect(
        reply,
        throttle_time_ms=0,
        error_code=Error.NONE,
        unknown_state_filters=list(unknown),
        transaction_states=ANY,
    )
    names = {each.name for each in cast.values()}
    found = [each for each in reply.transaction_states if each.transactional_id in names]
    for each in found:
        owner = cast[each.transaction_state]
        assert (each.transactional_id, each.producer_id) == (owner.name, owner.id)
    return sorted((each.transaction_state for each in found), key=STATES.index)


@versions("ListTransactions")
def test_list_is_filtered_by_state_and_producer(conn, cast, version):
    def listed(**filters):
        return states_listed(conn, cast, version, **filters)

    two = [cast["CompleteAbort"].id, 1 << 40, cast["Empty"].id]
    assert listed() == STATES
    assert listed(state_filters=["Ongoing", "Empty", "Dead", "PrepareEpochFence"]) == STATES[:2]
    assert listed(state_filters=["ongoing"], unknown=["ongoing"]) == []
    assert listed(state_filters=["Other", "Ongoing", "Other"], unknown=["Other"]) == ["Ongoing"]
    assert listed(producer_id_filters=two) == ["Empty", "CompleteAbort"]
    assert listed(producer_id_filters=two, state_filters=["Empty", "Ongoing"]) == ["Empty"]


@versions("ListTransactions", first=1)
def test_list_is_filtered_by_duration(conn, cast, version):
    """One that has never begun counts from the start of time."""
    assert states_listed(conn, cast, version, duration_filter=600000) == ["Empty"]
    wait_for(lambda: states_listed(conn, cast, version, duration_filter=20) == STATES, "20 ms")


def test_list_is_filtered_by_a_pattern_for_the_whole_id(conn, cast):
    def listed(pattern):
        return states_listed(conn, cast, 2, transactional_id_pattern=pattern)

    assert listed(".*-Complete(Commit|Abort)") == STATES[2:]
    assert listed("Ongoing") == []
    assert listed("") == STATES
    expect(
        conn.call("ListTransactions", 2, transactional_id_pattern="("),
        throttle_time_ms=0,
        error_code=Error.INVALID_REGULAR_EXPRESSION,
        unknown_state_filters=[],
        transaction_states=[],
    )


def test_state_topic_is_internal_and_compacted(conn):
    wanted = {"resource_type": 2, "resource_name": STATE.name, "configuration_keys": None}
    (result,) = conn.call("DescribeConfigs", 4, resources=[wanted]).results

    assert {it.name: it.value for it in result.configs if it.config_source == 1} == {
        "cleanup.policy": "compact",
        "compression.type": "uncompressed",
        "min.insync.replicas": ANY,
        "segment.bytes": "104857600",
        "unclean.leader.election.enable": "false",
    }
    assert len(api.describe(conn, STATE).partitions) == transactions.PARTITIONS
    data = Producer(conn).init().batch(STATE, Record(b"v", b"k"))
    request = api.produce_request(STATE, data) | {"transactional_id": "any"}
    (reply,) = conn.call("Produce", 11, **request).responses
    assert reply.partition_responses[0].error_code != Error.NONE


def test_kafkas_formatter_reads_the_state_topic(tools, broker, conn, topic):
    producer = Producer(conn, bumping=True)
    index = groups.partition_of(producer.name, transactions.PARTITIONS)
    start = api.end_offset(conn, STATE, index)
    producer.init().write(topic, b"a")
    producer.end(COMMIT)
    wait_for(lambda: len(transactions.stored_states(conn, producer.name)) == 4, "the last record")
    options = ["--topic", STATE.name, "--partition", index, "--offset", start]
    options += ["--max-messages", api.end_offset(conn, STATE, index) - start]
    options += ["--formatter", "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"]

    printed = tools.run(broker, "console-consumer", *options)

    found = json.loads("[" + printed.replace("}{", "},{") + "]")
    key = {"type": 0, "data": {"transactionalId": producer.name}}
    values = [each["value"]["data"] for each in found if each["key"] == key]
    held = [{"topic": topic.name, "partitionIds": [0]}]
    assert [
        (it["transactionStatus"], it["producerEpoch"], it["transactionPartitions"]) for it in values
    ] == [
        ("Empty", 0, None),
        ("Ongoing", 0, held),
        ("PrepareCommit", 1, held),
        ("CompleteCommit", 1, []),
    ]
    assert {(it["producerId"], it["transactionTimeoutMs"]) for it in values} == {
        (producer.id, 60000)
    }
    assert values[-1]["clientTransactionVersion"] == 2


def rows(tools, broker, *arguments):
    head, *lines = tools.run(broker, "transactions", *arguments).splitlines()
    return [dict(zip(head.split(), each.split(), strict=False)) for each in lines]


def test_tool_lists_and_describes(tools, broker, producer, topic):
    producer.write(topic, Record(b"a", timestamp=now_ms()), Record(b"b", timestamp=now_ms()))
    both = {"TransactionalId": producer.name, "ProducerId": str(producer.id)}
    both |= {"TransactionState": "Ongoing"}

    assert both | {"Coordinator": "1"} in rows(tools, broker, "list")
    assert rows(tools, broker, "describe", "--transactional-id", producer.name) == [
        both
        | {"CoordinatorId": "1", "ProducerEpoch": "0", "TransactionTimeoutMs": "60000"}
        | {"CurrentTransactionStartTimeMs": str(producer.describe().transaction_start_time_ms)}
        | {"TransactionDurationMs": ANY, "TopicPartitions": f"{topic.name}-0"}
    ]
    assert rows(tools, broker, "describe-producers", "--topic", topic.name, "--partition", 0) == [
        {"ProducerId": str(producer.id), "ProducerEpoch": "0", "LatestCoordinatorEpoch": "-1"}
        | {"LastSequence": "1", "LastTimestamp": ANY, "CurrentTransactionStartOffset": "0"}
    ]


@writes_markers
def test_tool_finds_and_aborts_a_transaction_that_its_coordinator_has_lost(tools, own_broker):
    broker = own_broker(transactions.SETTINGS)
    transactions.wait_for_coordinators(broker)
    with broker.connect() as conn:
        topic, hour_ago = api.create_topic(conn), now_ms() - 3600000
        place = ["--topic", topic.name, "--partition", 0]
        (lost := Producer(conn).init()).write(topic, Record(b"lost", timestamp=hour_ago))
        assert rows(tools, broker, "find-hanging", *place) == []

        api.delete_topic(conn, STATE)
        conn.call("FindCoordinator", 3, key="x", key_type=1)
        api.wait_until_served(conn, STATE, transactions.PARTITIONS)
        transactions.wait_for_coordinators(broker)
        (known := Producer(conn).init()).write(topic, Record(b"known", timestamp=hour_ago))

        (hanging,) = rows(tools, broker, "find-hanging", "--broker-id", broker.node_id)
        assert (hanging["Topic"], hanging["Partition"]) == (topic.name, "0")
        assert (hanging["ProducerId"], hanging["StartOffset"]) == (str(lost.id), "0")
        known.end(COMMIT)
        assert read_committed(conn, topic) == []

        tools.run(broker, "transactions", "abort", *place, "--start-offset", 0)

        assert read_committed(conn, topic) == [b"known"]
        assert rows(tools, broker, "find-hanging", *place) == []


def test_tool_ends_a_transaction_by_force(tools, broker, conn, producer, topic):
    producer.write(topic, b"a")

    tools.run(
        broker, "transactions", "forceTerminateTransaction", "--transactionalId", producer.name
    )

    assert transactions.contents(conn, topic) == [b"a", ABORT]
    assert producer.try_end(COMMIT).error_code == Error.PRODUCER_FENCED
