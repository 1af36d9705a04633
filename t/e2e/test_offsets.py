"""OffsetCommit, OffsetFetch, OffsetDelete, and the expiry of offsets."""

import time

import pytest

from rig import api, groups
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import expect
from rig.groups import commit, commit_topic, committed, fetch_offsets, stabilize
from rig.host import now_ms, wait_for

# Each check also removes empty groups, with any member ids that they have just given out.
EXPIRING = {"offsets.retention.minutes": 1, "offsets.retention.check.interval.ms": 200}


@pytest.fixture(scope="session")
def broker(coordinator):
    return coordinator()


def offset(index, value=-1, epoch=-1, metadata="", error=Error.NONE):
    return {
        "partition_index": index,
        "committed_offset": value,
        "committed_leader_epoch": epoch,
        "metadata": metadata,
        "error_code": error,
    }


def of_topic(topic, *partitions):
    return {"name": topic.name, "topic_id": topic.id, "partitions": list(partitions)}


def expect_offsets(reply, group, *topics):
    expect(reply, throttle_time_ms=0, group_id=group, error_code=Error.NONE, topics=list(topics))


def codes(reply):
    """By topic, named as the version names it, and partition. Kafka keeps no order."""
    return {
        (topic.get("name", topic.get("topic_id")), each.partition_index): each.error_code
        for topic in reply.topics
        for each in topic.partitions
    }


def consumer_of(member, topic, **fields):
    offer = groups.protocols("range", metadata=groups.subscription(topic))
    return member(protocol_type="consumer", protocols=offer, **fields)


# Version 0 of both APIs is ZooKeeper's, which Kafka 3.9 refuses in KRaft mode.
@versions("OffsetCommit", first=1)
def test_commit_without_a_member_is_stored(conn, group, topic, version):
    entry = commit_topic(topic, {0: 42}, committed_leader_epoch=7, committed_metadata="naïve")
    reply = conn.call("OffsetCommit", version, group_id=group, topics=[entry])
    result = {"partition_index": 0, "error_code": Error.NONE}
    expect(reply, throttle_time_ms=0, topics=[of_topic(topic, result)])

    stored = offset(0, 42, 7 if version >= 6 else -1, "naïve")
    expect_offsets(fetch_offsets(conn, group, {topic: [0]}), group, of_topic(topic, stored))


@pytest.mark.dropped
def test_version_0_uses_the_same_offsets(broker, conn, group, topic):
    """V3"""
    if not differs(broker, "zookeeper-offsets"):
        assert commit(conn, group, topic, 3, version=0) == Error.UNSUPPORTED_VERSION
        return

    assert commit(conn, group, topic, 3, version=0) == Error.NONE
    for version in 0, 9:
        reply = fetch_offsets(conn, group, {topic: [0]}, version)
        expect_offsets(reply, group, of_topic(topic, offset(0, 3)))


@versions("OffsetFetch", first=1)
def test_no_offset_is_no_error(conn, group, topic, version):
    """O1"""
    reply = fetch_offsets(conn, group, {topic: [0, 9]}, version)
    expect_offsets(reply, group, of_topic(topic, offset(0), offset(9)))
    assert groups.listing(conn, group) is None


@versions("OffsetFetch", first=1)
def test_fetch_answers_in_the_order_asked(conn, group, version):
    topic = api.create_topic(conn, 3)
    entry = commit_topic(topic, {0: 1 << 62, 2: -7}, committed_metadata=None)
    conn.call("OffsetCommit", 9, group_id=group, topics=[entry])
    reply = fetch_offsets(conn, group, {topic: [2, 1, 0]}, version)
    expect_offsets(reply, group, of_topic(topic, offset(2, -7), offset(1), offset(0, 1 << 62)))


@versions("OffsetFetch", first=2)
def test_null_topics_mean_all_and_no_topics_none(conn, group, topic, version):
    expect_offsets(fetch_offsets(conn, group, None, version), group)
    commit(conn, group, topic, 5)
    expect_offsets(fetch_offsets(conn, group, None, version), group, of_topic(topic, offset(0, 5)))
    expect_offsets(fetch_offsets(conn, group, {}, version), group)


@versions("OffsetFetch", first=1)
def test_fetch_for_an_unknown_topic(conn, group, version):
    missing = api.missing_topic()
    error = Error.UNKNOWN_TOPIC_ID if version >= 10 else Error.NONE
    reply = fetch_offsets(conn, group, {missing: [0]}, version)
    expect_offsets(reply, group, of_topic(missing, offset(0, error=error)))


@versions("OffsetFetch", first=8)
def test_one_fetch_serves_many_groups(conn, topic, version):
    names = [groups.unique_group() for _ in range(20)]
    for value, name in enumerate(names):
        commit(conn, name, topic, value)
    reply = conn.call(
        "OffsetFetch", version, groups=[{"group_id": n, "topics": None} for n in names]
    )
    for value, (name, found) in enumerate(zip(names, reply.groups, strict=True)):
        expect_offsets(found, name, of_topic(topic, offset(0, value)))


