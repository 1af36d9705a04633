"""Groups and offsets outlive reloads, killed workers, restarts and a full disk."""

import contextlib
import itertools
import threading

import psutil
import pytest

from rig import api, groups, records
from rig.consumers import PROTOCOLS, Fleet
from rig.disk import fill
from rig.errors import Error
from rig.groups import RETRIABLE, Consumer, Member, commit, committed, settle, stabilize
from rig.host import wait_for
from rig.observe import connection_per_worker, needs_root, stop_and_verify

UPSETS = {
    "reload": lambda broker: broker.reload(),
    "kill each worker": lambda broker: broker.kill_workers(),
    "restart": lambda broker: broker.restart(),
    "crash": lambda broker: broker.restart(clean=False),
}

each_upset = pytest.mark.parametrize(
    "upset",
    [
        pytest.param(action, id=name, marks=[] if name == "restart" else [pytest.mark.nginx_only])
        for name, action in UPSETS.items()
    ],
)


@pytest.fixture
def broker(own_broker):
    made = own_broker(groups.QUICK)
    groups.wait_for_coordinator(made)
    return made


@contextlib.contextmanager
def reconnected(broker, *members):
    groups.wait_for_coordinator(broker)
    with broker.connect() as conn:
        for each in members:
            each.conn = conn
        yield conn


@each_upset
def test_groups_are_as_they_were(broker, conn, group, member, upset):
    topic = api.create_topic(conn, 4)
    modern, deleted = groups.unique_group(), groups.unique_group()
    a, b = member("a"), member()
    stabilize(a, b)
    c, d = (Consumer(conn, modern, topic, instance_id=name) for name in ("c", None))
    settle(c, d, partitions=4)
    assert a.commit(topic, 1) == c.commit(topic, 2) == commit(conn, deleted, topic, 3) == Error.NONE
    assert groups.delete(conn, deleted) == Error.NONE

    def state(conn):
        found = [groups.describe(conn, group), groups.describe_consumers(conn, modern)]
        for each in found:
            each.members.sort(key=lambda m: m.member_id)
        return found, [committed(conn, name) for name in (group, modern, deleted)]

    before, epochs = state(conn), (c.epoch, d.epoch)
    upset(broker)

    with reconnected(broker, a, b, c, d) as again:
        assert state(again) == before
        assert groups.listing(again, deleted) is None
        assert a.heartbeat() == b.heartbeat() == Error.NONE
        assert b.sync().assignment == b"1"
        replies = c.acknowledge(), d.acknowledge()
        assert [(r.member_epoch, r.assignment) for r in replies] == [(e, None) for e in epochs]
        assert Member(again, group, "a").join().generation_id == a.generation


@pytest.mark.nginx_only
def test_sessions_and_revocations_run_on_after_a_reload(broker, conn, group, member):
    topic = api.create_topic(conn, 4)
    a, b = member(), member(session_timeout_ms=1000)
    stabilize(a, b)
    c, d = (Consumer(conn, f"{group}-modern", topic, rebalance_timeout_ms=1000) for _ in "cd")
    c.join()
    d.join()
    c.heartbeat()
    broker.reload()

    with reconnected(broker, a, c, d):
        a.wait_for_rebalance()
        settle(d, partitions=4)
        assert c.heartbeat().error_code == Error.UNKNOWN_MEMBER_ID


@pytest.mark.nginx_only
def test_group_larger_than_a_batch_is_loaded(broker, member):
    share = bytes(range(256)) * 32768
    stabilize(a := member(), shares=[share])
    broker.restart(clean=False)
    with reconnected(broker, a):
        assert a.sync().assignment == share


@pytest.mark.nginx_only
def test_offsets_of_a_deleted_topic_stay_gone_after_a_crash(broker, conn, group, topic):
    commit(conn, group, topic, 5)
    api.delete_topic(conn, topic)
    api.create_topic(conn, name=topic.name)
    broker.restart(clean=False)
    with reconnected(broker) as again:
        wait_for(lambda: committed(again, group) == {}, "the offset to go")


