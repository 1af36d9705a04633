"""The proxy offers the versions that both it and the cluster know, and only clients' APIs."""

import re
import struct

import pytest

from rig import api, schema
from rig.api import SOFTWARE
from rig.errors import Error
from rig.host import wait_for
from rig.upstream import client_apis
from rig.wire import decode_response
from scripted import complaints, endings, send_unheeded

pytest_plugins = ["scripted"]

BETWEEN_BROKERS = [
    name
    for name in schema.api_names().values()
    if name not in client_apis() or re.fullmatch(r"WriteTxnMarkers|.*ShareGroupState.*", name)
]


def offered(conn, version=3):
    reply = conn.call("ApiVersions", version, **SOFTWARE)
    assert reply.error_code == Error.NONE
    names = schema.api_names()
    return {
        names.get(each.api_key, each.api_key): range(each.min_version, each.max_version + 1)
        for each in reply.api_keys
    }


def kafka_4(upstream):
    """What the proxy offers for Kafka 4.4."""
    ours = {name: each for name, each in upstream.versions.items() if name not in BETWEEN_BROKERS}
    return ours | {"AddPartitionsToTxn": range(4)}


def test_every_client_api_of_kafka_is_offered_in_every_layout(upstream, front):
    """V2: Produce begins at 0."""
    with front(upstream).dial() as conn:
        for version in schema.stable_versions("ApiVersions"):
            assert offered(conn, version) == kafka_4(upstream)
    assert kafka_4(upstream)["Produce"].start == 0


def test_a_newer_broker_is_cut_down_to_what_the_proxy_knows(upstream, front):
    """R2"""
    expected = kafka_4(upstream)
    upstream.versions = {name: range(v.start, 99) for name, v in upstream.versions.items()}
    upstream.versions |= {500: range(3), 32767: range(1), "ListGroups": range(50, 60)}
    upstream.versions["Metadata"] = expected["Metadata"] = range(10, expected["Metadata"].stop)
    del expected["ListGroups"]

    with front(upstream).dial_node(1) as conn:
        assert offered(conn) == expected


def test_an_older_broker_is_offered_as_it_is_and_asked_only_what_it_knows(upstream, front):
    old = {"Produce": range(6), "Fetch": range(7), "Metadata": range(6), "ApiVersions": range(2)}
    upstream.versions = dict(old)

    with front(upstream).dial_node(1) as conn:
        reply = conn.call("ApiVersions", 1)
        assert conn.call("Metadata", 5, topics=[]).brokers

    found = {each.api_key: range(each.min_version, each.max_version + 1) for each in reply.api_keys}
    for name in "Produce", "Fetch", "Metadata":
        assert found.pop(schema.api_key(name)) == old[name]
    assert list(found) == [schema.api_key("ApiVersions")]
    assert all(each.version in old["Metadata"] for each in upstream.requests("Metadata"))


def test_a_client_newer_than_the_broker_finds_a_version(upstream, front):
    """V1"""
    upstream.versions["ApiVersions"] = range(3)

    with front(upstream).dial() as conn:
        send_unheeded(conn, "ApiVersions", 4, schema.encode("ApiVersionsRequest", 4, SOFTWARE))
        payload = conn.receive_frame()
        refused = int.from_bytes(payload[4:6]) == Error.UNSUPPORTED_VERSION
        keys = decode_response("ApiVersions", 0 if refused else 4, payload)[1].api_keys
        (own,) = (each for each in keys if each.api_key == schema.api_key("ApiVersions"))

        assert offered(conn, own.max_version)["Fetch"] == upstream.versions["Fetch"]


def test_a_client_newer_than_the_proxy_is_told_the_range_and_goes_on(upstream, front):
    """V1"""
    upstream.versions["ApiVersions"] = range(100)

    with front(upstream).dial() as conn:
        conn.send_frame(struct.pack(">hhih", 18, 99, 7, -1) + b"\xff any body at all")
        correlation_id, reply = decode_response("ApiVersions", 0, conn.receive_frame())

        assert (correlation_id, reply.error_code) == (7, Error.UNSUPPORTED_VERSION)
        highest = schema.stable_versions("ApiVersions")[-1]
        assert reply.api_keys == [{"api_key": 18, "min_version": 0, "max_version": highest}]
        assert "Metadata" in offered(conn, highest)


