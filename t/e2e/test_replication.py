"""What a leader and its followers do for each request, on three nodes."""

import json
import time

import confluent_kafka
import pytest

from rig import api, records
from rig.errors import Error
from rig.host import now_ms
from rig.nodes import Nodes
from rig.observe import needs_root
from rig.trace import SYNCS, WRITES, tracing
from trimming import EAGER

SESSION = {"broker.session.timeout.ms": 1500}
PATIENT = {"broker.session.timeout.ms": 60000}
RACKS = {1: "a", 2: "b", 3: "c"}


@pytest.fixture(scope="module")
def nodes():
    with Nodes(settings=EAGER, racks=RACKS) as made:
        yield made


def write(node, topic, *values, acks=-1, **fields):
    with node.connect() as conn:
        return api.produce(conn, topic, records.batch(values or [b"x"], **fields), acks=acks)


def read(node, topic):
    with node.connect() as conn:
        return records.values_of(api.read_log(conn, topic))


def send_write(conn, topic, data, timeout_ms=30000):
    conn.send("Produce", 11, **api.produce_request(topic, data) | {"timeout_ms": timeout_ms})


def result_of(reply):
    return reply.responses[0].partition_responses[0]


def write_within(timeout_ms, node, topic):
    with node.connect() as conn:
        send_write(conn, topic, records.batch([b"x"]), timeout_ms)
        return result_of(conn.receive()).error_code


def create_on(nodes, name, *replicas):
    placed = [{"partition_index": 0, "broker_ids": replicas}]
    entry = api.creatable(name, -1, replication_factor=-1, assignments=placed)
    return api.Topic(name, nodes.call("CreateTopics", 7, topics=[entry]).topics[0].topic_id)


