"""What strangers and ACLs cost a producer that has logged in, as ratios within one run.

Kafka takes no part. Each figure compares rounds that take turns, so that a change in the machine's
speed falls on both sides. The producer is kcat, with SCRAM and 1 KiB records.
"""

import contextlib
import resource
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from contenders import Plan, cpu_seconds, pss_megabytes
from figures import Figure
from transfer import PRODUCER, RECORD_BYTES, holds_records, write_records

from rig import access, api, strangers
from rig.clients import librdkafka_settings
from rig.host import wait_for
from rig.load import repeating
from rig.sasl import SCRAM_512
from rig.secured import ALICE, SecuredNginx
from rig.wire import Connection

STRANGERS = 5000
ACLS = 10_000
TOPIC = "team-5000.orders"
RULE = f"allow {ALICE.principal} write topic={TOPIC}\n"

# Every request is authorized, so small batches show that cost the most.
SMALL_BATCHES = ("enable.idempotence=true", "linger.ms=0", "batch.num.messages=4")


@dataclass(frozen=True)
class Source:
    path: Path
    count: int


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float


def secured(acls: str = RULE) -> SecuredNginx:
    """Its limits let every stranger stay for the whole round."""
    return SecuredNginx(
        acls=acls,
        log_level="error",
        main=f"worker_rlimit_nofile {3 * STRANGERS};",
        events=f"worker_connections {3 * STRANGERS};",
        server="kafka_auth_timeout 10m;",
    )


def produce(nginx: SecuredNginx, tls: bool, source: Source, options: tuple[str, ...]) -> Cost:
    login = librdkafka_settings(nginx, tls, ALICE.using(SCRAM_512))
    command = ["kcat", "-q", "-P", "-t", TOPIC, "-p", "0", "-l", str(source.path)]
    command += [f"-X{each}" for each in (*options, *map("=".join, login.items()))]

    with nginx.connect() as conn:
        topic = api.create_topic(conn, name=TOPIC)
        began, before = time.perf_counter(), cpu_seconds(nginx)
        # With a timeout, `run` would poll for the exit and blur the time.
        subprocess.run(["timeout", "300", *command], check=True)
        cost = Cost(time.perf_counter() - began, cpu_seconds(nginx) - before)
        assert api.end_offset(conn, topic) == source.count
        api.delete_topic(conn, topic)
    wait_for(lambda: not holds_records(nginx), "the removal of the topic's files")
    return cost


def connected(nginx: SecuredNginx) -> int:
    return sum(process.num_fds() for process in nginx.processes())


@contextlib.contextmanager
def crowd(nginx: SecuredNginx, tls: bool) -> Iterator[None]:
    """Half are silent, and half send a byte of the longest frame each second.

    With TLS, half of the silent ones stop in the handshake, where OpenSSL holds the most.
    """
    context = ssl.create_default_context(cafile=nginx.certificate) if tls else None
    data = strangers.longest_frame()
    before = connected(nginx)

    def dial(number: int) -> Connection:
        if tls and number % 4 == 1:
            return strangers.stuck_in_tls(nginx)
        return Connection(nginx.host, nginx.tls_port if tls else nginx.port, context)

    with strangers.closing([]) as all_of_them:
        all_of_them.extend(map(dial, range(STRANGERS)))
        dribblers = all_of_them[::2]
        for each in dribblers:
            each.send_raw(data[:32])
        turn = 0

        def dribble() -> None:
            nonlocal turn
            for each in dribblers[turn % 50 :: 50]:
                each.send_raw(b"\0")
            turn += 1
            time.sleep(max(0.0, began + turn / 50 - time.monotonic()))

        began = time.monotonic()
        with repeating(dribble) as advance:
            advance(50)
            yield
        assert connected(nginx) >= before + STRANGERS - 10, "strangers were dropped"
    wait_for(lambda: connected(nginx) < before + 10, "the strangers to go")


def stranger_figures(plan: Plan, source: Source, tls: bool) -> list[Figure]:
    among = f"{STRANGERS:,} strangers, {'TLS' if tls else 'plaintext'}"
    lost = Figure(f"throughput lost to {among}, %", limit=20)
    memory = Figure(f"memory for each of {among}, KiB", limit=64)

    # A worker keeps what it has freed, so only a new one shows what strangers take.
    for _ in range(plan.starts):
        with secured() as nginx:
            before = pss_megabytes(nginx)
            with crowd(nginx, tls):
                memory.add(nginx, (pss_megabytes(nginx) - before) * 1e6 / 1024 / STRANGERS)

    with secured() as nginx:
        for _ in range(plan.warm_rounds):
            produce(nginx, tls, source, PRODUCER)
        for _ in range(plan.rounds):
            alone = produce(nginx, tls, source, PRODUCER)
            with crowd(nginx, tls):
                crowded = produce(nginx, tls, source, PRODUCER)
            lost.add(nginx, 100 * (1 - alone.seconds / crowded.seconds))
    return [lost, memory]


def others(count: int) -> Iterator[tuple[str, str, bool]]:
    """Principals and topics, literal or prefixed, with names near the producer's own."""
    for n in range(count):
        yield (ALICE.principal if n % 10 == 0 else f"User:u{n % 1000}", f"team-{n}.x", n % 2 == 0)


def file_acls(count: int) -> SecuredNginx:
    lines = (
        f"allow {who} write topic={name}{'*' * prefix}\n" for who, name, prefix in others(count)
    )
    return secured("".join(lines) + RULE)


def store_acls(nginx: SecuredNginx, count: int) -> None:
    acls = [access.allow(w, "write", "topic", name, prefixed=p) for w, name, p in others(count)]
    acls.append(access.allow(ALICE, "write", "topic", TOPIC))
    with nginx.connect() as conn:
        for first in range(0, len(acls), 1000):
            results = conn.call("CreateAcls", 3, creations=acls[first : first + 1000]).results
            assert not any(each.error_code for each in results)


def acl_figures(plan: Plan, source: Source, stored: bool) -> list[Figure]:
    what = f"{ACLS:,} ACLs {'stored' if stored else 'in a file'}"
    lost = Figure(f"throughput lost to {what}, %", limit=3)
    cpu = Figure(f"broker CPU per record added by {what}, %", limit=3)
    make: Callable[[int], SecuredNginx] = (lambda _: secured("")) if stored else file_acls

    with make(5) as few, make(ACLS) as many:
        if stored:
            store_acls(few, 5)
            store_acls(many, ACLS)

        # Many short rounds, since the limit is close to the noise of one.
        for number in range(-plan.warm_rounds, 8 * plan.rounds):
            order = (few, many) if number % 2 else (many, few)
            costs = {each: produce(each, False, source, SMALL_BATCHES) for each in order}
            if number >= 0:
                lost.add(many, 100 * (1 - costs[few].seconds / costs[many].seconds))
                cpu.add(many, 100 * (costs[many].cpu_seconds / costs[few].cpu_seconds - 1))
    return [lost, cpu]


def measure(plan: Plan) -> list[Figure]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    count = (plan.round_mib << 20) // RECORD_BYTES
    figures = []

    with tempfile.TemporaryDirectory() as folder:
        large, small = (
            Source(Path(folder, "large"), count),
            Source(Path(folder, "small"), count // 4),
        )
        for each in large, small:
            write_records(each.path, each.count)
        for tls in False, True:
            figures += stranger_figures(plan, large, tls)
        for stored in False, True:
            figures += acl_figures(plan, small, stored)
    return figures
