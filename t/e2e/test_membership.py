"""How nodes found a cluster, join it, prove themselves and leave."""

import ssl

import pytest

from rig import api, records
from rig.errors import Error
from rig.nodes import Nodes
from rig.observe import answers
from rig.wire import ClosedError, Connection

SESSION = {"broker.session.timeout.ms": 1500}
HELLO, RAFT, COMMAND = 20000, 20001, 20002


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
        before = {each.replica_directory_id for each in nodes.quorum().current_voters}

        nodes[victim].kill()
        nodes[victim].wipe()
        nodes.start()

        nodes.wait_for_isr(topic, (1, 2, 3))
        nodes.wait_until_alike(topic)
        assert nodes.stored(nodes[victim], topic)
        after = {each.replica_directory_id for each in nodes.quorum().current_voters}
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


def test_a_node_with_another_clusters_data_does_not_serve():
    with Nodes() as nodes:
        stranger = nodes[3]
        stranger.stop()
        stranger.wipe()
        stranger.listed = ()
        stranger.start()
        stranger.stop()

        stranger.listed = None
        stranger.start(ready=False)

        stranger.wait_for_log("does not serve: .* holds data of cluster")
        nodes[1].wait_for_log("cannot use peer 3 .* clusters never merge")
        with stranger.dial() as conn:
            assert not answers(conn)
        assert {it.node_id for it in nodes.call("Metadata", 12, topics=[]).brokers} == {1, 2}


def test_a_peer_needs_a_certificate_for_the_node_that_it_claims_to_be(unstarted):
    nodes = unstarted
    nodes[3].identity = nodes[2].identity
    for each in nodes:
        each.start(ready=False)

    nodes[1].wait_for_log("claims to be node 3 is refused: the certificate is not for the host")
    nodes[1].wait_for_log("cannot use peer 3 .* IP address mismatch")
    nodes[3].wait_for_log("cannot use peer 1 .* it refuses this node")


def frame(key):
    payload = key.to_bytes(2) + bytes(2 + 4 + 2 + 1) + bytes(40)
    return len(payload).to_bytes(4) + payload


def test_each_port_takes_only_its_own_apis():
    with Nodes() as nodes:
        context = ssl.create_default_context(cafile=nodes.authority.certificate)
        context.load_cert_chain(nodes[2].identity.certificate, nodes[2].identity.key)
        host, port = nodes[1].peer_host, nodes[1].peer_port

        for key in HELLO, RAFT, COMMAND:
            with nodes[1].dial() as conn:
                conn.send_raw(frame(key))
                assert conn.is_closed()

        for api_name in "Metadata", "Fetch":
            with Connection(host, port, context, host) as conn, pytest.raises(ClosedError):
                conn.call(api_name, 12, topics=[])

        assert len(nodes[1].log_lines("unsupported API key")) == 4
        assert nodes[1].log_lines("no greeting has named this cluster")