def move(nodes, via, topic, *replicas):
    wanted = [{"name": topic.name, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
    reply = nodes.call("AlterPartitionReassignments", 0, via, topics=wanted)
    assert reply.responses[0].partitions[0].error_code == Error.NONE


def hand_over(nodes, via, topic, *replicas):
    """To the first of them, which is in sync."""
    move(nodes, via, topic, *replicas)
    wanted = [{"topic": topic.name, "partitions": [0]}]
    reply = nodes.call("ElectLeaders", 2, via, topic_partitions=wanted)
    assert reply.replica_election_results[0].partition_result[0].error_code == Error.NONE


def configure(nodes, resource_type, name, key, value):
    edit = {"name": key, "config_operation": 0, "value": str(value)}
    resource = {"resource_type": resource_type, "resource_name": name, "configs": [edit]}
    reply = nodes.call("IncrementalAlterConfigs", 1, resources=[resource])
    assert reply.responses[0].error_code == Error.NONE


def values_on(nodes, node, topic):
    return records.values_of(records.parse(nodes.stored(node, topic)))


def first_segment(node, topic):
    return node.partition_folder(topic.name) / f"{0:020}.log"


def test_an_acknowledged_record_is_on_every_replica(nodes):
    topic = nodes.create_topic(2, 3, 1)

    for offset in range(3):
        assert write(nodes[2], topic, b"%d" % offset).base_offset == offset
        assert len({nodes.stored(each, topic) for each in nodes}) == 1

    assert read(nodes[2], topic) == [b"0", b"1", b"2"]


def test_a_node_that_does_not_lead_names_the_leader(nodes):
    topic = nodes.create_topic(2, 3)

    for other in nodes[1], nodes[3]:
        with other.connect() as conn:
            reply = conn.call("Produce", 11, **api.produce_request(topic, records.batch([b"x"])))
            assert result_of(reply).error_code == Error.NOT_LEADER_OR_FOLLOWER
            assert result_of(reply).current_leader.leader_id == 2
            assert [(it.node_id, it.port) for it in reply.node_endpoints] == [(2, nodes[2].port)]
            assert api.list_offset(conn, topic, -1).error_code == Error.NOT_LEADER_OR_FOLLOWER
            assert api.fetch(conn, topic, version=10).error_code == Error.NOT_LEADER_OR_FOLLOWER

    assert not nodes[1].partition_folder(topic.name).exists()


def test_a_client_cannot_fetch_as_a_replica(nodes):
    topic = nodes.create_topic(1, 2, 3)
    wanted = [api.fetch_topic(topic, {0: 0})]

    reply = nodes.call("Fetch", 12, nodes[1], replica_id=2, topics=wanted)

    assert reply.responses[0].partitions[0].error_code == Error.NOT_LEADER_OR_FOLLOWER


def test_a_consumer_is_sent_to_the_follower_in_its_rack(nodes):
    topic = nodes.create_topic(1, 2, 3)
    write(nodes[1], topic, b"near")

    def fetch(node, rack, offset=0):
        wanted = [api.fetch_topic(topic, {0: offset})]
        return nodes.call("Fetch", 12, node, rack_id=rack, topics=wanted).responses[0].partitions[0]

    assert (fetch(nodes[1], "c").preferred_read_replica, fetch(nodes[1], "c").records) == (3, b"")
    for rack in "a", "elsewhere":
        assert fetch(nodes[1], rack).preferred_read_replica == -1
        assert fetch(nodes[1], rack).records

    nodes.wait_for(lambda: fetch(nodes[3], "c").records, "the follower to serve the record")
    assert fetch(nodes[3], "c", offset=5).error_code == Error.NOT_LEADER_OR_FOLLOWER


def test_a_real_consumer_gets_its_records_from_its_rack(nodes):
    topic = nodes.create_topic(1, 2, 3)
    write(nodes[1], topic, bytes(500_000))
    received = {}

    def note(text):
        received.update(
            {it["nodeid"]: it["rxbytes"] for it in json.loads(text)["brokers"].values()}
        )

    settings = {"bootstrap.servers": nodes.bootstrap(), "group.id": "unused", "client.rack": "c"}
    settings |= {"enable.auto.commit": False, "statistics.interval.ms": 100, "stats_cb": note}
    consumer = confluent_kafka.Consumer(settings)
    try:
        consumer.assign([confluent_kafka.TopicPartition(topic.name, 0, 0)])
        assert consumer.poll(30).value() == bytes(500_000)
        nodes.wait_for(lambda: consumer.poll(0) or sum(received.values()) > 500_000, "statistics")
    finally:
        consumer.close()

    assert [node for node, count in received.items() if count > 500_000] == [3]


def test_the_leader_selector_keeps_consumers_at_the_leader():
    selector = {"replica.selector.class": "org.apache.kafka.common.replica.LeaderSelector"}
    with Nodes(settings=selector, racks=RACKS) as nodes:
        topic = nodes.create_topic(1, 2, 3)
        write(nodes[1], topic)

        wanted = [api.fetch_topic(topic, {0: 0})]
        reply = nodes.call("Fetch", 12, nodes[1], rack_id="c", topics=wanted)

        assert reply.responses[0].partitions[0].preferred_read_replica == -1
        assert reply.responses[0].partitions[0].records


def test_deleting_records_waits_for_the_followers(nodes):
    topic = nodes.create_topic(1, 2, 3)
    write(nodes[1], topic, b"a", b"b", b"c")
    wanted = [{"name": topic.name, "partitions": [{"partition_index": 0, "offset": 2}]}]

    reply = nodes.call("DeleteRecords", 2, nodes[1], topics=wanted, timeout_ms=30000)

    result = reply.topics[0].partitions[0]
    assert (result.error_code, result.low_watermark) == (Error.NONE, 2)
    for follower in nodes[2], nodes[3]:
        with follower.connect() as conn:
            assert api.fetch(conn, topic, 2).log_start_offset == 2


@needs_root
def test_followers_sync_before_they_report_where_the_topic_asks(nodes):
    topic = nodes.create_topic(1, 2, 3, flush_messages=1)
    assert [write(nodes[1], topic).base_offset for _ in range(5)] == list(range(5))
    (segment,) = nodes[3].partition_folder(topic.name).glob("*.log")

    with tracing(nodes[3], SYNCS, f"{SYNCS}:delay_enter=300ms", path=segment) as trace:
        assert write(nodes[1], topic).base_offset == 5
        acknowledged = time.time()

    assert acknowledged >= trace.calls(SYNCS)[0].began + 0.3


def test_followers_roll_their_own_segments(nodes):
    topic = nodes.create_topic(1, 2, 3, internal_segment_bytes=1024)

    for _ in range(20):
        assert write(nodes[1], topic, bytes(400)).error_code == Error.NONE

    assert len({nodes.stored(each, topic) for each in nodes}) == 1
    assert len(list(nodes[2].partition_folder(topic.name).glob("*.log"))) == 10


def test_followers_delete_what_has_expired(nodes):
    topic = nodes.create_topic(1, 2, 3, internal_segment_bytes=1024, retention_ms=-1)
    for _ in range(4):
        write(nodes[1], topic, records.Record(bytes(800), timestamp=now_ms() - 7_200_000))
    write(nodes[1], topic, b"young" * 160)

    configure(nodes, 2, topic.name, "retention.ms", 3_600_000)

    kept = [[b"young" * 160]] * 3
    nodes.wait_for(lambda: [values_on(nodes, it, topic) for it in nodes] == kept, "retention")
    hand_over(nodes, nodes[2], topic, 2, 1, 3)
    with nodes[2].connect() as conn:
        assert api.list_offset(conn, topic, api.EARLIEST).offset == 4


def test_followers_compact_and_a_new_one_copies_the_gaps(nodes):
    compact = {"cleanup_policy": "compact", "min_cleanable_dirty_ratio": 0}
    topic = nodes.create_topic(1, 2, internal_segment_bytes=1024, **compact)
    for offset, key in enumerate("abacaabz"):
        write(nodes[1], topic, records.Record(b"%800d" % offset, key.encode()))

    def kept(node):
        return [int(each) for each in values_on(nodes, node, topic)]

    nodes.wait_for(lambda: kept(nodes[1]) == kept(nodes[2]) == [3, 5, 6, 7], "compaction")
    move(nodes, nodes[1], topic, 3, 2)
    nodes.wait_for_isr(topic, (2, 3))

    with nodes[3].connect() as conn:
        assert [each.base_offset for each in api.read_log(conn, topic)] == [3, 5, 6, 7]
    assert write(nodes[3], topic, records.Record(b"8", b"y")).base_offset == 8


def test_neither_fetch_limits_nor_client_quotas_hold_up_a_large_batch():
    limits = {"replica.fetch.max.bytes": 100, "replica.fetch.response.max.bytes": 100}
    with Nodes(settings=limits) as nodes:
        for kind in "user", "client-id":
            entry = {
                "entity": [{"entity_type": kind, "entity_name": None}],
                "ops": [{"key": "consumer_byte_rate", "value": 1.0}],
            }
            assert nodes.call("AlterClientQuotas", 1, entries=[entry]).entries[0].error_code == 0

        for topic in [nodes.create_topic(1, 2, 3) for _ in range(2)] * 2:
            assert write(nodes[1], topic, bytes(900_000)).error_code == Error.NONE
            assert len({nodes.stored(each, topic) for each in nodes}) == 1


def test_requests_that_wait_at_a_replica_that_moves_away_are_sent_on(nodes):
    topic = nodes.create_topic(1, 2)

    with nodes[1].connect() as conn:
        wanted = [api.fetch_topic(topic, {0: 0})]
        conn.send("Fetch", 12, max_wait_ms=30000, min_bytes=1, topics=wanted)
        assert conn.is_silent_for(0.1)
        move(nodes, nodes[2], topic, 2)

        assert conn.receive().responses[0].partitions[0].error_code == Error.NOT_LEADER_OR_FOLLOWER


def test_acks_all_waits_for_a_silent_follower_and_acks_1_does_not():
    """E3"""
    with Nodes(settings=PATIENT) as nodes:
        topic = nodes.create_topic(1, 2, 3)

        with nodes[3].frozen(), nodes[1].connect() as conn:
            send_write(conn, topic, records.batch([b"all"]), timeout_ms=200)
            assert result_of(conn.receive()).error_code == Error.REQUEST_TIMED_OUT
            assert write(nodes[1], topic, b"one", acks=1).base_offset == 1
            assert read(nodes[1], topic) == []

        nodes.wait_for(lambda: read(nodes[1], topic) == [b"all", b"one"], "the high watermark")


def test_a_follower_that_lags_leaves_the_isr_and_comes_back():
    with Nodes(settings=PATIENT | {"replica.lag.time.max.ms": 1000}) as nodes:
        leader = nodes.controller()
        slow, other = (each for each in nodes if each is not leader)
        topic = nodes.create_topic(leader.node_id, slow.node_id, other.node_id)

        with slow.frozen():
            assert write(leader, topic).error_code == Error.NONE
            assert slow.node_id not in nodes.partition(topic, via=leader).isr_nodes

        nodes.wait_for_isr(topic, (1, 2, 3))
        nodes.wait_until_alike(topic)


def test_the_lag_of_a_follower_of_an_idle_partition_counts_from_the_next_write():
    with Nodes(settings=PATIENT | {"replica.lag.time.max.ms": 3000}) as nodes:
        leader = nodes.controller()
        slow, other = (each for each in nodes if each is not leader)
        topic = nodes.create_topic(leader.node_id, slow.node_id, other.node_id)
        assert write(leader, topic).error_code == Error.NONE
        time.sleep(3.5)

        with slow.frozen(), leader.connect() as conn:
            send_write(conn, topic, records.batch([b"x"]))
            assert conn.is_silent_for(1.5)
            assert conn.receive().responses[0].partition_responses[0].error_code == Error.NONE
            assert set(nodes.partition(topic, via=leader).isr_nodes) == {
                leader.node_id,
                other.node_id,
            }


def test_too_few_replicas_refuse_acks_all_before_and_after_the_append():
    """E3"""
    with Nodes(settings=SESSION) as nodes:
        leader = nodes.controller()
        slow, other = (each for each in nodes if each is not leader)
        ids = leader.node_id, slow.node_id, other.node_id
        topic = nodes.create_topic(*ids, min_insync_replicas=3)

        with slow.frozen():
            assert write(leader, topic, b"a").error_code == Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND
            assert write(leader, topic, b"b").error_code == Error.NOT_ENOUGH_REPLICAS
            assert write(leader, topic, b"c", acks=1).error_code == Error.NONE
            assert read(leader, topic) == []

        nodes.wait_for(lambda: read(leader, topic) == [b"a", b"c"], "the high watermark")


def test_a_retry_on_the_new_leader_keeps_its_offset():
    """E3"""
    with Nodes(settings=SESSION) as nodes:
        topic = nodes.create_topic(1, 2, 3)
        with nodes[1].connect() as conn:
            producer = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0}
        for sequence in range(3):
            write(nodes[1], topic, base_sequence=sequence, **producer)

        nodes[1].kill()

        again = write(nodes.leader(topic), topic, base_sequence=1, **producer)
        assert (again.error_code, again.base_offset) == (Error.NONE, 1)


@pytest.mark.parametrize("stays", [True, False])
def test_a_write_that_waits_while_the_leader_changes_is_retried_to_its_offset(stays):
    """E3"""
    with Nodes(settings=PATIENT) as nodes:
        new = nodes.controller()
        old, stuck = (each for each in nodes if each is not new)
        topic = nodes.create_topic(old.node_id, new.node_id, stuck.node_id)

        with stuck.frozen(), old.connect() as conn:
            producer = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0}
            send_write(conn, topic, records.batch([b"once"], base_sequence=0, **producer))
            nodes.wait_for(lambda: nodes.stored(new, topic), "the record to be copied")
            if stays:
                hand_over(nodes, new, topic, new.node_id, old.node_id, stuck.node_id)
            else:
                move(nodes, new, topic, new.node_id, stuck.node_id)
            assert result_of(conn.receive()).error_code == Error.NOT_LEADER_OR_FOLLOWER

        again = write(new, topic, b"once", base_sequence=0, **producer)
        assert (again.error_code, again.base_offset) == (Error.NONE, 0)
        assert read(new, topic) == [b"once"]


