"""ListGroups, DescribeGroups, DeleteGroups, and the offsets topic as other programs read it."""

import json
import re

import pytest

from rig import api, groups, records
from rig.cases import versions
from rig.clients import run
from rig.errors import Error
from rig.expect import ANY, MAYBE_TEXT, TEXT, expect
from rig.groups import OFFSETS, Consumer, commit, describe, listing, settle, stabilize
from rig.host import now_ms
from rig.kafka import java
from rig.replies import NO_OPERATIONS


@pytest.fixture(scope="session")
def broker(coordinator):
    return coordinator()


def expect_described(found, group, state, members=(), **fields):
    found.members.sort(key=lambda each: each.member_id)
    usual = {
        "error_code": Error.NONE,
        "error_message": None,
        "protocol_type": "work",
        "protocol_data": "",
        "authorized_operations": NO_OPERATIONS,
    }
    members = sorted(members, key=lambda each: each["member_id"])
    expect(found, group_id=group, group_state=state, members=members, **usual | fields)


def described(member, metadata=b"", share=b""):
    return {
        "member_id": member.id,
        "group_instance_id": member.instance,
        "client_id": "rig",
        "client_host": "/127.0.0.1",
        "member_metadata": metadata,
        "member_assignment": share,
    }


@versions("DescribeGroups")
def test_group_is_described_in_each_state(conn, group, member, version):
    """G3"""
    a, b = member("a"), member()
    groups.join_all(a, b)
    found = describe(conn, group, version)
    expect_described(found, group, "CompletingRebalance", [described(a), described(b)])

    a.sync({a: b"a", b: b"b"})
    members = [described(a, b"plain", b"a"), described(b, b"plain", b"b")]
    expect_described(
        describe(conn, group, version), group, "Stable", members, protocol_data="plain"
    )

    b.leave()
    found = describe(conn, group, version)
    expect_described(found, group, "PreparingRebalance", [described(a, share=b"a")])

    a.leave()
    expect_described(describe(conn, group, version), group, "Empty")


@versions("DescribeGroups")
@pytest.mark.parametrize("kind", ["unknown", "consumer"])
def test_what_is_no_classic_group_is_dead(conn, group, topic, version, kind):
    """G3"""
    if kind == "consumer":
        Consumer(conn, group, topic).join()
    error = {"error_code": Error.GROUP_ID_NOT_FOUND, "error_message": TEXT} if version >= 6 else {}
    expect_described(describe(conn, group, version), group, "Dead", protocol_type="", **error)


@versions("DescribeGroups", first=3)
def test_operations_are_listed_on_request(conn, group, topic, version):
    commit(conn, group, topic, 1)
    found = describe(conn, group, version, include_authorized_operations=True)
    expect_described(
        found, group, "Empty", protocol_type="", authorized_operations=groups.ALL_OPERATIONS
    )


@versions("ListGroups")
def test_groups_of_every_kind_are_listed(conn, group, member, topic, version):
    simple, modern = groups.unique_group(), groups.unique_group()
    stabilize(member())
    commit(conn, simple, topic, 1)
    settle(Consumer(conn, modern, topic), partitions=1)

    expect(conn.call("ListGroups", version), throttle_time_ms=0, error_code=Error.NONE, groups=ANY)
    for name, protocol, state, kind in [
        (group, "work", "Stable", "classic"),
        (simple, "", "Empty", "classic"),
        (modern, "consumer", "Stable", "consumer"),
    ]:
        found = listing(conn, name, version)
        expect(found, group_id=name, protocol_type=protocol, group_state=state, group_type=kind)


@pytest.mark.parametrize(
    ("states", "types", "shown"),
    [
        (["Empty", "Stable"], [], True),
        ([" STABLE "], ["CLASSIC"], True),
        ([], ["consumer", "classic"], True),
        (["Empty"], [], False),
        (["Stable"], ["consumer"], False),
        (["nonsense"], [], False),
        ([], ["nonsense"], False),
    ],
)
def test_list_is_filtered(conn, group, member, states, types, shown):
    stabilize(member())
    assert bool(listing(conn, group, states_filter=states, types_filter=types)) == shown


@versions("DeleteGroups")
def test_only_empty_groups_are_deleted(conn, group, member, topic, version):
    empty, unknown, modern = (groups.unique_group() for _ in range(3))
    stabilize(member())
    commit(conn, empty, topic, 1)
    Consumer(conn, modern, topic).join()
    errors = {
        group: Error.NON_EMPTY_GROUP,
        modern: Error.NON_EMPTY_GROUP,
        empty: Error.NONE,
        unknown: Error.GROUP_ID_NOT_FOUND,
    }

    reply = conn.call("DeleteGroups", version, groups_names=[*errors, empty])
    reply.results.sort(key=lambda each: each.group_id)
    results = [
        {"group_id": name, "error_code": error, "error_message": MAYBE_TEXT if error else None}
        for name, error in sorted(errors.items())
    ]
    expect(reply, throttle_time_ms=0, results=results)
    assert (listing(conn, empty), groups.committed(conn, empty)) == (None, {})