def test_the_clusters_features_pass(upstream, front):
    """A Java producer chooses its transaction protocol by them."""
    name = {"name": "transaction.version"}
    features = {
        "supported_features": [name | {"min_version": 0, "max_version": 2}],
        "finalized_features_epoch": 41,
        "finalized_features": [name | {"min_version_level": 2, "max_version_level": 2}],
    }
    upstream.on["ApiVersions"] = lambda request: upstream.api_versions(request) | features

    with front(upstream).dial() as conn:
        reply = conn.call("ApiVersions", 4, **SOFTWARE)

    assert {key: reply[key] for key in features} == features


def test_each_node_is_offered_with_its_own_versions(upstream, front):
    """As in the middle of a rolling upgrade."""
    upstream.add(2)

    def by_node(request):
        upstream.versions["Fetch"] = range(4, 12 + request.link.node.id)
        return upstream.api_versions(request)

    upstream.on["ApiVersions"] = by_node
    gateway = front(upstream, workers=1)

    for node in 1, 2, 1:
        with gateway.dial_node(node) as conn:
            assert offered(conn)["Fetch"] == range(4, 12 + node)


def test_strangers_share_one_question_to_the_cluster(upstream, front):
    gateway = front(upstream, secured=True, workers=1)

    for _ in range(10):
        with gateway.dial() as conn:
            assert offered(conn)["Fetch"] == upstream.versions["Fetch"]

    assert len(upstream.links) == 1


@pytest.mark.slow
def test_strangers_see_an_upgrade_of_the_cluster_within_seconds(upstream, front):
    gateway = front(upstream, secured=True, workers=1)

    def fetch_versions():
        with gateway.dial() as conn:
            return offered(conn)["Fetch"]

    fetch_versions()
    upstream.versions["Fetch"] = range(4, 9)

    wait_for(lambda: fetch_versions() == range(4, 9), "the new versions", 8)


def test_what_is_not_offered_closes_the_connection_and_is_not_forwarded(upstream, front):
    """R2"""
    unknown = [(500, 0), (-1, 0), (schema.api_key("AddPartitionsToTxn"), 4)]
    unknown += [(schema.api_key(name), 99) for name in ("Metadata", "Fetch", "Produce")]
    refused = [(schema.api_key(name), 0) for name in BETWEEN_BROKERS]
    assert {"Envelope", "WriteTxnMarkers", "AlterPartition"} < set(BETWEEN_BROKERS)
    gateway = front(upstream)

    for key, version in unknown + refused:
        with gateway.dial() as conn:
            conn.send_frame(struct.pack(">hhih", key, version, 1, -1) + bytes(64))
            assert conn.is_closed(), (key, version)

    assert {each.api for each in upstream.requests()} <= {"ApiVersions"}
    assert {each[:2] for each in endings(gateway, len(unknown + refused))} == {(400, "refused")}
    assert complaints(gateway, r"\b500\b")


def test_a_replicas_fetch_is_denied_and_not_forwarded(upstream, front):
    """A follower's fetch would move the high watermark."""
    topics = [api.fetch_topic(api.missing_topic(), {0: 0})]

    with front(upstream).dial_node(1) as conn:
        for version in schema.stable_versions("Fetch"):
            for replica in 0, 2:
                claim = {"replica_id": replica, "replica_state": {"replica_id": replica}}
                reply = conn.call("Fetch", version, topics=topics, **claim)
                code = reply.responses[0].partitions[0].error_code
                assert code == Error.TOPIC_AUTHORIZATION_FAILED, version
        assert not upstream.requests("Fetch")

        conn.call("Fetch", 12, topics=topics)
        assert len(upstream.requests("Fetch")) == 1