def test_a_write_that_waits_outlives_moves_that_leave_its_leader_in_place():
    with Nodes(range(1, 5), settings=PATIENT) as nodes:
        leader = nodes.controller()
        stuck, *others = (each for each in nodes if each is not leader)
        ids = [each.node_id for each in (leader, stuck, *others)]
        topic = nodes.create_topic(*ids)

        with leader.connect() as conn:
            with stuck.frozen():
                send_write(conn, topic, records.batch([b"once"]))
                nodes.wait_for(lambda: nodes.stored(leader, topic), "the append")
                move(nodes, leader, topic, *ids[:3])
                move(nodes, leader, topic, *ids[:2])
                assert nodes.partition(topic, via=leader).leader_epoch == 2
                assert conn.is_silent_for(0.2)

            result = result_of(conn.receive())
        assert (result.error_code, result.base_offset) == (Error.NONE, 0)
        assert values_on(nodes, stuck, topic) == [b"once"]


def test_a_new_leader_whose_high_watermark_lags_resets_no_consumer():
    """E2"""
    with Nodes(range(1, 6), settings=PATIENT) as nodes:
        stuck, first, second = [each for each in nodes if each is not nodes.controller()][:3]
        topic = nodes.create_topic(first.node_id, second.node_id, stuck.node_id)

        with stuck.frozen():
            write(first, topic, acks=1)
            nodes.wait_for(lambda: nodes.stored(second, topic), "the record to be copied")
            first.stop()
            with second.connect() as conn:
                nodes.wait_for(lambda: api.list_offset(conn, topic, -2).error_code == 0, "a leader")
                fetched = api.fetch(conn, topic, 1)
                assert (fetched.error_code, fetched.records) == (Error.NONE, b"")
                assert api.list_offset(conn, topic, -1).error_code == Error.OFFSET_NOT_AVAILABLE
                old = api.list_offset(conn, topic, -1, version=4)
                assert old.error_code == Error.LEADER_NOT_AVAILABLE

        with second.connect() as conn:
            nodes.wait_for(lambda: api.list_offset(conn, topic, -1).offset == 1, "the offset")


