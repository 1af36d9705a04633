"""The proxy in front of three Kafka brokers that its clients cannot reach.

Every test also fails if any byte of any reply belongs to an internal name or address.
"""

import contextlib
import socket
import uuid

import pytest

from rig import api, groups, records, schema
from rig.cluster import listed_nodes
from rig.errors import Error
from rig.gateway import PORT, SNI, Gateway
from rig.host import wait_for
from rig.observe import needs_root
from rig.site import HOSTS, INTERNAL, NAMES, SPARE_ADDRESS, SPARE_NAME, SPARE_NODE, Site
from rig.tap import Tap
from rig.traffic import Traffic
from rig.wire import ClosedError

pytestmark = [pytest.mark.slow, pytest.mark.timeout(420), needs_root]

BROKER = 4
SPREAD = [[1, 2, 1001], [2, 1001, 1], [1001, 1, 2]]


@pytest.fixture(scope="module")
def site():
    with Site() as running:
        yield running


@pytest.fixture(params=[SNI, PORT])
def front(site, request):
    with site.front(request.param) as running:
        yield running


@pytest.fixture
def topic(site):
    """A partition led by each node, with replicas on all."""
    made = site.create_topic(SPREAD, {"min.insync.replicas": 2})
    yield made
    with site.home.connect() as conn:
        api.delete_topic(conn, made)


def is_node(conn, node):
    """A broker describes no broker but itself."""
    wanted = {"resource_type": BROKER, "resource_name": str(node)}
    reply = conn.call(
        "DescribeConfigs", 4, resources=[wanted | {"configuration_keys": ["node.id"]}]
    )
    return [each.value for each in reply.results[0].configs] == [str(node)]


def reaches(front, node):
    """Tells whether the node's address is served. It must never be by another node."""
    try:
        with front.connect(node) as conn:
            assert is_node(conn, node)
    except OSError:
        return False
    return True


def endpoints(entries):
    return {each.node_id: (each.host, each.port) for each in entries}


def is_telling(reply):
    return bool(INTERNAL.search(repr(reply).encode()))


def expect_listed(front, *nodes):
    with front.connect(1) as conn:
        assert listed_nodes(conn) == {node: front.advertised(node) for node in nodes}


def test_clients_cannot_reach_a_broker_without_the_proxy(site):
    for node in site.nodes.values():
        with pytest.raises(OSError, match="Network is unreachable"):
            socket.create_connection((node.host, node.port), timeout=5)


def test_tap_sees_the_addresses_that_a_plain_relay_gives_away(site):
    def relay(nginx):
        server = f"listen {nginx.address()}; proxy_pass {site.home.address()};"
        return f"{nginx.preamble()} stream {{ server {{ {server} }} }}"

    with site.inside.entered():
        plain = Gateway([], config=relay)
        plain.start()
    with contextlib.closing(plain), Tap(plain, site.inside, INTERNAL) as tap, plain.dial() as conn:
        conn.call("ApiVersions", 0)
        conn.call("Metadata", 12, topics=[])
    assert [each.split(":")[0] for each in tap.found] == ["Metadata"]


def test_each_address_reaches_its_own_node_in_a_proxy_that_has_seen_no_metadata(front):
    """R3: every worker, and after a restart, since clients do not bootstrap again."""
    for _ in range(2):
        for node in [1001, 2, 1] * 6:
            assert reaches(front, node)
        front.restart(clean=True)


def test_bootstrap_is_spread_over_the_servers(front):
    reached = set()
    for _ in range(12):
        with front.connect() as conn:
            reached |= {node for node in HOSTS if is_node(conn, node)}
    assert reached == set(HOSTS)


