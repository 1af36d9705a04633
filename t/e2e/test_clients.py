"""Real clients and Kafka's own tools."""

import json
import random
import re
import shutil
import subprocess

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from rig import api
from rig.clients import clients, kcat, run
from rig.compression import CODECS
from rig.errors import Error
from rig.host import now_ms
from rig.kafka import java
from rig.records import Record, batch, records_of

CLIENTS = clients()
PARTITIONS = len(CLIENTS) * len(CODECS)
SLOW_JAVA = pytest.param("java", marks=pytest.mark.slow)

# Larger than a block of any codec. Clients may leave smaller records uncompressed.
LARGE = " ".join(f"word{n % 1000}" for n in range(20_000)).encode()
RECORDS = [
    Record(b"value", b"key", (("trace", b"1"), ("trace", b"2"), ("empty", b""))),
    Record(b"no key"),
    Record(None, b"tombstone"),
    Record(b"", b"empty value"),
    Record(b"empty key", b""),
    Record(LARGE, b"large"),
]


@pytest.fixture(scope="module", params=[False, True], ids=["plaintext", "tls"])
def tls(request):
    return request.param


@pytest.fixture(scope="module")
def written(broker, tls):
    """A topic with one partition for each client and codec, and its batches by partition."""
    with broker.connect() as conn:
        topic = api.create_topic(conn, PARTITIONS)
        for number, client in enumerate(CLIENTS.values()):
            client.write(broker, tls, topic.name, number * len(CODECS), CODECS, RECORDS)
        return topic, [api.read_log(conn, topic, index) for index in range(PARTITIONS)]


@pytest.mark.parametrize("writer", CLIENTS)
def test_client_writes_compressed_batches_in_every_codec(written, writer):
    """V2"""
    _, logs = written
    for index, codec in enumerate(CODECS, list(CLIENTS).index(writer) * len(CODECS)):
        stored = [Record(r.value, r.key, r.headers) for r in records_of(logs[index])]
        assert stored == RECORDS, codec

        with_large = logs[index][-1]
        assert with_large.codec == codec
        assert (len(with_large.raw) < len(LARGE) / 2) == (codec != "none")


@pytest.mark.parametrize("reader", CLIENTS)
def test_client_reads_what_every_client_wrote(broker, tls, written, reader):
    topic, logs = written
    found = CLIENTS[reader].read(broker, tls, topic.name, PARTITIONS, PARTITIONS * len(RECORDS))
    assert found == {index: records_of(log) for index, log in enumerate(logs)}


@pytest.mark.parametrize("codec", CODECS[1:])
@pytest.mark.parametrize("reader", ["kcat", "kafka-python-2.0", SLOW_JAVA])
def test_client_reads_what_the_broker_compressed(broker, conn, reader, codec):
    """C1, C2"""
    topic = api.create_topic(conn, configs={"compression.type": codec})
    api.append(conn, topic, batch(RECORDS))
    stored = api.read_log(conn, topic)
    assert stored[0].codec == codec
    assert CLIENTS[reader].read(broker, False, topic.name, 1, len(RECORDS)) == {
        0: records_of(stored)
    }


def test_kcat_lists_all_topics_and_looks_up_times(broker, conn, topic, tls):
    """M1"""
    listing = json.loads(kcat(broker, "-L", "-J", tls=tls))
    nodes = sorted((each["id"], each["name"]) for each in listing["brokers"])
    assert nodes == [(n, "{}:{}".format(*broker.advertised(n, tls))) for n in broker.nodes]
    assert topic.name in [each["topic"] for each in listing["topics"]]

    time = now_ms()
    api.append(conn, topic, batch([Record(b"a", timestamp=time + n) for n in range(5)]))
    assert kcat(broker, "-Q", "-t", f"{topic.name}:0:{time + 3}", tls=tls).split()[-1] == "3"


