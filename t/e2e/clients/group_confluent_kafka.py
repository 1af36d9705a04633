"""Writes values and reads as many in a group, as rig/consumers.py describes."""

import sys

from confluent_kafka import Consumer, Producer

PROTOCOLS = {
    "eager": {"partition.assignment.strategy": "range"},
    "cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}


def settings_for(address, group, protocol):
    settings = {"bootstrap.servers": address, "group.id": group, "auto.offset.reset": "earliest"}
    return settings | PROTOCOLS[protocol]


def main(address, topic, group, protocol, *values):
    producer = Producer({"bootstrap.servers": address})
    for value in values:
        producer.produce(topic, value, key=value)
    producer.flush()

    consumer = Consumer(settings_for(address, group, protocol))
    consumer.subscribe([topic])
    for message in consumer.consume(len(values)):
        assert message.error() is None, message.error()
        print(message.value().decode())
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
