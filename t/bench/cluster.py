"""Three nodes beside three Kafka brokers: the pause when a leader goes, and the CPU of replication.

Every node of both is a voter, and both fence after three seconds. Traffic is plaintext for clients;
ours uses mutual TLS between nodes, or none where a figure says so, and Kafka none.
"""

import contextlib
import itertools
import threading
import time
from typing import Any

from confluent_kafka import Producer
from contenders import KAFKA_SETTINGS, Cost, Plan, tuned_jvm, wait_until_emptied
from figures import NO_TARGET, Figure, Transfer, in_rounds
from raw import LARGE, SMALL, Load, warm_up

from rig import api
from rig.broker import Broker
from rig.host import wait_for
from rig.kafka import Kafka
from rig.nodes import Nodes

IDS = (1, 2, 3)
METADATA_LOG = {"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}


class Voter(Kafka):
    def __init__(self, node_id: int, group: list["Voter"]) -> None:
        settings = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}
        super().__init__(
            KAFKA_SETTINGS | settings | {"min.insync.replicas": 2}, jvm_options=tuned_jvm(2)
        )
        self.node_id = node_id
        self.group = group
        self.cluster_id = group[0].cluster_id if group else self.cluster_id

    def properties(self) -> dict[str, object]:
        key = "controller.quorum.voters"
        voters = ",".join(str(Kafka.properties(each)[key]) for each in self.group)
        return super().properties() | {key: voters}


def start_kafka(stack: contextlib.ExitStack) -> list[Broker]:
    group: list[Voter] = []
    for node_id in IDS:
        group.append(Voter(node_id, group))
        stack.callback(group[-1]._discard)
    for each in group:
        each.start(ready=False)
    for each in group:
        each.wait_until_ready(timeout=120)
    return list(group)


def start_ours(stack: contextlib.ExitStack, insecure: bool = False) -> list[Broker]:
    return list(stack.enter_context(Nodes(IDS, insecure=insecure, log_level="warn")))


def call(node: Broker, api_name: str, version: int, **fields: Any) -> Any:
    with node.connect() as conn:
        return conn.call(api_name, version, **fields)


def create_topic(nodes: list[Broker], leader: Broker) -> api.Topic:
    """With three replicas, all in sync."""

    def whole() -> bool:
        return all(len(call(it, "DescribeCluster", 2).brokers) == 3 for it in nodes)

    wait_for(whole, "three brokers", 60)
    with leader.connect() as conn:
        conn.replicas = [leader.node_id, *(it.node_id for it in nodes if it is not leader)]
        topic = api.create_topic(conn)
        wait_for(lambda: len(api.describe(conn, topic).partitions[0].isr_nodes) == 3, "the ISR")
    return topic


def longest_pause(nodes: list[Broker], is_controller: bool, clean: bool) -> float:
    """Between two acknowledgements of a producer that writes a record every 5 ms."""

    def find_controller() -> Any:
        log = call(nodes[0], "DescribeQuorum", 1, topics=[METADATA_LOG])
        return log.topics and log.topics[0].partitions[0].error_code == 0 and log

    controller = wait_for(find_controller, "a controller").topics[0].partitions[0].leader_id
    leader = next(it for it in nodes if (it.node_id == controller) == is_controller)
    topic = create_topic(nodes, leader)
    times: list[float] = []
    producer = Producer(
        {
            "bootstrap.servers": ",".join(each.address() for each in nodes),
            "enable.idempotence": True,
            "linger.ms": 0,
            "retry.backoff.ms": 20,
            "retry.backoff.max.ms": 50,
            "reconnect.backoff.ms": 20,
            "reconnect.backoff.max.ms": 50,
            "log_level": 0,
        }
    )

    def note(error: object, _: object) -> None:
        assert error is None, error
        times.append(time.monotonic())

    def write(count: int) -> None:
        goal, deadline = len(times) + count, time.monotonic() + 60
        while len(times) < goal:
            assert time.monotonic() < deadline, "writes did not resume"
            producer.produce(topic.name, b"x", partition=0, on_delivery=note)
            time.sleep(0.005)
            producer.poll(0)

    write(100)
    del times[:-1]
    ending = threading.Thread(target=leader.stop if clean else leader.kill)
    ending.start()
    while ending.is_alive():
        write(1)
    write(100)
    assert producer.flush(30) == 0
    leader.start(ready=False)  # type: ignore[call-arg]
    leader.wait_until_ready(timeout=120)
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def replication_cost(nodes: list[Broker], load: Load) -> Cost:
    """The CPU time is that of all three nodes."""
    topic = create_topic(nodes, nodes[0])
    spent, _ = load.round_trip(nodes[0], topic, *nodes[1:])

    with nodes[0].connect() as conn:
        assert len(api.describe(conn, topic).partitions[0].isr_nodes) == 3
        api.delete_topic(conn, topic)
    wait_until_emptied(*nodes)
    return spent


def measure(plan: Plan) -> list[Figure]:
    large, small = LARGE.sized(plan.round_mib * 3 / 4), SMALL.sized(plan.round_mib / 2)
    transfers = {
        large: Transfer("three nodes, acks=all, 1 MiB batches", 2),
        small: Transfer("three nodes, acks=all, 16 KiB batches", 2),
    }
    with_tls = Figure("1 MiB batches with TLS between our nodes, CPU s per GiB", NO_TARGET)
    figures = [*itertools.chain(*transfers.values()), with_tls]
    pauses = {
        (False, False): Figure("pause after a leader's kill -9, s", 4),
        (True, False): Figure("pause after the kill -9 of a leader and controller, s", 6),
        (False, True): Figure("pause after a leader's graceful stop, s", 0.3),
        (True, True): Figure("pause after the graceful stop of both, s", 0.3),
    }

    with contextlib.ExitStack() as stack:
        ours, plain, kafka = start_ours(stack), start_ours(stack, insecure=True), start_kafka(stack)
        for nodes in plain, kafka:
            topic = create_topic(nodes, nodes[0])
            warm_up(nodes[0], topic, plan)
            with nodes[0].connect() as conn:
                api.delete_topic(conn, topic)

        for _ in in_rounds(plan, figures):
            for (load, transfer), nodes in itertools.product(transfers.items(), (plain, kafka)):
                transfer.add(nodes[0], replication_cost(nodes, load), load.gib)
            with_tls.add(ours[0], replication_cost(ours, large).cpu_seconds / large.gib)

        for nodes, rounds in (ours, plan.starts), (kafka, 1):
            for (is_controller, clean), figure in pauses.items():
                for _ in range(rounds):
                    figure.add(nodes[0], longest_pause(nodes, is_controller, clean))

    return [*figures, *pauses.values()]
