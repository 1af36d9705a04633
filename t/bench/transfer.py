"""Real clients write one partition and read it back: kcat, and Kafka's own perf tools.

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
from itertools import chain
from pathlib import Path

from contenders import Cost, Plan, cost_of, ours, tuned_kafka
from figures import Figure, Transfer, in_rounds
from raw import fresh_topic, touch_memory, warm_up

from rig import api
from rig.broker import Broker
from rig.tools import Tools

RECORD_BYTES = 1024


@dataclass(frozen=True)
class Transport:
    name: str
    tls: bool


TRANSPORTS = (Transport("plaintext", tls=False), Transport("TLS", tls=True))

PRODUCER = ("enable.idempotence=true", "acks=all", "linger.ms=20")

# A full queue would stall the client for a second, and charge Kafka's idle threads for it.
CONSUMER = ("queued.min.messages=10000000", "queued.max.messages.kbytes=1048576", "check.crcs=true")


def write_records(path: Path, count: int) -> None:
    source = random.Random(1)
    with path.open("wb") as file:
        for _ in range(count):
            file.write(base64.b64encode(source.randbytes(RECORD_BYTES * 3 // 4)) + b"\n")


def kcat(broker: Broker, transport: Transport, topic: api.Topic, *settings: str) -> list[str]:
    if transport.tls:
        settings += ("security.protocol=ssl", f"ssl.ca.location={broker.certificate}")
    target = ["-b", broker.address(transport.tls), "-t", topic.name, "-p", "0"]
    return ["kcat", "-q", *target, *(f"-X{setting}" for setting in settings)]


def run(broker: Broker, command: list[str], output: Path) -> Cost:
    with output.open("wb") as file:
        return cost_of(
            lambda: subprocess.run(command, stdout=file, check=True, timeout=120), broker
        )


def check_count(broker: Broker, topic: api.Topic, count: int) -> None:
    with broker.connect() as conn:
        assert api.end_offset(conn, topic) == count, f"{broker.kind} has the wrong count"


def run_round(broker: Broker, transport: Transport, source: Path, count: int) -> tuple[Cost, Cost]:
    """Returns the cost of writing and of reading."""
    copy = source.with_name("copy")
    with fresh_topic(broker) as topic:
        touch_memory()
        write = kcat(broker, transport, topic, *PRODUCER)
        produce = run(broker, [*write, "-P", "-l", str(source)], copy)
        check_count(broker, topic, count)

        read = kcat(broker, transport, topic, *CONSUMER)
        fetch = run(broker, [*read, "-C", "-o", "beginning", "-c", str(count)], copy)
        assert filecmp.cmp(source, copy, shallow=False), f"{broker.kind} gave other records"
        copy.unlink()
    return produce, fetch


def run_tools(broker: Broker, tools: Tools, count: int) -> tuple[Cost, Cost]:
    """The same with the Java client's defaults."""

    def write() -> None:
        tools.run(
            broker, "producer-perf-test", *target, "--record-size", RECORD_BYTES, "--throughput", -1
        )

    def read() -> None:
        printed = tools.run(broker, "consumer-perf-test", *target)
        assert f", {count}, " in printed, printed

    with fresh_topic(broker) as topic:
        touch_memory()
        target = "--topic", topic.name, "--num-records", count
        produce = cost_of(write, broker)
        check_count(broker, topic, count)
        return produce, cost_of(read, broker)


def measure(plan: Plan) -> list[Figure]:
    count = (plan.round_mib << 20) // RECORD_BYTES
    names = [*(f"kcat, {transport.name}" for transport in TRANSPORTS), "Kafka's perf tools"]
    ways = [[Transfer(f"{way}, {name}") for way in ("produce", "fetch")] for name in names]
    figures = [figure for pair in ways for way in pair for figure in way]

    with contextlib.ExitStack() as stack:
        source = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "records"
        write_records(source, count)
        tools = stack.enter_context(Tools())
        brokers = [stack.enter_context(make()) for make in (ours, tuned_kafka)]
        for broker in brokers:
            with fresh_topic(broker) as topic:
                warm_up(broker, topic, plan)

        for _ in in_rounds(plan, figures):
            for broker in brokers:
                costs = [run_round(broker, transport, source, count) for transport in TRANSPORTS]
                costs.append(run_tools(broker, tools, count))
                for way, cost in zip(chain(*ways), chain(*costs), strict=True):
                    way.add(broker, cost, plan.round_mib / 1024)

    return figures
