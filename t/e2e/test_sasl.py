"""The SASL exchange: what is served at each of its stages, and how it fails."""

import ssl
from base64 import b64decode
from dataclasses import replace

import pytest

from rig import access, api, records, sasl, schema
from rig.access import allow
from rig.api import SOFTWARE
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import ANY, MAYBE_TEXT, TEXT, Where, expect
from rig.observe import answers
from rig.plugins import messages
from rig.sasl import PLAIN, SCRAM_256, SCRAM_512, LoginError, User
from rig.secured import ADMIN, ALICE
from rig.wire import ClosedError, Connection, decode_response, frame, request_header

ENABLED = Where("the mechanisms", lambda names: sorted(names) == sorted(sasl.PASSWORD_MECHANISMS))
RAW = None

mechanisms = pytest.mark.parametrize("mechanism", sasl.PASSWORD_MECHANISMS)
scrams = pytest.mark.parametrize("mechanism", [SCRAM_256, SCRAM_512])


@pytest.fixture
def stranger(secured):
    with secured.dial() as conn:
        yield conn


def refusal(secured, mechanism, steps):
    """Runs an exchange that must end in error 58 and a close; returns the error's message."""
    with secured.dial() as conn:
        sasl.handshake(conn, mechanism)
        with pytest.raises(LoginError) as caught:
            sasl.authenticate(conn, steps)
        assert caught.value.code == Error.SASL_AUTHENTICATION_FAILED
        assert conn.is_closed()
    return caught.value.message


def first_token(user):
    return next(sasl.exchange(user))


@mechanisms
@pytest.mark.parametrize("version", [RAW, 0, 1, 2])
@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_a_login_gives_the_users_rights_and_no_lifetime(secured, mechanism, version, tls):
    """S1"""
    for user, code in (ADMIN, Error.NONE), (ALICE, Error.CLUSTER_AUTHORIZATION_FAILED):
        with secured.dial(tls) as conn:
            assert sasl.login(conn, user.using(mechanism), version) == 0
            assert conn.call("DescribeLogDirs", 4, topics=[]).error_code == code


@versions("SaslHandshake")
def test_a_handshake_lists_the_mechanisms(stranger, version):
    reply = stranger.call("SaslHandshake", version, mechanism=PLAIN)
    expect(reply, error_code=Error.NONE, mechanisms=ENABLED)


@versions("SaslAuthenticate")
def test_plain_succeeds_with_an_empty_reply(stranger, version):
    sasl.handshake(stranger, PLAIN)
    reply = stranger.call("SaslAuthenticate", version, auth_bytes=first_token(ALICE))
    expect(reply, error_code=0, error_message=MAYBE_TEXT, auth_bytes=b"", session_lifetime_ms=0)


@versions("SaslHandshake")
@pytest.mark.parametrize("name", ["GSSAPI", "plain", "PLAIN ", "PLAIN\0", "SCRAM-SHA", ""])
def test_an_unknown_mechanism_is_refused_with_the_list(stranger, version, name):
    """S1"""
    reply = stranger.call("SaslHandshake", version, mechanism=name)
    expect(reply, error_code=Error.UNSUPPORTED_SASL_MECHANISM, mechanisms=ENABLED)
    assert stranger.is_closed()


@mechanisms
def test_a_failure_in_raw_tokens_is_just_a_close(stranger, mechanism):
    """S1"""
    with pytest.raises(ClosedError, match="after 0 of"):
        sasl.login(stranger, User(ALICE.name, "wrong", mechanism), RAW)


@versions("SaslAuthenticate")
def test_a_failure_is_error_58_and_a_close(stranger, version):
    """S1: what the client sent after the failure is never served."""
    sasl.handshake(stranger, PLAIN)
    tokens = [first_token(each) for each in (replace(ADMIN, password="wrong"), ADMIN)]
    stranger.send_raw(
        b"".join(stranger.request("SaslAuthenticate", version, auth_bytes=each) for each in tokens)
        + stranger.request("Metadata", 12, topics=[])
    )

    expect(
        stranger.receive(),
        error_code=Error.SASL_AUTHENTICATION_FAILED,
        error_message=TEXT,
        auth_bytes=b"",
        session_lifetime_ms=0,
    )
    assert stranger.is_closed()


