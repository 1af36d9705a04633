"""A partition takes a transaction's writes only while the coordinator has it in that one."""

import pytest

from rig import api, groups, records
from rig.cases import differs, versions, writes_markers
from rig.errors import Error
from rig.expect import Where, expect
from rig.replies import not_produced, produced
from rig.transactions import (
    ABORT,
    COMMIT,
    PARTITIONS,
    Producer,
    both_outcomes,
    both_protocols,
    contents,
    producers,
    read_committed,
    stable_fetch,
    stable_offset,
)
from rig.wire import ClosedError

pytest_plugins = ["transacting"]


@pytest.fixture(scope="session")
def broker(transacting):
    return transacting()


def unlisted(version):
    return Error.TRANSACTION_ABORTABLE if version >= 11 else Error.INVALID_TXN_STATE


@versions("Produce", first=3, last=11)
def test_write_to_a_partition_that_was_not_added_is_refused(conn, producer, topic, version):
    refusal = not_produced(unlisted(version))
    expect(producer.try_write(topic, b"a", version=version), **refusal)
    producer.add(api.create_topic(conn))
    expect(producer.try_write(topic, b"a", version=version), **refusal)
    assert (contents(conn, topic), producers(conn, topic)) == ([], [])

    producer.add(topic)
    expect(producer.try_write(topic, b"a", version=version), **produced(0))


@versions("Produce", first=12)
def test_write_adds_its_partition(producer, topic, version):
    expect(producer.try_write(topic, b"a", version=version), **produced(0))

    found = producer.describe()
    assert found.transaction_state == "Ongoing"
    assert found.topics == [{"topic": topic.name, "partitions": [0]}]


@both_protocols
def test_each_partition_of_a_request_has_its_own_answer(conn, producer, bumping):
    topic = api.create_topic(conn, 4)
    producer.write(topic, b"first")
    producer.try_add({topic: [1, 3]})
    data = [{"index": n, "records": producer.batch(topic, b"a", partition=n)} for n in range(5)]
    data[3]["records"] = data[3]["records"][:-1] + b"\xff"
    request = api.produce_request(topic, None) | {"transactional_id": producer.name}
    request["topic_data"][0]["partition_data"] = data

    (reply,) = conn.call("Produce", 12 if bumping else 11, **request).responses

    assert {it.index: (it.error_code, it.base_offset) for it in reply.partition_responses} == {
        0: (Error.NONE, 1),
        1: (Error.NONE, 0),
        2: (Error.NONE, 0) if bumping else (Error.TRANSACTION_ABORTABLE, -1),
        3: (Error.CORRUPT_MESSAGE, -1),
        4: (Error.UNKNOWN_TOPIC_OR_PARTITION, -1),
    }


@both_protocols
def test_pipelined_writes_keep_their_order_behind_the_first(conn, producer, topic, bumping):
    values = [b"%d" % n for n in range(5)]
    if not bumping:
        producer.add(topic)
    for sequence, value in enumerate(values):
        producer.sequences = {(producer.id, producer.epoch, topic, 0): sequence}
        request = api.produce_request(topic, producer.batch(topic, value))
        conn.send("Produce", 12 if bumping else 11, transactional_id=producer.name, **request)

    for offset in range(5):
        expect(conn.receive().responses[0].partition_responses[0], **produced(offset))
    producer.end(COMMIT)
    assert read_committed(conn, topic) == values


@both_protocols
def test_retried_write_keeps_its_offset(conn, producer, topic, bumping):
    retrier = producer.twin()
    producer.write(topic, b"a")

    assert retrier.try_write(topic, b"a").base_offset == 0
    assert contents(conn, topic) == [b"a"]


@both_protocols
@both_outcomes
def test_write_that_comes_after_the_marker_is_refused(conn, producer, topic, bumping, commit):
    producer.write(topic, b"a")
    late = producer.twin()
    producer.end(commit)

    error = Error.INVALID_PRODUCER_EPOCH if bumping else Error.TRANSACTION_ABORTABLE
    assert late.try_write(topic, b"late").error_code == error
    assert late.try_write(api.create_topic(conn), b"late").error_code == error
    assert contents(conn, topic) == [b"a", commit]
    assert stable_offset(conn, topic) == 2


def test_retry_that_comes_after_the_marker_writes_nothing(broker, conn, producer, topic):
    retrier = producer.twin()
    producer.write(topic, b"a")
    producer.end(COMMIT)

    result = retrier.try_write(topic, b"a")

    wanted = (Error.NONE, 0) if differs(broker, "late-retry") else (Error.TRANSACTION_ABORTABLE, -1)
    assert (result.error_code, result.base_offset) == wanted
    assert contents(conn, topic) == [b"a", COMMIT]