def test_an_old_leader_gives_up_what_only_it_had():
    with Nodes(settings=SESSION) as nodes:
        topic = nodes.create_topic(1, 2, 3)
        write(nodes[1], topic, b"kept")

        with nodes[2].frozen(), nodes[3].frozen():
            time.sleep(0.6)  # the fetches that the leader holds run out
            assert write(nodes[1], topic, b"lost", acks=1).base_offset == 1
            nodes[1].kill()
        leader = nodes.leader(topic)
        nodes.wait_for(lambda: write(leader, topic, b"new").error_code == 0, "a write")
        nodes.start()

        nodes.wait_for_isr(topic, (1, 2, 3))
        nodes.wait_until_alike(topic)
        assert read(leader, topic) == [b"kept", b"new"]


def test_a_follower_behind_the_log_start_begins_there():
    with Nodes() as nodes:
        topic = nodes.create_topic(1, 2, 3)
        nodes[3].stop()
        for value in b"a", b"b", b"c":
            write(nodes[1], topic, value)
        wanted = [{"name": topic.name, "partitions": [{"partition_index": 0, "offset": 2}]}]
        nodes.call("DeleteRecords", 2, nodes[1], topics=wanted, timeout_ms=30000)

        nodes.start()

        nodes.wait_for_isr(topic, (1, 2, 3))
        assert records.values_of(records.parse(nodes.stored(nodes[3], topic))) == [b"c"]


