"""What a leader and its followers do for each request, on three nodes."""

import time

import pytest

from rig import api, records
from rig.errors import Error
from rig.nodes import Nodes

SESSION = {"broker.session.timeout.ms": 1500}
PATIENT = {"broker.session.timeout.ms": 60000}


@pytest.fixture(scope="module")
def nodes():
    with Nodes(racks={1: "a", 2: "b", 3: "c"}) as made:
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


def test_followers_sync_before_they_report_where_the_topic_asks(nodes):
    topic = nodes.create_topic(1, 2, 3, flush_messages=1)

    assert [write(nodes[1], topic).base_offset for _ in range(5)] == list(range(5))


def test_followers_roll_their_own_segments(nodes):
    topic = nodes.create_topic(1, 2, 3, internal_segment_bytes=1024)

    for _ in range(20):
        assert write(nodes[1], topic, bytes(400)).error_code == Error.NONE

    assert len({nodes.stored(each, topic) for each in nodes}) == 1
    assert len(list(nodes[2].partition_folder(topic.name).glob("*.log"))) == 10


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
