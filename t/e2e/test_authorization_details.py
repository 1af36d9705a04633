"""What a client with few rights may learn, and the rules that are more than one right."""

import uuid

import pytest

from access_cases import GROUP, TOPIC, failed, hidden_group, hidden_topic, not_created
from rig import api, groups, records
from rig.access import Operation, allow, deny
from rig.api import Topic
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import expect
from rig.host import wait_for
from rig.replies import fetch_reply, fetched, not_fetched, not_produced
from rig.schema import ZERO_ID


@pytest.fixture
def user(secured):
    return secured.new_user()


@pytest.fixture
def client(secured, user):
    with secured.connect(user=user) as conn:
        yield conn


@pytest.fixture
def grant(secured, user):
    """Takes an operation, a type of resource and any names."""

    def make(operation, resource, *names):
        secured.grant(*(allow(user, operation, resource, n) for n in names or ["kafka-cluster"]))

    return make


@pytest.fixture
def topics(admin):
    """Four with two partitions each, in the order of their names."""
    stem = api.unique_name()
    return [api.create_topic(admin, 2, name=f"{stem}-{letter}") for letter in "abcd"]


@pytest.fixture
def topic(admin):
    return api.create_topic(admin)


@pytest.fixture(scope="module")
def coordinated(secured):
    groups.wait_for_coordinator(secured)


def bits(*operations):
    return sum(1 << Operation[each.upper()] for each in operations)


def outcomes(results):
    return sorted(((each.name, each.error_code) for each in results), key=repr)


@versions("Metadata")
def test_metadata_lists_only_what_may_be_described(client, grant, topics, version):
    grant("read", "topic", topics[1].name)

    reply = client.call("Metadata", version, topics=None if version else [])

    assert outcomes(reply.topics) == [(topics[1].name, Error.NONE)]


@versions("Metadata")
def test_metadata_does_not_tell_a_hidden_topic_from_none(secured, client, grant, topics, version):
    grant("read", "topic", topics[1].name)

    for name in (topics[0].name, api.unique_name(), "not legal", groups.OFFSETS.name):
        reply = client.call("Metadata", version, topics=[{"name": name}] * 2)

        (only,) = reply.topics
        expect(only, **hidden_topic(name))
        assert len(reply.brokers) == len(secured.nodes)


def test_metadata_by_id_ignores_names(client, grant, topics):
    grant("describe", "topic", topics[0].name)
    unknown = uuid.uuid4()
    wanted = [
        {"name": topics[0].name, "topic_id": topics[1].id},
        {"name": topics[2].name, "topic_id": topics[0].id},
        {"name": topics[3].name},
        {"name": None, "topic_id": unknown},
    ]

    reply = client.call("Metadata", 13, topics=wanted)

    assert {each.topic_id: (each.name, each.error_code) for each in reply.topics} == {
        topics[0].id: (topics[0].name, Error.NONE),
        topics[1].id: (None, TOPIC),
        unknown: (None, Error.UNKNOWN_TOPIC_ID),
    }


@pytest.mark.parametrize("version", [1, 4, 13])
@pytest.mark.parametrize("resource", ["topic", "cluster"])
def test_automatic_creation_needs_create(admin, client, grant, resource, version):
    new, hidden = api.missing_topic(), api.missing_topic()
    wanted = {"topics": [{"name": new.name}, {"name": hidden.name}]}
    grant("describe", "topic", new.name)
    refused = client.call("Metadata", version, **wanted).topics
    assert outcomes(refused) == sorted([(new.name, TOPIC), (hidden.name, TOPIC)])
    assert api.describe(client, new).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION

    grant("create", resource, *([new.name, hidden.name] if resource == "topic" else []))
    client.call("Metadata", version, **wanted)

    api.wait_until_served(admin, new)
    assert api.describe(admin, hidden).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_illegal_name_is_refused_like_any_that_may_not_be_created(client, grant):
    grant("describe", "topic", "not legal")

    (result,) = client.call("Metadata", 13, topics=[{"name": "not legal"}]).topics

    expect(result, **hidden_topic("not legal"))


def test_authorized_operations_of_a_topic(client, grant, topic):
    grant("write", "topic", topic.name)
    grant("alter_configs", "topic", topic.name)
    wanted = [{"name": topic.name}]

    listed = client.call("Metadata", 13, topics=None, include_topic_authorized_operations=True)
    named = client.call("Metadata", 8, topics=wanted, include_topic_authorized_operations=True)
    paged = client.call("DescribeTopicPartitions", 0, topics=wanted)

    assert [each.topics[0].topic_authorized_operations for each in (listed, named, paged)] == [
        bits("write", "describe", "alter_configs", "describe_configs")
    ] * 3


