"""Placement, admin writes on any node, and Kafka's tools for leaders, moves and nodes."""

import json
import random
import re
import signal
import time
from collections import Counter

import pytest

from rig import api, records
from rig.errors import Error
from rig.groups import OFFSETS
from rig.load import Ledger
from rig.nodes import Nodes

RACKS = {1: "a", 2: "a", 3: "b", 4: "c"}


@pytest.fixture(scope="module")
def nodes():
    with Nodes(RACKS, racks=RACKS) as made:
        yield made


@pytest.fixture
def three():
    with Nodes() as made:
        yield made


def create(nodes, partitions, factor, via=None, **fields):
    entry = api.creatable(api.unique_name(), partitions, replication_factor=factor, **fields)
    return nodes.call("CreateTopics", 7, via, topics=[entry]).topics[0]


def partitions_of(nodes, topic, via=None, version=12):
    wanted = {"topics": [{"name": topic.name}], "allow_auto_topic_creation": False}
    return nodes.call("Metadata", version, via, **wanted).topics[0].partitions


def paged(nodes, topic):
    reply = nodes.call("DescribeTopicPartitions", 0, topics=[{"name": topic.name}])
    return reply.topics[0].partitions[0]


def write(nodes, topic, *values):
    with nodes.leader(topic).connect() as conn:
        api.append(conn, topic, records.batch(values))


def read(nodes, topic):
    with nodes.leader(topic).connect() as conn:
        return records.values_of(api.read_log(conn, topic))


def reassign(nodes, topic, replicas, via=None, index=0, **fields):
    move = {"partition_index": index, "replicas": replicas}
    wanted = [{"name": topic.name, "partitions": [move]}]
    reply = nodes.call("AlterPartitionReassignments", 1, via, topics=wanted, **fields)
    return reply.responses[0].partitions[0].error_code


def moving(nodes, via=None):
    return [
        (topic.name, each.replicas, each.adding_replicas, each.removing_replicas)
        for topic in nodes.call("ListPartitionReassignments", 0, via, topics=None).topics
        for each in topic.partitions
    ]


def wait_for_replicas(nodes, topic, replicas):
    def arrived(it):
        return it.replica_nodes == replicas and set(it.isr_nodes) == set(replicas)

    nodes.wait_for_partition(topic, arrived, f"the replicas {replicas}")


def plan_file(folder, moves):
    path = folder / "plan.json"
    listed = [{"topic": t, "partition": p, "replicas": to} for (t, p), to in moves.items()]
    path.write_text(json.dumps({"version": 1, "partitions": listed}))
    return ["--reassignment-json-file", path]


def test_every_node_lists_all_with_their_racks_and_takes_admin_writes_itself(nodes):
    """M4"""
    listed = [(each.node_id, each.port, each.rack) for each in nodes]

    for node in nodes:
        metadata = nodes.call("Metadata", 12, node, topics=[])
        assert [(it.node_id, it.port, it.rack) for it in metadata.brokers] == listed
        cluster = nodes.call("DescribeCluster", 2, node)
        assert [(it.broker_id, it.port, it.rack) for it in cluster.brokers] == listed
        assert metadata.controller_id == cluster.controller_id == node.node_id


def test_replicas_spread_over_racks_and_leaders_over_nodes(nodes):
    made = create(nodes, 12, -1)
    assert made.replication_factor == 3

    partitions = partitions_of(nodes, made)
    for each in partitions:
        assert sorted(RACKS[node] for node in each.replica_nodes) == ["a", "b", "c"]
        assert each.isr_nodes == each.replica_nodes
        assert each.leader_id == each.replica_nodes[0]
    assert Counter(each.leader_id for each in partitions) == dict.fromkeys(RACKS, 3)
    held = Counter(node for each in partitions for node in each.replica_nodes)
    assert held == {1: 6, 2: 6, 3: 12, 4: 12}

    assert create(nodes, 1, 5).error_code == Error.INVALID_REPLICATION_FACTOR


@pytest.mark.parametrize(
    ("factor", "configs", "shown"),
    [(3, {}, "2"), (2, {}, "1"), (3, {"min.insync.replicas": 1}, "1")],
)
def test_min_insync_replicas_is_described_as_it_is_in_force(nodes, factor, configs, shown):
    key = "min.insync.replicas"
    made = create(nodes, 1, factor, configs=configs)
    assert [each.value for each in made.configs if each.name == key] == [shown]

    resource = {"resource_type": 2, "resource_name": made.name, "configuration_keys": [key]}
    assert (
        nodes.call("DescribeConfigs", 4, resources=[resource]).results[0].configs[0].value == shown
    )


