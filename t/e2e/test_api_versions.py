"""ApiVersions, and the order of replies on a connection."""

import re

import pytest

from rig import api, schema
from rig.cases import COMPATIBILITY, differs, versions
from rig.errors import Error
from rig.expect import ANY, expect
from rig.proxied import Proxied
from rig.wire import decode_response, frame, request_header

SOFTWARE = {"client_software_name": "rig", "client_software_version": "1.0-b"}
NO_FEATURES = {
    "supported_features": [],
    "finalized_features_epoch": -1,
    "finalized_features": [],
    "zk_migration_ready": False,
}
FEATURES = NO_FEATURES | {
    "supported_features": [{"name": "transaction.version", "min_version": 2, "max_version": 2}],
    "finalized_features_epoch": 0,
    "finalized_features": [
        {"name": "transaction.version", "min_version_level": 2, "max_version_level": 2}
    ],
}


def advertised(conn, version=3):
    reply = conn.call("ApiVersions", version, **SOFTWARE)
    return {each.api_key: range(each.min_version, each.max_version + 1) for each in reply.api_keys}


def documented_apis():
    """The rows of the API table: name, key, our versions and Kafka's."""
    pattern = r"^\| (\w+) \| (\d+) \| ([\d-]+) \| ([\d-]+) \|$"
    rows = re.findall(pattern, COMPATIBILITY.read_text(), flags=re.MULTILINE)
    return [(name, int(key), *map(schema.version_range, spans)) for name, key, *spans in rows]


def expect_refusal(reply, error):
    expect(reply, error_code=error, api_keys=[], throttle_time_ms=0, **NO_FEATURES)


@versions("ApiVersions")
def test_every_version_lists_the_same_apis(broker, conn, version):
    reply = conn.call("ApiVersions", version, **SOFTWARE)

    features = FEATURES if differs(broker, "few-features") else dict.fromkeys(NO_FEATURES, ANY)
    expect(reply, error_code=Error.NONE, api_keys=ANY, throttle_time_ms=0, **features)
    keys = [each.api_key for each in reply.api_keys]
    assert keys == sorted(set(keys))
    assert advertised(conn, version) == advertised(conn)


def test_advertised_versions_are_the_documented_ones(broker, conn):
    rows = documented_apis()
    for name, key, ours, kafkas in rows:
        assert (key, kafkas) == (schema.api_key(name), schema.stable_versions(name))
        short = name == "AddPartitionsToTxn"  # Its later versions are for Kafka's brokers.
        assert ours == range(4 if short else kafkas.stop), (
            f"{name} must be served from 0 to Kafka's newest"
        )

    if isinstance(broker, Proxied):
        # The proxy withholds what is for brokers.
        assert schema.api_key("WriteTxnMarkers") not in advertised(conn)
        rows = [
            (name, key, ours, range(4) if name == "AddPartitionsToTxn" else kafkas)
            for name, key, ours, kafkas in rows
            if name != "WriteTxnMarkers"
        ]

    if differs(broker, "old-versions"):
        assert advertised(conn) == {key: ours for _, key, ours, _ in rows}
    else:
        # For the sake of old librdkafka, Kafka 4 advertises Produce versions that it refuses.
        kafkas = {key: ours if name == "Produce" else span for name, key, ours, span in rows}
        assert kafkas.items() <= advertised(conn).items()


def test_version_that_kafka_4_dropped(broker, conn):
    """V3"""
    conn.send("CreateTopics", 0)
    if differs(broker, "old-versions"):
        expect(conn.receive(), topics=[])
    else:
        assert conn.is_closed()


def test_unstable_version_is_not_served(conn):
    conn.send("InitProducerId", 6, transactional_id=None)
    assert conn.is_closed()


@pytest.mark.parametrize("version", [6, 99, 32767])
def test_newer_version_is_refused_in_the_oldest_layout(conn, version):
    """V1: the body is not parsed, and the client may try again on the same connection."""
    conn.send_raw(frame(request_header("ApiVersions", version, 77) + b"\xff any body"))

    correlation_id, reply = decode_response("ApiVersions", 0, conn.receive_frame())
    assert correlation_id == 77
    only = {"api_key": 18, "min_version": 0, "max_version": 5}
    expect(reply, error_code=Error.UNSUPPORTED_VERSION, api_keys=[only])
    assert conn.call("ApiVersions", 5, **SOFTWARE).error_code == Error.NONE


@pytest.mark.dropped
@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("Produce", {0, 2, 3, 7}),
        ("Fetch", {2, 4, 10}),
        ("FindCoordinator", {0}),
        ("InitProducerId", {0}),
        ("ListOffsets", {1}),
    ],
)
def test_versions_that_librdkafka_takes_for_features_are_advertised(conn, name, wanted):
    """V2"""
    assert wanted <= set(advertised(conn)[schema.api_key(name)])


@pytest.mark.parametrize("field", list(SOFTWARE))
@pytest.mark.parametrize("text", ["", "-a", "a.", "a b", "a_b", "é", "a\n"])
def test_bad_software_name_is_refused_and_the_connection_kept(conn, field, text):
    expect_refusal(conn.call("ApiVersions", 3, **SOFTWARE | {field: text}), Error.INVALID_REQUEST)
    assert conn.call("ApiVersions", 3, **SOFTWARE | {field: "a"}).error_code == Error.NONE


def test_client_may_check_which_cluster_and_node_it_reached(broker, conn):
    cluster, node = conn.call("Metadata", 12, topics=[]).cluster_id, broker.node_id

    def ask(**fields):
        return conn.call("ApiVersions", 5, **SOFTWARE | fields)

    expect_refusal(ask(cluster_id="other", node_id=node), Error.REBOOTSTRAP_REQUIRED)
    expect_refusal(ask(cluster_id=cluster, node_id=node + 1), Error.REBOOTSTRAP_REQUIRED)
    expect_refusal(ask(cluster_id=cluster), Error.INVALID_REQUEST)
    expect_refusal(ask(node_id=node), Error.INVALID_REQUEST)
    expect_refusal(ask(cluster_id="x", node_id=9, client_software_name=""), Error.INVALID_REQUEST)
    assert ask(cluster_id=cluster, node_id=node).error_code == Error.NONE


def test_unknown_tagged_fields_are_skipped(conn, topic):
    tags = {"unknown_tags": {7: b"", 300: b"from a later client"}}
    reply = conn.call("Metadata", 12, topics=[{"name": topic.name} | tags], **tags)
    assert reply.topics == [api.describe(conn, topic)]


@pytest.mark.parametrize("client_id", [None, "", "any thing/é", "x" * 30000], ids=range(4))
def test_any_client_id_is_served(conn, client_id):
    conn.client_id = client_id
    assert conn.call("ApiVersions", 3, **SOFTWARE).error_code == Error.NONE


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_request_may_arrive_one_byte_at_a_time(broker, tls):
    with broker.connect(tls) as conn:
        for byte in conn.request("ApiVersions", 3, **SOFTWARE):
            assert conn.is_silent_for(0.002)
            conn.send_raw(bytes([byte]))
        assert conn.receive().error_code == Error.NONE


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_many_requests_in_one_write_are_answered_in_order(broker, tls):
    with broker.connect(tls) as conn:
        pairs = (
            conn.request("ApiVersions", 0) + conn.request("Metadata", 1, topics=[])
            for _ in range(250)
        )
        conn.send_raw(b"".join(pairs))
        for _ in range(250):
            assert conn.receive().error_code == Error.NONE
            assert conn.receive().controller_id in broker.nodes
