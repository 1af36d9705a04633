"""The manual's operations page: its commands as they are written, and the lines that it quotes."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from rig import api, groups, records
from rig.broker import is_alive
from rig.daemon import Daemon
from rig.host import BUILD, MODULE, REPO, wait_for
from rig.nginx import stream_module
from rig.nodes import Nodes
from rig.observe import errors, stored, write_topic

PAGE = (REPO / "docs/operations.md").read_text()


def commands(heading):
    (section,) = re.findall(rf"(?ms)^#+ {heading}\n(.*?)^#", PAGE)
    return re.findall(r"(?m)^ {4,}(\S.*)", section)


def run(nginx, command):
    """Runs a command with the page's folders moved to this nginx's."""
    moved = re.sub(r"/(var/lib|var/backups|run)\b", str(nginx.prefix), command)
    path = {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-c", moved], env=os.environ | path, check=True, timeout=30)


def follow(heading, *nodes):
    """Takes each step on all nodes before the next."""
    for command in commands(heading):
        for each in nodes:
            if command == "systemctl stop nginx":
                each.stop()
            elif command == "systemctl start nginx":
                each.start(ready=False)
            else:
                assert "systemctl" not in command
                run(each, command)


def test_a_restore_brings_back_the_moment_of_the_backup(make_nginx, group):
    nginx = make_nginx()
    nginx.data = nginx.prefix / "nginx-kafka"
    nginx.start()
    groups.wait_for_coordinator(nginx)
    topic = write_topic(nginx, b"kept")
    with nginx.connect() as conn:
        assert groups.commit(conn, group, topic, 1) == 0

    follow("Back up", nginx)
    nginx.wait_until_ready()
    groups.wait_for_coordinator(nginx)
    assert (nginx.prefix / "kafka.tar").stat().st_mode & 0o077 == 0
    with nginx.connect() as conn:
        api.append(conn, topic, records.batch([b"lost"]))
        assert groups.commit(conn, group, topic, 2) == 0
        later = api.create_topic(conn)
        producer_id = api.new_producer_id(conn)

    follow("Restore", nginx)
    nginx.wait_until_ready()
    groups.wait_for_coordinator(nginx)
    assert stored(nginx, topic) == [b"kept"]
    with nginx.connect() as conn:
        assert groups.committed(conn, group) == {(topic.name, 0): 1}
        assert later.name not in [it.name for it in conn.call("Metadata", 12, topics=None).topics]
        assert api.append(conn, topic, records.batch([b"new"])) == 1
        assert api.new_producer_id(conn) <= producer_id
    assert errors(nginx) == []


def test_a_cluster_is_restored_from_one_stop():
    def append(value):
        nodes.wait_until_whole()
        nodes.wait_for_isr(topic, (1, 2, 3))
        with nodes.leader(topic).connect() as conn:
            return api.append(conn, topic, records.batch([value]))

    nodes = Nodes(workers=1)
    for each in nodes:
        each.data = each.prefix / "nginx-kafka"

    with nodes:
        topic = nodes.create_topic()
        append(b"kept")
        follow("Back up", *nodes)
        append(b"lost")
        follow("Restore", *nodes)

        assert append(b"new") == 1
        nodes.wait_until_alike(topic)
        for each in nodes:
            assert records.values_of(records.parse(nodes.stored(each, topic))) == [b"kept", b"new"]


def test_an_upgrade_loads_the_module_that_a_reload_does_not():
    def loaded():
        """Each worker's module file, which is marked once it has been replaced."""
        maps = (Path(f"/proc/{pid}/maps").read_text() for pid in nginx.worker_pids())
        return {file for each in maps for file in re.findall(rf"{re.escape(str(module))}.*", each)}

    with contextlib.closing(Daemon()) as nginx:
        module = Path(shutil.copy(MODULE, nginx.prefix))
        nginx.config = nginx.preamble().replace(str(MODULE), str(module)) + nginx.stream_block()
        nginx.start()
        topic = write_topic(nginx, b"kept")
        old = psutil.Process(nginx.master_pid)

        Path(shutil.copy(MODULE, nginx.prefix / "new")).rename(module)
        nginx.reload()
        assert loaded() == {f"{module} (deleted)"}

        assert nginx.test_config().returncode == 0
        follow("Upgrade", nginx)
        wait_for(lambda: not is_alive(old), "the old master to exit")
        nginx.wait_until_ready()
        assert loaded() == {str(module)}
        assert stored(nginx, topic) == [b"kept"]


def quoted(title):
    """The first column of each table with that title."""
    tables = re.findall(rf"\| {title} \| Remedy \|\n\S+\n((?:\|.*\n)+)", PAGE)
    return re.findall(r"(?m)^\| `(.*?)` \|", "".join(tables))


def test_each_quoted_log_line_is_in_the_source():
    files = [*REPO.glob("ngx_kafka_module/*/*.c"), *REPO.glob("storage/*.c")]
    joined = re.sub(r'(?<!\\)"\s+"', "", "".join(each.read_text() for each in files))
    source = joined.replace('\\"', '"')
    patterns = [re.escape(each).replace(r"\.\.\.", r"\S+") for each in quoted("The error log says")]

    assert patterns
    assert [each for each in patterns if not re.search(each, source)] == []


@pytest.mark.parametrize("mistake", range(3))
def test_nginx_says_what_the_page_quotes(make_nginx, mistake):
    nginx = make_nginx()
    top, block = nginx.preamble(), nginx.stream_block()
    configs = [
        top.replace(f"load_module {MODULE};", "") + block,
        top.replace(f"load_module {stream_module()};", "") + block,
        f"{top} http {{ {block} }}",
    ]
    nginx.config, line = list(zip(configs, quoted("`nginx -t` says"), strict=True))[mistake]

    assert line in nginx.test_config().stderr
