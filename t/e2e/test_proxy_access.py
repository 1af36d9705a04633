"""`kafka_authorize` in front of a Kafka that allows everything.

With `--brokers=kafka` the same tests run on Kafka's own authorizer, with no proxy.
"""

import contextlib
import functools
import re
import uuid

import pytest

from access_cases import CASES, OPEN_TO_ALL, TOPIC, failed, hidden_group
from access_stage import Cast, Stage, Trial, api_of, divisible, errors_in, versions_of
from relayed_cases import (
    NO_HINT,
    RELAYED_CASES,
    RELAYED_OPEN_TO_ALL,
    hidden_streams_group,
    not_shared,
    not_streaming,
    share_topics,
    streams_join,
)
from rig import api, groups, records, schema
from rig.access import allow
from rig.api import SOFTWARE
from rig.errors import Error
from rig.expect import expect
from rig.groups import Consumer
from rig.guarded import FileGuarded, LiveGuarded, open_kafka
from rig.host import REPO, wait_for
from rig.replies import fetch_reply, fetched, not_fetched
from test_authorization_details import bits
from test_regex_access import held, reach

pytestmark = [
    pytest.mark.direct("it starts proxies of its own"),
    pytest.mark.one_node("it needs Kafka's share and streams groups"),
]

SETTINGS = groups.QUICK | {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.share.assignment.interval.ms": 0,
    "group.share.assignor.offload.enable": "false",
    "group.streams.initial.rebalance.delay.ms": 0,
}
TABLE = {name: case for name, case in CASES.items() if name != "WriteTxnMarkers"} | RELAYED_CASES
TOKEN_APIS = [f"{verb}DelegationToken" for verb in ("Create", "Renew", "Expire", "Describe")]
ACCEPT = {"acknowledgement_batches": [{"acknowledge_types": [1]}]}


