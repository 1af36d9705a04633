"""The transaction coordinator: InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn."""

import pytest

from rig import api, groups, transactions
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import Where, expect
from rig.host import now_ms
from rig.transactions import (
    ABORT,
    COMMIT,
    Producer,
    both_outcomes,
    both_protocols,
    contents,
    patiently,
    read_committed,
)

pytest_plugins = ["transacting"]

NONE = Error.NONE
FENCED = Error.PRODUCER_FENCED
WRONG_STATE = Error.INVALID_TXN_STATE
WRONG_ID = Error.INVALID_PRODUCER_ID_MAPPING
CONCURRENT = Error.CONCURRENT_TRANSACTIONS


@pytest.fixture(scope="session")
def broker(transacting):
    return transacting()


def expect_producer(reply, error, producer_id=-1, epoch=-1):
    expect(
        reply, throttle_time_ms=0, error_code=error, producer_id=producer_id, producer_epoch=epoch
    )


def fenced(version, since):
    return FENCED if version >= since else Error.INVALID_PRODUCER_EPOCH


def added(reply):
    """Kafka's order is that of a hash table."""
    assert reply.throttle_time_ms == 0
    return {
        (topic.name, each.partition_index): each.partition_error_code
        for topic in reply.results_by_topic_v3_and_below
        for each in topic.results_by_partition
    }


def partitions_in(producer):
    return {(it.topic, index) for it in producer.describe().topics for index in it.partitions}


@both_protocols
def test_transactions_commit_and_abort_across_partitions_and_offsets(
    conn, producer, group, bumping
):
    one, other = api.create_topic(conn, 2), api.create_topic(conn)
    places = [(one, 0), (one, 1), (other, 0)]

    for offset, commit in enumerate([COMMIT, ABORT, COMMIT, ABORT]):
        for topic, partition in places:
            producer.write(topic, b"%d" % offset, partition=partition)
        producer.send_offset(group, one, offset)
        producer.end(commit)

    for place in places:
        assert contents(conn, *place) == [b"0", COMMIT, b"1", ABORT, b"2", COMMIT, b"3", ABORT]
        assert read_committed(conn, *place) == [b"0", b"2"]
    assert groups.committed(conn, group) == {(one.name, 0): 2}
    assert producer.describe().producer_epoch == (4 if bumping else 0)


@versions("InitProducerId")
def test_transactional_id_keeps_its_producer_id_and_gets_higher_epochs(conn, version):
    producer = Producer(conn, timeout_ms=12345)
    first = producer.try_init(version)

    expect_producer(first, NONE, Where("an id", lambda value: value >= 0), 0)
    expect_producer(producer.try_init(version), NONE, first.producer_id, 1)
    assert Producer(conn).init().id != first.producer_id
    assert producer.describe().transaction_timeout_ms == 12345


@pytest.mark.parametrize("timeout_ms", [-1, 0, 900001])
def test_timeout_must_be_within_the_brokers_limit(conn, timeout_ms):
    producer = Producer(conn, timeout_ms=timeout_ms)

    expect_producer(producer.try_init(), Error.INVALID_TRANSACTION_TIMEOUT)
    assert producer.describe().error_code == Error.TRANSACTIONAL_ID_NOT_FOUND
    assert producer.try_init(transaction_timeout_ms=900000).error_code == NONE


@versions("InitProducerId", first=3)
def test_producer_renews_its_own_epoch_and_may_ask_twice(producer, version):
    for _ in range(2):
        expect_producer(producer.try_init(version), NONE, producer.id, 1)
    expect_producer(producer.try_init(version, producer_epoch=1), NONE, producer.id, 2)

    for wrong in {"producer_epoch": 0}, {"producer_epoch": 3}, {"producer_id": producer.id + 1}:
        reply = producer.twin(epoch=2).try_init(version, **wrong)
        expect_producer(reply, fenced(version, 4))


def test_producer_cannot_renew_once_it_has_a_successor(producer):
    producer.successor()
    expect_producer(producer.try_init(), FENCED)


