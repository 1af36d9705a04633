"""A secured listener among nginx's own defences, across reloads, and under `nginx -t`."""

import re
import ssl

import pytest

from rig import api, sasl
from rig.access import allow
from rig.errors import Error
from rig.host import LOOPBACK, make_certificate, wait_for
from rig.load import Ledger
from rig.observe import answers
from rig.sasl import SCRAM_512
from rig.secured import ADMIN, ALICE, BOB
from rig.wire import Connection

OTHER = "127.0.0.2"


def test_limit_conn_counts_strangers(start_secured):
    nginx = start_secured(
        stream="limit_conn_zone $remote_addr zone=peers:1m;", server="limit_conn peers 2;"
    )

    def dial():
        return Connection(nginx.host, nginx.port, source=OTHER)

    with dial() as first, dial() as second:
        for each in first, second:
            assert each.call("ApiVersions", 0).error_code == Error.NONE
        with dial() as third:
            assert third.is_closed()
        wait_for(lambda: nginx.accepts(ALICE), "another address to be let in")


def test_connections_that_nginx_refuses_leave_no_pending_login(start_secured):
    nginx = start_secured(workers=1, server=f"deny {OTHER}; kafka_max_pending_logins 2;")

    with nginx.dial() as slow:
        slow.call("ApiVersions", 0)
        for _ in range(5):
            with Connection(nginx.host, nginx.port, source=OTHER) as denied:
                assert denied.is_closed()
        sasl.login(slow, ALICE)
        assert answers(slow)


@pytest.fixture
def fronted(make_nginx):
    """nginx with a TLS listener that takes PROXY headers, and believes those from `LOOPBACK`."""
    nginx = make_nginx(secured=True, stream="kafka_audit_log audit.log; kafka_auth_timeout 2s;")
    port = nginx.claim_port()
    nginx.acls = "allow User:alice describe topic=by-file host=192.0.2.0/24\n"
    nginx.stream += nginx.server_block(
        [f"{port} ssl proxy_protocol"],
        f"""set_real_ip_from {LOOPBACK}; deny 203.0.113.0/24;
            kafka_advertise front.example.com:9093; kafka_sasl PLAIN users;""",
    )
    nginx.start()
    return nginx, port


def dial_as(nginx, port, claimed, source=LOOPBACK):
    family = "TCP6" if ":" in claimed else "TCP4"
    header = f"PROXY {family} {claimed} {claimed} 40000 9093\r\n".encode()
    context = ssl.create_default_context(cafile=nginx.certificate)
    return Connection(nginx.host, port, context, source=source, preface=header)


def test_acls_and_the_audit_log_see_the_address_in_a_trusted_proxy_header(fronted):
    nginx, port = fronted
    with nginx.connect() as conn:
        topics = [api.create_topic(conn, name=name) for name in ("by-file", "by-api", "local")]
    nginx.grant(
        allow(ALICE, "describe", "topic", "by-api", host="192.0.2.7"),
        allow(ALICE, "describe", "topic", "by-api", host="2001:db8:0:0:0:0:0:7"),
        allow(ALICE, "describe", "topic", "local", host=LOOPBACK),
    )

    def visible(claimed, source=LOOPBACK):
        with dial_as(nginx, port, claimed, source) as conn:
            sasl.login(conn, ALICE)
            return [t.name for t in topics if api.describe(conn, t).error_code == Error.NONE]

    assert visible("192.0.2.7") == ["by-file", "by-api"]
    assert visible("192.0.2.8") == ["by-file"]
    assert visible("2001:db8::7") == ["by-api"]
    assert visible("192.0.2.7", source=OTHER) == []
    with pytest.raises(OSError):
        visible("203.0.113.1")

    logins = [each for each in nginx.audited("login") if each["principal"] == ALICE.principal]
    assert [each["address"] for each in logins] == ["192.0.2.7", "192.0.2.8", "2001:db8::7", OTHER]


def test_the_deadline_covers_a_connection_that_stops_after_its_proxy_header(fronted):
    nginx, port = fronted
    header = b"PROXY TCP4 192.0.2.7 192.0.2.1 40000 9093\r\n"
    with Connection(nginx.host, port, timeout=10, preface=header) as conn:
        assert conn.is_closed()


