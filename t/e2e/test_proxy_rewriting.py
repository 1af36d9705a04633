"""No reply shows an address of the cluster, and all else passes as it came."""

import random
import re
import time
import uuid

import pytest

from rig import schema
from rig.binary import Reader
from rig.gateway import Gateway
from rig.upstream import INTERNAL, Upstream, client_apis
from rig.wire import decode_response
from scripted import send_unheeded

pytest_plugins = ["scripted"]

NODE = 2
REWRITTEN, MASKED, THE_CLIENTS_OWN, NO_ADDRESS = "rewritten", "masked", "untouched", "no address"

# Each text field of a reply whose name or description in Kafka's schemas suggests an address.
FIELDS = {
    "Produce.node_endpoints.host": REWRITTEN,
    "Fetch.node_endpoints.host": REWRITTEN,
    "Metadata.brokers.host": REWRITTEN,
    "FindCoordinator.host": REWRITTEN,
    "FindCoordinator.coordinators.host": REWRITTEN,
    "DescribeQuorum.nodes.listeners.host": REWRITTEN,
    "DescribeCluster.brokers.host": REWRITTEN,
    "ShareFetch.node_endpoints.host": REWRITTEN,
    "ShareAcknowledge.node_endpoints.host": REWRITTEN,
    "DescribeGroups.groups.members.client_host": MASKED,
    "ConsumerGroupDescribe.groups.members.client_host": MASKED,
    "ShareGroupDescribe.groups.members.client_host": MASKED,
    "StreamsGroupDescribe.groups.members.client_host": MASKED,
    "DescribeAcls.resources.acls.host": THE_CLIENTS_OWN,
    "DeleteAcls.filter_results.matching_acls.host": THE_CLIENTS_OWN,
    "StreamsGroupHeartbeat.partitions_by_user_endpoint.user_endpoint.host": THE_CLIENTS_OWN,
    "StreamsGroupDescribe.groups.members.user_endpoint.host": THE_CLIENTS_OWN,
    "DescribeQuorum.nodes.listeners.name": NO_ADDRESS,
}

NOT_RELAYED = re.compile(r"ApiVersions|Sasl.*|WriteTxnMarkers|.*ShareGroupState.*")
RELAYED = [api for api in client_apis() if not NOT_RELAYED.fullmatch(api)]

SAMPLES = {"bool": True, "float64": 1.5, "string": "text", "bytes": b"\0bytes"}
SAMPLES |= {"uuid": uuid.UUID(int=7), "records": b"not even a batch"}
FIXED = {"replica_id": -1, "endpoint_type": 1, "error_code": 0}


@pytest.fixture(scope="module")
def pair():
    with Upstream((1, NODE)) as cluster:
        cluster.versions = {api: range(each.stop) for api, each in cluster.versions.items()}
        with Gateway(cluster.nodes[1].address, nodes=(1, NODE)) as gateway:
            yield cluster, gateway


@pytest.fixture
def cluster(pair, make_nginx):
    yield pair[0]
    pair[0].on.clear()
    pair[1].check_log()


@pytest.fixture
def gateway(pair):
    return pair[1]


@pytest.fixture
def conn(gateway):
    with gateway.dial(tls=True, timeout=10) as connection:
        yield connection


def versions_of(api):
    served = schema.stable_versions(api)
    first = served.start if api.startswith("Share") else 0
    return range(first, 4 if api == "AddPartitionsToTxn" else served.stop)


def sample(field, path, address, member_host):
    """A value in which every field is set, and every array has two items."""
    if field.type == "struct":
        members = {each.name: f"{path}.{each.name}" for each in field.fields if each.present}
        value = {
            each.name: sample(each, members[each.name], address, member_host)
            for each in field.fields
            if each.present
        }
        if FIELDS.get(members.get("host")) == REWRITTEN:
            value["host"], value["port"] = address
    else:
        by_kind = {MASKED: member_host, THE_CLIENTS_OWN: "10.1.2.3"}
        usual = FIXED.get(field.name, SAMPLES.get(field.type, NODE))
        value = by_kind.get(FIELDS.get(path), usual)
    return [value, value] if field.array else value


