"""DescribeClientQuotas and AlterClientQuotas. What a quota then does is tested elsewhere."""

import math
import uuid

import pytest

from rig.access import quota_entity, quotas, set_quotas
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import TEXT, expect
from rig.host import wait_for
from rig.replies import DONE

PRODUCE = "producer_byte_rate"
EXACT, DEFAULT, EITHER = range(3)


@pytest.fixture
def user():
    return {"user": uuid.uuid4().hex}


def entry(entity, *ops):
    """An operation is a key and its value, which is None to remove it."""
    fields = [{"key": key, "value": value or 0, "remove": value is None} for key, value in ops]
    return {"entity": quota_entity(entity), "ops": fields}


def alter(conn, *entries, **fields):
    results = conn.call("AlterClientQuotas", 1, entries=entries, **fields).entries
    assert all(each.error_message for each in results if each.error_code)
    return sorted(each.error_code for each in results)


def describe(conn, *components, strict=False, version=1):
    fields = [{"entity_type": t, "match_type": how, "match": name} for t, how, name in components]
    return conn.call("DescribeClientQuotas", version, components=fields, strict=strict)


def settled(conn, entity):
    """Its quotas, once a later change shows too."""
    set_quotas(conn, {"user": uuid.uuid4().hex}, request_percentage=1)
    return quotas(conn, entity)


@versions("AlterClientQuotas")
def test_quota_is_stored_and_described(conn, user, version):
    entity = quota_entity(user)
    reply = conn.call("AlterClientQuotas", version, entries=[entry(user, (PRODUCE, 1000))])
    expect(reply, throttle_time_ms=0, entries=[DONE | {"entity": entity}])
    wait_for(lambda: quotas(conn, user), "the quota")

    reply = describe(conn, ("user", EXACT, user["user"]), version=version)
    entries = [{"entity": entity, "values": [{"key": PRODUCE, "value": 1000}]}]
    expect(reply, throttle_time_ms=0, entries=entries, **DONE)


def test_edit_keeps_the_other_rates_and_the_last_takes_the_entity_along(conn, user):
    set_quotas(conn, user, producer_byte_rate=1, consumer_byte_rate=2**63)
    set_quotas(conn, user, producer_byte_rate=None, request_percentage=0.25, unheard_of=None)
    assert quotas(conn, user) == {"consumer_byte_rate": 2**63, "request_percentage": 0.25}

    set_quotas(conn, user, consumer_byte_rate=None, request_percentage=None)
    assert describe(conn, ("user", EXACT, user["user"])).entries == []


def test_validate_only_stores_nothing(conn, user):
    entries = entry(user, (PRODUCE, 5)), entry({"client-id": "c"}, (PRODUCE, -5))
    assert alter(conn, *entries, validate_only=True) == [Error.NONE, Error.INVALID_REQUEST]
    assert settled(conn, user) == {}


def test_filters_tell_names_from_defaults(own_broker):
    names = {"n": "name", "d": None}
    entities = {
        u + c: {kind: names[key] for kind, key in (("user", u), ("client-id", c)) if key in names}
        for u in "nd-"
        for c in "nd-"
        if u + c != "--"
    }
    cases = [
        ([], False, " ".join(entities)),
        ([], True, ""),
        ([("user", EXACT, "name")], False, "nn nd n-"),
        ([("user", EXACT, "name")], True, "n-"),
        ([("user", EXACT, "")], False, ""),
        ([("user", DEFAULT, None)], False, "dn dd d-"),
        ([("user", EITHER, None)], True, "n- d-"),
        ([("client-id", EITHER, None)], False, "nn nd dn dd -n -d"),
        ([("client-id", DEFAULT, None), ("user", EITHER, None)], True, "nd dd"),
        ([("client-id", EXACT, "name"), ("user", DEFAULT, None)], False, "dn"),
        ([("ip", EITHER, None)], False, ""),
    ]
    keys = {frozenset(entity.items()): key for key, entity in entities.items()}

    with own_broker().connect() as conn:
        for entity in entities.values():
            set_quotas(conn, entity, producer_byte_rate=1000)
        for components, strict, wanted in cases:
            entries = describe(conn, *components, strict=strict).entries
            found = [frozenset((p.entity_type, p.entity_name) for p in e.entity) for e in entries]
            assert sorted(keys[each] for each in found) == sorted(wanted.split()), components


