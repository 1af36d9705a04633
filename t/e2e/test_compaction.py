"""Compaction: what it keeps, who can read the result, and what disturbs it."""

import contextlib
import itertools
import random
import re
import subprocess
import time

import lz4.frame
import pytest
import snappy

from rig import api
from rig.clients import clients
from rig.compression import CODECS, XERIAL_HEADER
from rig.errors import Error
from rig.host import now_ms, wait_for
from rig.kafka import java
from rig.load import repeating
from rig.observe import stop_and_verify, verify
from rig.records import Record, batch, parse, records_of
from trimming import EAGER, log_start

HOUR = 3_600_000
DELETE_HORIZON = 0x40
COMPACT = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 60_000}


@pytest.fixture
def broker(shared_broker):
    return shared_broker(EAGER)


class Log:
    """A compacted topic whose segments roll by the timestamps that it is given."""

    def __init__(self, conn, configs=None):
        self.conn = conn
        self.topic = api.create_topic(conn, configs=COMPACT | (configs or {}))
        self.time = now_ms() - 10 * HOUR
        self.sent = []

    def write(self, keys, codec="none", padding=b"", **fields):
        """One batch. A letter is a key, and its capital that key's tombstone."""
        records = []
        for offset, key in enumerate(keys, len(self.sent)):
            self.time += 1
            value = None if key.isupper() else b"%d%s" % (offset, padding)
            records.append(Record(value, key.lower().encode(), (("h", b"x"),), self.time))
            self.sent.append(Record(value, key.lower().encode(), (("h", b"x"),), self.time, offset))
        api.append(self.conn, self.topic, batch(records, codec, **fields))

    def roll(self, keys="z", **fields):
        """Writes the first batch of a new segment."""
        self.time += 120_000
        self.write(keys, **fields)

    def batches(self):
        return api.read_log(self.conn, self.topic)

    def spelt(self):
        """As for `write`, with a dot for each offset that has no record."""
        letters = ["."] * len(self.sent)
        for each in records_of(self.batches()):
            assert each == self.sent[each.offset]
            letters[each.offset] = (each.key if each.value else each.key.upper()).decode()
        return "".join(letters)

    def becomes(self, keys):
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: self.spelt() == keys, "compaction")
        assert self.spelt() == keys


def let_the_cleaner_run(conn):
    log = Log(conn)
    log.write("aa")
    log.roll()
    log.becomes(".az")
    log.roll()
    log.roll()
    log.becomes(".a.zz")


def test_last_values_stay_and_the_active_segment_is_left_alone(conn):
    log = Log(conn)
    log.write("abca")
    log.roll("bd")
    log.roll("aa")
    log.becomes("..cabdaa")
    assert log_start(conn, log.topic) == 0
    assert api.list_offset(conn, log.topic, 0).offset == 2


def test_fetch_in_a_gap_gets_the_batch_around_it_or_after_it(conn):
    """F5"""
    log = Log(conn)
    log.write("aabaaaaaaa")
    log.write("a" * 10)
    log.roll("a")
    log.roll()
    log.becomes("..b" + "." * 17 + "az")

    def first_batch(offset):
        found = parse(api.fetch(conn, log.topic, offset).records)[0]
        return found.base_offset, found.last_offset

    assert first_batch(5) == (0, 9)
    assert first_batch(12) == (20, 20)


def test_live_producer_keeps_its_last_batch(conn):
    """F5"""
    log = Log(conn)
    producer = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0}
    log.write("aa", base_sequence=0, **producer)
    log.write("aa", "gzip", base_sequence=2, **producer)
    log.write("a")
    log.roll()
    log.becomes("....az")

    empty = log.batches()[0]
    assert (empty.base_offset, empty.last_offset, empty.records, empty.codec) == (2, 3, [], "none")
    assert (empty.producer_id, empty.base_sequence) == (producer["producer_id"], 2)
    log.write("b", base_sequence=4, **producer)


