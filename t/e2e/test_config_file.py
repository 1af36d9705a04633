"""The config_file directive. The format itself is tested in t/unit/test_config_file.c."""

import re

import pytest

from rig.host import LOOPBACK

# The keys of the files that Kafka 3 and 4 ship, with ZooKeeper and with KRaft.
COMMON = """\
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/var/lib/kafka
num.partitions=4
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.retention.check.interval.ms=300000
"""
WITH_ZOOKEEPER = f"broker.id=0\n{COMMON}zookeeper.connect=localhost:2181\n"
WITH_KRAFT = f"""\
process.roles=broker,controller
node.id=7
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
{COMMON}"""


@pytest.fixture
def with_file(make_nginx):
    def make(text, broker="config_file server.properties;", **options):
        nginx = make_nginx(broker=broker, **options)
        (nginx.prefix / "server.properties").write_bytes(text.encode())
        return nginx

    return make


def settings(nginx, node_id):
    with nginx.connect() as conn:
        wanted = {"resource_type": 4, "resource_name": str(node_id), "configuration_keys": None}
        (result,) = conn.call("DescribeConfigs", 4, resources=[wanted]).results
    return {each.name: each.value for each in result.configs if each.config_source == 4}


@pytest.mark.parametrize(("text", "node_id"), [(WITH_ZOOKEEPER, 0), (WITH_KRAFT, 7)], ids="34")
def test_usual_file_loads_with_one_warning(with_file, text, node_id):
    nginx = with_file("\ufeff" + text.replace("\n", "  \r\n"))

    (warning,) = re.findall(r"\[warn\].*", nginx.test_config().stderr)
    assert "log.dirs, num.io.threads" in warning
    assert "num.partitions" not in warning
    nginx.start()
    expected = {"num.partitions": "4", "node.id": str(node_id), "log.dirs": str(nginx.data)}
    assert expected.items() <= settings(nginx, node_id).items()


def test_directives_win_wherever_they_stand(with_file):
    text = "node.id=7\nnum.partitions=4\nlog.retention.ms=5\nlog.roll.hours=2\n"
    block = "config num.partitions 2; config_file server.properties;"
    nginx = with_file(text, f"{block} config log.retention.hours 3; node_id 5;")
    nginx.start()

    found = settings(nginx, 5)
    expected = {"num.partitions": "2", "log.retention.hours": "3", "log.roll.hours": "2"}
    assert expected.items() <= found.items()
    assert "log.retention.ms" not in found


def test_path_starts_at_the_configurations_folder(with_file):
    nginx = with_file("num.partitions=0")
    nginx.config_file = nginx.prefix / "conf/nginx.conf"
    nginx.config_file.parent.mkdir()
    assert f'"{nginx.prefix}/conf/server.properties" failed' in nginx.test_config().stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#\nnum.partitions=many", r"num.partitions.*many.*server.properties:2$"),
        ("a=\\\n b\nlog.dirs=C:\\users", r"hexadecimal.*server.properties:3$"),
        ("listeners=SSL://:9093", r"server.properties:1 asks for TLS.*nginx.conf:\d+$"),
        ("\nlisteners=SASL_PLAINTEXT://:9093", r"server.properties:2 asks for SASL"),
        ("authorizer.class.name=a.B", r"server.properties:1 asks for an authorizer"),
        ("#\n\ufeffauthorizer.class.name=a.B", r"server.properties:2 asks for an authorizer"),
        ("#\n\u00a0authorizer.class.name=a.B", r"no-break space.*server.properties:2$"),
        ("listeners\u00a0=SSL://:9093", r"no-break space.*server.properties:1$"),
        ("#\nssl.keystore.key=BEGIN \\ \r\n s3cret", r"blanks follow.*server.properties:2$"),
        ('\nnode.id="7"', r"node.id.*whole number.*server.properties:2$"),
        ("compression.type=ZSTD", r"ZSTD.*or zstd in.*server.properties:1$"),
        ("compression.type=", r"compression.type.*or zstd in.*server.properties:1$"),
        ("#" * (1 << 20) + "#", r"1m at most.*nginx.conf:\d+$"),
    ],
    ids=[
        "value",
        "escape",
        "tls",
        "sasl",
        "authorizer",
        "joined",
        "indent",
        "key",
        "continuation",
        "quotes",
        "case",
        "empty",
        "size",
    ],
)
def test_mistake_is_reported_with_its_file_and_line(with_file, text, words):
    result = with_file(text).test_config()
    assert result.returncode == 1
    assert re.search(words, re.findall(r"\[emerg\] (.*)", result.stderr)[0])
    assert "s3cret" not in result.stderr


@pytest.mark.parametrize(
    ("auth", "verify", "status"),
    [("none", "off", 0), ("required", "optional", 1), ("required", "on", 0)],
)
def test_tls_listener_must_verify_clients_if_the_file_does(with_file, auth, verify, status):
    def config(nginx):
        return f"""{nginx.preamble()} stream {{
            kafka_broker main {{ path data; config_file server.properties; }}
            server {{
                listen {LOOPBACK}:{nginx.tls_port} ssl; kafka main; ssl_verify_client {verify};
                ssl_certificate {nginx.certificate}; ssl_certificate_key {nginx.key};
                ssl_client_certificate {nginx.certificate};
            }} }}"""

    result = with_file(f"listeners=SSL://:1\nssl.client.auth={auth}", config=config).test_config()
    assert result.returncode == status, result.stderr


def test_file_with_logins_and_an_authorizer_suits_listeners_that_have_them(with_file):
    text = """\
listeners=SASL_PLAINTEXT://:9092
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=a.B required \\
    user_admin="admin-secret";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin
connections.max.reauth.ms=60000
"""
    plugins = "kafka_plugin users password; kafka_plugin rules acl;"
    directives = "kafka_sasl PLAIN users; kafka_authorize rules;"
    result = with_file(text, stream=plugins, server=directives).test_config()

    assert result.returncode == 0, result.stderr
    assert "jaas.config, listeners, sasl.enabled.mechanisms, super.users" in result.stderr
    assert "reauth" not in result.stderr
    assert "admin-secret" not in result.stderr


@pytest.mark.parametrize(
    ("key", "directive"),
    [
        ("sasl.jaas.config", "kafka_sasl"),
        ("authorizer.class.name", "kafka_authorize"),
        ("super.users", "super_users="),
        ("allow.everyone.if.no.acl.found", "allow_everyone_if_no_acl_found=on"),
        ("principal.builder.class", "kafka_ssl_principal"),
    ],
)
def test_security_setting_as_a_directive_names_its_replacement(make_nginx, key, directive):
    result = make_nginx({key: "a-secret"}).test_config()
    assert result.returncode == 1
    assert directive in result.stderr
    assert "a-secret" not in result.stderr
