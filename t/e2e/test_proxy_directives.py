"""What `nginx -t` says about a proxy's directives, and how they are inherited."""

import re

import pytest

from rig.host import LOOPBACK
from rig.observe import answers
from rig.wire import Connection
from test_directives import BROKER, HERE, check_stream

pytest_plugins = ["scripted"]

# `nginx -t` dials nothing.
PASS = f"kafka_pass {LOOPBACK}:9;"
BY_PORT = "kafka_advertise kafka.test:9100+$kafka_node_id;"
LOGIN = "kafka_proxy_sasl PLAIN user=gateway password_file=gateway.pass;"
RULES = "kafka_plugin rules acl file=kafka.acl;\n"


def server(text, listen=""):
    return f"server {{ listen {LOOPBACK}:PORT {listen}; {text} }} {HERE}"


def in_proxy(text):
    return server(f"{PASS} {BY_PORT} {text}")


def with_tls(text):
    return in_proxy(f"kafka_proxy_ssl on; {text}")


def login(text):
    return in_proxy(f"kafka_proxy_sasl {text};")


MISTAKES = {
    "no kafka_advertise": (server(PASS), "kafka_advertise"),
    "names without TLS": (server(f"{PASS} kafka_advertise b$kafka_node_id.test:1;"), "ssl|TLS"),
    "no port": (server(f"kafka_pass {LOOPBACK}; {BY_PORT}"), "port"),
    "unknown upstream": (server(f"kafka_pass corp; {BY_PORT}"), "corp"),
    "variable": (server(f"kafka_pass $ssl_server_name:9092; {BY_PORT}"), "variable"),
    "kafka_pass twice": (in_proxy(PASS), "duplicate"),
    "kafka_pass in stream": (f"{PASS} {HERE}", "not allowed here"),
    "kafka after": (BROKER + in_proxy("kafka main;"), "kafka_pass"),
    "kafka before": (BROKER + server(f"kafka main; {PASS} {BY_PORT}"), "kafka_pass"),
    "udp": (server(f"{PASS} {BY_PORT}", "udp"), "(?i)udp"),
    "ssl not a flag": (in_proxy("kafka_proxy_ssl yes;"), "kafka_proxy_ssl"),
    "no such authority": (with_tls("kafka_proxy_ssl_trusted_certificate none.pem;"), "none.pem"),
    "no key": (with_tls("kafka_proxy_ssl_certificate certificate.pem;"), "certificate_key"),
    "only a key": (with_tls("kafka_proxy_ssl_certificate_key key.pem;"), "ssl_certificate"),
    "timeout not a time": (in_proxy("kafka_proxy_timeout soon;"), "kafka_proxy_timeout"),
    "timeout 0": (in_proxy("kafka_proxy_timeout 0;"), "kafka_proxy_timeout"),
    "connect timeout 0": (in_proxy("kafka_proxy_connect_timeout 0;"), "connect_timeout"),
    "mechanism": (login("GSSAPI user=a password_file=gateway.pass"), "PLAIN.*SCRAM"),
    "no user": (login("PLAIN password_file=gateway.pass"), "user="),
    "empty user": (login("PLAIN user= password_file=gateway.pass"), "user="),
    "no password file": (login("PLAIN user=a"), "password_file="),
    "password in line": (login("PLAIN user=a password=hunter2"), "password_file="),
    "missing password file": (login("PLAIN user=a password_file=none.pass"), "none.pass"),
    "empty password file": (login("PLAIN user=a password_file=empty.pass"), "empty.pass"),
    "two passwords": (login("PLAIN user=a password_file=two.pass"), "one line"),
    "password in UTF-16": (login("PLAIN user=a password_file=wide.pass"), "UTF-8"),
    "login twice": (in_proxy(LOGIN + LOGIN), "duplicate"),
}

WARNINGS = {
    "one fixed address": (server(f"{PASS} kafka_advertise kafka.test:9092;"), "kafka_node_id"),
    "TLS settings without TLS": (
        in_proxy("kafka_proxy_ssl_trusted_certificate certificate.pem;"),
        "kafka_proxy_ssl",
    ),
    "PLAIN without TLS": (in_proxy(LOGIN), "PLAIN.*(TLS|kafka_proxy_ssl)"),
    "a blank after the password": (with_tls(LOGIN.replace("gateway.pass", "blank.pass")), "space"),
    "a proxy's directive in a broker": (
        BROKER + server("kafka main; kafka_proxy_timeout 5s;"),
        "kafka_pass",
    ),
    "the proxy's login for anybody": (
        with_tls(LOGIN).replace(f"{LOOPBACK}:PORT", "PORT"),
        "authentication",
    ),
}