def test_request_opens_the_transaction_of_one_producer_at_most(broker, conn, producer):
    topic = api.create_topic(conn, 2)
    both = enumerate([producer, Producer(conn).init()])
    request = api.produce_request(topic, None) | {"transactional_id": producer.name}
    data = [{"index": index, "records": each.batch(topic, b"a")} for index, each in both]
    request["topic_data"][0]["partition_data"] = data

    (reply,) = conn.call("Produce", 12, **request).responses

    refused = Error.INVALID_PRODUCER_ID_MAPPING
    first = Error.NONE if differs(broker, "odd-transactions") else refused
    assert {it.index: it.error_code for it in reply.partition_responses} == {0: first, 1: refused}


def test_transactional_batch_needs_a_producer_id(broker, producer, topic):
    result = producer.twin(id=-1, epoch=-1).try_write(topic, b"a")

    strict = differs(broker, "odd-transactions")
    assert result.error_code == (Error.INVALID_RECORD if strict else Error.NONE)


def test_refused_write_to_an_internal_topic_opens_no_transaction(broker, producer):
    result = producer.try_write(groups.OFFSETS, records.Record(b"v", b"k"), version=12)

    assert result.error_code == Error.INVALID_TOPIC_EXCEPTION
    state = "Empty" if differs(broker, "odd-transactions") else "Ongoing"
    assert producer.describe().transaction_state == state


def test_late_write_cannot_join_the_next_transaction(conn, topic):
    producer = Producer(conn, bumping=True).init()
    producer.write(topic, b"a")
    late = producer.twin()
    producer.end(ABORT)
    producer.write(topic, b"b")

    assert late.try_write(topic, b"late").error_code == Error.INVALID_PRODUCER_EPOCH

    producer.end(COMMIT)
    assert read_committed(conn, topic) == [b"b"]


@both_protocols
@pytest.mark.parametrize("wrong", [{"name": "never-initialized"}, {"id": 1 << 40}], ids=str)
def test_write_must_come_from_the_ids_producer(conn, producer, topic, bumping, wrong):
    producer.add(topic)

    result = producer.twin(**wrong).try_write(topic, b"a")

    expect(result, **not_produced(Error.INVALID_PRODUCER_ID_MAPPING))
    assert contents(conn, topic) == []


@both_protocols
def test_first_write_of_an_epoch_has_sequence_0(producer, topic, bumping):
    producer.write(topic, b"a")
    producer.end(COMMIT)
    producer.init().add(topic)

    skipping = producer.twin(sequences={(producer.id, producer.epoch, topic, 0): 1})

    assert skipping.try_write(topic, b"b").error_code == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert producer.try_write(topic, b"b").error_code == Error.NONE


def test_producer_with_an_open_transaction_cannot_write_outside_it(conn, producer, topic):
    producer.write(topic, b"a")
    plain = records.batch([b"b"], producer_id=producer.id, producer_epoch=0, base_sequence=1)

    assert api.produce(conn, topic, plain).error_code == Error.INVALID_TXN_STATE


@both_protocols
def test_partition_describes_its_transactions(conn, producer, topic, bumping):
    api.append(conn, topic, records.batch([b"plain"]))
    producer.write(topic, records.Record(b"a", timestamp=5000), records.Record(timestamp=7000))
    state = {"producer_id": producer.id, "producer_epoch": 0, "last_sequence": 1}

    (found,) = producers(conn, topic)
    expect(found, **state, last_timestamp=7000, coordinator_epoch=-1, current_txn_start_offset=1)

    producer.end(COMMIT)
    marker = api.read_log(conn, topic)[-1]
    (found,) = producers(conn, topic)
    expect(
        found,
        **state | ({"producer_epoch": 1, "last_sequence": -1} if bumping else {}),
        last_timestamp=marker.max_timestamp,
        coordinator_epoch=int.from_bytes(marker.records[0].value[2:]),
        current_txn_start_offset=-1,
    )


