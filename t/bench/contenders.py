"""The two brokers as a benchmark runs them, how long it runs, and how their cost is read."""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass

from rig.broker import Broker
from rig.kafka import Kafka
from rig.nginx import Nginx


@dataclass(frozen=True)
class Plan:
    starts: int
    idle_seconds: int
    warm_rounds: int
    rounds: int
    round_mib: int

    def __str__(self) -> str:
        return (
            f"median (least-most) of {self.starts} starts, and of {self.rounds} rounds of "
            f"{self.round_mib} MiB after {self.warm_rounds} to warm up"
        )


FULL = Plan(starts=3, idle_seconds=2, warm_rounds=3, rounds=5, round_mib=256)
QUICK = Plan(starts=1, idle_seconds=1, warm_rounds=1, rounds=1, round_mib=32)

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

KAFKA_SETTINGS = {
    # Kafka's defaults, where the rig has others for the sake of quick tests.
    "broker.heartbeat.interval.ms": 2000,
    "log.cleaner.dedupe.buffer.size": 1 << 27,
    # Files go between rounds, so that their removal is not charged to a later one.
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 200,
}


def ours(connections: int = 1024) -> Broker:
    return Nginx(workers=2, log_level="warn", events=f"worker_connections {connections};")


def kafka() -> Broker:
    """Formats the directory here, so that no figure includes that step."""
    broker = Kafka(KAFKA_SETTINGS, jvm_options=NORMAL_JVM)
    broker.format()
    return broker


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


def pss_megabytes(broker: Broker) -> float:
    return sum(process.memory_full_info().pss for process in broker.processes()) / 1e6
