"""A full disk, a failing one, and files that were damaged while the broker was down."""

import fcntl
import os
import re
import shutil
from pathlib import Path

import pytest

from rig import api, records
from rig.disk import fill
from rig.errors import Error
from rig.host import wait_for
from rig.observe import errors, needs_root, stop_and_verify, stored, verify, write_topic
from rig.trace import SYNCS, tracing


class Writer:
    """An idempotent producer that repeats a refused batch, as real ones do."""

    def __init__(self, nginx, configs):
        self.nginx = nginx
        self.acknowledged = []
        with nginx.connect() as conn:
            self.topic = api.create_topic(conn, configs=configs)
            self.producer = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0}

    def write(self):
        sequence = len(self.acknowledged)
        value = b"%50000d" % sequence
        batch = records.batch([value], base_sequence=sequence, **self.producer)
        with self.nginx.connect() as conn:
            result = api.produce(conn, self.topic, batch)
        if result.error_code == Error.NONE:
            assert result.base_offset == sequence
            self.acknowledged.append(value)
        else:
            assert result.error_code == Error.KAFKA_STORAGE_ERROR
        return result.error_code == Error.NONE

    def check(self):
        assert stored(self.nginx, self.topic) == self.acknowledged


@needs_root
def test_a_batch_behind_one_that_the_disk_refused_is_not_out_of_order(small_disk, make_nginx):
    nginx = make_nginx()
    nginx.data = small_disk / "data"
    nginx.start()
    writer = Writer(nginx, {})
    assert writer.write()
    fill(small_disk / "ballast")

    def error_for(conn, sequence):
        batch = records.batch([bytes(50_000)], base_sequence=sequence, **writer.producer)
        return api.produce(conn, writer.topic, batch).error_code

    with nginx.connect() as conn, nginx.connect() as other:
        assert error_for(other, 2) == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
        assert [error_for(conn, it) for it in (1, 2, 3)] == [Error.KAFKA_STORAGE_ERROR] * 3
        assert error_for(other, 2) == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
        wait_for(lambda: error_for(conn, 2) == Error.OUT_OF_ORDER_SEQUENCE_NUMBER, "the echo's end")


@needs_root
@pytest.mark.parametrize("meanwhile", ["nothing", "reload", "create", "reload and create"])
@pytest.mark.parametrize("segment_bytes", [1 << 30, 120_000], ids=["append", "roll"])
def test_a_full_disk_is_an_error_that_clears(small_disk, make_nginx, meanwhile, segment_bytes):
    nginx = make_nginx()
    nginx.data = small_disk / "data"
    nginx.start()
    writer = Writer(nginx, {"internal.segment.bytes": segment_bytes})
    assert all(writer.write() for _ in range(4))

    def refused():
        """The metadata log gives back its spare files when it changes hands or starts anew."""
        fill(small_disk / "ballast")
        return not writer.write()

    wait_for(refused, "a storage error")
    nginx.wait_for_log(r"\[error\].*kafka: .*(No space left|disk is full)")

    created = []
    if "reload" in meanwhile:
        nginx.reload()
    if "create" in meanwhile:
        with nginx.connect() as conn:
            reply = conn.call("CreateTopics", 7, topics=[api.creatable("new")], timeout_ms=1000)
        refusals = (Error.KAFKA_STORAGE_ERROR, Error.REQUEST_TIMED_OUT)
        assert reply.topics[0].error_code in (Error.NONE, *refusals)
        created = [api.Topic(each.name) for each in reply.topics if each.error_code == Error.NONE]
    wait_for(refused, "a storage error")
    writer.check()

    (small_disk / "ballast").unlink()
    wait_for(writer.write, "the error to clear")
    assert all(writer.write() for _ in range(4))
    writer.check()
    assert stored(nginx, write_topic(nginx, b"afterwards")) == [b"afterwards"]

    stop_and_verify(nginx)
    nginx.start()
    writer.check()
    assert all(stored(nginx, topic) == [] for topic in created)


