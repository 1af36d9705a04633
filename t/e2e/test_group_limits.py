"""Requests whose records would not fit the offsets topic, and names at the edge of their range."""

import pytest

from rig import groups
from rig.errors import Error
from rig.groups import Consumer, Member, commit, committed, stabilize

LONGEST = 0x7FFF

# Kafka names no cause. A client gives up on any of these, as it must.
TOO_LARGE = {
    Error.UNKNOWN_SERVER_ERROR,
    Error.MESSAGE_TOO_LARGE,
    Error.INVALID_COMMIT_OFFSET_SIZE,
    Error.INVALID_REQUEST,
}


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


def test_assignment_larger_than_a_batch_is_refused(member):
    a = member()
    a.join()
    assert a.sync({a: bytes(2 << 20)}).error_code in TOO_LARGE
    assert a.heartbeat() == Error.REBALANCE_IN_PROGRESS
    a.join()
    assert a.sync({a: b"small"}).assignment == b"small"


def test_commit_larger_than_a_batch_is_refused_whole(conn, group, topic):
    commit(conn, group, topic, 1)
    entry = groups.commit_topic(topic, {0: 2}, committed_metadata="x" * 4096)
    entry["partitions"] *= 300
    reply = conn.call("OffsetCommit", 9, group_id=group, topics=[entry])
    assert {each.error_code for each in reply.topics[0].partitions} <= TOO_LARGE
    assert committed(conn, group) == {(topic.name, 0): 1}


def test_longest_group_id_holds_offsets(conn, group, topic):
    name = group.ljust(LONGEST, "x")
    assert commit(conn, name, topic, 1) == Error.NONE
    assert committed(conn, name) == {(topic.name, 0): 1}
    assert groups.delete(conn, name) == Error.NONE


def test_longer_group_id_closes_the_connection(conn, topic):
    entry = groups.commit_topic(topic, {0: 1})
    conn.send("OffsetCommit", 9, group_id="x" * (LONGEST + 1), topics=[entry])
    assert conn.is_closed()


def test_instance_id_that_leaves_no_room_for_a_member_id_is_refused(member):
    assert member("x" * LONGEST).join().error_code in TOO_LARGE


def test_client_without_an_id_joins(conn, group, member, topic):
    a = member()
    a.conn.client_id = None
    stabilize(a)
    assert groups.describe(conn, group).members[0].client_id == ""

    a.leave()
    Consumer(a.conn, group, topic).join()
    assert groups.describe_consumers(conn, group).members[0].client_id == ""
