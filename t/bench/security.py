"""What strangers and ACLs cost a producer that has logged in, as ratios within one run.

Kafka takes no part. Each figure compares rounds that take turns, so that a change in the machine's
speed falls on both sides. The producer is kcat, with SCRAM and 1 KiB records.
"""

import contextlib
import ssl
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from contenders import Cost, Plan, cost_of, pss_megabytes, wait_until_emptied
from figures import Figure, in_rounds
from transfer import PRODUCER, RECORD_BYTES, write_records

from rig import access, api, strangers
from rig.clients import librdkafka_settings
from rig.errors import Error
from rig.host import wait_for
from rig.load import repeating
from rig.sasl import SCRAM_512
from rig.secured import ALICE, SecuredNginx
from rig.wire import Connection

STRANGERS = 5000
ACLS = 10_000
TOPIC = "team-5000.orders"
RULE = f"allow {ALICE.principal} write topic={TOPIC}\n"

SILENT, DRIBBLING, IN_HANDSHAKE = "silent", "dribbling", "mid-handshake"
MAX_TIMESTAMP = -3

# Every request is authorized, so small batches show that cost the most.
SMALL_BATCHES = ("enable.idempotence=true", "linger.ms=0", "batch.num.messages=4")


@dataclass(frozen=True)
class Source:
    path: Path
    count: int


def secured(acls: str = RULE, server: str = "") -> SecuredNginx:
    """Its limits let every stranger stay for the whole round."""
    return SecuredNginx(
        acls=acls,
        log_level="error",
        main=f"worker_rlimit_nofile {3 * STRANGERS};",
        events=f"worker_connections {3 * STRANGERS};",
        server=f"kafka_auth_timeout 10m; ssl_handshake_timeout 10m; {server}",
    )


def produce(nginx: SecuredNginx, tls: bool, source: Source, options: tuple[str, ...]) -> Cost:
    """Times the first append to the last, since kcat's start and login would water down a loss."""
    login = librdkafka_settings(nginx, tls, ALICE.using(SCRAM_512))
    command = ["kcat", "-q", "-P", "-t", TOPIC, "-p", "0", "-l", str(source.path)]
    command += [f"-X{each}" for each in (*options, *map("=".join, login.items()))]

    with nginx.connect() as conn:
        stamped = {"message.timestamp.type": "LogAppendTime"}
        topic = api.create_topic(conn, configs=stamped, name=TOPIC)
        used = cost_of(lambda: subprocess.run(command, check=True, timeout=300), nginx).cpu_seconds
        first, last = (api.list_offset(conn, topic, at).timestamp for at in (0, MAX_TIMESTAMP))
        assert 0 < first < last
        assert api.end_offset(conn, topic) == source.count
        api.delete_topic(conn, topic)
    wait_until_emptied(nginx)
    return Cost((last - first) / 1000, used)


def connected(nginx: SecuredNginx) -> int:
    return sum(process.num_fds() for process in nginx.processes())


@contextlib.contextmanager
def crowd(nginx: SecuredNginx, tls: bool, kinds: Sequence[str]) -> Iterator[None]:
    """Equal numbers of each kind. A dribbler sends a byte of the longest frame each second."""
    context = ssl.create_default_context(cafile=nginx.certificate) if tls else None
    hello, data = strangers.client_hello(), strangers.longest_frame()
    before = connected(nginx)

    def dial(kind: str) -> Connection:
        if kind == IN_HANDSHAKE:
            conn = Connection(nginx.host, nginx.tls_port, preface=hello)
            assert conn.socket.recv(1), "nginx did not answer the ClientHello"
            return conn
        return Connection(nginx.host, nginx.tls_port if tls else nginx.port, context)

    with strangers.closing([]) as all_of_them:
        roles = [kinds[number % len(kinds)] for number in range(STRANGERS)]
        all_of_them.extend(map(dial, roles))
        dribblers = [c for c, role in zip(all_of_them, roles, strict=True) if role == DRIBBLING]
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
            wait_for(lambda: connected(nginx) >= before + STRANGERS - 10, "all to be accepted")
            advance(50)
            yield
        assert connected(nginx) >= before + STRANGERS - 10, "strangers were dropped"
    wait_for(lambda: connected(nginx) < before + 10, "the strangers to go")


