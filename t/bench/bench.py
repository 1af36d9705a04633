"""Measures this broker and Apache Kafka side by side, and fails if a target is missed.

    build/venv/bin/python t/bench/bench.py [WORKLOAD ...]

QUICK=1 shrinks the run to a check that it works. To add a workload, write a function from a `Plan`
to a list of `Figure`, and name it in `WORKLOADS`.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import cluster
import consumer_groups
import footprint
import proxy
import security
import transfer
from contenders import FULL, QUICK, Plan
from figures import Figure, machine, table

WORKLOADS: dict[str, Callable[[Plan], list[Figure]]] = {
    "footprint": footprint.measure,
    "transfer": transfer.measure,
    "groups": consumer_groups.measure,
    "security": security.measure,
    "proxy": proxy.measure,
    "cluster": cluster.measure,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")

    plan = QUICK if os.environ.get("QUICK") == "1" else FULL
    figures = []
    for name in names or WORKLOADS:
        print(f"measuring {name}", file=sys.stderr)
        figures += WORKLOADS[name](plan)

    print(f"{machine()}\n{plan}\n\n{table(figures)}")
    return 0 if all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
