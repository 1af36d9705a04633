"""Faults of three nodes, under an idempotent producer and groups of both protocols.

rig/workload.py holds the checks: no acknowledged record or commit is lost, none is repeated or
reordered, no consumer is reset, and the replicas end with the same records.
"""

import contextlib
import itertools
import random
import time

import pytest
from confluent_kafka import Producer

from rig import api, groups, records
from rig.errors import Error
from rig.host import wait_for
from rig.islands import BOTH, Islands
from rig.nodes import Nodes
from rig.observe import needs_root, verify
from rig.wire import ClosedError
from rig.workload import SETTINGS, Workload, coordinator, group_in
from trimming import delete_records

QUICK = SETTINGS | {"broker.session.timeout.ms": 1500}


@contextlib.contextmanager
def busy(kind=Nodes):
    with kind(settings=QUICK) as nodes:
        with Workload(nodes).running() as load:
            yield nodes, load
        for each in nodes:
            each.kill()
            result = verify(each.data)
            assert result.returncode == 0, result.stdout


def pick(nodes, role):
    """Each node leads some of the topic's partitions, and coordinates some groups."""
    controller = nodes.controller()
    return controller if role == "controller" else next(it for it in nodes if it is not controller)


def leaders(nodes, load):
    found = [nodes.partition(load.topic, index) for index in range(load.ledger.PARTITIONS)]
    return [(each.leader_id, each.leader_epoch) for each in found]


ROLES = [pytest.param("leader", marks=pytest.mark.slow), "controller"]


@pytest.mark.parametrize("role", ROLES)
def test_a_node_is_killed(role):
    with busy() as (nodes, load):
        pick(nodes, role).kill()
        load.advance()
        nodes.start()


def test_verify_tells_a_node_with_a_damaged_metadata_log_to_start_empty():
    with Nodes() as nodes:
        nodes.create_topic()
        nodes[3].kill()
        folder = nodes[3].data / "metadata"
        for each in folder.glob("open-*"):
            each.unlink()

        damaged = verify(nodes[3].data)
        assert damaged.returncode == 1
        assert "empty the data directory" in damaged.stdout and "backup" not in damaged.stdout

        (folder / "installing-9").touch()
        unfinished = verify(nodes[3].data)
        assert unfinished.returncode == 0 and "the next start ends that" in unfinished.stdout


def test_a_rolling_restart():
    with busy() as (nodes, load):
        for each in nodes:
            each.stop()
            load.advance()
            nodes.start()
            load.wait_until_mended()


@pytest.mark.slow
def test_all_nodes_are_killed():
    with busy() as (nodes, load):
        for order in (1, 2, 3), (3, 2, 1), (2, 1, 3):
            for each in order:
                nodes[each].kill()
            nodes.start()
            load.advance()


@pytest.mark.slow
def test_all_nodes_are_stopped():
    with busy() as (nodes, _):
        for each in nodes:
            each.stop()
        nodes.start()


@pytest.mark.slow
def test_workers_are_killed():
    with busy() as (nodes, load):
        for node in [*nodes, *nodes]:
            for pid in node.worker_pids():
                node.kill_worker(pid)
                load.advance()


@pytest.mark.slow
def test_reloads_move_no_leader():
    with Nodes(settings=SETTINGS) as nodes, Workload(nodes).running() as load:
        before = leaders(nodes, load)
        for node in [*nodes, *nodes, *nodes]:
            node.reload()
            load.advance()
        assert leaders(nodes, load) == before


@pytest.mark.slow
@pytest.mark.parametrize("role", ["leader", "controller"])
def test_a_node_is_frozen(role):
    with busy() as (nodes, load), pick(nodes, role).frozen():
        load.advance()


@pytest.mark.slow
@pytest.mark.parametrize("role", ["leader", "controller"])
def test_a_disk_is_wiped(role):
    with busy() as (nodes, load):
        first = pick(nodes, role)
        for node in first, *(each for each in nodes if each is not first):
            node.kill()
            node.wipe()
            nodes.start()
            load.wait_until_mended()
            load.advance()


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("role", ["leader", "controller"])
def test_an_isolated_node_acknowledges_nothing(role):
    with busy(Islands) as (nodes, load):
        node = pick(nodes, role)
        topic = nodes.create_topic(node.node_id, *(set(nodes.nodes) - {node.node_id}))
        group = next(it for it in map(group_in, range(6)) if coordinator(nodes, it) is node)
        request = api.produce_request(topic, records.batch([b"alone"])) | {"timeout_ms": 500}

        def write():
            reply = nodes.call("Produce", 11, node, **request)
            return reply.responses[0].partition_responses[0].error_code

        with node.cut_off(), node.connect() as conn:
            assert write() == Error.REQUEST_TIMED_OUT
            assert groups.commit(conn, group, load.topic, 7) in groups.RETRIABLE
            load.advance()
            assert write() in (Error.REQUEST_TIMED_OUT, Error.NOT_LEADER_OR_FOLLOWER)

        nodes.wait_for_isr(topic, nodes.nodes)
        assert [nodes.stored(each, topic) for each in nodes] == [b""] * 3
        with coordinator(nodes, group).connect() as conn:
            assert groups.committed(conn, group) == {}


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("ways", [BOTH, ["dialled"]], ids="+".join)
def test_a_deposed_coordinator_tells_no_outdated_offset(ways):
    with Islands(settings=QUICK) as nodes:
        topic, group = nodes.create_topic(), group_in(0)
        old = coordinator(nodes, group)

        def commit(node, offset):
            with node.connect() as conn:
                return groups.commit(conn, group, topic, offset) == Error.NONE

        nodes.wait_for(lambda: commit(old, 1), "the first commit")

        with old.cut_off(ways=ways), old.connect() as conn:
            rest = [each for each in nodes if each is not old]
            nodes.wait_for(lambda: any(commit(each, 2) for each in rest), "another coordinator")
            for _ in range(2):
                reply = groups.fetch_offsets(conn, group, None)
                assert reply.error_code == Error.COORDINATOR_NOT_AVAILABLE


