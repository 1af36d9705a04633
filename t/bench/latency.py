"""From a producer to a waiting consumer, beside Kafka and the floor.

It does not share its rounds with the large transfers. Among those, a virtual machine stalls
every process for up to 25 ms at a time, which sets even the floor's p99.
"""

import contextlib
from statistics import quantiles

from contenders import Plan, ours, tuned_kafka
from figures import Figure, in_rounds, in_turn
from raw import RATE, RELAYED, Floor, fresh_topic, warm_up


def measure(plan: Plan) -> list[Figure]:
    name, count = f"end to end at {RATE:,} records a second", 60 * plan.round_mib
    middle, tail = Figure(f"{name}, median µs", times=2), Figure(f"{name}, p99 µs", times=3)

    with contextlib.ExitStack() as stack:
        brokers = [stack.enter_context(make()) for make in (ours, tuned_kafka)]
        for broker in brokers * plan.warm_rounds:
            with fresh_topic(broker) as topic:
                warm_up(broker, topic, plan)

        servers = [*brokers, stack.enter_context(Floor())]
        for number in in_rounds(plan, [middle, tail], 2 * plan.rounds - 1):
            for server in in_turn(servers, number):
                with fresh_topic(server) as topic:
                    delays = RELAYED.delays_ns(server, topic, count + RATE // 10, RATE)
                # The first make the partition's files.
                percentiles = quantiles(delays[-count:], n=100)
                middle.add(server, percentiles[49] / 1000)
                tail.add(server, percentiles[98] / 1000)

    return [middle, tail]
