"""Kafka's own command-line tools print the same against this broker as against Kafka.

Each test runs against both at once. Only ids, paths, timings and the wording of errors are masked.
"""

import json
import re
import shlex
import time

import pytest

from rig.kafka import Kafka
from rig.nginx import Nginx

pytestmark = pytest.mark.slow

MASKS = [
    (r"(TopicId: |Cluster ID: |ClusterId: +)\S+", r"\1ID"),
    (r'"(totalBytes|usableBytes)":\d+', r'"\1":N'),
    (r"(Error while executing topic command : ).*", r"\1TEXT"),
    (r"(records sent), .*", r"\1"),
    (r"(LeaderEpoch|HighWatermark): +\d+", r"\1: N"),
    (r'"directoryId": "\S+", ', ""),
    (r"127\.0\.0\.1:\d+", "ADDRESS"),
]


@pytest.fixture(scope="module")
def pair():
    with Nginx() as ours, Kafka() as kafka:
        yield ours, kafka


@pytest.fixture
def same(pair, tools):
    """Runs a command line against both, and returns what both printed."""

    def printed(broker, line, text, tidy):
        result = tools.attempt(broker, *shlex.split(line), text=text)
        out = result.out.replace(str(broker.data), "PATH")
        for pattern, mask in MASKS:
            out = re.sub(pattern, mask, out)
        return result.status, tidy(out) if result.status == 0 else out, result.err

    def run(line, text="", status=0, tidy=str, reads=True):
        ours, kafkas = (printed(broker, line, text, tidy) for broker in pair)

        # Kafka answers a change before it shows it, so a command that only reads may try again.
        deadline = time.monotonic() + 5
        while reads and ours[:2] != kafkas[:2] and time.monotonic() < deadline:
            kafkas = printed(pair[1], line, text, tidy)

        assert ours[:2] == kafkas[:2], ours[2] + kafkas[2]
        assert ours[0] == status, ours[2]
        return ours[1]

    return run


@pytest.fixture
def change(same):
    return lambda line, **options: same(line, reads=False, **options)


def test_topics(same, change):
    create = "topics --create --topic orders --partitions 2 --config retention.ms=60000"
    assert change(create) == "Created topic orders.\n"
    assert "orders" in same("topics --list")
    change(create, status=1)
    change(f"{create} --if-not-exists")
    change("topics --create --topic wide --replication-factor 2", status=1)
    assert "retention.ms=60000" in same("topics --describe --topic orders")
    change("topics --alter --topic orders --partitions 3")
    assert "PartitionCount: 3" in same("topics --describe --topic orders")
    change("topics --alter --topic orders --partitions 1", status=1)
    for option in "topics-with-overrides", "under-replicated-partitions", "at-min-isr-partitions":
        same(f"topics --describe --topic orders --{option}")
    same("topics --describe --topic orders --partition-size-limit-per-response 1")
    change("topics --delete --topic orders")
    assert "orders" not in same("topics --list")


def test_configs(same, change):
    change("topics --create --topic tuned")
    assert "tuned" in same("topics --list")
    change("configs --alter --topic tuned --add-config cleanup.policy=[compact,delete],flush.ms=5")
    assert "cleanup.policy=compact,delete" in same("configs --describe --topic tuned")
    change("configs --alter --topic tuned --delete-config flush.ms")
    change("configs --alter --topic tuned --add-config flush.ms=soon", status=1)

    for entity in "--broker-defaults", "--broker 1":
        change(f"configs --alter {entity} --add-config log.roll.ms=7200000")
        assert "log.roll.ms=7200000" in same(f"configs --describe {entity}")
    change("configs --alter --broker 1 --add-config num.partitions=3", status=1)
    assert len(same("configs --describe --all --topic tuned").splitlines()) == 38
    same("configs --describe --entity-type brokers")
    same("configs --describe --entity-type client-metrics")

    for entity in "--broker-defaults", "--broker 1":
        change(f"configs --alter {entity} --delete-config log.roll.ms")
        assert "log.roll.ms" not in same(f"configs --describe {entity}")


def sizes(out):
    """Kafka lists the partitions in no order."""
    *heading, last = out.splitlines()
    report = json.loads(last.replace(":N", ":0"))
    report["brokers"][0]["logDirs"][0]["partitions"].sort(key=str)
    return heading, report


def test_records_are_written_measured_read_and_deleted(same, change, tmp_path):
    change("topics --create --topic lines")
    assert "lines" in same("topics --list")
    keyed = "--reader-property parse.key=true --reader-property key.separator=:"
    change(f"console-producer --topic lines --sync {keyed}", text="a:1\nb:2\nc:3\n")
    assert same("get-offsets --topic lines") == "lines:0:3\n"
    assert same("get-offsets --topic lines --time 0") == "lines:0:0\n"
    assert "lines-0" in str(same("log-dirs --describe --topic-list lines", tidy=sizes))

    read = "console-consumer --topic lines --partition 0 --offset earliest --timeout-ms 20000"
    read += " --formatter-property print.key=true --formatter-property print.offset=true"
    assert same(f"{read} --max-messages 3").endswith("Offset:2\tc\t3\n")

    plan = tmp_path / "offsets.json"
    plan.write_text('{"version":1,"partitions":[{"topic":"lines","partition":0,"offset":2}]}')
    assert "low_watermark: 2" in change(f"delete-records --offset-json-file {plan}")
    assert same("get-offsets --topic lines --time earliest") == "lines:0:2\n"
    assert same(f"{read} --max-messages 1") == "Offset:2\tc\t3\n"


def test_perf_tests(same, change):
    change("topics --create --topic load")
    assert "load" in same("topics --list")
    command = "producer-perf-test --topic load --num-records 2000 --record-size 100 --throughput -1"
    assert change(command, tidy=lambda out: out.splitlines()[-1]) == "2000 records sent"
    assert same("get-offsets --topic load") == "load:0:2000\n"

    def totals(out):
        """The heading, the megabytes and the records; the other columns are timings."""
        heading, figures = out.splitlines()
        return heading, figures.split(", ")[2:5:2]

    consumed = change("consumer-perf-test --topic load --num-records 2000", tidy=totals)
    assert consumed[1] == ["0.1907", "2000"]
    same("topics --describe --topic __consumer_offsets")
    same("configs --describe --entity-type groups --entity-name any")


def test_cluster_and_quorum(same):
    assert same("cluster cluster-id") == "Cluster ID: ID\n"
    assert "127.0.0.1" in same("cluster list-endpoints", tidy=lambda out: re.sub(r"\d{5}", "", out))
    assert "CurrentVoters" in same("metadata-quorum describe --status")
