"""Which node a connection reaches, and that the proxy dials nothing else."""

import ssl
import time

import pytest

from rig.dns import NameServer
from rig.errors import Error
from rig.gateway import PORT, SNI
from rig.host import LOOPBACK, wait_for
from rig.observe import answers, worker_of
from rig.upstream import Upstream, hold
from rig.wire import Connection
from scripted import complaints, endings, is_turned_away, reached

pytest_plugins = ["scripted"]

IDS = (0, 2, 1001)


@pytest.fixture
def cluster(held):
    return held(Upstream(IDS))


@pytest.fixture
def seed(cluster):
    """A bootstrap server that is no node, so that it is told from them."""
    return cluster.add(-1, listed=False)


def listed(gateway, tls=False):
    with gateway.dial(tls) as conn:
        brokers = conn.call("Metadata", 12, topics=[]).brokers
    return {each.node_id: (each.host, each.port) for each in brokers}


def node_at(cluster, gateway, node_id, tls=False):
    with gateway.dial_node(node_id, tls) as conn:
        return reached(cluster, conn)


def serves(gateway, node_id):
    with gateway.dial_node(node_id) as conn:
        return answers(conn)


def with_name(gateway, name):
    """Python sends no SNI for an address."""
    context = ssl.create_default_context(cafile=gateway.certificate)
    context.check_hostname = False
    return Connection(gateway.host, gateway.tls_port, context, name or gateway.host)


@pytest.mark.parametrize("routing", [SNI, PORT])
def test_each_advertised_address_reaches_its_own_node(cluster, front, routing):
    """R3"""
    gateway = front([node.address for node in cluster.nodes.values()], nodes=IDS, routing=routing)

    for tls in False, True:
        assert listed(gateway, tls) == {each: gateway.advertised(each, tls) for each in IDS}
        for each in IDS * 3:
            assert node_at(cluster, gateway, each, tls) is cluster.nodes[each]


def test_the_first_connection_after_a_start_may_be_for_a_node(cluster, seed, front):
    """R3"""
    gateway = front(seed.address, nodes=IDS)
    assert not cluster.links

    assert node_at(cluster, gateway, 1001, tls=True) is cluster.nodes[1001]
    gateway.restart()
    assert node_at(cluster, gateway, 2) is cluster.nodes[2]
    assert {each.api for link in seed.links for each in link.requests} <= {
        "ApiVersions",
        "Metadata",
    }


def test_a_lookup_asks_for_no_topic(cluster, seed, front):
    node_at(cluster, front(seed.address, nodes=IDS), 2)

    assert [each.body.topics for each in cluster.requests("Metadata")] == [[]]


def test_what_one_worker_learns_serves_all_and_outlasts_a_reload_and_a_crash(cluster, seed, front):
    """R3"""
    gateway = front(seed.address, nodes=IDS)
    listed(gateway)
    seed.stop()
    workers = set()

    def on_another_worker():
        with gateway.dial_node(2) as conn:
            assert reached(cluster, conn) is cluster.nodes[2]
            workers.add(worker_of(gateway, conn))
        return len(workers) == gateway.workers

    wait_for(on_another_worker, "a connection to each worker")
    gateway.reload()
    assert node_at(cluster, gateway, 1001) is cluster.nodes[1001]
    gateway.kill_workers()
    assert node_at(cluster, gateway, 0) is cluster.nodes[0]


def test_many_connections_to_a_cold_proxy_are_all_served(cluster, seed, front, held):
    gateway = front(seed.address, nodes=IDS)

    connections = [(each, held(gateway.dial_node(each))) for each in IDS * 10]
    for node_id, conn in connections:
        conn.send("DescribeGroups", 0, groups=[str(node_id)])
    for _, conn in connections:
        conn.receive()

    requests = cluster.requests("DescribeGroups")
    assert len(requests) == len(connections)
    assert all(each.body.groups == [str(each.link.node.id)] for each in requests)
    assert len(seed.links) <= gateway.workers


