"""The audit log and the `$kafka_*` variables, and what no log may hold."""

import contextlib
import json
import signal
from base64 import b64encode
from datetime import datetime

import pytest

from rig import access, api, bearer, records, sasl
from rig.access import allow
from rig.errors import Error
from rig.host import LOOPBACK, wait_for
from rig.observe import answers
from rig.sasl import PLAIN, SCRAM_256, SCRAM_512, User
from rig.secured import ADMIN, ALICE

AUDIT = "kafka_audit_log audit.log;"
VARIABLES = ("principal", "client_id", "client_software", "requests", "close_reason")
FIELDS = ", ".join(f'"{name}": "$kafka_{name}"' for name in VARIABLES)
ACCESS = f"""log_format all escape=json '{{"port": $remote_port, {FIELDS}}}';
             access_log access.log all;"""

HOSTILE = 'a"b\\c\r\nFORGED [error] %s%n\x1b[2J\x7f\t$remote_addr é'


@pytest.fixture
def nginx(start_secured):
    return start_secured(stream=AUDIT + ACCESS)


def entries(nginx, event, count=1, **wanted):
    """Waits for so many audit lines with these fields, and returns them without their time."""

    def found():
        lines = [each for each in nginx.audited(event) if wanted.items() <= each.items()]
        return lines if len(lines) >= count else None

    lines = wait_for(found, f"{count} {event} with {wanted}", timeout=10)
    for each in lines:
        assert abs(datetime.fromisoformat(each.pop("time")).timestamp() - now()) < 120
    return lines


def now():
    return datetime.now().timestamp()


def logged(nginx, conn):
    """Closes the connection, and returns its line of the access log."""
    port = conn.socket.getsockname()[1]
    conn.close()

    def lines():
        text = (nginx.prefix / "access.log").read_text()
        return [each for each in map(json.loads, text.split("\n")[:-1]) if each["port"] == port]

    return wait_for(lines, "the access log")[-1]


def try_login(nginx, user, client_id="rig"):
    with nginx.dial() as conn, contextlib.suppress(sasl.LoginError):
        conn.client_id = client_id
        sasl.login(conn, user)


@pytest.mark.parametrize("mechanism", [PLAIN, SCRAM_512])
def test_logins_and_failures_are_audited(nginx, mechanism):
    try_login(nginx, ALICE.using(mechanism), "good")
    try_login(nginx, User("alice", "wrong", mechanism), "bad")
    try_login(nginx, User("nobody", "wrong", mechanism), "bad")

    common = {"address": LOOPBACK, "mechanism": mechanism}
    assert len(entries(nginx, "login", client_id="good", principal="User:alice", **common)) == 1
    failures = entries(nginx, "login_failed", 2, client_id="bad", **common)
    assert [each["user"] for each in failures] == ["alice", "nobody"]
    assert all(each["reason"] and not each.get("principal") for each in failures)
    assert not [each for each in nginx.audited("login") if each["client_id"] == "bad"]


def test_a_denial_is_audited_and_allowed_traffic_is_not(nginx):
    with nginx.connect() as admin, nginx.connect(user=ALICE) as conn:
        topic = api.create_topic(admin)
        api.append(admin, topic, records.batch([b"x"]))
        result = api.produce(conn, topic, records.batch([b"x"]))
        assert result.error_code == Error.TOPIC_AUTHORIZATION_FAILED

    assert entries(nginx, "denied") == [
        {
            "event": "denied",
            "service": "main",
            "principal": "User:alice",
            "address": LOOPBACK,
            "client_id": "rig",
            "api": "Produce",
            "operation": "Write",
            "resource": "Topic",
            "name": topic.name,
        }
    ]
    assert [each["api"] for each in nginx.audited("change")] == ["CreateTopics"]