def served_certificate(nginx):
    with nginx.dial(tls=True) as conn:
        return conn.socket.getpeercert(binary_form=True)


def test_a_reload_under_load_rotates_the_certificate_and_removes_a_user(start_secured):
    acls = "allow User:alice all topic=*\nallow User:bob all topic=*\n"
    nginx = start_secured(acls=acls)
    folder = nginx.prefix / "next"
    folder.mkdir()
    certificate, key = make_certificate(folder)

    # The producer reads what it trusts once, so it gets both certificates now.
    nginx.certificate.write_text(nginx.certificate.read_text() + certificate.read_text())
    ledger = Ledger(nginx, tls=True, user=ALICE.using(SCRAM_512))
    before = served_certificate(nginx)

    with ledger.writing(), nginx.connect(user=BOB) as idle, nginx.connect(user=BOB) as waiting:
        topic = api.create_topic(idle)
        wanted = [api.fetch_topic(topic, {0: 0})]
        waiting.send("Fetch", 12, topics=wanted, min_bytes=1, max_wait_ms=120_000)

        nginx.certificate, nginx.key = certificate, key
        nginx.users = "".join(re.findall(r"(?m)^(?!bob:).+\n", nginx.users))
        nginx.reload()

        assert not answers(idle)
        waiting.socket.settimeout(10)
        assert waiting.is_closed() or (waiting.receive() and waiting.is_closed())
        assert not any(nginx.accepts(BOB.using(each)) for each in sasl.PASSWORD_MECHANISMS)
        assert served_certificate(nginx) != before
        assert nginx.accepts(ADMIN)

    ledger.check()


HERE = "# here\n"
PLUGINS = "kafka_plugin users password;\nkafka_plugin rules acl;\n"


def in_stream(text):
    return f"{text} {HERE}server {{ listen {LOOPBACK}:PORT; kafka main; }}"


def in_server(text):
    return f"server {{\nlisten {LOOPBACK}:PORT;\nkafka main;\n{text} {HERE}}}"


# What follows `PLUGINS`, with the line to blame marked, and what the message must say.
MISTAKES = {
    "plugin without kind": (in_stream("kafka_plugin more;"), "number of arguments"),
    "plugin twice": (in_stream("kafka_plugin users acl;"), "duplicate|already"),
    "plugin of unknown kind": (in_stream("kafka_plugin more passwords;"), "passwords"),
    "plugin not found": (in_stream("kafka_plugin more missing.so;"), "missing.so"),
    "plugin option unknown": (in_stream("kafka_plugin more password colour=blue;"), "colour"),
    "plugin option without value": (in_stream("kafka_plugin more password file;"), "key=value"),
    "plugin option quoted": (in_stream('kafka_plugin more acl super_users="User:a";'), "quotes"),
    "plugin option half quoted": (in_stream("kafka_plugin more acl file='my acls';"), "quotes"),
    "quota name quoted": (in_server('kafka_quota user="alice" fetch=1m;'), "quotes"),
    "plugin file missing": (in_stream("kafka_plugin more password file=absent;"), "absent"),
    "plugin prefix without type": (
        in_stream("kafka_plugin more password principal_prefix=sso-;"),
        "principal_prefix",
    ),
    "plugin in server": (in_server("kafka_plugin more password;"), "not allowed here"),
    "sasl without plugin": (in_server("kafka_sasl PLAIN;"), "kafka_sasl"),
    "sasl unknown plugin": (in_server("kafka_sasl PLAIN missing;"), "missing"),
    "sasl not offered": (in_server("kafka_sasl GSSAPI users;"), "GSSAPI"),
    "sasl by an authorizer": (in_server("kafka_sasl PLAIN rules;"), "rules"),
    "sasl twice": (in_server("kafka_sasl PLAIN users;\nkafka_sasl PLAIN users;"), "duplicate"),
    "sasl, then off": (in_server("kafka_sasl PLAIN users;\nkafka_sasl off;"), "off|duplicate"),
    "sasl after off": (in_server("kafka_sasl off;\nkafka_sasl PLAIN users;"), "off|duplicate"),
    "authorize unknown plugin": (in_server("kafka_authorize missing;"), "missing"),
    "authorize by a login plugin": (in_server("kafka_authorize users;"), "users"),
    "authorize twice": (in_server("kafka_authorize rules;\nkafka_authorize off;"), "duplicate"),
    "principal unknown plugin": (in_server("kafka_ssl_principal missing;"), "missing"),
    "principal by a login plugin": (in_server("kafka_ssl_principal users;"), "users"),
    "principal rules": (in_server("kafka_ssl_principal_rules RULE:x;"), "RULE"),
    "timeout not a time": (in_server("kafka_auth_timeout soon;"), "kafka_auth_timeout"),
    "timeout 0": (in_server("kafka_auth_timeout 0;"), "kafka_auth_timeout"),
    "lifetime not a time": (in_server("kafka_auth_lifetime long;"), "kafka_auth_lifetime"),
    "delay not a time": (in_server("kafka_auth_delay -1;"), "kafka_auth_delay"),
    "pending not a number": (in_server("kafka_max_pending_logins many;"), "max_pending_logins"),
    "pending 0": (in_server("kafka_max_pending_logins 0;"), "greater than 1"),
    "buffered not a size": (in_stream("kafka_max_buffered big;"), "kafka_max_buffered"),
    "buffered 0": (in_stream("kafka_max_buffered 0;"), "kafka_max_buffered"),
    "buffered in server": (in_server("kafka_max_buffered 1g;"), "not allowed here"),
    "audit twice": (in_server("kafka_audit_log a.log;\nkafka_audit_log b.log;"), "duplicate"),
}