def test_authorized_operations_of_the_cluster_need_describe(secured, client, grant):
    def shown():
        asked = {"include_cluster_authorized_operations": True}
        replies = [client.call("DescribeCluster", v, **asked) for v in (0, 2)]
        replies += [client.call("Metadata", v, topics=[], **asked) for v in (8, 10)]
        assert all(len(each.brokers) == len(secured.nodes) for each in replies)
        return {each.cluster_authorized_operations for each in replies}

    grant("create", "cluster")
    assert shown() == {0}
    grant("alter", "cluster")
    assert shown() == {bits("create", "alter", "describe")}


def pages(conn, limit, topics=()):
    """Each page's partitions or error by the last letter of the topic, and its cursor."""
    found, cursor = [], None
    while not found or cursor:
        reply = conn.call(
            "DescribeTopicPartitions",
            0,
            topics=[{"name": each.name} for each in topics],
            response_partition_limit=limit,
            cursor=cursor,
        )
        cursor = reply.next_cursor
        page = {
            each.name[-1]: each.error_code or [p.partition_index for p in each.partitions]
            for each in reply.topics
        }
        found.append((page, cursor and (cursor.topic_name[-1], cursor.partition_index)))
    return found


def test_pages_of_all_topics_never_name_a_hidden_one(client, grant, topics):
    assert pages(client, 2) == [({}, None)]

    grant("describe", "topic", topics[1].name, topics[3].name)

    assert pages(client, 2) == [({"b": [0, 1]}, ("d", 0)), ({"d": [0, 1]}, None)]
    assert pages(client, 3) == [({"b": [0, 1], "d": [0]}, ("d", 1)), ({"d": [1]}, None)]


def test_pages_of_named_topics_refuse_the_hidden_ones_from_the_cursor_on(client, grant, topics):
    grant("describe", "topic", topics[1].name, topics[3].name)

    assert pages(client, 1, topics * 2) == [
        ({"a": TOPIC, "b": [0], "c": TOPIC}, ("b", 1)),
        ({"b": [1], "c": TOPIC}, ("d", 0)),
        ({"d": [0]}, ("d", 1)),
        ({"d": [1]}, None),
    ]


@pytest.mark.parametrize("named", [False, True])
def test_cursor_may_name_a_hidden_topic(client, grant, topics, named):
    grant("describe", "topic", topics[1].name, topics[3].name)
    wanted = [{"name": each.name} for each in topics] * named
    cursor = {"topic_name": topics[2].name, "partition_index": 1}

    reply = client.call("DescribeTopicPartitions", 0, topics=wanted, cursor=cursor)

    sizes = {each.name[-1]: len(each.partitions) for each in reply.topics}
    assert sizes == ({"c": 0, "d": 2} if named else {"d": 2})


def test_cursor_must_be_among_the_named_topics(client, topics):
    cursor = {"topic_name": topics[1].name, "partition_index": 0}
    wanted = [{"name": topics[0].name}]

    reply = client.call("DescribeTopicPartitions", 0, topics=wanted, cursor=cursor)

    assert outcomes(reply.topics) == [(topics[0].name, Error.INVALID_REQUEST)]


@versions("CreateTopics", 5)
def test_new_topic_shows_its_settings_only_with_describe_configs(client, grant, version):
    shown, hidden = api.unique_name(), api.unique_name()
    grant("create", "cluster")
    grant("describe_configs", "topic", shown)

    reply = client.call("CreateTopics", version, topics=[api.creatable(n) for n in (shown, hidden)])

    results = {each.name: each for each in reply.topics}
    assert results[shown].configs and results[shown].num_partitions == 1
    assert results[hidden].pop("topic_id", None) != ZERO_ID
    expect(results[hidden], **not_created(hidden, Error.NONE) | {"topic_config_error_code": TOPIC})


def test_repeats_are_invalid_before_they_are_denied(client, topic):
    invalid = [(topic.name, Error.INVALID_REQUEST)]
    grown = {"name": topic.name, "count": 2, "assignments": None}
    resource = {"resource_type": 2, "resource_name": topic.name}

    created = client.call("CreateTopics", 7, topics=[api.creatable(topic.name)] * 3)
    assert outcomes(created.topics) == invalid
    assert outcomes(client.call("CreatePartitions", 3, topics=[grown] * 3).results) == invalid
    deleted = client.call("DeleteTopics", 5, topic_names=[topic.name] * 3, timeout_ms=30000)
    assert outcomes(deleted.responses) == invalid
    altered = client.call("IncrementalAlterConfigs", 1, resources=[resource] * 3)
    assert [each.error_code for each in altered.responses] == [Error.INVALID_REQUEST] * 3
    assert len(client.call("DeleteGroups", 2, groups_names=["g"] * 3).results) == 1


