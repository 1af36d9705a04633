"""The manual's cluster page as it is written, and what `nginx -t` says about changes to it."""

import re
import shlex
import subprocess

import pytest

from rig import api, records
from rig.examples import EXAMPLES
from rig.host import LOOPBACK, REPO
from rig.nodes import Nodes

PAGE = (REPO / "docs/cluster.md").read_text()

PEER_2 = "peer 2 k2.internal:9094 rack=b;"
PEER_SERVER = "kafka_peer main;"
ADVERTISE = "kafka_advertise k$kafka_node_id.internal:9092;"
VERIFY = "ssl_verify_client on;"
CERTIFICATE = "peer_ssl_certificate /etc/ssl/kafka/node.pem;"
KEY = "peer_ssl_certificate_key /etc/ssl/kafka/node.key;"
TRUSTED = "peer_ssl_trusted_certificate /etc/ssl/kafka/ca.pem;"
NO_FILES = {CERTIFICATE: "", KEY: "", TRUSTED: ""}
INSECURE = NO_FILES | {TRUSTED: "peer_insecure on;"}
PLAIN_PORT = {"9094 ssl;": "9094;"}


def example():
    """The `stream` block of the manual's, with single spaces."""
    (text,) = re.findall(r"(?ms)^stream \{.*?^\}", (EXAMPLES / "cluster-node.conf").read_text())
    return re.sub(r"(?<=\S) +", " ", text)


def peer(text):
    return {PEER_2: f"peer {text};"}


def in_peer_server(text):
    return {PEER_SERVER: f"{PEER_SERVER} {text}"}


# Changes to the example, what the message must say, and what is on the line that it blames.
MISTAKES = {
    "no address": (peer("2"), "number of arguments", "peer 2"),
    "id not a number": (peer("two k2:1"), "id must be a number", "peer two"),
    "id negative": (peer("-2 k2:1"), "id must be a number", "peer -2"),
    "id too large": (peer("2147483648 k2:1"), "id must be a number", "peer 2"),
    "id twice": (peer("1 k2:1"), "another has that id", "k2"),
    "address twice": (peer("2 K1.internal:9094"), "another has that address", "peer 2"),
    "no port": (peer("2 k2"), "HOST:PORT", "peer 2"),
    "port 0": (peer("2 k2:0"), "port", "peer 2"),
    "port too large": (peer("2 k2:65536"), "port", "peer 2"),
    "no host": (peer("2 :9094"), "host", "peer 2"),
    "variable": (peer("2 k$kafka_node_id:9094"), "no variable", "peer 2"),
    "unknown option": (peer("2 k2:1 zone=b"), "only rack=NAME", "peer 2"),
    "empty rack": (peer("2 k2:1 rack="), "only rack=NAME", "peer 2"),
    "quotes inside": (peer("2 k2:1 rack='b'"), "quotes", "peer 2"),
    "long rack": (peer(f"2 k2:1 rack={'b' * 256}"), "255 bytes", "peer 2"),
    "65 nodes": (
        {PEER_2: " ".join(f"peer {each} k{each}:1;" for each in range(4, 68))},
        "64 nodes at most",
        "peer 67",
    ),
    "peer outside": ({"stream {": "stream { peer 4 k4:1;"}, "peer", "peer 4"),
    "not listed": ({"node_id 1;": "node_id 4;"}, "its own node_id", "kafka_broker"),
    "no TLS": (NO_FILES, "needs mutual TLS", "kafka_broker"),
    "no certificate": ({CERTIFICATE: ""}, "needs mutual TLS", "kafka_broker"),
    "no key": ({KEY: ""}, "needs mutual TLS", "kafka_broker"),
    "no authority": ({TRUSTED: ""}, "needs mutual TLS", "kafka_broker"),
    "insecure with some files": ({TRUSTED: "peer_insecure on;"}, "none of them", "kafka_broker"),
    "missing file": ({KEY: KEY.replace("node", "lost")}, "files of its", "kafka_broker"),
    "wrong key": ({KEY: KEY.replace("node", "other")}, "files of its", "kafka_broker"),
    "no peer port": ({PEER_SERVER: "return x;"}, "no port for them", "kafka_broker"),
    "unknown broker": ({PEER_SERVER: "kafka_peer mine;"}, 'unknown broker "mine"', "kafka_peer"),
    "port without TLS": (PLAIN_PORT, "9094 needs mutual TLS", "kafka_peer"),
    "one port without TLS": (in_peer_server("listen 9095;"), "9095 needs mutual", "kafka_peer"),
    "port does not verify": ({VERIFY: ""}, "ssl_verify_client on", "kafka_peer"),
    "certificate optional": ({VERIFY: "ssl_verify_client optional;"}, "mutual TLS", "kafka_peer"),
    "udp": (INSECURE | {"9094 ssl;": "9094 udp;"}, "UDP", "kafka_peer"),
    "with clients": (in_peer_server("kafka main;"), "duplicate|own", "kafka_peer"),
    "with return": (in_peer_server("return x;"), "server of its own", "kafka_peer"),
    "no advertise": ({ADVERTISE: ""}, "node 1 gets no address", "kafka main"),
    "advertise alike": ({ADVERTISE: "kafka_advertise k:1;"}, "node 2 .* of another", "kafka main"),
    "advertise only own": (
        {ADVERTISE: "kafka_advertise k:1 node=1;"},
        "node 2 gets no address",
        "kafka main",
    ),
} | {
    text.split()[0]: (in_peer_server(text), f'"{text.split()[0]}" is for clients', "kafka_peer")
    for text in (
        "kafka_sasl PLAIN users;",
        "kafka_authorize rules;",
        "kafka_ssl_principal names;",
        "kafka_ssl_principal_rules DEFAULT;",
        "kafka_auth_lifetime 1h;",
        "kafka_auth_delay 1s;",
        "kafka_audit_log audit.log;",
        "kafka_quota user=* fetch=1m;",
        "kafka_advertise k:1;",
        "kafka_max_request_size 1m;",
    )
}

