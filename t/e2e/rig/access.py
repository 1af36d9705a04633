"""ACLs, SCRAM users and quotas through the admin API. Each change is in force on return."""

import os
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from .errors import Error
from .host import wait_for
from .sasl import ITERATIONS, SCRAM_256, SCRAM_512, Keys, User
from .wire import Connection

Resource = IntEnum(
    "Resource", "ANY TOPIC GROUP CLUSTER TRANSACTIONAL_ID DELEGATION_TOKEN USER", start=1
)
Pattern = IntEnum("Pattern", "ANY MATCH LITERAL PREFIXED", start=1)
Permission = IntEnum("Permission", "ANY DENY ALLOW", start=1)
Operation = IntEnum(
    "Operation",
    "ANY ALL READ WRITE CREATE DELETE ALTER DESCRIBE CLUSTER_ACTION DESCRIBE_CONFIGS ALTER_CONFIGS "
    "IDEMPOTENT_WRITE CREATE_TOKENS DESCRIBE_TOKENS TWO_PHASE_COMMIT",
    start=1,
)

CLUSTER = "kafka-cluster"
SCRAM_CODES = {SCRAM_256: 1, SCRAM_512: 2}

Acl = dict[str, Any]
Entity = Mapping[str, str | None]


def allow(
    who: User | str,
    operation: str,
    resource: str,
    name: str = CLUSTER,
    host: str = "*",
    prefixed: bool = False,
) -> Acl:
    """An entry of CreateAcls: `allow(user, "write", "topic", "orders")`."""
    return {
        "resource_type": Resource[resource.upper()],
        "resource_name": name,
        "resource_pattern_type": Pattern.PREFIXED if prefixed else Pattern.LITERAL,
        "principal": who.principal if isinstance(who, User) else who,
        "host": host,
        "operation": Operation[operation.upper()],
        "permission_type": Permission.ALLOW,
    }


def deny(*arguments: Any, **options: Any) -> Acl:
    return allow(*arguments, **options) | {"permission_type": Permission.DENY}


def acl_filter(acl: Acl) -> dict[str, Any]:
    """The fields of DescribeAcls, or an entry of DeleteAcls, that match just this ACL."""
    return {
        "resource_type_filter": acl["resource_type"],
        "resource_name_filter": acl["resource_name"],
        "pattern_type_filter": acl["resource_pattern_type"],
        "principal_filter": acl["principal"],
        "host_filter": acl["host"],
        "operation": acl["operation"],
        "permission_type": acl["permission_type"],
    }


def has_acl(conn: Connection, acl: Acl) -> bool:
    reply = conn.call("DescribeAcls", 3, **acl_filter(acl))
    assert reply.error_code == Error.NONE, reply
    return bool(reply.resources)


def create_acls(conn: Connection, *acls: Acl) -> None:
    """Kafka describes ACLs from its authorizer, so those it lists are in force."""
    results = conn.call("CreateAcls", 3, creations=acls).results
    assert [each.error_code for each in results] == [Error.NONE] * len(acls), results
    wait_for(lambda: all(has_acl(conn, each) for each in acls), "the new ACLs")


def delete_acls(conn: Connection, *acls: Acl) -> None:
    results = conn.call("DeleteAcls", 3, filters=[acl_filter(each) for each in acls]).filter_results
    assert [each.error_code for each in results] == [Error.NONE] * len(acls), results
    wait_for(lambda: not any(has_acl(conn, each) for each in acls), "the ACLs to go")


def upsertion(user: User, iterations: int = ITERATIONS) -> dict[str, Any]:
    """An entry of AlterUserScramCredentials, for the user's mechanism."""
    salt = os.urandom(16)
    return {
        "name": user.name,
        "mechanism": SCRAM_CODES[user.mechanism],
        "iterations": iterations,
        "salt": salt,
        "salted_password": Keys(user, salt, iterations).salted,
    }


def alter_credentials(conn: Connection, **changes: Any) -> None:
    """Kafka takes a moment to honour these: `Secured.new_user` waits for it."""
    results = conn.call("AlterUserScramCredentials", 0, **changes).results
    assert results and all(each.error_code == Error.NONE for each in results), results


def quota_entity(entity: Entity) -> list[dict[str, Any]]:
    return [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]


def quotas(conn: Connection, entity: Entity) -> dict[str, float]:
    components = [
        {"entity_type": kind, "match_type": int(name is None), "match": name}
        for kind, name in entity.items()
    ]
    reply = conn.call("DescribeClientQuotas", 1, components=components, strict=True)
    assert reply.error_code == Error.NONE, reply
    return {each.key: each.value for entry in reply.entries for each in entry["values"]}


def set_quotas(conn: Connection, entity: Entity, **values: float | None) -> None:
    """`entity` is like `{"user": "a", "client-id": None}`, where None names the default.

    A value of None removes that quota.
    """
    ops = [{"key": k, "value": v or 0, "remove": v is None} for k, v in values.items()]
    entries = [{"entity": quota_entity(entity), "ops": ops}]
    (result,) = conn.call("AlterClientQuotas", 1, entries=entries).entries
    assert result.error_code == Error.NONE, result
    wait_for(lambda: all(quotas(conn, entity).get(k) == v for k, v in values.items()), "quotas")
