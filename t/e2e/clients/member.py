"""A confluent-kafka consumer that reports what it does until its input ends.

    member.py ADDRESS TOPIC GROUP PROTOCOL SESSION_MS NAME

Each line is one write, so members can share a file: NAME, an event, and its numbers. A partition
is reported as revoked before the group learns of it, and a record before its offset is committed.
"""

import os
import select
import sys

from confluent_kafka import Consumer
from group_confluent_kafka import settings_for


def main(address, topic, group, protocol, session_ms, name):
    def report(event, *numbers):
        os.write(1, f"{name} {event} {' '.join(map(str, numbers))}\n".encode())

    def reporter(event):
        return lambda _, partitions: report(event, *(each.partition for each in partitions))

    settings = settings_for(address, group, protocol) | {
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": 100,
        "fetch.wait.max.ms": 100,
        "reconnect.backoff.max.ms": 200,
    }
    if protocol != "consumer":
        settings |= {"session.timeout.ms": session_ms, "heartbeat.interval.ms": 100}

    consumer = Consumer(settings)
    consumer.subscribe([topic], reporter("assigned"), reporter("revoked"), reporter("lost"))
    while not select.select([sys.stdin], [], [], 0)[0]:
        if (message := consumer.poll(0.05)) is not None:
            assert message.error() is None, message.error()
            report("record", message.partition(), message.offset())
            consumer.store_offsets(message)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
