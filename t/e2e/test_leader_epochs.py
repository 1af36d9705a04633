"""Leader epochs in OffsetForLeaderEpoch, Fetch and ListOffsets, and what a restart keeps."""

import pytest

from rig import api
from rig.api import EARLIEST, LATEST
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import ANY, expect
from rig.host import now_ms
from rig.records import Record, batch, values_of
from rig.replies import fetch_reply, fetched, listed, not_fetched, not_listed


def epoch_end(conn, topic, leader_epoch, version=4, **fields):
    topics = [{"topic": topic.name, "partitions": [{"leader_epoch": leader_epoch} | fields]}]
    reply = conn.call("OffsetForLeaderEpoch", version, topics=topics)
    expect(reply, throttle_time_ms=0, topics=[{"topic": topic.name, "partitions": [ANY]}])
    return reply.topics[0].partitions[0]


def ends(leader_epoch=-1, end_offset=-1, error=Error.NONE, partition=0):
    fields = {"leader_epoch": leader_epoch, "end_offset": end_offset}
    return {"error_code": error, "partition": partition} | fields


@versions("OffsetForLeaderEpoch")
def test_current_epoch_ends_at_the_end_of_the_log(conn, topic, version):
    expect(epoch_end(conn, topic, 0, version), **ends(0, 0))
    api.append(conn, topic, batch([b"a", b"b"]))
    expect(epoch_end(conn, topic, 0, version, current_leader_epoch=0), **ends(0, 2))


@versions("OffsetForLeaderEpoch")
def test_undefined_or_future_epoch_has_no_end(conn, topic, version):
    api.append(conn, topic, batch([b"a"]))
    for leader_epoch in -1, 1:
        expect(epoch_end(conn, topic, leader_epoch, version), **ends())


@versions("OffsetForLeaderEpoch")
def test_unknown_topic_or_partition_has_no_epochs(conn, topic, version):
    for target, index in (api.missing_topic(), 0), (topic, 1):
        result = epoch_end(conn, target, 0, version, partition=index)
        expect(result, **ends(error=Error.UNKNOWN_TOPIC_OR_PARTITION, partition=index))


def test_client_ahead_of_the_leader_is_told_so(conn, topic):
    error, ahead = Error.UNKNOWN_LEADER_EPOCH, {"current_leader_epoch": 1}
    for version in 2, 4:
        expect(epoch_end(conn, topic, 0, version, **ahead), **ends(error=error))
    for version in 9, 18:
        expect(api.fetch(conn, topic, version=version, **ahead), **not_fetched(error))
    for version in 4, 11:
        expect(api.list_offset(conn, topic, LATEST, version=version, **ahead), **not_listed(error))


@versions("Fetch", first=12)
def test_client_that_read_past_the_end_of_its_epoch_has_diverged(conn, topic, version):
    api.append(conn, topic, batch([b"a", b"b"]))

    def fetch(offset, epoch):
        return api.fetch(conn, topic, offset, version=version, last_fetched_epoch=epoch)

    expect(fetch(1, 0), **fetched([b"a", b"b"], 2))
    expect(fetch(2, 0), **fetched([], 2))
    expect(fetch(3, 0), **fetched([], 2, diverging_epoch={"epoch": 0, "end_offset": 2}))
    expect(fetch(1, 1), **not_fetched(Error.OFFSET_OUT_OF_RANGE))


def counts_only_crashes(broker):
    """In a cluster, leadership also goes to another node and comes back."""
    return differs(broker, "leader-epochs") and len(broker.replicas) == 1


def restart(broker, topic, clean):
    """Returns a new connection, once the broker leads the topic again."""
    broker.restart(clean)
    conn = broker.connect()
    api.wait_until_served(conn, topic)
    return conn


def test_epoch_after_a_crash_fences_older_clients_and_keeps_its_history(own_broker):
    broker, time = own_broker(), now_ms()
    with broker.connect() as conn:
        topic = api.create_topic(conn)
        api.append(conn, topic, batch([Record(b"old", timestamp=time)] * 2))

    with restart(broker, topic, clean=False) as conn:
        epoch = api.leader_epoch(conn, topic)
        assert epoch == 1 if counts_only_crashes(broker) else epoch >= 1
        expect(epoch_end(conn, topic, epoch), **ends(epoch, 2))
        expect(api.list_offset(conn, topic, LATEST), **listed(2, leader_epoch=epoch))

        api.append(conn, topic, batch([Record(b"new", timestamp=time + 1)]))
        assert [each.leader_epoch for each in api.read_log(conn, topic)] == [0, epoch]
        expect(epoch_end(conn, topic, 0), **ends(0, 2))
        expect(epoch_end(conn, topic, epoch), **ends(epoch, 3))
        expect(api.list_offset(conn, topic, EARLIEST), **listed(0))
        expect(api.list_offset(conn, topic, time), **listed(0, time))
        expect(api.list_offset(conn, topic, time + 1), **listed(2, time + 1, leader_epoch=epoch))

        diverged = fetched([], 3, diverging_epoch={"epoch": 0, "end_offset": 2})
        expect(api.fetch(conn, topic, 3, last_fetched_epoch=0), **diverged)
        expect(api.fetch(conn, topic, 2, last_fetched_epoch=0), **fetched([b"new"], 3))

        error, behind = Error.FENCED_LEADER_EPOCH, {"current_leader_epoch": 0}
        expect(epoch_end(conn, topic, 0, **behind), **ends(error=error))
        expect(api.list_offset(conn, topic, LATEST, **behind), **not_listed(error))
        expect(api.fetch(conn, topic, version=15, **behind), **not_fetched(error))

        # From version 16 the refusal says where to go.
        leader = {"leader_id": broker.node_id, "leader_epoch": epoch}
        host, port = broker.advertised(broker.node_id, conn.tls)
        node = {"node_id": broker.node_id, "host": host, "port": port, "rack": None}
        expect(
            conn.call("Fetch", 16, topics=[api.fetch_topic(topic, {0: 0}, **behind)]),
            **fetch_reply(topic, not_fetched(error, current_leader=leader), node_endpoints=[node]),
        )


@pytest.mark.parametrize("clean", [True, False], ids=["stop", "kill"])
def test_restart_keeps_ids_settings_and_deletions(own_broker, clean):
    """M5: for one topic id, the epoch never goes down."""
    broker = own_broker()
    with broker.connect() as conn:
        cluster_id = conn.call("Metadata", 12, topics=[]).cluster_id
        topic = api.create_topic(conn, partitions=2, configs={"compression.type": "lz4"})
        deleted = api.create_topic(conn)
        api.append(conn, topic, batch([b"a"]))
        api.delete_topic(conn, deleted)

    with restart(broker, topic, clean) as conn:
        assert conn.call("Metadata", 12, topics=[]).cluster_id == cluster_id
        assert api.describe(conn, deleted).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
        entry = api.describe(conn, topic)
        assert (entry.topic_id, len(entry.partitions)) == (topic.id, 2)

        epoch = api.leader_epoch(conn, topic)
        assert epoch == int(not clean) if counts_only_crashes(broker) else epoch >= 1
        assert api.append(conn, topic, batch([b"b"])) == 1
        stored = api.read_log(conn, topic)
        assert values_of(stored) == [b"a", b"b"]
        assert [(each.codec, each.leader_epoch) for each in stored] == [("lz4", 0), ("lz4", epoch)]
