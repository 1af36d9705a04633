"""Idempotent producers: sequences, epochs, retries and expiry."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import api
from rig.errors import Error
from rig.expect import expect
from rig.host import now_ms, wait_for
from rig.records import Record, batch, values_of
from rig.replies import not_produced, produced

LAST_SEQUENCE = 2**31 - 1


class Producer:
    """Sends batches whose values are their sequence numbers."""

    def __init__(self, conn, topic):
        self.conn = conn
        self.topic = topic
        self.id = api.new_producer_id(conn)
        self.timestamp = now_ms()

    def batch(self, sequence, count=1, epoch=0):
        records = [Record(b"%d" % (sequence + n), timestamp=self.timestamp) for n in range(count)]
        return batch(records, producer_id=self.id, producer_epoch=epoch, base_sequence=sequence)

    def send(self, sequence, count=1, epoch=0, partition=0):
        return api.produce(self.conn, self.topic, self.batch(sequence, count, epoch), partition)

    def duplicate_of(self, offset):
        """Kafka answers a retry with the batch's timestamp, even on a topic with create times."""
        return produced(offset, log_append_time_ms=self.timestamp)


OUT_OF_ORDER = not_produced(Error.OUT_OF_ORDER_SEQUENCE_NUMBER, log_start_offset=0)
FENCED = not_produced(Error.INVALID_PRODUCER_EPOCH, log_start_offset=0)


@pytest.fixture
def producer(conn, topic):
    return Producer(conn, topic)


def test_retried_batch_keeps_its_offset(conn, topic, producer):
    """P1"""
    for sequence in range(5):
        expect(producer.send(sequence), **produced(sequence))
    for sequence in range(5):
        expect(producer.send(sequence), **producer.duplicate_of(sequence))
    assert api.end_offset(conn, topic) == 5


def test_only_the_last_five_batches_are_remembered(producer):
    """P1"""
    for sequence in range(6):
        expect(producer.send(sequence), **produced(sequence))
    expect(producer.send(0), **OUT_OF_ORDER)
    expect(producer.send(1), **producer.duplicate_of(1))


@pytest.mark.parametrize(("sequence", "count"), [(4, 1), (0, 2), (0, 4), (1, 2), (2, 2)])
def test_gap_or_overlap_is_refused(producer, sequence, count):
    """P1"""
    expect(producer.send(0, count=3), **produced(0))
    expect(producer.send(sequence, count), **OUT_OF_ORDER)
    expect(producer.send(0, count=3), **producer.duplicate_of(0))
    expect(producer.send(3), **produced(3))


def test_higher_epoch_starts_at_sequence_0_and_fences_the_lower(producer):
    """P1"""
    expect(producer.send(0, epoch=1), **produced(0))
    expect(producer.send(1, epoch=0), **FENCED)
    expect(producer.send(1, epoch=3), **OUT_OF_ORDER)
    expect(producer.send(1, epoch=1), **produced(1))

    expect(producer.send(0, epoch=3), **produced(2))
    expect(producer.send(0, epoch=3), **producer.duplicate_of(2))
    expect(producer.send(1, epoch=1), **FENCED)
    expect(producer.send(1, epoch=3), **produced(3))


@pytest.mark.parametrize(("count", "following"), [(2, 0), (5, 3)], ids=["between", "within"])
def test_sequence_wraps_to_0(producer, count, following):
    """P1"""
    expect(producer.send(LAST_SEQUENCE - 1, count), **produced(0))
    expect(producer.send(following + 1), **OUT_OF_ORDER)
    expect(producer.send(following), **produced(count))
    expect(producer.send(LAST_SEQUENCE - 1, count), **producer.duplicate_of(0))


def test_unknown_producer_may_start_anywhere(producer):
    """P2"""
    expect(producer.send(41, epoch=7), **produced(0))
    expect(producer.send(43, epoch=7), **OUT_OF_ORDER)


def test_sequences_belong_to_one_producer_and_partition(conn):
    topic = api.create_topic(conn, partitions=2)
    producers = [Producer(conn, topic) for _ in range(40)]
    for partition in 0, 1:
        for offset, each in enumerate(producers):
            expect(each.send(0, partition=partition), **produced(offset, index=partition))
    for offset, each in enumerate(producers):
        expect(each.send(0), **each.duplicate_of(offset))


def test_refused_batch_does_not_use_up_its_sequence(conn, topic, producer):
    expect(producer.send(0), **produced(0))
    assert api.produce(conn, topic, producer.batch(1)[:-1] + b"!").error_code != Error.NONE
    expect(producer.send(1), **produced(1))


def test_retry_gets_the_original_append_time(conn):
    topic = api.create_topic(conn, configs={"message.timestamp.type": "LogAppendTime"})
    producer = Producer(conn, topic)
    first = producer.send(0)
    wait_for(lambda: now_ms() > first.log_append_time_ms + 5, "the clock to move")
    assert producer.send(0) == first


def test_same_batches_from_many_connections_are_stored_once(broker, conn, topic, producer):
    """P1: a client retries on a new connection while the old one still delivers."""
    conns = [broker.connect() for _ in range(6)]
    with ThreadPoolExecutor(len(conns)) as pool:
        for sequence in range(50):
            data = producer.batch(sequence)
            offsets = pool.map(lambda each, data=data: api.append(each, topic, data), conns)
            assert set(offsets) == {sequence}

    assert values_of(api.read_log(conn, topic)) == [b"%d" % n for n in range(50)]
    for each in conns:
        each.close()


def test_topic_created_again_knows_no_producer(conn, topic, producer):
    """M5"""
    api.append(conn, topic, batch([b"padding"]))
    expect(producer.send(0, epoch=2), **produced(1))
    api.delete_topic(conn, topic)
    api.create_topic(conn, name=topic.name)
    expect(producer.send(0, epoch=1), **produced(0))


def test_expired_producer_may_go_on_with_any_sequence(own_broker):
    """P2"""
    settings = {"producer.id.expiration.ms": 2000, "producer.id.expiration.check.interval.ms": 100}
    with own_broker(settings).connect() as conn:
        producer = Producer(conn, api.create_topic(conn))
        expect(producer.send(0, count=2), **produced(0))

        # A gap is refused for as long as the producer is known.
        wait_for(lambda: producer.send(7).error_code == Error.NONE, "the producer to expire")
        assert now_ms() >= producer.timestamp + 2000
        assert values_of(api.read_log(conn, producer.topic)) == [b"0", b"1", b"7"]


@pytest.mark.parametrize("clean", [True, False], ids=["stop", "kill"])
def test_producers_are_remembered_across_a_restart(own_broker, clean):
    """P1: one producer's batches lie in an earlier segment than the other's."""
    broker = own_broker()
    with broker.connect() as conn:
        topic = api.create_topic(conn, configs={"segment.bytes": 1 << 20})
        early, late = Producer(conn, topic), Producer(conn, topic)
        expect(early.send(0, epoch=2), **produced(0))
        for _ in range(3):
            api.append(conn, topic, batch([bytes(600_000)]))
        for sequence in range(6):
            expect(late.send(sequence), **produced(4 + sequence))

    broker.restart(clean)

    with broker.connect() as conn:
        api.wait_until_served(conn, topic)
        early.conn = late.conn = conn
        expect(early.send(0, epoch=2), **early.duplicate_of(0))
        expect(early.send(1, epoch=1), **FENCED)
        expect(late.send(5), **late.duplicate_of(9))
        expect(late.send(7), **OUT_OF_ORDER)
        expect(late.send(6), **produced(10))
        assert api.new_producer_id(conn) not in (early.id, late.id)
