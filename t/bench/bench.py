"""Measures this broker beside Apache Kafka and the floor, and fails if a target is missed.

    make bench [WORKLOADS='NAME ...'] [QUICK=1]

QUICK=1 shrinks the run to a check that it works, which no figure fails. To add a workload, write a
function from a `Plan` to a list of `Figure`, and name it in `WORKLOADS`.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import chart
import cluster
import consumer_groups
import footprint
import latency
import long_log
import long_polls
import neighbour
import partitions
import proxy
import security
import speed
import transfer
from contenders import FULL, QUICK, Plan
from figures import Figure, machine, table

from rig.host import BUILD

WORKLOADS: dict[str, Callable[[Plan], list[Figure]]] = {
    "footprint": footprint.measure,
    "speed": speed.measure,
    "latency": latency.measure,
    "transfer": transfer.measure,
    "partitions": partitions.measure,
    "long-polls": long_polls.measure,
    "long-log": long_log.measure,
    "neighbour": neighbour.measure,
    "groups": consumer_groups.measure,
    "security": security.measure,
    "proxy": proxy.measure,
    "cluster": cluster.measure,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    plan = QUICK if os.environ.get("QUICK") == "1" else FULL
    print(f"{machine()}\nEach figure is a median (least-most).")
    figures = []
    for name in names or WORKLOADS:
        began = time.monotonic()
        measured = WORKLOADS[name](plan)
        print(f"\n{name}, in {time.monotonic() - began:.0f} s\n\n{table(measured)}", flush=True)
        figures += measured

    if any(figure.times > 1 for figure in figures):
        chart.draw(figures, BUILD / "bench.svg")
        print(f"\nThe chart is in {BUILD / 'bench.svg'}.")

    return 0 if plan is QUICK or all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