@pytest.mark.parametrize("version", [RAW, 2])
def test_a_login_and_its_first_request_may_come_in_one_write(stranger, version):
    token = first_token(ALICE)
    stranger.send_raw(
        stranger.request("ApiVersions", 3, **SOFTWARE)
        + stranger.request("SaslHandshake", int(version is not RAW), mechanism=PLAIN)
        + (stranger.request("SaslAuthenticate", 2, auth_bytes=token) if version else frame(token))
        + stranger.request("Metadata", 12, topics=[])
    )

    assert [stranger.receive().error_code for _ in range(2)] == [Error.NONE] * 2
    assert (stranger.receive().auth_bytes if version else stranger.receive_frame()) == b""
    assert stranger.receive().brokers


@mechanisms
def test_an_unknown_user_looks_like_a_wrong_password(secured, mechanism):
    unknown, wrong = User("nobody", "wrong", mechanism), User(ALICE.name, "wrong", mechanism)
    told = {refusal(secured, mechanism, sasl.exchange(each)) for each in (unknown, wrong)}
    assert len(told) == 1


@scrams
def test_scram_challenges_an_unknown_user_like_any_other(secured, mechanism):
    def challenge(name):
        with secured.dial() as conn:
            sasl.handshake(conn, mechanism)
            token = first_token(User(name, "", mechanism))
            return conn.call("SaslAuthenticate", 2, auth_bytes=token)

    if not differs(secured, "scram-unknown-user"):
        assert challenge("nobody").error_code == Error.SASL_AUTHENTICATION_FAILED
        return

    known, other, *unknown = (
        sasl.attributes(challenge(name).auth_bytes) for name in ["alice", "other", *["nobody"] * 8]
    )
    assert {(each["s"], each["i"]) for each in unknown} == {(unknown[0]["s"], known["i"])}
    assert unknown[0]["s"] != other["s"]
    assert len(b64decode(unknown[0]["s"])) == len(b64decode(known["s"]))


@pytest.mark.dropped
@scrams
def test_the_doubled_nonce_of_old_librdkafka_is_accepted(stranger, mechanism):
    """S2"""
    sasl.handshake(stranger, mechanism)
    sasl.authenticate(stranger, sasl.scram(ALICE.using(mechanism), nonce=b"%(client)s%(server)s"))
    assert answers(stranger)


@pytest.mark.parametrize(
    "nonce", [b"%(client)s", b"x%(server)s", b"%(server)sx", b"%(client)s" * 2 + b"%(server)s"]
)
def test_any_other_nonce_is_refused(secured, nonce):
    """S2"""
    assert refusal(secured, SCRAM_256, sasl.scram(ALICE.using(SCRAM_256), nonce=nonce))


def test_a_recorded_scram_login_cannot_be_replayed(secured, stranger):
    steps = sasl.scram(ALICE.using(SCRAM_256))
    sasl.handshake(stranger, SCRAM_256)
    first = next(steps)
    final = steps.send(stranger.call("SaslAuthenticate", 2, auth_bytes=first).auth_bytes)
    assert stranger.call("SaslAuthenticate", 2, auth_bytes=final).error_code == Error.NONE

    assert refusal(secured, SCRAM_256, messages(first, final))


@mechanisms
def test_a_user_may_act_only_as_itself(secured, stranger, mechanism):
    steps, user = sasl.plain if mechanism == PLAIN else sasl.scram, ALICE.using(mechanism)
    assert refusal(secured, mechanism, steps(user, authzid=ADMIN.name))

    sasl.handshake(stranger, mechanism)
    sasl.authenticate(stranger, steps(user, authzid=user.name))
    assert answers(stranger)


