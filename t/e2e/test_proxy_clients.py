"""Every client API of Kafka 4.4 passes through the proxy, from real clients and Kafka's tools.

The clients cannot reach the three brokers otherwise, and every test also fails if a reply holds an
internal name or address. Kafka's tools are its Java admin client with a command line.
"""

import json
import re
import shlex
import subprocess

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from rig import api, groups, records, schema
from rig.clients import run
from rig.gateway import PORT, SNI
from rig.host import KAFKA_4, REPO, kafka_jars, wait_for
from rig.kafka import java
from rig.observe import needs_root
from rig.proxied import front_kafka
from rig.sasl import SCRAM_512, User
from rig.secured import ALICE
from rig.site import HOSTS, Site
from rig.tools import Tools

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300), needs_root]

JAVA = REPO / "t/java"
GROUP = 32
SETTINGS = {
    "metric.reporters": "Telemetry",
    "group.share.min.heartbeat.interval.ms": 200,
    "group.share.heartbeat.interval.ms": 200,
    "group.streams.min.heartbeat.interval.ms": 200,
    "group.streams.heartbeat.interval.ms": 200,
    "group.streams.initial.rebalance.delay.ms": 0,
    "group.streams.topology.description.plugin.class": (
        "org.apache.kafka.server.streams.InMemoryTopologyDescriptionPlugin"
    ),
}

