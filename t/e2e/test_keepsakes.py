"""Each data directory that a release once wrote opens whole, and work goes on from it."""

import json
import os
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

import keepsake
from rig import api, groups, records, transactions
from rig.errors import Error
from rig.host import wait_for
from rig.nodes import Nodes
from rig.observe import errors, stop_and_verify, verify
from rig.transactions import ABORT, COMMIT, Producer

FIXTURES = Path(__file__).with_name("fixtures")
ARCHIVES = sorted(FIXTURES.glob("format-*.tar.xz"))
CODECS, TRANSACTIONS = api.Topic("codecs"), api.Topic("transactions")
YEAR = 365 * 86400


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    library = tmp_path_factory.mktemp("clock") / "shifted_clock.so"
    source = FIXTURES / "shifted_clock.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture(
    scope="module",
    params=[*ARCHIVES, pytest.param(None, marks=pytest.mark.slow)],
    ids=lambda it: it.name if it else "written now",
)
def archive(request, tmp_path_factory):
    if request.param:
        return request.param
    keepsake.main(made := tmp_path_factory.mktemp("keepsake") / "new.tar.xz")
    return made


@pytest.fixture
def manifest(archive):
    with tarfile.open(archive) as tar:
        return json.load(tar.extractfile("manifest.json"))


@pytest.fixture
def unpack(archive, manifest, clock):
    """Gives nginx a directory, and a clock that starts just after that was written."""

    def into(nginx, name, later=0):
        subprocess.run(["tar", "-xpf", archive, "-C", nginx.prefix, name], check=True)
        (nginx.prefix / name).rename(nginx.data)
        for path in [nginx.data, *nginx.data.rglob("*")] if os.geteuid() == 0 else []:
            shutil.chown(path, "nobody")
        result = verify(nginx.data)
        assert result.returncode == 0, result.stdout

        env = nginx.environment()
        env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} {clock}"
        env["KAFKA_CLOCK_SHIFT"] = str(manifest["written"] + 2 + later - int(time.time()))
        nginx.environment = lambda: env

    return into


@pytest.fixture
def open_single(make_nginx, unpack):
    def start(later=0):
        nginx = make_nginx(keepsake.SETTINGS, secured=True)
        unpack(nginx, "single", later)
        nginx.start()
        transactions.wait_for_coordinators(nginx)
        return nginx

    return start


@pytest.fixture
def then(manifest):
    """Makes a record that is not from the broker's future."""
    return lambda value, key=None: records.Record(value, key, timestamp=manifest["written"] * 1000)


def test_the_current_format_has_an_archive(nginx):
    version = (nginx.data / "ngx-kafka.identity").read_text().split()[0].split("=")[1]
    assert FIXTURES / f"format-{version}.tar.xz" in ARCHIVES


def test_it_has_every_lasting_kind_of_file(archive):
    with tarfile.open(archive) as tar:
        names = [Path(it) for it in tar.getnames()]
    wanted = """
        ngx-kafka.identity clean-stop metadata.revision metadata/snapshot-* metadata/member-*
        metadata/committed partition.metadata *.log *.index *.timeindex *.txnindex *.synced
        log-state log-state.next log-bounds log-gaps high-watermark leader-epoch-checkpoint
    """
    assert [each for each in wanted.split() if not any(it.match(each) for it in names)] == []


def test_it_opens_whole(open_single, manifest):
    nginx = open_single()

    with nginx.connect() as conn:
        assert keepsake.observe(conn) == manifest["seen"]
    for user in keepsake.USERS:
        with nginx.connect(user=user) as conn:
            assert api.fetch(conn, CODECS).records
            denied = api.fetch(conn, api.Topic("compacted"))
            assert denied.error_code == Error.TOPIC_AUTHORIZATION_FAILED

    assert errors(nginx) + nginx.log_lines("rebuilding|cutting") == []
    stop_and_verify(nginx)