@pytest.mark.parametrize(
    ("mechanism", "tokens"),
    [
        (PLAIN, [b""]),
        (PLAIN, [b"alice\0alice-secret"]),
        (PLAIN, [b"\0alice\0"]),
        (PLAIN, [b"\0\0alice-secret"]),
        (PLAIN, [b"\0alice\0alice-secret\0"]),
        (PLAIN, [b"\0ALICE\0alice-secret"]),
        (SCRAM_256, [b""]),
        (SCRAM_256, [b"n,,n=alice"]),
        (SCRAM_256, [b"p=tls-unique,,n=alice,r=abc"]),
        (SCRAM_256, [b"n,,n=alice,r=abc", b""]),
        (SCRAM_256, [b"n,,n=alice,r=abc", b"n,,n=alice,r=abc"]),
    ],
)
def test_a_malformed_token_fails_the_login(secured, mechanism, tokens):
    assert refusal(secured, mechanism, messages(*tokens))


def test_a_name_with_scrams_own_punctuation_logs_in(secured, admin):
    user = secured.new_user(name=f"{api.unique_name()},a=b")
    topic = api.create_topic(admin)
    secured.grant(allow(user, "describe", "topic", topic.name))
    with secured.connect(user=user) as conn:
        assert api.describe(conn, topic).error_code == Error.NONE


def test_a_newer_api_versions_does_not_use_up_the_one_allowed(stranger):
    """V1"""
    for _ in range(2):
        stranger.send_frame(request_header("ApiVersions", 99) + b"\xff any body")
        _, reply = decode_response("ApiVersions", 0, stranger.receive_frame())
        expect(reply, error_code=Error.UNSUPPORTED_VERSION, api_keys=[ANY])

    assert stranger.call("ApiVersions", 3, **SOFTWARE).error_code == Error.NONE
    sasl.login(stranger, ALICE)
    assert stranger.call("ApiVersions", 3, **SOFTWARE).error_code == Error.NONE


def test_a_second_api_versions_before_login_closes(stranger):
    assert stranger.call("ApiVersions", 3, **SOFTWARE).error_code == Error.NONE
    stranger.send("ApiVersions", 3, **SOFTWARE)
    assert stranger.is_closed()


def test_authenticate_without_a_handshake_closes(stranger):
    stranger.send("SaslAuthenticate", 2, auth_bytes=first_token(ADMIN))
    assert stranger.is_closed()


def test_a_second_handshake_within_an_exchange_is_error_34_and_a_close(stranger):
    sasl.handshake(stranger, PLAIN)
    reply = stranger.call("SaslHandshake", 1, mechanism=PLAIN)
    expect(reply, error_code=Error.ILLEGAL_SASL_STATE, mechanisms=[])
    assert stranger.is_closed()


NO_SASL = pytest.param("no SASL", marks=pytest.mark.direct("only the SASL listener is fronted"))


@pytest.mark.parametrize("where", [NO_SASL, "logged in"])
def test_sasl_with_no_login_to_make_is_error_34_and_the_connection_stays(secured, where):
    """S1, S4"""
    with secured.connect_with(None) if where == "no SASL" else secured.connect() as conn:
        for version in 0, 1:
            reply = conn.call("SaslHandshake", version, mechanism=PLAIN)
            expect(reply, error_code=Error.ILLEGAL_SASL_STATE, mechanisms=[])
        expect(
            conn.call("SaslAuthenticate", 2, auth_bytes=first_token(ADMIN)),
            error_code=Error.ILLEGAL_SASL_STATE,
            error_message=TEXT,
            auth_bytes=b"",
            session_lifetime_ms=0,
        )
        assert answers(conn)


def after_challenge(conn):
    sasl.handshake(conn, SCRAM_256)
    token = first_token(ADMIN.using(SCRAM_256))
    assert conn.call("SaslAuthenticate", 2, auth_bytes=token).error_code == Error.NONE