def test_a_replica_that_is_behind_leads_only_once_the_topic_allows_it():
    with Nodes() as nodes:
        topic = nodes.create_topic(1, 2)
        write(nodes[1], topic, b"kept")
        nodes[2].stop()
        assert write(nodes[1], topic, b"lost").error_code == Error.NONE
        nodes[1].stop()
        nodes[2].start(ready=False)
        nodes.wait_for_partition(topic, lambda it: it.offline_replicas == [1], "node 1's fence")
        assert nodes.partition(topic).leader_id == -1

        configure(nodes, 2, topic.name, "unclean.leader.election.enable", "true")

        assert nodes.leader(topic) is nodes[2]
        assert write(nodes[2], topic, b"new").base_offset == 1
        nodes[1].start(ready=False)
        nodes.wait_for_isr(topic, (1, 2))
        assert values_on(nodes, nodes[1], topic) == [b"kept", b"new"]


def test_a_leader_that_crashed_gives_way_to_a_replica_that_stopped_cleanly():
    """KIP-966"""
    with Nodes(settings=SESSION) as nodes:
        topic = nodes.create_topic(1, 2, min_insync_replicas=2)
        assert write(nodes[1], topic, b"acknowledged").error_code == Error.NONE
        nodes[2].stop()
        nodes[1].kill()
        first_segment(nodes[1], topic).write_bytes(b"")  # as after a power cut

        nodes[1].start(ready=False)
        nodes.wait_for_partition(topic, lambda it: it.offline_replicas == [2], "node 1's return")
        nodes.wait_for_partition(topic, lambda it: it.leader_id == -1, "no leader")
        reply = nodes.call("DescribeTopicPartitions", 0, topics=[{"name": topic.name}])
        (waiting,) = reply.topics[0].partitions
        assert (waiting.eligible_leader_replicas, waiting.last_known_elr) == ([2], [1])

        nodes.start()
        nodes.wait_for_isr(topic, (1, 2))
        assert nodes.leader(topic) is nodes[2]
        assert read(nodes[2], topic) == values_on(nodes, nodes[1], topic) == [b"acknowledged"]


