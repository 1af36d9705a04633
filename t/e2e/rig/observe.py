"""Looks at a running nginx from outside: its sockets, its descriptors, its files and its log."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil
import pytest

from . import api, records
from .host import TOOL, wait_for
from .nginx import Nginx
from .wire import Connection

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def client_ports(pid: int) -> set[int]:
    """The far ports of the TCP connections that a process holds."""
    return {each.raddr.port for each in psutil.Process(pid).net_connections("tcp") if each.raddr}


def worker_of(nginx: Nginx, conn: Connection) -> int:
    port = conn.socket.getsockname()[1]

    def owners() -> list[int]:
        return [pid for pid in nginx.worker_pids() if port in client_ports(pid)]

    return wait_for(owners, "a worker to accept the connection")[0]


@contextlib.contextmanager
def connection_per_worker(nginx: Nginx) -> Iterator[list[Connection]]:
    """Dials until the kernel, which picks by port under `reuseport`, has chosen every worker."""
    found: dict[int, Connection] = {}

    with contextlib.ExitStack() as stack:

        def dial() -> bool:
            conn = stack.enter_context(nginx.connect())
            if found.setdefault(worker_of(nginx, conn), conn) is not conn:
                conn.close()
            return len(found) == nginx.workers

        wait_for(dial, "a connection to each worker")
        yield list(found.values())


def open_paths(pid: int, folder: Path) -> list[str]:
    """What a process has open below a folder. A removed file's path ends in " (deleted)"."""
    paths = []
    with contextlib.suppress(FileNotFoundError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                paths.append(os.readlink(link))
    return [path for path in paths if path.startswith(f"{folder}/")]


def snapshot(folder: Path) -> dict[Path, object]:
    """Differs after any change to the names, contents, modes or owners in a folder."""
    found: dict[Path, object] = {}
    for path in [folder, *folder.rglob("*")]:
        about = path.stat()
        found[path] = (about.st_mode, about.st_uid, about.st_size, about.st_ctime_ns)
    return found


def errors(nginx: Nginx) -> list[str]:
    return nginx.log_lines(r"\[(error|crit|alert|emerg)\]")


def answers(conn: Connection) -> bool:
    try:
        return bool(conn.call("Metadata", 4, topics=[]).brokers)
    except OSError:
        return False


def serves(nginx: Nginx, port: int | None = None, timeout: float = 0.5) -> bool:
    try:
        with Connection(nginx.host, port or nginx.port, timeout=timeout) as conn:
            return answers(conn)
    except ConnectionError:
        return False


def write_topic(nginx: Nginx, *values: bytes) -> api.Topic:
    """Makes a topic with one batch for each value."""
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
        for value in values:
            api.append(conn, topic, records.batch([value]))
    return topic


def stored(nginx: Nginx, topic: api.Topic, partition: int = 0) -> list[bytes | None]:
    with nginx.connect() as conn:
        return records.values_of(api.read_log(conn, topic, partition))


def verify(data: Path) -> subprocess.CompletedProcess[str]:
    """Runs `ngx-kafka verify`; all that it prints is in `stdout`."""
    command = [str(TOOL), "verify", str(data)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def stop_and_verify(nginx: Nginx) -> None:
    nginx.stop()
    result = verify(nginx.data)
    assert result.returncode == 0, result.stdout
