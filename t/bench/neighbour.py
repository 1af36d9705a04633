"""A static page from the broker's own workers, while it reads cold files, compacts and deletes.

A bystander, an nginx with no broker, is visited in turn. Its delays are the machine's own.
"""

import contextlib
import itertools
import os
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import quantiles

from contenders import Plan
from figures import NO_TARGET, Figure
from raw import LARGE

from rig import api, records
from rig.disk import drop_from_page_cache
from rig.host import wait_for
from rig.nginx import Nginx
from rig.website import add_http

MIB = 1024  # to read and to delete, and a quarter of it to compact
PAGE = b"<p>" + b"x" * 4096 + b"</p>"
VISITORS = 16  # of each nginx, so that each worker has some
PERIOD = 0.001
KEYS = 1000

SETTINGS = {"log.cleaner.backoff.ms": 50}


def visit_until(ports: Sequence[int], done: Callable[[], bool]) -> list[list[float]]:
    """Milliseconds from when each visit was due, so that a stall counts for all that it delays.

    A visit waits only for the last one on its own connection. Each port has a list.
    """
    with contextlib.ExitStack() as stack:
        times: list[list[float]] = [[] for _ in ports]
        sockets = {
            stack.enter_context(socket.create_connection(("127.0.0.1", port))): own
            for _ in range(VISITORS)
            for port, own in zip(ports, times, strict=True)
        }
        waiting: dict[socket.socket, tuple[float, bytearray]] = {}
        began = time.perf_counter()

        def receive(timeout: float | None) -> None:
            for each in select.select(waiting, [], [], timeout)[0]:
                due, reply = waiting[each]
                reply += (piece := each.recv(1 << 16))
                assert piece, "the website closed the connection"
                if reply.endswith(PAGE):
                    sockets[each].append((time.perf_counter() - due) * 1000)
                    del waiting[each]

        for number, visitor in enumerate(itertools.cycle(sockets)):
            if number % 50 == 0 and done():
                break
            due = began + number * PERIOD / len(ports)
            while (early := due - time.perf_counter()) > 0 or visitor in waiting:
                receive(early if early > 0 else None)
            visitor.sendall(b"GET /page.html HTTP/1.1\r\nHost: site\r\n\r\n")
            waiting[visitor] = due, bytearray()
        while waiting:
            receive(None)
    return times


def segments(nginx: Nginx, topic: api.Topic) -> list[Path]:
    return [*nginx.partition_folder(topic.name).glob("*.log")]


def keyed_batches(mib: int) -> list[bytes]:
    """Each key comes twice, in neighbouring batches, so half of each batch is kept."""
    return [
        records.batch(records.Record(bytes(1000), b"%d" % (first + n)) for n in range(KEYS))
        for first in range(0, mib * KEYS // 2, KEYS // 2)
    ]


def delays_under_work(
    nginx: Nginx, ports: Sequence[int], mib: int, keyed: list[bytes]
) -> list[list[float]]:
    load = LARGE.sized(mib)
    half = LARGE.sized(mib / 2)

    with nginx.connect() as conn, ThreadPoolExecutor() as pool:
        plain, secure, doomed = (api.create_topic(conn) for _ in range(3))
        compacted = api.create_topic(conn, configs={"segment.bytes": len(keyed) << 17})
        for each, topic in (half, plain), (half, secure), (load, doomed):
            each.produce(nginx, topic)
        for batch in keyed:
            api.append(conn, compacted, batch)
        for topic in plain, secure, compacted:
            for path in segments(nginx, topic):
                drop_from_page_cache(path)
        os.sync()

        def is_compacted() -> bool:
            try:
                size = sum(each.stat().st_size for each in segments(nginx, compacted))
            except FileNotFoundError:
                return False
            return size < 0.65 * sum(map(len, keyed))

        readers = [
            pool.submit(half.fetch, nginx, plain),
            pool.submit(replace(half, tls=True).fetch, nginx, secure),
        ]
        policy = [{"name": "cleanup.policy", "config_operation": 0, "value": "compact"}]
        resource = {"resource_type": 2, "resource_name": compacted.name, "configs": policy}
        conn.send("IncrementalAlterConfigs", 1, resources=[resource])
        conn.send("DeleteTopics", 5, topic_names=[doomed.name], timeout_ms=30000)

        def done() -> bool:
            deleted = not nginx.partition_folder(doomed.name).exists() and not os.listdir(
                nginx.data / "trash"
            )
            return all(each.done() for each in readers) and deleted and is_compacted()

        times = visit_until(ports, done)
        for reader in readers:
            reader.result()
        assert not any(conn.receive().responses[0].error_code for _ in range(2))
        for topic in plain, secure, compacted:
            api.delete_topic(conn, topic)
    wait_for(lambda: not any(nginx.data.rglob("*.log")), "the topics' files to go")
    return times


def add_page(nginx: Nginx) -> int:
    (nginx.prefix / "page.html").write_bytes(PAGE)
    return add_http(nginx, f"root {nginx.prefix}; keepalive_requests 1000000;", options="reuseport")


def p99(times: list[float]) -> float:
    return quantiles(times, n=100, method="inclusive")[98]


def figures(plan: Plan) -> Iterator[Figure]:
    nginx = Nginx(SETTINGS, log_level="warn", stream="ssl_protocols TLSv1.3;")
    bystander = Nginx(log_level="warn", config=Nginx.preamble)
    ports = [add_page(nginx), add_page(bystander)]

    with nginx, contextlib.closing(bystander):
        bystander.start(ready=False)
        alone = Figure("a static page alone, p99 ms", NO_TARGET)
        for _ in range(plan.rounds):
            until = time.monotonic() + 1
            times = visit_until(ports, lambda until=until: time.monotonic() > until)[0]  # type: ignore[misc]
            alone.add(nginx, p99(times))
        yield alone

        for mib in plan.sizes(MIB):
            keyed = keyed_batches(max(mib // 4, 16))
            rounds = [
                delays_under_work(nginx, ports, mib, keyed) for _ in range(2 * plan.rounds - 1)
            ]
            ours, others = zip(*rounds, strict=True)
            name = f"a static page beside cold reads, compaction and deletion of {mib} MiB"
            yield Figure(f"{name}, p99 ms", 10, [*map(p99, ours)])
            yield Figure(f"{name}, longest ms", NO_TARGET, [*map(max, ours)])
            yield Figure(f"{name}, the bystander's p99 ms", NO_TARGET, [*map(p99, others)])


def measure(plan: Plan) -> list[Figure]:
    return [*figures(plan)]
