"""Past each limit of the zone and the metadata, under a memory cap. docs/limits.md lists them."""

import pytest

from capped import MIB, capped, logged_once, until_refused, write_as
from rig import access, api, groups, records
from rig.errors import Error
from rig.host import wait_for
from rig.sasl import SCRAM_256, User
from rig.secured import ALICE, BOB
from rig.transactions import ABORT, COMMIT, Producer, contents

SMALL = "zone_size 1m;"
PARTITIONS = 256
IN_USE = 7  # by the coordinators and the bystander


def try_create(conn, name, partitions=1, configs=None):
    entry = api.creatable(name, partitions, configs)
    return conn.call("CreateTopics", 7, topics=[entry], timeout_ms=30000).topics[0]


def assert_refused(result, text):
    assert result.error_code == Error.POLICY_VIOLATION
    assert text in result.error_message


def test_topics_and_partitions():
    full = f"{PARTITIONS} partitions fill the zone; raise zone_size"

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        wide = api.create_topic(conn, PARTITIONS - IN_USE - 3)
        count, _ = until_refused(lambda n: try_create(conn, f"t{n}").error_code)
        assert count == 3
        assert_refused(try_create(conn, "more"), full)

        growth = {"name": "t0", "count": 2, "assignments": None}
        assert_refused(conn.call("CreatePartitions", 3, topics=[growth]).results[0], full)
        logged_once(nginx, f'cannot create topic "more": {full}')
        logged_once(nginx, f"refuses a change: {full}")
        nginx.bystander.goes_on()

        api.delete_topic(conn, wide)
        api.append(conn, api.create_topic(conn, 100), records.batch([b"x"]))


def test_topic_settings():
    long = {"leader.replication.throttled.replicas": ",".join(f"{n}:1" for n in range(4000))}
    full = "names and settings fill the zone; raise zone_size"

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        count, _ = until_refused(lambda n: try_create(conn, f"t{n}", configs=long).error_code)
        assert count == 4
        assert_refused(try_create(conn, "more", configs=long), full)

        edits = [{"name": k, "config_operation": 0, "value": v} for k, v in long.items()]
        topic = {"resource_type": 2, "resource_name": nginx.bystander.topic.name, "configs": edits}
        reply = conn.call("IncrementalAlterConfigs", 1, resources=[topic])
        assert_refused(reply.responses[0], full)
        logged_once(nginx, f"refuses a change: {full}")

        api.delete_topic(conn, api.Topic("t0"))
        assert try_create(conn, "more", configs=long).error_code == Error.NONE


class Acls:
    def add(self, conn, names):
        acls = [access.allow(BOB, "read", "topic", each) for each in names]
        return conn.call("CreateAcls", 3, creations=acls).results

    def remove(self, conn, name):
        access.delete_acls(conn, access.allow(BOB, "read", "topic", name))


class Credentials:
    def add(self, conn, names):
        one = access.upsertion(User("", "secret", SCRAM_256))
        users = [one | {"name": each} for each in names]
        return conn.call("AlterUserScramCredentials", 0, upsertions=users).results

    def remove(self, conn, name):
        access.alter_credentials(conn, deletions=[{"name": name, "mechanism": 1}])


class Quotas:
    def add(self, conn, names):
        ops = [{"key": "producer_byte_rate", "value": 1000, "remove": False}]
        entries = [{"entity": access.quota_entity({"user": each}), "ops": ops} for each in names]
        return conn.call("AlterClientQuotas", 1, entries=entries).entries

    def remove(self, conn, name):
        access.set_quotas(conn, {"user": name}, producer_byte_rate=None)


each_catalog = pytest.mark.parametrize(
    "kind", [Acls(), Credentials(), Quotas()], ids=["acls", "credentials", "quotas"]
)


@each_catalog
def test_catalog_bytes(kind):
    def name(number):
        return f"{number}-".ljust(1000, "x")

    def add(conn, first, count):
        return kind.add(conn, map(name, range(first, first + count)))[0]

    with capped(logins=True, broker=SMALL) as nginx, nginx.connect() as conn:
        assert add(conn, 0, 100).error_code == Error.NONE
        count, _ = until_refused(lambda n: add(conn, 100 + n, 1).error_code, most=32)
        assert_refused(add(conn, 100 + count, 1), "raise zone_size")
        logged_once(nginx, "refuses a change: .*raise zone_size")
        assert add(conn, 0, 1).error_code == Error.NONE

        kind.remove(conn, name(0))
        assert add(conn, 100 + count, 1).error_code == Error.NONE


