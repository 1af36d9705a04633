"""The broker as a guest: it never harms the website, nor a directory that is not its own."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from rig import api, records
from rig.host import LOOPBACK, free_port, wait_for
from rig.load import repeating
from rig.observe import (
    errors,
    needs_root,
    open_paths,
    serves,
    snapshot,
    stop_and_verify,
    stored,
    write_topic,
)
from rig.website import add_website, enable_module, use_stock_config
from rig.wire import Connection


def second_broker(path, port, directives=""):
    return f"""
    kafka_broker second {{ path {path}; {directives} }}
    server {{ listen {LOOPBACK}:{port}; kafka second; }}
    """


def worker_uid(nginx):
    return psutil.Process(nginx.worker_pids()[0]).uids().effective


@pytest.mark.parametrize("unload", [False, True], ids=["module-stays", "module-goes"])
def test_a_broker_comes_and_goes_by_reload_with_no_failed_request(make_nginx, unload):
    nginx = make_nginx()
    visit = use_stock_config(nginx)
    stock = nginx.config
    nginx.start(ready=False)

    def add_broker():
        enable_module(nginx, True)
        nginx.config = stock + nginx.stream_block()
        nginx.reload()
        nginx.wait_until_ready()

    with repeating(visit) as advance:
        advance(20)
        add_broker()
        topic = write_topic(nginx, b"a guest's record")
        advance(20)

        enable_module(nginx, not unload)
        nginx.config = stock
        nginx.reload()
        advance(20)

        other = make_nginx(main="user www-data;")
        other.data = nginx.data
        other.start()
        assert stored(other, topic) == [b"a guest's record"]
        other.stop()

        add_broker()
        assert stored(nginx, topic) == [b"a guest's record"]
        advance(20)

    assert errors(nginx) == []


def test_a_lingering_http_connection_does_not_pin_the_directory(make_nginx):
    nginx, port = make_nginx(workers=1), free_port()
    add_website(nginx, f"server {{ listen {LOOPBACK}:{port}; }}")
    nginx.start()
    topic = write_topic(nginx, b"record")

    with socket.create_connection((LOOPBACK, port)) as lingering:
        lingering.sendall(b"GET / HTTP/1.1\r\n")
        assert serves(nginx, timeout=10)
        nginx.broker = "zone_size 8m;"
        (old,) = nginx.reload()

        assert stored(nginx, topic) == [b"record"]
        assert psutil.pid_exists(old)
        assert open_paths(old, nginx.data) == []


@pytest.mark.parametrize(
    "mistake", ["port in use", "port in use and new zone", "node_id", "path", "shared path"]
)
def test_a_failed_reload_changes_nothing(make_nginx, mistake):
    nginx = make_nginx()
    visit = add_website(nginx)
    nginx.start()
    topic = write_topic(nginx, b"before")
    data, workers, port = nginx.data, nginx.worker_pids(), free_port()

    nginx.settings["num.partitions"] = 7
    if mistake.startswith("port in use"):
        nginx.server = f"listen {LOOPBACK}:{port};"
        nginx.broker = "zone_size 8m;" if "zone" in mistake else ""
        nginx.allow_log(r"bind\(\)")
        refusal = "still could not bind"
    elif mistake == "node_id":
        nginx.broker, refusal = "node_id 2;", "node_id"
    elif mistake == "path":
        nginx.data, refusal = nginx.prefix / "elsewhere", "path"
    else:
        nginx.stream, refusal = second_broker(data, free_port()), "path"

    nginx.allow_log(refusal)
    with socket.create_server((LOOPBACK, port)):
        nginx.reload(wait=False)
        nginx.wait_for_log(rf"\[emerg\].*{refusal}")

    visit()
    assert nginx.worker_pids() == workers
    assert not (nginx.prefix / "elsewhere").exists()

    # Fresh workers are copies of the master, so they show what the failure left in it.
    for pid in workers:
        nginx.kill_worker(pid)
    with nginx.connect() as conn:
        assert api.append(conn, topic, records.batch([b"after"])) == 1
        reply = conn.call("Metadata", 12, topics=[{"name": "made"}])
        assert (reply.brokers[0].node_id, len(reply.topics[0].partitions)) == (1, 1)

    nginx.data, nginx.broker, nginx.server, nginx.stream = data, "", "", ""
    nginx.restart()
    assert stored(nginx, topic) == [b"before", b"after"]
    with nginx.connect() as conn:
        assert api.leader_epoch(conn, topic) == 0, "the stop did not count as clean"


def test_a_reload_applies_new_settings(nginx):
    nginx.settings["num.partitions"] = 7
    nginx.reload()

    with nginx.connect() as conn:
        assert len(conn.call("Metadata", 12, topics=[{"name": "made"}]).topics[0].partitions) == 7


def test_a_second_nginx_waits_for_the_directory(nginx, make_nginx):
    topic = write_topic(nginx, b"first")
    second = make_nginx()
    second.data = nginx.data
    visit = add_website(second)
    second.start(ready=False)

    assert str(nginx.data) in second.wait_for_log(r"kafka: .*locked by another nginx")[0]
    visit()
    assert not serves(second)
    with nginx.connect() as conn:
        api.append(conn, topic, records.batch([b"second"]))

    nginx.stop()
    second.wait_until_ready()
    assert stored(second, topic) == [b"first", b"second"]
    stop_and_verify(second)


def start_refused(nginx):
    """Starts nginx on a directory that it must leave alone; returns the one message about it."""
    before, earlier = snapshot(nginx.data), len(errors(nginx))
    visit = add_website(nginx)
    nginx.allow_log(re.escape(str(nginx.data)))
    nginx.start(ready=False)

    wait_for(lambda: errors(nginx)[earlier:], "a message about the directory")
    assert not serves(nginx)
    visit()
    nginx.stop()

    assert snapshot(nginx.data) == before
    messages = [line for line in errors(nginx)[earlier:] if "client:" not in line]
    assert len(messages) == 1, "\n".join(messages)
    assert str(nginx.data) in messages[0]
    return messages[0]


@needs_root
@pytest.mark.parametrize("mode", [0o755, 0o700], ids=oct)
def test_an_unwritable_directory_gives_the_line_that_mends_it(make_nginx, mode):
    nginx = make_nginx(main="user www-data;")
    nginx.data.mkdir(mode)

    message = start_refused(nginx)

    assert re.search(rf"chown -R www-data\S* {nginx.data}", message)
    shutil.chown(nginx.data, "www-data")
    nginx.start()
    assert stored(nginx, write_topic(nginx, b"mended")) == [b"mended"]


def test_a_foreign_directory_is_refused(nginx):
    uid = worker_uid(nginx)
    nginx.stop()
    nginx.data = nginx.prefix / "kafka-logs"
    (nginx.data / "orders-0").mkdir(parents=True)
    (nginx.data / "meta.properties").write_text("version=1\nnode.id=1\n")
    (nginx.data / "orders-0/00000000000000000000.log").write_bytes(records.batch([b"theirs"]))
    for path in snapshot(nginx.data):
        os.chown(path, uid, -1)

    assert "not ours" in start_refused(nginx)


def test_another_nodes_directory_is_refused(nginx):
    write_topic(nginx, b"record")
    nginx.stop()
    nginx.broker = "node_id 2;"

    assert "node_id 1" in start_refused(nginx)


def test_a_directory_that_lost_its_metadata_is_refused(nginx):
    write_topic(nginx, b"record")
    nginx.stop()
    shutil.rmtree(nginx.data / "metadata")

    assert "metadata" in start_refused(nginx)


def test_the_cache_manager_claims_nothing(make_nginx):
    nginx = make_nginx(workers=1)
    add_website(nginx, f"proxy_cache_path {nginx.prefix}/cache keys_zone=cache:1m;")
    nginx.start()

    def helpers():
        found = [each for each in nginx.processes() if "nginx: cache" in " ".join(each.cmdline())]
        return found if len(found) == 2 else None

    manager_and_loader = wait_for(helpers, "the cache manager and the cache loader")

    # While the only worker is dead, every duty is free for the taking.
    nginx.kill_worker(nginx.worker_pids()[0])
    assert stored(nginx, write_topic(nginx, b"record")) == [b"record"]

    lock_holders = {line.split()[-4] for line in Path("/proc/locks").read_text().splitlines()}
    for helper in manager_and_loader:
        assert open_paths(helper.pid, nginx.data) == []
        assert helper.num_threads() == 1
        assert str(helper.pid) not in lock_holders


def test_two_brokers_in_one_nginx_share_nothing(make_nginx):
    nginx, port = make_nginx(), free_port()
    nginx.stream = second_broker(nginx.prefix / "second", port, "node_id 2;")
    nginx.start()

    def connections():
        for each in nginx.port, port:
            with Connection(LOOPBACK, each) as conn:
                yield conn

    topics = []
    for number, conn in enumerate(connections()):
        topics.append(api.create_topic(conn, name="orders"))
        api.append(conn, topics[-1], records.batch([b"for broker %d" % number]))

    for event in nginx.reload, nginx.restart:
        event()
        clusters = set()
        for number, conn in enumerate(connections()):
            reply = conn.call("Metadata", 12, topics=None)
            clusters.add(reply.cluster_id)
            assert [each.node_id for each in reply.brokers] == [number + 1]
            assert [each.topic_id for each in reply.topics] == [topics[number].id]
            log = api.read_log(conn, topics[number])
            assert records.values_of(log) == [b"for broker %d" % number]
        assert len(clusters) == 2


def parse_without_running(nginx):
    """`-s reload` reads the whole configuration before it finds that no master runs."""
    assert nginx.test_config().returncode == 0
    nginx.pid_file.unlink(missing_ok=True)
    command = nginx.command("-s", "reload")
    result = subprocess.run(command, env=nginx.environment(), capture_output=True, text=True)
    assert str(nginx.pid_file) in result.stderr


def test_checking_the_configuration_creates_no_directory(make_nginx):
    nginx = make_nginx()
    parse_without_running(nginx)
    assert not nginx.data.exists()


@pytest.mark.parametrize("state", ["empty", "stopped", "crashed"])
def test_checking_the_configuration_touches_no_directory(make_nginx, state):
    nginx = make_nginx()
    if state == "empty":
        nginx.data.mkdir()
    else:
        nginx.start()
        write_topic(nginx, b"record")
        (nginx.stop if state == "stopped" else nginx.kill)()
    before = snapshot(nginx.data)

    parse_without_running(nginx)

    assert snapshot(nginx.data) == before


@needs_root
def test_workers_are_unprivileged_and_own_the_data(nginx):
    write_topic(nginx, b"record")
    uid = worker_uid(nginx)

    assert psutil.Process(nginx.master_pid).uids().effective == 0
    assert uid != 0
    assert all(set(psutil.Process(pid).uids()) == {uid} for pid in nginx.worker_pids())
    nginx.stop()
    assert {path.stat().st_uid for path in snapshot(nginx.data)} == {uid}
    assert nginx.data.stat().st_mode & 0o007 == 0
