"""The two brokers as a benchmark runs them, how long it runs, and how their cost is read."""

import ctypes
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rig.broker import Broker
from rig.host import wait_for
from rig.kafka import Kafka
from rig.nginx import Nginx

NEAR_FLOOR = 1.2


@dataclass(frozen=True)
class Plan:
    starts: int
    idle_seconds: int
    warm_rounds: int
    rounds: int
    round_mib: int
    scale: float

    def sizes(self, whole: int) -> tuple[int, int]:
        """A tenth comes first, to show how the cost grows."""
        return round(whole * self.scale / 10), round(whole * self.scale)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float


FULL = Plan(starts=5, idle_seconds=2, warm_rounds=3, rounds=5, round_mib=256, scale=1)
QUICK = Plan(starts=1, idle_seconds=1, warm_rounds=1, rounds=1, round_mib=32, scale=0.1)

# What Kafka's own start script passes.
NORMAL_JVM = (
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)

# What its manual recommends for a busy broker, with the heap's first use paid for at the start.
TUNED_JVM = (
    *NORMAL_JVM[2:],
    "-XX:G1HeapRegionSize=16M",
    "-XX:MetaspaceSize=96m",
    "-XX:+AlwaysPreTouch",
)

KAFKA_SETTINGS = {
    # Kafka's defaults, where the rig has others for the sake of quick tests.
    "broker.heartbeat.interval.ms": 2000,
    "log.cleaner.dedupe.buffer.size": 1 << 27,
    # The kernel sizes the buffers, as it does for nginx.
    "socket.receive.buffer.bytes": -1,
    "socket.send.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    # Files go between rounds, so that their removal is not charged to a later one.
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 200,
}


def ours(connections: int = 1024) -> Broker:
    events = f"worker_connections {connections};"
    return Nginx(workers=2, log_level="warn", events=events, stream="ssl_protocols TLSv1.3;")


def kafka(jvm_options: Sequence[str] = NORMAL_JVM) -> Broker:
    """Formats the directory here, so that no figure includes that step."""
    broker = Kafka(KAFKA_SETTINGS, jvm_options=jvm_options)
    broker.format()
    return broker


def tuned_jvm(heap_gib: int) -> tuple[str, ...]:
    return *TUNED_JVM, f"-Xms{heap_gib}G", f"-Xmx{heap_gib}G"


def tuned_kafka() -> Broker:
    return kafka(tuned_jvm(6))


# Each makes a broker that is not started yet.
CONTENDERS: tuple[Callable[[], Broker], ...] = (ours, kafka)


def cpu_seconds(broker: Broker) -> float:
    """User and system time of every process and thread, from clocks finer than /proc's ticks."""
    total = 0.0
    for process in broker.processes():
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
            raise OSError(error, f"no CPU clock for process {process.pid}")
        total += time.clock_gettime(clock.value)
    return total


def cost_of(work: Callable[[], object], *brokers: Broker) -> Cost:
    before, began = sum(map(cpu_seconds, brokers)), time.perf_counter()
    work()
    return Cost(time.perf_counter() - began, sum(map(cpu_seconds, brokers)) - before)


def wait_until_quiet(node: Broker) -> None:
    def quiet() -> bool:
        before = cpu_seconds(node)
        time.sleep(0.3)
        return cpu_seconds(node) - before < 0.02

    wait_for(quiet, "the node to come to rest", 300)


def _holds_records(broker: Broker) -> bool:
    try:
        return any(each.stat().st_size > 1 << 22 for each in broker.data.rglob("*.log*"))
    except FileNotFoundError:
        return True


def wait_until_emptied(*brokers: Broker) -> None:
    wait_for(lambda: not any(map(_holds_records, brokers)), "the removal of the topic's files")


def pss_megabytes(broker: Broker) -> float:
    return sum(process.memory_full_info().pss for process in broker.processes()) / 1e6