@versions("OffsetCommit", first=1)
def test_each_partition_of_a_commit_has_its_own_result(conn, group, version):
    topic, missing = api.create_topic(conn, 2), api.missing_topic()
    entry = commit_topic(topic, {0: 5, 2: 5, -1: 5}, committed_metadata="x" * 4096)
    entry["partitions"] += commit_topic(topic, {1: 5}, committed_metadata="x" * 4097)["partitions"]
    reply = conn.call(
        "OffsetCommit", version, group_id=group, topics=[entry, commit_topic(missing, {0: 5})]
    )

    known, unknown = (each.id if version >= 10 else each.name for each in (topic, missing))
    assert codes(reply) == {
        (known, 0): Error.NONE,
        (known, 1): Error.OFFSET_METADATA_TOO_LARGE,
        (known, 2): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (known, -1): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (unknown, 0): Error.UNKNOWN_TOPIC_ID if version >= 10 else Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert committed(conn, group) == {(topic.name, 0): 5}


def test_commit_that_stores_nothing_makes_no_group(conn, group):
    assert commit(conn, group, api.missing_topic(), 1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert groups.listing(conn, group) is None


def test_limit_on_metadata_is_a_setting_and_counts_characters(coordinator, group):
    with coordinator(groups.STRICT).connect() as conn:
        topic = api.create_topic(conn)
        for text, error in ("é" * 10, Error.NONE), ("e" * 11, Error.OFFSET_METADATA_TOO_LARGE):
            entry = commit_topic(topic, {0: 1}, committed_metadata=text)
            reply = conn.call("OffsetCommit", 9, group_id=group, topics=[entry])
            assert codes(reply) == {(topic.name, 0): error}


def test_pipelined_commits_take_effect_in_order(conn, group, topic):
    for value in range(50, 0, -1):
        conn.send("OffsetCommit", 9, group_id=group, topics=[commit_topic(topic, {0: value})])
    assert all(codes(conn.receive()) == {(topic.name, 0): Error.NONE} for _ in range(50))
    assert committed(conn, group) == {(topic.name, 0): 1}


def test_empty_group_id_holds_offsets(conn, topic):
    assert commit(conn, "", topic, 4) == Error.NONE
    assert committed(conn, "")[topic.name, 0] == 4
    assert groups.delete(conn, "") == Error.NONE


@versions("OffsetCommit", first=1)
def test_member_of_no_group_cannot_commit(conn, group, topic, version):
    error = commit(conn, group, topic, 1, version, member_id="x", generation_id_or_member_epoch=1)
    assert error == (Error.GROUP_ID_NOT_FOUND if version >= 9 else Error.ILLEGAL_GENERATION)


@versions("OffsetCommit", first=1)
def test_only_the_current_generation_commits(conn, group, member, topic, version):
    a = member()
    a.join()
    assert a.commit(topic, 1, version) == Error.REBALANCE_IN_PROGRESS
    a.sync()
    assert a.commit(topic, 2, version) == Error.NONE

    member().start_join()
    a.wait_for_rebalance()
    assert a.commit(topic, 3, version) == Error.NONE
    assert a.commit(topic, 4, version, member_id="x") == Error.UNKNOWN_MEMBER_ID
    assert a.commit(topic, 5, version, generation_id_or_member_epoch=2) == Error.ILLEGAL_GENERATION
    assert commit(conn, group, topic, 6, version) == Error.UNKNOWN_MEMBER_ID
    assert committed(conn, group) == {(topic.name, 0): 3}


def test_offsets_of_an_emptied_group_stay_and_can_be_reset(conn, group, member, topic):
    a = member()
    stabilize(a)
    a.commit(topic, 9)
    a.leave()
    assert a.commit(topic, 10) == Error.UNKNOWN_MEMBER_ID
    assert committed(conn, group) == {(topic.name, 0): 9}
    assert commit(conn, group, topic, 0) == Error.NONE
    assert committed(conn, group) == {(topic.name, 0): 0}


def test_commits_keep_a_member_alive(member, topic):
    a = member(session_timeout_ms=600)
    stabilize(a)
    until = time.monotonic() + 0.9
    while time.monotonic() < until:
        assert a.commit(topic, 1) == Error.NONE


def test_offsets_go_with_their_topic(conn, group, topic):
    other = api.create_topic(conn)
    commit(conn, group, topic, 1)
    commit(conn, group, other, 2)
    api.delete_topic(conn, topic)
    wait_for(lambda: committed(conn, group) == {(other.name, 0): 2}, "the offset to go")

    again = api.create_topic(conn, name=topic.name)
    expect_offsets(fetch_offsets(conn, group, {again: [0]}), group, of_topic(again, offset(0)))
    assert commit(conn, group, topic, 3, version=10) == Error.UNKNOWN_TOPIC_ID


def delete_offsets(conn, group, wanted):
    topics = [
        {"name": topic.name, "partitions": [{"partition_index": i} for i in indexes]}
        for topic, indexes in wanted.items()
    ]
    return conn.call("OffsetDelete", 0, group_id=group, topics=topics)


def test_offsets_are_deleted_by_partition(conn, group):
    topic, missing = api.create_topic(conn, 3), api.missing_topic()
    conn.call("OffsetCommit", 9, group_id=group, topics=[commit_topic(topic, {0: 5, 1: 6})])
    reply = delete_offsets(conn, group, {topic: [0, 2, 3], missing: [0]})
    assert (reply.error_code, reply.throttle_time_ms) == (Error.NONE, 0)
    assert codes(reply) == {
        (topic.name, 0): Error.NONE,
        (topic.name, 2): Error.NONE,
        (topic.name, 3): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (missing.name, 0): Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert committed(conn, group) == {(topic.name, 1): 6}


def test_offset_delete_needs_a_group_that_it_understands(conn, group, member, topic):
    stabilize(member())
    for name, error in [
        ("", Error.INVALID_GROUP_ID),
        (groups.unique_group(), Error.GROUP_ID_NOT_FOUND),
        (group, Error.NON_EMPTY_GROUP),
    ]:
        reply = delete_offsets(conn, name, {topic: [0, 1]})
        expect(reply, throttle_time_ms=0, error_code=error, topics=[])


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_offsets_of_a_subscribed_topic_cannot_be_deleted(conn, group, member, topic, protocol):
    if protocol == "classic":
        stabilize(a := consumer_of(member, topic))
    else:
        groups.settle(a := groups.Consumer(conn, group, topic), partitions=1)
    other = api.create_topic(conn)
    assert a.commit(topic, 1) == a.commit(other, 2) == Error.NONE

    assert codes(delete_offsets(conn, group, {topic: [0], other: [0]})) == {
        (topic.name, 0): Error.GROUP_SUBSCRIBED_TO_TOPIC,
        (other.name, 0): Error.NONE,
    }
    assert committed(conn, group) == {(topic.name, 0): 1}


@versions("OffsetCommit", first=2, last=4)
def test_commit_may_bring_its_own_retention(coordinator, group, version):
    with coordinator(EXPIRING).connect() as conn:
        topic, kept = api.create_topic(conn), groups.unique_group()
        assert commit(conn, kept, topic, 1, version) == Error.NONE
        assert commit(conn, group, topic, 1, version, retention_time_ms=1) == Error.NONE
        wait_for(lambda: groups.listing(conn, group) is None, "the group to expire")
        assert (committed(conn, group), committed(conn, kept)) == ({}, {(topic.name, 0): 1})


@pytest.mark.dropped
def test_retention_counts_from_the_timestamp_of_a_version_1_commit(coordinator, group):
    with coordinator(EXPIRING).connect() as conn:
        topic = api.create_topic(conn, 2)
        old = commit_topic(topic, {0: 1}, commit_timestamp=now_ms() - 61_000)
        conn.call("OffsetCommit", 1, group_id=group, topics=[old, commit_topic(topic, {1: 2})])
        wait_for(lambda: committed(conn, group) == {(topic.name, 1): 2}, "one offset to expire")


@pytest.mark.slow
def test_offsets_expire_unless_their_topic_is_subscribed(coordinator, group, member):
    """The shortest retention is a minute."""
    expiring = coordinator(EXPIRING)
    with expiring.connect() as conn:
        topic, other = api.create_topic(conn), api.create_topic(conn)
        began = time.monotonic()
        classic, emptied = (consumer_of(member, topic, on=expiring, instance=i) for i in "ab")
        emptied.group, simple = groups.unique_group(), groups.unique_group()
        modern = groups.Consumer(conn, groups.unique_group(), topic)
        stabilize(classic)
        stabilize(emptied)
        groups.settle(modern, partitions=1)
        for each in classic, modern, emptied:
            assert each.commit(topic, 1) == each.commit(other, 2) == Error.NONE
        commit(conn, simple, topic, 1)
        emptied.leave()

        def counts():
            assert classic.heartbeat() == modern.heartbeat().error_code == Error.NONE
            return [len(committed(conn, g)) for g in (group, modern.group, emptied.group, simple)]

        wait_for(lambda: counts() != [2, 2, 2, 1], "an offset to expire", timeout=90)
        assert time.monotonic() - began > 59
        wait_for(lambda: counts() == [1, 1, 0, 0], "the others to expire")
        assert committed(conn, group) == committed(conn, modern.group) == {(topic.name, 0): 1}
        assert groups.listing(conn, emptied.group) is groups.listing(conn, simple) is None