SOUND = {
    "a port for each node": in_proxy(""),
    "an upstream that comes later": server(f"kafka_pass corp; {BY_PORT}")
    + f"upstream corp {{ server {LOOPBACK}:9; }}",
    "all of TLS": with_tls(
        f"""kafka_proxy_ssl_verify on; kafka_proxy_ssl_trusted_certificate certificate.pem;
        kafka_proxy_ssl_certificate certificate.pem; kafka_proxy_ssl_certificate_key key.pem;
        kafka_proxy_ssl_name kafka.corp.test; {LOGIN}"""
    ),
    "rights on logins that pass through": RULES + in_proxy("kafka_authorize rules;"),
}


@pytest.fixture
def unstarted(make_nginx):
    made = make_nginx()
    (made.prefix / "gateway.pass").write_text("hunter2\n")
    (made.prefix / "empty.pass").write_text("\n")
    (made.prefix / "two.pass").write_text("hunter2\nhunter3\n")
    (made.prefix / "wide.pass").write_text("hunter2\n", encoding="utf-16")
    (made.prefix / "blank.pass").write_text("hunter2 \n")
    (made.prefix / "kafka.acl").write_text("allow User:a read topic=t\n")
    return made


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_with_its_file_and_line(unstarted, name):
    text, words = MISTAKES[name]

    result, place = check_stream(unstarted, text)

    assert result.returncode == 1, result.stderr
    messages = "\n".join(re.findall(r"\[emerg\] (.*)", result.stderr))
    assert re.search(words, messages.replace(place, ""))
    assert re.search(rf"{place}\b", messages)
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("name", WARNINGS)
def test_a_doubtful_configuration_gets_a_warning(unstarted, name):
    text, words = WARNINGS[name]

    result, place = check_stream(unstarted, text)

    assert result.returncode == 0, result.stderr
    assert re.search(rf"\[warn\].*{words}.*{place}\b", result.stderr)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_configuration_gets_no_warning(unstarted, name):
    result, _ = check_stream(unstarted, SOUND[name])

    assert result.returncode == 0 and "[warn]" not in result.stderr, result.stderr


def test_a_server_inherits_the_login_unless_it_turns_it_off(upstream, front, tmp_path):
    (tmp_path / "gateway.pass").write_text("secret\n")
    gateway = front(upstream, stream=LOGIN.replace("=gateway.pass", f"={tmp_path}/gateway.pass"))

    for own, logins in ("", 1), ("kafka_proxy_sasl off;", 0):
        gateway.server = own
        gateway.reload()
        with gateway.dial() as conn:
            assert answers(conn)
        seen = [each.api for each in upstream.links[-1].requests]
        assert seen.count("SaslAuthenticate") == logins


def test_the_access_log_has_the_variables_of_a_broker_and_of_an_upstream(upstream, front):
    names = "$kafka_client_id $kafka_requests $upstream_bytes_received $upstream_bytes_sent"
    log = f"log_format all '{names} $upstream_connect_time'; access_log all.log all;"
    upstream.on["Fetch"] = {"responses": [{"partitions": [{"records": bytes(300_000)}]}]}
    gateway = front(upstream, stream=log)

    with gateway.dial() as conn:
        conn.call("Fetch", 12, rack_id="r" * 5000)
    gateway.stop()

    client_id, requests, received, sent, seconds = (gateway.prefix / "all.log").read_text().split()
    assert (client_id, requests) == ("rig", "1")
    assert int(received) == upstream.links[0].sent
    assert 5000 < int(sent) < 5300 and 0 <= float(seconds) < 5


def test_a_proxy_may_arrive_by_reload_and_front_a_broker_of_the_same_nginx(nginx):
    port = nginx.claim_port()
    nginx.stream = f"""server {{
        listen {LOOPBACK}:{port};
        kafka_pass {nginx.address()};
        kafka_advertise {LOOPBACK}:{port - nginx.node_id}+$kafka_node_id;
    }}"""

    nginx.reload()

    with Connection(LOOPBACK, port) as conn:
        (shown,) = conn.call("Metadata", 12, topics=[]).brokers
    assert shown.port == port