def test_a_new_node_is_reached_before_any_client_has_seen_it(cluster, front):
    gateway = front(cluster, nodes=(*IDS, 7, 8))
    assert 7 not in listed(gateway)

    added = cluster.add(7)

    wait_for(lambda: serves(gateway, 7), "node 7", 5)
    assert node_at(cluster, gateway, 7, tls=True) is added


def test_a_node_that_left_is_not_dialled_any_more(cluster, front):
    gateway = front(cluster)
    gone = node_at(cluster, gateway, 2)

    del cluster.nodes[2]

    assert set(listed(gateway)) == {0, 1001}
    assert is_turned_away(gateway.dial_node(2))
    assert len(gone.links) == 1


def test_a_node_that_moves_loses_its_connections_and_is_found_again(cluster, front, held):
    gateway = front(cluster)
    before = listed(gateway)
    moving, staying = held(gateway.dial_node(2)), held(gateway.dial_node(1001))
    old, other = reached(cluster, moving), reached(cluster, staying)

    new = cluster.add(2)

    assert listed(gateway) == before
    assert is_turned_away(moving)
    assert [each.api for each in old.links[0].requests].count("ListGroups") == 1
    assert node_at(cluster, gateway, 2) is new
    assert reached(cluster, staying) is other


def test_a_node_that_moved_unseen_is_looked_up_when_its_old_address_fails(cluster, front):
    """R3: the client has the same address as ever, so nothing makes it ask for Metadata."""
    gateway = front(cluster)
    node_at(cluster, gateway, 2).stop()

    new = cluster.add(2)

    wait_for(lambda: serves(gateway, 2), "node 2", 5)
    assert node_at(cluster, gateway, 2) is new


def test_a_node_that_is_down_is_never_stood_in_for(cluster, front):
    """R3"""
    gateway = front(cluster)
    listed(gateway)
    cluster.nodes[2].stop()

    assert is_turned_away(gateway.dial_node(2))

    assert not cluster.requests("ListGroups")
    status, reason, address = endings(gateway, 2)[1]
    assert (status, reason) == (502, "upstream") and cluster.nodes[2].address in address
    cluster.nodes[2].start()
    assert node_at(cluster, gateway, 2) is cluster.nodes[2]


def test_two_proxies_keep_their_nodes_apart(cluster, held, front):
    other = held(Upstream(IDS))
    gateway = front(cluster)
    port = gateway.claim_port()
    gateway.stream += f"""server {{
        listen {LOOPBACK}:{port};
        listen {LOOPBACK}:{gateway.base_port(port) + 2};
        kafka_pass {other.nodes[0].address};
        kafka_advertise {LOOPBACK}:{gateway.base_port(port)}+$kafka_node_id;
    }}"""
    gateway.reload()

    for _ in range(2):
        assert node_at(cluster, gateway, 2) is cluster.nodes[2]
        with Connection(LOOPBACK, gateway.base_port(port) + 2) as conn:
            assert reached(other, conn) is other.nodes[2]


def test_a_reload_that_names_another_cluster_forgets_the_old_nodes(cluster, held, front):
    other = held(Upstream(IDS))
    gateway = front([cluster.nodes[0].address], nodes=IDS)
    listed(gateway)

    gateway.upstream = [other.nodes[0].address]
    gateway.reload()

    assert node_at(other, gateway, 2) is other.nodes[2]


def test_bootstrap_is_balanced_and_passes_over_a_dead_server(cluster, front):
    gateway = front([node.address for node in cluster.nodes.values()], nodes=IDS, workers=1)

    def bootstrapped(times):
        found = set()
        for _ in range(times):
            with gateway.dial() as conn:
                found.add(reached(cluster, conn).id)
        return found

    assert bootstrapped(6) == set(IDS)
    cluster.nodes[0].stop()
    assert bootstrapped(6) == {2, 1001}
    assert {status for status, _, _ in endings(gateway, 12)} == {200}


