"""Writes and reads without a pause, with confluent-kafka, in a classic group.

t/e2e/rig/traffic.py describes the arguments and the lines.
"""

import os
import select
import sys
import threading
from pathlib import Path

from confluent_kafka import Consumer, Producer


def report(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def report_record(event, error, message):
    if error:
        report("failed", error)
    else:
        report(event, message.partition(), message.offset(), message.value().split()[0].decode())


def write(settings, topic, partitions, name):
    producer = Producer(settings | {"enable.idempotence": True, "acks": "all"})
    number = 0
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        padding = "." * (100_000 if number % 101 == 0 else 100)
        producer.produce(
            topic,
            f"{name}-{number} {padding}",
            partition=number % partitions,
            on_delivery=lambda error, message: report_record("acknowledged", error, message),
        )
        producer.poll(0)
        number += 1
    producer.flush()
    report("sent", number)
    sys.stdin.read()


def main(properties, topic, partitions, name, group):
    given = dict(line.split("=", 1) for line in Path(properties).read_text().splitlines())
    settings = {key: given[key] for key in ("bootstrap.servers", "security.protocol")}
    settings["ssl.ca.location"] = given["ssl.truststore.location"]
    settings["reconnect.backoff.max.ms"] = 1000

    writer = threading.Thread(target=write, args=(settings, topic, int(partitions), name))
    writer.start()
    reading = {"group.id": group, "auto.offset.reset": "earliest", "check.crcs": True}
    consumer = Consumer(settings | reading | {"auto.commit.interval.ms": 200})
    consumer.subscribe([topic])
    while writer.is_alive():
        if (message := consumer.poll(0.1)) is not None:
            report_record("read", message.error(), message)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