def stranger_figures(plan: Plan, source: Source, tls: bool) -> list[Figure]:
    transport = "TLS" if tls else "plaintext"
    kinds = (SILENT, DRIBBLING, IN_HANDSHAKE) if tls else (SILENT, DRIBBLING)
    lost = Figure(f"throughput lost to {STRANGERS:,} strangers, {transport}, %", limit=20)
    memory = {k: Figure(f"memory for a {k} stranger, {transport}, KiB", limit=64) for k in kinds}

    # A worker keeps what it has freed, so only a new one shows what strangers take.
    for kind in kinds * plan.starts:
        with secured() as nginx:
            before = pss_megabytes(nginx)
            with crowd(nginx, tls, [kind]):
                memory[kind].add(nginx, (pss_megabytes(nginx) - before) * 1e6 / 1024 / STRANGERS)

    # One write takes well under a second, and varies by more than the limit.
    def typical_seconds() -> float:
        return median(produce(nginx, tls, source, PRODUCER).seconds for _ in range(plan.rounds))

    with secured() as nginx:
        for _ in range(plan.warm_rounds):
            produce(nginx, tls, source, PRODUCER)
        for _ in range(plan.rounds):
            alone = typical_seconds()
            with crowd(nginx, tls, kinds):
                lost.add(nginx, 100 * (1 - alone / typical_seconds()))
    return [lost, *memory.values()]


def others(count: int) -> Iterator[tuple[str, str, bool]]:
    """Principals and topics, literal or prefixed, with names near the producer's own."""
    for n in range(count):
        yield (ALICE.principal if n % 10 == 0 else f"User:u{n % 1000}", f"team-{n}.x", n % 2 == 0)


def acl_file(count: int) -> str:
    lines = (
        f"allow {who} write topic={name}{'*' * prefix}\n" for who, name, prefix in others(count)
    )
    return "".join(lines) + RULE


def store_acls(nginx: SecuredNginx, count: int) -> None:
    acls = [access.allow(w, "write", "topic", name, prefixed=p) for w, name, p in others(count)]
    acls.append(access.allow(ALICE, "write", "topic", TOPIC))
    with nginx.connect() as conn:
        for first in range(0, len(acls), 1000):
            results = conn.call("CreateAcls", 3, creations=acls[first : first + 1000]).results
            assert not any(each.error_code for each in results)


def check_in_force(nginx: SecuredNginx) -> None:
    """The last of the producer's rules allows, and the next, which is another's, does not."""
    wanted = [{"name": f"team-{n}.x"} for n in (ACLS - 10, ACLS - 9)]
    with nginx.connect(user=ALICE) as conn:
        found = conn.call("Metadata", 12, topics=wanted, allow_auto_topic_creation=False).topics
    denied = [each.name for each in found if each.error_code == Error.TOPIC_AUTHORIZATION_FAILED]
    assert denied == [wanted[1]["name"]], found


def acl_figures(plan: Plan, source: Source, stored: bool) -> list[Figure]:
    what = f"{ACLS:,} ACLs {'stored' if stored else 'in a file'}"
    lost = Figure(f"throughput lost to {what}, %", limit=3)
    cpu = Figure(f"broker CPU per record added by {what}, %", limit=3)

    with (
        secured(server="kafka_authorize off;") as unguarded,
        secured("" if stored else acl_file(ACLS)) as guarded,
    ):
        if stored:
            store_acls(guarded, ACLS)
        check_in_force(guarded)

        # Many short rounds, since the limit is close to the noise of one.
        for number in in_rounds(plan, [lost, cpu], 8 * plan.rounds):
            order = (unguarded, guarded) if number % 2 else (guarded, unguarded)
            costs = {each: produce(each, False, source, SMALL_BATCHES) for each in order}
            free, paid = costs[unguarded], costs[guarded]
            lost.add(guarded, 100 * (1 - free.seconds / paid.seconds))
            cpu.add(guarded, 100 * (paid.cpu_seconds / free.cpu_seconds - 1))
    return [lost, cpu]


def measure(plan: Plan) -> list[Figure]:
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
