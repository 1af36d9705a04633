"""kafka_http.so: what it asks, which replies allow, and a service that misbehaves."""

import socket
from base64 import b64encode
from contextlib import ExitStack, closing

import pytest

from rig import sasl
from rig.api import unique_name
from rig.errors import Error
from rig.host import LOOPBACK, make_certificate, wait_for
from rig.plugins import Plugged, allowed_topics, ask_about, may_describe, messages, shipped
from rig.sasl import OAUTHBEARER, PLAIN, User
from rig.service import Held, Service, reply

ALICE = User("alice", "pass:wörd\r\n", PLAIN)
BEARER = User("", "an.opaque-token==", OAUTHBEARER)

LOGS_IN = "kafka_sasl PLAIN it; kafka_sasl OAUTHBEARER it;"
AUTHORIZES = "kafka_authorize it;"
PATIENT = "kafka_auth_timeout 5m;"


def http_nginx(options, uses=LOGS_IN + AUTHORIZES, **more):
    return Plugged(shipped("http"), options, uses, **more)


def both(service):
    return f"login={service.url}/login authorize={service.url}/allow"


def logged_in(nginx):
    conn = nginx.dial()
    sasl.login(conn, ALICE)
    return conn


def hang_on_slow(request):
    basic = request.headers.get("Authorization", "")
    is_slow = b"slow" in request.body or b64encode(b"slow:x").decode() in basic
    return Held(reply(204)) if is_slow else reply(204)


@pytest.fixture(scope="module")
def shared():
    with Service() as service, http_nginx(both(service)) as nginx:
        yield service, nginx


@pytest.fixture
def running(shared):
    return shared[1]


@pytest.fixture
def asked(shared):
    """The service behind `running`, which allows all and has been asked nothing."""
    service = shared[0]
    service.answer, service.requests = reply(204), []
    return service


@pytest.fixture
def service():
    with Service() as made:
        yield made


def test_requests(running, asked):
    topic = unique_name() + '"\n\0é'
    with running.dial() as conn:
        conn.client_id = "app\r\nX-Kafka-User: admin"
        sasl.login(conn, ALICE)
        assert may_describe(conn, topic)

    login, access = asked.requests
    basic = b64encode(f"alice:{ALICE.password}".encode()).decode()
    assert (login.method, login.path) == ("GET", "/login")
    assert login.headers["Authorization"] == f"Basic {basic}"
    assert login.headers["X-Real-IP"] == LOOPBACK
    assert login.headers["X-Kafka-Client-Id"] == "app%0D%0AX-Kafka-User%3A%20admin"
    assert "X-Kafka-User" not in login.headers

    assert (access.method, access.path) == ("POST", "/allow")
    assert access.headers["Content-Type"] == "application/json"
    assert "Authorization" not in access.headers
    assert access.input == {
        "principal": "User:alice",
        "operation": "Describe",
        "resource": "Topic",
        "name": topic,
        "any": False,
        "address": LOOPBACK,
    }
    assert access.connection == login.connection
    assert basic not in running.log()


def test_idempotent_producer_asks_about_any_topic(running, asked):
    with logged_in(running) as conn:
        asked.answer = lambda request: reply(200, {"result": request.input["any"]})
        assert conn.call("InitProducerId", 4, transactional_id=None).error_code == Error.NONE

    expected = {"operation": "Write", "resource": "Topic", "name": "", "any": True}
    assert any(expected.items() <= each.input.items() for each in asked.requests[1:])


