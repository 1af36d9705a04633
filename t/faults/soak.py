"""A long mixed load with no faults, which fails if memory or descriptors grow, or memory leaks.

    make soak [MINUTES=N]

Beside the clients of `make faults`, topics, groups, producers and connections come and go all the
time. The last node runs under LeakSanitizer, which replaces malloc, so its memory is not measured.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rig import api, groups, records
from rig.errors import Error
from rig.host import BUILD
from rig.load import repeating
from rig.nodes import Node
from rig.pipeline import Router, create_topic
from rig.transactions import COMMIT, Producer

from .crowd import Crowd
from .machines import SETTINGS, Machine, Machines, unwind_at_signals

LIFETIME_MS = 20_000
SAMPLE_SECONDS = 2
MOST_GROWTH = 0.05  # from the second quarter's median to the last's

BRIEF = {
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 2000,
    "offsets.retention.check.interval.ms": 2000,
    "producer.id.expiration.ms": LIFETIME_MS,
    "producer.id.expiration.check.interval.ms": 2000,
    "transactional.id.expiration.ms": LIFETIME_MS,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 2000,
    "log.cleaner.delete.retention.ms": LIFETIME_MS,
}

# Each thread fills a cache of malloc's, of some 240 KB at most. With 32 that outlasts a run.
MAIN = "env LSAN_OPTIONS; thread_pool default threads=2;"


def churn(nodes: Machines) -> None:
    """Leaves nothing that would not expire."""
    with Router(nodes) as conn:
        topic, group = create_topic(conn), groups.unique_group()
        for codec in "none", "gzip", "snappy", "lz4", "zstd":
            api.append(conn, topic, records.batch([os.urandom(20_000)] * 3, codec))
        producer = Producer(conn, True).init()
        producer.write(topic, b"transacted")
        producer.send_offset(group, topic, 1)
        producer.end(COMMIT)

        for node in nodes:
            with node.connect(tls=True, server_name="localhost") as secure:
                api.fetch(secure, topic)
                secure.send("Fetch", 12, topics=[api.fetch_topic(topic, {0: 0})], session_epoch=0)
            with node.connect() as rude:
                rude.send_raw(b"\0\0\1\0" + bytes(100))

        assert groups.commit(conn, group, topic, 2) == Error.NONE
        conn.call("DeleteGroups", 2, groups_names=[group])
        conn.call("DeleteTopics", 5, topic_names=[topic.name])
    time.sleep(0.2)


def leaks(node: Machine) -> bool:
    pids = node.worker_pids()
    for pid in pids:
        os.kill(pid, signal.SIGRTMIN)
    verdicts = [node.wait_for_log(f"leak check of {pid}: ", 60)[0] for pid in pids]
    return not all(each.endswith("clean") for each in verdicts)


def descriptors(node: Node) -> int:
    return sum(each.num_fds() for each in node.processes())


def memory_kib(node: Node) -> int:
    """PSS without mapped files, whose share depends on what else runs on the machine."""
    texts = (Path(f"/proc/{each.pid}/smaps_rollup").read_text() for each in node.processes())
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", "".join(texts))))


def is_flat(name: str, samples: Sequence[float]) -> bool:
    size = len(samples) // 4
    quarters = [median(samples[it * size : (it + 1) * size]) for it in range(4)]
    flat = 0 < quarters[3] <= quarters[1] * (1 + MOST_GROWTH)
    print(f"{name}, by quarter:", *(f"{each:.0f}" for each in quarters), "" if flat else "GROWS")
    return flat


def main() -> int:
    parser = argparse.ArgumentParser("make soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes

    unwind_at_signals()
    folder = BUILD / "faults/soak"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    nodes = Machines(folder, settings=SETTINGS | BRIEF, main=MAIN)
    watched = nodes.machines()[-1]
    sanitizer = subprocess.check_output(["cc", "-print-file-name=liblsan.so"], text=True).strip()
    watched.variables = {
        "LD_PRELOAD": f"{BUILD}/t/faults/leak_check.so {sanitizer}",
        "LSAN_OPTIONS": "leak_check_at_exit=0",
    }
    samples: dict[str, list[float]] = {}

    with contextlib.ExitStack() as stack:
        stack.enter_context(nodes).furnish({"retention.ms": 3 * LIFETIME_MS})
        crowd = Crowd(nodes, folder)
        with crowd.running(audited=False), repeating(lambda: churn(nodes)) as advance:
            deadline = time.monotonic() + 60 * minutes
            while time.monotonic() < deadline:
                time.sleep(SAMPLE_SECONDS)
                advance(1)
                crowd.advance()
                assert not crowd.failed, f"see the logs of {crowd.failed} in {folder}"
                crowd.history.events.clear()
                for node in nodes:
                    figures: dict[str, float] = {"descriptors": descriptors(node)}
                    if node is not watched:
                        figures["memory, KiB"] = memory_kib(node)
                    for name, value in figures.items():
                        samples.setdefault(f"node {node.node_id}, {name}", []).append(value)

        flat = all([is_flat(*each) for each in samples.items()])
        leaky = leaks(watched)
        watched.allow_log("LeakSanitizer|SUMMARY")

    print(f"{crowd.acknowledged:,} acknowledged records; {'LEAKS' if leaky else 'no leak'}")
    print(f"The logs are in {folder}.")
    return int(leaky or not flat)


if __name__ == "__main__":
    sys.exit(main())