def test_each_admin_write_sees_the_last_one_from_another_node(nodes):
    """M4"""
    with nodes[1].connect() as a, nodes[2].connect() as b, nodes[3].connect() as c:
        for first, second, third in [(a, b, c), (b, c, a), (c, a, b)] * 5:
            name = api.unique_name()
            made = first.call("CreateTopics", 7, topics=[api.creatable(name)]).topics[0]
            wanted = {"name": name, "count": 2, "assignments": None}
            grown = second.call("CreatePartitions", 3, topics=[wanted]).results[0]
            edit = {"name": "retention.ms", "config_operation": 0, "value": "5"}
            resource = {"resource_type": 2, "resource_name": name, "configs": [edit]}
            altered = third.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0]
            deleted = first.call("DeleteTopics", 5, topic_names=[name]).responses[0]
            again = second.call("DeleteTopics", 5, topic_names=[name]).responses[0]

            codes = [each.error_code for each in (made, grown, altered, deleted, again)]
            assert codes == [0, 0, 0, 0, Error.UNKNOWN_TOPIC_OR_PARTITION]


def test_each_node_has_settings_of_its_own_over_the_clusters(nodes, tools):
    key = "log.cleaner.delete.retention.ms"

    def described(node, key=key):
        wanted = {"resource_type": 4, "resource_name": str(node.node_id)}
        reply = nodes.call(
            "DescribeConfigs", 4, node, resources=[wanted | {"configuration_keys": [key]}]
        )
        return reply.results[0].configs[0].value

    tools.run(nodes[1], "configs", "--alter", "--broker-defaults", "--add-config", f"{key}=7")
    tools.run(nodes[1], "configs", "--alter", "--broker", 3, "--add-config", f"{key}=9")

    nodes.wait_for(lambda: list(map(described, nodes)) == ["7", "7", "9", "7"], "the settings")
    assert [described(each, "broker.rack") for each in nodes] == list(RACKS.values())
    assert described(nodes[2], "default.replication.factor") == "3"


def test_a_move_takes_the_records_along_and_deletes_the_old_replicas(nodes):
    topic = nodes.create_topic(1, 2)
    write(nodes, topic, b"before")

    refused = reassign(nodes, topic, [3], allow_replication_factor_change=False)
    assert refused == Error.INVALID_REPLICATION_FACTOR
    assert reassign(nodes, topic, [3, 4, 2], nodes[4]) == Error.NONE
    wait_for_replicas(nodes, topic, [3, 4, 2])

    assert nodes.leader(topic) is nodes[3]
    write(nodes, topic, b"after")
    assert read(nodes, topic) == [b"before", b"after"]
    nodes.wait_until_alike(topic)
    nodes.wait_for(lambda: not nodes[1].partition_folder(topic.name).exists(), "the deletion")
    assert moving(nodes) == []


def test_a_stopped_node_is_hidden_and_its_replicas_are_offline(three):
    shared, alone = three.create_topic(3, 1), three.create_topic(3)
    three[3].stop()
    three.wait_until_whole()

    (served,) = partitions_of(three, shared)
    assert (served.error_code, served.leader_id, served.isr_nodes) == (Error.NONE, 1, [1])
    assert (served.replica_nodes, served.offline_replicas) == ([3, 1], [3])
    (oldest,) = partitions_of(three, shared, version=0)
    assert (oldest.error_code, oldest.replica_nodes) == (Error.REPLICA_NOT_AVAILABLE, [1])

    (offline,) = partitions_of(three, alone)
    assert (offline.error_code, offline.leader_id) == (Error.LEADER_NOT_AVAILABLE, -1)
    waiting = paged(three, alone)
    assert (waiting.error_code, waiting.leader_id, waiting.isr_nodes) == (Error.NONE, -1, [])
    assert waiting.eligible_leader_replicas == waiting.offline_replicas == [3]

    for fenced_too, listed in (False, [False, False]), (True, [False, False, True]):
        brokers = three.call("DescribeCluster", 2, include_fenced_brokers=fenced_too).brokers
        assert [each.is_fenced for each in brokers] == listed

    assert {3} == {it.offline_replicas[0] for it in partitions_of(three, create(three, 4, 3))}
    assert not any(it.offline_replicas for it in partitions_of(three, create(three, 4, 2)))

    three.start()
    assert three.leader(alone) is three[3]
    assert three.partition(alone).leader_epoch > offline.leader_epoch


def test_metadata_moves_a_partition_before_it_drops_the_stopped_leader(three):
    topic = three.create_topic(3, 1)
    wanted = {"topics": [{"name": topic.name}]}

    def look():
        reply = three.call("Metadata", 12, three[1], **wanted)
        return reply.topics[0].partitions[0].leader_id, {it.node_id for it in reply.brokers}

    three[3].send_signal(signal.SIGQUIT)
    assert three.wait_for(lambda: (it := look())[0] == 1 and it, "the move") == (1, {1, 2, 3})
    three.wait_for(lambda: look() == (1, {1, 2}), "the node to be dropped")
    three[3].stop()
    three.start()


