"""kafka_status on three nodes."""

import contextlib

import pytest

from rig import api, groups, records
from rig.errors import Error
from rig.host import wait_for
from rig.nodes import Nodes
from rig.status import Status

BATCH = records.batch([b"one", b"two", b"three"])


@pytest.fixture
def watched():
    with contextlib.closing(Nodes(settings=groups.QUICK)) as nodes:
        statuses = {node: Status(node) for node in nodes}
        nodes.start()
        yield nodes, statuses


def commit_anywhere(nodes, group, topic, offset):
    """Returns the coordinator."""

    def takes(node):
        with node.connect() as conn:
            conn.call("FindCoordinator", 3, key=group)
            return groups.commit(conn, group, topic, offset) == Error.NONE

    return nodes.wait_for(lambda: next(filter(takes, nodes), None), "a coordinator")


def test_any_node_shows_the_cluster_and_gives_the_metrics_of_its_own_share(watched):
    nodes, statuses = watched
    topics = [nodes.create_topic(node.node_id) for node in nodes]
    for node, topic in zip(nodes, topics, strict=True):
        with node.connect() as conn:
            for _ in range(node.node_id):
                api.append(conn, topic, BATCH)
        coordinator = commit_anywhere(nodes, "readers", topic, 1)
    lags = {topic.name: 3 * number - 1 for number, topic in enumerate(topics, 1)}

    for (node, status), topic in zip(statuses.items(), topics, strict=True):
        cluster = status.cluster()
        assert [it["answered"] for it in cluster["nodes"]] == [True] * 3
        assert cluster["controller_id"] == nodes.controller().node_id
        sizes = {it["name"]: it["all"]["size_bytes"] for it in cluster["topics"]}
        assert [sizes[it.name] for it in topics] == [n * len(BATCH) for n in (1, 2, 3)]
        (group,) = cluster["groups"]
        assert {it["topic"]: it["records"] for it in group["lag"]} == lags

        metrics = status.metrics()
        received = metrics.series("topic_received_records_total")
        assert {own["topic"]: n for own, n in received if n} == {topic.name: 3 * node.node_id}
        own_lags = {own["topic"]: n for own, n in metrics.series("group_lag_records")}
        assert own_lags == (lags if node is coordinator else {})
        assert (metrics("topic_sent_bytes_total"), metrics("requests_total", api="Fetch")) == (
            0,
            None,
        )


def test_the_loss_and_the_return_of_nodes(watched):
    nodes, statuses = watched
    lost = nodes.controller()
    heir, last = (each for each in nodes if each is not lost)
    spread = nodes.create_topic(lost.node_id, heir.node_id, last.node_id)
    nodes.create_topic(lost.node_id)
    status = statuses[heir]
    before = status.metrics()

    def rise(metrics, name):
        return metrics(f"{name}_total") - before(f"{name}_total")

    lost.stop()
    metrics = status.wait_for(lambda it: rise(it, "controller_changes"), "a new controller")
    assert (metrics("nodes"), metrics("fenced_nodes"), metrics("ready")) == (3, 1, 1)
    assert (metrics("offline_partitions"), metrics("under_replicated_partitions")) == (1, 1)
    assert (rise(metrics, "leader_changes"), rise(metrics, "isr_shrinks")) == (1, 1)

    lost.start(ready=False)
    nodes.wait_for_isr(spread, [1, 2, 3])
    metrics = status.wait_for(lambda it: it("offline_partitions") == 0, "a leader for each")
    assert (metrics("fenced_nodes"), metrics("under_replicated_partitions")) == (0, 0)
    assert rise(metrics, "isr_expansions") == 1

    with lost.frozen(), last.frozen():
        answers = {it["id"]: it["answered"] for it in status.cluster()["nodes"]}
        assert answers == {lost.node_id: False, heir.node_id: True, last.node_id: False}
        wait_for(lambda: status.ready()[0] == 503, "the node to be unready")
        assert "no controller is in reach" in status.ready()[1]
        assert status.metrics()("controller_id") == -1
    wait_for(lambda: status.ready()[0] == 200, "the node to be ready")
