"""A measured figure with its target, and the table that shows them."""

import math
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from rig.broker import Broker
from rig.host import KAFKA_4

NO_TARGET = math.inf


@dataclass
class Figure:
    """Less is better. Our median must be under `limit`, or with none, under Kafka's."""

    name: str
    limit: float | None = None
    ours: list[float] = field(default_factory=list)
    kafka: list[float] = field(default_factory=list)

    def add(self, broker: Broker, sample: float) -> None:
        (self.ours if broker.kind == "nginx" else self.kafka).append(sample)

    @property
    def met(self) -> bool:
        return median(self.ours) < (median(self.kafka) if self.limit is None else self.limit)


def _spread(samples: Sequence[float]) -> str:
    middle = median(samples)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    dash = " to " if min(samples) < 0 else "-"
    return f"{middle:.{digits}f} ({min(samples):.{digits}f}{dash}{max(samples):.{digits}f})"


def _row(figure: Figure) -> tuple[str, ...]:
    if figure.limit == NO_TARGET:
        return figure.name, _spread(figure.ours), "-", "-", "-", "-"
    return (
        figure.name,
        _spread(figure.ours),
        _spread(figure.kafka) if figure.kafka else "-",
        f"{median(figure.kafka) / median(figure.ours):.1f}x" if figure.kafka else "-",
        "under Kafka" if figure.limit is None else f"under {figure.limit:g}",
        "met" if figure.met else "MISSED",
    )


def table(figures: Sequence[Figure]) -> str:
    """Markdown that also reads well in a terminal."""
    head = ("Figure", "nginx", f"Kafka {KAFKA_4}", "Kafka / nginx", "Target", "Result")
    rows = [head, *map(_row, figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    model = models[0] if models else platform.machine()
    return f"{os.cpu_count()} cores of {model}, Linux {platform.release()}, over loopback"
