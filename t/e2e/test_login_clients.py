"""Real clients log in over TLS with each mechanism they have, then write and read."""

import json

import pytest

from rig import api, bearer, groups, sasl
from rig.access import allow
from rig.clients import clients, kcat, login_environment, run
from rig.consumers import programs
from rig.errors import Error
from rig.host import REPO
from rig.kafka import java
from rig.records import Record, records_of, values_of
from rig.sasl import OAUTHBEARER, PLAIN, SCRAM_256, SCRAM_512, User
from rig.secured import ALICE

MECHANISMS = (*sasl.PASSWORD_MECHANISMS, OAUTHBEARER)
RECORDS = [Record(b"one", b"1"), Record(b"two", b"2")]


@pytest.fixture(scope="module")
def secured(shared_broker):
    found = shared_broker(groups.QUICK, secured=True, tokens=True)
    groups.wait_for_coordinator(found)
    # confluent-kafka looks for the coordinator of a group even if it never joins.
    found.grant(allow("User:*", "describe", "group", "unused"))
    return found


def owner_of(secured, topic, mechanism):
    """A user of the mechanism who may write and read the topic, and no more."""
    if mechanism == OAUTHBEARER:
        user = bearer.user()
    else:
        user = ALICE if mechanism == PLAIN else secured.new_user(mechanism)
    secured.grant(*(allow(user, each, "topic", topic.name) for each in ("write", "read")))
    return user


def test_error_for_a_refused_token_has_its_status(secured):
    """franz-go shows its user only this message."""
    with secured.dial() as conn, pytest.raises(sasl.LoginError) as refusal:
        sasl.login(conn, bearer.user(seconds=-3600))
    assert refusal.value.code == Error.SASL_AUTHENTICATION_FAILED
    assert json.loads(refusal.value.message)["status"] == "invalid_token"


def cases():
    for client in clients():
        for mechanism in MECHANISMS:
            marks = []
            if client == "java" and mechanism != SCRAM_512:
                marks = [pytest.mark.slow]
            # Kafka 4 refuses the nonce of the librdkafka in Debian's kcat.
            if client == "kcat" and mechanism in (SCRAM_256, SCRAM_512):
                marks = [pytest.mark.dropped]
            # kcat has no way to be handed a signed token.
            if (client, mechanism) != ("kcat", OAUTHBEARER):
                yield pytest.param(client, mechanism, marks=marks)


@pytest.mark.parametrize(("name", "mechanism"), list(cases()))
def test_client_logs_in_writes_and_reads(secured, admin, name, mechanism):
    """S1, S2, Z1"""
    topic = api.create_topic(admin)
    client = clients()[name]
    client.user = owner_of(secured, topic, mechanism)

    client.write(secured, True, topic.name, 0, ["none"], RECORDS)

    stored = records_of(api.read_log(admin, topic))
    assert [Record(each.value, each.key) for each in stored] == RECORDS
    assert client.read(secured, True, topic.name, 1, len(RECORDS)) == {0: stored}


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_franz_go_logs_in_writes_and_reads_in_a_group(secured, admin, group, mechanism):
    topic = api.create_topic(admin)
    user = owner_of(secured, topic, mechanism)
    secured.grant(allow(user, "read", "group", group))
    env = login_environment(secured, True, user) | {"SSL_CERT_FILE": str(secured.certificate)}
    arguments = [secured.address(tls=True), topic.name, group, "cooperative", "one", "two"]

    assert run([*programs()["franz-go"].command, *arguments], env=env).split() == ["one", "two"]
    assert list(groups.committed(admin, group).values()) == [2]


def test_librdkafka_tells_its_user_of_a_wrong_password(secured):
    with pytest.raises(AssertionError, match=r"SASL authentication error: .*[Aa]uthentication"):
        kcat(secured, "-L", "-m", 2, tls=True, user=User(ALICE.name, "wrong", PLAIN))


@pytest.mark.slow
def test_java_carries_on_across_reauthentications(shared_broker):
    """S4"""
    secured = shared_broker({"connections.max.reauth.ms": 2000}, secured=True)
    with secured.connect() as conn:
        topic = api.create_topic(conn)
    properties = secured.client_properties(owner_of(secured, topic, SCRAM_512), tls=True)

    count = run(java(REPO / "t/java/Renew.java", secured.address(True), properties, topic.name, 4))

    with secured.connect() as conn:
        assert values_of(api.read_log(conn, topic)) == [b"%d" % n for n in range(int(count))]