def test_every_field_of_kafkas_schemas_that_may_hold_an_address_is_accounted_for():
    """R1"""
    suspect = re.compile(r"(?i)host|address|endpoint|listener|\bur[il]\b|\bip\b|server")

    def walk(fields, path, common):
        for each in fields:
            name = f"{path}.{schema.snake_case(each['name'])}"
            kind = each["type"].removeprefix("[]")
            yield from walk(each.get("fields", common.get(kind, [])), name, common)
            if kind == "string" and suspect.search(f"{each['name']} {each.get('about')}"):
                yield name

    found = set()
    for api in RELAYED:
        loaded = schema.load(f"{api}Response")
        common = {each["name"]: each["fields"] for each in loaded.get("commonStructs", [])}
        found.update(walk(loaded["fields"], api, common))

    assert found == set(FIELDS)


@pytest.mark.parametrize("api", RELAYED)
def test_every_version_passes_with_only_its_addresses_changed(cluster, gateway, conn, api):
    """R1"""
    real = cluster.nodes[NODE].host, cluster.nodes[NODE].port

    for version in versions_of(api):
        asked = sample(schema.message(f"{api}Request", version), "", None, None)
        layout = schema.message(f"{api}Response", version)
        cluster.on[api] = sample(layout, api, real, "/10.1.2.3")

        reply = conn.call(api, version, **asked)

        seen = cluster.requests(api, "rig")[-1]
        assert (seen.version, seen.body) == (version, asked)
        assert reply == sample(layout, api, gateway.advertised(NODE, tls=True), "/0.0.0.0"), version


def test_each_listener_shows_its_own_pattern(cluster, gateway):
    for tls in True, False, True:
        with gateway.dial(tls) as conn:
            shown = conn.call("Metadata", 12, topics=[]).brokers[1]
        assert (shown.host, shown.port) == gateway.advertised(NODE, tls)


@pytest.mark.parametrize("version", [0, 3, 4, 6])
def test_a_failed_coordinator_entry_is_left_alone(cluster, conn, version):
    """R1"""
    failed = {"error_code": 30, "node_id": -1, "host": "", "port": -1}
    cluster.on["FindCoordinator"] = failed | {"coordinators": [failed]}

    reply = conn.call("FindCoordinator", version)

    entry = reply.coordinators[0] if version >= 4 else reply
    assert {name: entry[name] for name in failed} == failed


def raw_reply(conn, api, version, **fields):
    send_unheeded(conn, api, version, schema.encode(f"{api}Request", version, fields))
    return conn.receive_frame()


def test_controllers_addresses_are_not_shown(cluster, gateway):
    address = {"host": f"{INTERNAL}9.9", "port": 9999}
    listeners = [address | {"name": "CONTROLLER"}]
    cluster.on["DescribeQuorum"] = {"nodes": [{"node_id": 70000, "listeners": listeners}]}
    cluster.on["DescribeCluster"] = {"endpoint_type": 2, "brokers": [address | {"broker_id": 3000}]}

    for tls in False, True:
        with gateway.dial(tls) as conn:
            assert INTERNAL.encode() not in raw_reply(conn, "DescribeQuorum", 2)
            assert INTERNAL.encode() not in raw_reply(conn, "DescribeCluster", 1, endpoint_type=2)


def test_a_tag_that_the_proxy_does_not_know_is_dropped_from_a_reply(cluster, conn):
    """R2: Kafka may add a tagged field without a new version, and it may hold an address."""
    tags = {"unknown_tags": {9: f"{INTERNAL}9.9".encode()}}
    broker = cluster.nodes[NODE].endpoint | tags
    cluster.on["Metadata"] = {"brokers": [broker]} | tags
    cluster.on["Fetch"] = cluster.on["ListGroups"] = tags

    for api, version in ("Metadata", 12), ("Fetch", 16), ("ListGroups", 4):
        assert INTERNAL.encode() not in raw_reply(conn, api, version), api