def test_a_move_to_a_stopped_node_is_listed_replaced_and_cancelled(three):
    topic = three.create_topic(1)
    write(three, topic, b"kept")
    three[3].stop()

    assert reassign(three, topic, [3]) == Error.NONE
    assert moving(three, three[2]) == [(topic.name, [3, 1], [3], [1])]
    assert reassign(three, topic, [2, 3], three[2]) == Error.NONE
    assert moving(three, three[1]) == [(topic.name, [2, 3, 1], [3, 2], [1])]
    three.wait_for_isr(topic, [1, 2])

    assert reassign(three, topic, None) == Error.NONE
    wait_for_replicas(three, topic, [1])
    assert reassign(three, topic, None) == Error.NO_REASSIGNMENT_IN_PROGRESS
    assert read(three, topic) == [b"kept"]


def test_leaders_return_to_a_restarted_node_by_themselves():
    with Nodes(settings={"leader.imbalance.check.interval.seconds": 1}) as nodes:
        topic = nodes.create_topic(2, 3, 1)
        nodes[2].stop()
        assert nodes.leader(topic) is nodes[3]
        nodes.start()
        nodes.wait_for_partition(topic, lambda it: it.leader_id == 2, "the preferred leader")


def test_without_a_controlled_shutdown_a_stopped_node_keeps_its_partitions():
    settings = {"controlled.shutdown.enable": "false", "broker.session.timeout.ms": 60000}
    with Nodes(settings=settings) as nodes:
        topic = nodes.create_topic(2, 3, 1)
        nodes[2].stop()
        assert nodes.partition(topic).leader_id == 2


@pytest.mark.slow
def test_the_leader_election_tool_holds_both_kinds(three, tools):
    topic, lost = three.create_topic(2, 3, 1), three.create_topic(2, 1)
    write(three, lost, b"on both")

    def elect(kind, *which):
        return tools.attempt(three[1], "leader-election", "--election-type", kind, *which)

    three[2].stop()
    failed = elect("preferred", "--topic", topic.name, "--partition", 0)
    assert failed.status != 0
    assert "PreferredLeaderNotAvailableException" in failed.out + failed.err

    assert three.leader(lost) is three[1]
    three.start()
    three.wait_for_isr(topic, [1, 2, 3])
    three.wait_for_isr(lost, [1, 2])
    elected = elect("preferred", "--all-topic-partitions")
    assert "Successfully completed leader election (PREFERRED)" in elected.out, elected
    three.wait_for_partition(topic, lambda it: it.leader_id == 2, "the preferred leader")

    three[1].stop()
    three.wait_for_isr(lost, [2])
    with three[2].frozen():
        three[1].start(ready=False)
        three.wait_for(lambda: three.partition(lost, 0, three[1]).leader_id == -1, "no leader")
        elected = elect("unclean", "--topic", lost.name, "--partition", 0)
        assert "Successfully completed leader election (UNCLEAN)" in elected.out, elected
    three.wait_for_partition(lost, lambda it: it.leader_id == 1, "the unclean leader")
    assert read(three, lost) == [b"on both"]


@pytest.mark.slow
def test_the_reassignment_tool_throttles_a_move_and_then_lifts_that(nodes, tools, tmp_path):
    topic = nodes.create_topic(1, 2)
    for _ in range(60):
        write(nodes, topic, bytes(100_000))
    plan = plan_file(tmp_path, {(topic.name, 0): [3, 2]})

    began = time.monotonic()
    tools.run(nodes[4], "reassign-partitions", "--execute", "--throttle", 100_000, *plan)
    listed = tools.run(nodes[4], "reassign-partitions", "--list")
    assert f"{topic.name}-0: replicas: 3,2,1. adding: 3. removing: 1." in listed
    assert "still in progress" in tools.run(nodes[4], "reassign-partitions", "--verify", *plan)

    # Whatever the machine's speed, it may have one fetch and a few seconds beyond its rate.
    nodes.wait_for(lambda: nodes.stored(nodes[3], topic), "the first records")
    time.sleep(2)
    assert len(nodes.stored(nodes[3], topic)) < 2_500_000 + 100_000 * (time.monotonic() - began)

    faster = ["--execute", "--additional", "--throttle", 100_000_000]
    tools.run(nodes[4], "reassign-partitions", *faster, *plan)
    wait_for_replicas(nodes, topic, [3, 2])
    verified = tools.run(nodes[4], "reassign-partitions", "--verify", *plan)
    assert "is completed" in verified
    assert "Clearing broker-level throttles" in verified

    for resource in ["--topic", topic.name], ["--broker", 3]:
        assert "throttled" not in tools.run(nodes[4], "configs", "--describe", *resource)
    assert len(read(nodes, topic)) == 60