NO_PEERS = {f"peer {n} k{n}.internal:9094 rack={rack};": "" for n, rack in enumerate("abc", 1)}

DOUBTS = {
    "another's certificate": ({"node_id 1;": "node_id 2;"}, "not valid for k2", "kafka_broker"),
    "files without peers": (NO_PEERS, 'do nothing without "peer" lines', "kafka_broker"),
    "port without peers": (NO_PEERS | NO_FILES, "lets nobody in", "kafka_peer"),
    "dials without TLS": (INSECURE, "dials its peers without TLS", "kafka_peer"),
    "dials with TLS": (PLAIN_PORT | {KEY: f"{KEY} peer_insecure on;"}, "lacks", "kafka_peer"),
    "insecure in public": (
        INSECURE | {"listen 9094 ssl;": "listen 0.0.0.0:9094;"},
        "whoever reaches",
        "kafka_peer",
    ),
}

SOUND = {
    "the example": {},
    "a last dot": {"k1.internal:9094": "k1.internal.:9094"},
    "IPv6": {"k2.internal:9094": "[::1]:9094"},
    "insecure on loopback": INSECURE | PLAIN_PORT,
    "limits of its own": in_peer_server(
        "kafka_max_connections 500; kafka_max_pending_logins 20;"
        "kafka_auth_timeout 3s; kafka_idle_timeout 1m;"
    ),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssl")
    for command in re.findall(r"(?m)^    (openssl .*)", PAGE.replace("\\\n", "")):
        subprocess.run(shlex.split(command), cwd=folder, check=True, capture_output=True)
    (folder / "ca.key").rename(folder / "other.key")
    return folder


@pytest.fixture
def check(make_nginx, files):
    def checked(changes, level):
        """The exit status, and each message of that level with the line that it blames."""
        nginx, text = make_nginx(), example()
        for old, new in changes.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)

        text = text.replace("/etc/ssl/kafka", str(files)).replace("/var/lib/nginx-kafka", "data")
        text = re.sub(r"listen (\d+[ ;])", rf"listen {LOOPBACK}:\1", text)
        nginx.config = nginx.preamble() + text
        result = nginx.test_config()
        lines = nginx.config.splitlines()
        found = re.findall(rf"\[{level}\] (.*) in {nginx.config_file}:(\d+)", result.stderr)
        return result.returncode, [(message, lines[int(line) - 1]) for message, line in found]

    return checked


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_configuration_passes_in_silence(check, name):
    assert check(SOUND[name], r"\w+") == (0, [])


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_with_its_line(check, name):
    changes, words, blamed = MISTAKES[name]

    status, ((message, line),) = check(changes, "emerg")

    assert status == 1
    assert re.search(words, message)
    assert blamed in line


@pytest.mark.parametrize("name", DOUBTS)
def test_what_cannot_be_meant_is_a_warning(check, name):
    changes, words, blamed = DOUBTS[name]

    status, warnings = check(changes, "warn")

    assert status == 0
    assert any(words in message and blamed in line for message, line in warnings), warnings


@pytest.mark.parametrize("purpose", ["sslserver", "sslclient"])
def test_the_pages_certificate_serves_both_ends(files, purpose):
    command = ["openssl", "verify", "-purpose", purpose, "-CAfile", "ca.pem", "node.pem"]

    assert subprocess.run(command, cwd=files, capture_output=True).stdout == b"node.pem: OK\n"


@pytest.mark.slow
def test_the_pages_commands_work(tools, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(re.findall(r"echo '(.*)' >plan.json", PAGE)[0])
    found = re.findall(r"kafka-([\w-]+)\.sh ([^`\n]*\$NODE[^`\n]*)", PAGE)
    quorum, lagging, elect, move, verify, unregister = found
    address = "--bootstrap-server $NODE"

    def run(tool, text):
        """The rig puts the address where that tool wants it."""
        assert text.endswith(address) if tool == "cluster" else text.startswith(address)
        words = text.replace(address, "").replace(plan.name, str(plan)).split()
        return tools.run(nodes[1], tool, *words)

    with Nodes((1, 2, 3, 4)) as nodes:
        with nodes[1].connect() as conn:
            conn.replicas = (1, 2, 3)
            topic = api.create_topic(conn, name="orders")
            api.append(conn, topic, records.batch([b"x"]))

        assert run(*quorum).count("Follower") == 3
        assert run(*lagging) == ""
        run(*elect)
        assert "Successfully started" in run(*move)
        nodes.wait_for_isr(topic, (2, 3, 4))
        assert "Clearing broker-level throttles" in run(*verify)

        nodes[4].stop()
        assert "orders" in run(*lagging)
        assert "Broker 4 is no longer registered" in run(*unregister)
