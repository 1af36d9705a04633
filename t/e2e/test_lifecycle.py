"""Reloads, crashes, restarts and upgrades lose nothing, and all workers are one broker."""

import contextlib
import itertools
import os
import signal

import psutil
import pytest

from rig import api, records
from rig.broker import is_alive
from rig.daemon import Daemon
from rig.errors import Error
from rig.host import wait_for
from rig.load import Ledger, repeating
from rig.observe import (
    client_ports,
    connection_per_worker,
    errors,
    needs_root,
    open_paths,
    serves,
    stop_and_verify,
    stored,
    verify,
    write_topic,
)
from rig.trace import tracing


@pytest.fixture
def four_workers(make_nginx):
    made = make_nginx(workers=4)
    made.start()
    return made


@pytest.fixture
def daemon():
    with Daemon(workers=4) as made:
        yield made


def check_ledger(nginx, ledger):
    """Once from the zone that lived through it all, and once from the files alone."""
    ledger.check()
    stop_and_verify(nginx)
    nginx.start()
    ledger.check()


def park_fetch(conn, topic, offset=0):
    wanted = [api.fetch_topic(topic, {0: offset})]
    conn.send("Fetch", 12, max_wait_ms=120000, min_bytes=1, topics=wanted)
    assert conn.is_silent_for(0.05)


def test_records_survive_reloads(four_workers):
    ledger = Ledger(four_workers)
    with ledger.writing():
        for _ in range(20):
            four_workers.reload()
            ledger.advance()

    check_ledger(four_workers, ledger)
    assert len(list(four_workers.partition_folder(ledger.topic.name).glob("*.log"))) > 1
    assert errors(four_workers) == []


def test_records_survive_killed_workers(four_workers):
    ledger = Ledger(four_workers)

    def producers_workers():
        return [pid for pid in four_workers.worker_pids() if client_ports(pid)]

    with ledger.writing():
        for turn in range(20):
            # The oldest worker is the likeliest to hold the duties.
            victims = four_workers.worker_pids if turn % 4 == 3 else producers_workers
            four_workers.kill_worker(wait_for(victims, "a worker to kill")[0])
            ledger.advance()

    check_ledger(four_workers, ledger)


def test_records_survive_the_death_of_all_of_nginx(four_workers):
    ledger = Ledger(four_workers)
    with ledger.writing():
        for _ in range(3):
            four_workers.restart(clean=False)
            ledger.advance()

    check_ledger(four_workers, ledger)


def test_records_survive_a_change_of_zone_size(four_workers):
    ledger = Ledger(four_workers)
    with ledger.writing():
        for size in "8m", "32m", "8m":
            four_workers.broker = f"zone_size {size};"
            four_workers.reload()
            ledger.advance()

    check_ledger(four_workers, ledger)


def test_records_survive_a_binary_upgrade(daemon):
    ledger = Ledger(daemon)
    with ledger.writing():
        old = psutil.Process(daemon.start_new_binary())
        daemon.wait_for_log(r"kafka: .*locked by another nginx")
        old.send_signal(signal.SIGQUIT)
        wait_for(lambda: not is_alive(old), "the old master to exit")
        ledger.advance()

    check_ledger(daemon, ledger)


def test_records_survive_an_abandoned_binary_upgrade(daemon):
    ledger = Ledger(daemon)
    with ledger.writing():
        old = daemon.start_new_binary()
        daemon.wait_for_log(r"kafka: .*locked by another nginx")
        daemon.send_signal(signal.SIGQUIT)
        wait_for(lambda: daemon.master_pid == old, "the old master to take its pid file back")
        ledger.advance()

    check_ledger(daemon, ledger)


def test_checking_the_configuration_disturbs_no_running_broker(nginx):
    ledger = Ledger(nginx)
    with ledger.writing():
        for _ in range(3):
            assert nginx.test_config().returncode == 0
            ledger.advance()

    check_ledger(nginx, ledger)


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_no_client_holds_an_old_worker_back(nginx, tls):
    full = write_topic(nginx, *[bytes(1_000_000)] * 8)
    empty = write_topic(nginx)

    with contextlib.ExitStack() as stack:
        idle, polling, deaf, unfinished = (
            stack.enter_context(nginx.connect(tls)) for _ in range(4)
        )
        idle.call("ApiVersions", 0)
        park_fetch(polling, empty)
        for _ in range(8):
            deaf.send("Fetch", 12, topics=[api.fetch_topic(full, {0: 0})])
        unfinished.send_raw(unfinished.request("Metadata", 4, topics=[])[:-1])
        assert not deaf.is_silent_for(10)

        old = [psutil.Process(pid) for pid in nginx.reload(wait=False)]
        wait_for(lambda: not any(map(is_alive, old)), "the old workers to exit", timeout=2)

        assert polling.receive().responses[0].partitions[0].error_code == Error.NONE
        assert polling.is_closed()
        assert idle.is_closed()