def test_a_metadata_reply_of_megabytes_is_rewritten(cluster, gateway, conn):
    partitions = [{"partition_index": n, "leader_id": 1, "isr_nodes": [1, 2]} for n in range(50)]
    topics = [{"name": f"{n:0200}", "partitions": partitions} for n in range(1000)]
    cluster.on["Metadata"] = cluster.metadata() | {"topics": topics}

    reply = conn.call("Metadata", 12, topics=None)

    assert [(each.host, each.port) for each in reply.brokers] == [
        gateway.advertised(each, tls=True) for each in (1, NODE)
    ]
    assert [each.name for each in reply.topics] == [each["name"] for each in topics]
    assert {len(each.partitions) for each in reply.topics} == {50}


def test_a_loopback_member_is_shown_and_any_other_masked(cluster, conn):
    hosts = ["/127.0.0.1", "/10.1.2.3", "gw.corp.test/10.1.2.3", "/fd00:0:0:0:0:0:0:1"]
    cluster.on["DescribeGroups"] = {"groups": [{"members": [{"client_host": h} for h in hosts]}]}

    members = conn.call("DescribeGroups", 5, groups=["g"]).groups[0].members

    assert [each.client_host for each in members] == ["/127.0.0.1", *["/0.0.0.0"] * 3]


def test_broker_settings_that_hold_addresses_are_hidden(cluster, conn):
    hidden = {
        "listeners": "INTERNAL://k1.corp.test:9092",
        "advertised.listeners": "INTERNAL://k1.corp.test:9092",
        "controller.quorum.voters": "1@k1.corp.test:9093",
        "controller.quorum.bootstrap.servers": "k1.corp.test:9093",
        "zookeeper.connect": "zk.corp.test/kafka",
        "sasl.oauthbearer.jwks.endpoint.url": "https://id.corp.test/keys",
        "listener.name.sso.sasl.oauthbearer.token.endpoint.url": "https://id.corp.test/token",
        "max.connections.per.ip.overrides": "10.1.2.3:100",
    }
    shown = {"log.retention.ms": "1000", "inter.broker.protocol.version": "3.9-IV0"}
    configs = [
        {"name": name, "value": value, "synonyms": [{"name": name, "value": value}]}
        for name, value in (hidden | shown).items()
    ]
    throttled = [{"name": "leader.replication.throttled.replicas", "value": "0:1001,1:1002"}]
    cluster.on["DescribeConfigs"] = {
        "results": [
            {"resource_type": 4, "resource_name": "1", "configs": configs},
            {"resource_type": 2, "resource_name": "t", "configs": throttled},
        ]
    }

    of_broker, of_topic = conn.call("DescribeConfigs", 4).results

    assert {each.name: (each.value, each.is_sensitive) for each in of_broker.configs} == {
        **dict.fromkeys(hidden, (None, True)),
        **{name: (value, False) for name, value in shown.items()},
    }
    assert not re.search(r"corp|10\.1\.2", repr(of_broker))
    assert of_topic.configs[0].value == throttled[0]["value"]


def test_addresses_in_error_messages_are_starred(cluster, conn):
    def shown(message):
        cluster.on["CreateTopics"] = {"topics": [{"error_code": 7, "error_message": message}]}
        return conn.call("CreateTopics", 7).topics[0].error_message

    for address in "k1.corp.test:9092", "kafka-0:9092", "10.1.2.3", "[fd00::1]:9092":
        for form in "Lost {} (id: 1).", "Lost {}.", "Lost (/{}), sorry", "{}":
            before, after = form.split("{}")
            text = shown(form.format(address))
            assert not re.search(r"corp|kafka-0|10\.1|fd00", text), text
            assert text.startswith(before[:4]) and text.endswith(after[2:]) and "*" in text

    for harmless in "Topic 'orders.eu.v2' already exists.", "Factor: 3 is over 1.", "Needs 3.9.1":
        assert shown(harmless) == harmless


def fetched(sizes, seed=0):
    """The topics of a Fetch or ShareFetch reply, with records of those sizes."""
    source = random.Random(seed)
    leader = {"leader_id": NODE, "leader_epoch": 5}
    partitions = [
        {"partition_index": n, "records": source.randbytes(size), "current_leader": leader}
        for n, size in enumerate(sizes)
    ]
    half = len(partitions) // 2
    return [
        {"topic_id": uuid.UUID(int=1), "partitions": partitions[:half]},
        {"topic_id": uuid.UUID(int=2), "partitions": partitions[half:]},
    ]


