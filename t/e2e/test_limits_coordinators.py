"""Past each limit of groups and transactions, under a memory cap. docs/limits.md lists them."""

import psutil
import pytest

from capped import (
    IS_CAPPED,
    MIB,
    capped,
    fill_with_groups,
    fill_with_ids,
    logged_once,
    long,
    until_refused,
)
from rig import api, groups
from rig.errors import Error
from rig.groups import Consumer, Member, commit, committed, protocols
from rig.host import wait_for
from rig.secured import ALICE, BOB
from rig.strangers import closing
from rig.transactions import COMMIT, Producer, both_protocols

SMALL = "coordinator_size 1m;"
GROUPS_FULL = r"groups and offsets take up \d+ KiB, so no more .*raise coordinator_size"
IDS_FULL = r"transactional ids take up \d+ KiB, so no more .*raise coordinator_size"


def test_groups():
    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn)
        assert 200 < fill_with_groups(conn, topic) < 262
        assert Member(conn, "new").try_join().error_code == Error.GROUP_MAX_SIZE_REACHED
        refusal = Consumer(conn, "new", topic).join()
        assert refusal.error_code == Error.GROUP_MAX_SIZE_REACHED
        assert "raise coordinator_size" in refusal.error_message
        assert groups.listing(conn, "new") is None
        logged_once(nginx, GROUPS_FULL)

        # Consumers that start again find their groups, under either protocol.
        groups.stabilize(member := Member(conn, long("g0")))
        groups.settle(consumer := Consumer(conn, long("g1"), topic), partitions=1)
        assert member.commit(topic, 2) == consumer.commit(topic, 2) == Error.NONE
        nginx.bystander.goes_on()

        for number in range(2, 12):
            assert groups.delete(conn, long(f"g{number}")) == Error.NONE
        assert commit(conn, "new", topic, 1) == Error.NONE


def test_offsets():
    def commit_at(partition, offset=1):
        entry = groups.commit_topic(topic, {partition: offset}, committed_metadata="m" * 4000)
        reply = conn.call("OffsetCommit", 9, group_id="g", topics=[entry])
        return reply.topics[0].partitions[0].error_code

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn, 300)
        count, error = until_refused(commit_at)
        assert error == Error.POLICY_VIOLATION
        assert commit_at(0, offset=2) == Error.NONE
        assert committed(conn, "g") == {(topic.name, n): 1 + (n == 0) for n in range(count)}
        logged_once(nginx, GROUPS_FULL)

        doomed = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
        assert conn.call("OffsetDelete", 0, group_id="g", topics=doomed).error_code == Error.NONE
        assert commit_at(count) == Error.NONE


def test_members():
    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn)
        members = [Consumer(conn, "g", topic, rack_id=long(n, 20_000)) for n in range(100)]
        count, error = until_refused(lambda n: members[n].join().error_code)
        assert error == Error.GROUP_MAX_SIZE_REACHED
        assert len(groups.describe_consumers(conn, "g").members) == count
        assert members[0].acknowledge().error_code == Error.NONE
        logged_once(nginx, GROUPS_FULL)

        # A rebalance among those who are there has room of its own.
        known = nginx.bystander.member
        assert known.try_join(protocols=protocols("plain", metadata=bytes(9000))).error_code == 0
        assert known.sync({known: bytes(9000)}).error_code == Error.NONE
        nginx.bystander.goes_on()

        for each in members[:3]:
            assert each.heartbeat(member_epoch=-1).error_code == Error.NONE
        assert members[count].join().error_code == Error.NONE


def test_member_ids_that_never_join():
    def ask_for_id(_=None):
        member = Member(conn, "g", session_timeout_ms=600_000)
        error = member.try_join().error_code
        given.append({"member_id": member.id})
        return Error.NONE if error == Error.MEMBER_ID_REQUIRED else error

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        conn.client_id, given = long(0), []
        assert until_refused(ask_for_id)[1] == Error.GROUP_MAX_SIZE_REACHED
        logged_once(nginx, GROUPS_FULL)
        nginx.bystander.goes_on()

        conn.call("LeaveGroup", 5, group_id="g", members=given[:10])
        assert ask_for_id() == Error.NONE


