"""OpenSSL verifies no certificate when a client resumes a session, so who may resume one?"""

import os
import ssl
import subprocess
import time

import pytest

from rig.authority import Authority, Identity
from rig.wire import Connection

VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]

# Each of these outlives a reload, and is shared by the servers that name it.
STORES = {
    "cache": "ssl_session_cache shared:sessions:1m; ssl_session_tickets off;",
    "ticket key": "ssl_session_ticket_key ticket.key;",
}

REGISTRY = """\
[ca]
default_ca = own
[own]
database = index
serial = serial
new_certs_dir = .
default_md = sha256
default_crl_days = 2
policy = names
[names]
commonName = supplied
"""


class Registry(Authority):
    """An authority that also revokes, and issues for seconds."""

    def __init__(self, folder):
        super().__init__(folder)
        self.crl = folder / "crl.pem"
        (folder / "registry").write_text(REGISTRY)
        (folder / "index").touch()

    def revoke(self, identity):
        self._ca("-revoke", identity.certificate)
        self._ca("-gencrl", "-out", self.crl)

    def issue_until(self, end):
        key, certificate = self.issue("/CN=app").key, self.folder / "brief.pem"
        self._openssl("req", "-new", "-key", key, "-subj", "/CN=app", "-out", "request")
        until = time.strftime("%y%m%d%H%M%SZ", time.gmtime(end))
        self._ca("-in", "request", "-create_serial", "-enddate", until, "-out", certificate)
        return Identity(certificate, key)

    def _ca(self, *options):
        signer = "-cert", self.certificate, "-keyfile", self.certificate.with_suffix(".key")
        self._openssl("ca", "-batch", "-config", "registry", *signer, *options)

    def _openssl(self, *arguments):
        command = ["openssl", *map(str, arguments)]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path)


@pytest.fixture
def site(make_nginx, registry):
    def make(store):
        stream = f"""{STORES[store]} ssl_protocols TLSv1.2 TLSv1.3;
            ssl_verify_client on; ssl_client_certificate {registry.certificate};"""
        nginx = make_nginx(workers=1, stream=stream)
        (nginx.prefix / "ticket.key").write_bytes(os.urandom(80))

        # nginx 1.22 says so itself when it has refused a certificate, and a request follows.
        nginx.allow_log("application data after close notify. while SSL handshaking")
        return nginx

    return make


class Client:
    """Offers the session of the last connection that was served."""

    def __init__(self, nginx, identity, version):
        self.nginx = nginx
        self.session = None
        self.tls = ssl.create_default_context(cafile=nginx.certificate)
        self.tls.load_cert_chain(identity.certificate, identity.key)
        self.tls.maximum_version = version

    def visit(self, port=None):
        with Connection(self.nginx.host, port or self.nginx.tls_port) as conn:
            conn.socket = self.tls.wrap_socket(
                conn.socket, server_hostname=self.nginx.host, session=self.session
            )
            try:
                conn.call("Metadata", 12, topics=[])
            except (ConnectionError, ssl.SSLError):
                return "refused"
            self.session = conn.socket.session
            return "resumed" if conn.socket.session_reused else "verified"


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("store", STORES)
def test_a_revoked_certificate_cannot_resume_after_the_reload(site, registry, store, version):
    nginx = site(store)
    nginx.start()
    identities = registry.issue("/CN=revoked"), registry.issue("/CN=kept")
    revoked, kept = clients = [Client(nginx, each, version) for each in identities]
    for each in clients:
        assert [each.visit(), each.visit()] == ["verified", "resumed"]

    registry.revoke(identities[0])
    nginx.server = f"ssl_crl {registry.crl};"
    nginx.reload()

    assert revoked.visit() == "refused"
    assert [kept.visit(), kept.visit()] == ["verified", "resumed"]


@pytest.mark.parametrize("store", STORES)
def test_a_session_of_a_laxer_server_does_not_resume(site, registry, store):
    nginx, identity = site(store), registry.issue("/CN=revoked")
    strict = nginx.claim_port()
    registry.revoke(identity)
    nginx.stream += nginx.server_block([f"{strict} ssl"], f"ssl_crl {registry.crl};")
    nginx.start()

    client = Client(nginx, identity, ssl.TLSVersion.TLSv1_3)
    assert [client.visit(), client.visit()] == ["verified", "resumed"]
    assert client.visit(strict) == "refused"


def test_a_session_does_not_outlive_its_certificate(site, registry):
    nginx = site("ticket key")
    nginx.start()
    end = int(time.time()) + 5
    client = Client(nginx, registry.issue_until(end), ssl.TLSVersion.TLSv1_3)
    assert [client.visit(), client.visit()] == ["verified", "resumed"]

    time.sleep(max(end + 0.1 - time.time(), 0))
    assert client.visit() == "refused"
    assert nginx.log_lines("resumed a TLS session whose certificate has expired")