@pytest.mark.slow
def test_a_deposed_coordinator_is_not_reassured_by_an_heir_that_has_restarted():
    """Until a controller is elected, the heir knows less than it did."""
    with Nodes(settings=QUICK | {"offsets.topic.replication.factor": 2}) as nodes:
        topic = nodes.create_topic()
        controller = nodes.controller()
        group = next(it for it in map(group_in, range(6)) if coordinator(nodes, it) != controller)
        old = coordinator(nodes, group)
        rest = [each for each in nodes if each is not old]

        def takes(node, offset):
            with node.connect() as conn:
                return groups.commit(conn, group, topic, offset) == Error.NONE and node

        nodes.wait_for(lambda: takes(old, 1), "the first commit")

        with old.connect() as conn:
            with old.frozen():
                heir = nodes.wait_for(lambda: takes(rest[0], 2) or takes(rest[1], 2), "an heir")
                for each in rest:
                    each.kill()
                heir.start(ready=False)

            reply = groups.fetch_offsets(conn, group, None)
            told = [each.committed_offset for it in reply.topics for each in it.partitions]
            assert reply.error_code in groups.RETRIABLE or told == [2]


@needs_root
@pytest.mark.slow
def test_a_coordinator_that_reaches_the_controller_answers_without_an_idle_follower():
    with Islands(settings=QUICK) as nodes:
        one, other = (each for each in nodes if each is not nodes.controller())
        group = next(it for it in map(group_in, range(6)) if coordinator(nodes, it) is one)

        with one.cut_off(other), one.connect() as conn:
            one.wait_for_log(f"cannot use peer {other.node_id} .*timed out")
            assert groups.committed(conn, group) == {}


def time_of_dismissal(ask):
    def is_closed():
        try:
            ask()
        except (ClosedError, BrokenPipeError):
            return True
        return False

    wait_for(is_closed, "the connection to be closed", 20)
    return time.monotonic()


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_node_that_is_cut_off_sends_its_clients_away(role):
    with Islands(settings=QUICK) as nodes:
        topic, node = nodes.create_topic(1, 2, 3), nodes[1 if role == "leader" else 2]
        with nodes[1].connect() as conn:
            api.append(conn, topic, records.batch([b"held"]))

        began = time.monotonic()
        with node.connect() as conn, node.connect() as resting:
            nodes.wait_for(lambda: api.fetch(conn, topic).records, "the record to be served")
            wanted = [api.fetch_topic(topic, {0: 1})]
            session = resting.call("Fetch", 12, topics=wanted, session_epoch=0).session_id
            epochs = itertools.count(1)

            def news():
                return resting.call(
                    "Fetch", 12, session_id=session, session_epoch=next(epochs), max_wait_ms=100
                ).responses

            assert not news()
            with node.cut_off():
                (told,) = nodes.wait_for(news, "the session to be told")[0].partitions
                assert told.error_code == Error.NOT_LEADER_OR_FOLLOWER
                assert records.values_of(records.parse(api.fetch(conn, topic).records)) == [b"held"]

                before = nodes.stored(node, topic)
                refused = api.produce(conn, topic, records.batch([b"more"]))
                assert refused.error_code == Error.NOT_LEADER_OR_FOLLOWER
                assert nodes.stored(node, topic) == before

                assert time_of_dismissal(news) - began >= 9.9
                if role == "leader":
                    more = records.batch([b"more"])
                    time_of_dismissal(lambda: api.produce(conn, topic, more))

        nodes.wait_until_whole()
        nodes.wait_for_isr(topic, nodes.nodes)
        node.wait_for_log("reaches peer . again")
        with node.connect() as conn:
            nodes.wait_for(lambda: api.fetch(conn, topic, 1).error_code == Error.NONE, "its return")


