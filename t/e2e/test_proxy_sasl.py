"""Logins that pass through the proxy, logins that end at it, and its own login upstream."""

import base64
import itertools
import time

import pytest

from rig import access, api, bearer, records, sasl
from rig.errors import Error
from rig.observe import answers
from rig.sasl import PLAIN, SCRAM_256, SCRAM_512, LoginError, User
from rig.secured import ADMIN, ALICE, BOB, SecuredNginx
from rig.upstream import hold
from rig.wire import ClosedError
from scripted import complaints, endings, is_turned_away, reached

pytest_plugins = ["scripted"]

LONG_MS = 600_000
SHORT_MS = 1600
DENIED = Error.TOPIC_AUTHORIZATION_FAILED
CAROL = User("carol", "known only to the proxy", PLAIN)
ODD = User("gate,way=1", 'pass word;"\u00e9#', PLAIN)


@pytest.fixture(scope="module")
def running():
    users = sasl.users_file(ADMIN, ALICE, BOB, ODD)
    acls = "allow User:alice all topic=*\nallow User:bob all topic=bob*\n"
    settings = {"connections.max.reauth.ms": LONG_MS}
    with SecuredNginx(settings, users=users, acls=acls, tokens=True) as made:
        yield made


@pytest.fixture
def broker(running, make_nginx):
    yield running
    running.check_log()


@pytest.fixture
def login_as(tmp_path):
    """The directive with which the proxy logs in. Its file is for the master alone."""

    def directive(user, ending="\n"):
        path = tmp_path / "gateway.pass"
        path.write_bytes((user.password + ending).encode())
        path.chmod(0o600)
        return f'kafka_proxy_sasl {user.mechanism} "user={user.name}" password_file={path};'

    return directive


@pytest.fixture
def lenient(upstream):
    """A cluster that accepts every SASL message, and says nothing in return."""
    upstream.on["SaslHandshake"] = {"mechanisms": [*sasl.PASSWORD_MECHANISMS]}
    return upstream


def refusal(conn, user, version=2):
    with conn, pytest.raises(LoginError) as caught:
        sasl.login(conn, user, version)
    return caught.value.code


def new_topic(broker, prefix="t"):
    with broker.connect() as conn:
        return api.create_topic(conn, name=prefix + api.unique_name())


def write(conn, topic):
    return api.produce(conn, topic, records.batch([b"x"])).error_code


def test_every_login_passes_through_in_every_version(broker, front):
    """S1"""
    gateway = front(broker.address())
    users = [ALICE.using(each) for each in sasl.PASSWORD_MECHANISMS] + [bearer.user("alice")]
    topic = new_topic(broker)

    for user, version in itertools.product(users, (None, 0, 1, 2)):
        for dial in gateway.dial, lambda: gateway.dial_node(1, tls=True):
            with dial() as conn:
                conn.call("ApiVersions", 0)
                assert (sasl.login(conn, user, version) > 0) == (version in (1, 2))
                assert answers(conn) and write(conn, topic) == Error.NONE


def test_the_clusters_refusals_pass_through(broker, front):
    """S1"""
    gateway = front(broker.address())
    wrong = User("alice", "wrong", PLAIN)

    with gateway.dial() as conn:
        with pytest.raises(LoginError, match="error 58"):
            sasl.login(conn, wrong)
        assert conn.is_closed()
    with gateway.dial() as conn, pytest.raises(ClosedError):
        sasl.login(conn, wrong, version=None)
    with gateway.dial() as conn:
        reply = conn.call("SaslHandshake", 1, mechanism="GSSAPI")
        assert (reply.error_code, set(reply.mechanisms)) == (33, set(broker.mechanisms))
    assert is_turned_away(gateway.dial())
    with gateway.dial() as conn:
        sasl.login(conn, BOB)
        assert write(conn, new_topic(broker)) == DENIED


def test_a_client_logs_in_again_through_the_proxy(broker, front):
    """S4"""
    gateway = front(broker.address())

    for user in ALICE, ALICE.using(SCRAM_512):
        with gateway.dial() as conn:
            for _ in range(2):
                assert sasl.login(conn, user) == LONG_MS
                assert answers(conn)


def test_after_a_restart_a_client_that_logs_in_brings_the_nodes_back(broker, front):
    """R3: the proxy has no login of its own with which to ask."""
    gateway = front(broker.address())

    assert is_turned_away(gateway.dial_node(1))
    with gateway.dial() as conn:
        sasl.login(conn, ALICE)
        assert answers(conn)

    with gateway.dial_node(1) as conn:
        sasl.login(conn, ALICE)
        assert answers(conn)


