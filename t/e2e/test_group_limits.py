"""Requests whose records would not fit the offsets topic, and names at the edge of their range."""

import pytest

from rig import groups
from rig.cases import differs
from rig.errors import Error
from rig.groups import Consumer, Member, commit, committed, stabilize

LONGEST = 0x7FFF


@pytest.fixture(scope="session")
def broker(coordinator):
    return coordinator()


@pytest.fixture(autouse=True)
def neighbour(broker, group):
    """A stable group in the same partition, which nothing may disturb."""
    names = iter(groups.unique_group, None)
    name = next(n for n in names if groups.partition_of(n) == groups.partition_of(group))
    with broker.connect() as conn:
        stabilize(a := Member(conn, name))
        yield
        assert a.heartbeat() == Error.NONE


def test_assignment_larger_than_a_batch(broker, member):
    a, share = member(), bytes(2 << 20)
    a.join()
    reply = a.sync({a: share})
    if differs(broker, "large-groups"):
        assert (reply.error_code, reply.assignment) == (Error.NONE, share)
    else:
        assert reply.error_code == Error.UNKNOWN_SERVER_ERROR


def test_group_that_is_too_large_to_store_rebalances(member):
    a = member(protocols=groups.protocols("plain", metadata=bytes(9 << 20)))
    a.join()
    assert a.sync({a: bytes(9 << 20)}).error_code == Error.UNKNOWN_SERVER_ERROR
    assert a.heartbeat() == Error.REBALANCE_IN_PROGRESS
    a.try_join(protocols=groups.protocols("plain"))
    assert a.sync({a: b"small"}).assignment == b"small"


def commit_many_times(conn, group, topic, count, metadata=""):
    entry = groups.commit_topic(topic, {0: 2}, committed_metadata=metadata)
    entry["partitions"] *= count
    reply = conn.call("OffsetCommit", 9, group_id=group, topics=[entry])
    return {each.error_code for each in reply.topics[0].partitions}


def test_commit_larger_than_a_batch(broker, conn, group, topic):
    commit(conn, group, topic, 1)
    error, value = (
        (Error.NONE, 2) if differs(broker, "large-groups") else (Error.UNKNOWN_SERVER_ERROR, 1)
    )
    assert commit_many_times(conn, group, topic, 300, "x" * 4096) == {error}
    assert committed(conn, group) == {(topic.name, 0): value}


def test_commit_that_is_too_large_to_store_is_refused_whole(broker, conn, group, topic):
    name = group.ljust(LONGEST, "x")
    error = (
        Error.INVALID_COMMIT_OFFSET_SIZE
        if differs(broker, "large-groups")
        else Error.UNKNOWN_SERVER_ERROR
    )
    assert commit_many_times(conn, name, topic, 600) == {error}
    assert committed(conn, name) == {}


def test_longest_group_id_holds_offsets(conn, group, topic):
    name = group.ljust(LONGEST, "x")
    assert commit(conn, name, topic, 1) == Error.NONE
    assert committed(conn, name) == {(topic.name, 0): 1}
    assert groups.delete(conn, name) == Error.NONE


def test_longer_group_id_closes_the_connection(conn, topic):
    entry = groups.commit_topic(topic, {0: 1})
    conn.send("OffsetCommit", 9, group_id="x" * (LONGEST + 1), topics=[entry])
    assert conn.is_closed()


def test_longest_instance_id(broker, member):
    a = member("x" * LONGEST)
    if differs(broker, "large-groups"):
        stabilize(a)
        assert a.heartbeat() == Error.NONE
    else:
        assert a.join().error_code == Error.UNKNOWN_SERVER_ERROR


def test_client_without_an_id_joins(conn, group, member, topic):
    a = member()
    a.conn.client_id = None
    stabilize(a)
    assert groups.describe(conn, group).members[0].client_id == ""

    a.leave()
    Consumer(a.conn, group, topic).join()
    assert groups.describe_consumers(conn, group).members[0].client_id == ""