def go_on_producing(conn, topics, then):
    for name in "idempotent", "trimmed":
        topic, (log,) = api.Topic(name), topics[name]["logs"]
        for number, (producer, epoch, last, _) in enumerate(log["producers"], 1):
            writer = {"producer_id": producer, "producer_epoch": epoch}
            retry = records.batch([then(bytes(50))] * 2, base_sequence=last - 1, **writer)
            assert api.append(conn, topic, retry) == number * (last + 1) - 2
            following = records.batch([then(b"next")], base_sequence=last + 1, **writer)
            assert api.append(conn, topic, following) == log["end"] + number - 1
            assert api.new_producer_id(conn) > producer

    for index, log in enumerate(topics["codecs"]["logs"]):
        assert api.append(conn, CODECS, records.batch([then(b"next")]), index) == log["end"]


def go_on_transacting(conn, seen, then):
    before = transactions.read_committed(conn, TRANSACTIONS)
    for kind, outcome in ("classic", COMMIT), ("bumping", ABORT):
        name = f"open-{kind}"
        producer = Producer(conn, kind == "bumping", name)
        _, producer.id, producer.epoch, *_ = seen[name]
        producer.sequences[producer.id, producer.epoch, TRANSACTIONS, 0] = 1
        assert transactions.stable_fetch(conn, name, CODECS)[0] == Error.UNSTABLE_OFFSET_COMMIT
        producer.write(TRANSACTIONS, then(b"more"))
        producer.end(outcome)
        assert transactions.stable_fetch(conn, name, CODECS) == (0, 3 if outcome else 2)
    assert transactions.read_committed(conn, TRANSACTIONS) == [*before, b"open-classic", b"more"]


def go_on_consuming(conn, seen, generation):
    for member_id, instance, _ in seen["classic"]["members"]:
        member = groups.Member(conn, "classic", instance)
        member.id, member.generation = member_id, generation
        assert member.heartbeat() == member.commit(CODECS, 9) == Error.NONE
    for member_id, epoch, _ in seen["consumer"]["members"]:
        consumer = groups.Consumer(conn, "consumer", member_id=member_id)
        consumer.epoch = epoch
        assert consumer.heartbeat().member_epoch == epoch
        assert consumer.commit(CODECS, 9) == Error.NONE


def test_work_goes_on_from_it(open_single, manifest, then):
    nginx, seen = open_single(), manifest["seen"]

    with nginx.connect() as conn:
        go_on_producing(conn, seen["topics"], then)
        go_on_transacting(conn, seen["transactions"], then)
        go_on_consuming(conn, seen["groups"], manifest["generation"])
        assert api.end_offset(conn, api.create_topic(conn, name="deleted")) == 0
        changed = keepsake.observe(conn)
    stop_and_verify(nginx)
    nginx.start()
    transactions.wait_for_coordinators(nginx)

    with nginx.connect() as conn:
        assert keepsake.observe(conn) == changed
    assert errors(nginx) == []


def test_ten_years_on_only_what_was_to_expire_is_gone(open_single, manifest):
    nginx, seen = open_single(later=10 * YEAR), manifest["seen"]

    with nginx.connect() as conn:
        wait_for(
            lambda: api.list_offset(conn, api.Topic("stamped"), api.EARLIEST).offset == 1,
            "retention",
        )
        for name in "codecs", "compacted":
            for index, log in enumerate(seen["topics"][name]["logs"]):
                assert keepsake.log_of(conn, api.Topic(name), index) == log
        assert keepsake.catalog_of(conn) == seen["catalog"]
    assert errors(nginx) == []
    stop_and_verify(nginx)


def test_a_killed_cluster_goes_on(unpack, manifest, then):
    nodes = Nodes(settings=keepsake.SETTINGS, insecure=True, workers=1)
    for each in nodes:
        unpack(each, f"node-{each.node_id}")

    with nodes:
        for name, batches in manifest["cluster"].items():
            topic = api.Topic(name)
            nodes.wait_for_isr(topic, [1, 2, 3])
            with nodes.leader(topic).connect() as conn:
                api.append(conn, topic, records.batch([then(b"next", b"new key")]))
                log = api.read_log(conn, topic)
            assert [it.raw.hex() for it in log[: len(batches)]] == batches
            assert records.values_of(log)[-1] == b"next"
            nodes.wait_until_alike(topic, compacted=True)
        for each in nodes:
            assert each.log_lines("damaged|no segment") == []
            stop_and_verify(each)
