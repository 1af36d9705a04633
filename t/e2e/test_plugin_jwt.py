"""kafka_jwt.so: which tokens log in, and how its keys are renewed."""

import json
import os
import shutil
import time
from contextlib import ExitStack, closing

import confluent_kafka
import pytest

from rig import sasl
from rig.errors import Error
from rig.host import make_certificate, temp_folder, wait_for
from rig.observe import answers
from rig.plugins import Plugged, messages, shipped
from rig.sasl import OAUTHBEARER, User
from rig.service import Held, Service, reply
from rig.tokens import AUDIENCE, ISSUER, Key, claims, encode, key_set

REQUIRED = f"issuer={ISSUER} audience={AUDIENCE}"
ALICE = "User:alice"
UNKNOWN = "refused: the token's key is unknown"
NO_KEYS = "refused: there are no keys to check the token with"


def jwt_nginx(options, keys=None):
    nginx = Plugged(shipped("jwt"), f"{REQUIRED} {options}", "kafka_sasl OAUTHBEARER it;")
    if keys is not None:
        publish(nginx, keys)
    return nginx


def publish(nginx, keys):
    (nginx.prefix / "keys.new").write_bytes(keys)
    (nginx.prefix / "keys.new").replace(nginx.prefix / "keys.json")


def attempt(nginx, token):
    return nginx.attempt(User("", token, OAUTHBEARER))


def first_message(token):
    return f"n,,\1auth=Bearer {token}\1\1".encode()


@pytest.fixture(scope="module")
def folder():
    made = temp_folder("keys")
    yield made
    shutil.rmtree(made)


@pytest.fixture(scope="module")
def keys(folder):
    kinds = {"rsa": 2048, "weak": 1024, "ec": "P-256", "other": "P-256"}
    kinds |= {"p384": "P-384", "p521": "P-521", "secret": os.urandom(32)}
    return {kid: Key(folder, kid, kind) for kid, kind in kinds.items()}


@pytest.fixture(scope="module")
def running(keys):
    rsa = keys["rsa"]
    published = key_set(
        *(key.jwk() for kid, key in keys.items() if kid != "other"),
        rsa.jwk(kid="for-encryption", use="enc"),
        rsa.jwk(kid="for-wrapping", key_ops=["wrapKey"]),
        rsa.jwk(kid="only-rs384", alg="RS384", use="sig", key_ops=["verify"]),
        rsa.jwk(kid="exponent-1", e="AQ"),
        keys["ec"].jwk(kid="off-curve", y=keys["other"].jwk()["y"]),
        keys["ec"].jwk(kid="no-point", x=None),
        keys["ec"].jwk(kid="stray-padding", x="AAAAA=AA"),
        rsa.jwk(kid="padded-prime", p="A==="),
        {"kid": "edwards", "kty": "OKP", "crv": "Ed25519", "x": "AAAA"},
    )
    as_windows_saves_it = b"\xef\xbb\xbf" + published.replace(b"\n", b"\r\n")
    with jwt_nginx("jwks=keys.json issuer=second audience=also", as_windows_saves_it) as nginx:
        yield nginx


@pytest.fixture
def service():
    with Service() as made:
        yield made


