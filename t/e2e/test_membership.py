"""How nodes found a cluster, join it and leave."""

import hashlib

import pytest

from rig import api, records, schema
from rig.errors import Error
from rig.nodes import Nodes
from rig.observe import serves

SESSION = {"broker.session.timeout.ms": 1500}


@pytest.fixture
def unstarted():
    nodes = Nodes()
    yield nodes
    nodes.close()


def write(node, topic, value=b"x"):
    with node.connect() as conn:
        return api.append(conn, topic, records.batch([value]))


def cluster_id(nodes, via):
    return nodes.call("Metadata", 12, via, topics=[]).cluster_id


def directories(nodes):
    return {each.replica_directory_id for each in nodes.quorum().current_voters}


def run_alone(node):
    """Starts and stops it with no `peer` lines; returns its cluster's id."""
    node.listed = ()
    node.start()
    founded = cluster_id(node.cluster, node)
    node.stop()
    node.listed = None
    return founded


def epochs(nodes, topics):
    return [(it.leader_id, it.leader_epoch) for it in map(nodes.partition, topics)]


def test_a_cluster_is_founded_only_once_every_peer_is_up(unstarted):
    nodes = unstarted
    for each in nodes[1], nodes[2]:
        each.start(ready=False)

    nodes[1].wait_for_log("cannot use peer 3")
    assert not (nodes[1].data / "metadata").exists()

    nodes.start()
    assert len({cluster_id(nodes, each) for each in nodes}) == 1
    assert [each.replica_id for each in nodes.quorum().current_voters] == [1, 2, 3]


def test_one_node_with_data_becomes_three(unstarted):
    nodes = unstarted
    first = nodes[2]
    first.listed = ()
    first.start()
    topic = nodes.create_topic(2)
    write(first, topic, b"old")
    nodes.call("FindCoordinator", 4, first, coordinator_keys=["g"])
    before = cluster_id(nodes, first)

    first.listed = None
    first.reload()
    nodes.start()

    assert {cluster_id(nodes, each) for each in nodes} == {before}
    assert write(first, topic) == 1
    offsets = api.Topic("__consumer_offsets", None)
    for index in 0, 49:
        nodes.wait_for_isr(offsets, (1, 2, 3), index)


@pytest.mark.parametrize("victim", [1, 3])
def test_a_wiped_node_rejoins(victim):
    with Nodes(settings=SESSION) as nodes:
        topic = nodes.create_topic(1, 2, 3)
        write(nodes[1], topic)
        before = directories(nodes)

        nodes[victim].kill()
        nodes[victim].wipe()
        nodes.start()

        nodes.wait_for_isr(topic, (1, 2, 3))
        nodes.wait_until_alike(topic)
        assert nodes.stored(nodes[victim], topic)
        after = directories(nodes)
        assert len(after) == 3 and len(after - before) == 1


def test_nodes_beyond_five_do_not_vote():
    with Nodes(range(7), workers=1) as nodes:
        nodes.wait_for(lambda: len(nodes.quorum().observers) == 2, "two observers")
        quorum = nodes.quorum()
        ids = [each.replica_id for each in quorum.observers]
        topic = nodes.create_topic(*ids)

        assert write(nodes[ids[0]], topic) == 0
        assert len(quorum.current_voters) == 5


def test_a_reload_moves_no_partition_leader():
    with Nodes() as nodes:
        topics = [nodes.create_topic(*ids) for ids in ((1, 2, 3), (2, 3, 1), (3, 1, 2))]
        before = epochs(nodes, topics)

        for each in nodes:
            each.reload()
            for topic in topics:
                write(nodes.leader(topic), topic)

        assert epochs(nodes, topics) == before
        assert not any(each.log_lines("is fenced") for each in nodes)


@pytest.mark.parametrize("is_controller", [False, True])
def test_a_graceful_stop_hands_leadership_over_first(is_controller):
    with Nodes(settings={"broker.session.timeout.ms": 60000}) as nodes:
        controller = nodes.controller()
        leaving = next(each for each in nodes if (each is controller) == is_controller)
        others = [each.node_id for each in nodes if each is not leaving]
        topic = nodes.create_topic(leaving.node_id, *others)

        leaving.stop()

        nodes.wait_for_isr(topic, others)
        assert write(nodes.leader(topic), topic) == 0


@pytest.mark.slow
def test_without_a_quorum_admin_writes_fail_clearly_and_all_recovers():
    with Nodes(settings=SESSION) as nodes:
        topic = nodes.create_topic(1, 2, 3)
        write(nodes[1], topic)
        nodes[2].kill()
        nodes[3].kill()

        def create():
            entry = api.creatable(api.unique_name())
            return nodes.call("CreateTopics", 7, nodes[1], topics=[entry]).topics[0]

        refused = create()
        assert refused.error_code == Error.REQUEST_TIMED_OUT
        assert "majority" in refused.error_message

        nodes.start()
        assert create().error_code == Error.NONE
        nodes.wait_for_isr(topic, (1, 2, 3))


