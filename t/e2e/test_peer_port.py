"""Who gets in at the peer port, what they may ask, and its limits."""

import base64
import contextlib
import socket
import ssl
import struct

import pytest

from rig import api, records
from rig.authority import Authority
from rig.host import wait_for
from rig.nodes import Nodes
from rig.observe import answers, serves
from rig.wire import ClosedError, Connection

HELLO, RAFT, COMMAND = 20000, 20001, 20002
NO_ID = bytes(16)


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as started:
        yield started


def dial(node, identity):
    context = ssl.create_default_context(cafile=node.cluster.authority.certificate)
    if identity:
        context.load_cert_chain(identity.certificate, identity.key)
    return Connection(node.peer_host, node.peer_port, context, node.peer_host)


def send(conn, key, body):
    """With no client id and no tags."""
    conn.send_frame(struct.pack(">hhihb", key, 0, 1, -1, 0) + body + b"\0")


def greet(conn, node_id, cluster_id):
    """The refusal, which is empty if a card came."""
    send(conn, HELLO, struct.pack(">i", node_id) + cluster_id + NO_ID)
    reply = conn.receive_frame()[5:]
    return reply[1 : reply[0]].decode()


def takes_a_command(conn):
    with contextlib.suppress(OSError):
        send(conn, COMMAND, b"")
        return bool(conn.receive_frame())
    return False


def cluster_id(nodes):
    return base64.urlsafe_b64decode(nodes.call("Metadata", 12, topics=[]).cluster_id + "==")


def write(node, topic):
    with node.connect() as conn:
        return api.append(conn, topic, records.batch([b"x"]))


def test_a_peer_that_proves_its_node_and_names_the_cluster_is_served(nodes):
    with dial(nodes[1], nodes[2].identity) as conn:
        assert greet(conn, 2, cluster_id(nodes)) == ""
        assert takes_a_command(conn)


@pytest.mark.parametrize(
    "claimed, refusal",
    [(3, "not for the host"), (1, "its own id"), (4, 'no "peer" line'), (-1, 'no "peer" line')],
)
@pytest.mark.parametrize("proven_before", [False, True])
def test_a_certificate_proves_only_the_node_of_its_host(nodes, claimed, refusal, proven_before):
    with dial(nodes[1], nodes[2].identity) as conn:
        if proven_before:
            assert greet(conn, 2, cluster_id(nodes)) == ""

        assert refusal in greet(conn, claimed, cluster_id(nodes))
        assert not takes_a_command(conn)


@pytest.mark.parametrize("named", [NO_ID, b"another cluster!"])
def test_a_peer_that_does_not_name_the_cluster_gets_only_a_card(nodes, named):
    with dial(nodes[1], nodes[2].identity) as conn:
        assert greet(conn, 2, named) == ""
        assert not takes_a_command(conn)


def test_a_peer_needs_a_certificate_of_the_clusters_authority(nodes, tmp_path):
    names = "-addext", f"subjectAltName=IP:{nodes[2].peer_host}"
    foreign = Authority(tmp_path).issue("/CN=node2", *names)

    for identity, cause in (None, "no required SSL certificate"), (foreign, "verify error"):
        with dial(nodes[1], identity) as conn:
            assert conn.is_closed()
        assert nodes[1].log_lines(cause)


def test_both_ends_say_that_a_certificate_is_for_another_host():
    with contextlib.closing(Nodes()) as nodes:
        nodes[3].identity = nodes[2].identity
        for each in nodes:
            each.start(ready=False)

        nodes[1].wait_for_log("claims to be node 3 is refused: the certificate is not for the host")
        nodes[1].wait_for_log("cannot use peer 3 .* IP address mismatch")
        nodes[3].wait_for_log("cannot use peer 1 .* it refuses this node")


@pytest.mark.parametrize("key", [HELLO, RAFT, COMMAND])
def test_a_client_listener_takes_no_api_of_peers(nodes, key):
    with nodes[1].dial() as conn:
        send(conn, key, struct.pack(">i", 2) + cluster_id(nodes) + NO_ID)
        assert conn.is_closed()

    assert nodes[1].log_lines(f"unsupported API key {key}")


