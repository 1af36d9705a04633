"""Coordinators follow the leaders of __consumer_offsets."""

import pytest

from rig import api, groups
from rig.errors import Error
from rig.groups import OFFSETS
from rig.nodes import Nodes
from rig.workload import SETTINGS, SHARDS, coordinator, group_in

PATIENT = SETTINGS | {"broker.session.timeout.ms": 60000}


@pytest.fixture(scope="module")
def nodes():
    with Nodes(settings=PATIENT) as made:
        yield made


def move(nodes, shard, *replicas):
    moves = [{"partition_index": shard, "replicas": list(replicas)}]
    topics = [{"name": OFFSETS.name, "partitions": moves}]
    reply = nodes.call("AlterPartitionReassignments", 0, topics=topics, timeout_ms=30000)
    assert reply.responses[0].partitions[0].error_code == Error.NONE
    nodes.wait_for_partition(
        OFFSETS, lambda it: it.replica_nodes == list(replicas), "the move", shard
    )


def send_commit(conn, group, topic, offset):
    conn.send("OffsetCommit", 9, group_id=group, topics=[groups.commit_topic(topic, {0: offset})])


def test_only_the_leader_of_its_partition_knows_a_group(nodes):
    topic = nodes.create_topic()

    for shard in range(SHARDS):
        group = group_in(shard)
        leader = coordinator(nodes, group)
        assert leader is nodes.leader(OFFSETS, shard)
        for node in nodes:
            with node.connect() as conn:
                error = groups.commit(conn, group, topic, 1)
                assert error == (Error.NONE if node is leader else Error.NOT_COORDINATOR)
                nodes.wait_for(lambda: conn.call("ListGroups", 5).error_code == 0, "the load")
                assert bool(groups.listing(conn, group)) == (node is leader)
        assert len({nodes.stored(each, OFFSETS, shard) for each in nodes}) == 1


def test_a_group_moves_with_its_partition_and_a_parked_join_is_told(nodes):
    topic, group = nodes.create_topic(), group_in(0)
    old = coordinator(nodes, group)

    with old.connect() as conn, old.connect() as second:
        member = groups.Member(conn, group)
        groups.stabilize(member)
        assert member.commit(topic, 5) == Error.NONE
        newcomer = groups.Member(second, group)
        newcomer.start_join()
        member.wait_for_rebalance()

        move(nodes, 0, *(each.node_id for each in nodes if each is not old))

        assert second.receive().error_code == Error.NOT_COORDINATOR
        assert member.heartbeat() == Error.NOT_COORDINATOR

    with coordinator(nodes, group).connect() as member.conn:
        assert member.heartbeat() == Error.NONE
        assert member.commit(topic, 6) == Error.NONE

    move(nodes, 0, old.node_id)
    with coordinator(nodes, group).connect() as conn:
        assert groups.committed(conn, group) == {(topic.name, 0): 6}
    move(nodes, 0, *nodes.nodes)


def test_a_deleted_topic_gets_one_tombstone(nodes):
    topic, group = nodes.create_topic(), group_in(1)

    with coordinator(nodes, group).connect() as conn:
        assert groups.commit(conn, group, topic, 1) == Error.NONE
        end = api.end_offset(conn, OFFSETS, 1)
        api.delete_topic(conn, topic)
        nodes.wait_for(lambda: groups.committed(conn, group) == {}, "the offset to go")
        assert api.end_offset(conn, OFFSETS, 1) == end + 1

    nodes.wait_until_alike(OFFSETS, 1)


@pytest.mark.slow
def test_a_stalled_partition_holds_up_only_its_own_groups():
    with Nodes(settings=PATIENT) as nodes:
        topic, stalled, free, also_free = nodes.create_topic(), *map(group_in, range(3))
        coordinator(nodes, stalled)
        leader = nodes.controller()
        slow, other = (each for each in nodes if each is not leader)
        for shard, follower in enumerate([slow, other, other]):
            move(nodes, shard, leader.node_id)
            move(nodes, shard, leader.node_id, follower.node_id)
        assert {coordinator(nodes, each) for each in (stalled, free, also_free)} == {leader}
        size = len(nodes.stored(leader, OFFSETS))

        with slow.frozen(), leader.connect() as held, leader.connect(timeout=3) as conn:
            send_commit(held, stalled, topic, 1)
            nodes.wait_for(lambda: len(nodes.stored(leader, OFFSETS)) > size, "the append")
            assert groups.commit(conn, free, topic, 2) == Error.NONE
            both = conn.call("DescribeGroups", 5, groups=[free, also_free]).groups
            assert [each.error_code for each in both] == [Error.NONE] * 2

            refusal = held.receive().topics[0].partitions[0].error_code
            assert refusal == Error.COORDINATOR_NOT_AVAILABLE
            assert groups.fetch_offsets(conn, stalled, None).error_code == refusal

        with coordinator(nodes, stalled).connect() as conn:
            assert groups.committed(conn, stalled) == {(topic.name, 0): 1}


@pytest.mark.slow
def test_a_commit_needs_the_minimum_isr():
    with Nodes(settings=SETTINGS) as nodes:
        topic, group = nodes.create_topic(), group_in(0)
        leader = coordinator(nodes, group)
        setting = {"name": "min.insync.replicas", "config_operation": 0, "value": "3"}
        resource = {"resource_type": 2, "resource_name": OFFSETS.name, "configs": [setting]}
        reply = nodes.call("IncrementalAlterConfigs", 1, resources=[resource])
        assert reply.responses[0].error_code == Error.NONE
        next(each for each in nodes if each is not leader).stop()
        nodes.wait_for_isr(OFFSETS, [each.node_id for each in nodes.running()])

        with leader.connect() as conn:
            assert groups.commit(conn, group, topic, 1) == Error.COORDINATOR_NOT_AVAILABLE

        with coordinator(nodes, group).connect() as conn:
            assert groups.committed(conn, group) == {}
        assert nodes.stored(leader, OFFSETS) == b""
