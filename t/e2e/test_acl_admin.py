"""CreateAcls, DescribeAcls and DeleteAcls. What an ACL then allows is tested elsewhere."""

import uuid

import pytest

from rig import access
from rig.access import Operation, Pattern, Permission, Resource, acl_filter, allow, deny
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import TEXT, expect
from rig.host import wait_for
from rig.replies import DONE

ANYTHING = {
    "resource_type_filter": Resource.ANY,
    "resource_name_filter": None,
    "pattern_type_filter": Pattern.ANY,
    "principal_filter": None,
    "host_filter": None,
    "operation": Operation.ANY,
    "permission_type": Permission.ANY,
}
NUMBERS = ["resource_type", "resource_pattern_type", "operation", "permission_type"]


@pytest.fixture
def who(secured):
    """A principal of the test's own, whose ACLs go after it."""
    principal = f"User:{uuid.uuid4().hex}"
    yield principal
    with secured.connect() as conn:
        delete(conn, ANYTHING | {"principal_filter": principal})


def create(conn, *acls):
    results = conn.call("CreateAcls", 3, creations=acls).results
    assert all(each.error_message for each in results if each.error_code > 0)
    return [each.error_code for each in results]


def delete(conn, *filters):
    return conn.call("DeleteAcls", 3, filters=filters).filter_results


def row(resource, entry):
    names = (resource["resource_name"], entry["principal"], entry["host"])
    pattern = resource.get("pattern_type") or resource["resource_pattern_type"]
    return resource["resource_type"], pattern, *names, entry["operation"], entry["permission_type"]


def rows(acls):
    return sorted(row(each, each) for each in acls)


def described(conn, **fields):
    reply = conn.call("DescribeAcls", 3, **ANYTHING | fields)
    assert reply.error_code == Error.NONE
    patterns = [(r.resource_type, r.pattern_type, r.resource_name) for r in reply.resources]
    assert len(patterns) == len(set(patterns))
    return sorted(row(resource, each) for resource in reply.resources for each in resource.acls)


def wait_for_acls(conn, who, acls):
    wait_for(lambda: described(conn, principal_filter=who) == rows(acls), "the ACLs")


@versions("CreateAcls")
def test_acl_is_created_listed_and_deleted(admin, who, version):
    acl = deny(who, "read", "group", "billing", host="10.0.0.1")
    resource = {"resource_type": Resource.GROUP, "resource_name": "billing", "pattern_type": 3}

    reply = admin.call("CreateAcls", version, creations=[acl])
    expect(reply, throttle_time_ms=0, results=[DONE])
    wait_for_acls(admin, who, [acl])

    reply = admin.call("DescribeAcls", version, **acl_filter(acl))
    expect(reply, throttle_time_ms=0, resources=[resource | {"acls": [acl]}], **DONE)

    reply = admin.call("DeleteAcls", version, filters=[acl_filter(acl)])
    result = DONE | {"matching_acls": [DONE | resource | acl]}
    expect(reply, throttle_time_ms=0, filter_results=[result])
    wait_for_acls(admin, who, [])
    assert delete(admin, acl_filter(acl))[0].matching_acls == []


def test_acl_that_exists_or_is_repeated_is_stored_once(admin, who):
    acl = allow(who, "write", "topic", "orders")
    assert create(admin, acl, acl) + create(admin, acl) + create(admin) == [Error.NONE] * 3
    wait_for_acls(admin, who, [acl])

    results = delete(admin, acl_filter(acl), acl_filter(acl))
    assert [rows(each.matching_acls) for each in results] == [rows([acl])] * 2


