"""A bit that flips in an old segment reaches no consumer and no follower."""

import pytest

from rig import api, records
from rig.errors import Error
from rig.nodes import Nodes
from rig.observe import errors, needs_root, stop_and_verify, verify, write_topic
from rig.trace import READS, tracing

VALUES = [b"%3000d" % n for n in range(6)]

# The last byte of each.
FIELDS = {
    "base offset": 7,
    "length": 11,
    "leader epoch": 15,
    "magic": 16,
    "checksum": 20,
    "attributes": 22,
    "last offset delta": 26,
    "base timestamp": 34,
    "largest timestamp": 42,
    "producer id": 50,
    "producer epoch": 52,
    "base sequence": 56,
    "record count": 60,
    "value": 1000,
}


def flip_in_third_batch(nginx, topic, position):
    path = nginx.partition_folder(topic.name) / f"{0:020}.log"
    data = bytearray(path.read_bytes())
    data[2 * len(data) // len(VALUES) + position] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_a_consumer_gets_every_batch_but_the_damaged_one(nginx, tls):
    topics = {field: write_topic(nginx, *VALUES) for field in FIELDS}
    stop_and_verify(nginx)
    for field, topic in topics.items():
        flip_in_third_batch(nginx, topic, FIELDS[field])
    found = verify(nginx.data).stdout
    nginx.start()

    with nginx.connect(tls) as conn:
        for field, topic in topics.items():
            before = records.parse(api.fetch(conn, topic).records)
            assert records.values_of(before) == VALUES[:2], field
            refused = api.fetch(conn, topic, 2)
            assert (refused.error_code, refused.records) == (Error.CORRUPT_MESSAGE, b""), field
            assert records.values_of(api.read_log(conn, topic, offset=3)) == VALUES[3:], field
            assert api.append(conn, topic, records.batch([b"next"])) == len(VALUES), field
            assert any(f"{topic.name}-0: {0:020}.log is damaged" in it for it in errors(nginx))
            assert f"damage: {topic.name}-0/{0:020}.log" in found, field


def test_a_follower_stops_before_it():
    with Nodes(insecure=True, workers=1) as nodes:
        topic = nodes.create_topic(1)
        with nodes[1].connect() as conn:
            for value in VALUES:
                api.append(conn, topic, records.batch([value]))
        nodes[1].stop()
        flip_in_third_batch(nodes[1], topic, FIELDS["base offset"])
        nodes.start()

        move = {"name": topic.name, "partitions": [{"partition_index": 0, "replicas": [1, 2]}]}
        nodes.call("AlterPartitionReassignments", 0, topics=[move])

        nodes[2].wait_for_log(f"cannot copy {topic.name}-0", timeout=30)
        assert records.values_of(records.parse(nodes.stored(nodes[2], topic))) == VALUES[:2]
        assert nodes.partition(topic).isr_nodes == [1]


@needs_root
def test_old_bytes_are_checked_once_and_only_by_threads(nginx):
    values = [bytes([n]) * 500_000 for n in range(16)]
    topic = write_topic(nginx, *values)
    nginx.restart()

    def read_and_sent(**limit):
        with nginx.connect() as conn, tracing(nginx, f"{READS},sendfile") as trace:
            size = len(api.fetch(conn, topic, **limit).records)
            conn.call("ApiVersions", 0)
        reads = [it for it in trace.calls(READS, ".log") if it.result > 5000]
        assert not {it.thread for it in reads} & set(nginx.worker_pids())
        assert sum(max(it.result, 0) for it in trace.calls("sendfile")) == size
        return sum(it.result for it in reads), size

    read, sent = read_and_sent(partition_max_bytes=1_000_000)
    assert sent <= read < 2 * sent
    read_and_sent()
    nginx.reload()
    assert read_and_sent()[0] == 0