def test_unknown_id_is_given_a_new_producer_whatever_it_claims(conn, producer):
    reply = producer.twin(name=transactions.unique_id(), epoch=7).try_init()
    expect_producer(reply, NONE, Where("a new id", lambda it: it not in (-1, producer.id)), 0)


@both_protocols
def test_successor_aborts_the_open_transaction(broker, conn, producer, topic, bumping):
    producer.write(topic, b"open")
    successor = Producer(conn, bumping, producer.name)

    reply = successor.try_init()
    if not differs(broker, "prepared-wait"):
        expect_producer(reply, CONCURRENT)
    if reply.error_code == CONCURRENT:
        reply = patiently(successor.try_init)

    expect_producer(reply, NONE, producer.id, 2)
    assert contents(conn, topic) == [b"open", ABORT]
    assert api.read_log(conn, topic)[1].producer_epoch == 1
    assert producer.describe().transaction_state == "Empty"


@both_protocols
def test_producer_that_renews_its_epoch_aborts_its_own_transaction(conn, producer, topic, bumping):
    producer.write(topic, b"open")

    producer.init()

    assert producer.epoch == 1
    producer.write(topic, b"next")
    producer.end(COMMIT)
    assert contents(conn, topic) == [b"open", ABORT, b"next", COMMIT]


@both_protocols
def test_stale_renewal_leaves_the_successors_transaction_alone(broker, producer, topic, bumping):
    successor = producer.successor().successor()
    successor.write(topic, b"open")

    reply = producer.try_init()

    if differs(broker, "stale-renewal"):
        expect_producer(reply, FENCED)
        successor.end(COMMIT)
    else:
        expect_producer(reply, CONCURRENT)
        successor.wait_for_state("CompleteAbort")


@both_protocols
def test_fenced_producer_can_do_nothing(conn, producer, topic, group, bumping):
    untouched = api.create_topic(conn)
    producer.write(topic, b"old")
    producer.send_offset(group, topic, 1)
    successor = producer.successor()
    successor.write(topic, b"new")

    for each in topic, untouched:
        assert producer.try_write(each, b"zombie").error_code == Error.INVALID_PRODUCER_EPOCH
    assert producer.try_offset(group, topic, 2) == Error.INVALID_PRODUCER_EPOCH
    for version in range(4):
        assert producer.add_error(untouched, version=version) == fenced(version, 2)
    for version in range(5):
        assert producer.try_add_offsets(group, version).error_code == fenced(version, 2)
    for version in range(6):
        for commit in COMMIT, ABORT:
            expect_producer(producer.try_end(commit, version), fenced(version, 2))

    successor.end(COMMIT)
    assert read_committed(conn, topic) == [b"new"]
    assert contents(conn, untouched) == []
    assert groups.committed(conn, group) == {}


@versions("AddPartitionsToTxn", last=3)
def test_added_partitions_open_a_transaction_and_add_up(conn, producer, topic, version):
    wide = api.create_topic(conn, 3)
    before = now_ms()

    reply = producer.try_add({wide: [2, 0], topic: [0]}, version)

    assert added(reply) == dict.fromkeys([(wide.name, 0), (wide.name, 2), (topic.name, 0)], NONE)
    opened = producer.describe()
    assert opened.transaction_state == "Ongoing"
    assert before <= opened.transaction_start_time_ms <= now_ms()

    assert set(added(producer.try_add({wide: [1, 2]}, version)).values()) == {NONE}
    assert partitions_in(producer) == {(topic.name, 0), *((wide.name, n) for n in range(3))}
    assert producer.describe().transaction_start_time_ms == opened.transaction_start_time_ms


@versions("AddPartitionsToTxn", last=3)
def test_one_bad_partition_keeps_all_from_being_added(producer, topic, version):
    missing = api.missing_topic()
    wanted = {topic: [0, 1, -1], missing: [0], groups.OFFSETS: [0], transactions.STATE: [0]}

    assert added(producer.try_add(wanted, version)) == {
        (topic.name, 0): Error.OPERATION_NOT_ATTEMPTED,
        (topic.name, 1): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (topic.name, -1): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (missing.name, 0): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (groups.OFFSETS.name, 0): Error.TOPIC_AUTHORIZATION_FAILED,
        (transactions.STATE.name, 0): Error.TOPIC_AUTHORIZATION_FAILED,
    }
    assert producer.describe().transaction_state == "Empty"


