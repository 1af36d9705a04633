"""Bad input gets an error or a close, and one log line; other connections never notice."""

import random
import re
import socket
import struct
import subprocess
from contextlib import suppress

import pytest

from rig import access, api, groups, records, schema, transactions
from rig.binary import uvarint
from rig.compression import CODECS, compress
from rig.errors import Error
from rig.host import wait_for
from rig.observe import answers, client_ports, errors, stop_and_verify, worker_of, write_topic
from rig.strangers import client_hello
from rig.wire import ClosedError, frame, request_header


@pytest.fixture
def nginx(make_nginx):
    """One worker, so that the bystander shares it. It must serve to the end of the test."""
    made = make_nginx(workers=1)
    made.start()
    workers = made.worker_pids()
    with made.connect() as bystander:
        topic = api.create_topic(bystander)
        yield made
        api.append(bystander, topic, records.batch([b"undisturbed"]))
        assert records.values_of(api.read_log(bystander, topic)) == [b"undisturbed"]
    assert made.worker_pids() == workers


def only_error(nginx):
    """The message of the one error logged, once the worker is past whatever caused it."""
    with nginx.connect() as conn:
        assert answers(conn)
    (line,) = errors(nginx)
    assert re.search(r"\[error\] \d+#\d+: (\*\d+ )?kafka: ", line)
    return line.partition("kafka: ")[2]


def header(key, version):
    return struct.pack(">hhih", key, version, 1, -1)


MALFORMED = "malformed request"
METADATA_1, METADATA_12 = header(3, 1), header(3, 12) + b"\0"
MILLIONS = 8_000_000