@pytest.mark.slow
def test_a_node_with_another_clusters_data_does_not_serve():
    with Nodes() as nodes:
        stranger = nodes[3]
        stranger.stop()
        stranger.wipe()
        run_alone(stranger)

        stranger.start(ready=False)

        stranger.wait_for_log("does not serve: .* holds data of cluster")
        nodes[1].wait_for_log("cannot use peer 3 .* clusters never merge")
        assert not serves(stranger)
        assert {it.node_id for it in nodes.call("Metadata", 12, topics=[]).brokers} == {1, 2}


@pytest.mark.slow
def test_a_newcomer_with_data_of_its_own_does_not_take_over_a_single_node(unstarted):
    nodes = unstarted
    stranger, empty, first = nodes
    run_alone(stranger)
    first.listed = ()
    first.start()
    topic = nodes.create_topic(3)
    before = cluster_id(nodes, first)
    stranger.start(ready=False)
    stranger.wait_for_log("cannot use peer 3")

    first.listed = None
    first.reload()
    first.wait_for_log("cannot use peer 1 .* clusters never merge")
    assert write(first, topic) == 0

    empty.start(ready=False)
    empty.wait_for_log("joins no cluster, since peers 1 and 3 are in different ones")
    assert write(first, topic) == 1

    stranger.stop()
    stranger.wipe()
    nodes.start()
    assert {cluster_id(nodes, each) for each in nodes} == {before}


def test_a_node_that_never_got_the_log_founds_no_twin_of_its_cluster():
    with Nodes() as nodes:
        before = cluster_id(nodes, nodes[1])
        nodes[2].kill()
        nodes[3].kill()
        nodes[3].wipe()
        nodes[3].start(ready=False)
        identity = nodes[3].data / "ngx-kafka.identity"
        nodes.wait_for(lambda: before in identity.read_text(), "node 3 to pick its cluster")
        nodes[3].stop()

        assert run_alone(nodes[3]) != before


def test_a_node_with_another_nodes_directory_does_not_serve():
    with Nodes() as nodes:
        for each in nodes[2], nodes[3]:
            each.stop()
        nodes[3].wipe()
        nodes[2].data.rename(nodes[3].data)

        nodes[3].start(ready=False)

        nodes[3].wait_for_log("it belongs to node 2, not 3")
        assert not serves(nodes[3])


def test_an_empty_node_with_the_wrong_id_does_not_serve():
    with Nodes(insecure=True) as nodes:
        before = directories(nodes)
        nodes[3].stop()
        nodes[3].wipe()
        nodes[3].config = nodes[3].config_file.read_text().replace("node_id 3;", "node_id 2;")

        nodes[3].start(ready=False)

        nodes[3].wait_for_log("cannot use peer 3 .* that is its own id")
        nodes[1].wait_for_log("cannot use peer 3 .* it refuses|it says that it is node 2")
        assert not serves(nodes[3])
        assert directories(nodes) == before


@pytest.mark.slow
def test_a_removed_node_stops_serving_and_the_rest_go_on_without_its_line():
    with Nodes((1, 2, 3, 4)) as nodes:
        topic = nodes.create_topic(1, 2, 3)

        assert nodes.call("UnregisterBroker", 0, nodes[1], broker_id=4).error_code == Error.NONE

        nodes[4].wait_for_log("has been unregistered")
        assert not serves(nodes[4])
        nodes[4].stop()
        for each in nodes.running():
            each.listed = (1, 2, 3)
            each.reload()
        nodes.wait_for(lambda: len(nodes.quorum().current_voters) == 3, "three voters")

        nodes[3].stop()
        assert write(nodes[1], topic) == 0
        assert write(nodes[2], nodes.create_topic(2, 1)) == 0


@pytest.mark.slow
def test_a_large_change_is_answered_alike_by_the_controller_and_the_others():
    """It is within a request's limit for decoded arrays, and its command is beyond."""
    topics = [api.creatable(f"t{number}") for number in range(120_000)]
    body = schema.encode("CreateTopicsRequest", 7, {"topics": topics, "validate_only": True})

    def reply(node):
        with node.connect() as conn:
            conn.send("CreateTopics", 7, body)
            return hashlib.sha256(conn.receive_frame()).digest()

    with Nodes() as nodes:
        assert len(set(map(reply, nodes))) == 1