def test_adding_no_partition_still_opens_a_transaction(producer, topic):
    reply = producer.try_add({topic: []})

    assert reply.results_by_topic_v3_and_below == [{"name": topic.name, "results_by_partition": []}]
    assert (producer.describe().transaction_state, partitions_in(producer)) == ("Ongoing", set())
    producer.end(COMMIT)


@versions("AddOffsetsToTxn")
def test_group_adds_its_partition_of_the_offsets_topic(producer, group, version):
    expect(producer.try_add_offsets(group, version), throttle_time_ms=0, error_code=NONE)

    index = groups.partition_of(group, transactions.PARTITIONS)
    assert partitions_in(producer) == {(groups.OFFSETS.name, index)}
    assert producer.describe().transaction_state == "Ongoing"


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"name": ""}, Error.INVALID_REQUEST),
        ({"name": "never-initialized"}, WRONG_ID),
        ({"id": 1 << 40}, WRONG_ID),
        ({"id": -1}, WRONG_ID),
        ({"epoch": 1}, FENCED),
        ({"epoch": -1}, FENCED),
    ],
    ids=str,
)
def test_request_must_come_from_the_ids_producer(producer, topic, group, wrong, error):
    producer.add(topic)
    other = producer.twin(**wrong)

    assert other.add_error(topic) == error
    assert other.try_add_offsets(group).error_code == error
    for version in 4, 5:
        expect_producer(other.try_end(COMMIT, version), error)
    assert partitions_in(producer) == {(topic.name, 0)}


@versions("EndTxn")
@both_outcomes
def test_end_writes_a_marker_and_from_version_5_moves_the_epoch(
    conn, producer, topic, version, commit
):
    producer.write(topic, b"a")
    epoch, before = int(version >= 5), now_ms()

    expect_producer(producer.try_end(commit, version), NONE, producer.id, epoch)

    ended = producer.wait_for_state("CompleteCommit" if commit else "CompleteAbort")
    assert (ended.producer_epoch, ended.topics) == (epoch, [])
    _, marker = api.read_log(conn, topic)
    assert (marker.attributes, marker.base_offset, marker.last_offset) == (0x30, 1, 1)
    assert (marker.producer_id, marker.producer_epoch) == (producer.id, epoch)
    assert marker.base_sequence == -1
    assert before <= marker.max_timestamp <= now_ms()
    index = groups.partition_of(producer.name, transactions.PARTITIONS)
    state = api.describe(conn, transactions.STATE).partitions
    (coordinator_epoch,) = [it.leader_epoch for it in state if it.partition_index == index]
    (record,) = marker.records
    assert record.key == bytes([0, 0, 0, commit])
    assert record.value == bytes(2) + coordinator_epoch.to_bytes(4)


def reach(producer, topic, state):
    """With an epoch before it, and one before that."""
    producer.init().init()
    if state != "Empty":
        producer.write(topic, b"a")
    if state.endswith(("Commit", "Abort")):
        producer.decide(state.endswith("Commit"))
    producer.wait_for_state(state)


# By state: the answers to a commit and to an abort at the current epoch, then at the one before.
CLASSIC = {
    "Empty": (WRONG_STATE, WRONG_STATE, FENCED, FENCED),
    "Ongoing": (NONE, NONE, FENCED, FENCED),
    "CompleteCommit": (NONE, WRONG_STATE, FENCED, FENCED),
    "CompleteAbort": (WRONG_STATE, NONE, FENCED, FENCED),
}
BUMPING = {
    "Empty": (WRONG_STATE, NONE, FENCED, FENCED),
    "Ongoing": (NONE, NONE, FENCED, FENCED),
    "CompleteCommit": (WRONG_STATE, NONE, NONE, WRONG_STATE),
    "CompleteAbort": (WRONG_STATE, NONE, WRONG_STATE, NONE),
}


