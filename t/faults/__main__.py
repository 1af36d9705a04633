"""Runs rounds of faults until the time or the rounds are up, and fails on any anomaly.

    make faults [SEED=N] [MINUTES=N] [ROUNDS=N] [FAULTS='NAME ...']

Each cluster lives for 25 rounds. The next one has the next seed.
"""

import argparse
import itertools
import os
import random
import shutil
import sys
import time
from functools import partial

from rig.host import BUILD

from .checker import report
from .era import Era
from .machines import unwind_at_signals
from .schedule import FAULTS

ERA_ROUNDS = 25


def main() -> int:
    parser = argparse.ArgumentParser("make faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--minutes", type=float, help="5, unless there are --rounds")
    parser.add_argument("--rounds", type=int, default=sys.maxsize)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=())
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("it needs root, for network namespaces and loop devices")

    unwind_at_signals()
    minutes = options.minutes or (5 if options.rounds == sys.maxsize else float("inf"))
    deadline, rounds, records = time.time() + 60 * minutes, 0, 0

    for seed in itertools.count(options.seed):
        most = min(ERA_ROUNDS, options.rounds - rounds)
        era = Era(seed, BUILD / f"faults/{seed}", most, deadline, options.faults)
        era.say = partial(print, flush=True)
        era.run()
        if era.found:
            print(*report(era.found), sep="\n")
            print(f"FAILED. The history and the logs are in {era.folder}; SEED={seed} repeats it.")
            return 1

        shutil.rmtree(era.folder)
        rounds, records = rounds + era.rounds, records + era.acknowledged
        print(f"{rounds} rounds, {records:,} acknowledged records, no anomaly", flush=True)
        if rounds >= options.rounds or time.time() >= deadline:
            break
    return 0


sys.exit(main())
