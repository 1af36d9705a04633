"""What partitions cost while nothing happens in them, at two sizes, against a node with ten.

Workers may have 1,024 descriptors. On the single node every partition holds a record, and so has
its files. The work is always in one topic of ten partitions.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from contenders import Plan, cost_of, cpu_seconds, pss_megabytes, wait_until_quiet
from figures import NO_TARGET, Figure
from raw import Load

from rig import api, records, schema
from rig.broker import Broker
from rig.errors import Error
from rig.nginx import Nginx
from rig.nodes import Nodes
from rig.wire import Connection, decode_response

PARTITIONS = 50_000
PER_TOPIC = 500
BUSY = 10
SESSION_ID = slice(11, 15)  # in a reply that is too long for the rig to decode quickly
LIMITS: dict[str, Any] = {"log_level": "warn", "main": "worker_rlimit_nofile 1024;"}

# Two runs of the same work differ by up to this much.
NO_SLOWER = 1.2


@dataclass
class Site:
    nodes: Sequence[Broker]
    busy: api.Topic
    idle: list[api.Topic] = field(default_factory=list)
    end: int = 0  # of each idle partition

    @property
    def count(self) -> int:
        return len(self.idle) * PER_TOPIC

    def partitions(self) -> Iterator[tuple[api.Topic, int]]:
        yield self.busy, BUSY
        yield from ((each, PER_TOPIC) for each in self.idle)


def create(conn: Connection, count: int, replicas: Sequence[int]) -> api.Topic:
    placed = [{"partition_index": it, "broker_ids": replicas} for it in range(count)]
    entry = api.creatable(api.unique_name(), -1, replication_factor=-1, assignments=placed)
    (result,) = conn.call("CreateTopics", 7, topics=[entry], timeout_ms=60000).topics
    assert result.error_code == Error.NONE, result
    return api.Topic(result.name, result.topic_id)


def populate(nodes: Sequence[Broker], count: int) -> Site:
    """The first node leads them all."""
    replicas = [each.node_id for each in nodes]
    with nodes[0].connect(timeout=60) as conn:
        busy = create(conn, BUSY, replicas)
        return Site(
            nodes, busy, [create(conn, PER_TOPIC, replicas) for _ in range(count // PER_TOPIC)]
        )


def append_to_each(site: Site) -> None:
    site.end += 1
    for topic, count in site.partitions():
        Load(1, 100, count, connections=BUSY, in_flight=1, partitions=count).produce(
            site.nodes[0], topic
        )


def append_cost(site: Site) -> float:
    load = Load(1, 100, 10_000, connections=BUSY, in_flight=1, partitions=BUSY)
    leader, *others = site.nodes

    def stored() -> int:
        return sum(api.end_offset(conn, site.busy, it) for it in range(BUSY))

    with leader.connect() as conn:
        before = stored()
        cost = load.produce(leader, site.busy, *others)
        assert stored() == before + load.requests
        for topic in site.busy, *site.idle[-1:]:
            sizes = {len(each.isr_nodes) for each in api.describe(conn, topic).partitions}
            assert sizes == {len(site.nodes)}, "a follower has left an ISR"
    return cost.cpu_seconds / load.requests


def session_cost(site: Site) -> float:
    """Of an append and the Fetch that waits for it, in a session that holds every partition."""
    node, batch, count = site.nodes[0], records.batch([bytes(100)]), 1000

    with node.connect() as writer, node.connect() as reader:
        ends = {it: api.end_offset(writer, site.busy, it) for it in range(BUSY)}
        wanted = [
            api.fetch_topic(each, dict.fromkeys(range(PER_TOPIC), site.end)) for each in site.idle
        ]
        wanted.append(api.fetch_topic(site.busy, ends))
        reader.send("Fetch", 16, topics=wanted, session_epoch=0)
        session = int.from_bytes(reader.discard_reply()[SESSION_ID])
        assert session, "the fetch got no session"
        waiting = {"session_id": session, "min_bytes": 1, "max_wait_ms": 10_000}

        before = cpu_seconds(node)
        for number in range(count):
            moved = [api.fetch_topic(site.busy, {0: ends[0] + number})]
            reader.send("Fetch", 16, topics=moved, session_epoch=number + 1, **waiting)
            api.append(writer, site.busy, batch)
            ((result,),) = (each.partitions for each in reader.receive().responses)
            assert result.records[16:] == batch[16:]
        return (cpu_seconds(node) - before) / count


def compare(
    plan: Plan, name: str, cost: Callable[[Site], float], sites: Sequence[Site]
) -> Iterator[Figure]:
    """The first site is the yardstick. They take turns."""
    rounds = [[*map(cost, sites)] for _ in range(1 + 2 * plan.rounds)][1:]
    yield Figure(
        f"{name} among {BUSY} partitions, CPU µs", NO_TARGET, [it[0] * 1e6 for it in rounds]
    )
    for index, site in enumerate(sites[1:], 1):
        ratios = [it[index] / it[0] for it in rounds]
        yield Figure(f"{name} among {site.count:,}, times that", NO_SLOWER, ratios)


def when_loaded(site: Site) -> float:
    """ListOffsets waits for the load of each partition that it names."""
    latest = [{"partition_index": it, "timestamp": api.LATEST} for it in range(PER_TOPIC)]
    body = schema.encode(
        "ListOffsetsRequest",
        9,
        {"replica_id": -1, "topics": [{"name": site.busy.name, "partitions": latest}]},
    )

    with site.nodes[0].connect(timeout=120) as conn:
        replies = []
        for topic in site.idle:
            conn.send("ListOffsets", 9, body.replace(site.busy.name.encode(), topic.name.encode()))
            replies.append(conn.discard_reply())
    now = time.perf_counter()

    for reply in replies:
        (listed,) = decode_response("ListOffsets", 9, reply)[1].topics
        assert [each.offset for each in listed.partitions] == [site.end] * PER_TOPIC
    return now


def restarts(plan: Plan, site: Site, after_writes: bool) -> Iterator[Figure]:
    """From the signal to stop."""
    (node,) = site.nodes
    name = f"clean restart with {site.count:,}{', all just written' * after_writes}"
    served = Figure(f"{name}, until an append is acknowledged, s", 3)
    loaded = Figure(f"{name}, until all have answered, s", NO_TARGET if after_writes else 3)

    for _ in range(plan.starts):
        if after_writes:
            append_to_each(site)
        else:
            wait_until_quiet(node)
        began = time.perf_counter()
        node.restart()
        with node.connect() as conn:
            api.append(conn, site.busy, records.batch([b"next"]))
        served.add(node, time.perf_counter() - began)
        loaded.add(node, when_loaded(site) - began)

    yield from (served, loaded)


def at_rest(plan: Plan, site: Site, yardstick: Site) -> Iterator[Figure]:
    name = f"{site.count:,} idle partitions{' on three nodes' * (len(site.nodes) > 1)}"
    memory = Figure(f"{name}, KiB for each replica", 2 if len(site.nodes) == 1 else NO_TARGET)
    cpu = Figure(f"{name}, % of a core", NO_TARGET)

    for node in site.nodes:
        wait_until_quiet(node)
    for _ in range(plan.rounds):
        more_mb = sum(map(pss_megabytes, site.nodes)) - sum(map(pss_megabytes, yardstick.nodes))
        memory.ours.append(more_mb * 1e6 / 1024 / site.count / len(site.nodes))
        cost = cost_of(lambda: time.sleep(plan.idle_seconds), *site.nodes)
        cpu.ours.append(100 * cost.cpu_seconds / cost.seconds)

    yield from (memory, cpu)


def single_node(plan: Plan, counts: Sequence[int]) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        sites = []
        for count in 0, *counts:
            sites.append(populate([stack.enter_context(Nginx(**LIMITS))], count))
            append_to_each(sites[-1])
            if count:
                yield from restarts(plan, sites[-1], after_writes=True)
                yield from restarts(plan, sites[-1], after_writes=False)
                yield from at_rest(plan, sites[-1], sites[0])

        yield from compare(plan, "an append", append_cost, sites)
        yield from compare(plan, "an append and its fetch in a session", session_cost, sites)


def followers(plan: Plan, counts: Sequence[int]) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        sites = []
        for count in 0, *counts:
            sites.append(populate([*stack.enter_context(Nodes(insecure=True, **LIMITS))], count))
            if count:
                yield from at_rest(plan, sites[-1], sites[0])

        yield from compare(plan, "an append on three nodes", append_cost, sites)


def measure(plan: Plan) -> list[Figure]:
    counts = [max(round(it / PER_TOPIC), 1) * PER_TOPIC for it in plan.sizes(PARTITIONS)]
    return [*single_node(plan, counts), *followers(plan, counts)]