@both_protocols
@both_outcomes
@pytest.mark.parametrize("age", [0, 1], ids=["current", "previous"])
@pytest.mark.parametrize("state", list(CLASSIC))
def test_end_in_each_state(broker, producer, topic, bumping, commit, age, state):
    reach(producer, topic, state)
    error = (BUMPING if bumping else CLASSIC)[state][2 * age + (not commit)]
    if (state, age, commit) == ("CompleteAbort", 1, COMMIT) and differs(broker, "late-commit"):
        error = FENCED
    ends = error == NONE and (age == 0 if bumping else state == "Ongoing")
    epoch = producer.epoch + (ends and bumping)

    assert producer.twin(epoch=producer.epoch - 2).try_end(commit).error_code == FENCED
    assert producer.twin(epoch=producer.epoch + 1).try_end(commit).error_code == FENCED
    reply = producer.twin(epoch=producer.epoch - age).try_end(commit)

    expect_producer(reply, error, *(() if error else (producer.id, epoch)))
    after = ("CompleteCommit" if commit else "CompleteAbort") if ends else state
    assert producer.wait_for_state(after).producer_epoch == epoch


@pytest.mark.direct("WriteTxnMarkers holds the transaction up")
@both_protocols
@pytest.mark.parametrize("state", ["PrepareCommit", "PrepareAbort"])
def test_end_while_markers_are_on_their_way(broker, producer, blocked, bumping, state):
    reach(producer, blocked, state)
    wanted = [CONCURRENT] * 2 + [CONCURRENT if bumping else FENCED] * 2
    if differs(broker, "prepared-wait") and not bumping:
        wanted[:2] = CLASSIC[state.replace("Prepare", "Complete")][:2]
    elif differs(broker, "prepared-wait"):
        wanted[2:] = [NONE, WRONG_STATE] if state == "PrepareCommit" else [FENCED, NONE]

    askers = producer, producer.twin(epoch=producer.epoch - 1)
    found = [each.try_end(commit).error_code for each in askers for commit in (COMMIT, ABORT)]

    assert found == wanted
    assert producer.describe().transaction_state == state


@pytest.mark.direct("WriteTxnMarkers holds the transaction up")
@both_protocols
def test_nothing_begins_until_every_marker_is_written(producer, blocked, topic, group, bumping):
    reach(producer, blocked, "PrepareCommit")

    assert producer.add_error(topic) == CONCURRENT
    assert producer.try_add_offsets(group).error_code == CONCURRENT
    expect_producer(producer.twin(id=-1, epoch=-1).try_init(), CONCURRENT)
    assert producer.try_write(topic, b"b").error_code == (
        CONCURRENT if bumping else Error.NOT_ENOUGH_REPLICAS
    )
    assert producer.try_offset(group, topic, 1) == CONCURRENT
    assert partitions_in(producer) == {(blocked.name, 0)}


def test_late_end_cannot_end_the_next_transaction(conn, topic):
    producer = Producer(conn, bumping=True).init()
    producer.write(topic, b"first")
    late = producer.twin()
    producer.end(COMMIT)
    producer.write(topic, b"second")

    for commit in COMMIT, ABORT:
        expect_producer(late.try_end(commit), FENCED)

    producer.end(ABORT)
    assert read_committed(conn, topic) == [b"first"]


@both_protocols
def test_transaction_ends_though_one_of_its_topics_is_deleted(conn, producer, topic, bumping):
    doomed = api.create_topic(conn)
    for each in doomed, topic:
        producer.write(each, b"a")
    api.delete_topic(conn, doomed)

    producer.end(COMMIT)

    assert read_committed(conn, topic) == [b"a"]


@both_protocols
def test_topic_that_is_made_anew_gets_only_the_marker(conn, producer, topic, bumping):
    producer.write(topic, b"a")
    api.delete_topic(conn, topic)
    again = api.create_topic(conn, name=topic.name)

    producer.end(ABORT)

    assert contents(conn, again) == [ABORT]
    producer.write(again, b"b")
    producer.end(COMMIT)
    assert read_committed(conn, again) == [b"b"]
