"""What time and restarts do to transactions: timeouts, expiry of ids, and the last epoch."""

import time

import pytest

from rig import api, groups, transactions
from rig.cases import differs
from rig.errors import Error
from rig.host import now_ms, wait_for
from rig.transactions import (
    ABORT,
    COMMIT,
    LAST_EPOCH,
    Producer,
    both_protocols,
    contents,
    read_committed,
    stable_fetch,
)

pytest_plugins = ["transacting"]

FORGETFUL = {
    "transactional.id.expiration.ms": 1000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 100,
    "transaction.max.timeout.ms": 60000,
}


@pytest.fixture(scope="session")
def broker(transacting):
    return transacting()


@both_protocols
def test_transaction_is_aborted_at_its_timeout(broker, conn, topic, bumping):
    producer = Producer(conn, bumping, timeout_ms=500).init()
    before = now_ms()
    producer.write(topic, b"a")

    assert producer.wait_for_state("CompleteAbort").producer_epoch == 1

    _, marker = api.read_log(conn, topic)
    assert (transactions.outcome_of(marker), marker.producer_epoch) == (ABORT, 1)
    assert marker.max_timestamp >= before + 499
    assert producer.try_write(topic, b"b").error_code == Error.INVALID_PRODUCER_EPOCH
    fenced = differs(broker, "late-commit") or not bumping
    error = Error.PRODUCER_FENCED if fenced else Error.INVALID_TXN_STATE
    assert producer.try_end(COMMIT).error_code == error
    assert producer.try_end(ABORT).error_code == (Error.NONE if bumping else Error.PRODUCER_FENCED)


@both_protocols
def test_producer_goes_on_after_a_timeout(conn, topic, bumping):
    producer = Producer(conn, bumping, timeout_ms=300).init()
    producer.add(topic)
    producer.wait_for_state("CompleteAbort")

    producer.timeout_ms = 60000
    producer.init().write(topic, b"a")
    producer.end(COMMIT)

    assert contents(conn, topic) == [ABORT, b"a", COMMIT]


def test_timeout_counts_from_the_transactions_start_and_not_while_there_is_none(conn, topic):
    idle, busy = (Producer(conn, timeout_ms=500).init() for _ in range(2))

    wait_for(lambda: busy.add_error(topic) == Error.PRODUCER_FENCED, "the timeout")

    assert (idle.describe().transaction_state, idle.describe().producer_epoch) == ("Empty", 0)


def test_idle_ids_expire_and_one_with_an_open_transaction_stays(transacting):
    with transacting(FORGETFUL).connect() as conn:
        topic = api.create_topic(conn)
        assert Producer(conn, timeout_ms=60001).try_init().error_code == (
            Error.INVALID_TRANSACTION_TIMEOUT
        )
        (busy := Producer(conn).init()).write(topic, b"busy")
        (done := Producer(conn).init()).write(topic, b"done")
        done.end(COMMIT)
        before = time.monotonic()
        unused = Producer(conn).init()

        for each in unused, done:
            wait_for(lambda each=each: each.describe().error_code, "the id to expire")
            assert each.describe().error_code == Error.TRANSACTIONAL_ID_NOT_FOUND
            assert transactions.stored_states(conn, each.name)[-1] is None
        assert time.monotonic() - before > 0.99

        assert done.add_error(topic) == Error.INVALID_PRODUCER_ID_MAPPING
        old = done.id
        assert (done.init().id != old, done.epoch) == (True, 0)
        busy.end(COMMIT)
        assert read_committed(conn, topic) == [b"busy", b"done"]


@pytest.mark.parametrize("clean", [True, False], ids=["stopped", "killed"])
def test_transactions_go_on_after_a_restart(own_broker, group, clean):
    broker = own_broker(transactions.SETTINGS)
    transactions.wait_for_coordinators(broker)
    with broker.connect() as conn:
        topic, other = api.create_topic(conn), api.create_topic(conn)
        ended, classic, bumping = (Producer(conn, each).init() for each in (True, False, True))
        ended.write(topic, b"aborted")
        repeater = ended.twin()
        ended.end(ABORT)
        for each, source in (classic, topic), (bumping, other):
            each.write(topic, b"before")
            each.send_offset(group, source, 5)
        described = [each.describe() for each in (ended, classic, bumping)]

    broker.restart(clean)

    transactions.wait_for_coordinators(broker)
    with broker.connect() as conn:
        api.wait_until_served(conn, topic)
        ended.conn = classic.conn = bumping.conn = repeater.conn = conn
        assert [each.describe() for each in (ended, classic, bumping)] == described
        assert transactions.stable_offset(conn, topic) == 2
        assert stable_fetch(conn, group, topic) == (Error.UNSTABLE_OFFSET_COMMIT, -1)
        assert repeater.try_end(ABORT).producer_epoch == ended.epoch

        for each, commit in (classic, COMMIT), (bumping, ABORT):
            each.write(topic, b"after")
            each.end(commit)
        assert read_committed(conn, topic) == [b"before", b"after"]
        assert groups.committed(conn, group) == {(topic.name, 0): 5}