def test_tombstone_gets_a_horizon_and_goes_after_it(conn):
    patient, hasty = Log(conn), Log(conn, {"delete.retention.ms": 0})
    before = now_ms()
    for log in patient, hasty:
        log.write("ab")
        log.write("A")
        log.roll()
        log.becomes(".bAz")

    stamped = patient.batches()[1]
    assert stamped.attributes == DELETE_HORIZON
    assert before <= stamped.base_timestamp - 24 * HOUR <= now_ms()

    for log in patient, hasty:
        log.write("z")
        log.roll()
    patient.becomes(".bA.zz")
    hasty.becomes(".b..zz")


def test_dirty_ratio_and_lags_decide_when(conn):
    young = Log(conn, {"min.compaction.lag.ms": 11 * HOUR})
    tidy = Log(conn, {"min.cleanable.dirty.ratio": 1})
    overdue = Log(conn, {"min.cleanable.dirty.ratio": 1, "max.compaction.lag.ms": HOUR})
    for log in young, tidy, overdue:
        log.write("aa")
        log.roll()

    overdue.becomes(".az")
    let_the_cleaner_run(conn)
    assert young.spelt() == tidy.spelt() == "aaz"


@pytest.mark.nginx_only
def test_idle_active_segment_is_compacted_after_the_longest_lag(conn):
    log = Log(conn, {"max.compaction.lag.ms": HOUR})
    log.write("aab")
    log.becomes(".ab")


def compacted_in_every_codec(conn):
    """Each batch loses a record, and keeps enough for several blocks of any codec."""
    log, padding = Log(conn), random.Random(1).randbytes(40_000).hex().encode()
    for codec, keys in zip(CODECS, ("ayb", "cyd", "eyf", "gyh", "iyj"), strict=True):
        log.write(keys, codec, padding)
    log.write("kyl", "snappy", padding, pack=snappy.compress)
    log.write("y", producer_id=api.new_producer_id(conn), producer_epoch=0, base_sequence=0)
    log.write("yy")
    log.roll("mmy")
    log.roll()
    log.becomes("a.bc.de.fg.hi.jk.l....myz")
    return log


def test_codecs_are_kept_in_framings_that_every_client_reads(conn):
    """C1, C2"""
    batches = compacted_in_every_codec(conn).batches()[:6]

    assert [each.codec for each in batches] == [*CODECS, "snappy"]
    assert batches[2].payload.startswith(XERIAL_HEADER)
    assert batches[5].payload.startswith(XERIAL_HEADER)
    info = lz4.frame.get_frame_info(batches[3].payload)
    assert (info["block_linked"], info["content_checksum"]) == (False, False)
    assert info["block_size"] == 64 * 1024


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "java")) for n in clients()]
)
def test_clients_read_a_compacted_log(broker, conn, name):
    """C1, F5"""
    log = compacted_in_every_codec(conn)
    expected = records_of(log.batches())
    assert clients()[name].read(broker, False, log.topic.name, 1, len(expected)) == {0: expected}


@pytest.fixture
def start_nginx(make_nginx):
    def start(settings=None, **options):
        nginx = make_nginx(EAGER | (settings or {}), **options)
        nginx.start()
        return nginx

    return start


@pytest.mark.slow
def test_kafkas_dump_tool_accepts_the_result(start_nginx):
    nginx = start_nginx()
    with nginx.connect() as conn:
        log = compacted_in_every_codec(conn)
        offsets = [str(each.offset) for each in records_of(log.batches())]
    stop_and_verify(nginx)

    def dump(option, *patterns):
        folder = nginx.partition_folder(log.topic.name)
        files = ",".join(str(path) for each in patterns for path in sorted(folder.glob(each)))
        command = java("org.apache.kafka.tools.DumpLogSegments", option, "--files", files)
        return subprocess.run(command, capture_output=True, text=True, timeout=90, check=True)

    out = dump("--deep-iteration", "*.log").stdout
    assert re.findall(r"^\| offset: (\d+)", out, re.MULTILINE) == offsets
    assert set(re.findall(r"isvalid: (\w+)", out)) == {"true"}
    assert dump("--verify-index-only", f"{0:020}.*index").stderr == ""