def test_denial_comes_before_other_faults(secured, client, topic):
    edits = [{"name": "retention.ms", "value": None}]
    resource = {"resource_type": 2, "resource_name": topic.name, "configs": edits}

    (result,) = client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses

    assert result.error_code == (TOPIC if differs(secured, "denied-first") else 42)


def test_what_no_right_could_allow_is_invalid(client, topic):
    unknown = [{"resource_type": t, "resource_name": topic.name} for t in (2, 77)]
    logger = {"resource_type": 8, "resource_name": "1"}
    illegal = {"name": "not legal", "partition_indexes": [0]}

    described = client.call("DescribeConfigs", 4, resources=unknown).results
    altered = client.call("AlterConfigs", 2, resources=[unknown[1], logger]).responses
    created = client.call("CreateTopics", 7, topics=[api.creatable("__cluster_metadata")]).topics
    found = client.call("FindCoordinator", 6, key_type=9, coordinator_keys=["k"]).coordinators
    (producers,) = client.call("DescribeProducers", 0, topics=[illegal]).topics

    codes = [each.error_code for each in described + altered + created + found]
    assert codes == [Error.INVALID_REQUEST] * 6
    assert producers.partitions[0].error_code == Error.INVALID_TOPIC_EXCEPTION


def test_share_coordinators_are_for_brokers(client):
    reply = client.call("FindCoordinator", 6, key_type=2, coordinator_keys=["k"])

    assert [each.error_code for each in reply.coordinators] == [Error.CLUSTER_AUTHORIZATION_FAILED]


def delete(conn, **wanted):
    (result,) = conn.call("DeleteTopics", 6, topics=[wanted], timeout_ms=30000).responses
    return result.error_code, result.name, result.topic_id


def test_deletion_shows_names_and_absence_only_with_describe(admin, client, grant, topic):
    missing = api.missing_topic()
    assert delete(client, name=None, topic_id=topic.id) == (TOPIC, None, topic.id)
    assert delete(client, name=missing.name) == (TOPIC, missing.name, ZERO_ID)
    assert delete(client, name=None, topic_id=missing.id) == (100, None, missing.id)

    grant("describe", "topic", topic.name, missing.name)
    assert delete(client, name=None, topic_id=topic.id) == (TOPIC, topic.name, topic.id)
    assert delete(client, name=topic.name) == (TOPIC, topic.name, ZERO_ID)
    assert delete(client, name=missing.name) == (3, missing.name, ZERO_ID)

    grant("delete", "topic", missing.name)
    assert delete(client, name=missing.name, topic_id=topic.id) == (42, missing.name, topic.id)
    assert api.describe(admin, topic).error_code == Error.NONE

    grant("delete", "topic", topic.name)
    assert delete(client, name=None, topic_id=topic.id) == (Error.NONE, topic.name, topic.id)


def test_deletion_by_name_needs_describe_too(secured, user, client, grant, topic):
    grant("delete", "topic", topic.name)
    secured.grant(deny(user, "describe", "topic", topic.name))

    assert delete(client, name=topic.name) == (TOPIC, topic.name, ZERO_ID)


def test_unknown_topic_id_is_unknown_to_all(coordinated, client, grant, group):
    grant("read", "group", group)
    missing = api.missing_topic()

    produced = api.produce(client, missing, records.batch([b"x"]), version=13)
    (offsets,) = groups.fetch_offsets(client, group, {missing: [0]}, 10).topics

    expect(produced, **not_produced(Error.UNKNOWN_TOPIC_ID))
    expect(api.fetch(client, missing, version=13), **not_fetched(Error.UNKNOWN_TOPIC_ID))
    assert groups.commit(client, group, missing, 1, 10) == Error.UNKNOWN_TOPIC_ID
    assert offsets.partitions[0].error_code == Error.UNKNOWN_TOPIC_ID


