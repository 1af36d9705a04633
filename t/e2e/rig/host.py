"""What the rig takes from the machine: paths, ports, folders, a certificate and time."""

import contextlib
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
REPO = Path(__file__).resolve().parents[3]

# KAFKA_BUILD picks the build under test; what scripts/test-deps.sh installs serves every build.
BUILD = REPO / os.environ.get("KAFKA_BUILD", "build")
MODULE = BUILD / "ngx_stream_kafka_module.so"
TOOL = BUILD / "ngx-kafka"
KAFKA_PYTHON_2 = REPO / "build/kafka-python-2"
DAEMONS = REPO / "build/daemons"

KAFKA_4 = "4.4.0"
KAFKA_3 = "3.9.1"

_port_claims: dict[int, socket.socket] = {}


def kafka_jars(version: str) -> Path:
    folder = REPO / "build/kafka" / version
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing; run scripts/test-deps.sh")
    return folder


def claim(port: int) -> socket.socket:
    """Keeps other test runs off a port until the result is closed. Fails if the port is taken.

    The claim is an abstract socket: with `reuseport`, two runs would share a port with no error.
    """
    with socket.socket(socket.AF_UNIX) as made:
        made.bind(f"\0nginx-kafka-test-port-{port}")
        socket.create_server((LOOPBACK, port)).close()
        return made.dup()


def free_port() -> int:
    """Returns a port that stays ours across restarts of whatever listens on it.

    It lies below the ephemeral range, so no outgoing connection takes it.
    """
    # A claim made in one network namespace is not seen in another.
    for port in set(random.SystemRandom().sample(range(12000, 32000), 200)) - set(_port_claims):
        with contextlib.suppress(OSError):
            _port_claims[port] = claim(port)
            return port
    raise OSError("no free port between 12000 and 32000")


def release_port(port: int) -> None:
    _port_claims.pop(port).close()


def temp_folder(name: str) -> Path:
    """Makes a folder that unprivileged workers can enter, which pytest's own are not."""
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-"))
    folder.chmod(0o755)
    return folder


def make_certificate(folder: Path) -> tuple[Path, Path]:
    """Writes a self-signed certificate for the loopback names; returns it and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=localhost"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", f"subjectAltName=DNS:localhost,IP:{LOOPBACK}"]
    command += ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.01)
    return result


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@contextlib.contextmanager
def running(*command: object, log: Path) -> Iterator[None]:
    """Runs a daemon in the foreground. A failure inside the block shows what it has written."""
    with log.open("w") as output:
        process = subprocess.Popen([*map(str, command)], stdout=output, stderr=output)
    try:
        yield
    except Exception as error:
        error.add_note(log.read_text()[-4000:])
        raise
    finally:
        process.terminate()
        process.wait()
