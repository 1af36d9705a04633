"""The acl plugin's file and options, in nginx."""

import re

import pytest

from rig import access, sasl
from rig.errors import Error
from rig.host import LOOPBACK, REPO
from rig.secured import ADMIN, ALICE, BOB
from rig.wire import Connection

RULES = """\
allow User:alice write topic=orders.*
deny  User:alice all   topic=orders.private
allow User:bob   read  topic=*
"""


def sees(conn, topic):
    """Whether the client may describe the topic, which does not exist."""
    reply = conn.call("Metadata", 9, topics=[{"name": topic}], allow_auto_topic_creation=False)
    return {Error.UNKNOWN_TOPIC_OR_PARTITION: True, Error.TOPIC_AUTHORIZATION_FAILED: False}[
        reply.topics[0].error_code
    ]


def visible(nginx, user, *topics):
    with nginx.connect(user=user) as conn:
        return [topic for topic in topics if sees(conn, topic)]


def untidy(text):
    lines = [f" {line.replace(' ', chr(9))} # it's so \t" for line in text.splitlines()]
    return "\ufeff" + "\r\n\r\n# a comment\r\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [RULES, untidy(RULES), RULES.replace("\n", " \r\n \n", 1) + "\n\n"],
    ids=["tidy", "untidy", "mixed"],
)
def test_rules_are_in_force(make_nginx, text):
    nginx = make_nginx(secured=True, acls=text)
    nginx.start()
    topics = ["orders.eu", "orders.private", "orders"]

    assert visible(nginx, ALICE, *topics) == ["orders.eu"]
    assert visible(nginx, BOB, *topics) == topics


def test_example_in_the_manual_shows_its_topics_to_both_users(make_nginx):
    page = (REPO / "docs/users-and-acls.md").read_text()
    rules = "".join(re.findall(r"^    (?:allow|deny) .*\n", page, re.MULTILINE))
    users = [sasl.User(name, "secret", sasl.PLAIN) for name in ("orders", "billing")]
    nginx = make_nginx(secured=True, acls=rules, users=sasl.users_file(ADMIN, *users))
    nginx.start()

    for user in users:
        assert visible(nginx, user, "orders.eu", "stock") == ["orders.eu"]


def test_a_deny_wins_whether_stored_or_in_the_file(make_nginx):
    nginx = make_nginx(secured=True, acls=RULES)
    nginx.start()
    nginx.grant(
        access.allow(ALICE, "read", "topic", "orders.private"),
        access.allow(ALICE, "read", "topic", "stock"),
        access.deny(ALICE, "describe", "topic", "orders.e", prefixed=True),
    )

    topics = ["orders.private", "orders.eu", "orders.us", "stock"]
    assert visible(nginx, ALICE, *topics) == ["orders.us", "stock"]


def test_a_wrong_line_stops_nginx(make_nginx):
    nginx = make_nginx(secured=True, acls=RULES + "deny bob all topic=orders.private\n")
    result = nginx.test_config()

    assert result.returncode == 1
    assert f"{nginx.acl_file}:4: the principal has no type; write User:NAME" in result.stderr


@pytest.mark.parametrize("kind", ["acl", "password"])
def test_a_missing_file_stops_nginx(make_nginx, kind):
    nginx = make_nginx(stream=f"kafka_plugin mine {kind} file=missing;")
    result = nginx.test_config()

    assert result.returncode == 1
    assert f'"{nginx.prefix}/missing": No such file' in result.stderr


def test_options_without_a_file(make_nginx):
    options = 'super_users=User:bob "super_users=User:x;User:admin"'
    nginx = make_nginx(
        secured=True,
        stream=f"kafka_plugin open acl {options} allow_everyone_if_no_acl_found=on;",
        server="kafka_authorize open;",
    )
    nginx.start()
    nginx.grant(access.allow("User:carol", "read", "topic", "taken"))

    assert visible(nginx, ALICE, "free", "taken") == ["free"]
    assert visible(nginx, BOB, "free", "taken") == ["free", "taken"]


def test_hosts_are_those_of_the_proxy_protocol(make_nginx):
    rules = f"""\
allow User:alice describe topic=near host={LOOPBACK}
allow User:alice describe topic=far  host=192.0.2.0/24
deny  User:alice describe topic=far  host=192.0.2.128/25
allow User:alice describe topic=far  host=2001:DB8:0::/48
"""
    nginx = make_nginx(secured=True, acls=rules)
    port = nginx.claim_port()
    nginx.stream = nginx.server_block(
        [f"{port} proxy_protocol"],
        f"kafka_sasl PLAIN users; kafka_advertise {LOOPBACK}:{port}; set_real_ip_from {LOOPBACK};",
    )
    nginx.start()
    nginx.grant(access.allow(ALICE, "describe", "topic", "stored", host="192.0.2.9/25"))

    def visible_from(address):
        family, local = ("TCP6", "::1") if ":" in address else ("TCP4", LOOPBACK)
        with Connection(nginx.host, port) as conn:
            conn.socket.sendall(f"PROXY {family} {address} {local} 40000 {port}\r\n".encode())
            sasl.login(conn, ALICE)
            return [topic for topic in ("near", "far", "stored") if sees(conn, topic)]

    assert visible_from(LOOPBACK) == ["near"]
    assert visible_from("192.0.2.1") == ["far", "stored"]
    assert visible_from("::ffff:192.0.2.1") == ["far", "stored"]
    assert visible_from("192.0.2.200") == []
    assert visible_from("2001:db8::7") == ["far"]
    assert visible_from("2001:db8:1::7") == []