def test_listings_and_coordinators_name_the_proxy(site, front):
    """R1"""
    wanted = {node: front.advertised(node) for node in HOSTS}
    names = list({groups.partition_of(str(n), 3): str(n) for n in range(9)}.values())
    with front.connect() as conn:
        for version in schema.stable_versions("Metadata"):
            assert endpoints(conn.call("Metadata", version, topics=[]).brokers) == wanted
        for version in schema.stable_versions("DescribeCluster"):
            brokers = conn.call("DescribeCluster", version).brokers
            assert {each.broker_id: (each.host, each.port) for each in brokers} == wanted
        for version in schema.stable_versions("FindCoordinator"):
            if version >= 4:
                found = conn.call("FindCoordinator", version, coordinator_keys=names).coordinators
            else:
                found = [conn.call("FindCoordinator", version, key=name) for name in names]
            assert len(found) == 3
            assert endpoints(found).items() <= wanted.items()


def produce_hints(conn, topic):
    for version in range(10, schema.stable_versions("Produce").stop):
        yield conn.call("Produce", version, **api.produce_request(topic, records.batch([b"a"])))


def fetch_hints(conn, topic):
    for version in range(16, schema.stable_versions("Fetch").stop):
        yield conn.call("Fetch", version, topics=[api.fetch_topic(topic, {0: 0})])


def share_hints(conn, topic):
    for version in schema.stable_versions("ShareFetch"):
        member = {"group_id": groups.unique_group(), "member_id": uuid.uuid4().hex}
        topics = [{"topic_id": topic.id, "partitions": [{"partition_index": 0}]}]
        limits = {"max_wait_ms": 100, "max_records": 10, "batch_size": 10}
        yield conn.call("ShareFetch", version, topics=topics, **member, **limits)


@pytest.mark.parametrize("ask", [produce_hints, fetch_hints, share_hints])
def test_leader_hints_name_the_proxy(site, front, ask):
    """R1"""
    topic = site.create_topic([[1001]])
    with site.nodes[2].connect() as direct, front.connect(2) as conn:
        for kafkas, ours in zip(ask(direct, topic), ask(conn, topic), strict=True):
            assert is_telling(kafkas.node_endpoints), kafkas
            assert endpoints(ours.node_endpoints) == {1001: front.advertised(1001)}
            assert ours.responses == kafkas.responses


def test_leader_hint_after_megabytes_of_records_is_hidden(site, front):
    """R1: the length of the reply has long been sent by then."""
    topic = site.create_topic([[2], [1001]])
    request = {"topics": [api.fetch_topic(topic, {0: 0, 1: 0})]}
    with site.nodes[2].connect() as direct, front.connect(2) as conn:
        for number in range(4):
            api.append(direct, topic, records.batch([b"%900000d" % number]))
        log = b"".join(each.raw for each in api.read_log(direct, topic))
        assert is_telling(direct.call("Fetch", 17, **request).node_endpoints)

        conn.send("Fetch", 17, **request)
        assert log in conn.receive_frame()


def test_quorum_settings_and_members_keep_their_addresses_to_themselves(site, front, group):
    """R1: beyond the addresses that a client dials."""
    quorum = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
    settings = [{"resource_type": BROKER, "resource_name": "1", "configuration_keys": None}]
    with site.home.connect() as direct, front.connect(1) as conn:
        assert is_telling(direct.call("DescribeQuorum", 2, topics=quorum))
        assert conn.call("DescribeQuorum", 2, topics=quorum).topics[0].partitions[0].leader_id == 1

        kafkas, ours = (
            each.call("DescribeConfigs", 4, resources=settings, include_synonyms=True).results[0]
            for each in (direct, conn)
        )
        assert is_telling(kafkas)
        assert [each.name for each in ours.configs] == [each.name for each in kafkas.configs]
        node = conn.call("FindCoordinator", 3, key=group).node_id

    with site.nodes[node].connect() as direct, front.connect(node) as conn:
        protocols = [{"name": "range", "metadata": b""}]
        join = {"group_id": group, "protocol_type": "other", "protocols": protocols}

        def joined():
            reply = conn.call("JoinGroup", 0, session_timeout_ms=30000, **join)
            return reply.error_code == Error.NONE

        wait_for(joined, "the member to join")
        assert is_telling(wait_for(lambda: groups.describe(direct, group).members, "it to show"))
        assert len(groups.describe(conn, group).members) == 1


