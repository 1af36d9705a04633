"""DescribeUserScramCredentials and AlterUserScramCredentials."""

import uuid

import pytest

from rig.cases import differs
from rig.errors import Error
from rig.expect import TEXT, expect
from rig.host import wait_for
from rig.replies import DONE
from rig.sasl import SCRAM_256, SCRAM_512, User


@pytest.fixture
def name():
    return f"u-{uuid.uuid4().hex}"


def upsert(name, **fields):
    usual = {"mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}
    return {"name": name} | usual | fields


def alter(conn, **changes):
    results = conn.call("AlterUserScramCredentials", 0, **changes).results
    assert all(each.error_message for each in results if each.error_code > 0)
    assert len({each.user for each in results}) == len(results)
    return {each.user: each.error_code for each in results}


def describe(conn, *names):
    return conn.call("DescribeUserScramCredentials", 0, users=[{"name": n} for n in names])


def wait_for_iterations(conn, name, wanted):
    def stored():
        return {i.mechanism: i.iterations for i in describe(conn, name).results[0].credential_infos}

    wait_for(lambda: stored() == wanted, f"the credentials of {name}")


def test_credential_is_stored_replaced_and_deleted(conn, name):
    reply = conn.call("AlterUserScramCredentials", 0, upsertions=[upsert(name)])
    expect(reply, throttle_time_ms=0, results=[DONE | {"user": name}])
    wait_for_iterations(conn, name, {1: 4096})
    result = DONE | {"user": name, "credential_infos": [{"mechanism": 1, "iterations": 4096}]}
    expect(describe(conn, name), throttle_time_ms=0, results=[result], **DONE)

    alter(conn, upsertions=[upsert(name, mechanism=2, iterations=16384)])
    alter(conn, upsertions=[upsert(name, iterations=5000, salt=b"")])
    wait_for_iterations(conn, name, {1: 5000, 2: 16384})

    deletions = [{"name": name, "mechanism": 1}]
    assert alter(conn, deletions=deletions) == {name: Error.NONE}
    assert alter(conn, deletions=deletions) == {name: Error.RESOURCE_NOT_FOUND}
    wait_for_iterations(conn, name, {2: 16384})


@pytest.mark.parametrize("users", [None, []])
def test_no_names_list_every_user_once(conn, name, users):
    for mechanism in (1, 2):
        alter(conn, upsertions=[upsert(n, mechanism=mechanism) for n in (name, name + "2")])
    wait_for_iterations(conn, name, {1: 4096, 2: 4096})

    results = conn.call("DescribeUserScramCredentials", 0, users=users).results
    ours = [(r.user, len(r.credential_infos)) for r in results if r.user.startswith(name)]
    assert sorted(ours) == [(name, 2), (name + "2", 2)]


def test_user_who_is_missing_or_repeated_is_not_described(conn, name):
    alter(conn, upsertions=[upsert(name)])
    wait_for_iterations(conn, name, {1: 4096})

    results = describe(conn, name, name[:-1], name, "", name).results
    codes = {"": 91, name[:-1]: Error.RESOURCE_NOT_FOUND, name: Error.DUPLICATE_RESOURCE}
    for result, user in zip(sorted(results, key=lambda r: r.user), codes, strict=True):
        expect(result, user=user, error_code=codes[user], error_message=TEXT, credential_infos=[])


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ({"name": ""}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"iterations": 4095}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"iterations": 16385, "mechanism": 2}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"iterations": -1}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"mechanism": 0}, Error.UNSUPPORTED_SASL_MECHANISM),
        ({"mechanism": 3, "iterations": 1}, Error.UNSUPPORTED_SASL_MECHANISM),
        ({"salted_password": b""}, Error.UNKNOWN_SERVER_ERROR),
    ],
    ids=str,
)
def test_bad_credential_fails_alone(conn, name, fault, error):
    bad = upsert(name + "2") | fault
    assert alter(conn, upsertions=[bad, upsert(name)]) == {bad["name"]: error, name: Error.NONE}
    wait_for_iterations(conn, name, {1: 4096})
    wait_for_iterations(conn, bad["name"], {})


def test_request_alters_a_user_once_and_the_first_error_stands(conn, name):
    alter(conn, upsertions=[upsert(name)])
    wait_for_iterations(conn, name, {1: 4096})
    stored, missing = ({"name": name, "mechanism": n} for n in (1, 2))
    other = upsert(name, mechanism=2)

    for changes, error in [
        ({"upsertions": [upsert(name), other]}, Error.DUPLICATE_RESOURCE),
        ({"deletions": [stored, stored]}, Error.DUPLICATE_RESOURCE),
        ({"deletions": [stored], "upsertions": [other]}, Error.DUPLICATE_RESOURCE),
        ({"deletions": [missing], "upsertions": [other]}, Error.RESOURCE_NOT_FOUND),
        ({"deletions": [stored | {"mechanism": 9}, stored]}, Error.UNSUPPORTED_SASL_MECHANISM),
    ]:
        assert alter(conn, **changes) == {name: error}
    wait_for_iterations(conn, name, {1: 4096})


def test_texts_are_limited(broker, conn, name):
    a, b, longer = (name.ljust(1023, "x") + end for end in ("a", "b", "ab"))
    refusal = Error.UNACCEPTABLE_CREDENTIAL if differs(broker, "catalog-limits") else Error.NONE
    upsertions = [upsert(a), upsert(b), upsert(longer), upsert(name, salt=bytes(257))]
    assert alter(conn, upsertions=upsertions) == {a: 0, b: 0, longer: refusal, name: refusal}


@pytest.mark.parametrize("mechanism", [SCRAM_256, SCRAM_512])
def test_kafka_configs_manages_a_user_who_can_log_in(secured, tools, name, mechanism):
    user, named = User(name, "a-secret", mechanism), ["--entity-type", "users", "--entity-name"]

    settings = f"{mechanism}=[iterations=8192,password={user.password}]"
    tools.run(secured, "configs", "--alter", *named, name, "--add-config", settings)
    wait_for(lambda: secured.accepts(user), "the user to be let in")
    line = f"'{name}' are {mechanism}=iterations=8192"
    assert line in tools.run(secured, "configs", "--describe", *named, name)
    assert line in tools.run(secured, "configs", "--describe", "--entity-type", "users")

    tools.run(secured, "configs", "--alter", *named, name, "--delete-config", mechanism)
    wait_for(lambda: not secured.accepts(user), "the user to be kept out")