REPLIES = {
    "204": (reply(204), True),
    "empty 200": (reply(200), True),
    "empty 200 of JSON's type": (reply(200, b"", "Content-Type: application/json"), True),
    "empty 200 of no length": (b"HTTP/1.0 200 OK\r\n\r\n", True),
    "204 of no length": (b"HTTP/1.0 204 OK\r\nContent-Type: application/json\r\n\r\n", True),
    "long number": (reply(200, {"result": True, "id": 2**64}), True),
    "true": (reply(200, {"result": True, "decision_id": "1"}), True),
    "allow": (reply(200, {"result": {"allow": True}}), True),
    "chunked": (
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        b'f\r\n{"result":true}\r\n0\r\n\r\n',
        True,
    ),
    "false": (reply(200, {"result": False}), False),
    "false with a user": (reply(200, {"result": False}, "X-Kafka-User: alice"), False),
    "allow false": (reply(200, {"result": {"allow": False}}), False),
    "undefined": (reply(200, {}), False),
    "no allow": (reply(200, {"result": {}}), False),
    "string": (reply(200, {"result": "true"}), False),
    "number": (reply(200, {"result": {"allow": 1}}), False),
    "bare true": (reply(200, True), False),
    "twice": (reply(200, b'{"result": false, "result": true}'), False),
    "page": (reply(200, b"<html>Welcome</html>"), False),
    "health check": (reply(200, b"ok"), False),
    "401": (reply(401), False),
    "403": (reply(403, {"result": True}), False),
    "404": (reply(404), False),
    "500": (reply(500, {"result": True}), False),
    "redirect": (reply(307, b"", "Location: /elsewhere"), False),
    "long body": (reply(200, b'{"result": true}' + b" " * 65536), False),
    "long headers": (reply(204, b"", *["Filler: " + "x" * 1000] * 70), False),
    "cut in the headers": (b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nCon", False),
    "cut after a 100": (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n", False),
    "cut before the body": (reply(200, b"12345", "Connection: close")[:-5], False),
    "cut before JSON of no length": (
        b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n",
        False,
    ),
    "not HTTP": (b"\0\1\2 garbage\r\n\r\n", False),
    "nothing": (b"", False),
}


@pytest.mark.parametrize("case", REPLIES)
def test_reply(running, asked, case):
    with logged_in(running) as conn:
        asked.answer, allows = REPLIES[case]
        assert may_describe(conn, unique_name()) == allows
    assert (running.attempt(ALICE) == "User:alice") == allows
    assert {request.path for request in asked.requests} == {"/login", "/allow"}


def test_service_names_the_user(running, asked):
    unnamed = "refused: the service did not name one valid user; see user_header="
    assert running.attempt(BEARER) == unnamed
    assert asked.requests[0].headers["Authorization"] == f"Bearer {BEARER.password}"

    asked.answer = reply(204, b"", "x-kafka-user:  bob ")
    assert running.attempt(ALICE) == running.attempt(BEARER) == "User:bob"
    assert running.outcome(sasl.oauthbearer(BEARER, "bob"), OAUTHBEARER) == "User:bob"
    assert "authorization id" in running.outcome(sasl.oauthbearer(BEARER, "eve"), OAUTHBEARER)

    for headers in ["X-Kafka-User:"], ["X-Kafka-User: a", "X-Kafka-User: b"]:
        asked.answer = reply(204, b"", *headers)
        assert running.attempt(ALICE) == unnamed


@pytest.mark.parametrize("user", [ALICE, BEARER], ids=["plain", "bearer"])
def test_client_cannot_tell_how_the_service_refused_it(running, asked, user):
    def seen(answer):
        asked.answer = answer
        with running.begin(user.mechanism, next(sasl.exchange(user))) as conn:
            return conn.receive()

    wrong_password = seen(reply(401))
    for status in 302, 400, 404, 423, 500:
        assert seen(reply(status)) == wrong_password
        running.wait_for_log(rf"\[error\].*the service answered {status}")
    assert seen(reply(200, b"no such user")) == wrong_password

    for status in 502, 503, 504:
        assert "could not be checked" in seen(reply(status)).error_message


def test_refused_token_has_an_error_round(running, asked):
    asked.answer = reply(401)
    with running.begin(OAUTHBEARER, next(sasl.oauthbearer(BEARER))) as conn:
        assert conn.receive().auth_bytes == b'{"status":"invalid_token"}'
        answer = conn.call("SaslAuthenticate", 2, auth_bytes=b"\1")
        assert answer.error_code == Error.SASL_AUTHENTICATION_FAILED
        assert answer.error_message == '{"status":"invalid_token"}'


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        (PLAIN, b"\0alice:pass\0word"),
        (PLAIN, b"\0alice\r\n\0x"),
        (PLAIN, b"\0alice \0x"),
        (PLAIN, b"\0al\xffice\0x"),
        (PLAIN, b"\0alice\0"),
        (PLAIN, b"\0\0x"),
        (PLAIN, b"\0alice\0x\0y"),
        (PLAIN, b"admin\0alice\0x"),
        (PLAIN, b"\0alice\0" + b"x" * 32769),
        (OAUTHBEARER, b"n,,\1auth=Bearer x\r\nX-Admin: 1\1\1"),
        (OAUTHBEARER, b"n,a=bob\0x,\1auth=Bearer x\1\1"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_unclean_login_never_reaches_the_service(running, asked, mechanism, message):
    assert running.outcome(messages(message), mechanism).startswith("refused")
    assert asked.requests == []


def test_name_that_is_not_utf8_is_denied(running, asked):
    with logged_in(running) as conn:
        conn.send("Metadata", 4, b"\0\0\0\1\0\2a\xff\0")
        denied = Error.TOPIC_AUTHORIZATION_FAILED.to_bytes(2) + b"\0\2a\xff"
        assert denied in conn.receive_frame()
    assert len(asked.requests) == 1


def test_large_request_is_answered_in_full(running, asked):
    topics = [unique_name() for _ in range(1500)]
    wanted = set(topics[::2])
    with logged_in(running) as conn:
        asked.answer = lambda request: reply(200, {"result": request.input["name"] in wanted})
        ask_about(conn, *topics)
        assert allowed_topics(conn) == wanted


def test_caches(service):
    options = f"authorize={service.url} cache=1h deny_cache=100ms"
    with http_nginx(options, AUTHORIZES) as nginx, nginx.dial() as conn:
        assert may_describe(conn, "kept")
        service.answer = reply(403)
        assert may_describe(conn, "kept")
        assert not may_describe(conn, "late")
        service.answer = reply(204)
        wait_for(lambda: may_describe(conn, "late"), "the denial to lapse", timeout=4)

    options = f"authorize={service.url} cache=100ms deny_cache=1h"
    with http_nginx(options, AUTHORIZES) as nginx, nginx.dial() as conn:
        service.answer = reply(500)
        assert not may_describe(conn, "topic")
        service.answer = reply(204)
        assert may_describe(conn, "topic")
        service.answer = reply(403)
        wait_for(lambda: not may_describe(conn, "topic"), "the grant to lapse", timeout=4)
        service.answer = reply(204)
        assert not may_describe(conn, "topic")


def test_hanging_service_stalls_only_those_who_wait_on_it(service):
    service.answer = hang_on_slow
    nginx = http_nginx(f"{both(service)} timeout=5m", server=PATIENT)

    with nginx, ExitStack() as stack:
        stuck = stack.enter_context(logged_in(nginx))
        ask_about(stuck, "slow")
        logins = [stack.enter_context(nginx.begin(PLAIN, b"\0slow\0x")) for _ in range(100)]
        wait_for(lambda: len(service.requests) == 102, "every question")
        held = service.requests[1:]

        with logged_in(nginx) as conn:
            assert may_describe(conn, "quick")

        for conn in logins:
            conn.close()
        wait_for(lambda: sum(each.abandoned for each in held) == 100, "transfers to be cancelled")

        for request in held:
            request.released = True
        assert allowed_topics(stuck) == {"slow"}


def test_full_logins_leave_room_for_those_inside(service):
    service.answer = hang_on_slow
    nginx = http_nginx(f"{both(service)} timeout=5m max_requests=1", server=PATIENT)

    with nginx, logged_in(nginx) as inside:
        with nginx.begin(PLAIN, b"\0slow\0x"):
            wait_for(lambda: len(service.requests) == 2, "the question")
            assert "raise max_requests=" in nginx.attempt(ALICE)
            assert may_describe(inside, "quick")
        wait_for(lambda: nginx.attempt(ALICE) == "User:alice", "room")


def test_slow_service_denies(service):
    service.answer = Held()
    with http_nginx(f"login={service.url} timeout=100ms", LOGS_IN) as nginx:
        assert "timed out" in nginx.attempt(ALICE)
        assert nginx.log_lines(r"\[error\].*timed out")


def test_dead_service_denies():
    with socket.socket() as unheard:
        unheard.bind((LOOPBACK, 0))
        url = f"http://{LOOPBACK}:{unheard.getsockname()[1]}"
        with http_nginx(f"authorize={url}", AUTHORIZES) as nginx, nginx.dial() as conn:
            assert not may_describe(conn, "topic")
            nginx.wait_for_log(r"\[error\].*cannot ask the service")


def test_hanging_questions_hold_up_neither_reload_nor_stop(service):
    service.answer = hang_on_slow
    with http_nginx(f"{both(service)} timeout=5m", server=PATIENT) as nginx:
        for leave in lambda: nginx.wait_for_exit(nginx.reload()), nginx.stop:
            service.requests.clear()
            with logged_in(nginx) as conn, nginx.begin(PLAIN, b"\0slow\0x"):
                ask_about(conn, "slow")
                wait_for(lambda: len(service.requests) == 3, "the questions")
                leave()


def test_https_is_verified_and_secrets_come_from_the_master(tmp_path):
    certificate, key = make_certificate(tmp_path)
    secrets = tmp_path / "headers"
    secrets.write_bytes(b"\xef\xbb\xbf# OPA\r\n\r\n\tAuthorization: Bearer s3cret \r\nX-Site: a")
    secrets.chmod(0o600)

    with Service(tls=(certificate, key)) as service:
        nginx = http_nginx(f"authorize={service.url} header_file={secrets}", AUTHORIZES)
        with nginx:
            with nginx.dial() as conn:
                assert not may_describe(conn, "topic")
            nginx.wait_for_log("cannot ask the service.*certificate")

            nginx.options += f" ca_file={certificate}"
            nginx.reload()
            with nginx.dial() as conn:
                assert may_describe(conn, "topic")

            (request,) = service.requests
            assert request.headers["Authorization"] == "Bearer s3cret"
            assert request.headers["X-Site"] == "a"
            assert "s3cret" not in nginx.log()


def test_unix_socket_and_user_header():
    nginx = http_nginx("login=http://localhost/ unix_socket=auth.sock user_header=Remote-User")
    nginx.uses = LOGS_IN
    with Service(unix=nginx.prefix / "auth.sock") as service, nginx:
        service.answer = reply(204, b"", "Remote-User: bob", "X-Kafka-User: eve")
        assert nginx.attempt(ALICE) == "User:bob"

        service.answer = reply(204)
        assert "did not name one valid user" in nginx.attempt(ALICE)


def test_proxy_in_the_environment_is_ignored(service):
    with Service() as proxy:
        main = f"env http_proxy={proxy.url}; env ALL_PROXY={proxy.url};"
        with http_nginx(f"login={service.url}", LOGS_IN, main=main) as nginx:
            assert nginx.attempt(ALICE) == "User:alice"
        assert (len(service.requests), proxy.requests) == (1, [])


def test_mistakes_stop_nginx_t():
    good = "login=http://127.0.0.1/"
    with closing(http_nginx("", LOGS_IN)) as nginx:
        (nginx.prefix / "bare").write_text("# the token\ns3cret\n")
        (nginx.prefix / "bearer").write_text("authorization: Bearer s3cret\n")
        (nginx.prefix / "wide").write_text("X-Key: s3cret\n", encoding="utf-16")

        for options, complaint in [
            ("", "nothing to ask"),
            ("login=file:///dev/null", "valid http:// or https:// URL"),
            ("login=http://a:s3cret@127.0.0.1/", "no user or password"),
            (f"{good} {good}", "unknown or repeated option"),
            (f"{good} cache=1s", "cache= needs authorize="),
            (f"{good} timeout=0", "not a valid time"),
            (f"{good} timeout=99999999999999999999d", "not a valid time"),
            (f"{good} max_requests=0", "must be from 1"),
            (f"{good} user_header=a:b", "not a header's name"),
            (f"{good} ca_file=certificate.pem", "needs an https:// URL"),
            (f"{good} unix_socket={'x' * 108}", "too long"),
            (f"{good} header_file=missing", "No such file"),
            (f"{good} header_file=bare", "line 2: write it as"),
            (f"{good} header_file=bearer", "login= needs Authorization"),
            (f"{good} header_file=wide", "save it as UTF-8"),
        ]:
            nginx.options = options
            said = nginx.config_error()
            assert complaint in said and "s3cret" not in said, nginx.options

        nginx.options = "login=http://auth.invalid/"
        result = nginx.test_config()
        assert result.returncode == 0 and "auth.invalid in the clear" in result.stderr
