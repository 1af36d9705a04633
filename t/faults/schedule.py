"""The faults, and the seeded choice among them.

A fault is a context manager, which does its harm on the way in and repairs it on the way out. No
round does more than the promise of acks=all covers: a fault that destroys data comes alone.
"""

import contextlib
import os
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import psutil

from rig.broker import is_alive
from rig.errors import Error
from rig.host import wait_for
from rig.islands import BOTH, WAYS

from .machines import Machine, Machines

PAUSES = (0, 0.1, 0.5, 1, 2, 4, 7)  # seconds, on both sides of the timeouts

Harm = Callable[[Machine, random.Random], contextlib.AbstractContextManager[object]]


@dataclass(frozen=True)
class Fault:
    name: str
    harm: Harm
    alone: bool  # no other fault may overlap it
    borne: bool  # the clients must go on while it lasts


FAULTS: dict[str, Fault] = {}


def fault(
    alone: bool = False, borne: bool = True
) -> Callable[[Callable[[Machine, random.Random], Iterator[None]]], None]:
    def add(steps: Callable[[Machine, random.Random], Iterator[None]]) -> None:
        name = steps.__name__.replace("_", "-")
        FAULTS[name] = Fault(name, contextlib.contextmanager(steps), alone, borne)

    return add


def others(node: Machine) -> list[Machine]:
    return [each for each in node.cluster.machines() if each is not node]


@fault()
def kill_workers(node: Machine, dice: random.Random) -> Iterator[None]:
    for _ in range(dice.randint(1, 4)):
        node.kill_worker(dice.choice(node.worker_pids()))
        time.sleep(dice.choice(PAUSES[:3]))
    yield


@fault(borne=False)
def pause_worker(node: Machine, dice: random.Random) -> Iterator[None]:
    pid = dice.choice(node.worker_pids())
    os.kill(pid, signal.SIGSTOP)
    yield
    os.kill(pid, signal.SIGCONT)


@fault()
def kill_node(node: Machine, _: random.Random) -> Iterator[None]:
    node.kill()
    yield
    node.start(ready=False)


@fault(alone=True, borne=False)
def kill_all(node: Machine, dice: random.Random) -> Iterator[None]:
    for each in node, *others(node):
        each.kill()
        time.sleep(dice.choice(PAUSES[:4]))
    yield
    for each in dice.sample(node.cluster.machines(), 3):
        each.start(ready=False)


@fault()
def stop_node(node: Machine, _: random.Random) -> Iterator[None]:
    node.stop()
    yield
    node.start(ready=False)


@fault()
def pause_node(node: Machine, _: random.Random) -> Iterator[None]:
    with node.frozen():
        yield


@fault()
def reload(node: Machine, dice: random.Random) -> Iterator[None]:
    for _ in range(dice.randint(1, 3)):
        node.reload()
    yield


@fault()
def resize_zone(node: Machine, _: random.Random) -> Iterator[None]:
    node.broker = "" if node.broker else "zone_size 192m;"
    node.reload()
    yield


@fault()
def upgrade(node: Machine, dice: random.Random) -> Iterator[None]:
    """One in four is given up, and the new master quits."""
    old = psutil.Process(node.start_new_binary())
    leaving = old if dice.random() < 0.75 else psutil.Process(node.master_pid)
    time.sleep(dice.choice(PAUSES[:4]))
    leaving.send_signal(signal.SIGQUIT)
    wait_for(lambda: not is_alive(leaving), "a master to exit")
    yield


@fault()
def isolate(node: Machine, _: random.Random) -> Iterator[None]:
    """Clients still reach it."""
    with node.cut_off():
        yield


@fault()
def isolate_one_way(node: Machine, dice: random.Random) -> Iterator[None]:
    with node.cut_off(ways=[dice.choice([*WAYS])]):
        yield


@fault()
def part_two(node: Machine, dice: random.Random) -> Iterator[None]:
    with node.cut_off(dice.choice(others(node)), ways=dice.choice([BOTH, *zip(WAYS)])):
        yield


@fault()
def unplug(node: Machine, _: random.Random) -> Iterator[None]:
    with node.unplugged():
        yield


@fault(borne=False)
def fill_disk(node: Machine, _: random.Random) -> Iterator[None]:
    with node.full():
        yield


@fault(alone=True)
def cut_power(node: Machine, _: random.Random) -> Iterator[None]:
    node.cut_power()
    yield
    node.start(ready=False)


@fault(alone=True)
def wipe(node: Machine, _: random.Random) -> Iterator[None]:
    node.kill()
    node.wipe()
    yield
    node.start(ready=False)


@fault(alone=True)
def move_leaders(node: Machine, dice: random.Random) -> Iterator[None]:
    nodes = node.cluster
    nodes.move({each: dice.sample(sorted(nodes.nodes), 3) for each in nodes.placement()})
    nodes.call("ElectLeaders", 2, node, topic_partitions=None)
    yield


@fault(alone=True)
def replace_node(node: Machine, _: random.Random) -> Iterator[None]:
    """By the manual's steps. Ids take turns, so that clients keep a way in."""
    nodes = node.cluster
    new = nodes.add(min({1, 2, 3, 4} - set(nodes.nodes)), node.rack)
    for each in nodes.running():
        each.reload()
    nodes.start()

    swapped = {node.node_id: new.node_id}
    placed = nodes.placement().items()
    nodes.move({key: [swapped.get(n, n) for n in it.replica_nodes] for key, it in placed})
    yield
    nodes.wait_until_mended(others(node))
    nodes.remove(node)

    def unregistered() -> bool:
        error = nodes.call("UnregisterBroker", 0, broker_id=node.node_id).error_code
        return error in (Error.NONE, Error.BROKER_ID_NOT_REGISTERED)

    nodes.wait_for(unregistered, "the node to be unregistered")
    for each in nodes:
        each.reload()


class Schedule:
    """A seed fixes the faults, their nodes and their lengths, but not what they meet."""

    def __init__(self, seed: int, names: Sequence[str] = ()) -> None:
        self.dice = random.Random(seed)
        self.faults = [FAULTS[each] for each in names or FAULTS]

    def play_round(
        self, nodes: Machines, announce: Callable[[str], None], advance: Callable[[], None]
    ) -> None:
        dice = self.dice
        faults = [dice.choice(self.faults)]
        if not faults[0].alone and dice.random() < 0.3:
            faults.append(dice.choice([each for each in self.faults if not each.alone]))
        victims = dice.sample(nodes.machines(), len(faults))
        borne = len(faults) == 1 and faults[0].borne and dice.random() < 0.4

        with contextlib.ExitStack() as stack:
            for each, node in zip(faults, victims, strict=True):
                pause = dice.choice(PAUSES)
                span = "until the clients go on" if borne else f"for {pause} s"
                announce(f"{each.name} on node {node.node_id}, {span}")
                stack.enter_context(each.harm(node, random.Random(dice.random())))
                time.sleep(0 if borne else pause)
            if borne:
                advance()