FRAMES = {
    "negative length": (struct.pack(">i", -2), "negative length -2"),
    "least length": (struct.pack(">i", -(1 << 31)), "negative length -2147483648"),
    "oversized": (struct.pack(">i", (100 << 20) + 1), "kafka_max_request_size"),
    "greatest length": (struct.pack(">i", (1 << 31) - 1), "kafka_max_request_size"),
    "empty": (frame(b""), "too short"),
    "half a header": (frame(b"\0\3\0"), "too short"),
    "client id past the end": (frame(struct.pack(">hhih", 3, 1, 1, 500)), "header"),
    "garbage": (frame(random.Random(1).randbytes(300)), "key|header"),
    "unknown key": (frame(header(9999, 0)), "9999"),
    "negative key": (frame(header(-5, 0)), "-5"),
    "unknown version": (frame(header(3, 99) + bytes(8)), "Metadata.*99|99.*Metadata"),
    "negative version": (frame(header(3, -7) + bytes(8)), "-7"),
    "no body": (frame(METADATA_1), MALFORMED),
    "string past the end": (frame(METADATA_1 + struct.pack(">ih", 1, 500) + b"t"), MALFORMED),
    "negative string": (frame(METADATA_1 + struct.pack(">ih", 1, -2)), MALFORMED),
    "huge array": (frame(METADATA_1 + struct.pack(">i", (1 << 31) - 1)), MALFORMED),
    "negative array": (frame(header(19, 0) + struct.pack(">ii", -2, 0)), MALFORMED),
    "huge compact array": (frame(METADATA_12 + uvarint((1 << 32) - 1)), MALFORMED),
    "endless varint": (frame(METADATA_12 + b"\xff" * 20), MALFORMED),
    "huge tag count": (frame(METADATA_12 + b"\1\0\0" + uvarint(1 << 30)), MALFORMED),
    "millions of real elements": (
        frame(METADATA_1 + struct.pack(">i", MILLIONS) + bytes(2 * MILLIONS)),
        "more items than",
    ),
    "HTTP GET": (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "HTTP"),
    "HTTP POST": (b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n", "HTTP"),
    "TLS": (client_hello(), "TLS"),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_bad_frame_is_closed_with_one_line_naming_the_cause(nginx, name):
    data, cause = FRAMES[name]

    with nginx.connect() as conn:
        conn.send_raw(data)
        assert conn.is_closed()

    assert re.search(cause, only_error(nginx))


@pytest.mark.parametrize("kept", [2, 4, 15])
def test_a_frame_cut_short_by_a_close_is_logged(nginx, kept):
    with nginx.connect() as conn:
        conn.send_raw(conn.request("Metadata", 4, topics=[])[:kept])
        assert conn.is_silent_for(0.05)
        conn.socket.shutdown(socket.SHUT_WR)
        assert conn.is_closed()

    assert f"{kept} bytes into a frame" in only_error(nginx)


def test_a_close_between_requests_is_no_error(nginx):
    for calls in range(2):
        with nginx.connect() as conn:
            assert all(answers(conn) for _ in range(calls))
            conn.socket.shutdown(socket.SHUT_WR)
            assert conn.is_closed()

    assert errors(nginx) == []


def test_garbage_inside_tls_is_treated_alike(nginx):
    with nginx.connect(tls=True) as conn:
        conn.send_raw(frame(header(9999, 0)))
        assert conn.is_closed()

    assert "9999" in only_error(nginx)


def test_a_request_that_arrives_byte_by_byte_is_served(nginx):
    with nginx.connect() as slow, nginx.connect() as other:
        for byte in slow.request("Metadata", 4, topics=[]):
            assert answers(other)
            slow.send_raw(bytes([byte]))

        assert slow.receive().brokers


@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_compression_bomb_is_refused(nginx, codec):
    bomb = records.batch([bytes(1 << 20)] * 80, codec)

    with nginx.connect() as conn:
        topic = api.create_topic(conn, configs={"max.message.bytes": len(bomb) + 1000})
        assert api.produce(conn, topic, bomb).error_code == Error.MESSAGE_TOO_LARGE
        assert api.append(conn, topic, records.batch([b"small"], codec)) == 0

    assert "inflates beyond the limit" in only_error(nginx)


def test_a_client_id_cannot_forge_log_lines(nginx):
    client_id = "begin\nforged\r\x1b[2J\x7f%s%n\u00e9end\0"

    with nginx.connect() as conn:
        conn.send_raw(frame(request_header("Metadata", 1, client_id=client_id)))
        assert conn.is_closed()

    assert re.search(r"begin\S+forged.*%s%n.*end", only_error(nginx))
    assert re.fullmatch(rb"[\n -~]*", nginx.error_log.read_bytes())
    assert len(nginx.log_lines("forged")) == 1


def valid_requests(topic, version=0, producer_id=0, epoch=0):
    """Fields that suit that version of each API. The producer is that of the id "open"."""
    producer = {"transactional_id": "open", "producer_id": producer_id, "producer_epoch": epoch}
    added = producer | {"topics": [{"name": topic.name, "partitions": [0]}]}
    pending = [groups.commit_topic(topic, {0: 1}, committed_metadata="m")]
    marker = {"producer_id": 77, "topics": [{"name": topic.name, "partition_indexes": [0]}]}
    listed = [{"partition_index": 0, "timestamp": 1}]
    named = {"topic_id": topic.id} if version >= 10 else {"name": topic.name}
    indexed = [named | {"partition_indexes": [0]}]
    offsets = [named | {"partitions": [{"committed_offset": 1, "committed_metadata": "m"}]}]
    resource = {"resource_type": 2, "resource_name": topic.name}
    altered = {"resources": [resource | {"configs": [{"name": "flush.ms", "value": "900"}]}]}
    member = {"group_id": "classic", "member_id": "", "protocol_type": "consumer"}
    acl = access.allow("User:a", "read", "topic", topic.name, host="10.0.0.0/8")
    entity = access.quota_entity({"user": "nobody", "client-id": "none"})
    credential = {"mechanism": 1, "iterations": 4096, "salt": b"s", "salted_password": b"p"}
    return {
        "Produce": api.produce_request(topic, records.batch([b"one", b"two"])),
        "Fetch": {"topics": [api.fetch_topic(topic, {0: 0, 1: 0})], "session_epoch": 0},
        "ListOffsets": {"replica_id": -1, "topics": [{"name": topic.name, "partitions": listed}]},
        "Metadata": {"topics": [{"name": topic.name}]},
        "FindCoordinator": {"key": "group", "coordinator_keys": ["group"]},
        "ApiVersions": {"client_software_name": "rig", "client_software_version": "1"},
        "CreateTopics": {"topics": [api.creatable("made", 2, {"segment.ms": 9})], "timeout_ms": 99},
        "DeleteTopics": {"topic_names": ["made"], "topics": [{"name": "made"}], "timeout_ms": 99},
        "InitProducerId": {
            "transactional_id": "renewed" if version % 2 else None,
            "transaction_timeout_ms": 60000,
        },
        "AddPartitionsToTxn": {f"v3_and_below_{key}": value for key, value in added.items()},
        "AddOffsetsToTxn": producer | {"group_id": "plain"},
        "TxnOffsetCommit": producer | {"group_id": "plain", "topics": pending},
        "EndTxn": producer | {"committed": True},
        "WriteTxnMarkers": {"markers": [marker]},
        "DescribeTransactions": {"transactional_ids": ["open", "renewed"]},
        "ListTransactions": {
            "state_filters": ["Ongoing"],
            "producer_id_filters": [producer_id],
            "transactional_id_pattern": "(o|r)[a-z]*.+",
        },
        "OffsetForLeaderEpoch": {"topics": [{"topic": topic.name, "partitions": [{}]}]},
        "DescribeCluster": {},
        "JoinGroup": member
        | {
            "session_timeout_ms": 6000,
            "rebalance_timeout_ms": 0,
            "protocols": [{"name": "range", "metadata": groups.subscription(topic)}],
        },
        "SyncGroup": member | {"protocol_name": "range", "assignments": [{"member_id": "m"}]},
        "Heartbeat": {"group_id": "classic", "member_id": "m"},
        "LeaveGroup": {"group_id": "classic", "member_id": "m", "members": [{"member_id": "m"}]},
        "OffsetCommit": {"group_id": "plain", "topics": offsets},
        "OffsetFetch": {
            "group_id": "plain",
            "topics": indexed,
            "groups": [{"group_id": "plain", "topics": indexed}],
        },
        "OffsetDelete": {"group_id": "plain", "topics": [{"name": topic.name, "partitions": [{}]}]},
        "ListGroups": {"states_filter": ["Empty"], "types_filter": ["classic"]},
        "DescribeGroups": {"groups": ["classic", "plain"]},
        "DeleteGroups": {"groups_names": ["classic", "other"]},
        "ConsumerGroupHeartbeat": {
            "group_id": "new",
            "member_id": "m",
            "rebalance_timeout_ms": 1000,
            "subscribed_topic_names": [topic.name],
            "subscribed_topic_regex": "(t|m)[a-z]*.+",
            "topic_partitions": [],
        },
        "ConsumerGroupDescribe": {"group_ids": ["new", "classic"]},
        "DeleteRecords": {"topics": [{"name": topic.name, "partitions": [{}]}], "timeout_ms": 99},
        "CreatePartitions": {"topics": [{"name": topic.name, "count": 2}], "timeout_ms": 99},
        "DescribeTopicPartitions": {"topics": [{"name": topic.name}]},
        "DescribeConfigs": {"resources": [resource | {"configuration_keys": ["flush.ms"]}]},
        "AlterConfigs": altered,
        "IncrementalAlterConfigs": altered,
        "ListConfigResources": {"resource_types": [2, 4]},
        "DescribeLogDirs": {"topics": [{"topic": topic.name, "partitions": [0]}]},
        "DescribeProducers": {"topics": indexed},
        "DescribeQuorum": {"topics": [{"topic_name": "__cluster_metadata", "partitions": [{}]}]},
        "ListPartitionReassignments": {"topics": indexed},
        "AlterPartitionReassignments": {
            "topics": [{"name": topic.name, "partitions": [{"replicas": [1]}]}]
        },
        "ElectLeaders": {"topic_partitions": [{"topic": topic.name, "partitions": [0]}]},
        "UnregisterBroker": {"broker_id": 2},
        "DescribeAcls": access.acl_filter(acl),
        "CreateAcls": {"creations": [acl]},
        "DeleteAcls": {"filters": [access.acl_filter(acl)]},
        "SaslHandshake": {"mechanism": "PLAIN"},
        "SaslAuthenticate": {"auth_bytes": b"\0user\0password"},
        "DescribeClientQuotas": {"components": [{"entity_type": "user", "match": "nobody"}]},
        "AlterClientQuotas": {
            "entries": [{"entity": entity, "ops": [{"key": "producer_byte_rate", "value": 1000}]}]
        },
        "DescribeUserScramCredentials": {"users": [{"name": "a"}]},
        "AlterUserScramCredentials": {
            "deletions": [{"name": "a", "mechanism": 1}],
            "upsertions": [credential | {"name": "b"}],
        },
    }


EXTREMES = (b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x80\0\0\0", bytes(4), b"\xff\xfe", b"\1")


def mutate(source, data):
    out = bytearray(data)
    for _ in range(source.randint(1, 3)):
        at = source.randrange(len(out) + 1)
        match source.randrange(5):
            case 0:
                del out[at : at + source.randint(1, 8)]
            case 1:
                out[at:at] = source.randbytes(source.randint(1, 8))
            case 2:
                extreme = source.choice(EXTREMES)
                out[at : at + len(extreme)] = extreme
            case _:
                out[at : at + 1] = source.randbytes(1)
    return bytes(out)


def test_mutated_requests_crash_no_worker(nginx):
    source = random.Random(1)
    transactions.wait_for_coordinators(nginx)
    topic = write_topic(nginx, b"record")
    requests = valid_requests(topic)
    names = {schema.api_key(name): name for name in requests}
    with nginx.connect() as conn:
        advertised = conn.call("ApiVersions", 0).api_keys
    assert {each.api_key for each in advertised} == set(names), "add the API to valid_requests"

    outcomes = set()
    for each in advertised:
        name = names[each.api_key]
        for version in range(each.min_version, each.max_version + 1):
            head = request_header(name, version)
            with nginx.connect() as conn:
                producer = transactions.Producer(conn, name="open").init()
            fields = valid_requests(topic, version, producer.id, producer.epoch)[name]
            body = schema.encode(f"{name}Request", version, fields)
            for turn in range(40):
                payload = head + mutate(source, body) if turn % 8 else mutate(source, head + body)
                with nginx.connect() as conn:
                    conn.send_raw(frame(payload))
                    try:
                        outcomes.add((name, "silent" if conn.is_silent_for(0.1) else "answered"))
                    except ClosedError:
                        outcomes.add((name, "closed"))
            nginx.check_log()

    assert outcomes >= {(name, how) for name in requests for how in ("answered", "closed")}


def test_mutated_acl_requests_crash_no_worker(make_nginx):
    """Only with an authorizer do these get past error 54."""
    nginx = make_nginx(secured=True)
    nginx.start()
    source, requests = random.Random(3), valid_requests(write_topic(nginx))
    answered = set()

    for name in ("CreateAcls", "DescribeAcls", "DeleteAcls"):
        for version in [0, 1, 2, 3] * 40:
            body = schema.encode(f"{name}Request", version, requests[name])
            with nginx.connect() as conn, suppress(ClosedError):
                conn.call(name, version, mutate(source, body))
                answered.add((name, version))

    assert len(answered) == 3 * 4
    nginx.check_log()


def test_mutated_records_under_a_right_checksum_never_spoil_the_log(make_nginx):
    nginx = make_nginx()
    nginx.start()
    source, topic, accepted = random.Random(2), write_topic(nginx), 0
    sample = [records.Record(b"value" * 9, b"key", (("name", b"header"),), 1000)] * 3

    with nginx.connect() as conn:
        for codec in CODECS * 200:

            def damage(body, codec=codec):
                if source.randrange(2):
                    return compress(codec, mutate(source, body))
                return mutate(source, compress(codec, body))

            result = api.produce(conn, topic, records.batch(sample, codec, pack=damage))
            accepted += len(sample) * (result.error_code == Error.NONE)

        assert 0 < accepted < 1000 * len(sample)
        assert api.end_offset(conn, topic) == accepted

    command = ["kcat", "-Cqe", "-b", nginx.address(), "-t", topic.name, "-f", "%o\n"]
    offsets = subprocess.run(command, check=True, capture_output=True, timeout=30).stdout
    assert list(map(int, offsets.split())) == list(range(accepted))
    stop_and_verify(nginx)


def test_a_close_is_noticed_behind_a_parked_fetch(nginx):
    topic = write_topic(nginx)
    with nginx.connect() as conn:
        worker, port = worker_of(nginx, conn), conn.socket.getsockname()[1]
        wanted = [api.fetch_topic(topic, {0: 0})]
        conn.send("Fetch", 12, max_wait_ms=2**31 - 1, min_bytes=1, topics=wanted)
        conn.send("ApiVersions", 0)
        assert conn.is_silent_for(0.05)
    wait_for(lambda: port not in client_ports(worker), "the worker to close its end")


def test_small_bombs_share_the_limit_of_their_request(nginx):
    topic = write_topic(nginx)
    data = records.batch([bytes(1_900_000)], "zstd")
    request = api.produce_request(topic, data)
    request["topic_data"][0]["partition_data"] *= 700
    with nginx.connect() as conn:
        results = conn.call("Produce", 11, **request).responses[0].partition_responses

    codes = [result.error_code for result in results]
    taken = codes.count(Error.NONE)
    assert taken == 2**30 // 1_900_000 + 1
    assert codes[taken:] == [Error.MESSAGE_TOO_LARGE] * (700 - taken)
    assert "inflates beyond" in only_error(nginx)