def test_admin_client_creates_lists_and_deletes_topics(broker, conn):
    """M1, M4"""
    admin = AdminClient({"bootstrap.servers": broker.address()})
    topic = api.Topic(api.unique_name())

    admin.create_topics([NewTopic(topic.name, 3)])[topic.name].result()
    api.wait_until_served(conn, topic, 3)
    assert len(admin.list_topics(timeout=30).topics[topic.name].partitions) == 3
    assert admin.describe_cluster().result().controller.id in broker.nodes

    with pytest.raises(KafkaException) as refusal:
        admin.create_topics([NewTopic(topic.name, 1)])[topic.name].result()
    assert refusal.value.args[0].code() == Error.TOPIC_ALREADY_EXISTS

    admin.delete_topics([topic.name])[topic.name].result()
    api.wait_until_gone(conn, topic)


def test_console_producer_and_kcat_write_records_that_survive_a_restart(own_broker):
    """C3, M3: each client's first request creates its topic."""
    broker = own_broker()
    lines = "".join(f"line {n}\n" for n in range(1000))
    server = ["--bootstrap-server", broker.address()]

    options = ["--topic", "console", "--compression-codec", "zstd"]
    run(java("org.apache.kafka.tools.ConsoleProducer", *server, *options), lines)
    kcat(broker, "-P", "-t", "kcat", text=lines)

    broker.restart()

    with broker.connect() as conn:
        for name in "console", "kcat":
            api.wait_until_served(conn, api.Topic(name))
            assert kcat(broker, "-C", "-t", name, "-e", "-q") == lines
        assert {each.codec for each in api.read_log(conn, api.Topic("console"))} == {"zstd"}


def dump_log(*options):
    """The tool exits with 0 whatever it finds, and reports mismatches on stderr."""
    command = java("org.apache.kafka.tools.DumpLogSegments", *options)
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stderr
    return result.stdout, result.stderr


def fill_segments(conn, topic):
    """Appends batches of every codec with unordered times, and returns the number of records."""
    rng, producer_id, count = random.Random(6), api.new_producer_id(conn), 0
    for step in range(500):
        times = [now_ms() - 600_000 + 100 * step + rng.randint(0, 500) for _ in range(3)]
        records = [Record(rng.randbytes(rng.choice([20, 5000])), b"k", (), time) for time in times]
        producer = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": count}
        api.append(conn, topic, batch(records, CODECS[step % len(CODECS)], **producer))
        count += len(records)
    return count


@pytest.mark.direct("it reads the files of a stopped broker")
def test_kafkas_dump_tool_accepts_segments_and_indexes(own_broker, tmp_path):
    broker = own_broker()
    with broker.connect() as conn:
        topic = api.create_topic(conn, configs={"segment.bytes": 1 << 20})
        count = fill_segments(conn, topic)
    broker.stop()

    folder = shutil.copytree(broker.partition_folder(topic.name), tmp_path / f"{topic.name}-0")
    logs = sorted(folder.glob("*.log"))
    indexes = [each.with_suffix(suffix) for each in logs for suffix in (".index", ".timeindex")]
    assert len(logs) >= 3
    assert all(each.stat().st_size > 0 for each in indexes)

    def files(paths):
        return "--files", ",".join(map(str, paths))

    out, errors = dump_log("--deep-iteration", *files(logs))

    # It takes the start of every later segment for a gap, on Kafka's own logs too.
    gaps = re.sub(r"^Non-consecutive offsets in .*\n", "", errors, flags=re.MULTILINE)
    assert sorted(gaps.splitlines()) == sorted(
        f"  -1 is followed by {int(p.stem)}" for p in logs[1:]
    )
    assert re.findall(r"isvalid: (\w+)", out) == ["true"] * 500
    assert re.findall(r"^\| offset: (\d+)", out, re.MULTILINE) == [str(n) for n in range(count)]
    assert "invalid bytes" not in out

    out, errors = dump_log("--index-sanity-check", *files(indexes))
    assert (out.count("passed sanity check"), errors) == (len(indexes), "")
    assert dump_log("--verify-index-only", *files(indexes))[1] == ""

    # The same check must notice an entry that is off by one.
    damaged = bytearray(indexes[0].read_bytes())
    damaged[3] ^= 1
    indexes[0].write_bytes(damaged)
    assert dump_log("--verify-index-only", *files(indexes[:1]))[1] != ""