def test_a_cold_proxy_finds_a_node_on_the_session_of_its_first_client(lenient, front):
    """R3"""

    def metadata(request):
        logged_in = any(each.api == "SaslAuthenticate" for each in request.link.requests)
        return lenient.metadata() if logged_in else request.link.close()

    wanted = lenient.add(2)
    lenient.on["Metadata"] = metadata
    gateway = front(lenient)

    first = gateway.dial_node(2)
    sasl.login(first, ALICE)
    assert is_turned_away(first) and not lenient.requests("ListGroups")

    with gateway.dial_node(2) as conn:
        sasl.login(conn, ALICE)
        assert reached(lenient, conn) is wanted


def test_once_the_cluster_wants_logins_a_client_is_a_stranger_until_accepted(broker, front):
    gateway = front(broker.address(), server="kafka_auth_timeout 500ms;")

    with gateway.dial() as known:
        sasl.login(known, ALICE)
        with gateway.dial(timeout=5) as stranger:
            stranger.call("ApiVersions", 0)
            assert stranger.is_closed()
        assert endings(gateway)[0][:2] == (403, "login_timeout")
        assert answers(known)


def test_raw_tokens_cannot_carry_a_request_past_the_proxy(lenient, front):
    """S1: once the login has ended, a frame is a request again, and its reply is rewritten."""
    lenient.on["SaslHandshake"] = {"error_code": Error.ILLEGAL_SASL_STATE}
    gateway = front(lenient)

    with gateway.dial() as conn:
        assert conn.call("SaslHandshake", 0, mechanism=PLAIN).error_code == 34
        (shown,) = conn.call("Metadata", 4, topics=[]).brokers

    assert (shown.host, shown.port) == gateway.advertised(1)


def test_an_empty_raw_token_passes(broker, front):
    """S1: PLAIN's answer is one, and a short frame is no malformed request here."""
    with front(broker.address()).dial() as conn:
        sasl.handshake(conn, PLAIN, 0)
        conn.send_frame(b"\0bob\0bob-secret")
        assert conn.receive_frame() == b""
        assert answers(conn)


@pytest.mark.parametrize("mechanism", sasl.PASSWORD_MECHANISMS)
def test_the_proxy_logs_in_for_clients_that_log_in_to_it(broker, front, login_as, mechanism):
    open_, closed, beyond = (
        new_topic(broker, "bob-open"),
        new_topic(broker, "bob"),
        new_topic(broker),
    )
    acls = (
        f"allow User:carol write topic={open_.name}\nallow User:carol write topic={beyond.name}\n"
    )
    options = {"users": sasl.users_file(CAROL), "acls": acls}
    gateway = front(
        broker.address(), secured=True, server=login_as(BOB.using(mechanism)), **options
    )

    for version in None, 2:
        with gateway.dial_node(1, tls=True) as conn:
            assert sasl.login(conn, CAROL.using(SCRAM_256), version) == 0
            assert [write(conn, each) for each in (open_, closed, beyond)] == [0, DENIED, DENIED]
    assert refusal(gateway.dial(), BOB) == Error.SASL_AUTHENTICATION_FAILED


def test_nothing_of_a_stranger_reaches_the_cluster(lenient, front, login_as):
    gateway = front(lenient, secured=True, server=login_as(CAROL))

    assert is_turned_away(gateway.dial())
    assert refusal(gateway.dial(), User("alice", "wrong", PLAIN)) == 58
    with gateway.connect(user=ALICE) as conn:
        assert answers(conn)

    assert not lenient.requests("ListGroups")
    tokens = {each.body.auth_bytes for each in lenient.requests("SaslAuthenticate")}
    assert tokens == {f"\0{CAROL.name}\0{CAROL.password}".encode()}


def test_a_client_cannot_replace_the_proxys_login(lenient, front, login_as):
    with front(lenient, server=login_as(CAROL)).dial() as conn:
        assert answers(conn)
        assert conn.call("SaslHandshake", 1, mechanism=PLAIN).error_code == Error.ILLEGAL_SASL_STATE

    assert len(lenient.requests("SaslHandshake")) == 1


