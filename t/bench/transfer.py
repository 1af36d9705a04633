"""Broker CPU per GiB of record values, as kcat writes one partition and reads it back.

Records are 1 KiB, uncompressed and idempotent, with acks=all. Both brokers stay up and take turns
round by round, so that a change in the machine's speed falls on both.
"""

import base64
import contextlib
import filecmp
import random
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from contenders import CONTENDERS, Plan, cpu_seconds
from figures import Figure

from rig import api
from rig.broker import Broker
from rig.host import wait_for

RECORD_BYTES = 1024


@dataclass(frozen=True)
class Load:
    name: str
    tls: bool
    producer: tuple[str, ...] = ()
    consumer: tuple[str, ...] = ()


LOADS = (Load("plaintext", tls=False), Load("TLS", tls=True))

PRODUCER = ("enable.idempotence=true", "acks=all", "linger.ms=20")

# A full queue would stall the client for a second, and charge Kafka's idle threads for it.
CONSUMER = ("queued.min.messages=10000000", "queued.max.messages.kbytes=1048576", "check.crcs=true")


def write_records(path: Path, count: int) -> None:
    source = random.Random(1)
    with path.open("wb") as file:
        for _ in range(count):
            file.write(base64.b64encode(source.randbytes(RECORD_BYTES * 3 // 4)) + b"\n")


def kcat(broker: Broker, load: Load, topic: api.Topic, *settings: str) -> list[str]:
    if load.tls:
        settings += ("security.protocol=ssl", f"ssl.ca.location={broker.certificate}")
    target = ["-b", broker.address(load.tls), "-t", topic.name, "-p", "0"]
    return ["kcat", "-q", *target, *(f"-X{setting}" for setting in settings)]


def cost_of(broker: Broker, command: list[str], output: Path) -> float:
    with output.open("wb") as file:
        before = cpu_seconds(broker)
        subprocess.run(command, stdout=file, check=True, timeout=120)
        return cpu_seconds(broker) - before


def holds_records(broker: Broker) -> bool:
    try:
        return any(each.stat().st_size > 1 << 22 for each in broker.data.rglob("*.log*"))
    except FileNotFoundError:
        return True


def run_round(broker: Broker, load: Load, source: Path, count: int) -> tuple[float, float]:
    """Returns the CPU seconds spent on writing and on reading."""
    copy = source.with_name("copy")
    with broker.connect() as conn:
        topic = api.create_topic(conn)

        write = kcat(broker, load, topic, *PRODUCER, *load.producer)
        produce = cost_of(broker, [*write, "-P", "-l", str(source)], copy)
        assert api.end_offset(conn, topic) == count, f"{broker.kind} has the wrong count"

        read = kcat(broker, load, topic, *CONSUMER, *load.consumer)
        fetch = cost_of(broker, [*read, "-C", "-o", "beginning", "-c", str(count)], copy)
        assert filecmp.cmp(source, copy, shallow=False), f"{broker.kind} gave other records"
        copy.unlink()

        api.delete_topic(conn, topic)
    wait_for(lambda: not holds_records(broker), f"{broker.kind} to remove the topic's files")
    return produce, fetch


def measure(plan: Plan) -> list[Figure]:
    count = (plan.round_mib << 20) // RECORD_BYTES
    figures = {
        load: [Figure(f"{way}, {load.name}, CPU s per GiB") for way in ("produce", "fetch")]
        for load in LOADS
    }

    with contextlib.ExitStack() as stack:
        source = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "records"
        write_records(source, count)
        brokers = [stack.enter_context(make()) for make in CONTENDERS]

        for number in range(-plan.warm_rounds, plan.rounds):
            for load in LOADS:
                for broker in brokers:
                    costs = run_round(broker, load, source, count)
                    if number >= 0:
                        for figure, seconds in zip(figures[load], costs, strict=True):
                            figure.add(broker, seconds * 1024 / plan.round_mib)

    return [figure for pair in figures.values() for figure in pair]