@needs_root
def test_a_failed_sync_is_not_acknowledged_and_takes_only_its_partition_offline(nginx):
    writer, other = Writer(nginx, {"flush.messages": 1}), Writer(nginx, {})
    assert writer.write() and other.write()

    with tracing(nginx, SYNCS, inject=f"{SYNCS}:error=EIO"):
        assert not writer.write()

    nginx.wait_for_log(rf"\[error\].*{writer.topic.name}.*offline")
    assert not writer.write()
    assert other.write()

    nginx.restart()
    assert writer.write()
    writer.check()


VALUES = [b"%1000d" % number for number in range(100)]
FIRST_TIME = 1_600_000_000_000


@pytest.fixture
def written(nginx):
    """A stopped broker's topic: a batch for each of `VALUES`, a second apart, in four segments."""
    with nginx.connect() as conn:
        configs = {"internal.segment.bytes": 30_000, "retention.ms": -1}
        topic = api.create_topic(conn, configs=configs)
        for number, value in enumerate(VALUES):
            record = records.Record(value, timestamp=FIRST_TIME + 1000 * number)
            api.append(conn, topic, records.batch([record]))
    stop_and_verify(nginx)
    return topic


def files(nginx, topic, pattern):
    found = sorted(nginx.partition_folder(topic.name).glob(pattern))
    assert found
    return found


def flip_byte(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0x10
    path.write_bytes(data)


INDEX_DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: os.truncate(path, 0),
    "cut mid-entry": lambda path: os.truncate(path, path.stat().st_size - 3),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "one wrong bit": lambda path: flip_byte(path, 7),
}


@pytest.mark.parametrize("damage", INDEX_DAMAGE)
@pytest.mark.parametrize("pattern", ["*.index", "*.timeindex"])
def test_a_bad_index_is_rebuilt(nginx, written, pattern, damage):
    sound = {path: path.read_bytes() for path in files(nginx, written, pattern)}
    for path in sound:
        INDEX_DAMAGE[damage](path)

    nginx.start()

    with nginx.connect() as conn:
        for offset, value in enumerate(VALUES):
            result = api.fetch(conn, written, offset, partition_max_bytes=1)
            assert records.values_of(records.parse(result.records)) == [value]
            assert api.list_offset(conn, written, FIRST_TIME + 1000 * offset).offset == offset
    assert nginx.log_lines("kafka: .*rebuilding")
    stop_and_verify(nginx)
    assert {path: path.read_bytes() for path in sound} == sound


def test_segments_alone_restore_a_partition(nginx, written):
    for path in files(nginx, written, "*"):
        if path.suffix not in (".log", ".metadata"):
            path.unlink()

    nginx.start()

    assert stored(nginx, written) == VALUES
    stop_and_verify(nginx)


@pytest.mark.parametrize("tear", ["in the header", "in the records", "zeros", "wrong checksum"])
def test_a_torn_tail_is_cut(nginx, written, tear):
    nginx.start()
    with nginx.connect() as conn:
        api.append(conn, written, records.batch([records.Record(b"last", timestamp=FIRST_TIME)]))
    nginx.kill()

    segment = files(nginx, written, "*.log")[-1]
    whole, torn = segment.read_bytes(), records.batch([b"torn" * 50], base_offset=101)
    tails = {
        "in the header": torn[:20],
        "in the records": torn[:-20],
        "zeros": bytes(4096),
        "wrong checksum": torn[:-20] + bytes(20),
    }
    segment.write_bytes(whole + tails[tear])
    nginx.start()

    assert stored(nginx, written) == [*VALUES, b"last"]
    assert segment.read_bytes() == whole
    assert nginx.log_lines(rf"kafka: .*cutting {len(tails[tear])} bytes")
    with nginx.connect() as conn:
        assert api.append(conn, written, records.batch([b"next"])) == 101
    stop_and_verify(nginx)


@pytest.mark.parametrize("which", [0, -1], ids=["sealed", "active"])
def test_damage_to_synced_records_is_reported_and_kept(nginx, written, which):
    nginx.start()
    nginx.kill()
    segment = files(nginx, written, "*.log")[which]
    victim = records.parse(segment.read_bytes())[1]
    flip_byte(segment, len(victim.raw) + 500)
    damaged = segment.read_bytes()

    result = verify(nginx.data)
    assert result.returncode != 0
    assert segment.name in result.stdout

    # Recovery trusts what was synced, and reads it only to rebuild an index.
    segment.with_suffix(".index").unlink()
    nginx.start()

    with nginx.connect() as conn:
        after = victim.last_offset + 1
        assert records.values_of(api.read_log(conn, written, offset=after)) == VALUES[after:]
        assert api.append(conn, written, records.batch([b"next"])) == len(VALUES)
    assert any(f"{segment.name} is damaged" in line for line in errors(nginx))
    nginx.stop()
    assert segment.read_bytes().startswith(damaged)
    assert verify(nginx.data).returncode != 0