def check_fetched(gateway, api, version, payload, topics):
    """A client skips unknown tags, which the rig's decoder refuses, so they are taken off first."""
    assert INTERNAL.encode() not in payload
    bare = schema.encode(f"{api}Response", version, {"responses": topics})
    reader = Reader(payload)
    reader.take(5)
    ending = 2 if api == "ShareFetch" else 1
    assert reader.take(len(bare) - ending) == bare[:-ending]

    if payload[reader.position] > ending - 1 and (
        api == "ShareFetch" or payload[reader.position + 1] == 0
    ):
        hints = decode_response(api, version, payload)[1].node_endpoints
        assert {(each.host, each.port) for each in hints} == {gateway.advertised(NODE, tls=True)}
        return

    reader.take(ending - 1)
    tags = []
    for _ in range(reader.uvarint()):
        tags.append(reader.uvarint())
        reader.take(reader.uvarint())
    reader.finish("the tags")
    assert tags == sorted(set(tags)) and 0 not in tags


HINTED = [("Fetch", 16), ("Fetch", 18), ("ShareFetch", 1), ("ShareFetch", 2)]


@pytest.mark.parametrize(("api", "version"), HINTED)
def test_a_fetch_of_any_size_keeps_its_records_and_shows_no_hint(
    cluster, gateway, conn, api, version
):
    """R1: the sizes are around those at which a reply is streamed, and fills the buffer."""
    hints = [cluster.nodes[NODE].endpoint]
    edges = [*range(65380, 65540, 13), *range(261980, 262150, 13)]

    for sizes in [[0], [100], *([each] for each in edges), [3 << 20, 0, 1, 70000], [90] * 3000]:
        topics = fetched(sizes)
        cluster.on[api] = {"responses": topics, "node_endpoints": hints}
        check_fetched(gateway, api, version, raw_reply(conn, api, version), topics)


@pytest.mark.parametrize(("api", "version"), HINTED[1:3])
def test_hints_of_any_length_are_overwritten(cluster, gateway, conn, api, version):
    """A tag's length takes a second byte at 128, and a third at 16384."""
    topics = fetched([70000])

    for length in [*range(95, 115), *range(16350, 16372)]:
        hint = cluster.nodes[NODE].endpoint | {"rack": "r" * length}
        cluster.on[api] = {"responses": topics, "node_endpoints": [hint]}
        check_fetched(gateway, api, version, raw_reply(conn, api, version), topics)


@pytest.mark.parametrize(("api", "version"), HINTED[1:3])
def test_a_streamed_fetch_may_arrive_in_any_pieces(cluster, gateway, conn, api, version):
    topics = fetched([70000, 5, 0])
    fields = {"responses": topics, "node_endpoints": [cluster.nodes[NODE].endpoint]}

    def dribble(request):
        data = request.frame(fields)
        head, tail = data[:80], data[-220:]
        for piece in *map(bytes, zip(head)), data[80:-220], *map(bytes, zip(tail)):
            request.link.send(piece)
            time.sleep(0.001)
        request.answer_raw(b"")

    cluster.on[api] = dribble

    check_fetched(gateway, api, version, raw_reply(conn, api, version), topics)
    assert conn.call("Metadata", 12, topics=[]).brokers


def test_a_large_fetch_without_hints_passes_byte_for_byte(cluster, conn):
    """Records are never parsed, so one that looks like an address is kept."""
    partition = {"records": cluster.nodes[NODE].address.encode() * 30000}
    partition["aborted_transactions"] = [{"producer_id": 1, "first_offset": 2}]
    partition["diverging_epoch"] = {"epoch": 1, "end_offset": 2}
    cluster.on["Fetch"] = fields = {"session_id": 5, "responses": [{"partitions": [partition] * 2}]}

    for version in versions_of("Fetch"):
        sent = schema.encode("FetchResponse", version, fields)
        assert raw_reply(conn, "Fetch", version)[5 if version >= 12 else 4 :] == sent