def test_groups_that_a_new_topic_would_swell():
    """With no bound, these 300 groups would take 144 MB for the partitions."""
    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        members = [Consumer(conn, f"g{n:03}", api.Topic("wide")) for n in range(300)]
        assert {each.join().error_code for each in members} == {Error.NONE}
        assert conn.call("CreateTopics", 7, topics=[api.creatable("wide", 10_000)]).topics
        nginx.wait_for_log(GROUPS_FULL)

        assert {each.heartbeat().error_code for each in members} == {Error.NONE}
        served = [each for each in members if each.assigned]
        assert 1 <= len(served) <= 3
        assert {len(each.assigned) for each in served} == {10_000}

        for each in members[:-1]:
            assert each.heartbeat(member_epoch=-1).error_code == Error.NONE
        assert members[-1].heartbeat().error_code == Error.NONE
        assert len(members[-1].assigned) == 10_000


def test_transactional_ids():
    settings = {"transaction.remove.expired.transaction.cleanup.interval.ms": 100}

    with capped(settings, broker=SMALL) as nginx, nginx.connect() as conn:
        assert 400 < fill_with_ids(conn) < 524
        logged_once(nginx, IDS_FULL)
        known = Producer(conn, name=long("x0")).init()
        known.write(api.create_topic(conn), b"x")
        known.end(COMMIT)


def test_transactional_ids_make_room_as_they_expire(make_nginx):
    nginx = make_nginx(broker=SMALL)
    nginx.start()
    with nginx.connect() as conn:
        wait_for(lambda: conn.call("FindCoordinator", 3, key="x", key_type=1).node_id >= 0, "it")
        wait_for(lambda: not conn.call("ListTransactions", 0).error_code, "the load")
        api.new_producer_id(conn)
        fill_with_ids(conn)

    nginx.settings["transactional.id.expiration.ms"] = 1
    nginx.reload()
    with nginx.connect() as conn:
        wait_for(lambda: not Producer(conn).try_init().error_code, "room")


@both_protocols
def test_partitions_in_transactions(bumping):
    def add_all(number):
        reply = producers[number].try_add(dict.fromkeys(topics, (0,)))
        return reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topics = [api.Topic(long(n, 240)) for n in range(100)]
        conn.call("CreateTopics", 7, topics=[api.creatable(each.name) for each in topics])
        producers = [Producer(conn).init() for _ in range(70)]
        late = Producer(conn, bumping).init()
        assert until_refused(add_all)[1] == Error.POLICY_VIOLATION
        logged_once(nginx, IDS_FULL)

        if bumping:
            refusal = late.try_write(topics[0], b"x")
            assert refusal.error_code == Error.POLICY_VIOLATION
            assert "raise coordinator_size" in refusal.error_message
        else:
            assert late.add_error(topics[0]) == Error.POLICY_VIOLATION

        producers[0].write(topics[0], b"x")
        producers[0].end(COMMIT)
        late.write(topics[0], b"x")
        late.end(COMMIT)


@pytest.mark.slow
def test_wide_transactions_that_end_together():
    """Their markers on the way have 16 MiB, and as much again is allowed for all else."""
    with capped(cap=256 * MIB) as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn, 2000)
        producers = [Producer(conn).init() for _ in range(250)]
        for each in producers:
            each.try_add({topic: range(2000)})

        worker = psutil.Process(nginx.worker_pids()[0])
        before = worker.memory_info().data
        with closing([nginx.connect() for _ in producers]) as conns:
            for each, producer in zip(conns, producers, strict=True):
                each.send("EndTxn", 4, committed=True, **producer.names())
            assert {each.receive().error_code for each in conns} == {Error.NONE}

        assert producers[-1].describe().transaction_state == "PrepareCommit"
        assert not IS_CAPPED or worker.memory_info().data - before < 32 * MIB

        # Half a million markers would take long.
        api.delete_topic(conn, topic)
        ending = {"state_filters": ["PrepareCommit"]}
        wait_for(
            lambda: not conn.call("ListTransactions", 0, **ending).transaction_states, "all", 180
        )


def test_offsets_in_transactions():
    def send(number):
        entry = groups.commit_topic(topic, {0: number}, committed_metadata="m" * 4000)
        producers.append(Producer(conn, bumping=True).init())
        return producers[-1].try_offset("g", topic, number, topics=[entry])

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic, producers = api.create_topic(conn), []
        count, error = until_refused(send)
        assert error == Error.POLICY_VIOLATION
        logged_once(nginx, GROUPS_FULL)
        nginx.bystander.goes_on()

        producers[count - 1].end(COMMIT)
        assert committed(conn, "g") == {(topic.name, 0): count - 1}
        assert send(count) == Error.NONE


