"""Writes and reads records with confluent-kafka, and so with a current librdkafka."""

import time

import lines
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition


def settings_for(address, certificate):
    tls = {"security.protocol": "SSL", "ssl.ca.location": certificate} if certificate else {}
    return {"bootstrap.servers": address} | tls | sasl_settings(certificate)


def sasl_settings(certificate):
    if not (login := lines.login()):
        return {}
    mechanism, name, secret = login
    protocol = "SASL_SSL" if certificate else "SASL_PLAINTEXT"
    settings = {"security.protocol": protocol, "sasl.mechanism": mechanism}
    if mechanism == "OAUTHBEARER":
        return settings | {"oauth_cb": lambda _: (secret, time.time() + 600)}
    return settings | {"sasl.username": name, "sasl.password": secret}


def write(settings, topic, partition, codec, records):
    producer = Producer(settings | {"compression.type": codec, "enable.idempotence": True})
    errors = []
    for key, value, headers in records:
        producer.produce(
            topic,
            value,
            key,
            partition,
            headers=headers,
            on_delivery=lambda error, _: errors.append(error),
        )
    producer.flush()
    assert errors == [None] * len(records), errors


def read(settings, topic, partitions, count):
    # The library insists on a group id, even for a consumer that joins no group.
    consumer = Consumer(settings | {"group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, i, OFFSET_BEGINNING) for i in range(partitions)])
    for m in consumer.consume(count):
        assert m.error() is None, m.error()
        yield m.partition(), m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers() or []
    consumer.close()


if __name__ == "__main__":
    lines.main(settings_for, write, read)