def test_a_topic_that_is_created_again_shares_nothing_with_the_old_one():
    """M5"""
    with Nodes() as nodes:
        old = nodes.create_topic(1, 2, 3)
        for first in [2, 3, 1, 2, 1]:
            hand_over(nodes, nodes[first], old, first, *({1, 2, 3} - {first}))
            assert write(nodes[first], old, b"old").error_code == Error.NONE
        assert nodes.partition(old).leader_epoch == 5
        nodes[3].stop()

        nodes.call("DeleteTopics", 5, topic_names=[old.name], timeout_ms=30000)
        new = create_on(nodes, old.name, 1, 2, 3)
        assert write(nodes[1], new, b"new").base_offset == 0
        nodes.start()
        nodes.wait_for_isr(new, (1, 2, 3))

        assert new.id not in (old.id, api.Topic("").id)
        for node in nodes:
            assert values_on(nodes, node, new) == [b"new"]
            (gone,) = nodes.call("Metadata", 12, node, topics=[{"topic_id": old.id}]).topics
            assert (gone.error_code, gone.name) == (Error.UNKNOWN_TOPIC_ID, None)
            assert gone.topic_id == old.id


@pytest.mark.slow
@pytest.mark.parametrize("side", ["leader", "follower"])
def test_a_throttle_holds_a_replica_back_but_no_write_waits_for_it(side):
    with Nodes() as nodes:
        throttled = {f"{side}_replication_throttled_replicas": "*"}
        small, large = (nodes.create_topic(1, 2, **throttled) for _ in range(2))
        for _ in range(3):
            write(nodes[1], large, bytes(900_000))
        write(nodes[1], small)
        configure(nodes, 4, "", f"{side}.replication.throttled.rate", 1)

        # Any fetch spends this throttle for eleven seconds.
        move(nodes, nodes[1], small, 1, 2, 3)
        deadline = time.monotonic() + 30
        while len(nodes.partition(small).isr_nodes) < 3:
            assert write_within(5000, nodes[1], small) == Error.NONE
            assert time.monotonic() < deadline

        move(nodes, nodes[1], large, 1, 2, 3)
        time.sleep(0.5)
        assert len(nodes.stored(nodes[3], large)) < 2_000_000
        assert write_within(5000, nodes[1], small) == Error.NONE

        configure(nodes, 2, large.name, f"{side}.replication.throttled.replicas", "")
        nodes.wait_for_isr(large, (1, 2, 3))