def test_a_partition_whose_folder_is_gone_starts_again_in_a_new_leader_epoch(nginx):
    topic = write_topic(nginx, b"lost")
    nginx.restart()
    with nginx.connect() as conn:
        epoch = api.leader_epoch(conn, topic)
    nginx.stop()
    shutil.rmtree(nginx.partition_folder(topic.name))
    assert verify(nginx.data).returncode == 1

    nginx.start()

    with nginx.connect() as conn:
        api.wait_until_served(conn, topic)
        assert api.leader_epoch(conn, topic) > epoch
    assert any("lacks 1 of the partitions' folders" in line for line in errors(nginx))


def test_offsets_of_lost_synced_records_are_not_given_out_again(nginx, written):
    segment = files(nginx, written, "*.log")[-1]
    os.truncate(segment, segment.stat().st_size - 2000)
    assert verify(nginx.data).returncode != 0

    nginx.start()

    with nginx.connect() as conn:
        assert api.append(conn, written, records.batch([b"next"])) == len(VALUES)
        assert records.values_of(api.read_log(conn, written, offset=len(VALUES))) == [b"next"]
    assert any(f"{segment.name} is damaged" in line for line in errors(nginx))


@needs_root
@pytest.mark.parametrize("event", ["reload", "restart"])
def test_deleting_a_topic_frees_a_full_disk(small_disk, make_nginx, event):
    nginx = make_nginx()
    nginx.data = small_disk / "data"
    nginx.start()
    kept, hog = Writer(nginx, {}), Writer(nginx, {})
    assert kept.write()
    while hog.write():
        pass

    if event == "reload":
        nginx.reload()
    else:
        nginx.stop()
        fill(small_disk / "ballast")
        nginx.start()
    while hog.write():
        pass

    kept.check()
    with nginx.connect() as conn:
        api.delete_topic(conn, hog.topic)
    wait_for(kept.write, "writes to resume")
    kept.check()
    nginx.stop()


def checkpointed_offset(nginx, topic):
    state = nginx.partition_folder(topic.name) / "log-state"
    return int.from_bytes(state.read_bytes()[:8]) if state.exists() else None


def test_a_checkpoint_whose_worker_is_killed_is_made_by_the_next(make_nginx):
    nginx = make_nginx(workers=1)
    nginx.start()
    with nginx.connect() as conn:
        topic = api.create_topic(conn, configs={"flush.ms": 100})
        api.append(conn, topic, records.batch([b"a"]))
    wait_for(lambda: checkpointed_offset(nginx, topic) == 1, "the first checkpoint")

    # A checkpoint locks the partition's folder for a moment, which is where this holds it up.
    (worker,) = nginx.worker_pids()
    folder = os.open(nginx.partition_folder(topic.name), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with nginx.connect() as conn:
            api.append(conn, topic, records.batch([b"b"]))
        waiting = re.compile(rf"-> FLOCK .* {worker} ")
        wait_for(lambda: waiting.search(Path("/proc/locks").read_text()), "the checkpoint to start")
        nginx.kill_worker(worker)
    finally:
        os.close(folder)
    wait_for(lambda: checkpointed_offset(nginx, topic) == 2, "the checkpoint to be made again")


@needs_root
def test_a_stop_with_many_unsynced_partitions_is_clean(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 100)
        for partition in range(100):
            api.append(conn, topic, records.batch([b"a"]), partition)

    with tracing(nginx, SYNCS) as trace:
        nginx.stop()
    assert len(trace.calls(SYNCS)) < 100

    assert ", 0 notes" in verify(nginx.data).stdout
    nginx.start()
    with nginx.connect() as conn:
        assert api.leader_epoch(conn, topic) == 0
    assert stored(nginx, topic, 99) == [b"a"]
