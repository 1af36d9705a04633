"""A measured figure with its target, and the table that shows them."""

import math
import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from contenders import NEAR_FLOOR, Cost, Plan

from rig.broker import Broker
from rig.host import KAFKA_4

NO_TARGET = math.inf


@dataclass
class Figure:
    """Less is better, unless it `is_rate`. All comparisons are of medians.

    Ours must be under `limit`. With none, it must beat Kafka's `times` over and be within `near` of
    the floor's. That may be more than anyone can do, so it is enough to beat Kafka's and come
    within `NEAR_FLOOR`.
    """

    name: str
    limit: float | None = None
    ours: list[float] = field(default_factory=list)
    kafka: list[float] = field(default_factory=list)
    floor: list[float] = field(default_factory=list)
    times: float = 1
    near: float = NO_TARGET
    is_rate: bool = False

    def add(self, broker: Broker, sample: float) -> None:
        {"nginx": self.ours, "floor": self.floor}.get(broker.kind, self.kafka).append(sample)

    def _cost(self, samples: Sequence[float]) -> float:
        return 1 / median(samples) if self.is_rate else median(samples)

    @property
    def lead(self) -> float:
        """How many times better than Kafka."""
        return self._cost(self.kafka) / self._cost(self.ours)

    @property
    def lag(self) -> float:
        """How many times worse than the floor."""
        return self._cost(self.ours) / self._cost(self.floor) if self.floor else math.inf

    @property
    def met(self) -> bool:
        if self.limit is not None:
            return median(self.ours) < self.limit
        as_asked = self.lead >= self.times and self.lag <= self.near
        return self.lead > 1 and (as_asked or self.lag <= NEAR_FLOOR)

    @property
    def target(self) -> str:
        if self.limit is not None:
            return "" if self.limit == NO_TARGET else f"under {self.limit:g}"
        lead = f"{self.times:g}x" if self.times > 1 else "beat Kafka"
        return lead if self.near == NO_TARGET else f"{lead}, within {self.near:g}x"


class Transfer:
    """The CPU time of moving records one way, which has the target, and their speed."""

    def __init__(self, name: str, times: float = 1, near: float = NO_TARGET) -> None:
        self.cpu = Figure(f"{name}, CPU s per GiB", times=times, near=near)
        self.speed = Figure(f"{name}, GiB a second", NO_TARGET, is_rate=True)

    def __iter__(self) -> Iterator[Figure]:
        return iter((self.cpu, self.speed))

    def add(self, broker: Broker, cost: Cost, gib: float) -> None:
        self.cpu.add(broker, cost.cpu_seconds / gib)
        self.speed.add(broker, gib / cost.seconds)


def in_rounds(plan: Plan, figures: Iterable[Figure], rounds: int = 0) -> Iterator[int]:
    """Counts the rounds, and drops the samples of those that only warm up."""
    yield from range(-plan.warm_rounds, 0)
    for figure in figures:
        for samples in figure.ours, figure.kafka, figure.floor:
            samples.clear()
    yield from range(rounds or plan.rounds)


def in_turn(servers: Sequence[Broker], number: int) -> list[Broker]:
    """Their order in that round: each round begins with the next."""
    first = number % len(servers)
    return [*servers[first:], *servers[:first]]


def _spread(samples: Sequence[float]) -> str:
    if not samples:
        return ""
    middle = median(samples)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2 if abs(middle) >= 0.1 else 3
    dash = " to " if min(samples) < 0 else "-"
    return f"{middle:.{digits}f} ({min(samples):.{digits}f}{dash}{max(samples):.{digits}f})"


def _row(figure: Figure) -> tuple[str, ...]:
    return (
        figure.name,
        *map(_spread, (figure.ours, figure.kafka, figure.floor)),
        f"{figure.lead:.1f}x" if figure.kafka else "",
        f"{figure.lag:.2f}x" if figure.floor else "",
        figure.target,
        "" if not figure.target else "met" if figure.met else "MISSED",
    )


def table(figures: Sequence[Figure]) -> str:
    """Markdown that also reads well in a terminal. Empty columns are left out."""
    names = (
        "Figure",
        "nginx",
        f"Kafka {KAFKA_4}",
        "Floor",
        "Lead on Kafka",
        "Lag behind the floor",
    )
    columns = zip((*names, "Target", "Result"), *map(_row, figures), strict=True)
    filled = [(head, "-" * len(head), *cells) for head, *cells in columns if any(cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in filled]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    model = models[0] if models else platform.machine()
    return f"{os.cpu_count()} cores of {model}, Linux {platform.release()}, over loopback"