def test_cleaner_can_be_turned_off(start_nginx):
    nginx = start_nginx({"log.cleaner.enable": "false"})
    with nginx.connect() as conn:
        log = Log(conn)
        log.write("aa")
        log.roll()
        time.sleep(0.5)
        assert log.spelt() == "aaz"

    nginx.settings["log.cleaner.enable"] = "true"
    nginx.restart()
    with nginx.connect() as log.conn:
        log.becomes(".az")


def test_damaged_batch_is_reported_and_kept(start_nginx):
    nginx = start_nginx()
    with nginx.connect() as conn:
        log = Log(conn)
        log.write("aa")
        segment = nginx.partition_folder(log.topic.name) / f"{0:020}.log"
        damaged = segment.read_bytes()[:-1] + b"y"
        segment.write_bytes(damaged)
        log.roll()

    nginx.wait_for_log(r"cannot compact: 0+\.log is damaged")
    assert segment.read_bytes() == damaged


class Table:
    """Overwrites keys and reads the log, through any number of lost connections."""

    def __init__(self, nginx):
        self.nginx = nginx
        self.random = random.Random(3)
        self.numbers = itertools.count()
        self.acknowledged = {}
        with nginx.connect() as conn:
            self.topic = api.create_topic(conn, configs=COMPACT | {"internal.segment.bytes": 8192})

    def write(self):
        with contextlib.suppress(OSError), self.nginx.connect() as conn:
            for _ in range(20):
                keys = (b"%d" % self.random.randrange(400) for _ in range(8))
                records = [Record(b"%50d" % next(self.numbers), key) for key in keys]
                result = api.produce(conn, self.topic, batch(records, self.random.choice(CODECS)))
                if result.error_code != Error.NOT_LEADER_OR_FOLLOWER:
                    assert result.error_code == Error.NONE, result
                    for offset, each in enumerate(records, result.base_offset):
                        self.acknowledged[offset] = each.key, each.value

    def read(self):
        """Each key has a record at least as new as its last acknowledged one."""
        known = dict(self.acknowledged)
        found, offset = {}, 0
        with contextlib.suppress(OSError), self.nginx.connect() as conn:
            while True:
                result = api.fetch(conn, self.topic, offset)
                assert result.error_code in (Error.NONE, Error.NOT_LEADER_OR_FOLLOWER), result
                if offset == result.high_watermark:
                    break
                for each in parse(result.records or b""):
                    found |= {record.offset: (record.key, record.value) for record in each.records}
                    offset = each.last_offset + 1

            assert all(known.get(at, pair) == pair for at, pair in found.items())
            latest = {key: at for at, (key, _) in found.items()}
            assert all(latest[key] >= at for at, (key, _) in known.items())
        return found


@pytest.mark.parametrize("rounds", [2, pytest.param(15, marks=pytest.mark.slow)])
def test_kills_and_reloads_lose_no_last_value(start_nginx, rounds):
    """The one thread of the pool must do for requests, syncs and the cleaner alike."""
    nginx = start_nginx(main="thread_pool default threads=1;")
    table = Table(nginx)

    def kill_all():
        nginx.kill()
        result = verify(nginx.data)
        assert result.returncode == 0, result.stdout
        nginx.start()

    with repeating(table.write) as writes, repeating(table.read):
        for disturb in [nginx.reload, nginx.kill_workers, kill_all] * rounds:
            goal = len(table.acknowledged) + 2000
            while len(table.acknowledged) < goal:
                writes(1)
            disturb()

    wait_for(lambda: 400 <= len(table.read()) < 400 + 1000, "the log to shrink")
    stop_and_verify(nginx)
    assert not nginx.log_lines(r"partition \S+: .*(damaged|no segment|cannot|rebuilding)")


def test_appends_that_wait_for_a_sync_go_on_during_swaps(start_nginx):
    nginx = start_nginx({"log.flush.interval.messages": 1})
    table = Table(nginx)

    def shrunk():
        return len(table.acknowledged) - len(table.read()) > 2000

    with repeating(table.write):
        wait_for(shrunk, "compaction under load")
    stop_and_verify(nginx)
