"""The plugins that use libcurl, when it fails as a whole and not for one request."""

import contextlib
import os
import secrets
import subprocess
from base64 import b64encode

import psutil
import pytest

from rig.errors import Error
from rig.host import REPO, wait_for
from rig.memory import remembers
from rig.observe import needs_root
from rig.plugins import Plugged, shipped
from rig.sasl import PLAIN, User
from rig.service import Held, Service

pytestmark = needs_root

ALICE = User("alice", "secret", PLAIN)
LOGS_IN = "kafka_sasl PLAIN it; kafka_auth_timeout 10s;"
CLAIMS = "issuer=us audience=kafka"
PREFIX = "principal_prefix=User:sso-"


@pytest.fixture
def service():
    with Service() as made:
        yield made


@contextlib.contextmanager
def failing_polls(nginx):
    """poll() takes no more descriptors than a process may open."""
    (pid,) = nginx.worker_pids()
    worker = psutil.Process(pid)
    ids = {"user": worker.uids().real, "group": worker.gids().real}
    usual, _ = psutil.Process().rlimit(psutil.RLIMIT_NOFILE)

    def limit(count):
        subprocess.run(["prlimit", f"--pid={pid}", f"--nofile={count}:"], check=True, **ids)

    limit(1)
    yield
    limit(usual)


def test_a_failed_poll_ends_the_open_requests_and_no_later_one(service):
    sound, service.answer = service.answer, Held()

    with (
        Plugged(shipped("http"), f"login={service.url} timeout=5m", LOGS_IN) as nginx,
        nginx.begin(PLAIN, b"\0stays\0x") as stays,
        nginx.begin(PLAIN, b"\0leaves\0x") as leaves,
    ):
        wait_for(lambda: len(service.requests) == 2, "the requests")

        with failing_polls(nginx):
            leaves.close()
            assert stays.receive().error_code == Error.SASL_AUTHENTICATION_FAILED

        assert nginx.log_lines("cannot ask the service: Unrecoverable error in select/poll")
        service.answer = sound
        assert nginx.attempt(ALICE) == ALICE.principal


def test_a_failed_poll_ends_a_read_of_keys(service):
    service.answer = Held()
    options = f"jwks={service.url} {CLAIMS} timeout=5m"

    with Plugged(shipped("jwt"), options, "kafka_sasl OAUTHBEARER it;") as nginx:
        wait_for(lambda: service.requests, "the request")

        with failing_polls(nginx):
            nginx.wait_for_log("cannot renew the keys .* Unrecoverable error in select/poll")


def test_logins_and_a_stop_need_no_wakeup(service, tmp_path, monkeypatch):
    shim = tmp_path / "no_wakeup.so"
    source = REPO / "t/e2e/fixtures/no_wakeup.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source], check=True)
    monkeypatch.setenv("KAFKA_PRELOAD", f"{os.environ.get('KAFKA_PRELOAD', '')} {shim}")

    with Plugged(shipped("http"), f"login={service.url}", LOGS_IN) as nginx:
        assert nginx.attempt(ALICE) == ALICE.principal


def test_passwords_are_wiped_though_another_plugin_uses_libcurl_first(service):
    user = User("alice", secrets.token_hex(500), PLAIN)
    basic = b64encode(f"{user.name}:{user.password}".encode())
    tokens = f"kafka_plugin tokens {shipped('jwt')} jwks={service.url} {CLAIMS} {PREFIX};"
    uses = f"{LOGS_IN} kafka_sasl OAUTHBEARER tokens;"

    with Plugged(shipped("http"), f"login={service.url}", uses, stream=tokens) as nginx:
        assert nginx.attempt(user) == user.principal
        wait_for(lambda: not remembers(nginx, basic), "the wipe", timeout=10)