def begin(conn, name):
    """Gives the fields that name the producer of a new transactional id."""

    def granted():
        conn.call("FindCoordinator", 3, key=name, key_type=1)
        reply = conn.call("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=60000)
        assert reply.error_code in (Error.NONE, *groups.RETRIABLE), reply
        return reply.error_code == Error.NONE and reply

    reply = wait_for(granted, "a transaction's coordinator")
    return {"transactional_id": name} | {k: reply[k] for k in ("producer_id", "producer_epoch")}


@pytest.fixture(scope="module")
def kafka(broker_kind, shared_broker):
    """What the proxies front, or else the reference."""
    with contextlib.ExitStack() as stack:
        if broker_kind == "nginx":
            made = stack.enter_context(open_kafka(SETTINGS))
        else:
            made = shared_broker(SETTINGS, secured=True)
        groups.wait_for_coordinator(made)
        with made.connect() as conn:
            begin(conn, "first")
            share_key = {"key_type": 2, "coordinator_keys": [f"g:{'A' * 22}:0"]}
            wait_for(lambda: not errors_in(conn.call("FindCoordinator", 6, **share_key)), "shares")
        yield made


@pytest.fixture(scope="module")
def secured(broker_kind, kafka):
    with LiveGuarded(kafka) if broker_kind == "nginx" else contextlib.nullcontext(kafka) as made:
        yield made


@pytest.fixture(scope="module")
def stage(broker_kind, kafka):
    with contextlib.ExitStack() as stack:
        cast = Cast(FileGuarded(kafka) if broker_kind == "nginx" else kafka)
        if cast.broker is not kafka:
            for case in TABLE.values():
                cast.prepare(case)
            stack.enter_context(cast.broker)
        yield stack.enter_context(Stage(cast))


@pytest.fixture(autouse=True)
def check_proxy_logs(request):
    yield
    if secured := request.node.funcargs.get("secured"):
        secured.check_log()


def trials():
    """All but the newest version of each are slow, for their number."""
    for name, case in TABLE.items():
        every = [n for n in versions_of(name, case) if n in schema.stable_versions(api_of(name))]
        for version in every:
            marks = [] if version == every[-1] else [pytest.mark.slow]
            yield pytest.param(Trial(name, case, version), id=f"{name}-v{version}", marks=marks)


TRIALS = list(trials())


def test_every_api_has_a_case():
    rows = (REPO / "ngx_kafka_module/session/access.def").read_text()
    tested = {*map(api_of, CASES | TABLE), *OPEN_TO_ALL, *RELAYED_OPEN_TO_ALL, *TOKEN_APIS}

    assert set(re.findall(r"(?m)^ACCESS\((\w+),", rows)) == tested


@pytest.mark.parametrize("trial", TRIALS)
def test_request_without_the_right_is_refused_and_changes_nothing(stage, trial):
    trial.check_denied(stage)


@pytest.mark.parametrize("trial", TRIALS)
def test_request_with_just_the_right_is_served(stage, trial):
    trial.check_allowed(stage)


@pytest.mark.parametrize("trial", divisible(TRIALS))
def test_request_that_is_partly_allowed_is_partly_served(stage, trial):
    trial.check_partly_allowed(stage)


class Client:
    """A new user with a connection, and no rights but those that it is given."""

    def __init__(self, secured, stack):
        self.secured, self.stack = secured, stack
        self.user = secured.new_user()
        self.conn = self.connect()

    def connect(self):
        return self.stack.enter_context(self.secured.connect(user=self.user))

    def _acls(self, operation, resource, *named):
        names = [getattr(each, "name", each) for each in named or ["kafka-cluster"]]
        return [allow(self.user, operation, resource, each) for each in names]

    def grant(self, *right):
        self.secured.grant(*self._acls(*right))

    def revoke(self, *right):
        self.secured.revoke(*self._acls(*right))


@pytest.fixture
def make_client(secured):
    with contextlib.ExitStack() as stack:
        yield functools.partial(Client, secured, stack)


@pytest.fixture
def me(make_client):
    return make_client()


@pytest.fixture
def direct(kafka):
    """May do anything, and teaches the proxy nothing."""
    with kafka.connect() as conn:
        yield conn


@pytest.fixture
def pair(direct):
    """Two topics, whose names differ in their last letter, with a record each."""
    stem = api.unique_name()
    made = [api.create_topic(direct, name=f"{stem}-{letter}") for letter in "ab"]
    for each in made:
        api.append(direct, each, records.batch([each.name.encode()]))
    return made


def exists(conn, name):
    return api.describe(conn, api.Topic(name)).error_code == Error.NONE


def test_telemetry_needs_no_right(me):
    granted = me.conn.call("GetTelemetrySubscriptions", 0)
    names = {k: granted[k] for k in ("client_instance_id", "subscription_id")}

    assert granted.error_code == Error.NONE
    assert me.conn.call("PushTelemetry", 0, **names).error_code == Error.NONE


@pytest.mark.nginx_only
@pytest.mark.parametrize("name", TOKEN_APIS)
def test_not_even_a_super_user_gets_delegation_tokens(admin, name):
    offered = {each.api_key for each in admin.call("ApiVersions", 3, **SOFTWARE).api_keys}
    reply = admin.call(name, schema.stable_versions(name)[-1])

    assert schema.api_key("Produce") in offered and schema.api_key(name) not in offered
    assert reply.error_code == Error.DELEGATION_TOKEN_REQUEST_NOT_ALLOWED


def test_ids_that_the_proxy_has_never_seen_are_judged_by_their_names(me, direct, pair, group):
    me.grant("read", "topic", pair[0])
    me.grant("describe", "group", group)
    assert [groups.commit(direct, group, each, 1) for each in pair] == [0, 0]

    (listed,) = groups.fetch_offsets(me.conn, group, None, 10).topics
    errors = [api.fetch(me.conn, each, version=18).error_code for each in pair]

    assert (listed.topic_id, errors) == (pair[0].id, [Error.NONE, TOPIC])


def test_only_the_topics_that_may_be_created_are(me, direct):
    closed, opened = api.missing_topic(), api.missing_topic()
    me.grant("describe", "topic", closed, opened)
    me.grant("create", "topic", opened)

    for version in (1, 13):
        reply = me.conn.call(
            "Metadata", version, topics=[{"name": e.name} for e in (closed, opened)]
        )
        assert {each.name: each.error_code for each in reply.topics}[closed.name] == TOPIC

    api.wait_until_served(direct, opened)
    assert not exists(direct, closed.name)


def test_fetch_session_follows_the_rights(me, pair):
    topic = pair[0]
    me.grant("read", "topic", topic)
    opened = me.conn.call("Fetch", 18, session_epoch=0, topics=[api.fetch_topic(topic, {0: 0})])
    session = {"session_id": opened.session_id}
    expect(opened, **fetch_reply(topic, fetched([topic.name.encode()], 1), **session))

    me.revoke("read", "topic", topic)

    reply = me.conn.call("Fetch", 18, session_epoch=1, **session)
    expect(reply, **fetch_reply(topic, not_fetched(TOPIC), **session))


def test_fetch_session_gives_nothing_to_who_guesses_its_id(make_client, pair):
    owner, other = make_client(), make_client()
    owner.grant("read", "topic", pair[0])
    wanted = [api.fetch_topic(pair[0], {0: 0})]
    opened = owner.conn.call("Fetch", 18, session_epoch=0, topics=wanted)

    reply = other.conn.call("Fetch", 18, session_id=opened.session_id, session_epoch=1)

    assert errors_in(reply) in ({Error.FETCH_SESSION_ID_NOT_FOUND}, {TOPIC})
    assert not any(each.records for topic in reply.responses for each in topic.partitions)


def subscriber(me, group, pair, *named):
    me.grant("read", "group", group)
    me.grant("describe", "topic", pair[0], *named)
    regex = f"{pair[0].name[:-1]}."
    return Consumer(me.conn, group, *named, subscribed_topic_regex=regex)


def test_regex_passes_over_a_hidden_topic(me, admin, group, pair):
    reach(member := subscriber(me, group, pair), pair[0], never=pair[1:])

    (described,) = groups.describe_consumers(admin, group).members
    assert described.subscribed_topic_regex == member.fields["subscribed_topic_regex"]
    assert [e.topic_name for e in described.target_assignment.topic_partitions] == [pair[0].name]


def test_wrong_regex_is_refused(me, group, pair):
    reply = subscriber(me, group, pair).join(subscribed_topic_regex="(")

    assert reply.error_code == Error.INVALID_REGULAR_EXPRESSION


@pytest.mark.slow
@pytest.mark.parametrize("reconnects", [False, True])
def test_regex_follows_new_topics_and_rights(me, direct, group, pair, reconnects):
    named = api.create_topic(direct)
    reach(member := subscriber(me, group, pair, named), pair[0], named)
    stem = pair[0].name[:-1]
    me.grant("describe", "topic", f"{stem}d")
    me.revoke("describe", "topic", pair[0])
    if reconnects:
        member.conn = me.connect()

    hidden, shown = (api.create_topic(direct, name=stem + letter) for letter in "cd")

    reach(member, shown, named, never=[hidden, pair[1]])


@pytest.mark.parametrize("reconnects", [False, True])
def test_names_outlast_a_regex_and_its_matches_do_not(me, direct, group, pair, reconnects):
    named = api.create_topic(direct)
    reach(member := subscriber(me, group, pair, named), pair[0], named)
    if reconnects:
        member.conn = me.connect()

    assert member.heartbeat(subscribed_topic_regex="").error_code == Error.NONE

    reach(member, named)
    assert held(member) == {named.id}


def add_partitions(conn, producer, *topics):
    fields = {f"v3_and_below_{name}": value for name, value in producer.items()}
    wanted = [{"name": each.name, "partitions": [0]} for each in topics]
    reply = conn.call("AddPartitionsToTxn", 3, v3_and_below_topics=wanted, **fields)
    results = {each.name: errors_in(each) for each in reply.results_by_topic_v3_and_below}
    return [min(results[each.name], default=Error.NONE) for each in topics]


def topics_in(conn, name):
    (state,) = conn.call("DescribeTransactions", 0, transactional_ids=[name]).transaction_states
    assert state.error_code == Error.NONE
    return {each.topic for each in state.topics}


def test_transaction_commits_with_just_its_rights(me, direct, group, pair):
    me.grant("write", "transactional_id", group)
    me.grant("write", "topic", pair[0])
    me.grant("read", "topic", pair[1])
    me.grant("read", "group", group)
    producer = begin(me.conn, group)
    numbers = {k: v for k, v in producer.items() if k != "transactional_id"}
    batch = records.batch([b"x"], attributes=records.TRANSACTIONAL, base_sequence=0, **numbers)
    write = api.produce_request(pair[0], batch) | {"transactional_id": group}
    offsets = [groups.commit_topic(each, {0: 1}) for each in pair]

    assert add_partitions(me.conn, producer, pair[0]) == [Error.NONE]
    assert not errors_in(me.conn.call("Produce", 11, **write))
    assert not errors_in(me.conn.call("AddOffsetsToTxn", 4, group_id=group, **producer))
    reply = me.conn.call("TxnOffsetCommit", 4, group_id=group, topics=offsets, **producer)
    assert errors_in(reply) == {TOPIC}
    assert not errors_in(me.conn.call("EndTxn", 4, committed=True, **producer))

    wait_for(lambda: groups.committed(direct, group) == {(pair[1].name, 0): 1}, "the offset")
    wait_for(lambda: api.fetch(direct, pair[0]).last_stable_offset == 3, "the commit's marker")


def test_transaction_gets_all_its_partitions_or_none(me, direct, group, pair):
    me.grant("write", "transactional_id", group)
    me.grant("write", "topic", pair[0], groups.OFFSETS)
    producer = begin(me.conn, group)

    for denied in (pair[1], groups.OFFSETS):
        errors = add_partitions(me.conn, producer, pair[0], denied)
        assert errors == [Error.OPERATION_NOT_ATTEMPTED, TOPIC]

    assert topics_in(direct, group) == set()


def test_transactions_and_their_topics_are_shown_only_with_describe(me, direct, group, pair):
    assert add_partitions(direct, begin(direct, group), *pair) == [Error.NONE] * 2
    me.grant("describe", "cluster")
    assert me.conn.call("ListTransactions", 2).transaction_states == []

    me.grant("write", "transactional_id", group)
    me.grant("describe", "topic", pair[1])

    (listed,) = me.conn.call("ListTransactions", 2).transaction_states
    assert (listed.transactional_id, listed.transaction_state) == (group, "Ongoing")
    assert topics_in(me.conn, group) == {pair[1].name}


class Shares:
    """A share session, which its first fetch opens."""

    def __init__(self, conn, group):
        self.conn, self.epoch = conn, 0
        self.names = {"group_id": group, "member_id": "member"}

    def call(self, name, **fields):
        reply = self.conn.call(name, 2, **self.names | {"share_session_epoch": self.epoch} | fields)
        self.epoch += reply.error_code == Error.NONE
        return reply

    def fetch(self, *topics, **fields):
        limits = {"max_wait_ms": 50, "min_bytes": 1, "max_records": 100, "batch_size": 100}
        return self.call("ShareFetch", **{"topics": share_topics(*topics)} | limits | fields)

    def receive(self, *topics):
        """Fetches until records come, and gives that reply."""
        named = list(topics)

        def delivered():
            reply = self.fetch(*named)
            named.clear()
            assert reply.error_code == Error.NONE, reply
            return values_in(reply) and reply

        return wait_for(delivered, "shared records")


def values_in(reply):
    data = [each.records for topic in reply.responses for each in topic.partitions]
    return [value for each in data if each for value in records.values_of(records.parse(each))]


def part_of(reply, topic):
    (found,) = (each for each in reply.responses if each.topic_id == topic.id)
    return found


@pytest.fixture
def shared(direct, group, pair):
    """The pair, which `group` shares from their starts."""
    starts = [{"partition_index": 0, "start_offset": 0}]
    topics = [{"topic_name": each.name, "partitions": starts} for each in pair]
    reset = functools.partial(direct.call, "AlterShareGroupOffsets", 0, group_id=group)
    wait_for(lambda: not errors_in(reset(topics=topics)), "the share group's offsets")
    return pair


def sharer(me, group, *topics):
    me.grant("read", "group", group)
    if topics:
        me.grant("read", "topic", *topics)
    return Shares(me.conn, group)


def test_share_session_follows_the_rights(me, direct, group, shared):
    first, second = shared
    session = sharer(me, group, first)
    reply = session.receive(first, second)
    assert values_in(reply) == [first.name.encode()]
    expect(part_of(reply, second), **not_shared(second))
    expect(part_of(session.fetch(), second), **not_shared(second))

    me.revoke("read", "topic", first)
    me.grant("read", "topic", second)
    api.append(direct, first, records.batch([b"secret"]))

    assert values_in(session.receive()) == [second.name.encode()]
    reply = session.fetch()
    assert values_in(reply) == []
    expect(part_of(reply, first), **not_shared(first))
    forgotten = [{"topic_id": first.id, "partitions": [0]}]
    assert not errors_in([session.fetch(forgotten_topics_data=forgotten), session.fetch()])


def test_large_share_reply_keeps_its_refusals(me, direct, group, shared):
    api.append(direct, shared[0], records.batch([large := b"x" * 500_000]))

    reply = sharer(me, group, shared[0]).receive(*shared)

    assert values_in(reply) == [shared[0].name.encode(), large]
    expect(part_of(reply, shared[1]), **not_shared(shared[1]))


@pytest.mark.parametrize("name", ["ShareAcknowledge", "ShareFetch"])
@pytest.mark.parametrize("closing", [False, True])
def test_records_are_acknowledged_only_with_read(me, group, shared, name, closing):
    first, second = shared
    session = sharer(me, group, first)
    session.receive(first)
    if closing:
        session.epoch = -1

    reply = session.call(name, topics=share_topics(*shared, **ACCEPT))

    assert not errors_in(part_of(reply, first))
    if name == "ShareFetch":
        expect(part_of(reply, second), **not_shared(second, 0 if closing else TOPIC, TOPIC))
    else:
        (result,) = part_of(reply, second).partitions
        expect(result, **failed(TOPIC, partition_index=0, current_leader=NO_HINT))
    again = session.call(name, share_session_epoch=session.epoch or 1)
    assert again.error_code == (Error.SHARE_SESSION_NOT_FOUND if closing else Error.NONE)


def test_share_session_outlasts_a_wrong_epoch_and_an_unknown_topic(me, group, shared):
    session, missing = sharer(me, group, shared[0]), api.missing_topic()
    session.receive(shared[0])

    assert session.fetch(share_session_epoch=99).error_code == Error.INVALID_SHARE_SESSION_EPOCH
    # Kafka's authorizer fails on a topic that has no name.
    unknown = Error.UNKNOWN_TOPIC_ID if me.secured.kind == "nginx" else Error.UNKNOWN_SERVER_ERROR
    assert errors_in(session.fetch(missing)) == {unknown}


@pytest.mark.parametrize("name", ["ShareAcknowledge", "ShareFetch"])
@pytest.mark.parametrize(
    "names", [{"group_id": None}, {"member_id": None}, {"member_id": ""}, {"member_id": "m" * 37}]
)
def test_share_session_needs_its_names(me, group, name, names):
    assert sharer(me, group).call(name, **names).error_code == Error.INVALID_REQUEST


@pytest.mark.parametrize("opens_first", [False, True])
def test_share_session_gives_nothing_to_another_with_its_names(
    make_client, direct, group, shared, opens_first
):
    owner, other = sharer(make_client(), group, shared[0]), sharer(make_client(), group)
    if opens_first:
        assert other.fetch().error_code == Error.NONE
    owner.receive(shared[0])
    api.append(direct, shared[0], records.batch([b"secret"]))

    assert values_in(other.fetch(share_session_epoch=owner.epoch, max_wait_ms=300)) == []


@pytest.mark.nginx_only
def test_share_session_has_a_limit(secured, me, group, pair):
    session = sharer(me, group)
    most = [{"partition_index": index} for index in range(32768)]
    assert session.call(
        "ShareFetch", topics=[{"topic_id": pair[0].id, "partitions": most}]
    ).responses

    with pytest.raises(ConnectionError):
        session.fetch(pair[1])

    secured.wait_for_log("a share session may have 32768 partitions at most")


@pytest.mark.slow
def test_java_share_consumer_reads_and_acknowledges(secured, tools, me, direct, group):
    topic = api.create_topic(direct, 3)
    for n in range(30):
        api.append(direct, topic, records.batch([b"%d" % n]), partition=n % 3)
    starts = [{"partition_index": index, "start_offset": 0} for index in range(3)]
    reset = {"group_id": group, "topics": [{"topic_name": topic.name, "partitions": starts}]}
    wait_for(lambda: not errors_in(direct.call("AlterShareGroupOffsets", 0, **reset)), "a reset")
    sharer(me, group, topic)
    options = ["--topic", topic.name, "--group", group, "--max-messages", 30]
    options += ["--command-config", secured.client_properties(me.user)]
    options += ["--command-property", "max.poll.records=2"]

    printed = tools.run(secured, "console-share-consumer", *options)

    assert sorted(map(int, printed.split())) == list(range(30))

    def acknowledged():
        query = [{"group_id": group, "topics": None}]
        (result,) = direct.call("DescribeShareGroupOffsets", 1, groups=query).groups
        return [each.lag for each in result.topics[0].partitions] == [0] * 3

    wait_for(acknowledged, "the acknowledgements")


def test_share_offsets_are_shown_and_deleted_by_topic(me, direct, group, shared):
    def listed(conn):
        query = [{"group_id": group, "topics": None}]
        (result,) = conn.call("DescribeShareGroupOffsets", 1, groups=query).groups
        assert result.error_code == Error.NONE
        return [each.topic_name for each in result.topics]

    me.grant("delete", "group", group)
    me.grant("read", "topic", shared[0])
    assert listed(me.conn) == [shared[0].name]

    topics = [{"topic_name": each.name} for each in shared]
    reply = me.conn.call("DeleteShareGroupOffsets", 0, group_id=group, topics=topics)

    assert {each.topic_name: (each.topic_id, each.error_code) for each in reply.responses} == {
        shared[0].name: (shared[0].id, Error.NONE),
        shared[1].name: (schema.ZERO_ID, TOPIC),
    }
    assert listed(direct) == [shared[1].name]


def described(conn, kind, group):
    asked = {"group_ids": [group], "include_authorized_operations": True}
    return conn.call(f"{kind}GroupDescribe", 1, **asked).groups[0]


def test_share_group_is_described_only_with_all_its_topics(me, direct, group, shared):
    joining = {"group_id": group, "member_id": uuid.uuid4().hex}
    joining["subscribed_topic_names"] = [each.name for each in shared]

    def assigned():
        assignment = direct.call("ShareGroupHeartbeat", 1, **joining).assignment
        return assignment and len(assignment.topic_partitions) == 2

    wait_for(assigned, "an assignment")
    me.grant("read", "group", group)
    me.grant("describe", "topic", shared[0])
    expect(described(me.conn, "Share", group), **hidden_group(group, TOPIC))

    me.grant("describe", "topic", shared[1])

    shown = described(me.conn, "Share", group)
    assert (len(shown.members), shown.authorized_operations) == (1, bits("read", "describe"))


def topology(source, stem):
    """It repartitions its source, and keeps a store."""
    repartition = {"name": f"{stem}-repartition"}
    joining = streams_join(
        stem, source_topics=[source.name], repartition_sink_topics=[repartition["name"]]
    )
    second = {
        "subtopology_id": "1",
        "repartition_source_topics": [repartition],
        "state_changelog_topics": [{"name": f"{stem}-changelog"}],
    }
    joining["topology"]["subtopologies"].append(second)
    return joining, [repartition["name"], f"{stem}-changelog"]


def test_streams_group_needs_describe_on_each_of_its_topics(me, direct, group, pair):
    joining, internal = topology(pair[0], group)
    assert direct.call("StreamsGroupHeartbeat", 1, **joining).error_code == Error.NONE
    me.grant("read", "group", group)
    me.grant("create", "cluster")
    me.grant("describe", "topic", pair[0], *internal)

    for hidden in (pair[0], *internal):
        me.revoke("describe", "topic", hidden)
        reply = me.conn.call("StreamsGroupHeartbeat", 1, **joining)
        expect(reply, throttle_time_ms=0, **not_streaming(TOPIC))
        expect(described(me.conn, "Streams", group), **hidden_streams_group(group, TOPIC))
        me.grant("describe", "topic", hidden)

    assert me.conn.call("StreamsGroupHeartbeat", 1, **joining).error_code == Error.NONE
    shown = described(me.conn, "Streams", group)
    assert (len(shown.members), shown.authorized_operations) == (1, bits("read", "describe"))


@pytest.mark.parametrize("resource", ["topic", "cluster"])
def test_internal_topics_are_created_only_with_create(secured, me, direct, group, pair, resource):
    joining, internal = topology(pair[0], group)
    me.grant("read", "group", group)
    me.grant("describe", "topic", pair[0], *internal)
    me.grant("create", "topic", internal[0])

    reply = me.conn.call("StreamsGroupHeartbeat", 1, **joining)

    if secured.kind == "nginx":
        assert reply.error_code == TOPIC and "create" in reply.error_message
        assert groups.listing(direct, group) is None
    else:
        assert any("Unauthorized to CREATE" in each.status_detail for each in reply.status)
    api.create_topic(direct)  # The controller has then seen any earlier creation.
    assert not any(exists(direct, each) for each in internal)

    me.grant("create", resource, *(internal[1:] if resource == "topic" else []))
    assert me.conn.call("StreamsGroupHeartbeat", 1, **joining).error_code == Error.NONE
    wait_for(lambda: all(exists(direct, each) for each in internal), "the internal topics")


@pytest.mark.parametrize(
    ("subtopology", "code"),
    [
        ({"source_topics": [groups.OFFSETS.name]}, Error.STREAMS_INVALID_TOPOLOGY),
        ({"state_changelog_topics": [{"name": "not legal"}]}, Error.STREAMS_INVALID_TOPOLOGY),
        ({"source_topic_regex": [".*"]}, Error.INVALID_REQUEST),
    ],
)
def test_topology_that_no_right_could_allow_is_invalid(me, group, subtopology, code):
    me.grant("read", "group", group)

    reply = me.conn.call("StreamsGroupHeartbeat", 1, **streams_join(group, **subtopology))

    expect(reply, throttle_time_ms=0, **not_streaming(code))