def test_topics_and_ids_survive_restarts(nginx):
    def metadata():
        with nginx.connect() as conn:
            reply = conn.call("Metadata", 12, topics=None)
        return reply.cluster_id, {t.name: (t.topic_id, len(t.partitions)) for t in reply.topics}

    with nginx.connect() as conn:
        kept = api.create_topic(conn, 3, {"max.message.bytes": 200})
        api.append(conn, kept, records.batch([b"kept"]), partition=2)
        api.delete_topic(conn, api.create_topic(conn))
    cluster_id, _ = metadata()

    for clean in True, False:
        nginx.restart(clean)
        assert metadata() == (cluster_id, {kept.name: (kept.id, 3)})
        assert stored(nginx, kept, partition=2) == [b"kept"]
        with nginx.connect() as conn:
            result = api.produce(conn, kept, records.batch([bytes(300)]))
        assert result.error_code == Error.MESSAGE_TOO_LARGE


def test_no_producer_id_is_given_twice(nginx):
    def resize():
        nginx.broker = "zone_size 8m;"
        nginx.reload()

    def take_ids():
        with connection_per_worker(nginx) as conns:
            return [api.new_producer_id(conn) for conn in conns * 3]

    ids = take_ids()
    events = nginx.reload, nginx.kill_workers, nginx.restart, resize, lambda: nginx.restart(False)
    for event in events:
        event()
        ids += take_ids()

    assert len(set(ids)) == len(ids)


@needs_root
@pytest.mark.parametrize("count", [12, 60], ids=["synced one by one", "synced together"])
def test_a_stop_with_no_time_to_checkpoint_every_partition_is_still_clean(nginx, count):
    with nginx.connect() as conn:
        topic = api.create_topic(conn, count)
        for index in range(count):
            api.append(conn, topic, records.batch([b"%d" % index]), index)

    with tracing(nginx, "renameat,syncfs", "renameat:delay_enter=150ms") as trace:
        nginx.stop()

    saved = trace.calls("renameat", "log-state")
    assert 0 < len(saved) < count
    assert trace.calls("syncfs")[-1].ended > saved[-1].ended
    assert verify(nginx.data).returncode == 0
    nginx.start()
    assert [stored(nginx, topic, it) for it in range(count)] == [
        [b"%d" % it] for it in range(count)
    ]
    with nginx.connect() as conn:
        assert api.leader_epoch(conn, topic) == 0


@needs_root
def test_a_stop_that_runs_out_of_time_syncs_the_rest_beside_an_offline_partition(nginx):
    with nginx.connect() as conn:
        broken = api.create_topic(conn, configs={"flush.messages": 1}, name="broken")
        topic = api.create_topic(conn, 12, name="sound")
        for each, index in (broken, 0), *((topic, it) for it in range(12)):
            api.append(conn, each, records.batch([b"a"]), index)
        (segment,) = nginx.partition_folder("broken").glob("*.log")
        with tracing(nginx, "fdatasync", "fdatasync:error=EIO", path=segment):
            assert api.produce(conn, broken, records.batch([b"b"])).error_code != Error.NONE

    with tracing(nginx, "renameat,syncfs", "renameat:delay_enter=150ms") as trace:
        nginx.stop()

    assert len(trace.calls("renameat", "log-state")) < 12
    assert [call.result for call in trace.calls("syncfs")] == [0]
    assert trace.calls("renameat", "clean-stop") == []


@needs_root
def test_a_stop_is_not_clean_when_only_its_second_syncfs_succeeds(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 20)
        for index in range(20):
            api.append(conn, topic, records.batch([b"a"]), index)

    # It takes all the time that single syncs would have had.
    with tracing(nginx, "syncfs", "syncfs:error=EIO:delay_exit=1600ms:when=1") as trace:
        nginx.stop()

    assert trace.calls("syncfs")[0].result == -1
    assert not (nginx.data / "clean-stop").exists()


def test_leader_epoch_rises_only_after_an_unclean_stop(nginx):
    topic = write_topic(nginx, b"first")

    def epoch():
        with nginx.connect() as conn:
            offset = api.append(conn, topic, records.batch([b"more"]))
            (written,) = api.read_log(conn, topic, offset=offset)
            assert api.leader_epoch(conn, topic) == written.leader_epoch
        return written.leader_epoch

    nginx.reload()
    assert epoch() == 0
    nginx.kill_worker(nginx.worker_pids()[0])
    assert epoch() == 0
    nginx.restart()
    assert epoch() == 0
    nginx.restart(clean=False)
    assert epoch() == 1
    nginx.restart()
    assert epoch() == 1
    nginx.restart(clean=False)
    assert epoch() == 2