def test_deleted_group_leaves_tombstones_and_starts_anew(conn, group, member, topic):
    a = member()
    stabilize(a)
    a.commit(topic, 1)
    a.leave()
    assert groups.delete(conn, group) == Error.NONE
    assert dict(groups.stored_records(conn, group)) == {1: None, 2: None}
    assert member().join().generation_id == 1


def test_offsets_topic_is_internal_and_compacted(conn):
    """O3"""
    found = api.describe(conn, OFFSETS)
    assert (found.is_internal, len(found.partitions)) == (True, 50)
    assert OFFSETS.name in [each.name for each in conn.call("Metadata", 12, topics=None).topics]
    result = api.produce(conn, OFFSETS, records.batch([records.Record(b"value", b"key")]))
    assert result.error_code == Error.INVALID_TOPIC_EXCEPTION

    resource = {"resource_type": 2, "resource_name": OFFSETS.name, "configuration_keys": None}
    (result,) = conn.call("DescribeConfigs", 4, resources=[resource]).results
    assert {each.name: each.value for each in result.configs if each.config_source == 1} == {
        "cleanup.policy": "compact",
        "compression.type": "producer",
        "segment.bytes": "104857600",
    }


# "polygenelubricants" has the one hash whose absolute value does not fit an int.
@pytest.mark.parametrize("name", ["a", "billing-service", "polygenelubricants", "größe", "🙂 x"])
def test_group_is_stored_in_the_partition_that_kafka_picks(conn, topic, name):
    """O3"""
    commit(conn, name, topic, 0x0102030405060708)
    key_version, value = groups.stored_records(conn, name)[-1]
    assert (key_version, value[2:10]) == (1, bytes(range(1, 9)))


def json_values(text):
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        yield value


@pytest.fixture
def formatted(tools, broker, conn, group):
    """Returns the group's records, as one of Kafka's formatters prints them."""

    def read(formatter):
        partition = groups.partition_of(group)
        options = ["--topic", OFFSETS.name, "--partition", partition, "--offset", "earliest"]
        options += ["--max-messages", api.end_offset(conn, OFFSETS, partition)]
        options += ["--formatter", f"org.apache.kafka.tools.consumer.{formatter}"]
        found = json_values(tools.run(broker, "console-consumer", *options))
        return [each for each in found if each["key"]["data"]["group"] == group]

    return read


def test_kafkas_formatter_reads_offsets(formatted, conn, group, topic):
    """O3"""
    began = now_ms()
    entry = groups.commit_topic(topic, {0: 42}, committed_leader_epoch=3, committed_metadata="m")
    conn.call("OffsetCommit", 9, group_id=group, topics=[entry])
    groups.delete(conn, group)

    record, tombstone = formatted("OffsetsMessageFormatter")
    key = {"type": 1, "data": {"group": group, "topic": topic.name, "partition": 0}}
    assert tombstone == {"key": key, "value": None}
    assert began - 1000 <= record["value"]["data"].pop("commitTimestamp") <= now_ms()
    data = {"offset": 42, "leaderEpoch": 3, "metadata": "m", "topicId": TEXT}
    assert record == {"key": key, "value": {"version": 4, "data": data}}


def test_kafkas_formatter_reads_classic_groups(formatted, group, member):
    """O3"""
    stabilize(a := member("a"))
    record = formatted("GroupMetadataMessageFormatter")[-1]
    stored = {
        "memberId": a.id,
        "groupInstanceId": "a",
        "clientId": "rig",
        "clientHost": "/127.0.0.1",
        "rebalanceTimeout": 30000,
        "sessionTimeout": 30000,
        "subscription": "cGxhaW4=",
        "assignment": "MA==",
    }
    data = {"protocolType": "work", "generation": 1, "protocol": "plain", "leader": a.id}
    data |= {"currentStateTimestamp": ANY, "members": [stored]}
    key = {"type": 2, "data": {"group": group}}
    assert record == {"key": key, "value": {"version": 3, "data": data}}


@pytest.mark.slow
def test_kafkas_decoder_reads_consumer_groups(broker, conn, group, topic):
    """O3"""
    settle(a := Consumer(conn, group, topic), partitions=1)
    (segment,) = broker.partition_folder(OFFSETS.name, groups.partition_of(group)).glob("*.log")
    text = run(
        java("org.apache.kafka.tools.DumpLogSegments", "--offsets-decoder", "--files", segment)
    )
    pairs = re.findall(rf"key: (.*{group}.*) payload: (.*)", text)
    last = {int(json.loads(key)["type"]): json.loads(value)["data"] for key, value in pairs}
    assert last[3]["epoch"] == last[6]["assignmentEpoch"] == last[8]["memberEpoch"] == a.epoch
    assert last[5]["subscribedTopicNames"] == [topic.name]
    assert last[7]["topicPartitions"][0]["partitions"] == [0]
    assert last[8]["assignedPartitions"][0]["partitions"] == [0]
