"""What applications see of a broker that is full."""

import confluent_kafka
import pytest

from capped import capped, fill_with_groups, fill_with_ids, until_refused, write_as
from rig import api
from rig.clients import run
from rig.errors import Error
from rig.host import REPO
from rig.kafka import java


@pytest.fixture(scope="module")
def full():
    """Its address, and a topic."""
    with capped(broker="zone_size 1m; coordinator_size 1m;") as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn)
        fill_with_groups(conn, topic)
        fill_with_ids(conn)
        until_refused(lambda n: write_as(conn, topic, n).error_code)
        yield nginx.address(), topic.name


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_librdkafka_consumer(full, protocol):
    address, topic = full
    settings = {"bootstrap.servers": address, "group.id": "new", "group.protocol": protocol}
    consumer = confluent_kafka.Consumer(settings)
    with pytest.raises(confluent_kafka.KafkaException, match="POLICY_VIOLATION"):
        consumer.commit(offsets=[confluent_kafka.TopicPartition(topic, 0, 1)], asynchronous=False)

    consumer.subscribe([topic])
    assert "group has reached maximum size" in consumer.poll(30).error().str()
    consumer.close()


def test_librdkafka_producer(full):
    address, topic = full
    errors = []
    producer = confluent_kafka.Producer({"bootstrap.servers": address, "enable.idempotence": True})
    producer.produce(topic, b"x", on_delivery=lambda error, _: errors.append(error.code()))
    assert producer.flush(30) == 0
    assert errors == [Error.POLICY_VIOLATION]


def test_librdkafka_names_the_cause_once_it_stops_asking_for_a_transactional_id(full):
    producer = confluent_kafka.Producer({"bootstrap.servers": full[0], "transactional.id": "new"})
    with pytest.raises(confluent_kafka.KafkaException, match="Policy violation"):
        producer.init_transactions(3)


@pytest.mark.slow
def test_java(full):
    printed = run([*java(REPO / "t/java/Refused.java"), *full])
    seen = dict(line.split(" ", 1) for line in printed.splitlines())
    assert "policy" in seen["commit"]
    assert "GroupMaxSizeReachedException" in seen["classic"]
    assert "raise coordinator_size" in seen["consumer"]
    assert "policy" in seen["transactional"]
    assert "PolicyViolationException: idempotent producers fill the zone" in seen["idempotent"]