def check(nginx, text):
    """Runs `nginx -t`, which binds each port for a moment and accepts nothing."""
    text = text.replace("PORT", str(nginx.port))
    nginx.config = f"""{nginx.preamble()}stream {{
kafka_broker main {{ path data; }}
ssl_certificate {nginx.certificate};
ssl_certificate_key {nginx.key};
ssl_client_certificate {nginx.certificate};
{PLUGINS}{text}
}}
"""
    return nginx.test_config()


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_with_its_file_and_line(make_nginx, name):
    nginx = make_nginx()
    text, words = MISTAKES[name]

    result = check(nginx, text)

    assert result.returncode == 1, result.stderr
    line = nginx.config[: nginx.config.index(HERE)].count("\n") + 1
    message = re.findall(r"\[emerg\] (.*)", result.stderr)[0]
    assert re.search(words, message.replace(str(nginx.prefix), ""))
    assert re.search(rf"{nginx.config_file}:{line}\b", message)


def test_a_plugin_that_no_server_uses_is_a_warning(make_nginx):
    result = check(make_nginx(), in_server("kafka_sasl SCRAM-SHA-256 users;"))
    assert result.returncode == 0, result.stderr
    assert re.findall(r'\[warn\].*uses plugin "(\w+)"', result.stderr) == ["rules"]


def test_an_audit_log_that_cannot_be_opened_is_an_error(make_nginx):
    result = check(make_nginx(), in_server("kafka_audit_log absent/audit.log;"))
    assert result.returncode == 1
    assert re.search(r"\[emerg\].*absent/audit.log", result.stderr)


@pytest.mark.parametrize(
    ("option", "status"), [("", 1), ("principal_prefix=User:", 0), ("principal_prefix=User:b-", 0)]
)
def test_two_login_plugins_do_not_share_principals_by_default(make_nginx, option, status):
    logins = "kafka_sasl PLAIN users; kafka_sasl SCRAM-SHA-256 more; kafka_authorize rules;"

    result = check(make_nginx(), f"kafka_plugin more password {option};\n{in_server(logins)}")

    assert result.returncode == status, result.stderr
    assert bool(re.search(r"\[emerg\].*principal_prefix", result.stderr)) == bool(status)


OPEN = "authentica"
CLEAR = "PLAIN.*(TLS|ssl)"