@pytest.mark.parametrize(
    ("kid", "algorithm"),
    [("rsa", f"{family}{bits}") for family in ("RS", "PS") for bits in (256, 384, 512)]
    + [("ec", "ES256"), ("p384", "ES384"), ("p521", "ES512")],
)
def test_algorithm_takes_a_good_signature_only(running, keys, kid, algorithm):
    token = keys[kid].token(alg=algorithm)
    header, _, signature = token.split(".")
    wrong = "refused: the token's signature is wrong"

    assert attempt(running, token) == ALICE
    assert attempt(running, f"{header}.{encode(claims(sub='admin'))}.{signature}") == wrong
    assert attempt(running, token.removesuffix(signature)) == wrong
    assert attempt(running, token + "AAAA") == wrong
    assert signature not in running.log() + (running.prefix / "audit.log").read_text()


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({"iss": "second", "aud": ["web", "also"]}, ALICE),
        ({"sub": "zoë"}, "User:zoë"),
        ({"exp": 1e300}, ALICE),
        ({"account": 2**64}, ALICE),
        ({"iss": ISSUER + "/"}, "wrong issuer"),
        ({"iss": [ISSUER]}, "wrong issuer"),
        ({"iss": None}, "wrong issuer"),
        ({"aud": "kafka2"}, "wrong audience"),
        ({"aud": ["web", ["kafka"]]}, "wrong audience"),
        ({"aud": None}, "wrong audience"),
        ({"exp": None}, "no expiry"),
        ({"exp": "99999999999"}, "no expiry"),
        ({"exp": 0}, "has expired"),
        ({"exp": -1e308}, "has expired"),
        ({"nbf": "0"}, "not valid yet"),
        ({"sub": None}, "names no user"),
        ({"sub": ""}, "names no user"),
        ({"sub": 7}, "names no user"),
        ({"sub": "a" * 1025}, "name is too long"),
        ({"sub": "admin\0x"}, "claims are malformed"),
        ({"padding": "x" * 25000}, "too long"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_claims(running, keys, changes, outcome):
    result = attempt(running, keys["ec"].token(claims(**changes)))
    assert outcome in result
    assert result.startswith("User:") == outcome.startswith("User:")


@pytest.mark.parametrize(
    ("claim", "seconds", "outcome"),
    [
        ("exp", -5, ALICE),
        ("exp", -31, "refused: the token has expired"),
        ("nbf", 25, ALICE),
        ("nbf", 60, "refused: the token is not valid yet"),
    ],
)
def test_clocks_may_differ_by_the_leeway(running, keys, claim, seconds, outcome):
    assert attempt(running, keys["ec"].token(claims(**{claim: time.time() + seconds}))) == outcome


def test_json_that_parsers_read_differently_is_refused(running, keys):
    key = keys["ec"]
    for body in claims()[:-1] + b', "sub": "admin"}', claims() + b"\0", b"[]", b"[" * 20000:
        assert attempt(running, key.token(body)) == "refused: the token's claims are malformed"

    twice = key.token(raw_header=b'{"alg": "none", "alg": "ES256", "kid": "ec"}')
    for token in twice, "a", "..", "e30.e30", key.token() + ".", key.token() + "=":
        assert attempt(running, token) == "refused: the token is malformed"


def test_unsigned_and_confused_tokens_are_refused(running, keys, folder):
    refused = "refused: the token's algorithm is not allowed"
    for algorithm in "none", "None", "", None, 0:
        header = json.dumps({"alg": algorithm, "kid": "rsa"}).encode()
        assert attempt(running, f"{encode(header)}.{encode(claims())}.") == refused

    assert attempt(running, Key(folder, "rsa", keys["rsa"].public()).token()) == refused
    assert attempt(running, keys["secret"].token()) == refused


def test_key_must_fit_the_token(running, keys):
    rsa, misfit = keys["rsa"], "refused: the token's algorithm does not fit its key"

    assert attempt(running, rsa.token(kid="only-rs384", alg="RS384")) == ALICE
    assert attempt(running, rsa.token(kid="only-rs384")) == misfit
    assert attempt(running, rsa.token(kid="ec")) == misfit
    assert attempt(running, keys["ec"].token(alg="ES384")) == misfit
    assert attempt(running, rsa.token(kid=None)) == ALICE
    for kid in "for-encryption", "for-wrapping", "exponent-1", 7:
        assert attempt(running, rsa.token(kid=kid)) == UNKNOWN
    assert attempt(running, keys["weak"].token()) == UNKNOWN

    for kid in "weak", "exponent-1", "off-curve", "no-point", "stray-padding", "padded-prime":
        assert running.log_lines(f"key .*{kid}.* is not used")


def test_token_cannot_bring_its_own_key(running, keys, service):
    own = keys["other"]
    service.answer = reply(200, key_set(own.jwk()))

    assert attempt(running, own.token(jku=service.url, x5u=service.url, jwk=own.jwk())) == UNKNOWN
    assert "is wrong" in attempt(running, own.token(kid=None, jwk=own.jwk()))
    assert "critical" in attempt(running, keys["ec"].token(crit=["b64"], b64=True))
    assert service.requests == []


@pytest.mark.parametrize(
    ("message", "outcome"),
    [
        ("n,a=alice,\1auth=Bearer {}\1\1", ALICE),
        ("n,,\1host=x y\1auth=bEARER   {}\1traceId=a=b\1\1", ALICE),
        ("n,a=admin,\1auth=Bearer {}\1\1", "refused: the authorization id is not the token's user"),
        ("n,a=alic,\1auth=Bearer {}\1\1", "refused: the authorization id is not the token's user"),
        ("y,,\1auth=Bearer {}\1\1", None),
        ("n,a=,\1auth=Bearer {}\1\1", None),
        ("n,,\1auth=Basic {}\1\1", None),
        ("n,,\1auth=Bearer {}\1", None),
        ("n,,\1auth=Bearer {}\1\1x", None),
        ("n,,\1auth=Bearer {}\0\1\1", None),
        ("n,,\1auth=Bearer {0}\1auth=Bearer {0}\1\1", None),
        ("n,,\1auth=Bearer {}\1a-b=c\1\1", None),
        ("n,,\1\1", None),
        ("", None),
    ],
)
def test_first_message(running, keys, message, outcome):
    steps = messages(message.format(keys["ec"].token()).encode())
    malformed = "refused: the OAUTHBEARER message is malformed"
    assert running.outcome(steps, OAUTHBEARER) == (outcome or malformed)


def test_refusal_has_an_error_round_and_no_second_chance(running, keys):
    with running.begin(OAUTHBEARER, first_message(keys["ec"].token(claims(exp=1)))) as conn:
        answer = conn.receive()
        assert answer.error_code == Error.NONE
        assert json.loads(answer.auth_bytes) == {"status": "invalid_token"}

        answer = conn.call("SaslAuthenticate", 2, auth_bytes=first_message(keys["ec"].token()))
        assert answer.error_code == Error.SASL_AUTHENTICATION_FAILED


def test_session_lasts_as_long_as_its_token(running, keys):
    with running.dial() as conn:
        for seconds in 600, 7200:
            token = keys["ec"].token(claims(exp=time.time() + seconds))
            lifetime_ms = sasl.login(conn, User("", token, OAUTHBEARER))
            assert (seconds - 20) * 1000 < lifetime_ms <= seconds * 1000


@pytest.mark.parametrize(("seconds", "most_ms"), [(0.5, 5000), (-5, 5000), (-26, 4000)])
def test_a_token_at_its_end_serves_for_a_moment_within_the_leeway(running, keys, seconds, most_ms):
    with running.dial() as conn:
        token = keys["ec"].token(claims(exp=time.time() + seconds))
        lifetime_ms = sasl.login(conn, User("", token, OAUTHBEARER))
        assert 1000 < lifetime_ms <= most_ms
        assert answers(conn)


def test_librdkafka_logs_in(running, keys):
    settings = {
        "bootstrap.servers": running.address(),
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": OAUTHBEARER,
        "oauth_cb": lambda _: (keys["rsa"].token(), time.time() + 3600, "alice", {"trace": "1"}),
    }
    reports = []
    producer = confluent_kafka.Producer(settings)
    producer.produce("by-token", b"x", on_delivery=lambda error, _: reports.append(error))
    producer.flush(30)
    assert reports == [None]


def test_options_choose_claim_algorithms_and_leeway(keys, folder):
    short = Key(folder, "short", b"sixteen bytes...")
    published = key_set(*(key.jwk() for key in (keys["rsa"], keys["ec"], keys["secret"], short)))
    options = "jwks=keys.json claim=azp algorithms=RS256,HS256 leeway=0 principal_prefix=User:sso-"
    body = claims(azp="app")

    with jwt_nginx(options, published) as nginx:
        assert attempt(nginx, keys["rsa"].token(body)) == "User:sso-app"
        assert attempt(nginx, keys["secret"].token(body)) == "User:sso-app"
        assert attempt(nginx, short.token(body)) == UNKNOWN
        assert "not allowed" in attempt(nginx, keys["ec"].token(body))
        assert "names no user" in attempt(nginx, keys["rsa"].token())
        assert "expired" in attempt(nginx, keys["rsa"].token(claims(azp="a", exp=time.time() - 1)))

        confused = Key(folder, "rsa", keys["rsa"].public())
        assert "does not fit" in attempt(nginx, confused.token(body))


def test_file_is_followed_through_rotation_and_damage(keys):
    old, new = keys["ec"], keys["other"]
    with jwt_nginx("jwks=keys.json refresh=20ms", key_set(old.jwk())) as nginx:
        assert attempt(nginx, old.token()) == ALICE

        publish(nginx, key_set(new.jwk()))
        wait_for(lambda: attempt(nginx, old.token()) == UNKNOWN, "the old key to go")
        assert attempt(nginx, new.token()) == ALICE

        publish(nginx, b'{"keys": [')
        nginx.wait_for_log("not valid JSON.*the last good ones stay")
        assert attempt(nginx, new.token()) == ALICE

        publish(nginx, key_set())
        nginx.wait_for_log("has no signing key")
        assert attempt(nginx, new.token()) == UNKNOWN


def test_new_worker_does_not_revive_a_removed_key(keys):
    with jwt_nginx("jwks=keys.json refresh=1h", key_set(keys["ec"].jwk())) as nginx:
        publish(nginx, key_set(keys["other"].jwk()))
        nginx.kill_worker(*nginx.worker_pids())
        assert attempt(nginx, keys["ec"].token()) == UNKNOWN


def test_file_that_workers_cannot_read_serves_from_the_master(keys):
    nginx = jwt_nginx("jwks=keys.json", key_set(keys["ec"].jwk()))
    (nginx.prefix / "keys.json").chmod(0o600)
    with nginx:
        if os.geteuid() != 0:
            (nginx.prefix / "keys.json").chmod(0)
            nginx.kill_worker(*nginx.worker_pids())
        nginx.wait_for_log("Permission denied; the last good ones stay")
        assert attempt(nginx, keys["ec"].token()) == ALICE


def test_unknown_key_is_fetched_once_and_delays_nobody_else(keys, service):
    old, new = keys["ec"], keys["other"]
    service.answer = reply(200, key_set(old.jwk()))

    with jwt_nginx(f"jwks={service.url} refetch=1h timeout=1m") as nginx, ExitStack() as stack:
        wait_for(lambda: service.requests, "the first fetch")
        assert attempt(nginx, old.token()) == ALICE

        service.answer = Held(reply(200, key_set(new.jwk())))
        message = first_message(new.token())
        waiting = [stack.enter_context(nginx.begin(OAUTHBEARER, message)) for _ in range(10)]
        wait_for(lambda: len(service.requests) == 2, "the second fetch")
        waiting.pop().close()
        assert attempt(nginx, old.token()) == ALICE

        service.requests[1].released = True
        for conn in waiting:
            answer = conn.receive()
            assert (answer.error_code, answer.auth_bytes) == (Error.NONE, b"")

        for kid in "ec", "a", "b":
            assert attempt(nginx, old.token(kid=kid)) == UNKNOWN
        assert len(service.requests) == 2


def test_url_that_goes_wrong_keeps_the_last_keys(keys, service):
    old, new = keys["ec"], keys["other"]
    rotated = key_set(new.jwk())
    service.answer = reply(503)

    with jwt_nginx(f"jwks={service.url} refresh=20ms timeout=500ms") as nginx:
        assert attempt(nginx, old.token()) == NO_KEYS
        service.answer = reply(200, key_set(old.jwk()))
        wait_for(lambda: attempt(nginx, old.token()) == ALICE, "the keys")

        for answer, complaint in [
            (reply(500, rotated), "status 500"),
            (reply(302, b"", "Location: /moved"), "status 302"),
            (reply(200, b"<html>"), "not valid JSON"),
            (reply(200, {"issuer": ISSUER}), "not a key set"),
            (reply(200, key_set(*[new.jwk()] * 129)), "more than 128 keys"),
            (reply(200, rotated + b" " * 2**20), "longer than 1 MiB"),
            (Held(), "timed out"),
        ]:
            service.answer = answer
            nginx.wait_for_log(f"{complaint}.*the last good ones stay")
            assert attempt(nginx, old.token()) == ALICE

        service.answer = reply(200, rotated)
        wait_for(lambda: attempt(nginx, old.token()) == UNKNOWN, "the old key to go")
        assert {request.path for request in service.requests} == {"/"}


def test_lasting_timeout_is_logged_once(service):
    service.answer = Held()
    with jwt_nginx(f"jwks={service.url} refresh=1ms timeout=20ms") as nginx:
        wait_for(lambda: len(service.requests) > 30, "many reads")
        assert len(nginx.log_lines("cannot renew the keys")) == 1


def test_https_is_verified(keys, folder):
    certificate, key = make_certificate(folder)
    with Service(tls=(certificate, key)) as service:
        service.answer = reply(200, key_set(keys["ec"].jwk()))
        with jwt_nginx(f"jwks={service.url}") as nginx:
            assert attempt(nginx, keys["ec"].token()) == NO_KEYS
            assert nginx.log_lines("cannot renew the keys.*certificate")

            nginx.options += f" ca_file={certificate}"
            nginx.reload()
            assert attempt(nginx, keys["ec"].token()) == ALICE


def test_hanging_url_holds_up_neither_reload_nor_stop(keys, service):
    service.answer = Held()
    message = first_message(keys["ec"].token())
    with jwt_nginx(f"jwks={service.url} timeout=1h") as nginx:
        with nginx.begin(OAUTHBEARER, message):
            wait_for(lambda: service.requests, "the fetch")
            nginx.wait_for_exit(nginx.reload())
        with nginx.begin(OAUTHBEARER, message):
            nginx.stop()


def test_mistakes_stop_nginx_t(keys):
    nginx = jwt_nginx("", key_set(keys["ec"].jwk()))
    good = f"{REQUIRED} jwks=keys.json"
    with closing(nginx):
        for options, complaint in [
            (REQUIRED, "jwks= is missing"),
            ("jwks=keys.json audience=a", "issuer= is missing"),
            ("jwks=keys.json issuer=a", "audience= is missing"),
            (f"{good} audiences=a", "unknown or repeated option"),
            (f"{good} jwks=keys.json", "unknown or repeated option"),
            (f"{good} algorithms=ES256,none", "is not supported"),
            (f"{good} algorithms=RS256", "no signing key that suits"),
            (f"{good} leeway=-1s", "not a valid time"),
            (f"{good} refresh=0", "not a valid time"),
            (f"{good} ca_file=certificate.pem", "needs an https:// URL"),
            (f"{REQUIRED} jwks=missing.json", "No such file"),
            (f"{REQUIRED} jwks=certificate.pem", "line 1 is not valid JSON"),
            (f"{REQUIRED} jwks=http://id.invalid/", "only for loopback"),
            (f"{REQUIRED} jwks=http://127.0.0.1.invalid/", "only for loopback"),
            (f"{REQUIRED} jwks=ftp://127.0.0.1/", "must be a file or https://"),
            (f"{REQUIRED} jwks=https://a:b@127.0.0.1/", "no user or password"),
            (f"{REQUIRED} jwks=https://127.0.0.1/ algorithms=HS256", "needs a file"),
            (f"{REQUIRED} jwks=https://127.0.0.1/ ca_file=keys.json", "no PEM certificate"),
        ]:
            nginx.options = options
            assert complaint in nginx.config_error(), options
