"""The consumer protocol: ConsumerGroupHeartbeat and ConsumerGroupDescribe."""

import pytest

from rig import api, groups
from rig.cases import versions
from rig.errors import Error
from rig.expect import MAYBE_TEXT, TEXT, expect
from rig.groups import HEARTBEAT_MS, Consumer, describe_consumers, settle
from rig.host import wait_for
from rig.replies import NO_OPERATIONS


@pytest.fixture(scope="session")
def broker(coordinator):
    return coordinator()


@pytest.fixture
def topic(conn):
    return groups.known_topic(conn, 4)


@pytest.fixture
def consumer(conn, group, topic):
    """Makes a member that has not joined yet, by default subscribed to `topic`."""
    return lambda *topics, **fields: Consumer(conn, group, *(topics or [topic]), **fields)


@pytest.fixture
def strict(coordinator):
    with coordinator(groups.STRICT).connect() as connection:
        yield connection


def share(topic, partitions):
    entry = {"topic_id": topic.id, "topic_name": topic.name, "partitions": sorted(partitions)}
    return {"topic_partitions": [entry] if partitions else []}


def expect_beat(reply, member, epoch, assignment=None, interval_ms=HEARTBEAT_MS):
    expect(
        reply,
        throttle_time_ms=0,
        error_code=Error.NONE,
        error_message=None,
        member_id=member.id,
        member_epoch=epoch,
        heartbeat_interval_ms=interval_ms,
        assignment=assignment,
    )


def expect_refusal(reply, error):
    nothing = {"member_id": None, "member_epoch": 0, "heartbeat_interval_ms": 0, "assignment": None}
    expect(reply, throttle_time_ms=0, error_code=error, error_message=MAYBE_TEXT, **nothing)


def topic_ids(member):
    return {topic_id for topic_id, _ in member.assigned}


@versions("ConsumerGroupHeartbeat")
def test_assignment_is_sent_on_joining_and_for_a_full_request(consumer, topic, version):
    a = consumer()
    expect_beat(a.join(version), a, 2, share(topic, range(4)))
    expect_beat(a.heartbeat(version), a, 2)
    expect_beat(a.acknowledge(), a, 2)
    expect_beat(a.acknowledge(**a.fields), a, 2, share(topic, range(4)))
    expect_beat(a.join(version), a, 2, share(topic, range(4)))
    expect_beat(a.heartbeat(version, member_epoch=-1), a, -1, interval_ms=0)


def test_only_version_0_is_given_an_id(consumer):
    expect_refusal(consumer(member_id="").join(1), Error.INVALID_REQUEST)
    a = consumer(member_id="")
    assert a.join(0).member_id == TEXT
    expect_beat(a.heartbeat(0), a, 2)


@versions("ConsumerGroupHeartbeat")
def test_malformed_heartbeat_is_refused(conn, group, consumer, topic, version):
    for fields in [
        {"group_id": ""},
        {"group_id": " "},
        {"instance_id": ""},
        {"rack_id": ""},
        {"rebalance_timeout_ms": -1},
        {"topic_partitions": None},
        {"topic_partitions": [{"topic_id": topic.id, "partitions": [0]}]},
        {"subscribed_topic_names": None},
        {"member_epoch": -2},
        {"member_epoch": -3},
    ]:
        expect_refusal(consumer().join(version, **fields), Error.INVALID_REQUEST)
    expect_refusal(consumer().join(version, server_assignor="x"), Error.UNSUPPORTED_ASSIGNOR)
    assert groups.listing(conn, group) is None


@pytest.mark.parametrize("epoch", [2, -1])
def test_stranger_is_refused(consumer, epoch):
    expect_refusal(consumer().heartbeat(member_epoch=epoch), Error.GROUP_ID_NOT_FOUND)
    consumer().join()
    expect_refusal(consumer().heartbeat(member_epoch=epoch), Error.UNKNOWN_MEMBER_ID)