@pytest.mark.nginx_only
def test_deleted_offsets_topic_is_made_anew(broker, conn, group, topic):
    commit(conn, group, topic, 5)
    api.delete_topic(conn, groups.OFFSETS)
    groups.wait_for_coordinator(broker)
    assert committed(conn, group) == {}
    assert commit(conn, group, topic, 6) == Error.NONE
    broker.restart()
    with reconnected(broker) as again:
        assert committed(again, group) == {(topic.name, 0): 6}


@pytest.mark.nginx_only
def test_reload_answers_a_waiting_join(broker, conn, group, member):
    a, b = member(), member()
    stabilize(a)
    b.start_join()
    groups.wait_for_state(conn, group, "PreparingRebalance", 2)
    broker.reload()
    assert b.joined().error_code in RETRIABLE


@pytest.mark.nginx_only
def test_every_worker_serves_the_same_group(broker, group, member, topic):
    stabilize(a := member())
    with connection_per_worker(broker) as conns:
        for value, (a.conn, reader) in enumerate(itertools.product(conns, conns)):
            assert a.commit(topic, value) == Error.NONE
            assert committed(reader, group) == {(topic.name, 0): value}


@each_upset
def test_acknowledged_commit_is_never_lost(broker, group, topic, upset):
    """O1: while the coordinator loads, a fetch gets an error and never a clean -1."""
    acknowledged, wrong = [], []
    done = threading.Event()

    def check(conn):
        (found,) = groups.fetch_offsets(conn, group, {topic: [0]}, version=1).topics[0].partitions
        stale = acknowledged and found.committed_offset < acknowledged[-1]
        if found.error_code not in RETRIABLE and (found.error_code or stale):
            wrong.append((found, acknowledged[-1:]))

    def work():
        values = itertools.count()
        while not done.wait(0.002):
            with contextlib.suppress(ConnectionError), broker.connect() as conn:
                while not done.is_set():
                    check(conn)
                    if commit(conn, group, topic, value := next(values)) == Error.NONE:
                        acknowledged.append(value)

    def progress():
        goal = len(acknowledged) + 50
        wait_for(lambda: len(acknowledged) > goal, "more commits")

    worker = threading.Thread(target=work)
    worker.start()
    try:
        for _ in range(2):
            progress()
            upset(broker)
        progress()
    finally:
        done.set()
        worker.join()
    assert wrong == []


@pytest.mark.nginx_only
@pytest.mark.parametrize(
    "client", ["confluent-kafka", pytest.param("java", marks=pytest.mark.slow)]
)
def test_real_consumers_notice_no_rebalance(broker, conn, tmp_path, client):
    topic = api.create_topic(conn, 2)
    with contextlib.ExitStack() as stack:
        fleets = {
            p: stack.enter_context(Fleet(broker, topic, p, tmp_path, 30000)) for p in PROTOCOLS
        }
        for (protocol, fleet), name in itertools.product(fleets.items(), "ab"):
            fleet.add(name, protocol, client)
        for fleet in fleets.values():
            fleet.wait_until_balanced(2)
        rebalances = [fleet.history().rebalances for fleet in fleets.values()]

        for count, upset in enumerate(UPSETS.values(), 1):
            upset(broker)
            with reconnected(broker) as again:
                for partition in 0, 1:
                    api.append(again, topic, records.batch([b"value"]), partition)
                wanted = {(topic.name, 0): count, (topic.name, 1): count}
                for name in fleets:
                    wait_for(
                        lambda n=name, w=wanted: committed(again, n) == w, f"commits of {name}"
                    )

        assert [fleet.history().rebalances for fleet in fleets.values()] == rebalances
        for fleet in fleets.values():
            assert fleet.history().read == {each: list(range(len(UPSETS))) for each in (0, 1)}


