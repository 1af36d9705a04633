"""ACLs, credentials and quotas in the metadata log."""

import stat

import pytest

from rig import access
from rig.access import allow
from rig.errors import Error
from rig.observe import connection_per_worker, stop_and_verify
from rig.sasl import SCRAM_512, User

CAROL = User("carol", "carol-secret", SCRAM_512)
SNAPSHOT_AFTER_ENTRIES = 64


def topic_acls(count, start=0):
    return [allow(CAROL, "read", "topic", f"t{n}") for n in range(start, start + count)]


def acl_names(conn):
    anything = {"resource_type_filter": 1, "operation": 1, "permission_type": 1}
    nulls = dict.fromkeys(["resource_name_filter", "principal_filter", "host_filter"])
    resources = conn.call("DescribeAcls", 3, **anything, **nulls).resources
    return {each.resource_name for each in resources}


def create(conn, acls):
    return {each.error_code for each in conn.call("CreateAcls", 3, creations=acls).results}


@pytest.fixture
def own(make_nginx):
    nginx = make_nginx(secured=True)
    nginx.start()
    return nginx


@pytest.mark.parametrize("bad", [b"\x80", b"\xe2\x82", b"\xc0\xaf", b"\xed\xa0\x80"])
def test_text_that_is_not_utf_8_is_never_stored(own, bad):
    """One such name would keep every client that decodes strictly from listing the rest."""
    good = "é😀"
    acl = allow(CAROL, "read", "topic", good)
    rate = {"key": "producer_byte_rate", "value": 5, "remove": False}

    with own.connect() as conn:
        for field in "resource_name", "principal", "host":
            assert create(conn, [acl | {field: b"User:" + bad}]) == {Error.INVALID_REQUEST}
        assert create(conn, [acl]) == {Error.NONE}

        for name in bad, good:
            users = [access.upsertion(CAROL) | {"name": name}]
            entities = [access.quota_entity({kind: name}) for kind in ("user", "client-id")]
            entries = [{"entity": each, "ops": [rate]} for each in entities]
            # These replies repeat the names.
            conn.send("AlterUserScramCredentials", 0, upsertions=users)
            conn.send("AlterClientQuotas", 1, entries=entries)
            conn.discard_reply()
            conn.discard_reply()

        assert acl_names(conn) == {good}
        users = conn.call("DescribeUserScramCredentials", 0, users=None).results
        assert [each.user for each in users] == [good]
        entries = conn.call("DescribeClientQuotas", 1, components=[]).entries
        assert [each.entity[0].entity_name for each in entries] == [good, good]


@pytest.mark.parametrize("clean", [True, False], ids=["stop", "kill"])
def test_what_was_acknowledged_outlives_snapshots_and_restarts(own, clean):
    acls, gone = topic_acls(SNAPSHOT_AFTER_ENTRIES + 10), own.new_user()
    entity = {"user": CAROL.name, "client-id": None}

    with own.connect() as conn:
        access.alter_credentials(conn, upsertions=[access.upsertion(CAROL)])
        access.set_quotas(conn, entity, producer_byte_rate=1000, request_percentage=0.5)
        for acl in acls:
            access.create_acls(conn, acl)
        access.delete_acls(conn, acls.pop(0), acls.pop())
        access.set_quotas(conn, entity, producer_byte_rate=None)
        access.alter_credentials(conn, deletions=[{"name": gone.name, "mechanism": 1}])

    own.restart(clean)
    with own.connect() as conn:
        assert acl_names(conn) == {each["resource_name"] for each in acls}
        assert access.quotas(conn, entity) == {"request_percentage": 0.5}
    assert own.accepts(CAROL)
    assert not own.accepts(gone)
    stop_and_verify(own)


def test_every_worker_shows_a_change_once_it_is_acknowledged(nginx):
    with connection_per_worker(nginx) as conns:
        for rate, conn in enumerate(conns * 10, start=1):
            access.set_quotas(conn, {"user": "a"}, consumer_byte_rate=rate)
            for other in conns:
                assert access.quotas(other, {"user": "a"}) == {"consumer_byte_rate": rate}


def test_only_the_owner_reads_the_keys_and_nobody_the_salted_password(own):
    upsertion = access.upsertion(CAROL)
    with own.connect() as conn:
        access.alter_credentials(conn, upsertions=[upsertion])
    own.stop()

    files = [path for path in own.prefix.rglob("*") if path.is_file()]
    assert not any(upsertion["salted_password"] in path.read_bytes() for path in files)
    holders = [path for path in files if upsertion["salt"] in path.read_bytes()]
    assert {path.parent for path in holders} == {own.data / "metadata"}
    for path in [own.data / "metadata", *holders]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_full_zone_refuses_more_and_lets_acls_go(make_nginx):
    nginx = make_nginx(secured=True, broker="zone_size 8m;")
    nginx.start()
    batches = [
        [allow(CAROL, "read", "topic", f"{batch}-{n}".ljust(1000, "x")) for n in range(600)]
        for batch in range(2)
    ]

    with nginx.connect() as conn:
        assert [create(conn, each) for each in batches] == [{0}, {Error.POLICY_VIOLATION}]
        assert acl_names(conn) == {each["resource_name"] for each in batches[0]}
        access.delete_acls(conn, *batches[0])
        assert create(conn, batches[1]) == {Error.NONE}


@pytest.mark.slow
def test_cluster_holds_a_hundred_thousand_acls(own):
    with own.connect() as conn:
        for start in range(0, 100_000, 10_000):
            assert create(conn, topic_acls(10_000, start)) == {Error.NONE}
        assert create(conn, topic_acls(1, 100_000)) == {Error.POLICY_VIOLATION}
        assert create(conn, topic_acls(1)) == {Error.NONE}

    own.restart(clean=False)
    with own.connect() as conn:
        assert len(acl_names(conn)) == 100_000