def test_partition_moves_only_after_its_owner_gives_it_up(conn, group, consumer, topic):
    a, b = consumer(), consumer()
    a.join()
    expect_beat(b.join(), b, 3, share(topic, []))

    everything = [{"topic_id": topic.id, "partitions": [0, 1, 2, 3]}]
    expect_beat(a.heartbeat(), a, 2, share(topic, a.partitions))
    assert len(a.partitions) == 2
    expect_beat(a.heartbeat(topic_partitions=everything), a, 2)
    expect_beat(b.heartbeat(), b, 3)
    found = describe_consumers(conn, group)
    assert found.group_state == groups.listing(conn, group).group_state == "Reconciling"
    (owner,) = (each for each in found.members if each.member_id == a.id)
    expect(owner.assignment, **share(topic, range(4)))
    expect(owner.target_assignment, **share(topic, a.partitions))

    expect_beat(a.acknowledge(), a, 3)
    expect_beat(b.heartbeat(), b, 3, share(topic, {0, 1, 2, 3} - a.partitions))
    assert describe_consumers(conn, group).group_state == "Stable"


def test_previous_epoch_is_forgiven_after_a_lost_reply(consumer, topic):
    """G4"""
    a, b = consumer(), consumer()
    settle(a, b, partitions=4)
    assert a.epoch == 3
    expect_beat(a.acknowledge(member_epoch=2), a, 3)

    too_much = [{"topic_id": topic.id, "partitions": [0, 1, 2, 3]}]
    for reply in [
        a.heartbeat(member_epoch=2, topic_partitions=too_much),
        a.heartbeat(member_epoch=2),
        a.acknowledge(member_epoch=1),
        a.acknowledge(member_epoch=4),
    ]:
        expect_refusal(reply, Error.FENCED_MEMBER_EPOCH)


@versions("OffsetFetch", first=9)
def test_member_fetches_offsets_with_its_epoch(conn, group, consumer, topic, version):
    """G4"""
    a = consumer()
    settle(a, consumer(), partitions=4)
    for member_id, epoch, error in [
        (a.id, 3, Error.NONE),
        (None, -1, Error.NONE),
        (a.id, 2, Error.STALE_MEMBER_EPOCH),
        (a.id, 4, Error.STALE_MEMBER_EPOCH),
        ("x", 3, Error.UNKNOWN_MEMBER_ID),
    ]:
        who = {"member_id": member_id, "member_epoch": epoch}
        reply = groups.fetch_offsets(conn, group, {topic: [0]}, version, **who)
        assert (reply.error_code, len(reply.topics)) == (error, 0 if error else 1)


def test_member_commits_with_version_9_and_its_epoch(conn, group, consumer, topic):
    """G4"""
    settle(a := consumer(), partitions=4)
    assert a.commit(topic, 1) == a.commit(topic, 2, version=10) == Error.NONE
    assert a.commit(topic, 3, version=8) == Error.UNSUPPORTED_VERSION
    assert a.commit(topic, 4, generation_id_or_member_epoch=3) == Error.STALE_MEMBER_EPOCH
    assert a.commit(topic, 5, member_id="x") == Error.UNKNOWN_MEMBER_ID
    assert groups.commit(conn, group, topic, 6) == Error.UNKNOWN_MEMBER_ID
    assert groups.committed(conn, group) == {(topic.name, 0): 2}

    a.heartbeat(member_epoch=-1)
    assert groups.commit(conn, group, topic, 7) == Error.NONE


def test_older_epoch_commits_for_partitions_held_since_then(conn, group, consumer, topic):
    a, b = consumer(), consumer()
    settle(a, b, partitions=4)

    def commit(epoch, partitions):
        entry = groups.commit_topic(topic, dict.fromkeys(partitions, 1))
        who = {"member_id": a.id, "generation_id_or_member_epoch": epoch}
        reply = conn.call("OffsetCommit", 9, group_id=group, topics=[entry], **who)
        return {each.error_code for each in reply.topics[0].partitions}

    assert commit(1, a.partitions) == commit(2, range(4)) == {Error.STALE_MEMBER_EPOCH}
    assert groups.committed(conn, group) == {}
    assert commit(2, a.partitions) == commit(3, b.partitions) == {Error.NONE}


