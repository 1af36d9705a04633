"""Each file of docs/examples/, started by nginx and used by a real client."""

import contextlib
import http.client
import json
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import warnings

import pytest

from rig import access, api, clients, records, sasl
from rig.authority import Authority
from rig.errors import Error
from rig.examples import DOMAIN, EXAMPLES, Example
from rig.host import LOOPBACK, REPO, TOOL, free_port, release_port, wait_for
from rig.observe import answers, stored, write_topic
from rig.sasl import SCRAM_512, User
from rig.secured import ALICE, BOB, SecuredNginx
from rig.upstream import Upstream
from rig.wire import Connection
from scripted import reached

pytest_plugins = ["scripted"]

SECURITY = (REPO / "docs/security.md").read_text()
PROXY = (REPO / "docs/proxy.md").read_text()
TESTED = set()


def runs(name):
    """Gives a test that file as its `example`."""
    TESTED.add(name)
    return pytest.mark.parametrize("example", [name], indirect=True)


@pytest.fixture
def make_example(held):
    def make(name):
        made = Example(name)
        held(contextlib.closing(made))
        return made

    return make


@pytest.fixture
def example(request, make_example):
    made = make_example(request.param)
    yield made
    assert made.config, f"the test did not start {request.param}"


def test_every_example_has_a_test():
    assert {each.name for each in EXAMPLES.iterdir()} == TESTED


@runs("status.conf")
def test_the_status_example_is_ready(example):
    example.launch()
    example.wait_until_ready()
    client = http.client.HTTPConnection(LOOPBACK, example.ports[8080], timeout=10)

    with contextlib.closing(client):
        client.request("GET", "/kafka/ready")
        assert client.getresponse().read() == b"ready\n"


@runs("local.conf")
def test_a_local_broker(example):
    write, read = re.findall(r"(?m)^# .*(kcat .*)$", example.moved(example.text))
    example.launch()
    example.wait_until_ready()

    clients.run(shlex.split(write), "hello\n")
    assert clients.run(shlex.split(read)) == "hello\n"


@runs("cluster-node.conf")
def test_three_nodes_make_a_cluster(example, make_example):
    nodes = [example, make_example("cluster-node.conf"), make_example("cluster-node.conf")]
    authority = Authority(example.prefix)
    for node_id, node in enumerate(nodes, 1):
        node.host, node.port, node.ports = f"127.0.6.{node_id}", example.port, example.ports
        node.text = node.text.replace("node_id 1;", f"node_id {node_id};")
        identity = authority.issue("/CN=node", "-addext", f"subjectAltName=IP:{node.host}")
        node.install(identity, "node.pem", "node.key")
        shutil.copy(authority.certificate, node.prefix / "ca.pem")
        node.launch({r"k(\d|\$kafka_node_id)\.internal": r"127.0.6.\1"})

    def racks(node):
        with contextlib.suppress(OSError), node.connect() as conn:
            return sorted(each.rack for each in conn.call("Metadata", 12, topics=[]).brokers)

    wait_for(lambda: all(racks(each) == ["a", "b", "c"] for each in nodes), "three nodes")

    clients.kcat(nodes[1], "-t", "demo", "-P", "-X", "acks=all", text="hello\n")
    assert clients.kcat(nodes[2], "-t", "demo", "-C", "-c", 1) == "hello\n"
    (topic,) = json.loads(clients.kcat(example, "-t", "demo", "-L", "-J"))["topics"]
    assert sorted(each["id"] for each in topic["partitions"][0]["replicas"]) == [1, 2, 3]


def block(language):
    (text,) = re.findall(rf"```{language}\n(.*?)```", SECURITY, re.DOTALL)
    return text


def commands(program):
    return re.findall(rf"(?m)^    (?:echo hello \| )?({program} .*)$", SECURITY)


def user(name):
    return User(name, f"{name}-secret", SCRAM_512)