@pytest.mark.slow
@each_catalog
def test_catalog_count(kind):
    with capped(logins=True, cap=256 * MIB) as nginx, nginx.connect() as conn:
        for start in range(0, 100_000, 10_000):
            results = kind.add(conn, map(str, range(start, start + 10_000)))
            assert {each.error_code for each in results} == {Error.NONE}

        assert_refused(kind.add(conn, ["more"])[0], "at most 100,000")
        logged_once(nginx, "refuses a change: .*at most 100,000")
        assert kind.add(conn, ["0"])[0].error_code == Error.NONE

        kind.remove(conn, "0")
        assert kind.add(conn, ["more"])[0].error_code == Error.NONE


def test_producers():
    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic, other = api.create_topic(conn), api.create_topic(conn)
        count, _ = until_refused(lambda n: write_as(conn, topic, n).error_code)
        assert 1500 < count < 2000
        assert_refused(write_as(conn, topic, count), "raise zone_size")
        logged_once(nginx, "cannot take on another producer: the zone is full; raise zone_size")
        assert write_as(conn, topic, 0, sequence=1).error_code == Error.NONE

        # Markers and a transaction's offsets need places too, and get them.
        producer = Producer(conn).init()
        producer.add(other)
        assert_refused(producer.try_write(other, b"x"), "raise zone_size")
        producer.end(ABORT)
        assert contents(conn, other) == [ABORT]
        producer.send_offset(group := groups.unique_group(), other, 7)
        producer.end(COMMIT)
        assert groups.committed(conn, group) == {(other.name, 0): 7}
        nginx.bystander.goes_on()

        api.delete_topic(conn, topic)
        wait_for(lambda: not write_as(conn, other, count).error_code, "room")


def test_producers_that_commit_offsets():
    """Without a place its batch would fail, and take the groups of its partition with it."""

    def send(number):
        producer = Producer(conn, bumping=True).init()
        producers.append(producer)
        return producer.try_offset(nginx.bystander.member.group, other, number)

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic, other, producers = api.create_topic(conn), api.create_topic(conn), []
        until_refused(lambda n: write_as(conn, topic, n).error_code)
        count, error = until_refused(send)
        assert error == Error.POLICY_VIOLATION
        assert 50 < count < 70
        logged_once(nginx, "no more offsets in transactions.*raise zone_size")

        for each in producers[:count]:
            each.end(ABORT)
        group = nginx.bystander.member.group
        assert producers[0].try_offset(group, other, 1) == Error.NONE
        api.delete_topic(conn, other)
        api.delete_topic(conn, topic)
        wait_for(lambda: not producers[-1].try_offset("g", nginx.bystander.topic, 1), "room")


def test_transactions_end_when_their_markers_have_no_places():
    """These would take 3,000 places, and there are 2,000."""
    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn, 100)
        for _ in range(30):
            producer = Producer(conn).init()
            producer.try_add({topic: range(100)})
            assert producer.try_add_offsets(nginx.bystander.member.group).error_code == Error.NONE
            producer.end(ABORT)
        assert contents(conn, topic, 99) == [ABORT] * 30
        nginx.bystander.goes_on()


def test_producers_of_one_principal():
    with capped(logins=True, broker=SMALL) as nginx, nginx.connect(user=ALICE) as conn:
        topic = api.create_topic(conn)
        count, _ = until_refused(lambda n: write_as(conn, topic, n).error_code)
        assert_refused(write_as(conn, topic, count), "this principal")
        logged_once(nginx, f'"User:alice" has {count}, the quarter')

        with nginx.connect(user=BOB) as bob:
            assert write_as(bob, topic, count).error_code == Error.NONE


@pytest.mark.slow
def test_segments():
    batch = records.batch([bytes(100)])
    settings = {"offsets.topic.segment.bytes": 1000, "log.retention.check.interval.ms": 100}

    with capped(settings, broker=SMALL) as nginx, nginx.connect() as conn:
        topic = api.create_topic(conn, configs={"internal.segment.bytes": len(batch)})
        count, error = until_refused(lambda _: api.produce(conn, topic, batch).error_code)
        assert error == Error.KAFKA_STORAGE_ERROR
        assert 1200 < count < 1489
        logged_once(nginx, "cannot start a segment: the zone is full; raise zone_size")

        # A first leader epoch needs a place in the same table, and so do the offsets' segments.
        api.append(conn, api.create_topic(conn), batch)
        for _ in range(10):
            nginx.bystander.goes_on()

        trim = {"name": topic.name, "partitions": [{"partition_index": 0, "offset": count - 1}]}
        conn.call("DeleteRecords", 2, topics=[trim], timeout_ms=30000)
        wait_for(lambda: not api.produce(conn, topic, batch).error_code, "room")
