"""TxnOffsetCommit, and offsets that wait for their transaction's end."""

import pytest

from rig import api, groups
from rig.cases import versions
from rig.errors import Error
from rig.expect import expect
from rig.groups import Consumer, commit_topic, committed
from rig.host import wait_for
from rig.transactions import (
    COMMIT,
    Producer,
    both_outcomes,
    both_protocols,
    stable_fetch,
)

pytest_plugins = ["transacting"]

NONE = Error.NONE
UNSTABLE = (Error.UNSTABLE_OFFSET_COMMIT, -1)


@pytest.fixture(scope="session")
def broker(transacting):
    return transacting()


def as_member(member_id, generation, instance=None):
    names = {"member_id": member_id, "group_instance_id": instance}
    return names | {"generation_id_or_member_epoch": generation}


def errors_of(reply):
    return {
        (topic.get("name") or topic.topic_id, each.partition_index): each.error_code
        for topic in reply.topics
        for each in topic.partitions
    }


@versions("TxnOffsetCommit")
@both_outcomes
def test_offset_counts_once_its_transaction_commits(conn, producer, topic, group, version, commit):
    producer.bumping = version >= 5
    if not producer.bumping:
        assert producer.try_add_offsets(group).error_code == NONE
    topics = [commit_topic(topic, {0: 7}, committed_leader_epoch=3, committed_metadata="m")]

    reply = conn.call("TxnOffsetCommit", version, group_id=group, topics=topics, **producer.names())

    results = [{"partition_index": 0, "error_code": NONE}]
    named = {"name": topic.name, "topic_id": topic.id}
    expect(reply, throttle_time_ms=0, topics=[named | {"partitions": results}])
    assert committed(conn, group) == {}

    producer.end(commit)

    (found,) = groups.fetch_offsets(conn, group, {topic: [0]}).topics[0].partitions
    assert (found.committed_offset, found.committed_leader_epoch, found.metadata) == (
        (7, 3 if version >= 2 else -1, "m") if commit else (-1, -1, "")
    )


