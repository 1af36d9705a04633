"""A worker that has checked a password does not keep it, where a core dump would show it."""

import secrets
from base64 import b64encode

import pytest

from rig import sasl
from rig.host import wait_for
from rig.memory import remembers
from rig.observe import needs_root
from rig.plugins import Plugged, shipped
from rig.sasl import PLAIN, User
from rig.secured import ADMIN
from rig.service import Service
from rig.strangers import closing

pytest_plugins = ["scripted"]
pytestmark = needs_root

# A client id that puts the password where the next use of a buffer does not reach.
DEEP = "x" * 12000


@pytest.fixture
def user():
    return User("alice", secrets.token_hex(500), PLAIN)


def assert_forgets(nginx, *texts):
    wait_for(lambda: not any(remembers(nginx, each) for each in texts), "the wipe", timeout=10)


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_a_password_is_wiped_after_its_login(start_secured, user, tls):
    nginx = start_secured(workers=1, users=sasl.users_file(user, ADMIN))

    # The others keep the freed buffers from going back to the system.
    with closing([nginx.dial(tls) for _ in range(5)]) as (conn, *_):
        conn.client_id = DEEP
        sasl.login(conn, user)
        assert_forgets(nginx, user.password.encode())


def test_the_search_finds_what_a_worker_holds(start_secured, user):
    nginx = start_secured(workers=1)

    with nginx.dial() as conn:
        conn.send_raw((2000).to_bytes(4) + user.password.encode())
        wait_for(lambda: remembers(nginx, user.password.encode()), "the bytes to be read")


def test_a_password_is_wiped_once_the_http_service_has_answered(user):
    basic = b64encode(f"{user.name}:{user.password}".encode())

    with (
        Service() as service,
        Plugged(shipped("http"), f"login={service.url}", "kafka_sasl PLAIN it;") as nginx,
    ):
        assert nginx.attempt(user) == user.principal
        assert_forgets(nginx, user.password.encode(), basic)


@pytest.mark.parametrize("version", [None, 2], ids=["raw", "framed"])
@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_a_password_that_passes_through_is_wiped(upstream, front, user, tls, version):
    upstream.on["SaslHandshake"] = {"mechanisms": [PLAIN]}
    gateway = front(upstream, workers=1)

    with gateway.dial(tls) as conn:
        conn.client_id = DEEP
        sasl.login(conn, user, version)
        assert_forgets(gateway, user.password.encode())


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "abandoned"])
def test_a_password_that_arrives_in_parts_is_wiped(start_secured, user, finished):
    nginx = start_secured(workers=1, users=sasl.users_file(user, ADMIN))

    with nginx.dial() as conn:
        conn.client_id = DEEP
        sasl.handshake(conn, PLAIN)
        request = conn.request("SaslAuthenticate", 2, auth_bytes=next(sasl.plain(user)))
        conn.send_raw(request[:-9])
        wait_for(lambda: remembers(nginx, user.password.encode()), "the bytes to be read")

        if finished:
            conn.send_raw(request[-9:])
            assert conn.receive().error_code == 0
    assert_forgets(nginx, user.password.encode())
