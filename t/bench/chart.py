"""Draws the figures that have a target against Kafka, as shares of Kafka's cost."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import matplotlib as mpl
from figures import Figure, machine
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import PercentFormatter

from rig.host import KAFKA_4

BAR = 0.38


def shares(figure: Figure, samples: Sequence[float]) -> list[float]:
    kafka = median(figure.kafka)
    return [kafka / each if figure.is_rate else each / kafka for each in samples]


def draw(figures: Sequence[Figure], path: Path) -> None:
    rows = [each for each in figures if each.kafka and each.times > 1]
    canvas = Canvas(figsize=(10, 1.4 + 0.36 * len(rows)), layout="constrained")
    axes = canvas.subplots()

    for shift, label, colour, side in (
        (-BAR / 2, "nginx-kafka", "#009639", [each.ours for each in rows]),
        (BAR / 2, "The floor", "#b8b8b8", [each.floor for each in rows]),
    ):
        bars = [(n + shift, shares(rows[n], it)) for n, it in enumerate(side) if it]
        middles = [median(it) for _, it in bars]
        below = [median(it) - min(it) for _, it in bars]
        above = [max(it) - median(it) for _, it in bars]
        places, whiskers = [place for place, _ in bars], {"linewidth": 0.7}
        axes.barh(
            places, middles, BAR, xerr=[below, above], error_kw=whiskers, color=colour, label=label
        )

    axes.axvline(1, color="black", label=f"Apache Kafka {KAFKA_4}")
    axes.set_yticks(range(len(rows)), [each.name for each in rows], fontsize=8)
    axes.set(xlim=(0, 1.1), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Cost as a share of Kafka's: median, least and most. Less is better.")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside lower center", ncols=3, frameon=False)
    canvas.suptitle(machine(), fontsize=10)

    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench"}):
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
