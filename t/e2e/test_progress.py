"""Long work says how far it is."""

import os
import pty
import re
import subprocess

from rig import api, records
from rig.errors import Error
from rig.host import TOOL, wait_for
from rig.nodes import Nodes
from rig.observe import needs_root
from rig.trace import tracing

MEGABYTE = records.batch([bytes(100_000)] * 10)


@needs_root
def test_a_long_load_is_reported_and_a_short_one_is_not(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 2)
        for partition in 0, 0, 0, 1:
            api.append(conn, topic, MEGABYTE, partition)
    nginx.restart()
    with nginx.connect() as conn:
        api.wait_until_served(conn, topic, 2)
    assert not nginx.log_lines("its logs")

    # A new zone loads every log again.
    nginx.broker = "zone_size 16m;"
    (segment,) = nginx.partition_folder(topic.name, 1).glob("*.log")
    with tracing(nginx, "%fstat", "%fstat:delay_enter=60s", path=segment):
        nginx.reload()
        nginx.wait_for_log(r'"main" is loading its logs: 1 of 2 are ready, and \d+ MiB', 30)
    nginx.wait_for_log(r'"main" has loaded its logs, after \d+ s')


def test_a_long_reassignment_is_reported():
    with Nodes() as nodes:
        topic = nodes.create_topic(1)
        with nodes[1].connect() as conn:
            for _ in range(10):
                api.append(conn, topic, MEGABYTE)

        def configure(kind, name, key, value):
            configs = [{"name": f"leader.replication.throttled.{key}", "value": value}]
            resource = {"resource_type": kind, "resource_name": name, "configs": configs}
            (result,) = nodes.call("IncrementalAlterConfigs", 1, resources=[resource]).responses
            assert result.error_code == Error.NONE

        configure(2, topic.name, "replicas", "*")
        configure(4, "1", "rate", "100000")
        move = {"name": topic.name, "partitions": [{"partition_index": 0, "replicas": [1, 2]}]}
        nodes.call("AlterPartitionReassignments", 0, topics=[move])

        (line,) = nodes[1].wait_for_log("is copying 1 partitions to new replicas", 30)
        copied = re.search(
            rf"(\d+) of 100 offsets; furthest behind is {topic.name}-0 on node 2", line
        )
        assert copied and int(copied[1]) < 100, line

        configure(4, "1", "rate", "1000000000")
        nodes[1].wait_for_log("leads no more partitions that are being copied", 30)


def test_verify_shows_its_progress_only_on_a_terminal(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 2)
        for partition in 0, 1:
            api.append(conn, topic, MEGABYTE, partition)
    nginx.stop()
    command = [TOOL, "verify", nginx.data]
    plain = subprocess.run(command, capture_output=True, check=True)
    assert plain.stderr == b""

    reader, terminal = pty.openpty()
    shown = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    text = bytearray()
    wait_for(lambda: text.extend(os.read(reader, 1000)) or text.endswith(b"\r\033[K"), "the line")
    os.close(reader)
    os.close(terminal)

    assert text.startswith(b"\r\033[Kpartition 1 of 2, 0 MiB checked")
    assert shown.stdout == plain.stdout