@versions("TxnOffsetCommit")
def test_each_partition_has_its_own_answer(conn, producer, group, version):
    topic, missing = api.create_topic(conn, 2), api.missing_topic()
    producer.try_add_offsets(group)
    topics = [commit_topic(topic, {0: 7, 1: 7, 2: 7}), commit_topic(missing, {0: 7})]
    topics[0]["partitions"][1]["committed_metadata"] = "m" * 4097

    reply = conn.call("TxnOffsetCommit", version, group_id=group, topics=topics, **producer.names())

    ours, other = (topic.id, missing.id) if version >= 6 else (topic.name, missing.name)
    assert errors_of(reply) == {
        (ours, 0): NONE,
        (ours, 1): Error.OFFSET_METADATA_TOO_LARGE,
        (ours, 2): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (other, 0): Error.UNKNOWN_TOPIC_ID if version >= 6 else Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    producer.end(COMMIT)
    assert committed(conn, group) == {(topic.name, 0): 7}


@versions("TxnOffsetCommit", last=4)
def test_group_that_was_not_added_is_refused(conn, producer, topic, group, version):
    error = Error.TRANSACTION_ABORTABLE if version >= 4 else Error.INVALID_TXN_STATE

    assert producer.try_offset(group, topic, 7, version) == error
    producer.add(topic)
    assert producer.try_offset(group, topic, 7, version) == error

    assert stable_fetch(conn, group, topic) == (NONE, -1)
    assert groups.listing(conn, group) is None


@both_protocols
def test_group_needs_a_name(producer, topic, bumping):
    assert producer.try_add_offsets("").error_code == NONE
    assert producer.try_offset("", topic, 1) == Error.INVALID_GROUP_ID


@both_protocols
def test_offset_that_comes_after_the_marker_is_refused(conn, producer, topic, group, bumping):
    producer.send_offset(group, topic, 1)
    late = producer.twin()
    producer.end(COMMIT)

    error = Error.INVALID_PRODUCER_EPOCH if bumping else Error.TRANSACTION_ABORTABLE
    assert late.try_offset(group, topic, 2) == error
    assert stable_fetch(conn, group, topic) == (NONE, 1)


@both_protocols
@pytest.mark.parametrize("wrong", [{"name": "never-initialized"}, {"id": 1 << 40}], ids=str)
def test_offset_must_come_from_the_ids_producer(producer, topic, group, bumping, wrong):
    producer.try_add_offsets(group)

    assert producer.twin(**wrong).try_offset(group, topic, 1) == Error.INVALID_PRODUCER_ID_MAPPING


@versions("TxnOffsetCommit", first=3)
def test_member_of_a_classic_group_is_checked(conn, producer, topic, group, member, version):
    producer.try_add_offsets(group)
    missing = Error.GROUP_ID_NOT_FOUND if version >= 6 else Error.ILLEGAL_GENERATION
    assert producer.try_offset(group, topic, 1, version, **as_member("m", 1)) == missing
    groups.stabilize(one := member("static"))

    def commit(*who):
        return producer.try_offset(group, topic, 1, version, **as_member(*who))

    assert commit(one.id, one.generation + 1) == Error.ILLEGAL_GENERATION
    assert commit(one.id, -1) == Error.ILLEGAL_GENERATION
    assert commit("stranger", one.generation) == Error.UNKNOWN_MEMBER_ID
    assert commit("", one.generation) == Error.UNKNOWN_MEMBER_ID
    assert commit("stranger", one.generation, "static") == Error.FENCED_INSTANCE_ID
    assert stable_fetch(conn, group, topic) == (NONE, -1)
    assert commit(one.id, one.generation, "static") == NONE
    assert commit("", -1) == NONE


def test_classic_member_may_commit_before_it_has_its_assignment(producer, topic, group, member):
    (one := member()).join()

    producer.send_offset(group, topic, 1, **as_member(one.id, one.generation))

    assert one.commit(topic, 1) == Error.REBALANCE_IN_PROGRESS


@versions("TxnOffsetCommit", first=3)
def test_member_under_the_consumer_protocol_is_checked(conn, producer, group, version):
    topic = groups.known_topic(conn, 1)
    groups.settle(one := Consumer(conn, group, topic), partitions=1)
    producer.try_add_offsets(group)

    def commit(*who):
        return producer.try_offset(group, topic, 1, version, **as_member(*who))

    stale = Error.STALE_MEMBER_EPOCH if version >= 6 else Error.ILLEGAL_GENERATION
    assert commit(one.id, one.epoch + 1) == stale
    assert commit(one.id, 0) == stale
    assert commit("stranger", one.epoch) == Error.UNKNOWN_MEMBER_ID
    assert stable_fetch(conn, group, topic) == (NONE, -1)
    assert commit(one.id, one.epoch) == NONE
    assert commit("", -1) == NONE
    producer.end(COMMIT)
    assert committed(conn, group) == {(topic.name, 0): 1}


@versions("OffsetFetch", first=7)
@both_outcomes
def test_pending_offset_is_withheld_on_request(conn, producer, topic, group, version, commit):
    other = api.create_topic(conn)
    for each in topic, other:
        groups.commit(conn, group, each, 1)
    producer.send_offset(group, topic, 2)

    assert stable_fetch(conn, group, topic, version) == UNSTABLE
    assert stable_fetch(conn, group, other, version) == (NONE, 1)
    assert committed(conn, group) == {(topic.name, 0): 1, (other.name, 0): 1}

    producer.end(commit)
    assert stable_fetch(conn, group, topic, version) == (NONE, 2 if commit else 1)


def test_fetch_of_all_offsets_withholds_those_that_it_would_list(conn, producer, topic, group):
    groups.commit(conn, group, topic, 1)
    for each in topic, api.create_topic(conn):
        producer.send_offset(group, each, 2)

    query = {"group_id": group, "topics": None}
    (found,) = conn.call("OffsetFetch", 9, groups=[query], require_stable=True).groups

    assert errors_of(found) == {(topic.name, 0): Error.UNSTABLE_OFFSET_COMMIT}


@both_protocols
def test_dead_producers_offset_is_pending_until_its_timeout(conn, topic, group, bumping):
    """T3"""
    groups.commit(conn, group, topic, 1)
    Producer(conn, bumping, timeout_ms=1000).init().send_offset(group, topic, 2)

    assert stable_fetch(conn, group, topic, 7) == UNSTABLE
    assert committed(conn, group) == {(topic.name, 0): 1}

    wait_for(lambda: stable_fetch(conn, group, topic, 7) != UNSTABLE, "the timeout")
    assert stable_fetch(conn, group, topic, 7) == (NONE, 1)


def test_later_plain_commit_outlasts_the_transactions(conn, producer, topic, group):
    producer.send_offset(group, topic, 1)
    groups.commit(conn, group, topic, 2)

    producer.end(COMMIT)

    assert stable_fetch(conn, group, topic) == (NONE, 2)


@both_outcomes
def test_of_two_transactions_the_later_write_counts(conn, producer, topic, group, commit):
    later = Producer(conn).init()
    producer.send_offset(group, topic, 1)
    later.send_offset(group, topic, 2)

    later.end(commit)
    producer.end(COMMIT)

    assert stable_fetch(conn, group, topic) == (NONE, 2 if commit else 1)


@pytest.mark.parametrize("deleted", ["group", "offset", "topic"])
def test_deletion_takes_pending_offsets_too(conn, producer, topic, group, deleted):
    groups.commit(conn, group, topic, 1)
    producer.send_offset(group, topic, 2)

    if deleted == "group":
        assert groups.delete(conn, group) == NONE
    elif deleted == "offset":
        wanted = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
        reply = conn.call("OffsetDelete", 0, group_id=group, topics=wanted)
        assert errors_of(reply) == {(topic.name, 0): NONE}
    else:
        api.delete_topic(conn, topic)
        wait_for(lambda: not committed(conn, group), "the topic's offsets to go")
    producer.end(COMMIT)

    assert committed(conn, group) == {}
    assert stable_fetch(conn, group, topic) == (NONE, -1)
