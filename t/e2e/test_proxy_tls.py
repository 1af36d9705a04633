"""TLS between the proxy and the cluster."""

import shutil
import ssl

import pytest

from rig import access, api, records
from rig.authority import Authority
from rig.dns import NameServer
from rig.errors import Error
from rig.host import LOOPBACK, temp_folder
from rig.secured import SecuredNginx
from rig.upstream import Upstream
from scripted import complaints, endings, is_turned_away, reached

pytest_plugins = ["scripted"]


@pytest.fixture(scope="module")
def authority():
    folder = temp_folder("authority")
    yield Authority(folder)
    shutil.rmtree(folder)


@pytest.fixture
def cluster_for(held, authority):
    """Starts nodes 1 and 2, on 127.77.0.1 and 127.77.0.2, with a certificate for those names."""

    def start(names="IP:127.77.0.1,IP:127.77.0.2"):
        identity = authority.issue("/CN=broker", "-addext", f"subjectAltName={names}")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.certificate, identity.key)
        return held(Upstream((1, 2), context))

    return start


@pytest.fixture
def trusting(authority):
    return f"kafka_proxy_ssl on; kafka_proxy_ssl_trusted_certificate {authority.certificate};"


def presenting(identity):
    return f"""kafka_proxy_ssl_certificate {identity.certificate};
        kafka_proxy_ssl_certificate_key {identity.key};"""


def check_served(cluster, gateway):
    with gateway.dial() as bootstrap, gateway.dial_node(2, tls=True) as node:
        assert reached(cluster, bootstrap) is cluster.nodes[1]
        assert reached(cluster, node) is cluster.nodes[2]


def check_refused(cluster, gateway, cause):
    assert is_turned_away(gateway.dial())
    assert not cluster.requests()
    assert endings(gateway)[0][:2] == (502, "upstream")
    assert complaints(gateway, cause)


def test_an_address_is_verified_as_one_and_is_not_sent_as_a_name(cluster_for, front, trusting):
    cluster = cluster_for()

    check_served(cluster, front(cluster, server=trusting))

    assert {link.server_name for link in cluster.links} == {None}


def test_each_server_and_node_is_verified_by_its_own_name(cluster_for, front, trusting, held):
    """Not by the name of the `upstream` block, as `proxy_pass` would."""
    cluster, names = cluster_for("DNS:localhost,DNS:*.corp.test"), held(NameServer())
    first, second = cluster.add(1, ip=LOOPBACK), cluster.nodes[2]
    second.host = "k2.corp.test"
    names.addresses[second.host] = [second.ip]

    server = f"{trusting} resolver {names.address};"
    check_served(cluster, front([f"localhost:{first.port}"], nodes=(1, 2), server=server))

    assert {link.server_name for link in first.links} == {"localhost"}
    assert {link.server_name for link in second.links} == {second.host}


def test_an_unknown_authority_is_refused_by_default(cluster_for, front):
    cluster = cluster_for()

    check_refused(cluster, front(cluster, server="kafka_proxy_ssl on;"), "certificate")


def test_the_systems_authorities_are_trusted_unless_a_file_is_named(
    cluster_for, front, authority, monkeypatch, tmp_path
):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    cluster, other = cluster_for(), cluster_for()
    only = f"kafka_proxy_ssl_trusted_certificate {Authority(tmp_path).certificate};"

    check_served(cluster, front(cluster, server="kafka_proxy_ssl on;"))
    check_refused(other, front(other, server=f"kafka_proxy_ssl on; {only}"), "certificate")


def test_a_certificate_for_another_name_is_refused(cluster_for, front, trusting):
    cluster = cluster_for("DNS:other.corp.test,IP:127.77.0.9")

    check_refused(cluster, front(cluster, server=trusting), "certificate")


def test_a_node_is_verified_as_well_as_the_bootstrap_server(cluster_for, front, trusting):
    cluster = cluster_for("IP:127.77.0.1")
    gateway = front(cluster, server=trusting)

    assert is_turned_away(gateway.dial_node(2))

    assert [link.requests for link in cluster.nodes[2].links] == [[]]
    assert complaints(gateway, "certificate")


def test_one_name_may_stand_for_every_node(cluster_for, front, trusting):
    cluster = cluster_for("DNS:kafka.corp.test")

    check_served(
        cluster, front(cluster, server=f"{trusting} kafka_proxy_ssl_name kafka.corp.test;")
    )

    assert {link.server_name for link in cluster.links} == {"kafka.corp.test"}


def test_verification_can_be_turned_off(cluster_for, front):
    cluster = cluster_for("DNS:other.corp.test")

    check_served(cluster, front(cluster, stream="kafka_proxy_ssl on; kafka_proxy_ssl_verify off;"))


def test_bootstrap_passes_over_a_server_with_a_bad_certificate(cluster_for, front, trusting):
    cluster = cluster_for("IP:127.77.0.2")
    servers = [cluster.nodes[1].address, f"{cluster.nodes[2].address} backup"]

    with front(servers, server=trusting).dial() as conn:
        assert reached(cluster, conn) is cluster.nodes[2]


def test_a_handshake_that_never_ends_times_out(upstream, front, trusting):
    """The plaintext node takes the first bytes for the length of a long frame."""
    gateway = front(upstream, server=f"{trusting} kafka_proxy_connect_timeout 200ms;")

    check_refused(upstream, gateway, "timed out")


def test_plaintext_to_a_tls_port_is_logged(cluster_for, front):
    cluster = cluster_for()

    check_refused(cluster, front(cluster), "upstream")


def test_the_proxy_presents_its_certificate_and_a_reload_replaces_it(
    cluster_for, front, trusting, authority
):
    cluster = cluster_for()
    cluster.tls.verify_mode = ssl.CERT_REQUIRED
    cluster.tls.load_verify_locations(authority.certificate)
    gateway = front(cluster, server=trusting)
    gateway.allow_log("alert certificate required")  # nginx's own level for it
    check_refused(cluster, gateway, "upstream")

    for name in "first", "second":
        gateway.server = trusting + presenting(authority.issue(f"/CN={name}"))
        gateway.reload()
        check_served(cluster, gateway)
        assert cluster.nodes[2].links[-1].certificate["subject"] == ((("commonName", name),),)


def test_a_broker_gives_the_proxy_the_rights_of_its_certificate(held, front):
    broker = held(SecuredNginx())
    with broker.connect() as admin:
        allowed, denied = api.create_topic(admin), api.create_topic(admin)
    broker.grant(access.allow("User:CN=gateway", "all", "topic", allowed.name))
    server = f"kafka_proxy_ssl on; kafka_proxy_ssl_trusted_certificate {broker.certificate};"
    server += presenting(broker.authority.issue("/CN=gateway"))
    gateway = front(f"{broker.host}:{broker.certificate_port}", server=server)
    values = [bytes([n]) * 900_000 for n in range(6)]

    with gateway.dial_node(1, tls=True) as conn:
        for value in values:
            api.append(conn, allowed, records.batch([value]))
        assert records.values_of(api.read_log(conn, allowed)) == values
        assert api.describe(conn, denied).error_code == Error.TOPIC_AUTHORIZATION_FAILED