def test_every_type_takes_every_operation(admin, who):
    acls = [
        allow(who, operation.name, resource.name)
        for operation in list(Operation)[1:]
        for resource in list(Resource)[1:]
    ]
    assert create(admin, *acls) == [Error.NONE] * len(acls)
    wait_for_acls(admin, who, acls)


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({}, "abcdef"),
        ({"resource_type_filter": Resource.GROUP}, "e"),
        ({"resource_name_filter": "ord"}, "bf"),
        ({"resource_name_filter": ""}, ""),
        ({"resource_name_filter": "*"}, "c"),
        ({"pattern_type_filter": Pattern.PREFIXED}, "bd"),
        ({"pattern_type_filter": Pattern.MATCH}, "abcdef"),
        ({"pattern_type_filter": Pattern.MATCH, "resource_name_filter": "orders"}, "abce"),
        ({"pattern_type_filter": Pattern.MATCH, "resource_name_filter": "or"}, "c"),
        ({"pattern_type_filter": Pattern.LITERAL, "resource_name_filter": "orders"}, "ae"),
        ({"resource_type_filter": 2, "pattern_type_filter": 4, "resource_name_filter": "ord"}, "b"),
        ({"host_filter": "*"}, "acdef"),
        ({"host_filter": "10.1.2.3"}, ""),
        ({"host_filter": "10.0.0.0/8"}, "b"),
        ({"operation": Operation.ALL}, "c"),
        ({"operation": Operation.READ}, "adef"),
        ({"permission_type": Permission.DENY}, "d"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_filter_picks_the_same_acls_to_list_and_to_delete(admin, who, fields, wanted):
    acls = {
        "a": allow(who, "read", "topic", "orders"),
        "b": allow(who, "write", "topic", "ord", host="10.0.0.0/8", prefixed=True),
        "c": allow(who, "all", "topic", "*"),
        "d": deny(who, "read", "topic", "orders.", prefixed=True),
        "e": allow(who, "read", "group", "orders"),
        "f": allow(who, "read", "topic", "ord"),
    }
    access.create_acls(admin, *acls.values())
    fields = fields | {"principal_filter": who}

    assert described(admin, **fields) == rows(acls[key] for key in wanted)
    (result,) = delete(admin, ANYTHING | fields)
    assert rows(result.matching_acls) == rows(acls[key] for key in wanted)
    wait_for_acls(admin, who, [acl for key, acl in acls.items() if key not in wanted])


def test_bad_acl_fails_alone(admin, who):
    good = allow(who, "read", "topic", "orders")
    hosts = ["", "/", "a/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0/8", "10.0.0.0/+8", "::1/129"]
    faults = [
        {"resource_name": ""},
        {"resource_type": Resource.CLUSTER},
        {"principal": "alice"},
        {"principal": ""},
        *({"host": host} for host in hosts),
        *({field: number} for field in NUMBERS for number in (-1, 16)),
    ]
    codes = create(admin, *(good | fault for fault in faults), good)
    assert codes == [Error.INVALID_REQUEST] * len(faults) + [Error.NONE]
    wait_for_acls(admin, who, [good])


def test_host_is_stored_as_it_is_written(admin, who):
    hosts = ["0.0.0.0/0", "10.0.0.1/8", "10.0.0.1/32", "2001:DB8::/32", "::1/128", "::1", "a.b"]
    acls = [allow(who, "read", "topic", "orders", host=host) for host in hosts]
    assert create(admin, *acls) == [Error.NONE] * len(acls)
    wait_for_acls(admin, who, acls)


@pytest.mark.parametrize("fault", [*({n: 1} for n in NUMBERS), {NUMBERS[1]: 2}], ids=str)
def test_any_or_match_in_an_acl_fails_the_request(admin, who, fault):
    good = allow(who, "read", "topic", "orders")
    assert create(admin, good, good | fault) == [Error.UNKNOWN_SERVER_ERROR] * 2
    assert delete(admin, acl_filter(good))[0].matching_acls == []


@pytest.mark.parametrize("field", NUMBERS)
def test_unknown_number_matches_nothing_and_zero_closes(secured, admin, who, field):
    acl = allow(who, "read", "topic", "orders")
    access.create_acls(admin, acl)

    assert described(admin, **acl_filter(acl | {field: 99})) == []
    (result,) = delete(admin, acl_filter(acl | {field: 99}))
    expect(result, error_code=Error.INVALID_REQUEST, error_message=TEXT, matching_acls=[])

    zero = acl | {field: 0}
    for name, fields in {
        "CreateAcls": {"creations": [zero]},
        "DescribeAcls": acl_filter(zero),
        "DeleteAcls": {"filters": [acl_filter(zero)]},
    }.items():
        with secured.connect() as conn:
            conn.send(name, 3, **fields)
            assert conn.is_closed()
    wait_for_acls(admin, who, [acl])


def test_request_changes_ten_thousand_at_most(admin, who):
    acls = [allow(who, "read", "topic", f"t{n}") for n in range(10_001)]
    everything = ANYTHING | {"principal_filter": who}

    assert set(create(admin, *acls)) == {Error.POLICY_VIOLATION}
    assert set(create(admin, *acls[1:]) + create(admin, acls[0])) == {Error.NONE}
    wait_for_acls(admin, who, acls)

    results = delete(admin, acl_filter(acls[0]), everything)
    assert [(r.error_code, r.matching_acls) for r in results] == [(Error.INVALID_REQUEST, [])] * 2
    assert len(delete(admin, acl_filter(acls[0]))[0].matching_acls) == 1
    assert rows(delete(admin, everything)[0].matching_acls) == rows(acls[1:])


def test_texts_are_limited(secured, admin, who):
    longest, longer = (allow(who, "read", "group", "g" * size) for size in (1024, 1025))
    refusal = Error.INVALID_REQUEST if differs(secured, "catalog-limits") else Error.NONE
    assert create(admin, longest, longer) == [Error.NONE, refusal]


@versions("CreateAcls")
def test_acls_cannot_change_without_an_authorizer(conn, version):
    acl = allow("User:a", "read", "topic", "orders")
    refusal = {"error_code": Error.SECURITY_DISABLED, "error_message": TEXT, "matching_acls": []}

    reply = conn.call("CreateAcls", version, creations=[acl, acl])
    expect(reply, throttle_time_ms=0, results=[refusal] * 2)
    reply = conn.call("DeleteAcls", version, filters=[acl_filter(acl)])
    expect(reply, throttle_time_ms=0, filter_results=[refusal])


def test_kafka_acls_adds_lists_and_removes(secured, admin, tools, who):
    rights = ["--allow-principal", who, "--allow-host", "10.0.0.0/8", "--consumer"]
    rights += ["--topic", "ord", "--group", "g", "--resource-pattern-type", "prefixed"]
    granted = [("read", "topic", "ord"), ("describe", "topic", "ord"), ("read", "group", "g")]

    tools.run(secured, "acls", "--add", *rights)
    wait_for_acls(admin, who, [allow(who, *each, "10.0.0.0/8", True) for each in granted])
    matching = ["--topic", "orders", "--resource-pattern-type", "match"]
    assert tools.run(secured, "acls", "--list", *matching).count(who) == 2
    tools.run(secured, "acls", "--remove", "--force", *rights)
    wait_for_acls(admin, who, [])
