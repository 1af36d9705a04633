"""The examples of the manual's proxy page, with only their hosts, ports and folders moved."""

import http.client
import re
import shlex
import socket
import ssl

import pytest

from rig import access, api, clients, records, sasl
from rig.errors import Error
from rig.gateway import Gateway
from rig.host import LOOPBACK, REPO, free_port, release_port
from rig.sasl import SCRAM_512
from rig.secured import ALICE, BOB, SecuredNginx
from rig.upstream import Upstream
from rig.wire import Connection
from scripted import reached

pytest_plugins = ["scripted"]

PAGE = (REPO / "docs/proxy.md").read_text()
BY_NAME, BY_PORT, SHARED, ENDING = re.findall(r"```nginx\n(.*?)```", PAGE, re.DOTALL)
DOMAIN = "kafka.example.com"
TEMPORARY = "".join(
    f"{kind}_temp_path {kind}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)


@pytest.fixture
def run_example(make_nginx):
    """Starts an example. Port 443 becomes `tls_port`, and 9092 `port`."""
    gateway = Gateway([], nodes=range(11), domain=DOMAIN)

    def run(text, servers, authority=None, host=DOMAIN):
        base = gateway.base_port(gateway.port)
        ports = {443: gateway.tls_port, 9092: gateway.port, 9100: base, 9110: base + 10}
        ports |= {8443: gateway.claim_port(), 9443: gateway.claim_port()}
        moves = {
            r"\b(8443|9443|443|9100|9110|(?<!internal:)9092)\b": lambda m: str(ports[int(m[0])]),
            r"b(\d)\.corp\.internal:\d+": lambda m: servers[int(m[1]) - 1],
            r"(listen +)(\d+[ ;-])": rf"\g<1>{LOOPBACK}:\2",
            r"/etc/ssl/\w+/(wildcard|fullchain)\.pem": str(gateway.identity.certificate),
            r"/etc/ssl/\w+/(wildcard\.key|key\.pem)": str(gateway.identity.key),
            r"/etc/ssl/corp-ca\.pem": str(authority),
            r"/etc/nginx|/var/www/html": str(gateway.prefix),
            rf"(?<= ){DOMAIN}": host,
            r"http \{": f"http {{ access_log off; {TEMPORARY}",
        }
        for pattern, replacement in moves.items():
            text = re.sub(pattern, replacement, text)
        assert not re.search(r"internal|/etc|/var", text)

        gateway.config = gateway.preamble() + text
        checked = gateway.test_config()
        assert checked.returncode == 0 and "[warn]" not in checked.stderr, checked.stderr
        gateway.start()
        return gateway

    run.folder = gateway.prefix
    yield run
    gateway.close()


def through_bootstrap(gateway, user):
    """Logs in to node 1 at the address that a bootstrap connection gives."""
    with gateway.dial(tls=True, server_name=f"bootstrap.{DOMAIN}") as conn:
        sasl.login(conn, user)
        (node,) = conn.call("Metadata", 12, topics=[]).brokers
    assert (node.host, node.port) == (f"b1.{DOMAIN}", gateway.tls_port)

    conn = gateway.dial(tls=True, server_name=node.host)
    sasl.login(conn, user)
    return conn


@pytest.fixture
def dead_address():
    port = free_port()
    yield f"{LOOPBACK}:{port}"
    release_port(port)


def test_one_port_with_sni(held, run_example, dead_address):
    broker = held(SecuredNginx(acls="allow User:alice all topic=*\n"))
    gateway = run_example(BY_NAME, [dead_address, broker.address(tls=True)], broker.certificate)

    with through_bootstrap(gateway, ALICE.using(SCRAM_512)) as conn:
        topic = api.create_topic(conn)
        api.append(conn, topic, records.batch([b"hello"]))
        assert records.values_of(api.read_log(conn, topic)) == [b"hello"]


def test_a_port_for_each_node(nginx, run_example):
    gateway = run_example(BY_PORT, [nginx.address()], host="localhost")
    (command,) = re.findall(r"(?m)^    (kcat .*) -L$", PAGE)
    kcat = shlex.split(command.replace(f"{DOMAIN}:9092", f"localhost:{gateway.port}"))
    kcat += ["-X", f"ssl.ca.location={gateway.certificate}"]

    assert f"broker 1 at localhost:{gateway.advertised(1)[1]}" in clients.run([*kcat, "-L"])
    clients.run([*kcat, "-t", "demo", "-P"], "hello\n")
    assert clients.run([*kcat, "-t", "demo", "-C", "-c", 1]) == "hello\n"


def test_port_443_shared_with_a_website(held, run_example):
    cluster = held(Upstream((1, 1001)))
    (run_example.folder / "index.html").write_text("welcome")
    text = SHARED.replace("stream {", "stream { log_format who $remote_addr;")
    text = text.replace("kafka_pass ", "access_log who.log who; kafka_pass ")
    gateway = run_example(text, [cluster.nodes[1].address])
    context = ssl.create_default_context(cafile=gateway.certificate)

    with gateway.dial(tls=True, server_name=DOMAIN) as conn:
        nodes = conn.call("Metadata", 12, topics=[]).brokers
    assert [(each.node_id, each.port) for each in nodes] == [
        (n, gateway.tls_port) for n in (1, 1001)
    ]
    for each in nodes:
        with Connection(LOOPBACK, each.port, context, each.host, source="127.0.0.9") as conn:
            assert reached(cluster, conn).id == each.node_id

    visitor = http.client.HTTPConnection("localhost")
    plain = socket.create_connection((LOOPBACK, gateway.tls_port), 10)
    with context.wrap_socket(plain, server_hostname="localhost") as visitor.sock:
        visitor.request("GET", "/")
        assert visitor.getresponse().read() == b"welcome"

    gateway.stop()
    assert (gateway.prefix / "who.log").read_text().split().count("127.0.0.9") == 2


def test_logins_that_end_at_the_proxy(held, run_example):
    broker = held(SecuredNginx())
    own = broker.new_user(SCRAM_512, "gateway")
    broker.grant(access.allow(own, "all", "topic", "*"))
    with broker.connect() as conn:
        orders, payroll = (api.create_topic(conn, name=each) for each in ("orders", "payroll"))
    (run_example.folder / "gateway.pass").write_text(f"{own.password}\n")
    (run_example.folder / "kafka.users").write_text(sasl.users_file(BOB))
    (run_example.folder / "kafka.acl").write_text("allow User:bob write topic=orders\n")
    gateway = run_example(ENDING, [broker.address(tls=True)], broker.certificate)

    with through_bootstrap(gateway, BOB.using(SCRAM_512)) as conn:
        batch = records.batch([b"hello"])
        assert api.append(conn, orders, batch) == 0
        assert api.produce(conn, payroll, batch).error_code == Error.TOPIC_AUTHORIZATION_FAILED
        assert [each.name for each in conn.call("Metadata", 12, topics=None).topics] == ["orders"]