def test_a_backup_server_takes_over_from_one_that_never_accepts(cluster, seed, front):
    seed.go_silent()
    servers = [seed.address, f"{cluster.nodes[2].address} backup"]
    gateway = front(servers, nodes=IDS, server="kafka_proxy_connect_timeout 200ms;")

    with gateway.dial(timeout=3) as conn:
        assert reached(cluster, conn) is cluster.nodes[2]

    assert endings(gateway) == [(200, "client", f"{seed.address}, {cluster.nodes[2].address}")]
    assert complaints(gateway, "timed out")


@pytest.mark.parametrize("fault", ["refuses", "closes", "stalls"])
def test_a_lookup_passes_over_a_bad_bootstrap_server(cluster, seed, front, fault):
    def metadata(request):
        if request.link.node is not seed:
            return cluster.metadata()
        return request.link.close() if fault == "closes" else None

    cluster.on["Metadata"] = metadata
    if fault == "refuses":
        seed.stop()
    servers = [seed.address, f"{cluster.nodes[0].address} backup"]
    timeouts = "kafka_proxy_connect_timeout 300ms; kafka_proxy_timeout 300ms;"
    gateway = front(servers, nodes=IDS, workers=1, server=timeouts)

    wait_for(lambda: serves(gateway, 2), "node 2", 5)


def test_with_no_server_left_connections_close_and_the_proxy_recovers(upstream, front):
    gateway = front(upstream)
    upstream.nodes[1].stop()

    assert is_turned_away(gateway.dial())
    assert is_turned_away(gateway.dial_node(1))

    assert [each[:2] for each in endings(gateway, 2)] == [(502, "upstream")] * 2
    assert complaints(gateway, "refused")
    upstream.nodes[1].start()
    wait_for(lambda: serves(gateway, 1), "node 1", 5)


def test_a_client_that_leaves_during_a_lookup_harms_no_other(cluster, front, held):
    cluster.on["Metadata"] = hold
    gateway = front(cluster, workers=1)
    leaving, staying = gateway.dial_node(2), held(gateway.dial_node(2))
    leaving.send("ListGroups", 0)
    (lookup,) = cluster.wait_for("Metadata")
    staying.send("ListGroups", 0)

    leaving.close()
    assert staying.is_silent_for(0.1)
    del cluster.on["Metadata"]
    lookup.answer(cluster.metadata())

    assert staying.receive().error_code == Error.NONE


def test_no_name_or_one_outside_the_pattern_is_bootstrap(cluster, seed, front):
    """X1"""
    gateway = front(seed.address, nodes=IDS)
    names = [None, "kafka.test", "b.kafka.test", "b2x.kafka.test", "b02.kafka.test"]
    names += ["b-2.kafka.test", "b2.kafka.test.evil.test", "ab2.kafka.test", "b2.other.test"]
    names += [f"b{(1 << 32) + 2}.kafka.test", f"b{(1 << 64) + 2}.kafka.test", "b2"]

    for name in names:
        with with_name(gateway, name) as conn:
            assert reached(cluster, conn) is seed, name
    assert not any(node.links for node in cluster.nodes.values())


def test_a_lone_port_above_the_patterns_is_bootstrap(cluster, seed, front):
    """As `listen 9092` is beside `9000+$kafka_node_id`."""
    assert node_at(cluster, front(seed.address, nodes=(*IDS, 92)), 92) is seed


def test_a_name_is_matched_in_any_case_and_with_a_last_dot(cluster, front):
    gateway = front(cluster)

    for name in "B2.Kafka.TEST", "b2.kafka.test.":
        with with_name(gateway, name) as conn:
            assert reached(cluster, conn) is cluster.nodes[2], name


