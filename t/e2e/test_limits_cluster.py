"""Limits on three nodes, where the one that refuses is not the one that was asked."""

import re

import pytest

from capped import MIB, Capped, long, until_refused
from rig import api, groups
from rig.errors import Error
from rig.nodes import Node, Nodes
from rig.transactions import ABORT, COMMIT, Producer, read_committed, stable_offset
from rig.workload import coordinator

pytestmark = pytest.mark.slow

SETTINGS = {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "broker.session.timeout.ms": 1500,
}


class CappedNode(Node, Capped):
    pass


class CappedNodes(Nodes):
    node_class = CappedNode


@pytest.fixture
def nodes():
    sizes = "zone_size 1m; coordinator_size 1m;"
    with CappedNodes(settings=SETTINGS, cap=160 * MIB, broker=sizes) as made:
        yield made
        for each in made:
            assert each.log_lines("out of memory|Cannot allocate") == []


def other_than(nodes, node):
    return next(each for each in nodes if each is not node)


def transaction_coordinator(nodes):
    def find():
        return nodes.nodes.get(nodes.call("FindCoordinator", 3, key="x", key_type=1).node_id)

    holder = nodes.wait_for(find, "a coordinator")
    with holder.connect() as conn:
        nodes.wait_for(lambda: not Producer(conn).try_init().error_code, "the load")
    return holder


def test_the_controllers_refusal_reaches_the_client_of_another_node(nodes):
    def create(number):
        entry = api.creatable(f"t{number}", 50, replication_factor=3)
        results.extend(conn.call("CreateTopics", 7, topics=[entry], timeout_ms=30000).topics)
        return results[-1].error_code

    with other_than(nodes, nodes.controller()).connect() as conn:
        results = []
        assert until_refused(create) == (5, Error.POLICY_VIOLATION)
        assert re.search(r"fill the zone of node \d; raise zone_size", results[-1].error_message)

        api.delete_topic(conn, api.Topic("t0"))
        assert create(5) == Error.NONE


def test_a_full_coordinators_refusal_reaches_a_producer_through_the_leader(nodes):
    def add_all(number):
        reply = producers[number].try_add(dict.fromkeys(topics, (0,)))
        return reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code

    holder = transaction_coordinator(nodes)
    leader = other_than(nodes, holder)
    topic = nodes.create_topic(leader.node_id, holder.node_id)

    with holder.connect() as conn, leader.connect() as writes:
        topics = [api.Topic(long(n, 240)) for n in range(100)]
        conn.call("CreateTopics", 7, topics=[api.creatable(each.name) for each in topics])
        producers = [Producer(conn).init() for _ in range(70)]
        late = Producer(conn, bumping=True).init()
        assert until_refused(add_all)[1] == Error.POLICY_VIOLATION

        refusal = late.twin(conn=writes).try_write(topic, b"x")
        assert refusal.error_code == Error.POLICY_VIOLATION
        assert "raise coordinator_size" in refusal.error_message

        producers[0].end(COMMIT)
        late.twin(conn=writes).write(topic, b"x")
        late.end(COMMIT)
        nodes.wait_for(lambda: read_committed(writes, topic) == [b"x"], "the record")


def test_a_full_coordinators_successor_has_all_and_refuses_alike(nodes):
    topic, first = nodes.create_topic(), coordinator(nodes, "g")
    with first.connect() as conn:
        count, error = until_refused(lambda n: groups.commit(conn, long(n), topic, n))
        assert error == Error.POLICY_VIOLATION

    first.kill()
    nodes.leader(groups.OFFSETS)
    with coordinator(nodes, "g").connect() as conn:
        assert len(conn.call("ListGroups", 5).groups) == count
        assert groups.committed(conn, long(count - 1)) == {(topic.name, 0): count - 1}
        assert groups.commit(conn, long(count), topic, 1) == Error.POLICY_VIOLATION
        assert groups.delete(conn, long(0)) == Error.NONE
        assert groups.commit(conn, long(count), topic, 1) == Error.NONE


def test_markers_without_places_are_copied_and_recovered(nodes):
    """These would take 3,000 places on each node, and there are 2,000."""
    holder = transaction_coordinator(nodes)
    entry = api.creatable("wide", 100, replication_factor=3)
    nodes.call("CreateTopics", 7, holder, topics=[entry], timeout_ms=30000)
    topic = api.Topic("wide")

    with holder.connect() as conn:
        for _ in range(30):
            producer = Producer(conn).init()
            producer.try_add({topic: range(100)})
            producer.end(ABORT)

    for each in nodes:
        each.kill()
    nodes.start()
    for index in range(100):
        nodes.wait_for_isr(topic, (1, 2, 3), index)
        with nodes.leader(topic, index).connect() as conn:
            nodes.wait_for(lambda at=index: stable_offset(conn, topic, at) == 30, "the markers")
    for each in nodes:
        assert each.log_lines("zone is full") == []
