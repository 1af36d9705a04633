"""`make run` and `make run-cluster` in a fresh clone of the last commit, inside a closed home."""

import contextlib
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from rig.broker import is_alive
from rig.host import BUILD, LOOPBACK, REPO, free_port, temp_folder, wait_for
from rig.observe import needs_root

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(params=[pytest.param("root", marks=needs_root), "ordinary"])
def user(request):
    if os.geteuid() != 0:
        return pwd.getpwuid(os.geteuid())
    return pwd.getpwnam("root" if request.param == "root" else "nobody")


@pytest.fixture
def clone(user):
    home = temp_folder("home")
    subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", REPO, home / "clone"], check=True)
    subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", home], check=True)
    home.chmod(0o700)
    yield home / "clone"
    shutil.rmtree(home)


@contextlib.contextmanager
def make_run(clone, user, port, target="run"):
    """Yields what it printed up to listening, and ends it as Ctrl-C does."""
    output = clone.parent / "output"
    identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    with output.open("w") as file:
        make = subprocess.Popen(
            ["env", "--default-signal=INT", "make", target, f"PORT={port}"],
            cwd=clone,
            env={"HOME": str(clone.parent), "PATH": "/usr/local/bin:/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            **(identity if os.geteuid() == 0 else {}),
        )

    def listening():
        assert make.poll() is None, output.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    started = []
    try:
        wait_for(listening, "make run to listen", timeout=600)
        try:
            yield output.read_text()
        finally:
            started = psutil.Process(make.pid).children(recursive=True)
        os.killpg(make.pid, signal.SIGINT)
        wait_for(lambda: not any(map(is_alive, started)), "nginx to exit after Ctrl-C")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(make.pid, signal.SIGKILL)
        make.wait()
        for each in filter(is_alive, started):
            each.kill()


def kcat(port, *arguments, text=""):
    command = ["kcat", "-q", "-b", f"{LOOPBACK}:{port}", "-t", "greetings", *arguments]
    result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_make_run_serves_kcat_and_keeps_its_records(clone, user):
    port = free_port()

    with make_run(clone, user, port) as printed:
        assert any("kcat" in line and f":{port}" in line for line in printed.splitlines())
        kcat(port, "-P", text="hello\nworld\n")
        assert kcat(port, "-C", "-e") == "hello\nworld\n"

    with make_run(clone, user, port):
        kcat(port, "-P", text="again\n")
        assert kcat(port, "-C", "-e") == "hello\nworld\nagain\n"

    assert list((clone / "build").rglob("greetings-0"))


def cluster_port():
    """The first of the client ports; the peer ports are a hundred above."""

    def usable():
        port = free_port()
        with contextlib.suppress(OSError):
            for each in 1, 2, 100, 101, 102:
                socket.create_server((LOOPBACK, port + each)).close()
            return port

    return wait_for(usable, "six free ports")


def test_make_run_cluster_does_what_it_prints_and_keeps_its_records(clone, user):
    port = cluster_port()

    def run(command):
        result = subprocess.run(
            command, shell=True, cwd=clone, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    with make_run(clone, user, port, "run-cluster") as printed:
        write, describe, stop, read = re.findall(r"(?m)^    (\S.*)", printed.split("try:")[1])
        run(write)
        assert re.search(r"3 brokers.*replicas: \d,\d,\d,", run(describe), re.DOTALL)
        run(stop)
        wait_for(lambda: not (clone / "build/cluster/1/nginx.pid").exists(), "node 1 to stop")
        assert run(read) == "hello\n"

    with make_run(clone, user, port, "run-cluster"):
        run(write)
        assert run(read) == "hello\nhello\n"


def test_run_cluster_stops_all_nodes_if_one_cannot_start(tmp_path):
    port = cluster_port()
    (tmp_path / "ngx_stream_kafka_module.so").symlink_to(BUILD / "ngx_stream_kafka_module.so")
    command = [REPO / "scripts/run-cluster.sh", tmp_path, str(port)]

    with socket.create_server((LOOPBACK, port + 2)):
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert result.returncode == 1 and "Address already in use" in result.stderr
    assert not list(tmp_path.rglob("nginx.pid"))