def test_each_admin_change_is_audited_with_what_it_changed(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
        acl = allow(ALICE, "read", "topic", topic.name)
        access.create_acls(conn, acl)
        access.delete_acls(conn, acl)
        access.alter_credentials(conn, upsertions=[access.upsertion(User(topic.name, "secret"))])
        access.set_quotas(conn, {"user": topic.name}, request_percentage=1000.5)
        setting = {"name": "retention.ms", "config_operation": 0, "value": "1000"}
        resource = {"resource_type": 2, "resource_name": topic.name, "configs": [setting]}
        conn.call("IncrementalAlterConfigs", 1, resources=[resource])
        api.delete_topic(conn, topic)

    changes = entries(nginx, "change", 7, principal=ADMIN.principal, address=LOOPBACK)
    assert [each["api"] for each in changes] == [
        "CreateTopics",
        "CreateAcls",
        "DeleteAcls",
        "AlterUserScramCredentials",
        "AlterClientQuotas",
        "IncrementalAlterConfigs",
        "DeleteTopics",
    ]
    assert all(topic.name in json.dumps(each["request"]) and each["response"] for each in changes)
    assert "1000.5" in json.dumps(changes[4]["request"])


def test_a_topic_that_a_request_creates_by_naming_it_is_audited_once(nginx):
    nginx.grant(allow(ALICE, "describe", "topic", "*"), allow(ALICE, "describe", "group", "g"))
    nginx.grant(allow(ALICE, "create", "topic", "new", prefixed=True))
    with nginx.connect() as admin:
        for name in "new-old", "new.clash":
            api.create_topic(admin, name=name)
    names = ["new-old", "new_clash", "new-1", "denied", "new illegal", "new-2", "new-1"]

    with nginx.connect(user=ALICE) as conn:
        conn.call("Metadata", 12, topics=[{"name": "new-3"}], allow_auto_topic_creation=False)
        for _ in range(2):
            topics = [{"name": name} for name in names]
            conn.call("Metadata", 12, topics=topics, allow_auto_topic_creation=True)
            conn.call("FindCoordinator", 3, key="g")

    changes = entries(nginx, "change", principal=ALICE.principal, address=LOOPBACK)
    assert [(each["api"], each["created"]) for each in changes] == [
        ("Metadata", "new-1"),
        ("Metadata", "new-2"),
        ("FindCoordinator", "__consumer_offsets"),
    ]
    assert len(nginx.log_lines("cannot create a topic.*differs from it only")) == 2


def test_kafka_audit_log_off_overrides_the_stream_level(start_secured):
    nginx = start_secured(stream=AUDIT, server="kafka_audit_log off;")
    try_login(nginx, User("alice", "wrong"))
    nginx.stop()
    assert nginx.audited() == []


def test_usr1_reopens_the_audit_log(nginx):
    old = (nginx.prefix / "audit.log").rename(nginx.prefix / "audit.old")
    nginx.send_signal(signal.SIGUSR1)
    wait_for(lambda: len(nginx.log_lines("reopening logs")) > nginx.workers, "every worker")

    try_login(nginx, ALICE, "after")

    assert entries(nginx, "login", client_id="after")
    assert "after" not in old.read_text()


def test_the_variables_describe_the_session(nginx):
    conn = nginx.dial()
    conn.client_id = "billing-7"
    conn.call("ApiVersions", 3, client_software_name="rig", client_software_version="1.2")
    sasl.login(conn, ALICE)
    conn.call("Metadata", 12, topics=[])

    line = logged(nginx, conn)

    assert (line["principal"], line["client_id"]) == ("User:alice", "billing-7")
    assert (line["client_software"], line["requests"]) == ("rig/1.2", "4")


def test_kafka_principal_is_empty_until_a_login_succeeds(nginx):
    failed = nginx.dial()
    with pytest.raises(sasl.LoginError):
        sasl.login(failed, User(ADMIN.name, "wrong"))
    assert logged(nginx, failed)["principal"] == ""

    identity = nginx.authority.issue("/O=Acme/CN=app")
    for shown, principal in (identity, "User:CN=app,O=Acme"), (None, "User:ANONYMOUS"):
        conn = nginx.connect_with(shown)
        conn.call("Metadata", 12, topics=[])
        assert logged(nginx, conn)["principal"] == principal


def test_kafka_close_reason_tells_the_causes_apart(start_secured):
    nginx = start_secured(stream=ACCESS, server="kafka_auth_timeout 1s;")
    ended = {cause: nginx.dial() for cause in ("deadline", "password", "size", "early")}
    with pytest.raises(sasl.LoginError):
        sasl.login(ended["password"], User("alice", "wrong"))
    ended["size"].send_raw(b"\x7f\xff\xff\xff")
    ended["early"].send("Metadata", 12)
    assert all(each.is_closed() for each in ended.values())
    ended["client"] = nginx.connect()

    reasons = {cause: logged(nginx, conn)["close_reason"] for cause, conn in ended.items()}

    assert reasons == {
        "deadline": "login_timeout",
        "password": "login_failed",
        "size": "refused",
        "early": "login_failed",
        "client": "client",
    }


def test_kafka_close_reason_names_the_limit_that_ended_a_session(start_secured):
    limits = "kafka_idle_timeout 1s; kafka_auth_lifetime 100ms; kafka_max_pending_logins 1;"
    nginx = start_secured(workers=1, stream=ACCESS, server=limits)
    crowded = nginx.dial()
    crowded.call("ApiVersions", 0)
    ended = {"crowded": crowded, "idle": nginx.connect(), "login_expired": nginx.connect()}
    wait_for(lambda: not answers(ended["login_expired"]), "the login to expire")

    for reason, conn in ended.items():
        assert conn.is_closed()
        assert logged(nginx, conn)["close_reason"] == reason

    with nginx.connect() as conn:
        nginx.reload()
        assert conn.is_closed()
        assert logged(nginx, conn)["close_reason"] == "shutdown"


def test_a_clients_text_stays_text_in_every_log(start_secured):
    plain = "log_format plain '$kafka_principal $kafka_client_id'; access_log plain.log plain;"
    nginx = start_secured(stream=AUDIT + ACCESS + plain, log_level="debug")
    user = nginx.new_user(name=HOSTILE.replace("é", "e")).using(PLAIN)
    try_login(nginx, User(HOSTILE, "wrong", PLAIN), HOSTILE)
    try_login(nginx, ALICE.using(HOSTILE), HOSTILE)

    with nginx.connect() as admin:
        admin.call("CreateTopics", 7, topics=[api.creatable(HOSTILE)])
    conn = nginx.connect(user=user)
    conn.client_id = HOSTILE
    api.produce(conn, api.Topic(HOSTILE), records.batch([b"x"]))
    conn.send("Metadata", 12, b"\xff")
    assert conn.is_closed()
    line = logged(nginx, conn)
    nginx.stop()

    assert entries(nginx, "login_failed", user=HOSTILE, client_id=HOSTILE)
    assert entries(nginx, "denied", principal=user.principal, name=HOSTILE, client_id=HOSTILE)
    assert entries(nginx, "change", api="CreateTopics")
    assert line["principal"] == user.principal
    for path in nginx.prefix.glob("*.log"):
        data = path.read_bytes()
        assert b"FORGED" in data, path
        assert not any(each in data for each in (b"\nFORGED", b"\r", b"\x1b")), path


def test_bytes_that_are_not_utf_8_leave_the_audit_log_valid(nginx):
    with nginx.dial() as conn:
        conn.client_id = b"\xff\xc0\x80\0\xed\xa0\x80 marked" + b"\x01" * 30000
        sasl.handshake(conn, PLAIN)
        conn.call("SaslAuthenticate", 2, auth_bytes=b"\0\xfe\xe2\x82 marked\0wrong")

    (entry,) = entries(nginx, "login_failed")
    assert "marked" in entry["client_id"] and "marked" in entry["user"]


def test_no_log_holds_a_secret(start_secured):
    nginx = start_secured(stream=AUDIT + ACCESS, log_level="debug", tokens=True)
    token, expired = bearer.user(), bearer.user(seconds=-3600)
    stored = User("carol", "stored-secret", SCRAM_256)
    upsertion = access.upsertion(stored)
    with nginx.connect() as conn:
        access.alter_credentials(conn, upsertions=[upsertion])
    with nginx.connect(user=ALICE) as conn:
        conn.call("AlterUserScramCredentials", 0, upsertions=[upsertion])

    users = [token, expired, stored, stored.using(PLAIN), User("alice", "mistyped-secret", PLAIN)]
    for user in users:
        try_login(nginx, user)
    for misplaced in b"misplaced-secret", b"\0alice\0misplaced-secret\0":
        for mechanism in nginx.mechanisms:
            with nginx.dial() as conn:
                sasl.handshake(conn, mechanism)
                conn.call("SaslAuthenticate", 2, auth_bytes=misplaced)
    nginx.stop()

    keys = sasl.Keys(stored, upsertion["salt"], upsertion["iterations"])
    secrets = [each.password[-40:].encode() for each in (ADMIN, ALICE, *users)]
    secrets += [b"misplaced-secret", keys.salted, keys.stored, keys.server]
    logs = b"".join(path.read_bytes() for path in nginx.prefix.glob("*.log"))
    assert b"[debug]" in logs and b"AlterUserScramCredentials" in logs
    for secret in secrets:
        for form in secret, secret.hex().encode(), b64encode(secret).rstrip(b"="):
            assert form not in logs
