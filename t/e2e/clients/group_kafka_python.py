"""Writes values and reads as many in a group, with the first kafka-python on the path."""

import itertools
import os
import sys

import kafka


def main(address, topic, group, _protocol, *values):
    producer = kafka.KafkaProducer(bootstrap_servers=address)
    for value in values:
        producer.send(topic, value=value.encode(), key=value.encode()).get(timeout=30)
    producer.close()

    consumer = kafka.KafkaConsumer(
        topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest"
    )
    for message in itertools.islice(consumer, len(values)):
        print(message.value.decode())
    consumer.commit()
    consumer.close()


if __name__ == "__main__":
    assert kafka.__version__.startswith(os.environ["KAFKA_PYTHON_VERSION"]), kafka.__file__
    main(*sys.argv[1:])
