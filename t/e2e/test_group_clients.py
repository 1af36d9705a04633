"""Real clients in groups: each reads and resumes, and groups grow, shrink and lose members."""

import pytest

from rig import api, groups, records
from rig.clients import kcat, run
from rig.consumers import PROTOCOLS, Fleet, programs
from rig.host import wait_for

SESSION_MS = 3000
PARTITIONS = 12


@pytest.fixture(scope="session")
def broker(coordinator):
    sessions = ("group.consumer.session.timeout.ms", "group.consumer.min.session.timeout.ms")
    return coordinator(dict.fromkeys(sessions, SESSION_MS))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def write_and_read(broker, topic, group, client, protocol, values):
    if client == "kcat":
        kcat(broker, "-P", "-t", topic.name, text="\n".join(values))
        options = ["-X", "auto.offset.reset=earliest", "-c", len(values)]
        return kcat(broker, "-G", group, *options, topic.name).split()

    program = programs()[client]
    arguments = [broker.address(), topic.name, group, protocol, *values]
    return run([*program.command, *arguments], env=program.env).split()


@pytest.mark.parametrize(
    ("client", "protocol"),
    [
        ("kcat", "eager"),
        *(("confluent-kafka", each) for each in PROTOCOLS),
        ("kafka-python-2.0", "eager"),
        ("kafka-python-3", "eager"),
        ("aiokafka", "eager"),
        *(slow("java", each) for each in PROTOCOLS),
        slow("sarama", "eager"),
        slow("franz-go", "eager"),
        slow("franz-go", "cooperative"),
        slow("kafka-go", "eager"),
        slow("kafkajs", "eager"),
    ],
)
def test_client_resumes_where_its_group_stopped(broker, conn, group, client, protocol):
    """V3"""
    topic = api.create_topic(conn, 3)
    for run_number in 1, 2:
        values = [f"{run_number}-{n}" for n in range(10)]
        assert sorted(write_and_read(broker, topic, group, client, protocol, values)) == values
        offsets = groups.committed(conn, group).values()
        assert sum(max(each, 0) for each in offsets) == 10 * run_number

    kind = "consumer" if protocol == "consumer" else "classic"
    assert groups.listing(conn, group).group_type == kind


def write_round(conn, topic):
    for partition in range(PARTITIONS):
        api.append(conn, topic, records.batch([b"a", b"b", b"c"]), partition)


def expect_all_read(conn, topic, group, fleet):
    end = api.end_offset(conn, topic)
    wanted = {(topic.name, partition): end for partition in range(PARTITIONS)}
    wait_for(lambda: groups.committed(conn, group) == wanted, "the last commits")
    read = fleet.history().read
    assert [set(read[each]) for each in range(PARTITIONS)] == [set(range(end))] * PARTITIONS


@pytest.mark.parametrize("protocol", [slow("eager"), slow("cooperative"), "consumer"])
def test_group_grows_and_shrinks(broker, conn, group, tmp_path, protocol):
    """The fleet's history fails on a partition with two owners and on a skipped record."""
    topic = api.create_topic(conn, PARTITIONS)
    with Fleet(broker, topic, group, tmp_path, SESSION_MS) as fleet:
        for name in "abcdef":
            fleet.add(name, protocol)
            write_round(conn, topic)
            if name in "af":
                fleet.wait_until_balanced(PARTITIONS)

        write_round(conn, topic)
        fleet.kill("a")
        for name in "bcd":
            write_round(conn, topic)
            fleet.stop(name)
        fleet.wait_until_balanced(PARTITIONS)
        write_round(conn, topic)
        expect_all_read(conn, topic, group, fleet)


@pytest.mark.parametrize(
    ("client", "classic"), [("confluent-kafka", "eager"), slow("java", "cooperative")]
)
def test_rolling_restarts_change_the_protocol_and_back(
    coordinator, group, tmp_path, client, classic
):
    broker = coordinator()
    with broker.connect() as conn:
        topic = api.create_topic(conn, PARTITIONS)
        with Fleet(broker, topic, group, tmp_path, 30000) as fleet:
            for number, protocol in enumerate([classic] * 2 + ["consumer"] * 2 + [classic] * 2):
                fleet.add(str(number), protocol, client)
                write_round(conn, topic)
                fleet.wait_until_balanced(PARTITIONS)
                kind = "consumer" if 2 <= number <= 4 else "classic"
                assert groups.listing(conn, group).group_type == kind
                if number >= 1:
                    fleet.stop(str(number - 1))

            fleet.wait_until_balanced(PARTITIONS)
            expect_all_read(conn, topic, group, fleet)
