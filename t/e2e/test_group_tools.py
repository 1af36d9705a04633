"""Kafka's own tools for groups print what they print against Kafka."""

import pytest

from rig import api, groups, records
from rig.groups import Consumer, commit, committed
from rig.records import Record

OFFSET_COLUMNS = (
    "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID"
)


@pytest.fixture(scope="session")
def broker(coordinator):
    return coordinator()


@pytest.fixture
def topic(conn):
    """Ten records, a second apart from the start of 2020, which no retention removes."""
    made = api.create_topic(conn, configs={"retention.ms": -1})
    values = [Record(b"v%d" % n, timestamp=1577836800000 + 1000 * n) for n in range(10)]
    api.append(conn, made, records.batch(values))
    return made


@pytest.fixture
def consumer_groups(tools, broker):
    """Runs the tool, and returns its lines with single spaces between the columns."""

    def run(*arguments):
        lines = tools.run(broker, "consumer-groups", *arguments).splitlines()
        return [" ".join(line.split()) for line in lines if line.strip()]

    return run


@pytest.fixture(params=["classic", "consumer"])
def live(request, conn, group, member, topic):
    """The one member of `group`, which has committed offset 4, and its protocol."""
    if request.param == "classic":
        offer = groups.protocols("range", metadata=groups.subscription(topic))
        a = member(protocol_type="consumer", protocols=offer)
        groups.stabilize(a, shares=[groups.assignment(topic, [0])])
    else:
        groups.settle(a := Consumer(conn, group, topic), partitions=1)
    a.commit(topic, 4)
    return a, request.param


def test_live_group_is_listed(consumer_groups, group, live):
    _, kind = live
    assert group in consumer_groups("--list")
    listed = consumer_groups("--list", "--state", "stable", "--type", kind)
    assert listed[0] == "GROUP TYPE STATE"
    assert f"{group} {kind.title()} Stable" in listed
    assert f"{group} Stable" not in consumer_groups("--list", "--state", "empty")


def test_live_group_is_described(broker, consumer_groups, group, live, topic):
    a, kind = live
    who = f"{a.id} /127.0.0.1 rig"
    assignor = {"classic": "range", "consumer": "uniform"}[kind]
    assert consumer_groups("--describe", "--group", group) == [
        OFFSET_COLUMNS,
        f"{group} {topic.name} 0 4 10 6 {who}",
    ]
    assert consumer_groups("--describe", "--group", group, "--members") == [
        "GROUP CONSUMER-ID HOST CLIENT-ID #PARTITIONS",
        f"{group} {who} 1",
    ]
    host, port = broker.advertised(1)
    assert consumer_groups("--describe", "--group", group, "--state") == [
        "GROUP COORDINATOR (ID) ASSIGNMENT-STRATEGY STATE #MEMBERS",
        f"{group} {host}:{port} (1) {assignor} Stable 1",
    ]
    share = f"{topic.name}:0"
    target = f"- {share} - -" if kind == "classic" else f"{a.epoch} {share} {a.epoch} {share}"
    verbose = consumer_groups("--describe", "--group", group, "--members", "--verbose")
    assert verbose[1:] == [f"{group} {who} 1 {target}"]


def test_live_group_is_not_changed(tools, broker, conn, group, live, topic):
    for arguments, complaint in [
        (["--reset-offsets", "--all-topics", "--to-earliest", "--execute"], "state is Stable"),
        (["--delete-offsets", "--topic", topic.name], "subscribed"),
        (["--delete"], "GroupNotEmptyException"),
    ]:
        printed = tools.attempt(broker, "consumer-groups", "--group", group, *arguments)
        assert complaint in printed.out + printed.err
    assert committed(conn, group) == {(topic.name, 0): 4}


def test_empty_group_is_described_and_deleted(tools, broker, consumer_groups, conn, group, topic):
    commit(conn, group, topic, 4)
    described = consumer_groups("--describe", "--group", group)
    assert described[-2:] == [OFFSET_COLUMNS, f"{group} {topic.name} 0 4 10 6 - - -"]
    assert consumer_groups("--delete", "--group", group) == [
        f"Deletion of requested consumer groups ('{group}') was successful."
    ]
    printed = tools.attempt(broker, "consumer-groups", "--describe", "--group", group)
    assert "GroupIdNotFoundException" in printed.out + printed.err


@pytest.mark.parametrize(
    ("how", "offset"),
    [
        ("--to-earliest", 0),
        ("--to-latest", 10),
        ("--to-offset 7", 7),
        ("--shift-by -3", 1),
        ("--to-datetime 2020-01-01T00:00:05.500", 6),
    ],
)
def test_offsets_are_reset(consumer_groups, conn, group, topic, how, offset):
    commit(conn, group, topic, 4)
    arguments = ["--reset-offsets", "--group", group, "--all-topics", *how.split()]
    table = ["GROUP TOPIC PARTITION NEW-OFFSET", f"{group} {topic.name} 0 {offset}"]
    for mode, stored in ("--dry-run", 4), ("--execute", offset):
        assert consumer_groups(*arguments, mode) == table
        assert committed(conn, group) == {(topic.name, 0): stored}


def test_offsets_are_deleted(consumer_groups, conn, group, topic):
    commit(conn, group, topic, 4)
    assert consumer_groups("--delete-offsets", "--group", group, "--topic", topic.name) == [
        f"Request succeeded for deleting offsets from group {group}.",
        "TOPIC PARTITION STATUS",
        f"{topic.name} 0 Successful",
    ]
    assert committed(conn, group) == {}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
@pytest.mark.parametrize("subscribe", ["--topic", "--include"])
def test_console_consumer_resumes(tools, broker, group, topic, protocol, subscribe):
    options = [subscribe, topic.name, "--group", group, "--from-beginning", "--max-messages", 5]
    options += ["--command-property", f"group.protocol={protocol}"]
    for first in 0, 5:
        printed = tools.attempt(broker, "console-consumer", *options)
        assert printed.out.split() == [f"v{n}" for n in range(first, first + 5)]
        assert "Processed a total of 5 messages" in printed.err


def test_consumer_perf_test_reads_every_record(tools, broker, conn, group, topic):
    options = ["--topic", topic.name, "--group", group, "--num-records", 10]
    head, row = tools.run(broker, "consumer-perf-test", *options).splitlines()
    assert (
        dict(zip(head.split(", "), row.split(", "), strict=True))["data.consumed.in.nMsg"] == "10"
    )
    assert committed(conn, group) == {(topic.name, 0): 10}
