"""What groups cost: the wait of a new consumer, and the CPU that idle groups take.

The wait runs from making a confluent-kafka consumer, in a new group on a running broker, to its
first record: connecting, finding the coordinator, joining, looking up offsets and fetching. Kafka
runs with `group.initial.rebalance.delay.ms` at 0, our default, and not at its own 3 seconds. Of
the wait, librdkafka's own timers take 100 ms before it looks up the first offset, and often 50 ms
before its second connection.

An idle group is one raw member, on a connection of its own, that only heartbeats, at the default
interval of its protocol. The heartbeats are spread evenly over the interval.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack

from confluent_kafka import Consumer
from contenders import Plan, cpu_seconds, kafka, ours
from figures import Figure
from footprint import write_first_record

from rig import groups
from rig.api import Topic
from rig.broker import Broker
from rig.errors import Error
from rig.wire import Connection

GROUPS = 1000
HEARTBEAT_SECONDS = {"classic": 3, "consumer": 5}


def first_record_ms(broker: Broker, topic: Topic, protocol: str) -> float:
    settings = {"bootstrap.servers": broker.address(), "auto.offset.reset": "earliest"}
    began = time.perf_counter()
    consumer = Consumer(settings | {"group.id": groups.unique_group(), "group.protocol": protocol})
    consumer.subscribe([topic.name])
    message = consumer.poll(30)
    elapsed = time.perf_counter() - began
    assert message is not None and message.value() == b"first"
    consumer.close()
    return elapsed * 1000


def idle_member(conn: Connection, topic: Topic, protocol: str) -> Callable[[], int]:
    """Joins a new group, and returns a function that heartbeats and gives the error code."""
    if protocol == "classic":
        member = groups.Member(conn, groups.unique_group(), session_timeout_ms=45000)
        groups.stabilize(member)
        return member.heartbeat

    consumer = groups.Consumer(conn, groups.unique_group(), topic)
    assert consumer.join().error_code == Error.NONE
    return lambda: consumer.heartbeat().error_code


def idle_percents(broker: Broker, topic: Topic, protocol: str, rounds: int) -> list[float]:
    """The share of a core in each of some intervals."""
    interval, percents = HEARTBEAT_SECONDS[protocol], []
    with ExitStack() as stack:
        conns = [stack.enter_context(broker.connect()) for _ in range(GROUPS)]
        heartbeats = [idle_member(conn, topic, protocol) for conn in conns]
        for _ in range(rounds):
            used, began = cpu_seconds(broker), time.perf_counter()
            for number, heartbeat in enumerate(heartbeats, 1):
                assert heartbeat() == Error.NONE
                time.sleep(max(began + interval * number / GROUPS - time.perf_counter(), 0))
            percents.append(100 * (cpu_seconds(broker) - used) / (time.perf_counter() - began))
    return percents


def measure(plan: Plan) -> list[Figure]:
    rounds = plan.warm_rounds + plan.rounds
    figures = []

    for protocol in HEARTBEAT_SECONDS:
        wait = Figure(f"new group to first record, {protocol} protocol, ms", limit=200)
        idle = Figure(f"{GROUPS} idle groups, {protocol} protocol, % of a core", limit=5)
        figures += [wait, idle]

        for make in (lambda: ours(connections=4 * GROUPS)), kafka:
            with make() as broker:
                topic = write_first_record(broker)
                groups.wait_for_coordinator(broker)
                waits = [first_record_ms(broker, topic, protocol) for _ in range(rounds)]
                for sample in waits[plan.warm_rounds :]:
                    wait.add(broker, sample)
                for sample in idle_percents(broker, topic, protocol, rounds)[plan.warm_rounds :]:
                    idle.add(broker, sample)

    return figures