@pytest.mark.parametrize(
    ("directives", "warnings"),
    [
        ("listen PORT;", [OPEN]),
        ("listen PORT ssl;", [OPEN]),
        ("listen PORT ssl; ssl_verify_client optional;", [OPEN]),
        ("listen PORT ssl; ssl_verify_client optional_no_ca;", [OPEN]),
        ("listen PORT; ssl_verify_client on;", [OPEN]),
        ("listen PORT; kafka_sasl PLAIN users;", [CLEAR]),
        ("listen PORT ssl; ssl_verify_client on;", []),
        ("listen PORT ssl; kafka_sasl PLAIN users;", []),
        ("listen PORT; kafka_sasl SCRAM-SHA-512 users;", []),
        (f"listen {LOOPBACK}:PORT;", []),
    ],
)
def test_an_exposed_listener_is_a_warning(make_nginx, directives, warnings):
    result = check(make_nginx(), f"server {{ {directives} kafka main; }}")

    assert result.returncode == 0, result.stderr
    found = re.findall(r"\[warn\] (.*listener.*)", result.stderr)
    assert len(found) == len(warnings), result.stderr
    assert all(map(re.search, warnings, found)), result.stderr


def servers(*texts):
    """Each has TLS, on an address of its own."""
    return "".join(
        f"server {{ listen 127.0.0.{n}:PORT ssl; kafka main; {text} }}\n"
        for n, text in enumerate(texts, 1)
    )


ASKS = "ssl_verify_client optional;"
SASL = "kafka_sasl PLAIN users;"
RULES = f"kafka_ssl_principal_rules DEFAULT; {HERE}"
MAPPER = "kafka_ssl_principal probe;"
GUARD = "kafka_authorize rules;"
MORE = "kafka_plugin more password"
MORE_SASL = "kafka_sasl PLAIN more;"

IDLE_RULES = '"kafka_ssl_principal_rules" has no effect'
IDLE_MAPPER = '"kafka_ssl_principal" has no effect'
SHARED = '"more" and client certificates'
BACK_DOOR = "lets its clients do anything"

# What follows `PLUGINS`, with the line to blame marked, and the one warning that it gets.
DOUBTS = {
    "rules in force": (servers(ASKS + RULES), None),
    "rules in force in one server": (RULES + servers(SASL, ASKS), None),
    "rules without certificates": (RULES + servers("", ""), IDLE_RULES),
    "rules without TLS": (ASKS + in_server("kafka_ssl_principal_rules DEFAULT;"), IDLE_RULES),
    "rules beside SASL": (servers(ASKS, ASKS + SASL + RULES), IDLE_RULES),
    "rules beside a plugin": (servers(ASKS + MAPPER + RULES), IDLE_RULES),
    "plugin in force in one server": (MAPPER + servers(SASL, ASKS), None),
    "plugin off": (servers("kafka_ssl_principal off;"), None),
    "plugin without certificates": (MAPPER + HERE + servers("", ""), IDLE_MAPPER),
    "plugin beside SASL": (servers(ASKS + SASL + MAPPER + HERE), IDLE_MAPPER),
    "names shared": (f"{MORE}; {HERE}{GUARD}{servers(MORE_SASL, ASKS, ASKS)}", SHARED),
    "names shared by intent": (
        f"{MORE} principal_prefix=User:; {GUARD}{servers(MORE_SASL, ASKS)}",
        None,
    ),
    "names shared with no authorizer": (f"{MORE}; {servers(MORE_SASL, ASKS)}", None),
    "certificates that name nobody": (f"{MORE}; {GUARD}{servers(MORE_SASL + ASKS)}", None),
    "one server unguarded": (servers(GUARD, HERE, GUARD), BACK_DOOR),
    "one server unguarded by intent": (servers(GUARD, "kafka_authorize off;"), None),
    "another broker unguarded": (
        "kafka_broker other { path other; }" + servers(GUARD, "").replace("main;  }", "other; }"),
        None,
    ),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_a_doubtful_setup_is_one_warning_with_its_line(make_nginx, probe, name):
    nginx = make_nginx()
    text, words = DOUBTS[name]

    result = check(nginx, f"kafka_plugin probe {probe};\n{text}")

    assert result.returncode == 0, result.stderr
    found = [each for each in re.findall(r"\[warn\].*", result.stderr) if "uses plugin" not in each]
    assert len(found) == (words is not None), result.stderr
    if words:
        line = nginx.config[: nginx.config.index(HERE)].count("\n") + 1
        assert words in found[0] and found[0].endswith(f"{nginx.config_file}:{line}")