@needs_root
@pytest.mark.parametrize("failing", [1, 2])
def test_a_replica_that_goes_offline_leaves_the_partition_to_the_others(failing):
    with Nodes(settings={"replica.lag.time.max.ms": 600_000}) as nodes:
        topic, node = nodes.create_topic(1, 2, 3, flush_messages=1), nodes[failing]
        assert write(nodes[1], topic, b"first").error_code == Error.NONE

        with tracing(node, SYNCS, f"{SYNCS}:error=EIO", path=first_segment(node, topic)):
            write(nodes[1], topic, b"unsure", acks=1)
            node.wait_for_log(rf"\[error\].*{topic.name}.*offline")

        nodes.wait_for_isr(topic, {1, 2, 3} - {failing})
        leader = nodes.leader(topic)
        assert write(leader, topic, b"last").error_code == Error.NONE
        assert [each for each in read(leader, topic) if each != b"unsure"] == [b"first", b"last"]

        node.stop()
        nodes.start()
        nodes.wait_for_isr(topic, (1, 2, 3))
        nodes.wait_until_alike(topic)


@needs_root
def test_a_leader_that_cannot_load_its_log_gives_way(nodes):
    topic = api.Topic(api.unique_name())

    with tracing(nodes[1], "openat", "openat:error=EIO", path=f"{topic.name}-0"):
        create_on(nodes, topic.name, 1, 2, 3)
        nodes.wait_for_isr(topic, (2, 3))
        assert write(nodes[2], topic).error_code == Error.NONE

    nodes.wait_for_isr(topic, (1, 2, 3))


@needs_root
def test_a_follower_that_waits_for_its_disk_does_not_flood_the_leader(nodes):
    topic, follower = nodes.create_topic(1, 2, flush_messages=1), nodes[2]
    nodes.create_topic(1, 2)
    write(nodes[1], topic)

    slow = f"{SYNCS}:delay_enter=1s"
    with (
        tracing(follower, SYNCS, slow, path=first_segment(follower, topic)),
        tracing(nodes[1], WRITES, follow=False) as trace,
    ):
        assert write(nodes[1], topic).error_code == Error.NONE

    assert 0 < len(trace.calls(WRITES, f"{nodes[1].peer_host}:{nodes[1].peer_port}->")) < 150


@needs_root
def test_a_log_that_the_leader_is_loading_holds_up_no_other(nodes):
    topic, name = nodes.create_topic(1, 2, 3), api.unique_name()
    write(nodes[1], topic)

    with tracing(nodes[1], "openat", "openat:delay_enter=3s", path=f"{name}-0") as trace:
        create_on(nodes, name, 1, 2, 3)
        nodes.leader(api.Topic(name))
        for _ in range(10):
            assert write_within(2000, nodes[1], topic) == Error.NONE
        nodes.wait_for(lambda: trace.calls("openat"), "the load")

    assert write(nodes[1], api.Topic(name)).error_code == Error.NONE