def test_records_survive_a_fast_shutdown(nginx):
    topic = write_topic(nginx, b"first")

    nginx.send_signal(signal.SIGTERM)
    wait_for(lambda: not nginx.processes(), "nginx to exit after TERM")
    stop_and_verify(nginx)
    nginx.start()

    assert stored(nginx, topic) == [b"first"]


def test_every_worker_serves_every_partition(four_workers):
    with connection_per_worker(four_workers) as conns:
        topics = [api.create_topic(conn) for conn in conns]
        values = [b"from worker %d" % number for number in range(len(conns))]
        for topic in topics:
            for offset, conn in enumerate(conns):
                assert api.append(conn, topic, records.batch([values[offset]])) == offset

        for conn, topic in itertools.product(conns, topics):
            assert records.values_of(api.read_log(conn, topic)) == values


@pytest.mark.parametrize("history", ["fresh", "reloaded", "killed"])
def test_a_produce_wakes_long_polls_on_other_workers(four_workers, history):
    topic = write_topic(four_workers)
    if history == "reloaded":
        four_workers.reload()
    if history == "killed":
        with connection_per_worker(four_workers) as conns:
            for conn in conns:
                park_fetch(conn, topic)
            four_workers.kill_workers()

    with connection_per_worker(four_workers) as conns:
        for offset, writer in enumerate(conns):
            readers = [conn for conn in conns if conn is not writer]
            for conn in readers:
                park_fetch(conn, topic, offset)

            api.append(writer, topic, records.batch([b"%d" % offset]))

            for conn in readers:
                data = conn.receive().responses[0].partitions[0].records
                assert records.values_of(records.parse(data)) == [b"%d" % offset]


class Churn:
    """Writes and reads a topic's last two lives by id. Each record names the life it is for."""

    def __init__(self, nginx):
        self.nginx = nginx
        self.lives = []
        self.acknowledged = {}
        self.numbers = itertools.count()

    def create(self, conn):
        topic = api.create_topic(conn, name="churn", configs={"internal.segment.bytes": 16384})
        self.acknowledged[topic] = {}
        self.lives.append(topic)
        return topic

    def write(self):
        with contextlib.suppress(ConnectionError), self.nginx.connect() as conn:
            for topic in self.lives[-2:] * 5:
                value = topic.id.bytes + b"%1000d" % next(self.numbers)
                result = api.produce(conn, topic, records.batch([value]), version=13)
                if result.error_code == Error.NONE:
                    assert result.base_offset not in self.acknowledged[topic]
                    self.acknowledged[topic][result.base_offset] = value

    def read(self):
        with contextlib.suppress(ConnectionError), self.nginx.connect() as conn:
            for topic in self.lives[-2:]:
                self.check(topic, records.parse(api.fetch(conn, topic, version=13).records))

    def check(self, topic, batches):
        assert all(v and v.startswith(topic.id.bytes) for v in records.values_of(batches))


def test_a_topic_made_again_under_load_holds_only_its_new_records(four_workers):
    nginx, churn = four_workers, Churn(four_workers)
    with nginx.connect() as conn:
        topic = churn.create(conn)

    with repeating(churn.write) as advance, repeating(churn.read):
        for turn in range(6):
            advance(8)
            with nginx.connect() as conn:
                api.delete_topic(conn, topic)
            if turn % 2:
                nginx.reload()
            with nginx.connect() as conn:
                topic = churn.create(conn)
            if turn in (0, 2):
                nginx.reload()
        advance(8)

    with nginx.connect() as conn:
        log = api.read_log(conn, topic)
    churn.check(topic, log)
    assert churn.acknowledged[topic]
    assert churn.acknowledged[topic].items() <= dict(enumerate(records.values_of(log))).items()

    def leftovers():
        folder = str(nginx.partition_folder("churn"))
        held = [path for each in nginx.processes() for path in open_paths(each.pid, nginx.data)]
        kept = [f"{root}/{name}" for root, _, names in os.walk(nginx.data) for name in names]
        return [
            path
            for path in held + kept
            if (".log" in path or "index" in path)
            and (os.path.dirname(path) != folder or path.endswith("(deleted)"))
        ]

    wait_for(lambda: not leftovers(), "the old files and descriptors to go")
    for segment in nginx.partition_folder("churn").glob("*.log"):
        churn.check(topic, records.parse(segment.read_bytes()))
    stop_and_verify(nginx)


def test_an_idle_worker_lets_go_of_a_deleted_topics_files(four_workers):
    topic = write_topic(four_workers, b"record")

    def held():
        pids = four_workers.worker_pids()
        return [p for pid in pids for p in open_paths(pid, four_workers.data) if ".log" in p]

    with connection_per_worker(four_workers) as conns:
        for conn in conns:
            assert records.values_of(api.read_log(conn, topic)) == [b"record"]
        assert held()
        api.delete_topic(conns[0], topic)

        wait_for(lambda: not held(), "the descriptors to be closed")
    assert serves(four_workers, timeout=10)