def test_dead_producers_offset_is_pending_across_a_restart_until_its_timeout(own_broker, group):
    """T3: Kafka loses the marker of an abort that comes while it starts, so it must look later."""
    later = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 15000}
    broker = own_broker(transactions.SETTINGS | later)
    transactions.wait_for_coordinators(broker)
    with broker.connect() as conn:
        topic, other = api.create_topic(conn), api.create_topic(conn)
        for each, timeout_ms in (other, 600000), (topic, 1500):
            groups.commit(conn, group, each, 1)
            Producer(conn, timeout_ms=timeout_ms).init().send_offset(group, each, 2)

    broker.restart(clean=False)

    transactions.wait_for_coordinators(broker)
    with broker.connect() as conn:
        assert groups.committed(conn, group) == {(topic.name, 0): 1, (other.name, 0): 1}
        wait_for(lambda: stable_fetch(conn, group, topic, 7) == (Error.NONE, 1), "the timeout")
        assert stable_fetch(conn, group, other, 7) == (Error.UNSTABLE_OFFSET_COMMIT, -1)


def exhaust(producer):
    """Brings it to its last epoch, with many requests in flight."""
    request = {"transactional_id": producer.name, "transaction_timeout_ms": producer.timeout_ms}
    while left := min(LAST_EPOCH - producer.epoch, 500):
        for _ in range(left):
            producer.conn.send("InitProducerId", 5, **request)
        producer.epoch = [producer.conn.receive() for _ in range(left)][-1].producer_epoch
        assert producer.epoch > 0


@pytest.mark.slow
def test_renewal_at_the_last_epoch_gives_a_new_producer_id(producer, topic):
    exhaust(producer)
    producer.write(topic, b"last")
    producer.end(COMMIT)
    old = producer.twin()

    producer.init()

    assert (producer.id != old.id, producer.epoch) == (True, 0)
    assert old.add_error(topic) == Error.INVALID_PRODUCER_ID_MAPPING
    producer.write(topic, b"first")
    producer.end(COMMIT)
    assert read_committed(producer.conn, topic) == [b"last", b"first"]


@pytest.mark.slow
@both_protocols
def test_successor_aborts_a_transaction_of_the_last_epoch(conn, producer, topic, bumping):
    exhaust(producer)
    producer.write(topic, b"last")

    successor = producer.successor()

    assert successor.id != producer.id
    assert api.read_log(conn, topic)[-1].producer_epoch == LAST_EPOCH + 1
    assert producer.try_write(topic, b"zombie").error_code != Error.NONE
    assert producer.try_end(COMMIT).error_code == Error.INVALID_PRODUCER_ID_MAPPING
    successor.write(topic, b"first")
    successor.end(COMMIT)
    assert contents(conn, topic) == [b"last", ABORT, b"first", COMMIT]


@pytest.mark.slow
def test_end_at_the_last_epoch_gives_a_new_producer_id(conn, topic):
    exhaust(producer := Producer(conn, bumping=True).init())
    producer.write(topic, b"last")
    old = producer.twin()

    producer.end(COMMIT)

    assert (producer.id != old.id, producer.epoch) == (True, 0)
    marker = api.read_log(conn, topic)[-1]
    assert (marker.producer_id, marker.producer_epoch) == (old.id, LAST_EPOCH + 1)
    again = old.try_end(COMMIT)
    assert (again.error_code, again.producer_id, again.producer_epoch) == (0, producer.id, 0)
    assert old.try_end(ABORT).error_code == Error.INVALID_TXN_STATE
    producer.write(topic, b"first")
    producer.end(COMMIT)
    assert read_committed(conn, topic) == [b"last", b"first"]
