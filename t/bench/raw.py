"""Runs the load generator, `load.c`, and the floor, `floor.c`."""

import contextlib
import functools
import random
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from statistics import mean

from contenders import Cost, Plan, cost_of, wait_until_emptied

from rig import api, records
from rig.broker import Broker
from rig.host import BUILD, wait_for

PROGRAMS = BUILD / "t/bench"
TOUCHED_MIB = 640


class Floor(Broker):
    """It has one topic, which lasts from its start to its stop."""

    def __init__(self) -> None:
        super().__init__("floor", None)
        self.syncs = False

    def start(self) -> None:
        self.data.mkdir()
        arguments = [self.data, self.port, self.tls_port, self.certificate, self.key]
        self._spawn([str(PROGRAMS / "floor"), *map(str, arguments), *["sync"] * self.syncs])

        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((self.host, self.port)) == 0

        wait_for(listens, "the floor to listen")

    def stop(self) -> None:
        self.kill()
        shutil.rmtree(self.data, ignore_errors=True)

    def log(self) -> str:
        return self.output.read_text()

    def check_log(self) -> None:
        assert not self.log(), self.log()


def _text(source: random.Random, size: int) -> bytes:
    """Lines of JSON with a few words and numbers in them, which compress as events do."""
    words = ("created", "paid", "packed", "shipped", "returned", "lost", "eu-west", "us-east")
    text = ""
    while len(text) < size:
        state, place = source.sample(words, 2)
        text += f'{{"order":{source.getrandbits(32)},"state":"{state}","place":"{place}",'
        text += f'"cents":{source.getrandbits(14)},"trace":"{source.getrandbits(64):016x}"}}\n'
    return text[:size].encode()


@functools.cache
def _batch(count: int, size: int, codec: str) -> bytes:
    source = random.Random(1)
    return records.batch([_text(source, size) for _ in range(count)], codec)


@dataclass(frozen=True)
class Load:
    """`requests` batches of `records` each, spread evenly over the partitions."""

    records: int
    record_bytes: int = 1024
    requests: int = 1
    codec: str = "none"
    tls: bool = False
    connections: int = 1
    in_flight: int = 5
    partitions: int = 1

    def sized(self, mib: float) -> "Load":
        return replace(self, requests=round(mib * (1 << 20) / self.records / self.record_bytes))

    @property
    def record_count(self) -> int:
        return self.requests * self.records

    @property
    def gib(self) -> float:
        return self.record_count * self.record_bytes / (1 << 30)

    def command(self, server: Broker, topic: api.Topic, mode: str, count: int) -> list[str]:
        counts = range(1, self.records + 1) if mode == "relay" else [self.records]
        path = Path(server.prefix, f"{mode}-{topic.name}")
        path.write_bytes(b"".join(_batch(n, self.record_bytes, self.codec) for n in counts))
        port = server.tls_port if self.tls else server.port
        options = ["-t"] * self.tls + [f"-d{self.in_flight}", f"-p{self.partitions}"]
        return [
            str(PROGRAMS / "load"),
            mode,
            str(port),
            topic.name,
            str(path),
            str(count),
            *options,
        ]

    def produce(self, server: Broker, topic: api.Topic, *others: Broker) -> Cost:
        """The CPU time includes that of `others`."""
        command = self.command(server, topic, "produce", self.requests)
        return _cost([*command, f"-c{self.connections}"], server, *others)

    def fetch(self, server: Broker, topic: api.Topic) -> Cost:
        """Also proves that all was written, and nothing else."""
        command = self.command(server, topic, "fetch", self.requests // self.partitions)
        cost = _cost(command, server)
        if not isinstance(server, Floor):
            with server.connect() as conn:
                ends = [api.end_offset(conn, topic, it) for it in range(self.partitions)]
            assert sum(ends) == self.record_count, f"{server.kind} has the wrong count"
        return cost

    def round_trip(
        self, server: Broker, topic: api.Topic, *others: Broker, reads: int = 1
    ) -> tuple[Cost, Cost]:
        """Produces and fetches, after a first batch has made files and started any followers.

        The second cost is the mean of the `reads`.
        """
        replace(self, requests=self.partitions, connections=1).produce(server, topic)
        touch_memory()
        written = self.produce(server, topic, *others)
        whole = replace(self, requests=self.requests + self.partitions)
        costs = [astuple(whole.fetch(server, topic)) for _ in range(reads)]
        return written, Cost(*map(mean, zip(*costs, strict=True)))

    def delays_ns(self, server: Broker, topic: api.Topic, count: int, rate: int) -> list[int]:
        """Of single records, from when each is due until a consumer has it."""
        return [
            *map(int, _run([*self.command(server, topic, "relay", count), f"-r{rate}"]).split())
        ]


LARGE = Load(1012)  # the most that fit the default limit of a batch
SMALL = Load(15)  # and the Java producer's default batch
RELAYED = Load(64, 100)
RATE = 10_000


def _run(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _cost(command: list[str], *servers: Broker) -> Cost:
    """By the generator's own clock, which starts once it has connected."""
    printed: list[str] = []
    cost = cost_of(lambda: printed.append(_run(command)), *servers)
    return replace(cost, seconds=float(printed[0]))


def touch_memory() -> None:
    """A virtual machine may hand idle pages back to its host, and then pays for their next use.

    That can double a figure, and would fall on whichever server's turn it is.
    """
    with tempfile.TemporaryFile() as file:
        chunk = bytes(1 << 20)
        for _ in range(TOUCHED_MIB):
            file.write(chunk)


@contextlib.contextmanager
def fresh_topic(
    server: Broker, partitions: int = 1, configs: Mapping[str, object] | None = None
) -> Iterator[api.Topic]:
    """Its files are gone afterwards, so that their removal is not charged to a later round."""
    if isinstance(server, Floor):
        server.syncs = "flush.messages" in (configs or {})
        server.restart()
        yield api.Topic(api.unique_name())
        server.stop()
        return

    with server.connect() as conn:
        topic = api.create_topic(conn, partitions, configs)
    yield topic
    with server.connect() as conn:
        api.delete_topic(conn, topic)
    wait_until_emptied(server)


def warm_up(server: Broker, topic: api.Topic, plan: Plan) -> None:
    """Large batches make too few requests for a JVM to compile its way through them."""
    count = 100 * plan.round_mib
    RELAYED.delays_ns(server, topic, 2 * count, RATE)
    Load(1, 100, 4 * count, connections=20).produce(server, topic)