class MovingLedger(Ledger):
    def __init__(self, nodes, **configs):
        self.nodes, self.configs = nodes, configs
        super().__init__(nodes[1])

    def _create_topic(self, configs):
        made = create(self.nodes, self.PARTITIONS, 3, configs=configs | self.configs)
        return api.Topic(made.name, made.topic_id)

    def _read(self, partition):
        with self.nodes.leader(self.topic, partition).connect() as conn:
            return api.read_log(conn, self.topic, partition)


@pytest.mark.slow
@pytest.mark.parametrize("configs", [{}, {"flush.messages": 1}], ids=["plain", "synced"])
def test_moves_and_elections_under_load_lose_and_repeat_nothing(configs):
    chance = random.Random(len(configs))

    with Nodes(RACKS) as nodes:
        ledger = MovingLedger(nodes, **configs)
        indexes = range(ledger.PARTITIONS)

        with ledger.writing():
            for turn in range(12):
                for index in indexes:
                    target = chance.sample(list(RACKS), chance.randint(1, 4))
                    assert reassign(nodes, ledger.topic, target, index=index) == Error.NONE
                    if chance.random() < 0.3:
                        reassign(nodes, ledger.topic, None, index=index)
                nodes.call("ElectLeaders", 2, topic_partitions=None)

                node = chance.choice(list(nodes))
                if turn % 3 == 0:
                    node.kill_worker(chance.choice(node.worker_pids()))
                elif turn % 3 == 1:
                    node.reload()
                ledger.advance()

        nodes.wait_for(lambda: not moving(nodes), "the moves")
        for index in indexes:
            nodes.wait_until_alike(ledger.topic, index)
        ledger.check()


def test_the_quorum_tool_names_the_controller_and_the_voters(nodes, tools):
    controller = nodes.controller().node_id

    for node in nodes[1], nodes[4]:
        status = tools.run(node, "metadata-quorum", "describe", "--status")
        assert re.search(rf"^LeaderId:\s+{controller}$", status, re.MULTILINE), status
        (voters,) = re.findall(r"^CurrentVoters:\s+(.*)", status, re.MULTILINE)
        assert sorted(each["id"] for each in json.loads(voters)) == list(RACKS)

    rows = tools.run(nodes[2], "metadata-quorum", "describe", "--replication").splitlines()[1:]
    roles = {int(row.split()[0]): row.split()[-1] for row in rows}
    assert roles == dict.fromkeys(RACKS, "Follower") | {controller: "Leader"}


@pytest.mark.slow
@pytest.mark.parametrize("is_controller", [False, True])
def test_a_node_is_drained_and_unregistered_with_the_tools(tools, tmp_path, is_controller):
    with Nodes(RACKS, settings={"offsets.topic.num.partitions": 4}) as nodes:
        doomed = next(each for each in nodes if (each is nodes.controller()) == is_controller)
        others = [each.node_id for each in nodes if each is not doomed]
        via = nodes[others[0]]
        topic = nodes.create_topic(doomed.node_id, *others[:2])
        write(nodes, topic, b"kept")
        via_key = {"key_type": 0, "coordinator_keys": ["group"]}
        assert nodes.call("FindCoordinator", 4, via, **via_key).coordinators[0].error_code == 0

        names = tmp_path / "topics.json"
        listed = [{"topic": each.name} for each in (topic, OFFSETS)]
        names.write_text(json.dumps({"version": 1, "topics": listed}))
        wanted = ["--topics-to-move-json-file", names, "--broker-list", ",".join(map(str, others))]
        proposed = tools.run(via, "reassign-partitions", "--generate", *wanted).splitlines()[-1]
        (tmp_path / "plan.json").write_text(proposed)
        plan = ["--reassignment-json-file", tmp_path / "plan.json"]
        tools.run(via, "reassign-partitions", "--execute", *plan)
        nodes.wait_for(lambda: not moving(nodes, via), "the moves")

        printed = tools.run(via, "cluster", "unregister", "--id", doomed.node_id)
        assert f"Broker {doomed.node_id} is no longer registered" in printed

        def voters():
            return sorted(each.replica_id for each in nodes.quorum(via).current_voters)

        nodes.wait_for(lambda: voters() == others, "three voters")
        brokers = nodes.call("DescribeCluster", 2, via, include_fenced_brokers=True).brokers
        assert [each.broker_id for each in brokers] == others
        assert tools.attempt(via, "cluster", "unregister", "--id", doomed.node_id).status != 0

        doomed.stop()
        assert read(nodes, topic) == [b"kept"]
        for each in [*partitions_of(nodes, topic), *partitions_of(nodes, OFFSETS)]:
            assert sorted(each.replica_nodes) == sorted(each.isr_nodes) == others

        nodes.start()
        assert doomed.node_id in voters()
