"""From an empty directory to the first acknowledged record, and memory when idle and under load.

The client is the rig's raw connection, which polls every 10 ms and has no back-off of its own.
"""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from contenders import CONTENDERS, Plan, ours, pss_megabytes
from figures import Figure
from raw import LARGE, SMALL, Load

from rig import api, records
from rig.broker import Broker


def write_first_record(broker: Broker) -> api.Topic:
    with broker.connect() as conn:
        topic = api.create_topic(conn)
        api.append(conn, topic, records.batch([b"first"]))
    return topic


def most_memory(broker: Broker, mib: int) -> float:
    """While three kinds of load are written and read back, all at once."""
    loads = (
        replace(LARGE.sized(4 * mib), connections=4),
        replace(SMALL.sized(mib), connections=16, tls=True),
        Load(1, 100, 100 * mib, connections=100, in_flight=1, partitions=10),
    )

    def work(load: Load) -> None:
        with broker.connect() as conn:
            topic = api.create_topic(conn, load.partitions)
        load.produce(broker, topic)
        load.fetch(broker, topic)

    with ThreadPoolExecutor() as pool:
        running, most = [pool.submit(work, each) for each in loads], 0.0
        while wait(running, timeout=0.1).not_done:
            most = max(most, pss_megabytes(broker))
    for each in running:
        each.result()
    return max(most, pss_megabytes(broker))


def measure(plan: Plan) -> list[Figure]:
    start = Figure("start to first acknowledged record, ms", times=20)
    memory = Figure("memory when idle, MB", times=30)
    loaded = Figure("memory under load, MB", times=30)

    # The client reads its schemas on first use, which is no broker's time.
    with ours() as broker:
        write_first_record(broker)

    for make in CONTENDERS * plan.starts:
        broker = make()
        began = time.perf_counter()
        with broker:
            topic = write_first_record(broker)
            start.add(broker, (time.perf_counter() - began) * 1000)

            with broker.connect() as conn:
                assert records.values_of(api.read_log(conn, topic)) == [b"first"]
            time.sleep(plan.idle_seconds)
            memory.add(broker, pss_megabytes(broker))
            loaded.add(broker, most_memory(broker, plan.round_mib))

    return [start, memory, loaded]