def test_a_forged_name_or_node_id_dials_only_bootstrap_servers(cluster, seed, front, held):
    """X1"""
    names = held(NameServer())
    bystander = cluster.add(7, listed=False, ip=LOOPBACK)
    names.addresses = {"b7.kafka.test": [bystander.ip], "bystander.test": [bystander.ip]}
    gateway = front(seed.address, nodes=(*IDS, 7, 8), stream=f"resolver {names.address};")

    began = time.monotonic()
    forged = [gateway.dial_node(7), with_name(gateway, "b2147483647.kafka.test")]
    forged += [gateway.dial_node(each, tls=True) for each in (bystander.port, *range(3, 20))]
    for conn in forged:
        conn.send("ListGroups", 0)
    assert all(map(is_turned_away, forged))
    assert len(seed.links) <= gateway.workers * (1 + time.monotonic() - began)
    assert not cluster.requests("ListGroups")
    assert complaints(gateway, r"node 7\b")

    for name in "bystander.test", "localhost", f"localhost:{bystander.port}":
        with with_name(gateway, name) as conn:
            assert reached(cluster, conn) is seed
    assert cluster.links == seed.links
    assert not names.asked


def test_only_metadata_teaches_the_proxy_an_address(cluster, front):
    bystander = cluster.add(7, listed=False)
    cluster.on["FindCoordinator"] = bystander.endpoint
    cluster.on["Produce"] = {"node_endpoints": [bystander.endpoint]}
    gateway = front(cluster, nodes=(*IDS, 7, 8))

    with gateway.dial() as conn:
        conn.call("FindCoordinator", 3, key="g")
        conn.call("Produce", 11, acks=1)

    assert is_turned_away(gateway.dial_node(7))
    assert not bystander.links


@pytest.mark.parametrize("node_id", [70000, 9], ids=["past the last port", "no listener"])
def test_a_node_out_of_reach_is_logged_with_the_remedy_and_never_shown(cluster, front, node_id):
    far = cluster.add(node_id)
    cluster.on["Metadata"] = cluster.metadata() | {"controller_id": node_id}
    cluster.on["FindCoordinator"] = lambda request: (
        far.endpoint | {"coordinators": [far.endpoint | {"key": "g"}]}
    )
    cluster.on["Produce"] = {"node_endpoints": [far.endpoint, cluster.nodes[2].endpoint]}
    described = [
        {"broker_id": n.id, "host": n.host, "port": n.port} for n in cluster.nodes.values()
    ]
    cluster.on["DescribeCluster"] = {"brokers": described, "controller_id": node_id}
    gateway = front(cluster, nodes=IDS, workers=1)

    with gateway.dial() as conn:
        for _ in range(20):
            metadata = conn.call("Metadata", 12, topics=[])
        cluster_reply = conn.call("DescribeCluster", 0)
        single = conn.call("FindCoordinator", 3, key="g")
        (batched,) = conn.call("FindCoordinator", 4, coordinator_keys=["g"]).coordinators
        hints = conn.call("Produce", 11, acks=1).node_endpoints

    assert tuple(each.node_id for each in metadata.brokers) == IDS
    assert tuple(each.broker_id for each in cluster_reply.brokers) == IDS
    assert metadata.controller_id in IDS and cluster_reply.controller_id in IDS
    for found in single, batched:
        assert (found.error_code, found.node_id, found.host, found.port) == (15, -1, "", -1)
    assert [each.node_id for each in hints] == [2]
    assert len(complaints(gateway, rf"node {node_id}\b.*(kafka_advertise|listen)")) == 1
    assert node_id in listed(gateway, tls=True)


def test_a_node_may_have_an_address_of_its_own_beside_the_pattern(cluster, front):
    far = cluster.add(70000)
    gateway = front(cluster, nodes=IDS)
    port, base = gateway.claim_port(), gateway.base_port(gateway.port)
    gateway.config = f"""{gateway.preamble()} stream {{ server {{
        listen {LOOPBACK}:{gateway.port}; listen {LOOPBACK}:{port}; listen {LOOPBACK}:{base + 2};
        kafka_pass {cluster.nodes[0].address};
        kafka_advertise {LOOPBACK}:{base}+$kafka_node_id;
        kafka_advertise {LOOPBACK}:{port} node=70000;
    }} }}"""
    gateway.reload()

    assert listed(gateway) == {2: (LOOPBACK, base + 2), 70000: (LOOPBACK, port)}
    with Connection(LOOPBACK, port) as conn:
        assert reached(cluster, conn) is far
    assert node_at(cluster, gateway, 2) is cluster.nodes[2]


def test_one_fixed_address_serves_one_broker_and_no_more(upstream, front):
    gateway = front(upstream)
    gateway.config = f"""{gateway.preamble()} stream {{ server {{
        listen {gateway.address()};
        kafka_pass {upstream.nodes[1].address};
        kafka_advertise {gateway.address()};
    }} }}"""
    gateway.reload()
    assert listed(gateway) == {1: (gateway.host, gateway.port)}

    upstream.add(2)

    assert len(listed(gateway)) <= 1
    assert complaints(gateway, r"node \d.*kafka_advertise")


@pytest.fixture
def names(held, cluster):
    server = held(NameServer())
    for node in cluster.nodes.values():
        node.host = f"k{node.id}.corp.test"
        server.addresses[node.host] = [node.ip]
    return server


def test_names_go_to_the_resolver_and_are_asked_again_when_stale(cluster, names, front):
    gateway = front(cluster, server=f"resolver {names.address} valid=1s;")
    node = cluster.nodes[2]
    assert node_at(cluster, gateway, 2) is node
    assert set(names.asked) == {node.host}

    node.stop()
    node.ip = "127.77.1.1"
    names.addresses[node.host] = [node.ip]
    node.start()

    wait_for(lambda: serves(gateway, 2), "the new address", 5)


def test_each_address_of_a_name_is_tried(cluster, names, front):
    node = cluster.nodes[2]
    names.addresses[node.host] = ["127.77.1.1", node.ip, "127.77.1.2"]
    gateway = front(cluster, server=f"resolver {names.address};")

    for _ in range(6):
        assert node_at(cluster, gateway, 2) is node


def test_a_name_that_fails_closes_only_its_own_connections(cluster, names, front, held):
    del names.addresses["k0.corp.test"]
    names.ignored.add("k2.corp.test")
    resolver = f"resolver {names.address}; resolver_timeout 1s;"
    gateway = front(cluster, workers=1, server=resolver)
    waiting, leaving = held(gateway.dial_node(2)), gateway.dial_node(2)
    for conn in waiting, leaving:
        conn.send("ListGroups", 0)
    wait_for(lambda: "k2.corp.test" in names.asked, "the question")
    leaving.close()

    assert node_at(cluster, gateway, 1001) is cluster.nodes[1001]
    assert waiting.is_silent_for(0.01)
    assert is_turned_away(gateway.dial_node(0))
    assert waiting.is_closed()

    assert complaints(gateway, "k0.corp.test") and complaints(gateway, "k2.corp.test")


def test_without_a_resolver_the_system_resolves_names(cluster, front):
    """No name server is asked: one name is in /etc/hosts, and the other cannot be spelled."""
    local = cluster.add(2, ip=LOOPBACK)
    local.host = "localhost"
    cluster.nodes[1001].host = "no..name"
    gateway = front(cluster)

    assert node_at(cluster, gateway, 2) is local
    assert is_turned_away(gateway.dial_node(1001))
    assert complaints(gateway, r"no\.\.name")


def test_a_node_may_have_an_ipv6_address(cluster, front):
    node = cluster.add(2, ip="::1")

    assert node_at(cluster, front(cluster), 2) is node