class Site:
    """The hardened example, with the files that the security page makes for it."""

    def __init__(self, nginx):
        self.nginx = nginx
        (nginx.prefix / "kafka.acl").write_text(block("text"))
        for command in commands("ngx-kafka"):
            *_, name = arguments = shlex.split(nginx.moved(command))[1:]
            typed = f"{user(name).password}\n".encode()
            subprocess.run([TOOL, *arguments], input=typed, check=True)
            self.write_client_file(user(name))

    def write_client_file(self, who):
        text = self.nginx.moved(block("properties")).replace(DOMAIN, self.nginx.host)
        assert "example" not in text
        text = text.replace("=orders", f"={who.name}").replace("PASSWORD", who.password)
        trust = f"ssl.ca.location={self.nginx.certificate}\n"
        (self.nginx.prefix / f"{who.name}.conf").write_text(text + trust)

    def connect(self, who):
        context = ssl.create_default_context(cafile=self.nginx.certificate)
        conn = Connection(self.nginx.host, self.nginx.tls_port, context)
        try:
            sasl.login(conn, who)
        except BaseException:
            conn.close()
            raise
        return conn

    def accepts(self, who):
        try:
            self.connect(who).close()
        except (sasl.LoginError, OSError):
            return False
        return True

    def run(self, command):
        return subprocess.run(
            shlex.split(command),
            cwd=self.nginx.prefix,
            input="hello\n",
            capture_output=True,
            text=True,
            timeout=60,
        )

    def audited(self, event):
        lines = (self.nginx.prefix / "kafka-audit.log").read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if each["event"] == event]


@pytest.fixture
def site(example):
    made = Site(example)
    example.launch()
    wait_for(lambda: made.accepts(user("admin")), "the example to serve")
    return made


@runs("internet.conf")
def test_kcat_writes_and_reads_through_the_hardened_example(site):
    write, read = commands("kcat")
    with site.connect(user("admin")) as conn:
        api.create_topic(conn, name="orders.new")

    written = site.run(write)
    assert written.returncode == 0, written.stderr
    consumed = site.run(read)
    assert (consumed.returncode, consumed.stdout) == (0, "hello\n"), consumed.stderr

    assert "authorization failed" in site.run(write.replace("orders.conf", "billing.conf")).stderr
    log = site.nginx.prefix / "kafka.log"
    line = r'"User:orders" "rdkafka" \d+ client\n'
    wait_for(lambda: re.search(line, log.read_text()), "the writer's line in the access log")


@runs("internet.conf")
def test_the_hardened_example_refuses_a_wrong_password(site):
    site.write_client_file(User("orders", "wrong", SCRAM_512))

    result = site.run("kcat -F orders.conf -L -m 2")

    assert result.returncode != 0 and "Authentication failed" in result.stderr
    assert {each["user"] for each in site.audited("login_failed")} == {"orders"}


@runs("internet.conf")
def test_the_audit_log_has_the_lines_that_the_page_shows(site):
    site.run("kcat -F orders.conf -L -t payroll")

    for shown in map(json.loads, block("json").splitlines()):
        written = site.audited(shown["event"])[-1]
        shown |= {"time": written["time"], "address": site.nginx.host}
        assert list(written.items()) == list(shown.items())


@runs("internet.conf")
def test_a_deleted_stored_user_keeps_its_connection_until_a_reload(site):
    carol = user("carol")
    with site.connect(user("admin")) as admin:
        access.alter_credentials(admin, upsertions=[access.upsertion(carol)])
        wait_for(lambda: site.accepts(carol), "carol to be let in")

        with site.connect(carol) as conn:
            access.alter_credentials(admin, deletions=[{"name": carol.name, "mechanism": 2}])
            assert not site.accepts(carol)
            assert answers(conn)
            site.nginx.reload()
            assert conn.is_closed()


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


