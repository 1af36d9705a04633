"""A group moves between the classic and the consumer protocol, with members of both meanwhile."""

import pytest

from rig import api, groups
from rig.errors import Error
from rig.groups import Consumer, assigned_partitions, describe_consumers, listing, settle

ALL = {0, 1, 2, 3}


@pytest.fixture(scope="session")
def broker(coordinator):
    return coordinator()


@pytest.fixture
def topic(conn):
    return groups.known_topic(conn, 4)


def offer(topic, owned=(), generation=-1):
    return groups.protocols("range", metadata=groups.subscription(topic, owned, generation))


@pytest.fixture
def classic(member, topic):
    return lambda **fields: member(protocol_type="consumer", protocols=offer(topic), **fields)


def rejoin(member, topic, owned=()):
    """One round of a classic member in a consumer group, where the coordinator assigns."""
    member.fields["protocols"] = offer(topic, owned, member.generation)
    reply = member.join()
    assert (reply.error_code, reply.leader, reply.members) == (Error.NONE, "", [])
    assert (reply.protocol_type, reply.protocol_name) == ("consumer", "range")
    reply = member.sync()
    assert reply.error_code == Error.NONE
    return assigned_partitions(reply.assignment)


def test_live_group_moves_to_the_consumer_protocol(conn, group, classic, topic):
    old, new = classic(), Consumer(conn, group, topic)
    groups.stabilize(old, shares=[groups.assignment(topic, ALL)])
    old.commit(topic, 1)

    assert (new.join().member_epoch, new.partitions) == (2, set())
    assert listing(conn, group).group_type == "consumer"
    members = describe_consumers(conn, group).members
    assert {m.member_id: (m.member_type, m.member_epoch) for m in members} == {
        old.id: (0, 1),
        new.id: (1, 2),
    }
    assert groups.committed(conn, group) == {(topic.name, 0): 1}

    assert old.heartbeat() == Error.REBALANCE_IN_PROGRESS
    assert old.commit(topic, 2, version=8) == Error.NONE
    kept = rejoin(old, topic)
    settle(new, partitions=2)
    assert (old.generation, old.heartbeat(), kept | new.partitions) == (2, Error.NONE, ALL)
    assert old.heartbeat(generation_id=1) == Error.ILLEGAL_GENERATION

    assert old.leave().members[0].error_code == Error.NONE
    settle(new, partitions=4)
    assert groups.committed(conn, group) == {(topic.name, 0): 2}


def test_cooperative_member_gives_up_partitions_in_a_second_round(conn, group, classic, topic):
    old, new = classic(), Consumer(conn, group, topic)
    groups.stabilize(old, shares=[groups.assignment(topic, ALL)])
    new.join()

    kept = rejoin(old, topic, owned=ALL)
    new.heartbeat()
    assert (len(kept), new.partitions) == (2, set())
    assert rejoin(old, topic, owned=kept) == kept
    new.heartbeat()
    assert new.partitions == ALL - kept


def test_live_group_moves_to_the_classic_protocol(conn, group, classic, topic):
    old, new = Consumer(conn, group, topic), classic()
    settle(old, partitions=4)
    old.commit(topic, 1)

    assert rejoin(new, topic) == set()
    old.heartbeat()
    old.acknowledge()
    assert new.heartbeat() == Error.REBALANCE_IN_PROGRESS
    assert rejoin(new, topic) == ALL - old.partitions

    old.heartbeat(member_epoch=-1)
    assert listing(conn, group).group_type == "classic"
    assert describe_consumers(conn, group).error_code == Error.GROUP_ID_NOT_FOUND
    assert new.heartbeat() == Error.REBALANCE_IN_PROGRESS
    reply = new.join()
    assert (reply.leader, reply.generation_id, len(reply.members)) == (new.id, 4, 1)
    assert new.sync({new: b"all"}).assignment == b"all"
    assert groups.committed(conn, group) == {(topic.name, 0): 1}


def test_static_member_changes_protocol_and_keeps_its_partitions(conn, group, classic, topic):
    a, b = classic(instance="a"), classic(instance="b")
    groups.stabilize(a, b, shares=[groups.assignment(topic, each) for each in ({0, 3}, {1, 2})])
    successor = Consumer(conn, group, topic, instance_id="a")
    assert successor.join().error_code == Error.NONE
    assert successor.partitions == {0, 3}
    assert a.heartbeat() == Error.FENCED_INSTANCE_ID


def test_silent_classic_member_is_removed_from_a_consumer_group(conn, group, classic, topic):
    settle(a := Consumer(conn, group, topic), partitions=4)
    rejoin(b := classic(session_timeout_ms=500), topic)
    a.heartbeat()
    assert len(a.partitions) == 2
    settle(a, partitions=4)
    assert b.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_empty_group_takes_either_protocol_and_keeps_its_offsets(conn, group, member, topic):
    groups.commit(conn, group, topic, 5)
    for _ in range(2):
        settle(modern := Consumer(conn, group, topic), partitions=4)
        modern.heartbeat(member_epoch=-1)
        groups.stabilize(other := member())
        assert (other.generation, listing(conn, group).group_type) == (1, "classic")
        other.leave()
    assert groups.committed(conn, group) == {(topic.name, 0): 5}


@pytest.mark.parametrize("kind", ["connect", "consumer"])
def test_group_that_cannot_be_read_is_not_moved(conn, group, member, topic, kind):
    groups.stabilize(a := member(protocol_type=kind))
    assert Consumer(conn, group, topic).join().error_code == Error.GROUP_ID_NOT_FOUND
    assert (a.heartbeat(), listing(conn, group).group_type) == (Error.NONE, "classic")


def test_group_with_an_assignor_of_its_own_is_not_moved(conn, group, classic, topic):
    groups.stabilize(a := classic(), shares=[groups.assignment(topic, ALL, user_data=b"state")])
    assert Consumer(conn, group, topic).join().error_code == Error.GROUP_ID_NOT_FOUND
    assert a.heartbeat() == Error.NONE


def test_other_protocol_type_cannot_join_consumers(conn, group, member, topic):
    settle(Consumer(conn, group, topic), partitions=4)
    assert (
        member(protocol_type="connect").try_join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL
    )


def test_migration_can_be_turned_off(coordinator, group, classic):
    strict = coordinator(groups.STRICT)
    with strict.connect() as conn:
        topic = api.create_topic(conn)
        old, new = classic(on=strict), Consumer(conn, group, topic)
        groups.stabilize(old, shares=[groups.assignment(topic, [0])])
        assert new.join().error_code == Error.GROUP_ID_NOT_FOUND

        old.leave()
        settle(new, partitions=1)
        assert classic(on=strict).try_join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL
