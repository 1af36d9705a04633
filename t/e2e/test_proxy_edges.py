"""The proxy when a client leaves, a worker exits or a login ends at an awkward moment."""

import base64
import contextlib
import socket
import ssl
import struct
import time

import psutil
import pytest

from rig import api, sasl, schema
from rig.authority import Authority
from rig.dns import NameServer
from rig.errors import Error
from rig.host import LOOPBACK, wait_for
from rig.observe import answers, errors
from rig.secured import ALICE
from rig.upstream import Upstream, hold
from scripted import complaints, endings, is_turned_away, reached

pytest_plugins = ["scripted"]

MIB = 1 << 20
TOPIC = api.Topic("orders")


def demand_logins(upstream):
    """As Kafka does, it closes on any other request before a login. Every token is good."""
    usual = upstream.script

    def script(request):
        free = request.api in ("ApiVersions", "SaslHandshake", "SaslAuthenticate")
        if free or any(each.api == "SaslAuthenticate" for each in request.link.requests):
            return usual(request)
        return request.link.close()

    upstream.script = script
    return upstream


def log_in(conn, mechanism=sasl.PLAIN):
    sasl.handshake(conn, mechanism)
    assert conn.call("SaslAuthenticate", 2, auth_bytes=b"\0a\0b").error_code == Error.NONE
    return conn


def warm(gateway):
    """Shows the proxy the nodes, and that the cluster wants logins."""
    with log_in(gateway.dial()) as conn:
        assert answers(conn)
    endings(gateway)
    return gateway


def reset(conn):
    conn.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    conn.close()


@pytest.mark.parametrize("mechanism", ["GSSAPI", "AWS_MSK_IAM"])
def test_a_login_whose_end_the_proxy_cannot_see_makes_no_stranger(upstream, front, mechanism):
    """A producer's first request to a leader may be large, and come late."""
    gateway = warm(front(demand_logins(upstream), server="kafka_auth_timeout 400ms;"))

    with log_in(gateway.dial_node(1), mechanism) as conn, gateway.dial_node(1) as stranger:
        sasl.handshake(stranger, mechanism)
        assert stranger.is_closed()
        conn.call("Produce", 11, **api.produce_request(TOPIC, bytes(MIB)))

    assert [each[1] for each in endings(gateway, 3)[1:]] == ["login_timeout", "client"]


def test_a_client_that_skips_the_clusters_login_is_told_from_a_failed_broker(upstream, front):
    gateway = warm(front(demand_logins(upstream)))

    with gateway.dial() as conn:
        conn.call("ApiVersions", 0)
        assert is_turned_away(conn)
    assert endings(gateway, 2)[1][:2] == (403, "login_failed")
    assert len(complaints(gateway, "has not logged in.*SASL")) == len(errors(gateway)) == 1

    upstream.on["SaslAuthenticate"] = lambda request: request.link.close()
    with gateway.dial() as conn, pytest.raises(ConnectionError):
        log_in(conn)
    assert endings(gateway, 3)[2][:2] == (502, "upstream")


def test_a_missing_login_of_the_proxys_is_named_though_versions_were_answered(upstream, front):
    gateway = front(demand_logins(upstream), secured=True)

    with gateway.dial(tls=True) as conn:
        conn.call("ApiVersions", 0)
        sasl.login(conn, ALICE)
        assert is_turned_away(conn)

    assert complaints(gateway, "kafka_proxy_sasl")


def test_strangers_whose_logins_pass_through_are_limited_without_tls_too(upstream, front, held):
    limit = "kafka_max_pending_logins 3;"
    gateway = warm(front(demand_logins(upstream), workers=1, server=limit))

    oldest, *_ = (held(gateway.dial(timeout=3)) for _ in range(4))

    assert oldest.is_closed()
    assert endings(gateway, 2)[1][:2] == (503, "crowded")


def test_strangers_cannot_push_one_anothers_versions_out_of_the_cache(held, front):
    upstream = held(Upstream((1, 10, 65)))
    gateway = front(upstream, secured=True, workers=1)
    with gateway.connect(user=ALICE) as conn:
        assert answers(conn)

    for node, version in [(1, 0), (10, 1), (65, 0)] * 3:
        with gateway.dial_node(node) as conn:
            conn.call("ApiVersions", version)

    assert len(upstream.requests("ApiVersions")) == 3


def test_a_bootstrap_server_never_stands_in_for_the_only_listed_node(upstream, front):
    """R3: a fenced broker still answers, and lists only the others."""
    fenced = upstream.add(2, listed=False)

    with front(fenced.address).dial_node(1) as conn:
        assert reached(upstream, conn) is upstream.nodes[1]


def test_clients_of_a_dead_node_do_not_all_log_in_at_a_bootstrap_server(upstream, front, held):
    dead, seed = upstream.add(2), upstream.nodes[1]
    gateway = warm(front(demand_logins(upstream)))
    dead.stop()

    began, before = time.monotonic(), len(seed.links)
    first, *others = (held(gateway.dial_node(2)) for _ in range(10))
    log_in(first)
    for conn in others:
        conn.send("SaslHandshake", 1, mechanism=sasl.PLAIN)
    wait_for(lambda: len(gateway.log_lines("cannot connect")) == 10, "all to have tried")
    assert is_turned_away(first)

    assert len(seed.links) - before <= 1 + time.monotonic() - began
    assert complaints(gateway, "node 2 .* cannot be reached")
    assert not gateway.log_lines("has been found")


def test_a_broker_that_closes_an_idle_link_is_no_error(upstream, front):
    gateway = front(upstream)

    with gateway.dial() as conn:
        assert answers(conn)
        upstream.links[0].close()
        assert conn.is_closed()

    assert endings(gateway)[0][:2] == (200, "upstream")
    assert not errors(gateway)


def test_a_client_that_leaves_a_request_behind_a_long_poll_is_the_one_who_closed(upstream, front):
    upstream.on["JoinGroup"] = hold
    gateway = front(upstream, secured=True)

    with gateway.connect() as conn:
        conn.send("JoinGroup", 9, group_id="g", rebalance_timeout_ms=600_000)
        conn.send("ListGroups", 0)
        upstream.wait_for("JoinGroup")

    assert endings(gateway)[0][:2] == (200, "client")
    assert not errors(gateway)


def test_writes_that_take_much_memory_to_decode_do_not_pile_up(upstream, front):
    """Each of these is 30 KB, and sixteen times that in memory."""
    upstream.on["Produce"] = hold
    body = schema.encode("ProduceRequest", 11, {"acks": 1, "topic_data": [{}] * 10_000})

    with front(upstream).dial() as conn:
        conn.send_raw(b"".join(conn.request("Produce", 11, body) for _ in range(2)))
        (first,) = upstream.wait_for("Produce")
        assert conn.is_silent_for(0.5) and len(upstream.requests("Produce")) == 1
        first.answer({})
        upstream.wait_for("Produce", 2)


def test_worker_shutdown_timeout_cuts_the_wait_for_a_reply_short(upstream, front):
    upstream.on["JoinGroup"] = hold
    gateway = front(upstream, main="worker_shutdown_timeout 200ms;")

    with gateway.dial(timeout=5) as conn:
        conn.send("JoinGroup", 9, rebalance_timeout_ms=600_000)
        upstream.wait_for("JoinGroup")
        gateway.reload()
        assert conn.is_closed()

    assert endings(gateway)[0][:2] == (200, "shutdown")


def with_tls(held, folder, names):
    """A node, and the directives with which the proxy trusts it."""
    authority = Authority(folder)
    identity = authority.issue("/CN=broker", "-addext", f"subjectAltName={names}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.certificate, identity.key)
    trust = f"kafka_proxy_ssl on; kafka_proxy_ssl_trusted_certificate {authority.certificate};"
    return held(Upstream((1,), context)), trust


@pytest.mark.parametrize(("host", "sni"), [("k1.corp.test.", "k1.corp.test"), ("kafka_1", None)])
def test_sni_is_only_what_a_java_broker_takes(held, front, tmp_path, host, sni):
    """It ends the handshake at a last dot or an underscore."""
    name = host.removesuffix(".")
    upstream, trust = with_tls(held, tmp_path, f"DNS:{name},IP:{LOOPBACK}")
    node, seed, names = upstream.nodes[1], upstream.add(-1, False, LOOPBACK), held(NameServer())
    node.host, names.addresses[name] = host, [node.ip]

    with front(seed.address, server=f"{trust} resolver {names.address};").dial_node(1) as conn:
        assert reached(upstream, conn) is node

    assert node.links[0].server_name == sni


class Stages:
    """Each method leaves a client's first request stuck at one stage of its way."""

    def __init__(self, held, folder):
        self.held, self.folder = held, folder
        self.upstream = held(Upstream())
        self.node = self.upstream.nodes[1]
        self.seed = self.upstream.add(-1, listed=False)
        self.server = "kafka_proxy_connect_timeout 500ms; kafka_proxy_timeout 500ms;"
        self.has_begun = lambda: any(link.closed.is_set() for link in self.seed.links)

    def asked(self, name):
        self.has_begun = lambda: self.upstream.requests(name)

    def lookup(self):
        self.upstream.on["Metadata"] = hold
        self.asked("Metadata")

    def resolver(self):
        names = self.held(NameServer())
        self.node.host = "k1.corp.test"
        names.ignored.add(self.node.host)
        self.server += f"resolver {names.address};"
        self.has_begun = lambda: names.asked

    def connect(self):
        self.node.go_silent()

    def handshake(self):
        self.seed.stop()
        mute = self.held(socket.create_server((self.seed.ip, self.seed.port)))
        self.server += "kafka_proxy_ssl on;"
        self.has_begun = lambda: self.held(mute.accept()[0])

    def login(self):
        (self.folder / "gateway.pass").write_text("secret")
        self.server += (
            f"kafka_proxy_sasl SCRAM-SHA-256 user=a password_file={self.folder}/gateway.pass;"
        )
        self.upstream.on["SaslAuthenticate"] = hold
        self.asked("SaslAuthenticate")

    def hashing(self):
        def challenge(request):
            nonce = request.body.auth_bytes.rpartition(b"r=")[2]
            return {"auth_bytes": b"r=%sx,s=%s,i=500000" % (nonce, base64.b64encode(b"salt"))}

        self.login()
        self.upstream.on["SaslAuthenticate"] = challenge

    def reply(self):
        self.upstream.on["Fetch"] = hold
        self.asked("Fetch")

    def stream(self):
        fields = {"responses": [{"partitions": [{"records": bytes(MIB)}]}]}
        self.upstream.on["Fetch"] = lambda each: each.link.send(each.frame(fields)[: MIB // 2])
        self.has_begun = lambda: any(link.sent >= MIB // 2 for link in self.node.links)


STAGES = ["lookup", "resolver", "connect", "handshake", "login", "hashing", "reply", "stream"]


@pytest.mark.parametrize("stage", STAGES)
def test_clients_may_vanish_and_the_worker_exit_at_every_stage(held, front, tmp_path, stage):
    """Each session ends, with its link, and the fixture then checks the log."""
    stages = Stages(held, tmp_path)
    getattr(stages, stage)()
    gateway = front(stages.seed.address, workers=1, server=stages.server)
    (worker,) = gateway.worker_pids()

    closing, resetting, staying = (held(gateway.dial_node(1, tls=True)) for _ in range(3))
    for conn in resetting, closing, staying:
        conn.send_raw(b"".join(conn.request("Fetch", 16) for _ in range(2)))
    wait_for(stages.has_begun, "the stage", 10)
    reset(resetting)
    closing.close()
    gateway.reload()

    with contextlib.suppress(OSError):
        while staying.socket.recv(MIB):
            pass
    assert {status for status, _, _ in endings(gateway, 3)} <= {200, 502}
    wait_for(lambda: not psutil.pid_exists(worker), "the old worker to exit", 10)
    for link in stages.upstream.links:
        link.wait_until_closed()