def test_a_principal_takes_half_of_what_is_left():
    with (
        capped(logins=True, broker=SMALL) as nginx,
        nginx.connect(user=ALICE) as alice,
        nginx.connect(user=BOB) as bob,
    ):
        topic = api.create_topic(alice)
        first = fill_with_groups(alice, topic, "a")
        assert 100 < first < 131
        assert fill_with_groups(bob, topic, "b") == pytest.approx(first / 2, abs=2)
        logged_once(nginx, 'no more groups and offsets are accepted from "User:alice"')

        first = fill_with_ids(alice, "a")
        assert 200 < first < 262
        assert fill_with_ids(bob, "b") == pytest.approx(first / 2, abs=2)
        logged_once(nginx, 'no more transactional ids are accepted from "User:alice"')

        assert commit(alice, long("a0"), topic, 2) == Error.NONE
        assert commit(nginx.bystander.conn, "new", topic, 1) == Error.NONE
        Producer(nginx.bystander.conn).init()


def test_a_reload_with_a_larger_size_makes_room(make_nginx):
    nginx = make_nginx(groups.QUICK, broker=SMALL)
    nginx.start()
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as conn:
        count = fill_with_groups(conn, topic := api.create_topic(conn))

    nginx.broker = "coordinator_size 2m;"
    old = nginx.reload()
    wait_for(lambda: not any(map(psutil.pid_exists, old)), "the old workers' end")
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as conn:
        assert fill_with_groups(conn, topic, "h") == pytest.approx(count, abs=2)


def test_joins_that_wait():
    """A join stays parked when its client has gone, and its `reason` is no part of the group."""

    def park(number):
        with nginx.connect(user=ALICE) as conn:
            padded = protocols("plain") + protocols("plain", metadata=bytes(8 * MIB))
            Member(conn, "g", f"i{number}").send_join(protocols=padded)
            wait_for(lambda: size() == number + 2 or nginx.log_lines("no room for it"), "a verdict")
            return size() < number + 2 and conn.is_closed()

    def size():
        return len(groups.describe(first, "g").members)

    with capped(logins=True, cap=256 * MIB) as nginx, nginx.connect(user=ALICE) as first:
        groups.stabilize(leader := Member(first, "g", rebalance_timeout_ms=600_000))
        count, _ = until_refused(park, most=16)
        assert count == 7
        logged_once(nginx, "JoinGroup .*the coordinator has no room for it")

        with nginx.connect(user=BOB) as bob:
            large = protocols("plain", metadata=bytes(8 * MIB))
            assert Member(bob, "other", protocols=large).join().error_code == Error.NONE

        assert leader.join().error_code == Error.NONE
        assert not park(count)


def test_large_answers_that_nobody_reads():
    """With no bound, these would take 1.2 GB."""
    options = {"cap": 256 * MIB, "stream": "kafka_max_buffered 1m;"}

    with capped(**options) as nginx, nginx.connect() as conn:
        member = Member(conn, "g", protocols=protocols("plain", metadata=bytes(6 * MIB)))
        groups.stabilize(member)

        with closing([nginx.connect() for _ in range(100)]) as deaf:
            for each in deaf:
                each.send("DescribeGroups", 5, groups=["g"])
            wait_for(lambda: len(nginx.log_lines("longest behind")) >= 90, "most to be closed")
            nginx.bystander.goes_on()


@pytest.mark.slow
def test_default_size_holds_a_million_offsets():
    def commit_all(number):
        reply = conn.call("OffsetCommit", 9, group_id=f"application-{number}", topics=[entry])
        return reply.topics[0].partitions[-1].error_code

    with capped(cap=384 * MIB) as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn, 1000)
        entry = groups.commit_topic(topic, dict.fromkeys(range(1000), 1))
        count, error = until_refused(commit_all)
        assert error == Error.POLICY_VIOLATION
        assert count > 1000
        logged_once(nginx, GROUPS_FULL)
        assert commit_all(0) == Error.NONE
        nginx.bystander.goes_on()

        api.delete_topic(conn, topic)
        wait_for(lambda: not commit(conn, "new", nginx.bystander.topic, 1), "room")