@pytest.fixture
def write_by_name(monkeypatch):
    """Has kafka-python write a record to partition 0, and gives its offset.

    It runs in this process, where the example's names can resolve without root.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import kafka

    resolve = socket.getaddrinfo

    def to_loopback(host, *arguments, **options):
        assert host in (LOOPBACK, f"bootstrap.{DOMAIN}", f"b1.{DOMAIN}")
        return resolve(LOOPBACK, *arguments, **options)

    def write(gateway, topic, value, who=None):
        settings = {"security_protocol": "SASL_SSL" if who else "SSL"}
        if who:
            settings |= {"sasl_mechanism": SCRAM_512, "sasl_plain_username": who.name}
            settings |= {"sasl_plain_password": who.password}
        producer = kafka.KafkaProducer(
            bootstrap_servers=f"bootstrap.{DOMAIN}:{gateway.tls_port}",
            ssl_cafile=str(gateway.certificate),
            **settings,
        )
        with contextlib.closing(producer):
            return producer.send(topic.name, value, partition=0).get(timeout=30).offset

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    return write


@runs("proxy-sni.conf")
def test_one_port_with_sni(held, example, dead_address, write_by_name):
    broker = held(SecuredNginx(acls="allow User:alice all topic=*\n"))
    shutil.copy(broker.certificate, example.prefix / "corp-ca.pem")
    example.launch_before(dead_address, broker.address(tls=True))

    with through_bootstrap(example, ALICE.using(SCRAM_512)) as conn:
        topic = api.create_topic(conn)
        api.append(conn, topic, records.batch([b"hello"]))
        assert records.values_of(api.read_log(conn, topic)) == [b"hello"]

    assert write_by_name(example, topic, b"again", ALICE) == 1


@runs("proxy-ports.conf")
def test_a_port_for_each_node(nginx, example):
    example.launch_before(nginx.address(), host="localhost")
    (command,) = re.findall(r"(?m)^    (kcat .*) -L$", PROXY)
    kcat = shlex.split(command.replace(f"{DOMAIN}:9092", f"localhost:{example.port}"))
    kcat += ["-X", f"ssl.ca.location={example.certificate}"]

    assert f"broker 1 at localhost:{example.advertised(1)[1]}" in clients.run([*kcat, "-L"])
    clients.run([*kcat, "-t", "demo", "-P"], "hello\n")
    assert clients.run([*kcat, "-t", "demo", "-C", "-c", 1]) == "hello\n"


@runs("proxy-website.conf")
def test_a_client_writes_through_the_websites_port(nginx, example, write_by_name):
    topic = write_topic(nginx)
    example.launch_before(nginx.address())

    write_by_name(example, topic, b"hello")

    assert stored(nginx, topic) == [b"hello"]


@runs("proxy-website.conf")
def test_port_443_shared_with_a_website(held, example):
    cluster = held(Upstream((1, 1001)))
    (example.prefix / "html").mkdir()
    (example.prefix / "html/index.html").write_text("welcome")
    text = example.text.replace("stream {", "stream { log_format who $remote_addr;")
    example.text = text.replace("kafka_pass ", "access_log who.log who; kafka_pass ")
    example.launch_before(cluster.nodes[1].address)
    context = ssl.create_default_context(cafile=example.certificate)

    with example.dial(tls=True, server_name=DOMAIN) as conn:
        nodes = conn.call("Metadata", 12, topics=[]).brokers
    assert [(each.node_id, each.port) for each in nodes] == [
        (n, example.tls_port) for n in (1, 1001)
    ]
    for each in nodes:
        with Connection(LOOPBACK, each.port, context, each.host, source="127.0.0.9") as conn:
            assert reached(cluster, conn).id == each.node_id

    visitor = http.client.HTTPConnection("localhost")
    plain = socket.create_connection((LOOPBACK, example.tls_port), 10)
    with context.wrap_socket(plain, server_hostname="localhost") as visitor.sock:
        visitor.request("GET", "/")
        assert visitor.getresponse().read() == b"welcome"

    example.stop()
    assert (example.prefix / "who.log").read_text().split().count("127.0.0.9") == 2


@runs("proxy-logins.conf")
def test_logins_that_end_at_the_proxy(held, example, write_by_name):
    broker = held(SecuredNginx())
    own = broker.new_user(SCRAM_512, "gateway")
    broker.grant(access.allow(own, "all", "topic", "*"))
    with broker.connect() as conn:
        orders, payroll = (api.create_topic(conn, name=each) for each in ("orders", "payroll"))
    (example.prefix / "gateway.pass").write_text(f"{own.password}\n")
    (example.prefix / "kafka.users").write_text(sasl.users_file(BOB))
    (example.prefix / "kafka.acl").write_text("allow User:bob write topic=orders\n")
    shutil.copy(broker.certificate, example.prefix / "corp-ca.pem")
    example.launch_before(broker.address(tls=True))

    with through_bootstrap(example, BOB.using(SCRAM_512)) as conn:
        batch = records.batch([b"hello"])
        assert api.append(conn, orders, batch) == 0
        assert api.produce(conn, payroll, batch).error_code == Error.TOPIC_AUTHORIZATION_FAILED
        assert [each.name for each in conn.call("Metadata", 12, topics=None).topics] == ["orders"]

    assert write_by_name(example, orders, b"again", BOB) == 1
