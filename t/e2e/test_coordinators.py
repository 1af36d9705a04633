"""FindCoordinator and InitProducerId."""

import pytest

from rig import api
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import MAYBE_TEXT, Where, expect
from rig.groups import OFFSETS
from rig.host import wait_for
from rig.transactions import STATE

GROUP, TRANSACTION, SHARE = 0, 1, 2


@pytest.fixture
def broker(shared_broker):
    """Small internal topics, which Kafka creates at the first lookup."""
    settings = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    return shared_broker(settings)


@pytest.fixture
def conn(broker):
    with broker.connect() as connection:
        api.new_producer_id(connection)
        yield connection


def find(conn, version, key_type, *keys):
    return conn.call(
        "FindCoordinator", version, key=keys[0], key_type=key_type, coordinator_keys=keys
    )


def expect_coordinator(reply, keys, error, node_id=-1, host="", port=-1):
    """Versions 0-3 have one answer at the top level, later ones a list."""
    answer = {"error_code": error, "error_message": MAYBE_TEXT}
    answer |= {"node_id": node_id, "host": host, "port": port}
    expect(reply, throttle_time_ms=0, coordinators=[answer | {"key": k} for k in keys], **answer)


def expect_no_producer_id(reply, error):
    expect(reply, throttle_time_ms=0, error_code=error, producer_id=-1, producer_epoch=-1)


@versions("FindCoordinator")
@pytest.mark.parametrize("key_type", [GROUP, TRANSACTION])
def test_coordinator_is_looked_up(broker, conn, version, key_type):
    keys = ["b", "a", ""]
    wait_for(lambda: find(conn, min(version, 3), key_type, "a").node_id >= 0, "a coordinator")
    reply = find(conn, version, key_type, *keys)
    address = broker.advertised(broker.node_id, conn.tls)
    expect_coordinator(reply, keys, Error.NONE, broker.node_id, *address)


@pytest.mark.one_node("the rig of a cluster has made it already")
@pytest.mark.parametrize(("key_type", "made"), [(GROUP, OFFSETS), (TRANSACTION, STATE)])
def test_first_lookup_creates_the_coordinators_topic(own_broker, key_type, made):
    broker = own_broker({"auto.create.topics.enable": "false"})
    with broker.connect() as conn:
        assert api.describe(conn, made).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
        reply = find(conn, 6, key_type, "a")
        if differs(broker, "auto-create"):
            address = broker.advertised(broker.node_id, conn.tls)
            expect_coordinator(reply, "a", Error.NONE, broker.node_id, *address)
        else:
            expect_coordinator(reply, "a", Error.COORDINATOR_NOT_AVAILABLE)
        wait_for(lambda: len(api.describe(conn, made).partitions) == 50, made.name)


@versions("FindCoordinator", first=1)
@pytest.mark.parametrize("key_type", [SHARE, 3, -1])
def test_unknown_key_type_or_malformed_share_key_is_refused(conn, version, key_type):
    expect_coordinator(find(conn, version, key_type, "a", "b"), "ab", Error.INVALID_REQUEST)


@versions("FindCoordinator", first=4)
def test_no_keys_get_no_answers(conn, version):
    expect(conn.call("FindCoordinator", version), throttle_time_ms=0, coordinators=[])


@versions("InitProducerId")
def test_producer_gets_a_new_id(conn, version):
    earlier = api.new_producer_id(conn)
    expect(
        conn.call("InitProducerId", version, transactional_id=None, transaction_timeout_ms=-1),
        throttle_time_ms=0,
        error_code=Error.NONE,
        producer_id=Where("a new id", lambda value: value >= 0 and value != earlier),
        producer_epoch=0,
    )


@versions("InitProducerId", first=3)
def test_idempotent_producer_gets_a_new_id_in_place_of_a_higher_epoch(conn, version):
    old = api.new_producer_id(conn)
    fields = {"transactional_id": None, "producer_id": old, "producer_epoch": 4}
    reply = conn.call("InitProducerId", version, **fields)
    assert (reply.error_code, reply.producer_epoch) == (Error.NONE, 0)
    assert reply.producer_id not in (old, -1)


@versions("InitProducerId", first=3)
@pytest.mark.parametrize("half", ["producer_id", "producer_epoch"])
def test_id_and_epoch_come_together_or_not_at_all(conn, version, half):
    reply = conn.call("InitProducerId", version, transactional_id=None, **{half: 1})
    expect_no_producer_id(reply, Error.INVALID_REQUEST)


@versions("InitProducerId")
def test_empty_transactional_id_is_refused(conn, version):
    reply = conn.call("InitProducerId", version, transactional_id="", transaction_timeout_ms=1000)
    expect_no_producer_id(reply, Error.INVALID_REQUEST)


def test_producer_ids_are_unique_across_connections_and_blocks(broker):
    """Ids are reserved a thousand at a time."""
    conns = [broker.connect() for _ in range(6)]
    ids = [api.new_producer_id(each) for _ in range(400) for each in conns]
    assert len(set(ids)) == len(ids)
    for each in conns:
        each.close()