def test_uniform_assignor_balances_and_moves_little(conn, consumer):
    topics = [api.create_topic(conn, count) for count in (5, 4, 3)]
    members = []
    for count in range(1, 6):
        before = [each.assigned for each in members]
        members.append(consumer(*topics))
        settle(*members, partitions=12)
        assert {len(each.assigned) for each in members} <= {12 // count, -(-12 // count)}
        assert all(each.assigned <= held for each, held in zip(members, before, strict=False))

    before = [each.assigned for each in members]
    members.pop().heartbeat(member_epoch=-1)
    settle(*members, partitions=12)
    assert all(each.assigned >= held for each, held in zip(members, before, strict=False))
    assert {len(each.assigned) for each in members} == {3}


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_members_get_only_topics_that_they_subscribe_to(conn, consumer, topic, assignor):
    other = api.create_topic(conn, 4)
    a, b = consumer(topic, server_assignor=assignor), consumer(topic, other)
    settle(a, b, partitions=8)
    assert topic_ids(a) == {topic.id}
    assert len(a.assigned) == {"uniform": 4, "range": 2}[assignor]


def test_range_assignor_pairs_the_partitions_of_topics(conn, group, consumer):
    topics = [api.create_topic(conn, 5) for _ in "ab"]
    members = [consumer(*topics, server_assignor="range", instance_id=name) for name in "cab"]
    settle(*members, partitions=10)
    assert describe_consumers(conn, group).assignor_name == "range"
    assert [each.partitions for each in members] == [{4}, {0, 1}, {2, 3}]


def test_assignment_follows_the_subscription(conn, consumer):
    other = api.create_topic(conn)
    settle(a := consumer(), partitions=4)
    a.heartbeat(subscribed_topic_names=[other.name])
    settle(a, partitions=1)
    assert topic_ids(a) == {other.id}
    a.heartbeat(subscribed_topic_names=[])
    settle(a, partitions=0)


def test_assignment_follows_the_topics(conn, consumer):
    name = api.unique_name()
    settle(a := consumer(api.Topic(name)), partitions=0)
    first = api.create_topic(conn, 2, name=name)
    settle(a, partitions=2)

    grown = {"name": name, "count": 3, "assignments": None}
    conn.call("CreatePartitions", 3, topics=[grown], timeout_ms=30000)
    settle(a, partitions=3)

    api.delete_topic(conn, first)
    second = api.create_topic(conn, 3, name=name)
    wait_for(lambda: a.acknowledge() and topic_ids(a) == {second.id}, "the new topic")
    api.delete_topic(conn, second)
    settle(a, partitions=0)


def test_regex_must_match_the_whole_name(conn, group):
    stem = api.unique_name()
    made = [api.create_topic(conn, name=n) for n in (f"{stem}.1", f"{stem}.2x", f"x{stem}.3")]
    a = Consumer(conn, group, subscribed_topic_regex=rf"{stem}\.\d|{stem}")
    settle(a, partitions=1)
    assert topic_ids(a) == {made[0].id}
    assert (
        describe_consumers(conn, group).members[0].subscribed_topic_regex == rf"{stem}\.\d|{stem}"
    )

    a.heartbeat(subscribed_topic_names=[made[2].name])
    settle(a, partitions=2)
    a.heartbeat(subscribed_topic_regex="")
    settle(a, partitions=1)
    assert topic_ids(a) == {made[2].id}


@pytest.mark.slow
def test_regex_finds_a_topic_that_comes_later(conn, group, topic):
    """Kafka looks again after ten seconds at the earliest."""
    a = Consumer(conn, group, subscribed_topic_regex=f"{topic.name}.*")
    settle(a, partitions=4)
    api.create_topic(conn, name=f"{topic.name}-later")
    settle(a, partitions=5)


def test_empty_regex_is_no_regex(conn, consumer, topic):
    """G5"""
    api.create_topic(conn)
    settle(a := consumer(subscribed_topic_regex=""), partitions=4)
    assert topic_ids(a) == {topic.id}


@pytest.mark.parametrize("regex", ["(", "*", "[b-a]", "(?=a)", r"(a)\1"])
def test_regex_outside_the_syntax_of_re2_is_refused(conn, group, consumer, regex):
    expect_refusal(consumer().join(subscribed_topic_regex=regex), Error.INVALID_REGULAR_EXPRESSION)
    assert groups.listing(conn, group) is None


def test_static_member_restarts_without_a_rebalance(conn, group, consumer, topic):
    old, b, new = consumer(instance_id="a"), consumer(), consumer(instance_id="a")
    settle(old, b, partitions=4)
    expect_refusal(new.join(), Error.UNRELEASED_INSTANCE_ID)

    expect_beat(old.heartbeat(member_epoch=-2), old, -2, interval_ms=0)
    assert {each.member_epoch for each in describe_consumers(conn, group).members} == {-2, 3}
    expect_beat(b.heartbeat(), b, 3)
    expect_beat(new.join(), new, 3, share(topic, old.partitions))
    expect_beat(b.heartbeat(), b, 3)

    expect_refusal(old.heartbeat(member_epoch=3), Error.FENCED_INSTANCE_ID)
    expect_refusal(new.heartbeat(instance_id="c"), Error.UNKNOWN_MEMBER_ID)
    new.heartbeat(member_epoch=-1)
    settle(b, partitions=4)


def test_administrator_removes_a_static_member(conn, group, consumer):
    a, b = consumer(instance_id="a"), consumer()
    settle(a, b, partitions=4)
    reply = conn.call("LeaveGroup", 5, group_id=group, members=[{"group_instance_id": "a"}])
    assert reply.error_code == reply.members[0].error_code == Error.NONE
    settle(b, partitions=4)


def test_member_that_does_not_give_up_partitions_is_removed(consumer):
    a, b = consumer(rebalance_timeout_ms=300), consumer()
    a.join()
    b.join()
    wait_for(lambda: a.heartbeat().error_code == Error.UNKNOWN_MEMBER_ID, "the rebalance timeout")
    settle(b, partitions=4)


@pytest.mark.parametrize("how", ["silent", "left for a restart"])
def test_member_is_removed_when_its_session_ends(strict, group, how):
    topic = api.create_topic(strict, 4)
    a, b = Consumer(strict, group, topic, instance_id="a"), Consumer(strict, group, topic)
    settle(a, b, partitions=4)
    if how != "silent":
        a.heartbeat(member_epoch=-2)
    settle(b, partitions=4)
    expect_refusal(a.heartbeat(member_epoch=3), Error.UNKNOWN_MEMBER_ID)


def test_size_and_assignors_are_settings(strict, group):
    topic = api.create_topic(strict, 4)
    a, b, c = (Consumer(strict, group, topic) for _ in "abc")
    expect_refusal(a.join(server_assignor="uniform"), Error.UNSUPPORTED_ASSIGNOR)
    settle(a, b, partitions=4)
    assert describe_consumers(strict, group).assignor_name == "range"
    expect_refusal(c.join(), Error.GROUP_MAX_SIZE_REACHED)
    assert a.join().error_code == Error.NONE


def expect_described(found, group, state, epoch, members=(), **fields):
    usual = {
        "error_code": Error.NONE,
        "error_message": None,
        "assignor_name": "uniform",
        "authorized_operations": NO_OPERATIONS,
    }
    epochs = {"group_epoch": epoch, "assignment_epoch": epoch}
    expect(
        found, group_id=group, group_state=state, members=list(members), **epochs | usual | fields
    )


@versions("ConsumerGroupDescribe")
def test_group_is_described(conn, group, consumer, topic, version):
    settle(a := consumer(instance_id="i", rack_id="r"), partitions=4)
    described = {
        "member_id": a.id,
        "instance_id": "i",
        "rack_id": "r",
        "member_epoch": 2,
        "client_id": "rig",
        "client_host": "/127.0.0.1",
        "subscribed_topic_names": [topic.name],
        "subscribed_topic_regex": "",
        "assignment": share(topic, range(4)),
        "target_assignment": share(topic, range(4)),
        "member_type": 1,
    }
    expect_described(describe_consumers(conn, group, version), group, "Stable", 2, [described])

    a.heartbeat(member_epoch=-1)
    found = describe_consumers(conn, group, version, include_authorized_operations=True)
    expect_described(found, group, "Empty", 3, authorized_operations=groups.ALL_OPERATIONS)
    assert groups.delete(conn, group) == Error.NONE
    assert set(dict(groups.stored_records(conn, group)).values()) == {None}


@versions("ConsumerGroupDescribe")
def test_what_is_no_consumer_group_is_not_found(conn, group, member, version):
    """G3"""
    groups.stabilize(member())
    for name in group, groups.unique_group(), "":
        error = Error.GROUP_ID_NOT_FOUND if name else Error.INVALID_GROUP_ID
        refusal = {"error_code": error, "error_message": MAYBE_TEXT, "assignor_name": ""}
        expect_described(describe_consumers(conn, name, version), name, "", 0, **refusal)