@writes_markers
@versions("WriteTxnMarkers")
@both_outcomes
def test_marker_ends_the_transaction_in_its_partitions(conn, producer, topic, version, commit):
    producer.write(topic, b"a")
    missing = api.unique_name()
    wanted = [
        {"name": name, "partition_indexes": indexes}
        for name, indexes in ((topic.name, [0, 1]), (missing, [0]))
    ]
    marker = producer.marker(commit, topic, topics=wanted, coordinator_epoch=7)

    (result,) = conn.call("WriteTxnMarkers", version, markers=[marker]).markers

    assert result.producer_id == producer.id
    assert {
        (each.name, it.partition_index): it.error_code
        for each in result.topics
        for it in each.partitions
    } == {
        (topic.name, 0): Error.NONE,
        (topic.name, 1): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (missing, 0): Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert contents(conn, topic) == [b"a", commit]
    assert read_committed(conn, topic) == [b"a"] * commit
    assert producers(conn, topic)[0].coordinator_epoch == 7


@writes_markers
def test_one_request_carries_the_markers_of_several_producers(conn, topic):
    both = [Producer(conn).init() for _ in range(2)]
    for each in both:
        each.write(topic, each.name.encode())
    wanted = [both[0].marker(ABORT, topic), both[1].marker(COMMIT, topic)]

    reply = conn.call("WriteTxnMarkers", 2, markers=wanted)

    topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "error_code": 0}]}]
    results = [{"producer_id": each.id, "topics": topics} for each in both]
    expect(reply, markers=Where("both", lambda it: it in (results, results[::-1])))
    assert read_committed(conn, topic) == [both[1].name.encode()]


@writes_markers
@both_outcomes
def test_marker_ends_pending_offsets(conn, producer, topic, group, commit):
    producer.send_offset(group, topic, 4)
    index = groups.partition_of(group, PARTITIONS)
    wanted = [{"name": groups.OFFSETS.name, "partition_indexes": [index]}]

    assert producer.try_mark(commit, topic, topics=wanted) == Error.NONE
    assert stable_fetch(conn, group, topic) == (Error.NONE, 4 if commit else -1)


@writes_markers
@pytest.mark.parametrize("field", ["producer_id", "producer_epoch"])
def test_marker_needs_a_producer(broker, conn, producer, topic, field):
    named = differs(broker, "odd-transactions")
    error = Error.INVALID_REQUEST if named else Error.UNKNOWN_SERVER_ERROR

    assert producer.try_mark(ABORT, topic, **{field: -1}) == error
    assert contents(conn, topic) == []


@writes_markers
def test_marker_of_an_older_producer_or_coordinator_is_refused(conn, producer, topic):
    producer.init().write(topic, b"a")
    assert producer.try_mark(COMMIT, topic, coordinator_epoch=5) == Error.NONE
    producer.write(topic, b"b")

    old_producer = producer.try_mark(ABORT, topic, producer_epoch=0, coordinator_epoch=5)
    old_coordinator = producer.try_mark(ABORT, topic, coordinator_epoch=4)

    assert old_producer == Error.INVALID_PRODUCER_EPOCH
    assert old_coordinator == Error.TRANSACTION_COORDINATOR_FENCED
    assert contents(conn, topic) == [b"a", COMMIT, b"b"]


@writes_markers
def test_repeated_marker_of_the_bumping_protocol_cannot_end_the_next_transaction(conn, topic):
    producer = Producer(conn, bumping=True).init()
    producer.write(topic, b"a")
    producer.end(COMMIT)
    repeated = {"transaction_version": 2, "coordinator_epoch": 99}

    assert producer.try_mark(COMMIT, topic, **repeated) == Error.NONE
    offset = producer.write(topic, b"b")
    assert producer.try_mark(COMMIT, topic, **repeated) == Error.INVALID_PRODUCER_EPOCH
    assert stable_offset(conn, topic) == offset


@pytest.mark.nginx_only
def test_request_adds_100000_partitions_at_most(conn, producer, topic):
    (result,) = producer.try_add({topic: [0] * 100000}).results_by_topic_v3_and_below
    assert {each.partition_error_code for each in result.results_by_partition} == {Error.NONE}

    with pytest.raises(ClosedError):
        producer.try_add({topic: [0] * 100001})


@pytest.mark.slow
@pytest.mark.nginx_only
def test_write_adds_100000_partitions_at_most(conn, producer, topic):
    request = api.produce_request(topic, producer.batch(topic, b"a"))
    request["topic_data"][0]["partition_data"] *= 100001

    (reply,) = conn.call("Produce", 12, transactional_id=producer.name, **request).responses

    assert {each.error_code for each in reply.partition_responses} == {Error.INVALID_REQUEST}


@both_protocols
def test_write_without_a_coordinator_gets_an_error_that_clients_retry(nginx, group, bumping):
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as conn:
        topic, producer = api.create_topic(conn), Producer(conn, bumping).twin(id=1, epoch=0)

        assert producer.try_write(topic, b"a").error_code == Error.NOT_ENOUGH_REPLICAS
        assert producer.try_offset(group, topic, 1) == Error.COORDINATOR_LOAD_IN_PROGRESS
        assert contents(conn, topic) == []
