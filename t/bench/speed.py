"""One node under the load generator, beside Kafka and the floor.

All three stay up and take turns round by round, so that a change in the machine's speed falls on
each, and so that every load helps to warm Kafka's JVM.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from contenders import NEAR_FLOOR, Cost, Plan, ours, tuned_kafka
from figures import NO_TARGET, Figure, Transfer, in_rounds, in_turn
from raw import LARGE, SMALL, Floor, Load, fresh_topic

from rig.broker import Broker

SINGLE = Load(1, 100, connections=100, in_flight=1, partitions=10)
FLUSHED = Load(1, connections=64, in_flight=1)

# Under BBR, one connection's sendfile can cost twice another's, by whether the kernel paces it.
PLAIN_READS, TLS_READS = 16, 2

# Its figures, and what adds one server's samples to them.
Row = tuple[list[Figure], Callable[[Broker], None]]


def both_ways(
    name: str, load: Load, produce: tuple[float, float], fetch: tuple[float, float]
) -> Row:
    """Each target is a lead on Kafka and a lag behind the floor."""
    written, read = Transfer(f"produce, {name}", *produce), Transfer(f"fetch, {name}", *fetch)
    reads = TLS_READS if load.tls else PLAIN_READS

    def trial(server: Broker) -> None:
        with fresh_topic(server) as topic:
            for way, cost in zip(
                (written, read), load.round_trip(server, topic, reads=reads), strict=True
            ):
                way.add(server, cost, load.gib)

    return [*written, *read], trial


def compressed(name: str, load: Load) -> Row:
    """The floor does not decompress, so it takes no part."""
    written = Transfer(f"produce, {name}, {load.codec}", 1.5)

    def trial(server: Broker) -> None:
        if not isinstance(server, Floor):
            written.add(server, produce_and_check(server, load), load.gib)

    return [*written], trial


def produce_and_check(
    server: Broker, load: Load, configs: Mapping[str, object] | None = None
) -> Cost:
    with fresh_topic(server, load.partitions, configs) as topic:
        return load.round_trip(server, topic)[0]


def single_records(load: Load) -> Row:
    name = f"100-byte requests, {load.connections} connections, {load.in_flight} in flight"
    cpu = Figure(f"{name}, CPU µs each", times=4)
    rate = Figure(f"{name}, records a second", NO_TARGET, is_rate=True)

    def trial(server: Broker) -> None:
        cost = produce_and_check(server, load)
        cpu.add(server, cost.cpu_seconds / load.requests * 1e6)
        rate.add(server, load.requests / cost.seconds)

    return [cpu, rate], trial


def flushed(load: Load) -> Row:
    name = f"flush.messages=1, {load.connections} producers, records a second"
    rate = Figure(name, times=3, is_rate=True)

    def trial(server: Broker) -> None:
        cost = produce_and_check(server, load, {"flush.messages": 1})
        rate.add(server, load.requests / cost.seconds)

    return [rate], trial


def rows(mib: int) -> Iterator[Row]:
    large, small, near = LARGE.sized(2 * mib), SMALL.sized(mib / 2), NEAR_FLOOR
    yield both_ways("1 MiB batches", large, (1.5, near), (1.5, near))
    yield both_ways("16 KiB batches", SMALL.sized(mib), (2, 1.3), (1.5, near))
    yield both_ways("1 MiB batches, TLS", replace(large, tls=True), (2, near), (2, near))
    yield both_ways(
        "16 KiB batches, TLS", replace(SMALL.sized(mib), tls=True), (2, near), (2, near)
    )
    for codec in "lz4", "zstd":
        yield compressed("1 MiB batches", replace(LARGE.sized(mib), codec=codec))
        yield compressed("16 KiB batches", replace(small, codec=codec))
    for in_flight in 1, 5:
        yield single_records(replace(SINGLE, requests=200 * mib, in_flight=in_flight))
    yield flushed(replace(FLUSHED, requests=10 * mib))


def measure(plan: Plan) -> list[Figure]:
    trials = [*rows(plan.round_mib)]
    figures = [figure for each, _ in trials for figure in each]

    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(make()) for make in (ours, tuned_kafka, Floor)]
        for number in in_rounds(plan, figures, 2 * plan.rounds - 1):
            for _, trial in trials:
                for server in in_turn(servers, number):
                    trial(server)

    return figures
