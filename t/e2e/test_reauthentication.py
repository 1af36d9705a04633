"""Sessions that end, and logging in again on a live connection (KIP-368)."""

import time

import pytest

from rig import api, bearer, records, sasl
from rig.errors import Error
from rig.expect import TEXT, expect
from rig.observe import answers
from rig.sasl import PLAIN, SCRAM_256, LoginError, User
from rig.secured import ADMIN, ALICE, BOB
from rig.wire import ClosedError

SHORT_MS = 2000
LONG_MS = 600_000


@pytest.fixture(scope="module")
def secured(shared_broker):
    return shared_broker({"connections.max.reauth.ms": LONG_MS}, secured=True, tokens=True)


@pytest.fixture(scope="module")
def hasty(shared_broker):
    return shared_broker({"connections.max.reauth.ms": SHORT_MS}, secured=True)


def refused(conn, user):
    with pytest.raises(LoginError) as caught:
        sasl.login(conn, user)
    return caught.value.code


@pytest.mark.parametrize("mechanism", sasl.PASSWORD_MECHANISMS)
def test_a_client_logs_in_again_and_is_told_the_lifetime_each_time(secured, mechanism):
    """S4"""
    with secured.dial() as conn:
        for _ in range(2):
            assert sasl.login(conn, ALICE.using(mechanism), version=1) == LONG_MS
            assert answers(conn)


def test_the_lifetime_is_the_smaller_of_the_limit_and_the_tokens(secured):
    """S4"""
    with secured.dial() as conn:
        assert 200_000 < sasl.login(conn, bearer.user("carol", seconds=300)) <= 300_000
        assert sasl.login(conn, bearer.user("carol", seconds=3000)) == LONG_MS


def test_only_a_renewed_session_outlives_its_limit(hasty):
    """S4: the rest are closed at their next request, whether or not they could be told."""
    late, renewed = hasty.connect(), hasty.connect()
    expired = {version: hasty.dial() for version in (None, 0, 1, 2)}
    for version, conn in expired.items():
        sasl.login(conn, ADMIN, version)

    assert late.is_silent_for(SHORT_MS / 2000)
    sasl.login(renewed, ADMIN)
    assert late.is_silent_for(SHORT_MS / 2000 + 0.1)

    with renewed, late:
        assert answers(renewed)
        assert sasl.login(late, ADMIN) == SHORT_MS
        assert answers(late)
    for conn in expired.values():
        with conn:
            assert conn.is_silent_for(0.001)
            conn.send("Fetch", 12, topics=[])
            assert conn.is_closed()


def test_an_expired_token_ends_its_session(secured):
    with secured.dial() as conn:
        lifetime_ms = sasl.login(conn, bearer.user(seconds=3))
        assert 0 < lifetime_ms <= 3000
        assert conn.is_silent_for(lifetime_ms / 1000 + 0.1)
        assert not answers(conn)


@pytest.mark.parametrize(
    "user",
    [BOB, ADMIN, User(ALICE.name, "wrong", PLAIN), ALICE.using(SCRAM_256)],
    ids=["another user", "the super user", "a wrong password", "another mechanism"],
)
def test_anything_but_the_same_login_ends_the_session(secured, user):
    with secured.connect(user=ALICE) as conn:
        if user.mechanism == ALICE.mechanism:
            assert refused(conn, user) == Error.SASL_AUTHENTICATION_FAILED
            assert conn.is_closed()
        else:
            sasl.handshake(conn, user.mechanism)
            with pytest.raises(ClosedError):
                sasl.authenticate(conn, sasl.exchange(user))


def test_an_unknown_mechanism_ends_the_session(secured, admin):
    admin.send("SaslHandshake", 1, mechanism="GSSAPI")
    assert admin.is_closed()


def test_a_client_may_log_in_again_only_once_a_second(admin):
    began = time.monotonic()
    handshake = {"mechanism": PLAIN}
    admin.send_raw(
        admin.request("SaslHandshake", 1, **handshake)
        + admin.request("SaslAuthenticate", 2, auth_bytes=next(sasl.plain(ADMIN)))
        + admin.request("SaslHandshake", 1, **handshake)
    )
    codes = [admin.receive().error_code for _ in range(3)]
    if time.monotonic() - began > 1:
        pytest.skip("the machine took over a second for one login")
    assert codes == [Error.NONE, Error.NONE, Error.ILLEGAL_SASL_STATE]
    assert answers(admin)

    assert admin.is_silent_for(1.1)
    assert sasl.login(admin, ADMIN) == LONG_MS


def test_authenticate_without_a_new_handshake_is_error_34(admin):
    expect(
        admin.call("SaslAuthenticate", 2, auth_bytes=next(sasl.plain(ADMIN))),
        error_code=Error.ILLEGAL_SASL_STATE,
        error_message=TEXT,
        auth_bytes=b"",
        session_lifetime_ms=0,
    )
    assert answers(admin)


def test_nothing_is_served_in_the_middle_of_a_new_login(secured, admin):
    topic = api.create_topic(admin)
    with secured.connect() as conn:
        sasl.handshake(conn, PLAIN)
        conn.send("Produce", 9, **api.produce_request(topic, records.batch([b"x"]), acks=0))
        assert conn.is_closed()
    assert api.end_offset(admin, topic) == 0


def test_replies_keep_their_order_around_a_new_login(admin):
    topic = api.create_topic(admin)
    wanted = [api.fetch_topic(topic, {0: 0})]
    admin.send_raw(
        admin.request("Fetch", 12, topics=wanted, min_bytes=1, max_wait_ms=200)
        + admin.request("SaslHandshake", 1, mechanism=PLAIN)
        + admin.request("SaslAuthenticate", 2, auth_bytes=next(sasl.plain(ADMIN)))
        + admin.request("Produce", 9, **api.produce_request(topic, records.batch([b"x"])))
    )

    assert admin.receive().responses[0].partitions[0].error_code == Error.NONE
    assert [admin.receive().error_code for _ in range(2)] == [Error.NONE] * 2
    assert admin.receive().responses[0].partition_responses[0].error_code == Error.NONE