@pytest.mark.parametrize(("mechanism", "ending"), [(PLAIN, "\r\n"), (SCRAM_512, "")])
def test_any_name_and_password_work(broker, front, login_as, mechanism, ending):
    with front(broker.address(), server=login_as(ODD.using(mechanism), ending)).dial() as conn:
        assert answers(conn)


@pytest.mark.parametrize("mechanism", [PLAIN, SCRAM_256])
def test_a_wrong_password_is_logged_without_the_password(broker, front, login_as, mechanism):
    gateway = front(broker.address(), server=login_as(User("bob", "not-this-one", mechanism)))

    assert is_turned_away(gateway.dial())

    assert endings(gateway)[0][:2] == (502, "upstream")
    assert complaints(gateway, "kafka_proxy_sasl")
    assert "not-this-one" not in gateway.log()


def test_a_mechanism_that_the_cluster_lacks_is_logged(upstream, front, login_as):
    upstream.on["SaslHandshake"] = {"error_code": 33, "mechanisms": ["GSSAPI"]}
    gateway = front(upstream, server=login_as(CAROL))

    assert is_turned_away(gateway.dial())

    assert not upstream.requests("SaslAuthenticate")
    assert complaints(gateway, "kafka_proxy_sasl")


def test_a_login_that_is_never_answered_times_out(lenient, front, login_as):
    lenient.on["SaslAuthenticate"] = hold
    timeouts = "kafka_proxy_connect_timeout 200ms; kafka_proxy_timeout 200ms;"
    gateway = front(lenient, server=login_as(CAROL) + timeouts)

    assert is_turned_away(gateway.dial(timeout=3))

    assert not lenient.requests("ListGroups")


CHALLENGES = {
    "no proof of the password": ("r={nonce}x,s=c2FsdA==,i=4096", 2),
    "another nonce": ("r=other,s=c2FsdA==,i=4096", 1),
    "one iteration": ("r={nonce}x,s=c2FsdA==,i=1", 1),
    "hours of iterations": ("r={nonce}x,s=c2FsdA==,i=2000000000", 1),
    "no salt": ("r={nonce}x,i=4096", 1),
    "nothing": ("", 1),
}


def test_a_scram_server_that_is_not_to_be_believed_gets_no_request(lenient, front, login_as):
    gateway = front(lenient, server=login_as(CAROL.using(SCRAM_256)))

    for name, (challenge, rounds) in CHALLENGES.items():

        def script(request, challenge=challenge):
            token = request.body.auth_bytes
            if token.startswith(b"c="):
                return {"auth_bytes": b"v=" + base64.b64encode(bytes(32))}
            nonce = token.rpartition(b"r=")[2].decode()
            return {"auth_bytes": challenge.format(nonce=nonce).encode()}

        lenient.on["SaslAuthenticate"] = script
        assert is_turned_away(gateway.dial(timeout=3)), name
        seen = [each.api for each in lenient.links[-1].requests]
        assert seen.count("SaslAuthenticate") == rounds and "ListGroups" not in seen, name


def test_the_proxy_renews_its_login_under_load_and_after_a_rest(held, front, login_as):
    """S4"""
    settings = {"connections.max.reauth.ms": SHORT_MS}
    broker = held(SecuredNginx(settings, stream="kafka_audit_log audit.log;"))
    topic = new_topic(broker)
    broker.grant(access.allow(BOB, "all", "topic", topic.name))
    gateway = front(broker.address(), server=login_as(BOB.using(SCRAM_256)))
    request, offsets = api.produce_request(topic, records.batch([b"x"])), []

    with gateway.dial() as busy, gateway.dial() as resting:
        assert answers(resting)
        end = time.monotonic() + 2 * SHORT_MS / 1000
        while time.monotonic() < end:
            for _ in range(5):
                busy.send("Produce", 11, **request)
            for _ in range(5):
                offsets.append(busy.receive().responses[0].partition_responses[0].base_offset)
        assert api.end_offset(resting, topic) == len(offsets)

    assert offsets == list(range(len(offsets)))
    logins = [each for each in broker.audited("login") if each["principal"] == BOB.principal]
    assert 5 <= len(logins) <= 6


