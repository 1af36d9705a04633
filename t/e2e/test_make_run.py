"""`make run` in a fresh clone of the last commit, inside a home that nobody else may enter."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from rig.broker import is_alive
from rig.host import LOOPBACK, REPO, free_port, temp_folder, wait_for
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
def make_run(clone, user, port):
    """Yields what it printed up to listening, and ends it as Ctrl-C does."""
    output = clone.parent / "output"
    identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    with output.open("w") as file:
        make = subprocess.Popen(
            ["make", "run", f"PORT={port}"],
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

    try:
        wait_for(listening, "make run to listen", timeout=600)
        yield output.read_text()
        started = psutil.Process(make.pid).children(recursive=True)
        os.killpg(make.pid, signal.SIGINT)
        wait_for(lambda: not any(map(is_alive, started)), "nginx to exit after Ctrl-C")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(make.pid, signal.SIGKILL)
        make.wait()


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
