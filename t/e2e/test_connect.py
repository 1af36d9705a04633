"""Kafka Connect, in distributed mode, copies a file to a topic exactly once, and on to a file."""

import pytest

from rig import api, groups
from rig.applications import compacted_away, read_committed, was_aborted
from rig.connect import Worker
from rig.nodes import Nodes
from trimming import EAGER

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

LINES = api.Topic("lines")
INTERNAL = {kind: api.Topic(f"connect-{kind}") for kind in ("config", "offset", "status")}
RUNNING = {"source": ["RUNNING"] * 2, "sink": ["RUNNING"] * 2}


def worker_settings(nodes):
    settings = {
        "bootstrap.servers": ",".join(each.address() for each in nodes),
        "group.id": "connect",
        "exactly.once.source.support": "enabled",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
        "offset.flush.interval.ms": 500,
        "offset.storage.partitions": 1,
        "status.storage.partitions": 1,
        "consumer.isolation.level": "read_committed",
        "consumer.session.timeout.ms": 10_000,
    }
    for kind, topic in INTERNAL.items():
        settings[f"{kind}.storage.topic"] = topic.name
        settings[f"{kind}.storage.replication.factor"] = len(nodes)
        settings[f"{kind}.storage.segment.ms"] = 100
        settings[f"{kind}.storage.min.cleanable.dirty.ratio"] = 0
    return settings


class Pipeline:
    """A source and a sink, and the lines that have gone into the source's file."""

    def __init__(self, worker, nodes):
        self.worker = worker
        self.nodes = nodes
        self.bootstrap = ",".join(each.address() for each in nodes)
        self.input, self.output = worker.folder / "input.txt", worker.folder / "output.txt"
        self.input.touch()
        self.output.touch()
        self.lines = []
        self.source = {
            "name": "source",
            "connector.class": "FileStreamSource",
            "file": str(self.input),
            "topic": LINES.name,
            "exactly.once.support": "required",
            "transaction.boundary": "interval",
            "transaction.boundary.interval.ms": "2000",
            "topic.creation.default.partitions": "1",
            "topic.creation.default.replication.factor": str(len(nodes)),
        }
        self.sink = {
            "name": "sink",
            "connector.class": "FileStreamSink",
            "file": str(self.output),
            "topics": LINES.name,
        }

    def configure(self, config):
        self.worker.call("PUT", f"/connectors/{config['name']}/config", config)

    def wait_until_running(self):
        self.worker.wait_for(lambda: self.worker.states() == RUNNING, "both connectors to run")

    def feed(self, count):
        more = [f"line {len(self.lines) + each}" for each in range(count)]
        with self.input.open("a") as file:
            file.writelines(f"{each}\n" for each in more)
        self.lines += more

    def expect_copied(self):
        """The topic has each line once. The sink has each, and may repeat after a crash."""

        def written():
            return list(dict.fromkeys(self.output.read_text().splitlines()))

        self.worker.wait_for(lambda: len(written()) >= len(self.lines), "the sink's file")
        assert written() == self.lines
        (log,) = read_committed(self.bootstrap, LINES)
        assert [each.value.decode() for each in log] == self.lines
        return log

    def wait_for_sink_commit(self, offset):
        def committed():
            with self.nodes[0].connect() as conn:
                found = conn.call("FindCoordinator", 3, key="connect-sink").node_id
            (coordinator,) = (each for each in self.nodes if each.node_id == found)
            with coordinator.connect() as conn:
                return groups.committed(conn, "connect-sink").get((LINES.name, 0), 0) > offset

        self.worker.wait_for(committed, "the sink's commit")

    def compact(self):
        """Supersedes records in each internal topic, until each has lost some."""
        self.configure(self.sink | {"name": "deleted", "file": f"{self.output}.deleted"})
        self.worker.call("DELETE", "/connectors/deleted")
        for size in 500, 600:
            self.source["batch.size"] = str(size)
            self.configure(self.source)
            self.feed(100)
            self.expect_copied()

        def compacted():
            return all(compacted_away(self.nodes, each) for each in INTERNAL.values())

        self.worker.wait_for(compacted, "compaction of Connect's topics")


def run_through_a_crash(nodes, start_nodes, folder):
    with Worker(folder, worker_settings(nodes)) as worker:
        pipeline = Pipeline(worker, nodes)
        pipeline.feed(1000)
        pipeline.configure(pipeline.source)
        pipeline.configure(pipeline.sink)
        pipeline.expect_copied()
        pipeline.compact()
        pipeline.wait_until_running()
        settled = pipeline.expect_copied()
        pipeline.wait_for_sink_commit(settled[-1].offset)
        written = len(pipeline.output.read_text().splitlines())

        caught = worker.freeze_in_transaction(nodes, LINES, lambda: pipeline.feed(10))
        for each in *nodes, worker:
            each.kill()
        pipeline.feed(1000)
        start_nodes()
        worker.start()

        pipeline.expect_copied()
        pipeline.wait_until_running()
        assert was_aborted(nodes, LINES, caught)
        assert worker.call("GET", "/connectors/source/config") == pipeline.source
        assert worker.call("GET", "/connectors/sink/config") == pipeline.sink
        (stored,) = worker.call("GET", "/connectors/source/offsets")["offsets"]
        assert stored["offset"] == {"position": pipeline.input.stat().st_size}

        repeated = pipeline.output.read_text().splitlines()[written:]
        assert not set(repeated) & set(pipeline.lines[: len(settled)]), "the sink lost its offset"


@pytest.mark.one_node("the next test is the cluster's")
@pytest.mark.direct("it kills the broker")
def test_connectors_resume_after_compaction_and_a_crash(own_broker, tmp_path):
    broker = own_broker(EAGER)
    run_through_a_crash([broker], broker.start, tmp_path)


def test_connectors_resume_after_compaction_and_a_crash_of_the_whole_cluster(tmp_path):
    with Nodes(settings=EAGER) as cluster:
        run_through_a_crash(list(cluster), cluster.start, tmp_path)