def test_the_peer_port_takes_no_api_of_clients(nodes):
    with dial(nodes[1], nodes[2].identity) as conn, pytest.raises(ClosedError):
        assert greet(conn, 2, cluster_id(nodes)) == ""
        conn.call("Metadata", 12, topics=[])

    assert nodes[1].log_lines("unsupported API key 3,")


def test_a_fetch_needs_a_greeting(nodes):
    with dial(nodes[2], nodes[1].identity) as conn, pytest.raises(ClosedError):
        conn.call("Fetch", 12, topics=[])

    assert nodes[2].log_lines("Fetch .* no greeting has named this cluster")


def test_what_the_stream_level_sets_for_clients_does_not_reach_peers(tmp_path):
    for name in "users", "acl":
        (tmp_path / name).touch()
    for_clients = f"""
        kafka_plugin users password file={tmp_path}/users;
        kafka_plugin rules acl file={tmp_path}/acl;
        kafka_sasl SCRAM-SHA-256 users;
        kafka_authorize rules;
        kafka_audit_log {tmp_path}/audit;
        kafka_quota user=* fetch=1;
        kafka_max_request_size 1k;
        kafka_max_connections 1;
        kafka_max_pending_logins 1;
        kafka_auth_timeout 1ms;
        kafka_idle_timeout 1ms;"""
    for_the_test = """
        kafka_sasl off; kafka_authorize off; kafka_audit_log off; kafka_quota user=* fetch=1g;
        kafka_max_request_size 1m; kafka_max_connections 100; kafka_max_pending_logins 100;
        kafka_auth_timeout 10s; kafka_idle_timeout 1m;"""

    with Nodes(stream=for_clients, server=for_the_test) as nodes:
        topic = nodes.create_topic(1, 2, 3)

        assert [write(nodes[1], topic) for _ in range(3)] == [0, 1, 2]
        nodes.wait_until_alike(topic)
        assert not (tmp_path / "audit").read_text()


def test_clients_and_peers_do_not_take_each_others_room():
    """The clients have more than the half of `worker_connections` that is the default."""
    options = {"events": "worker_connections 200;", "server": "kafka_max_connections 130;"}

    with Nodes(workers=1, **options) as nodes, contextlib.ExitStack() as stack:
        named = cluster_id(nodes)
        clients = [stack.enter_context(nodes[1].connect()) for _ in range(130)]
        assert not serves(nodes[1])

        with dial(nodes[1], nodes[2].identity) as conn:
            assert greet(conn, 2, named) == ""
        assert all(map(answers, clients))


def test_strangers_at_the_peer_port_give_way_to_peers():
    with Nodes(workers=1) as nodes, contextlib.ExitStack() as stack:
        node = nodes[1]
        address = node.peer_host, node.peer_port
        silent = [stack.enter_context(socket.create_connection(address, 5)) for _ in range(100)]

        with dial(node, nodes[2].identity) as conn:
            assert greet(conn, 2, cluster_id(nodes)) == ""
        assert silent[0].recv(1) == b""
        assert node.log_lines("have not logged in and kafka_max_connections is reached")
        assert write(node, nodes.create_topic(1, 2, 3)) == 0


@pytest.mark.slow
def test_only_a_silent_peer_is_closed_as_idle():
    with contextlib.closing(Nodes()) as nodes:
        for each in nodes:
            each.stream = "log_format why $kafka_close_reason;"
            own = f"kafka_idle_timeout 7s; access_log {each.prefix}/why why; kafka_peer"
            each.config = lambda it, own=own: (
                it.preamble() + it.stream_block().replace("kafka_peer", own)
            )
        nodes.start()

        # A deposed leader keeps a stream to the other follower, with nothing to carry.
        first = nodes.controller()
        other = next(each for each in nodes if each is not first)
        with first.frozen():
            nodes.wait_for(
                lambda: nodes.quorum(other).leader_id not in (-1, first.node_id), "an election"
            )
        nodes.wait_until_whole()

        with dial(nodes[1], nodes[2].identity) as conn:
            assert greet(conn, 2, cluster_id(nodes)) == ""
            assert conn.is_closed()

        def idle():
            return sum((each.prefix / "why").read_text().count("idle") for each in nodes)

        assert wait_for(idle, "the access log") == 1
