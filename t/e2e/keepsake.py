"""Writes data directories with every kind of state, for all later releases to open.

    build/venv/bin/python t/e2e/keepsake.py t/e2e/fixtures/format-N.tar.xz

The archive has `single/`, stopped cleanly; `node-1/` to `node-3/`, killed; and `manifest.json`,
which says what clients saw of them and what they need to go on. Never replace an archive.
"""

import io
import json
import sys
import tarfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rig import access, api, groups, records, transactions
from rig.compression import CODECS
from rig.errors import Error
from rig.host import wait_for
from rig.nodes import Nodes
from rig.observe import stop_and_verify
from rig.records import Record
from rig.sasl import SCRAM_256, SCRAM_512, User
from rig.secured import SecuredNginx
from rig.transactions import ABORT, COMMIT, Producer
from rig.wire import Connection
from trimming import EAGER, delete_before

SETTINGS = transactions.SETTINGS | EAGER | {"log.flush.offset.checkpoint.interval.ms": 100}
USERS = [User("carol", "carol-secret", SCRAM_256), User("dave", "dave-secret", SCRAM_512)]
SMALL = {"internal.segment.bytes": 600, "index.interval.bytes": 100}
COMPACTED = SMALL | {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
TOPIC, BROKER = 2, 4
DYNAMIC = (1, 2, 3)  # the sources of settings that the metadata log keeps
LONGEST_TRANSACTION_MS = 900_000


def pick(found: Any, *names: str) -> list[Any]:
    return [found[name] for name in names]


def settings_of(conn: Connection, kind: int, name: str) -> dict[str, str]:
    wanted = [{"resource_type": kind, "resource_name": name, "configuration_keys": None}]
    (result,) = conn.call("DescribeConfigs", 4, resources=wanted).results
    return {it.name: it.value for it in result.configs if it.config_source in DYNAMIC}


def log_of(conn: Connection, topic: api.Topic, index: int) -> dict[str, Any]:
    start = api.list_offset(conn, topic, api.EARLIEST, index).offset
    batches = api.read_log(conn, topic, index, start)
    times = sorted({it.max_timestamp for it in batches})
    producer = "producer_id", "producer_epoch", "last_sequence", "current_txn_start_offset"
    return {
        "start": start,
        "end": api.end_offset(conn, topic, index),
        "batches": [it.raw.hex() for it in batches],
        "committed": [
            None if it is None else it.hex()
            for it in transactions.read_committed(conn, topic, index, start)
        ],
        "by time": [api.list_offset(conn, topic, it, index).offset for it in times],
        "producers": sorted(
            pick(it, *producer) for it in transactions.producers(conn, topic, index)
        ),
    }


def topics_of(conn: Connection) -> dict[str, Any]:
    return {
        it.name: {
            "id": str(it.topic_id),
            "settings": settings_of(conn, TOPIC, it.name),
            "logs": [log_of(conn, api.Topic(it.name), n) for n in range(len(it.partitions))],
        }
        for it in conn.call("Metadata", 12, topics=None).topics
        if not it.is_internal
    }


def group_of(conn: Connection, listed: Any) -> dict[str, Any]:
    if listed.group_type == "consumer":
        members = [
            [
                it.member_id,
                it.member_epoch,
                [held.partitions for held in it.assignment.topic_partitions],
            ]
            for it in groups.describe_consumers(conn, listed.group_id).members
        ]
    else:
        members = [
            [it.member_id, it.group_instance_id, it.member_assignment.hex()]
            for it in groups.describe(conn, listed.group_id).members
        ]
    fields = "partition_index", "committed_offset", "committed_leader_epoch", "metadata"
    offsets = groups.fetch_offsets(conn, listed.group_id, None).topics
    return {
        "kind": pick(listed, "group_type", "protocol_type", "group_state"),
        "members": sorted(members),
        "offsets": sorted([it.name, *pick(p, *fields)] for it in offsets for p in it.partitions),
    }


def transaction_of(conn: Connection, name: str) -> list[Any]:
    found = transactions.describe(conn, name)
    fields = "transaction_state", "producer_id", "producer_epoch", "transaction_timeout_ms"
    return [*pick(found, *fields), [pick(it, "topic", "partitions") for it in found.topics]]


def catalog_of(conn: Connection) -> dict[str, Any]:
    anything = dict.fromkeys(["resource_name_filter", "principal_filter", "host_filter"])
    anything |= dict.fromkeys(
        ["resource_type_filter", "pattern_type_filter", "operation", "permission_type"], 1
    )
    return {
        "settings": [settings_of(conn, BROKER, name) for name in ("", "1")],
        "acls": sorted(
            pick(it, "resource_type", "resource_name", "pattern_type")
            + pick(acl, "principal", "host", "operation", "permission_type")
            for it in conn.call("DescribeAcls", 3, **anything).resources
            for acl in it.acls
        ),
        "credentials": sorted(
            [it.user, *pick(each, "mechanism", "iterations")]
            for it in conn.call("DescribeUserScramCredentials", 0, users=None).results
            for each in it.credential_infos
        ),
        "quotas": sorted(
            [sorted(f"{e.entity_type}={e.entity_name}" for e in it.entity), each.key, each.value]
            for it in conn.call("DescribeClientQuotas", 1, components=[]).entries
            for each in it["values"]
        ),
    }


def observe(conn: Connection) -> dict[str, Any]:
    """All that clients can see of what is stored."""
    names = [it.transactional_id for it in conn.call("ListTransactions", 1).transaction_states]
    return {
        "cluster": conn.call("DescribeCluster", 2).cluster_id,
        "topics": topics_of(conn),
        "groups": {it.group_id: group_of(conn, it) for it in conn.call("ListGroups", 5).groups},
        "transactions": {name: transaction_of(conn, name) for name in names},
        "catalog": catalog_of(conn),
    }


def write_keys(conn: Connection, topic: api.Topic) -> None:
    """Then waits until compaction has left gaps, and has no more to do."""
    for n in range(30):
        key, value = b"%d" % (n % 4 if n % 5 else n), None if n == 23 else b"value %d" % n
        api.append(conn, topic, records.batch([Record(value, key)], CODECS[n % len(CODECS)]))
    api.append(conn, topic, records.batch([Record(bytes(500), b"seals the rest")]))

    def compacted() -> bool:
        keys = [it.key for it in records.records_of(api.read_log(conn, topic))]
        return len(keys) == len(set(keys))

    wait_for(compacted, "compaction")


def write_logs(conn: Connection) -> api.Topic:
    plain = api.create_topic(conn, 3, SMALL | {"retention.ms": -1}, "codecs")
    for n, codec in enumerate(CODECS * 3):
        headed = Record(codec.encode() * 20, b"key", (("name", b"value"), ("null", None)))
        api.append(conn, plain, records.batch([headed, b"", Record()], codec), n % 2)

    stamped = api.create_topic(conn, 1, {"message.timestamp.type": "LogAppendTime"}, "stamped")
    api.append(conn, stamped, records.batch([b"stamped"]))
    write_keys(conn, api.create_topic(conn, 1, COMPACTED, "compacted"))

    # Only log-state remembers the first producer of "trimmed".
    for name, start in ("idempotent", 0), ("trimmed", 15):
        topic = api.create_topic(conn, 1, SMALL, name)
        for _ in range(2):
            writer: dict[str, Any] = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0}
            for n in range(0, 14, 2):
                api.append(conn, topic, records.batch([bytes(50)] * 2, base_sequence=n, **writer))
        delete_before(conn, topic, start)

    deleted = api.create_topic(conn, name="deleted")
    api.append(conn, deleted, records.batch([b"deleted"]))
    api.delete_topic(conn, deleted)
    return plain