@pytest.mark.parametrize("name", [None, "ledger"])
def test_transactional_batch_needs_write_on_its_id(admin, client, grant, topics, name):
    grant("write", "topic", topics[0].name, topics[1].name)
    producer = {"producer_id": 1, "producer_epoch": 0, "base_sequence": 0}
    plain = api.produce_request(topics[0], records.batch([b"x"])) | {"transactional_id": name}
    batch = records.batch([b"x"], attributes=records.TRANSACTIONAL, **producer)
    both = plain["topic_data"] + api.produce_request(topics[1], batch)["topic_data"]

    reply = client.call("Produce", 11, **plain | {"topic_data": both})

    assert len(reply.responses) == 2
    for each in reply.responses:
        (result,) = each.partition_responses
        expect(result, **not_produced(Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED))
    assert api.end_offset(admin, topics[0]) == 0


def test_denied_produce_without_acks_closes_the_connection(admin, client, grant, topics):
    grant("write", "topic", topics[0].name)
    allowed, denied = (api.produce_request(t, records.batch([b"x"]), acks=0) for t in topics[:2])
    client.send("Produce", 11, **allowed)
    assert api.describe(client, topics[0]).error_code == Error.NONE

    both = denied["topic_data"] + allowed["topic_data"]
    client.send("Produce", 11, **allowed | {"topic_data": both})

    assert client.is_closed()
    wait_for(lambda: api.end_offset(admin, topics[0]) == 2, "the allowed records")
    assert api.end_offset(admin, topics[1]) == 0


def test_pipelined_refusals_keep_their_names(client, grant, topic):
    grant("write", "topic", topic.name)
    names = [api.unique_name() for _ in range(50)]

    for name in names:
        request = api.produce_request(topic, records.batch([b"x" * 5000]))
        request["topic_data"] += api.produce_request(Topic(name), b"")["topic_data"]
        client.send("Produce", 11, **request)

    for name in names:
        results = {e.name: e.partition_responses[0].error_code for e in client.receive().responses}
        assert results == {topic.name: Error.NONE, name: TOPIC}


@pytest.mark.parametrize("version", [7, 12, 13, 18])
def test_fetch_session_follows_the_acls(secured, admin, user, client, topic, version):
    right = allow(user, "read", "topic", topic.name)
    api.append(admin, topic, records.batch([b"one"]))
    opened = client.call("Fetch", version, session_epoch=0, topics=[api.fetch_topic(topic, {0: 0})])
    session = {"session_id": opened.session_id}
    assert opened.session_id != 0
    expect(opened, **fetch_reply(topic, not_fetched(TOPIC), **session))

    secured.grant(right)
    reply = client.call("Fetch", version, session_epoch=1, **session)
    expect(reply, **fetch_reply(topic, fetched([b"one"], 1), **session))

    secured.revoke(right)
    for epoch in (2, 3):
        reply = client.call("Fetch", version, session_epoch=epoch, **session)
        expect(reply, **fetch_reply(topic, not_fetched(TOPIC), **session))


def test_quiet_fetch_session_learns_of_a_revoked_right(secured, user, client, topic):
    right = allow(user, "read", "topic", topic.name)
    secured.grant(right)
    opened = client.call("Fetch", 16, session_epoch=0, topics=[api.fetch_topic(topic, {0: 0})])
    session = {"session_id": opened.session_id}
    expect(opened, **fetch_reply(topic, fetched([], 0), **session))

    secured.revoke(right)

    reply = client.call("Fetch", 16, session_epoch=1, **session)
    expect(reply, **fetch_reply(topic, not_fetched(TOPIC), **session))


@pytest.mark.parametrize("version", [4, 14, 15, 18])
@pytest.mark.direct("it refuses every fetch by a replica")
def test_replica_fetch_needs_cluster_action_alone(secured, user, client, grant, topic, version):
    def error():
        replica = {"replica_id": 5} if version < 15 else {"replica_state": {"replica_id": 5}}
        reply = client.call("Fetch", version, topics=[api.fetch_topic(topic, {0: 0})], **replica)
        return reply.responses[0].partitions[0].error_code

    grant("read", "topic", topic.name)
    assert error() == TOPIC

    secured.grant(deny(user, "read", "topic", topic.name))
    grant("cluster_action", "cluster")
    assert error() != TOPIC
    assert api.fetch(client, topic, version=version).error_code == TOPIC


@versions("ListGroups")
def test_groups_are_listed_with_describe_on_them_or_the_cluster(
    coordinated, admin, client, grant, topic, version
):
    shown, hidden = groups.unique_group(), groups.unique_group()
    assert [groups.commit(admin, each, topic, 1) for each in (shown, hidden)] == [0, 0]

    def listed():
        reply = client.call("ListGroups", version)
        assert reply.error_code == Error.NONE
        return {each.group_id for each in reply.groups}

    assert listed() == set()
    grant("read", "group", shown)
    assert listed() == {shown}
    grant("describe", "cluster")
    assert listed() >= {shown, hidden}


