"""A Kafka Streams windowed count stays exact when it and a node die within a transaction."""

import collections
import random
import re
import shutil

import pytest
from confluent_kafka import Producer

from rig import api
from rig.applications import (
    Application,
    compacted_away,
    properties,
    read_committed,
    was_aborted,
)
from rig.host import REPO, now_ms
from rig.nodes import Nodes
from trimming import EAGER

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

PARTITIONS = 3
BACKLOG = 5000
MINUTE = 60_000
WORDS = [f"word{number}" for number in range(12)]
SOURCE, SINK = api.Topic("words"), api.Topic("counts")
CHANGELOG = api.Topic("counter-counts-changelog")


class Count:
    """The application, its input, and the counts that the input calls for."""

    def __init__(self, nodes, folder):
        self.nodes = nodes
        self.bootstrap = ",".join(each.address() for each in nodes)
        self.state = folder / "state"
        self.expected = collections.Counter()
        self.random = random.Random(7)
        self.start_ms = now_ms() - 10 * MINUTE
        self.producer = Producer(
            {"bootstrap.servers": self.bootstrap, "enable.idempotence": True, "log_level": 0}
        )

        with nodes[0].connect() as conn:
            topics = [
                api.creatable(each.name, PARTITIONS, replication_factor=len(nodes))
                for each in (SOURCE, SINK)
            ]
            assert not any(
                it.error_code for it in conn.call("CreateTopics", 7, topics=topics).topics
            )

        settings = {
            "bootstrap.servers": self.bootstrap,
            "application.id": "counter",
            "processing.guarantee": "exactly_once_v2",
            "state.dir": self.state,
            "commit.interval.ms": 1000,
            "consumer.session.timeout.ms": 6000,
            "consumer.heartbeat.interval.ms": 1000,
            "topic.max.compaction.lag.ms": 1000,
            "topic.min.cleanable.dirty.ratio": 0,
        }
        program = REPO / "t/java/WindowedCount.java"
        self.application = Application(
            folder, "streams", program, properties(settings), SOURCE.name, SINK.name
        )

    def feed(self, records):
        """Words at random times within five minutes, so most arrive out of order."""
        failures = []
        for _ in range(records):
            word = self.random.choice(WORDS)
            time = self.start_ms + self.random.randrange(5 * MINUTE)
            self.expected[f"{word} {time - time % MINUTE}"] += 1
            self.producer.produce(
                SOURCE.name,
                word,
                partition=self.random.randrange(PARTITIONS),
                timestamp=time,
                on_delivery=lambda error, _: error and failures.append(error),
            )
        assert (self.producer.flush(60), failures) == (0, [])

    def expect_exact(self):
        """Each word must have raised its count by one, once: 1, 2, 3 and so on to the total."""

        def complete():
            seen = collections.defaultdict(list)
            for log in read_committed(self.bootstrap, SINK, PARTITIONS):
                for each in log:
                    seen[each.key.decode()].append(int(each.value))
            for key, counts in seen.items():
                assert counts == list(range(1, len(counts) + 1)), key
                assert len(counts) <= self.expected[key], key
            return {key: len(counts) for key, counts in seen.items()} == self.expected

        self.application.wait_for(complete, "every count")

    def wait_for_compaction(self):
        """Until the changelog has lost three quarters of the store's updates."""

        def compacted():
            self.feed(10)  # Kafka seals a segment only to append.
            gone = [compacted_away(self.nodes, CHANGELOG, index) for index in range(PARTITIONS)]
            return all(gone) and sum(gone) > self.expected.total() * 0.75

        self.application.wait_for(compacted, "compaction of the changelog")

    def crash(self):
        """Kills the application and its transaction's coordinator, and wipes the local state."""
        caught = self.application.freeze_in_transaction(self.nodes, SINK, lambda: self.feed(100))
        caught.coordinator.kill()
        self.application.kill()
        shutil.rmtree(self.state)
        return caught

    def expect_recovery(self, caught):
        """Restarts the application, which must restore fewer records than it had counted."""
        self.application.start()
        self.feed(1000)
        self.expect_exact()
        assert was_aborted(self.nodes, SINK, caught)

        restored = list(map(int, re.findall(r"(?m)^restored (\d+)$", self.application.log())))
        assert len(restored) >= PARTITIONS
        assert 0 < sum(restored[:PARTITIONS]) < BACKLOG

    def run_until_crash(self):
        self.feed(BACKLOG)
        self.expect_exact()
        self.wait_for_compaction()
        return self.crash()


@pytest.mark.one_node("the next test is the cluster's")
@pytest.mark.direct("it kills the broker")
def test_counts_are_exact_after_the_application_and_the_only_node_are_killed(own_broker, tmp_path):
    broker = own_broker(EAGER)
    count = Count([broker], tmp_path)
    with count.application:
        caught = count.run_until_crash()
        broker.start()
        count.expect_recovery(caught)


def test_counts_are_exact_after_the_application_and_its_coordinator_are_killed(tmp_path):
    with Nodes(settings=EAGER) as cluster:
        count = Count(list(cluster), tmp_path)
        with count.application:
            caught = count.run_until_crash()
            count.expect_recovery(caught)

            caught.coordinator.start()
            count.feed(1000)
            count.expect_exact()

        for index in range(PARTITIONS):
            cluster.wait_for_isr(SINK, cluster.nodes, index)
            cluster.wait_until_alike(SINK, index)