@pytest.mark.parametrize(
    ("components", "error"),
    [
        ([("", EITHER, None)], Error.INVALID_REQUEST),
        ([("group", EITHER, None)], Error.UNSUPPORTED_VERSION),
        ([("user", EITHER, None), ("user", EXACT, "a")], Error.INVALID_REQUEST),
        ([("user", EITHER, None), ("ip", EITHER, None)], Error.INVALID_REQUEST),
        ([("user", EXACT, None)], Error.INVALID_REQUEST),
        ([("user", DEFAULT, "a")], Error.INVALID_REQUEST),
        ([("user", EITHER, "")], Error.INVALID_REQUEST),
        ([("user", 3, None)], Error.INVALID_REQUEST),
    ],
)
def test_bad_filter_is_refused(conn, components, error):
    reply = describe(conn, *components)
    expect(reply, throttle_time_ms=0, error_code=error, error_message=TEXT, entries=None)


@pytest.mark.parametrize(
    "op",
    [
        *((PRODUCE, value) for value in (0, -1, 1.5, 1e19, math.nan)),
        *(("request_percentage", value) for value in (0, math.inf)),
        ("consumer_byte_rate", None),
        ("connection_creation_rate", 1),
        ("unheard_of", 1),
    ],
    ids=str,
)
def test_bad_operation_leaves_its_entity_as_it_was(conn, user, op):
    assert alter(conn, entry(user, ("consumer_byte_rate", 7), op)) == [Error.INVALID_REQUEST]
    assert settled(conn, user) == {}


@pytest.mark.parametrize(
    "entity", [{}, {"user": ""}, {"client-id": ""}, {"group": "g"}, {"user": "a", "ip": None}]
)
def test_bad_entity_fails_alone(conn, user, entity):
    codes = alter(conn, entry(entity, (PRODUCE, 5)), entry(user, (PRODUCE, 5)))
    assert codes == [Error.NONE, Error.INVALID_REQUEST]
    assert settled(conn, user) == {PRODUCE: 5}


def test_repeated_entity_is_refused(broker, conn, user):
    assert alter(conn, *(entry(user, (PRODUCE, n)) for n in (5, 6, 7))) == [Error.INVALID_REQUEST]
    assert settled(conn, user) == ({} if differs(broker, "repeated-entity") else {PRODUCE: 5})


def test_quotas_that_would_do_nothing_are_refused(broker, conn, user):
    by_address = entry({"ip": "192.0.2.1"}, ("connection_creation_rate", 10))
    mutations = entry(user, ("controller_mutation_rate", 10))
    error = Error.INVALID_REQUEST if differs(broker, "quota-kinds") else Error.NONE
    assert alter(conn, by_address, mutations) == [error] * 2


def test_names_are_limited(broker, conn):
    entries = [entry({"client-id": "c" * size}, (PRODUCE, 5)) for size in (1024, 1025)]
    refusal = Error.INVALID_REQUEST if differs(broker, "catalog-limits") else Error.NONE
    assert alter(conn, *entries) == [Error.NONE, refusal]


def test_kafka_configs_manages_quotas(broker, conn, tools, user):
    entity = user | {"client-id": None}
    named = ["--user", user["user"], "--client-defaults"]

    tools.run(broker, "configs", "--alter", *named, "--add-config", f"{PRODUCE}=1024")
    assert settled(conn, entity) == {PRODUCE: 1024}
    assert f"{PRODUCE}=1024.0" in tools.run(broker, "configs", "--describe", *named)

    set_quotas(conn, user, request_percentage=12.5)
    listing = tools.run(broker, "configs", "--describe", "--entity-type", "users")
    assert f"'{user['user']}' are request_percentage=12.5" in listing

    tools.run(broker, "configs", "--alter", *named, "--delete-config", PRODUCE)
    assert settled(conn, entity) == {}