def write_transactions(conn: Connection, source: api.Topic) -> None:
    topic = api.create_topic(conn, 1, SMALL, "transactions")
    for kind in "classic", "bumping":
        producer = Producer(conn, kind == "bumping", f"ended-{kind}").init()
        for outcome in COMMIT, ABORT, COMMIT, ABORT:
            producer.write(topic, b"committed" if outcome else b"aborted")
            producer.send_offset(f"ended-{kind}", source, 1 if outcome else 2)
            producer.end(outcome)
    for kind in "classic", "bumping":
        producer = Producer(conn, kind == "bumping", f"open-{kind}", LONGEST_TRANSACTION_MS).init()
        producer.write(topic, f"open-{kind}".encode())
        assert groups.commit(conn, f"open-{kind}", source, 2) == Error.NONE
        producer.send_offset(f"open-{kind}", source, 3)


def write_groups(nginx: SecuredNginx, topic: api.Topic) -> int:
    """Returns the classic group's generation."""
    with nginx.connect() as conn, nginx.connect() as other:
        patient: dict[str, Any] = {"session_timeout_ms": 1_800_000}
        first = groups.Member(conn, "classic", **patient)
        groups.stabilize(first, groups.Member(other, "classic", "static", **patient))
        consumers = [groups.Consumer(conn, "consumer", topic) for _ in range(2)]
        groups.settle(*consumers, partitions=3)
        assert first.commit(topic, 4) == consumers[0].commit(topic, 5) == Error.NONE

        offsets = groups.commit_topic(
            topic, {0: 6, 1: 7}, committed_metadata="note", committed_leader_epoch=0
        )
        conn.call("OffsetCommit", 9, group_id="memberless", topics=[offsets])
        assert groups.commit(conn, "deleted", topic, 8) == groups.delete(conn, "deleted") == 0
        return first.generation