@needs_root
def test_a_full_disk_refuses_commits_until_it_clears(small_disk, make_nginx, group):
    nginx = make_nginx(groups.QUICK)
    nginx.data = small_disk / "data"
    nginx.start()

    with reconnected(nginx) as conn:
        topic = api.create_topic(conn)
        stabilize(a := Member(conn, group))
        values, acknowledged = itertools.count(), []

        def commits():
            entry = groups.commit_topic(topic, {0: next(values)}, committed_metadata="x" * 4096)
            who = {"member_id": a.id, "generation_id_or_member_epoch": a.generation}
            reply = conn.call("OffsetCommit", 9, group_id=group, topics=[entry], **who)
            error = reply.topics[0].partitions[0].error_code
            assert error in (Error.NONE, *RETRIABLE)
            if error == Error.NONE:
                acknowledged.append(entry["partitions"][0]["committed_offset"])
            return error == Error.NONE

        def refused():
            fill(small_disk / "ballast")
            return not commits()

        assert commits()
        wait_for(refused, "a refused commit")
        wait_for(lambda: not groups.fetch_offsets(conn, group, None).error_code, "the offsets")
        assert committed(conn, group) == {(topic.name, 0): acknowledged[-1]}

        (small_disk / "ballast").unlink()
        wait_for(commits, "the error to clear")
        assert a.heartbeat() == Error.NONE

    stop_and_verify(nginx)
    nginx.start()
    with reconnected(nginx) as conn:
        assert committed(conn, group) == {(topic.name, 0): acknowledged[-1]}


def test_compacted_offsets_topic_gives_the_same_state(own_broker, group):
    small = {"offsets.topic.segment.bytes": 1 << 20, "log.cleaner.backoff.ms": 100}
    broker = own_broker(groups.QUICK | small)
    with reconnected(broker) as conn:
        topic = api.create_topic(conn, 2)
        groups.settle(a := Consumer(conn, group, topic), partitions=2)
        who = {"member_id": a.id, "generation_id_or_member_epoch": a.epoch}
        for value in range(800):
            entry = groups.commit_topic(
                topic, {min(value, 1): value}, committed_metadata="x" * 4096
            )
            conn.call("OffsetCommit", 9, group_id=group, topics=[entry], **who)
        wait_for(lambda: len(groups.stored_records(conn, group)) < 400, "compaction")

    broker.restart()
    with reconnected(broker, a) as conn:
        assert committed(conn, group) == {(topic.name, 0): 0, (topic.name, 1): 799}
        assert a.acknowledge().member_epoch == who["generation_id_or_member_epoch"]


def send_join(conn, group, member_id="", instance_id=None, metadata=b""):
    conn.send(
        "JoinGroup",
        5 if instance_id else 3,
        group_id=group,
        session_timeout_ms=60000,
        rebalance_timeout_ms=60000,
        member_id=member_id,
        group_instance_id=instance_id,
        protocol_type="any",
        protocols=[{"name": "p", "metadata": b""}, {"name": "p", "metadata": metadata}],
    )


def sync_error(conn, group, joined, instance_id):
    who = {"member_id": joined.member_id, "group_instance_id": instance_id}
    return conn.call(
        "SyncGroup", 3, group_id=group, generation_id=joined.generation_id, **who
    ).error_code


def test_a_reload_in_a_rebalance_does_not_fence_a_restarted_static_member(nginx):
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as first, nginx.connect() as second:
        send_join(first, "g", instance_id="a")
        assert sync_error(first, "g", first.receive(), "a") == Error.NONE
        send_join(second, "g", instance_id="b")
        wait_for(lambda: len(groups.describe(first, "g").members) == 2, "the rebalance")
        send_join(first, "g", instance_id="a")
        restarted = first.receive()

    old_workers = nginx.reload()
    wait_for(lambda: not any(map(psutil.pid_exists, old_workers)), "the old workers to exit")
    with nginx.connect() as conn:
        assert sync_error(conn, "g", restarted, "a") == Error.UNKNOWN_MEMBER_ID
        send_join(conn, "g", restarted.member_id, "a")
        assert conn.receive().error_code == Error.UNKNOWN_MEMBER_ID
        send_join(conn, "g", instance_id="a")
        assert conn.receive().error_code == Error.NONE


def test_requests_that_wait_in_a_rebalance_share_a_limit(nginx):
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as conn:
        send_join(conn, "g")
        assert conn.receive().error_code == Error.NONE

        for waiting in range(1, 14):
            with nginx.connect() as other:
                send_join(other, "g", metadata=bytes(10 << 20))
                if waiting == 13:
                    assert other.is_closed()
                else:
                    wait_for(
                        lambda n=waiting: len(groups.describe(conn, "g").members) > n, "a join"
                    )

        assert len(groups.describe(conn, "g").members) == 13
    assert nginx.log_lines("no room")
