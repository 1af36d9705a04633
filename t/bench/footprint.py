"""From an empty directory to the first acknowledged record, and the memory held idle after it.

The client is the rig's raw connection, which polls every 10 ms and has no back-off of its own.
"""

import time

from contenders import CONTENDERS, Plan, ours, pss_megabytes
from figures import Figure

from rig import api, records
from rig.broker import Broker


def write_first_record(broker: Broker) -> api.Topic:
    with broker.connect() as conn:
        topic = api.create_topic(conn)
        api.append(conn, topic, records.batch([b"first"]))
    return topic


def measure(plan: Plan) -> list[Figure]:
    start = Figure("start to first acknowledged record, ms", limit=300)
    memory = Figure("idle memory, PSS of all processes, MB", limit=25)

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

    return [start, memory]
