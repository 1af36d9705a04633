"""One cluster's life: rounds of faults under the clients, and then the verdict on its history."""

import shutil
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rig import api
from rig.host import MODULE
from rig.observe import verify

from .checker import Anomaly, check
from .crowd import Crowd
from .history import STRANDED, Pen
from .machines import INTERNAL, Machines
from .schedule import Schedule

ROUND_RECORDS = 1000


@dataclass
class Era:
    """`folder` gets the history and all logs. No round begins after `deadline`, but the first."""

    seed: int
    folder: Path
    most_rounds: int
    deadline: float = float("inf")
    faults: Sequence[str] = ()
    module: Path = MODULE
    say: Callable[[str], None] = print

    rounds: int = 0
    acknowledged: int = 0
    found: dict[Anomaly, list[str]] = field(default_factory=dict)

    def run(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        nodes = Machines(self.folder, self.module)
        crowd = Crowd(nodes, self.folder)

        with crowd.pen("harness") as pen:
            try:
                with nodes:
                    nodes.furnish()
                    with crowd.running():
                        self._play(nodes, crowd, pen)
                    _compare_replicas(nodes, pen)
            except TimeoutError as error:
                pen.write("anomaly", text=f"{Anomaly.STUCK}: {error}")
            except AssertionError:
                pen.write("anomaly", text=f"{Anomaly.NODE_FAILED}: {traceback.format_exc(-2)}")

        crowd.catch_up()
        self.acknowledged = crowd.acknowledged
        self.found = check(crowd.history.events)
        if stranded := sum(each.text == STRANDED for each in crowd.history.events):
            self.say(f"seed {self.seed}, {stranded} times: {STRANDED}")

    def _play(self, nodes: Machines, crowd: Crowd, pen: Pen) -> None:
        schedule = Schedule(self.seed, self.faults)

        def announce(text: str) -> None:
            pen.write("fault", text=f"{time.strftime('%X')} {text}")
            self.say(f"seed {self.seed}, round {self.rounds + 1}: {text}")

        while self.rounds < self.most_rounds and (not self.rounds or time.time() < self.deadline):
            schedule.play_round(nodes, announce, crowd.advance)
            pen.write("repair", text=time.strftime("%X"))
            crowd.advance(ROUND_RECORDS)
            nodes.wait_until_mended()
            for each in nodes:
                each.check_log()
            self.rounds += 1


def _compare_replicas(nodes: Machines, pen: Pen) -> None:
    for name, index in nodes.placement():
        try:
            nodes.wait_until_alike(api.Topic(name), index, compacted=name in INTERNAL)
        except TimeoutError:
            pen.write("anomaly", text=f"{Anomaly.REPLICAS_DIFFER}: {name}-{index}")
            return

    for each in nodes:
        each.stop()
        if (result := verify(each.data)).returncode != 0:
            pen.write("anomaly", text=f"{Anomaly.NODE_FAILED}: {each.node_id}: {result.stdout}")