def write_catalog(conn: Connection, user: User, broker: str) -> None:
    access.alter_credentials(conn, upsertions=[access.upsertion(user)])
    revoked = access.allow(user, "write", "topic", "codecs")
    granted = access.allow(user, "read", "topic", "co", prefixed=True)
    access.create_acls(conn, granted, revoked, access.deny(user, "read", "topic", "compacted"))
    access.delete_acls(conn, revoked)
    access.set_quotas(conn, {"user": user.name}, producer_byte_rate=1e6, request_percentage=90)
    access.set_quotas(conn, {"user": user.name, "client-id": None}, consumer_byte_rate=2e6)
    edit = {"name": "message.max.bytes", "config_operation": 0, "value": f"20000{broker}"}
    wanted = [{"resource_type": BROKER, "resource_name": broker, "configs": [edit]}]
    assert conn.call("IncrementalAlterConfigs", 1, resources=wanted).responses[0].error_code == 0


def write_single(nginx: SecuredNginx) -> dict[str, Any]:
    """The snapshot has one user's records, and the entries after it have the other's."""
    transactions.wait_for_coordinators(nginx)
    with nginx.connect() as conn:
        write_catalog(conn, USERS[0], "")
        topic = write_logs(conn)
        for rate in range(1, 200):
            if not any(nginx.data.glob("metadata/snapshot-*.meta")):
                access.set_quotas(conn, {"client-id": "busy"}, producer_byte_rate=rate)
    nginx.restart(clean=False)
    transactions.wait_for_coordinators(nginx)
    with nginx.connect() as conn:
        write_catalog(conn, USERS[1], "1")
        api.append(conn, topic, records.batch([b"in a later leader epoch"]))
        write_transactions(conn, topic)
        generation = write_groups(nginx, topic)
        seen = observe(conn)
    stop_and_verify(nginx)
    return {"seen": seen, "generation": generation}


def write_cluster(nodes: Nodes) -> dict[str, Any]:
    """Node 3 copies a compacted log, and in the end keeps the high watermark back."""
    plain, keyed = nodes.create_topic(3, 1, 2, **SMALL), nodes.create_topic(1, 2, 3, **COMPACTED)
    with nodes[3].connect() as conn:
        api.append(conn, plain, records.batch([b"first leader"]))
    nodes[3].stop()
    with nodes.leader(plain).connect() as conn:
        for n in range(12):
            api.append(conn, plain, records.batch([b"second leader %d" % n]))
        write_keys(conn, keyed)
    nodes.start()
    seen = {}
    for topic in plain, keyed:
        nodes.wait_for_isr(topic, [1, 2, 3])
        with nodes.leader(topic).connect() as conn:
            seen[topic.name] = [it.raw.hex() for it in api.read_log(conn, topic)]

    with nodes[1].connect() as conn:
        nodes[3].kill()
        api.produce(conn, keyed, records.batch([Record(b"uncommitted", b"last")]), acks=1)
        wait_for((nodes[1].partition_folder(keyed.name) / "high-watermark").exists, "a checkpoint")
    for each in nodes:
        each.kill()
    return seen


def pack(archive: Path, folders: dict[str, Path], manifest: dict[str, Any]) -> None:
    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return entry

    text = json.dumps(manifest, indent=1).encode()
    entry = tarfile.TarInfo("manifest.json")
    entry.size = len(text)
    with tarfile.open(archive, "x:xz") as tar:
        tar.addfile(entry, io.BytesIO(text))
        for name, folder in folders.items():
            tar.add(folder, name, filter=anonymous)


def main(archive: Path) -> None:
    with ExitStack() as stack:
        nodes = stack.enter_context(Nodes(settings=SETTINGS, insecure=True, workers=1))
        manifest: dict[str, Any] = {"cluster": write_cluster(nodes)}
        nginx = stack.enter_context(SecuredNginx(SETTINGS))
        manifest |= write_single(nginx) | {"written": int(time.time())}
        folders = {"single": nginx.data} | {f"node-{it.node_id}": it.data for it in nodes}
        pack(archive, folders, manifest)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
