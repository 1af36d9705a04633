"""Who a client with a certificate is."""

import ssl

import pytest

from rig import api
from rig.access import allow
from rig.authority import Authority
from rig.errors import Error
from rig.host import wait_for
from rig.wire import ClosedError, Connection

RULES = "RULE:^CN=([^,]*),O=Mapped$/$1/L,RULE:^(.*O=Kept.*)$/$1/"


@pytest.fixture(scope="session")
def secured(shared_broker):
    return shared_broker({"ssl.principal.mapping.rules": RULES}, secured=True)


@pytest.fixture
def site(make_nginx, tmp_path):
    """Starts an nginx with no authorizer, whose `who` gives a client's principal from its log."""

    def start(server="", verify="optional", settings=None):
        authority, log = Authority(tmp_path), tmp_path / "access.log"
        nginx = make_nginx(
            settings,
            stream="log_format who escape=none '$remote_port $kafka_principal';",
            server=f"""access_log {log} who; ssl_protocols TLSv1.2 TLSv1.3;
                ssl_verify_client {verify}; ssl_client_certificate {authority.certificate};
                {server}""",
        )
        nginx.start()

        def who(conn):
            with conn:
                conn.call("Metadata", 12, topics=[])
                start = f"{conn.socket.getsockname()[1]} "

            def logged():
                return [line for line in log.read_text().splitlines() if line.startswith(start)]

            return wait_for(logged, "a line in the access log")[-1].removeprefix(start)

        nginx.authority, nginx.who = authority, who
        return nginx

    return start


def context(nginx, identity):
    made = ssl.create_default_context(cafile=nginx.certificate)
    if identity:
        made.load_cert_chain(identity.certificate, identity.key)
    return made


def dial(nginx, identity):
    return Connection(nginx.host, nginx.tls_port, context(nginx, identity))


def may_describe(conn, topic):
    (found,) = conn.call("Metadata", 12, topics=[{"name": topic.name}]).topics
    return found.error_code != Error.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        ("/O=Mapped/CN=Émile", "émile"),
        ("/C=US/O=Kept/CN=Doe, J\\+", "CN=Doe\\, J\\+,O=Kept,C=US"),
        ("/O=Kept/emailAddress=a@b", "1.2.840.113549.1.9.1=#1603614062,O=Kept"),
    ],
)
@pytest.mark.direct("the client's TLS ends before the broker")
def test_acl_names_the_mapped_subject(secured, admin, subject, name):
    mine, other = api.create_topic(admin), api.create_topic(admin)
    secured.grant(allow(f"User:{name}", "describe", "topic", mine.name))
    with secured.connect_with(secured.authority.issue(subject)) as conn:
        assert may_describe(conn, mine) and not may_describe(conn, other)


@pytest.mark.direct("the client's TLS ends before the broker")
def test_subject_that_no_rule_matches_is_not_served(secured):
    identity = secured.authority.issue("/O=Other/CN=app")
    with pytest.raises((ClosedError, OSError)), secured.connect_with(identity) as conn:
        conn.call("Metadata", 12, topics=[])


def test_principal_is_the_subject_or_anonymous(site):
    nginx = site()
    identity = nginx.authority.issue("/C=US/O=Acme+OU=Ops/CN=José")
    assert nginx.who(dial(nginx, identity)) == "User:CN=José,OU=Ops+O=Acme,C=US"
    assert nginx.who(dial(nginx, None)) == "User:ANONYMOUS"


def test_directive_replaces_the_rules_of_the_broker(site):
    directive = 'kafka_ssl_principal_rules "RULE:^CN=(.*),O=(.*)$/$1@$2/U";'
    nginx = site(directive, "on", {"ssl.principal.mapping.rules": RULES})
    assert nginx.who(dial(nginx, nginx.authority.issue("/O=Mapped/CN=app"))) == "User:APP@MAPPED"


def test_unverified_certificate_names_nobody(site, tmp_path):
    nginx = site(verify="optional_no_ca")
    assert nginx.who(dial(nginx, nginx.authority.issue("/CN=app"))) == "User:CN=app"
    stranger = Authority(tmp_path).issue("/CN=app")
    assert nginx.who(dial(nginx, stranger)) == "User:ANONYMOUS"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("trusted", [True, False])
def test_resumed_session_keeps_its_principal(site, tmp_path, version, trusted):
    nginx = site(verify="optional_no_ca")
    tls = context(nginx, (nginx.authority if trusted else Authority(tmp_path)).issue("/CN=app"))
    tls.maximum_version = version
    with Connection(nginx.host, nginx.tls_port, tls) as first:
        first.call("Metadata", 12, topics=[])
        session = first.socket.session

    again = Connection(nginx.host, nginx.tls_port)
    again.socket = tls.wrap_socket(again.socket, server_hostname=nginx.host, session=session)
    assert again.socket.session_reused
    assert nginx.who(again) == ("User:CN=app" if trusted else "User:ANONYMOUS")


@pytest.mark.parametrize(
    "options",
    [
        {"server": 'kafka_ssl_principal_rules "DEFAULT,RULE:(/x/";'},
        {"settings": {"ssl.principal.mapping.rules": "DEFAULT,RULE:(/x/"}},
    ],
)
def test_wrong_rules_fail_the_configuration(make_nginx, options):
    result = make_nginx(**options).test_config()
    assert result.returncode != 0
    assert 'rule 2, at "RULE:(/x/", is wrong: missing closing parenthesis' in result.stderr
