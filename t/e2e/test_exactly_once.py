"""Transactions under faults, on one node and on three.

rig/pipeline.py holds the workload's checks: no aborted read, no lost or partly visible commit, no
duplicate, and no stable offset left stuck. KAFKA_SEEDS, as "first-last", picks other seeds.
"""

import contextlib
import os
import random
import signal
import time

import pytest

from rig import groups, pipeline, records, transactions
from rig.errors import Error
from rig.nodes import Nodes
from rig.pipeline import Pipeline, Router
from rig.transactions import ABORT, COMMIT, PARTITIONS, STATE, Producer, both_protocols

SETTINGS = transactions.SETTINGS | {"broker.session.timeout.ms": 1500}
FIRST_SEED, LAST_SEED = map(int, os.environ.get("KAFKA_SEEDS", "0-2").split("-"))


@contextlib.contextmanager
def running(count=3, settings=SETTINGS, started=None):
    """A node that starts alone has no `peer` lines."""
    with contextlib.closing(Nodes(range(1, count + 1), settings)) as nodes, Router(nodes) as conn:
        if (started or count) == 1:
            nodes[1].listed = ()
            nodes[1].start()
        else:
            nodes.start()
        pipeline.prepare(conn)
        yield nodes, conn


def name_led_by(nodes, topic, node):
    """A transactional id or a group, by the internal topic, that the node coordinates."""
    index = next(it for it in range(PARTITIONS) if nodes.leader(topic, it) is node)
    names = iter(transactions.unique_id, "")
    return next(it for it in names if groups.partition_of(it, PARTITIONS) == index)


def test_a_reload_a_killed_worker_and_a_killed_node():
    with running() as (nodes, _), Pipeline(nodes, seed=0).running() as load:
        nodes[1].reload()
        nodes[2].kill_worker(nodes[2].worker_pids()[0])
        load.advance()
        nodes[3].kill()
        load.advance()
        nodes.start()


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_faults_that_overlap(count, seed):
    dice = random.Random(seed)

    def pause():
        time.sleep(dice.choice([0, 0.1, 0.3, 1, 2 if count > 1 else 0]))

    with running(count) as (nodes, _), Pipeline(nodes, seed).running() as load:
        for _ in range(14):
            node = nodes[dice.randint(1, count)]
            fault = dice.choice(["kill", "stop", "frozen", *["reload", "kill_worker"] * 2])
            print(time.strftime("%X"), fault, node.node_id)
            if fault in ("kill", "stop"):
                getattr(node, fault)()
                pause()
                node.start(ready=False)
            elif fault == "frozen":
                with node.frozen():
                    pause()
            elif fault == "reload":
                node.reload()
            else:
                node.kill_worker(dice.choice(node.worker_pids()))
            if dice.random() < 0.5:
                load.advance()


@pytest.mark.slow
@both_protocols
def test_a_decided_commit_outlives_its_coordinator_while_a_leader_is_down(bumping):
    with running() as (nodes, conn):
        near, far = nodes.create_topic(3, 1, 2), nodes.create_topic(2)
        group = name_led_by(nodes, groups.OFFSETS, nodes[1])
        producer = Producer(conn, bumping, name_led_by(nodes, STATE, nodes[1])).init()
        producer.write(near, b"near")
        producer.write(far, b"far")
        producer.send_offset(group, near, 7)

        nodes[2].stop()
        producer.decide(COMMIT)
        assert producer.describe().transaction_state == "PrepareCommit"
        nodes[1].kill()
        nodes[2].start(ready=False)

        producer.wait_for_state("CompleteCommit")
        assert transactions.read_committed(conn, near) == [b"near"]
        assert transactions.read_committed(conn, far) == [b"far"]
        assert transactions.stable_fetch(conn, group, near) == (Error.NONE, 7)