def test_leaders_move_under_load(site, front, topic):
    """R1"""
    with Traffic(site, front, topic) as traffic:
        for shift in 1, 2, 0:
            site.reassign(topic, SPREAD[shift:] + SPREAD[:shift])
            traffic.advance()

        # A fetch from a node that is no replica any more fails, which one from a follower need not.
        for shift in 1, 0:
            site.reassign(topic, [each[:2] for each in SPREAD[shift:] + SPREAD[:shift]])
            traffic.advance()
    assert front.tap.longest["Fetch"] > 100_000


@pytest.mark.parametrize(("node", "clean"), [(2, True), (1001, False)], ids=["stop", "kill"])
def test_broker_restarts_under_load(site, front, topic, node, clean):
    """R1, R3"""
    with Traffic(site, front, topic) as traffic:
        broker = site.nodes[node]
        try:
            broker.stop() if clean else broker.kill()
            assert not reaches(front, node)
            for _ in range(6):
                with front.connect() as conn:
                    assert 1 in listed_nodes(conn), "bootstrap must fail over"
            traffic.advance()
        finally:
            broker.start()
            site.wait_until_agreed()
        site.reassign(topic, SPREAD)


def test_broker_comes_and_goes_with_no_reload(site, front, topic):
    """R3"""
    workers = front.gateway.worker_pids()
    with Traffic(site, front, topic) as traffic:
        assert not reaches(front, SPARE_NODE)
        try:
            site.add(SPARE_NODE, SPARE_NAME).start()
            site.wait_until_agreed()
            wait_for(lambda: reaches(front, SPARE_NODE), "the new node")
            expect_listed(front, *HOSTS, SPARE_NODE)
            site.reassign(topic, [[SPARE_NODE, *each[:2]] for each in SPREAD])
            traffic.advance()
            site.reassign(topic, SPREAD)
        finally:
            site.nodes.pop(SPARE_NODE).stop()
            site.wait_until_agreed()
        expect_listed(front, *HOSTS)
        assert not reaches(front, SPARE_NODE)
    assert front.gateway.worker_pids() == workers


def test_broker_moves_with_no_reload(site, front, topic):
    """R3"""
    workers = front.gateway.worker_pids()
    broker = site.nodes[1001]
    with Traffic(site, front, topic):
        broker.stop()
        broker.host = SPARE_ADDRESS if broker.host in NAMES else HOSTS[1001]
        broker.port = broker.claim_port()
        broker.start()
        site.wait_until_agreed()
        site.reassign(topic, [[1001, 1, 2]] * 3)
        expect_listed(front, *HOSTS)
    assert front.gateway.worker_pids() == workers


def test_broker_that_moves_is_found_with_no_client_asking_for_metadata(site, front):
    """R3: a client that knows the advertised address has no reason to ask."""
    broker = site.nodes[2]
    with front.connect(2) as old:
        assert is_node(old, 2)
        broker.stop()
        broker.port = broker.claim_port()
        broker.start()
        site.wait_until_agreed()
        with pytest.raises((ClosedError, BrokenPipeError)):
            is_node(old, 2)
    wait_for(lambda: reaches(front, 2), "the node at its new address")


def test_proxy_reloads_under_load(site, front, topic):
    with Traffic(site, front, topic) as traffic:
        for _ in range(3):
            old = set(front.gateway.reload())

            def drained(old=old):
                return not old & {each.pid for each in front.gateway.processes()}

            wait_for(drained, "the old workers to exit")
            traffic.advance()


def test_proxy_restarts_under_load(site, front, topic):
    """R3"""
    with Traffic(site, front, topic) as traffic:
        for clean in True, False:
            front.restart(clean)
            traffic.advance()
        front.gateway.kill_worker(front.gateway.worker_pids()[0])