def test_a_renewal_keeps_the_order_of_a_waiting_fetch_and_what_follows(lenient, front, login_as):
    """S4: Kafka takes nothing else between the messages of a login."""
    lenient.on["SaslAuthenticate"] = {"session_lifetime_ms": 400}
    lenient.on["Fetch"] = hold

    with front(lenient, server=login_as(CAROL)).dial() as conn:
        conn.send("Fetch", 12, max_wait_ms=5000)
        (fetch,) = lenient.wait_for("Fetch")
        assert conn.is_silent_for(0.5)
        conn.send("ListGroups", 0)
        assert conn.is_silent_for(0.1)
        fetch.answer({"session_id": 9})
        assert conn.receive().session_id == 9
        assert conn.receive().error_code == Error.NONE

    seen = [each.api for each in fetch.link.requests]
    assert seen[-3:] == ["SaslHandshake", "SaslAuthenticate", "ListGroups"]


@pytest.fixture
def enforcing(front):
    """Starts a proxy whose own rules let only alice write, and only to topics named "open..."."""
    acls = "allow User:alice write topic=open*\n"
    return lambda target: front(target, secured=True, sasl_lines=" ", acls=acls)


def test_rights_are_enforced_on_the_name_that_the_cluster_accepted(broker, enforcing):
    gateway = enforcing(broker.address())
    open_, closed = new_topic(broker, "open"), new_topic(broker)

    for mechanism, version in itertools.product(sasl.PASSWORD_MECHANISMS, (None, 2)):
        for user, expected in (ALICE, [0, DENIED]), (ODD, [DENIED] * 2), (ADMIN, [0, 0]):
            with gateway.dial() as conn:
                sasl.login(conn, user.using(mechanism), version)
                assert [write(conn, open_), write(conn, closed)] == expected


def test_a_name_counts_only_once_the_cluster_has_accepted_it(lenient, enforcing):
    """This cluster leaves the connection open, and would serve it."""
    gateway = enforcing(lenient)
    produce = api.produce_request(api.Topic("open"), records.batch([b"x"]))
    attempts = [
        (PLAIN, b"\0alice\0guess", {"error_code": 58}),
        (SCRAM_256, b"n,,n=alice,r=abc", {"auth_bytes": b"r=abcd,s=c2FsdA==,i=4096"}),
    ]

    for mechanism, token, answer in attempts:
        lenient.on["SaslAuthenticate"] = answer
        with gateway.dial() as conn:
            sasl.handshake(conn, mechanism)
            conn.send("SaslAuthenticate", 2, auth_bytes=token)
            conn.send("Produce", 11, **produce)
            conn.receive()
            if not conn.is_closed():
                assert conn.receive().responses[0].partition_responses[0].error_code == DENIED

    assert not lenient.requests("Produce")


def test_a_login_whose_name_the_proxy_cannot_be_sure_of_is_refused(lenient, enforcing):
    gateway = enforcing(lenient)
    doubtful = [
        (PLAIN, b"alice\0bob\0secret"),
        (PLAIN, b"alice"),
        (SCRAM_256, b"n,a=alice,n=bob,r=abc"),
        (SCRAM_256, b"n,,n=alice,r=abc,tokenauth=true"),
        (SCRAM_256, b"n,,n=alice,r=abc,tokenauth=TRUE"),
    ]

    for mechanism, token in doubtful:
        with gateway.dial() as conn:
            sasl.handshake(conn, mechanism)
            reply = conn.call("SaslAuthenticate", 2, auth_bytes=token)
            assert reply.error_code == Error.SASL_AUTHENTICATION_FAILED, token
            assert conn.is_closed()
    assert refusal(gateway.dial(), bearer.user("alice")) == Error.UNSUPPORTED_SASL_MECHANISM

    assert not lenient.requests("SaslAuthenticate")


def test_a_second_login_cannot_change_the_name(lenient, enforcing):
    """S4"""
    with enforcing(lenient).dial() as conn:
        sasl.login(conn, BOB)
        sasl.login(conn, BOB)
        with pytest.raises((LoginError, ClosedError)):
            sasl.login(conn, ADMIN)
        assert conn.is_closed()


def test_delegation_tokens_pass_only_when_the_login_is_the_clients_own(lenient, front, login_as):
    """A token made on the proxy's login would have the proxy's rights."""
    with front(lenient, server=login_as(CAROL)).dial() as conn:
        keys = {each.api_key for each in conn.call("ApiVersions", 0).api_keys}
        assert keys.isdisjoint(range(38, 42))
        conn.send("CreateDelegationToken", 3)
        assert conn.is_closed() or conn.receive().error_code != Error.NONE

    assert not lenient.requests("CreateDelegationToken")