# Brokers listen for these, but only from each other.
BETWEEN_BROKERS = {
    "WriteTxnMarkers",
    "InitializeShareGroupState",
    "ReadShareGroupState",
    "WriteShareGroupState",
    "DeleteShareGroupState",
    "ReadShareGroupStateSummary",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    classes = tmp_path_factory.mktemp("classes")
    run(["javac", "-cp", kafka_jars(KAFKA_4) / "*", "-d", classes, JAVA / "Telemetry.java"])
    made = Site(SETTINGS)
    for node in made.nodes.values():
        node.class_path = [classes]
    with made:
        yield made


@pytest.fixture(scope="module")
def tools(site):
    """A JVM of this module's own, since it must be in the clients' network."""
    with Tools() as running:
        yield running


@pytest.fixture(params=[SNI, PORT])
def front(site, request):
    with site.front(request.param) as running:
        yield running


@pytest.fixture
def tool(tools, front):
    """Runs a command line, and returns its output with single blanks between the columns."""
    return lambda line, text="": re.sub(
        r"[ \t]+", " ", tools.run(front, *shlex.split(line), text=text)
    )


@pytest.fixture
def shows(tools, front):
    """Repeats a command until it prints a pattern, since Kafka answers a change before it shows."""

    def wait(line, pattern):
        printed = None

        def found():
            nonlocal printed
            printed = tools.attempt(front, *shlex.split(line))
            return re.search(pattern, re.sub(r"[ \t]+", " ", printed.out))

        try:
            return wait_for(found, f"{line} to print {pattern}")
        except TimeoutError as error:
            error.add_note(str(printed))
            raise

    return wait


def topic_with(site, *values):
    """A topic with a partition on each node, over which the values are dealt out."""
    topic = site.create_topic([[node] for node in HOSTS])
    for number, value in enumerate(values):
        with site.nodes[list(HOSTS)[number % 3]].connect() as conn:
            api.append(conn, topic, records.batch([value.encode()]), number % 3)
    return topic


def expect_passed(front, apis):
    assert [name for name in apis.split() if not front.tap.answered[name]] == []


def advertised_versions(conn):
    names = schema.api_names()
    found = conn.call("ApiVersions", 0).api_keys
    return {names[each.api_key]: range(each.min_version, each.max_version + 1) for each in found}


def test_every_client_api_is_advertised_as_by_kafka(site, front):
    """R2"""
    with site.home.connect() as direct, front.connect(1) as conn:
        kafkas, ours = advertised_versions(direct), advertised_versions(conn)

    listeners = {
        name: schema.load(f"{name}Request").get("listeners", ())
        for name in schema.api_names().values()
    }
    assert set(kafkas) == {name for name in listeners if "broker" in listeners[name]}

    # From version 4 on, brokers use this one to check on each other's transactions.
    kafkas["AddPartitionsToTxn"] = range(4)
    assert ours == {name: kafkas[name] for name in kafkas.keys() - BETWEEN_BROKERS}


def error_codes(value):
    if isinstance(value, dict):
        return {k: v if k == "error_code" else error_codes(v) for k, v in value.items()}
    return [error_codes(each) for each in value] if isinstance(value, list) else None


def test_every_version_of_every_client_api_is_answered_as_by_kafka(site, front):
    """A request with default fields changes nothing. The replies agree in shape and errors."""

    def answer(conn, name, version):
        with conn:
            return error_codes(conn.call(name, version, **fields.get(name, {})))

    filters = "resource_type_filter", "pattern_type_filter", "operation", "permission_type"
    fields = {
        "Produce": {"acks": 1},
        "Metadata": {"topics": [{"name": topic_with(site).name}]},
        "SaslHandshake": {"mechanism": "PLAIN"},
        "DescribeAcls": dict.fromkeys(filters, 1),
    }
    with front.connect(1) as conn:
        offered = advertised_versions(conn)
    del offered["ApiVersions"]  # It differs, as the test above states.
    for name, versions in offered.items():
        for version in set(versions) & set(schema.stable_versions(name)):
            ours = answer(front.connect(1), name, version)
            assert ours == answer(site.home.connect(), name, version), (name, version)
    expect_passed(front, " ".join(offered))


def test_java_transactions_commit_abort_and_fence(site, front, group, shows):
    source, sink = topic_with(site, "a", "b", "c", "d", "e", "abort"), topic_with(site)
    printed = run(java(JAVA / "Transactions.java", front.properties, source.name, sink.name, group))

    assert printed.splitlines() == [
        f"Ongoing [{sink.name}-1]",
        "listed true",
        "open true",
        "InvalidProducerEpochException",
        "[a, b, c, d, e]",
    ]
    for partition, offset in enumerate([2, 2, 1]):
        shows(
            f"consumer-groups --describe --group {group}", f"{source.name} {partition} {offset} 2"
        )
    shows("transactions list", f"{group} ")
    shows(f"transactions describe --transactional-id {group}", f"{group} ")
    expect_passed(front, "EndTxn TxnOffsetCommit DescribeTransactions ListTransactions")


def test_librdkafka_transactions_commit_and_abort(site, front, group):
    """Unlike Java's, these add their partitions and groups with requests of their own."""
    topic = topic_with(site)
    producer = Producer(front.librdkafka | {"transactional.id": group})
    consumer = Consumer(front.librdkafka | {"group.id": group, "enable.auto.commit": False})
    try:
        producer.init_transactions(60)
        for offset, value in enumerate(["first", "aborted", "last", "aborted"]):
            producer.begin_transaction()
            for partition in range(3):
                producer.produce(topic.name, value, partition=partition)
            offsets = [TopicPartition(topic.name, 0, offset)]
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
            assert producer.flush(60) == 0
            (producer.abort_transaction if value == "aborted" else producer.commit_transaction)(60)

        assert consumer.committed([TopicPartition(topic.name, 0)], 60)[0].offset == 2
        consumer.assign([TopicPartition(topic.name, index, 0) for index in range(3)])
        read = sorted((each.partition(), each.value()) for each in consumer.consume(6, 60))
        assert read == [(index, value) for index in range(3) for value in (b"first", b"last")]
    finally:
        consumer.close()
        producer.close()
    expect_passed(front, "AddPartitionsToTxn AddOffsetsToTxn TxnOffsetCommit EndTxn")


def test_share_group_accepts_releases_and_rejects(site, front, group, tool, shows):
    topic = topic_with(site, "a", "b", "c", "again", "never", "large " + "." * 900_000)
    tool(f"configs --alter --group {group} --add-config share.auto.offset.reset=earliest")
    wanted = [{"resource_type": GROUP, "resource_name": group, "configuration_keys": None}]

    def is_configured(node):
        with node.connect() as conn:
            (found,) = conn.call("DescribeConfigs", 4, resources=wanted).results
        return ("share.auto.offset.reset", "earliest") in {(c.name, c.value) for c in found.configs}

    wait_for(lambda: all(map(is_configured, site.nodes.values())), "the group's setting")

    printed = run(java(JAVA / "Share.java", front.properties, topic.name, group, 7))
    assert sorted(printed.splitlines()) == [
        "a 1",
        "again 1",
        "again 2",
        "b 1",
        "c 1",
        "large 1",
        "never 1",
    ]
    assert front.tap.longest["ShareFetch"] > 900_000

    host, port = r"(\S+)", r"(\d+)"
    state = shows(
        f"share-groups --describe --group {group} --state", rf"{host}:{port} \((\d+)\) Empty"
    )
    assert (state[1], int(state[2])) == front.advertised(int(state[3]))
    shows(f"share-groups --describe --group {group} --offsets", rf"{topic.name} 1 \d+ 0\n")

    tool(
        f"share-groups --reset-offsets --group {group} --topic {topic.name} --to-earliest --execute"
    )
    again = tool(f"console-share-consumer --group {group} --topic {topic.name} --max-messages 6")
    assert {"a", "b", "c", "again", "never"} < set(again.splitlines())

    shows(f"share-groups --describe --group {group} --state", "Empty")
    assert "Successful" in tool(
        f"share-groups --delete-offsets --group {group} --topic {topic.name}"
    )
    assert "successful" in tool(f"share-groups --delete --group {group}")
    expect_passed(
        front,
        "ShareGroupHeartbeat ShareGroupDescribe ShareFetch ShareAcknowledge "
        "DescribeShareGroupOffsets AlterShareGroupOffsets DeleteShareGroupOffsets",
    )


def test_streams_application_counts_exactly_once(site, front, group, shows, tmp_path):
    words = ["one", "two", "two", "three", "three", "three"]
    source, sink = topic_with(site, *words), topic_with(site)
    arguments = front.properties, source.name, sink.name, group, tmp_path
    command = java(JAVA / "WordCount.java", *arguments, class_path=[REPO / "build/streams/*"])
    consumer = Consumer(front.librdkafka | {"group.id": groups.unique_group()})
    consumer.assign([TopicPartition(sink.name, index, 0) for index in range(3)])
    counts = {}

    def counted():
        assert application.poll() is None
        counts.update(each.value().decode().split() for each in consumer.consume(10, 0.2))
        return counts == {"one": "1", "two": "2", "three": "3"}

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as application:
        try:
            wait_for(counted, "the counts", timeout=120)
            shows(f"streams-groups --describe --group {group} --state", "Stable")
            shows(f"streams-groups --describe --group {group} --members", "ACTIVE")
            shows("groups --list", f"{group} Streams")
            assert application.communicate(timeout=60)[0] == b"RUNNING\n"
        finally:
            application.kill()
            consumer.close()
    expect_passed(
        front, "StreamsGroupHeartbeat StreamsGroupDescribe StreamsGroupTopologyDescriptionUpdate"
    )


def test_client_pushes_its_metrics(site, front, group, tool, shows):
    subscription = f"--metrics * --interval 100 --match client_id={group}"
    tool(f"client-metrics --alter --name {group} {subscription}")
    shows("client-metrics --list", group)

    def pushed():
        load = "--num-records 20 --record-size 1 --throughput 10"
        tool(f"producer-perf-test --topic {topic.name} {load} --command-property client.id={group}")
        return any(f"metrics from {group}" in each.log() for each in site.nodes.values())

    topic = topic_with(site)
    wait_for(pushed, "a push of metrics")
    expect_passed(front, "GetTelemetrySubscriptions PushTelemetry ListConfigResources")


def test_tools_manage_a_topic_and_its_records(front, group, tool, shows, tmp_path):
    name = api.unique_name()
    tool(f"topics --create --topic {name} --replica-assignment 1001:2")
    tool(f"topics --alter --topic {name} --partitions 2")
    tool(f"configs --alter --topic {name} --add-config retention.ms=3600000")
    shows(f"topics --describe --topic {name}", r"PartitionCount: 2 .*retention\.ms=3600000")

    tool(f"console-producer --topic {name} --sync", "a\nb\nc\n")
    read = tool(
        f"console-consumer --topic {name} --group {group} --from-beginning --max-messages 3"
    )
    assert sorted(read.split()) == ["a", "b", "c"]
    ends = [int(line.split(":")[2]) for line in tool(f"get-offsets --topic {name}").split()]
    assert sum(ends) == 3

    plan = tmp_path / "offsets.json"
    plan.write_text(json.dumps({"partitions": [{"topic": name, "partition": 0, "offset": -1}]}))
    assert f"low_watermark: {ends[0]}" in tool(f"delete-records --offset-json-file {plan}")
    assert f'"{name}-0"' in tool(f"log-dirs --describe --broker-list 1001 --topic-list {name}")

    shows(f"consumer-groups --describe --group {group} --state", "Empty")
    tool(f"consumer-groups --reset-offsets --group {group} --topic {name} --to-earliest --execute")
    assert "Successful" in tool(f"consumer-groups --delete-offsets --group {group} --topic {name}")
    assert "successful" in tool(f"consumer-groups --delete --group {group}")
    tool(f"topics --delete --topic {name}")
    wait_for(lambda: name not in tool("topics --list"), "the topic to go")


def test_tools_move_replicas_and_leaders(site, front, tool, shows, tmp_path):
    topic = site.create_topic([[1, 2]])
    plan = tmp_path / "plan.json"
    move = {"topic": topic.name, "partition": 0, "replicas": [1001, 1]}
    move["log_dirs"] = [str(site.nodes[1001].data), "any"]
    plan.write_text(json.dumps({"version": 1, "partitions": [move]}))

    tool(f"reassign-partitions --execute --reassignment-json-file {plan}")
    shows(f"reassign-partitions --verify --reassignment-json-file {plan}", r"-0 is completed")
    shows("reassign-partitions --list", "No partition reassignments")
    tool(f"leader-election --election-type preferred --topic {topic.name} --partition 0")
    shows(f"topics --describe --topic {topic.name}", "Leader: 1001 Replicas: 1001,1 ")
    expect_passed(front, "AlterPartitionReassignments AlterReplicaLogDirs ElectLeaders")


def test_tools_describe_the_cluster_by_the_proxys_addresses(site, front, tools, tool):
    assert tool("cluster cluster-id") == f"Cluster ID: {site.home.cluster_id}\n"
    endpoints, versions = tool("cluster list-endpoints"), tool("broker-api-versions")
    for node in HOSTS:
        host, port = front.advertised(node)
        assert f"{node} {host} {port}" in endpoints
        assert f"{host}:{port} (id: {node} " in versions
        assert f"node.id={node} " in tool(f"configs --describe --all --broker {node}")

    assert "LeaderId: 1\n" in tool("metadata-quorum describe --status")
    assert tool("metadata-quorum describe --replication").count("Observer") == 2
    assert "Feature: share.version" in tool("features describe")
    assert "can be upgraded" in tool("features upgrade --feature group.version=1 --dry-run")
    refusal = tools.attempt(front, "cluster", "unregister", "--id", 99)
    assert "99" in refusal.err
    expect_passed(front, "DescribeCluster DescribeQuorum UpdateFeatures UnregisterBroker")


def test_tools_manage_users_and_quotas(front, group, tool, shows):
    user = f"--user {group}"
    tool(f"configs --alter {user} --add-config SCRAM-SHA-512=[password=secret]")
    tool(f"configs --alter {user} --add-config producer_byte_rate=1000000")
    shows(f"configs --describe {user}", r"(?s)producer_byte_rate=1000000.*SCRAM-SHA-512=iterations")


def test_delegation_tokens_and_acls_pass_with_the_clients_own_login(tools):
    """On a broker of its own, since the others ask for no login."""
    with front_kafka(PORT, {"delegation.token.secret.key": "secret"}, secured=True) as proxy:

        def tokens(line, *more):
            alice = proxy.client_properties(ALICE)
            words = [*line.split(), *more, "--command-config", alice]
            return tools.run(proxy, "delegation-tokens", *words)

        name, secret, owner = (
            tokens("--create --max-life-time-period -1").splitlines()[-1].split()[:3]
        )
        assert owner == ALICE.principal
        wait_for(lambda: name in tokens(f"--describe --owner-principal {owner}"), "the token")
        assert "New expiry date" in tokens("--renew --renew-time-period -1", f"--hmac={secret}")

        with proxy.connect() as conn:
            visible = api.create_topic(conn)
            api.create_topic(conn)
        rule = f"--add --allow-principal {owner} --operation describe --topic {visible.name}"
        tools.run(proxy, "acls", *rule.split())
        login = proxy.client_properties(User(name, secret, SCRAM_512))
        login.write_text(login.read_text().replace('";', '" tokenauth=true;'))

        def listed():
            return tools.run(proxy, "topics", "--list", "--command-config", login).split()

        assert wait_for(listed, "the ACL") == [visible.name]
        assert "New expiry date" in tokens("--expire --expiry-time-period -1", f"--hmac={secret}")
        wait_for(
            lambda: name not in tokens(f"--describe --owner-principal {owner}"), "the token's end"
        )