@needs_root
@pytest.mark.slow
def test_a_deposed_leader_resets_no_consumer_and_names_no_end():
    with Islands() as nodes:
        topic = nodes.create_topic(1, 2, 3)

        def of_producer(value, sequence):
            return records.batch([value], producer_id=7, producer_epoch=0, base_sequence=sequence)

        def answers(conn):
            wanted = [{"topic": topic.name, "partitions": [{"partition": 0, "leader_epoch": 1}]}]
            epochs = conn.call("OffsetForLeaderEpoch", 4, replica_id=-1, topics=wanted)
            return [
                api.fetch(conn, topic, 2).error_code,
                api.fetch(conn, topic, 2, last_fetched_epoch=0).error_code,
                api.list_offset(conn, topic, -1).error_code,
                epochs.topics[0].partitions[0].error_code,
                delete_records(conn, topic, {0: 2}).topics[0].partitions[0].error_code,
                api.produce(conn, topic, of_producer(b"after a gap", 5), acks=1).error_code,
            ]

        def writes(node):
            with node.connect() as conn:
                return (
                    api.produce(conn, topic, records.batch([b"new"] * 2)).error_code == Error.NONE
                )

        with nodes[1].connect() as conn:
            api.append(conn, topic, of_producer(b"held", 0))
            beyond, gap = Error.OFFSET_OUT_OF_RANGE, Error.OUT_OF_ORDER_SEQUENCE_NUMBER
            assert answers(conn) == [beyond, Error.NONE, Error.NONE, Error.NONE, beyond, gap]

            with nodes[1].cut_off():
                nodes.wait_for(lambda: writes(nodes[2]) or writes(nodes[3]), "a new leader")

                assert answers(conn) == [Error.NOT_LEADER_OR_FOLLOWER] * 6
                assert api.list_offset(conn, topic, -2).offset == 0
                assert records.values_of(records.parse(api.fetch(conn, topic).records)) == [b"held"]


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("ids", [(1, 2, 3), (1, 128, 255)], ids=["near", "same slot"])
def test_a_node_that_answers_but_cannot_dial_is_fenced(ids):
    with Islands(ids=ids, settings=QUICK) as nodes:
        controller = nodes.controller()
        node = pick(nodes, "other")

        with node.cut_off(ways=["dialling"]):
            controller.wait_for_log(f"node {node.node_id} is fenced")
        nodes.wait_until_whole()


@needs_root
@pytest.mark.slow
def test_a_producer_that_knows_only_a_node_that_is_cut_off_finds_the_next_leader():
    with Islands(settings=QUICK) as nodes:
        topic, errors = nodes.create_topic(1, 2, 3), []
        producer = Producer(
            {"bootstrap.servers": f"{nodes[1].host}:{nodes[1].port}", "request.timeout.ms": 1000}
        )
        for trouble in contextlib.nullcontext(), nodes[1].cut_off():
            with trouble:
                producer.produce(topic.name, b"a", on_delivery=lambda it, _: errors.append(it))
                assert producer.flush(60) == 0

        assert errors == [None, None]


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("role", ["controller", "other"])
def test_a_lone_leader_serves_until_it_may_have_been_replaced(role):
    with Islands(settings=QUICK) as nodes:
        controller = nodes.controller()
        away, other = (each for each in nodes if each is not controller)
        leader = controller if role == "controller" else other
        topic = nodes.create_topic(leader.node_id, away.node_id, min_insync_replicas=2)
        away.stop()
        nodes.wait_for_isr(topic, [leader.node_id])
        wanted = [api.fetch_topic(topic, {0: 0})]

        with leader.connect() as conn:
            for _ in range(8):  # longer than two sessions
                reply = conn.call("Fetch", 12, topics=wanted, max_wait_ms=500, min_bytes=1)
                assert reply.responses[0].partitions[0].error_code == Error.NONE

            with leader.cut_off():
                away.start(ready=False)
                error = nodes.wait_for(lambda: api.fetch(conn, topic).error_code, "a refusal")
                assert error == Error.NOT_LEADER_OR_FOLLOWER


@needs_root
@pytest.mark.slow
def test_two_nodes_cannot_reach_each_other():
    settings = QUICK | {"replica.lag.time.max.ms": 2000}
    with Islands(settings=settings) as nodes, Workload(nodes).running() as load:
        for one, other in (1, 2), (2, 3), (3, 1):
            with nodes[one].cut_off(nodes[other]):
                load.advance()
            load.wait_until_mended()


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_faults_that_overlap(seed):
    """None waits for the cluster to mend after the one before."""
    dice = random.Random(seed)

    def pause():
        time.sleep(dice.choice([0, 0.1, 0.5, 1, 2.5]))

    with busy(Islands) as (nodes, _):
        for _ in range(16):
            node = nodes[dice.randint(1, 3)]
            fault = dice.choice(["kill", "stop", "frozen", "cut_off", "reload", "kill_worker"])
            print(time.strftime("%X"), fault, node.node_id)
            if fault in ("kill", "stop"):
                getattr(node, fault)()
                pause()
                node.start(ready=False)
            elif fault in ("frozen", "cut_off"):
                with getattr(node, fault)():
                    pause()
            elif fault == "reload":
                node.reload()
            else:
                node.kill_worker(dice.choice(node.worker_pids()))
            pause()
