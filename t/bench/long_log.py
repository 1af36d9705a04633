"""One partition of many GiB in 16 KiB batches: memory as it grows, and recovery after kill -9."""

import time
from collections.abc import Iterator
from dataclasses import replace

from contenders import Plan, ours, pss_megabytes, wait_until_quiet
from figures import NO_TARGET, Figure
from raw import SMALL

from rig import api
from rig.broker import Broker

MIB = 20 << 10
STEPS = 20
TAIL_MIB = 16


def bytes_read(broker: Broker) -> int:
    """By any call, from the disk or the page cache."""
    return sum(each.io_counters().read_chars for each in broker.processes())


def figures(plan: Plan, mib: int) -> Iterator[Figure]:
    name = f"a partition of {mib / 1024:.3g} GiB"
    growth = Figure(f"{name}: memory gained after its first twentieth, MB", 1)
    read = Figure(f"{name}: read after kill -9 beside the unsynced tail, MiB", 10)
    recovery = Figure(f"{name}: from that start until it is served, ms", NO_TARGET)
    step, tail = SMALL.sized(mib / STEPS), SMALL.sized(TAIL_MIB)

    with ours() as broker:
        with broker.connect() as conn:
            topic = api.create_topic(conn)
        sizes = []
        for _ in range(STEPS):
            step.produce(broker, topic)
            sizes.append(pss_megabytes(broker))
        growth.ours = [each - sizes[0] for each in sizes[-5:]]

        for number in range(1, plan.starts + 1):
            wait_until_quiet(broker)
            broker.restart()
            stored = sum(it.stat().st_size for it in broker.data.glob("*/*.log"))
            tail.produce(broker, topic)
            unsynced = sum(it.stat().st_size for it in broker.data.glob("*/*.log")) - stored
            broker.kill()

            began = time.perf_counter()
            broker.start()
            with broker.connect() as conn:
                end = api.end_offset(conn, topic)
            recovery.add(broker, (time.perf_counter() - began) * 1000)
            read.add(broker, (bytes_read(broker) - unsynced) / (1 << 20))
            assert end == STEPS * step.record_count + number * tail.record_count

        replace(step, requests=end // step.records).fetch(broker, topic)

    yield from (growth, read, recovery)


def measure(plan: Plan) -> list[Figure]:
    return [figure for mib in plan.sizes(MIB) for figure in figures(plan, mib)]