@pytest.mark.parametrize("fault", ["reload", "lost answer"])
def test_a_late_marker_cannot_end_the_next_transaction(fault):
    unreplicated = {"transaction.state.log.replication.factor": 1}
    with running(settings=transactions.SETTINGS | unreplicated) as (nodes, conn):
        topic = nodes.create_topic(2)
        producer = Producer(conn, name=name_led_by(nodes, STATE, nodes[1])).init()
        producer.write(topic, b"first")
        producer.end(COMMIT)
        (before,) = transactions.producers(conn, topic)

        # Its marker is sent, and the worker that has sent it never hears what became of it.
        producer.write(topic, b"second")
        workers = nodes[2].worker_pids()
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        try:
            producer.decide(COMMIT)
            assert producer.describe().transaction_state == "PrepareCommit"
            if fault == "reload":
                nodes[1].reload()
        finally:
            for pid in workers:
                if fault == "reload":
                    os.kill(pid, signal.SIGCONT)
                else:
                    nodes[2].kill_worker(pid)
        producer.end(COMMIT)

        third = producer.write(topic, b"third")
        late = producer.try_mark(COMMIT, topic, coordinator_epoch=before.coordinator_epoch)
        assert late == Error.TRANSACTION_COORDINATOR_FENCED
        assert transactions.stable_offset(conn, topic) == third
        producer.end(ABORT)
        assert transactions.read_committed(conn, topic) == [b"first", b"second"]


@pytest.mark.slow
def test_the_state_gains_replicas_when_one_node_becomes_three():
    with running(started=1) as (nodes, conn):
        topic = pipeline.create_topic(conn)
        producer = Producer(conn, bumping=True).init()
        producer.write(topic, b"alone")
        assert nodes.partition(STATE).replica_nodes == [1]

        nodes[1].listed = None
        nodes[1].reload()
        nodes.start()
        for index in range(PARTITIONS):
            nodes.wait_for_isr(STATE, (1, 2, 3), index)

        nodes[1].kill()
        producer.decide(COMMIT)
        nodes.start()
        producer.wait_for_state("CompleteCommit")
        assert transactions.read_committed(conn, topic) == [b"alone"]


@pytest.mark.slow
@both_protocols
@pytest.mark.parametrize("clean", [True, False], ids=["stopped", "killed"])
def test_the_state_survives_compaction_and_a_restart(bumping, clean):
    small = {
        "offsets.topic.segment.bytes": 4096,
        "transaction.state.log.segment.bytes": 4096,
        "log.cleaner.backoff.ms": 100,
    }
    with running(1, SETTINGS | small) as (nodes, conn):
        topic = pipeline.create_topic(conn)
        idle, busy = (Producer(conn, bumping, name).init() for name in ("a", "d"))
        index = groups.partition_of(idle.name, PARTITIONS)
        assert groups.partition_of(busy.name, PARTITIONS) == index

        # Each commits for a group of its own name. An aborted offset must displace no other.
        zombie, idle = idle, idle.successor()
        for offset, outcome in (1, COMMIT), (2, ABORT):
            idle.send_offset(idle.name, topic, offset)
            idle.end(outcome)
        for offset in range(200):
            busy.send_offset(busy.name, topic, offset)
            busy.decide(offset % 2 == 0)

        def compacted(internal):
            return len(records.parse(nodes.stored(nodes[1], internal, index))) < 300

        nodes.wait_for(lambda: compacted(STATE) and compacted(groups.OFFSETS), "compaction")
        busy.write(topic, b"open")
        busy.send_offset(busy.name, topic, 1000)
        before = idle.describe(), busy.describe()

        nodes[1].restart(clean)

        assert (idle.describe(), busy.describe()) == before
        assert zombie.try_init().error_code in pipeline.FENCED
        assert transactions.stable_fetch(conn, idle.name, topic) == (Error.NONE, 1)
        assert groups.committed(conn, busy.name) == {(topic.name, 0): 198}
        assert transactions.read_committed(conn, topic) == []
        busy.end(COMMIT)
        assert transactions.stable_fetch(conn, busy.name, topic) == (Error.NONE, 1000)
        assert transactions.read_committed(conn, topic) == [b"open"]