# How to reach each stage, and the APIs that it serves.
STAGES = {
    "at first": (lambda conn: None, {"ApiVersions", "SaslHandshake"}),
    "after ApiVersions": (lambda conn: conn.call("ApiVersions", 0), {"SaslHandshake"}),
    "after handshake v0": (lambda conn: sasl.handshake(conn, PLAIN, 0), set()),
    "after handshake v1": (lambda conn: sasl.handshake(conn, PLAIN), {"SaslAuthenticate"}),
    "after SCRAM's challenge": (after_challenge, {"SaslAuthenticate"}),
}


def error_codes(value):
    if isinstance(value, list):
        return {code for each in value for code in error_codes(each)}
    if isinstance(value, dict):
        return {value.get("error_code", 0), *error_codes(list(value.values()))} - {0}
    return set()


@pytest.mark.parametrize("stage", STAGES)
def test_no_other_api_is_served_before_login(secured, admin, stage):
    reach, served = STAGES[stage]
    names = schema.api_names()
    offered = admin.call("ApiVersions", 3, **SOFTWARE).api_keys
    assert {"Produce", "CreateAcls"} <= {names[each.api_key] for each in offered}

    waiting = []
    for each in offered:
        if (name := names[each.api_key]) not in served:
            conn = secured.dial()
            reach(conn)
            conn.send(name, each.max_version, **({"acks": -1} if name == "Produce" else {}))
            waiting.append((name, conn))

    for name, conn in waiting:
        with conn:
            if not conn.is_closed():
                assert "SaslAuthenticate" in served, name
                assert name == "SaslHandshake" or not differs(secured, "mid-login"), name
                reply = conn.receive()
                assert error_codes(reply) <= {Error.ILLEGAL_SASL_STATE}, name
                assert not reply.get("brokers") and not reply.get("cluster_id"), name
                assert conn.is_closed(), name


@pytest.mark.parametrize("stage", STAGES)
def test_a_write_before_login_changes_nothing(secured, admin, stranger, stage, request):
    topic = api.create_topic(admin)
    secured.grant(everyone := allow("User:*", "all", "topic", topic.name))
    request.addfinalizer(lambda: secured.revoke(everyone))
    STAGES[stage][0](stranger)

    stranger.send("Produce", 9, **api.produce_request(topic, records.batch([b"early"]), acks=0))

    assert stranger.is_closed()
    assert api.end_offset(admin, topic) == 0


@pytest.mark.parametrize("server_name", [None, "elsewhere.example.com"])
def test_a_missing_or_wrong_server_name_is_served(secured, server_name):
    """X1"""
    context = ssl.create_default_context(cafile=secured.certificate)
    context.check_hostname = False
    with Connection(secured.host, secured.tls_port, context, server_name) as conn:
        sasl.login(conn, ALICE)
        assert answers(conn)


def test_nobody_logs_in_as_the_anonymous_principal(secured, admin):
    user = User("ANONYMOUS", "a-password", SCRAM_256)
    access.alter_credentials(admin, upsertions=[access.upsertion(user)])
    secured.new_user()  # is let in only once the broker has both
    assert secured.accepts(user) != differs(secured, "anonymous-user")


@pytest.mark.direct("the client's TLS ends before the broker")
def test_without_sasl_the_principal_is_the_certificates_subject_or_anonymous(secured, admin):
    """X2"""
    named, public = api.create_topic(admin), api.create_topic(admin)
    secured.grant(
        allow("User:CN=app,O=Acme,C=US", "describe", "topic", named.name),
        allow("User:ANONYMOUS", "describe", "topic", public.name),
    )

    for identity, own in (secured.authority.issue("/C=US/O=Acme/CN=app"), named), (None, public):
        with secured.connect_with(identity) as conn:
            seen = [t for t in (named, public) if api.describe(conn, t).error_code == Error.NONE]
            assert seen == [own]