@versions("OffsetFetch", 2)
def test_all_offsets_leave_out_hidden_topics(
    coordinated, admin, client, grant, topics, group, version
):
    assert [groups.commit(admin, group, each, 1) for each in topics] == [0] * 4
    assert groups.fetch_offsets(client, group, None, version).error_code == GROUP
    grant("describe", "group", group)
    grant("describe", "topic", topics[2].name)

    (only,) = groups.fetch_offsets(client, group, None, version).topics

    assert only.get("name", only.get("topic_id")) in (topics[2].name, topics[2].id)
    assert only.partitions[0].committed_offset == 1


def test_repeated_group_gets_the_refusals_of_each_query(
    coordinated, admin, client, grant, topics, group
):
    assert [groups.commit(admin, group, each, 1) for each in topics] == [0] * 4
    grant("describe", "group", group)
    grant("describe", "topic", topics[0].name)
    wanted = [{"name": each.name, "partition_indexes": [0]} for each in topics]
    queries = [{"group_id": group, "topics": each} for each in (wanted[:2], None, wanted[2:3])]

    reply = client.call("OffsetFetch", 9, groups=[{"group_id": "hidden"}, *queries])

    assert [
        {each.name[-1]: each.partitions[0].error_code for each in result.topics}
        for result in reply.groups
        if result.group_id == group
    ] == [{"a": Error.NONE, "b": TOPIC}, {"a": Error.NONE}, {"c": TOPIC}]


def test_error_of_the_group_replaces_refusals(coordinated, client, grant, topic, group):
    grant("delete", "group", group)
    wanted = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]

    reply = client.call("OffsetDelete", 0, group_id=group, topics=wanted)

    expect(reply, throttle_time_ms=0, **failed(Error.GROUP_ID_NOT_FOUND, topics=[]))


def test_group_is_described_only_with_all_its_topics(
    coordinated, admin, client, grant, topics, group
):
    groups.settle(groups.Consumer(admin, group, *topics[:2]), partitions=4)
    asked = {"include_authorized_operations": True}
    grant("read", "group", group)
    grant("describe", "topic", topics[0].name)
    expect(groups.describe_consumers(client, group, **asked), **hidden_group(group, TOPIC))

    grant("describe", "topic", topics[1].name)

    described = groups.describe_consumers(client, group, **asked)
    assert len(described.members) == 1
    assert described.authorized_operations == bits("read", "describe")


def test_authorized_operations_of_a_classic_group(coordinated, admin, client, grant, topic, group):
    assert groups.commit(admin, group, topic, 1) == Error.NONE
    grant("delete", "group", group)

    described = groups.describe(client, group, include_authorized_operations=True)

    assert described.authorized_operations == bits("delete", "describe")


@pytest.mark.nginx_only
@pytest.mark.parametrize(
    ("name", "version", "field", "results"),
    [
        ("Metadata", 9, "topics", "topics"),
        ("DescribeTopicPartitions", 0, "topics", "topics"),
        ("DeleteTopics", 5, "topic_names", "responses"),
        ("DeleteGroups", 2, "groups_names", "results"),
    ],
)
def test_huge_request_gets_one_refusal_for_each_name(client, name, version, field, results):
    names = [f"n{n}" for n in range(20000)] * 3
    items = [{"name": each} for each in names] if field == "topics" else names

    refusals = client.call(name, version, **{field: items})[results]

    assert sorted(each.get("name") or each.group_id for each in refusals) == sorted(set(names))
    assert all(each.error_code != Error.NONE for each in refusals)


def test_a_right_in_constant_use_ends_with_its_acl_or_with_a_deny(secured, admin, user):
    topic = api.create_topic(admin)
    right, ban = (make(user, "write", "topic", topic.name) for make in (allow, deny))

    with secured.connect(user=user) as conn:
        for change, acl, error in [
            (secured.grant, right, Error.NONE),
            (secured.grant, ban, Error.TOPIC_AUTHORIZATION_FAILED),
            (secured.revoke, ban, Error.NONE),
            (secured.revoke, right, Error.TOPIC_AUTHORIZATION_FAILED),
        ]:
            change(acl)
            for _ in range(2):
                assert api.produce(conn, topic, records.batch([b"x"])).error_code == error
