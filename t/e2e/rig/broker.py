"""What nginx and Apache Kafka both offer a test: one node, on loopback, in a folder of its own."""

import contextlib
import os
import shutil
import signal
import ssl
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from .host import LOOPBACK, free_port, make_certificate, release_port, temp_folder, wait_for
from .wire import Connection

Settings = Mapping[str, object]


class Broker(ABC):
    """`with Broker(...)` starts it and then closes it. `settings` apply at each start."""

    host = LOOPBACK
    node_id = 1
    nodes: tuple[int, ...] = (1,)
    replicas: tuple[int, ...] = (1,)  # of the rig's topics

    def __init__(self, kind: str, settings: Settings | None) -> None:
        self.kind = kind
        self.settings = dict(settings or {})
        self.prefix = temp_folder(kind)
        self.data = self.prefix / "data"
        self.output = self.prefix / "output.log"
        self._ports: list[int] = []
        self.port = self.claim_port()
        self.tls_port = self.claim_port()
        self.certificate, self.key = make_certificate(self.prefix)
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self._discard()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def start(self) -> None:
        """Starts the broker and waits until it answers."""

    @abstractmethod
    def stop(self) -> None:
        """Stops the broker cleanly and waits until it is gone."""

    @abstractmethod
    def log(self) -> str:
        """Everything it has logged, across restarts."""

    @abstractmethod
    def check_log(self) -> None:
        """Fails on trouble logged since the last check."""

    def kill(self) -> None:
        """Ends every process with SIGKILL."""
        if self.process is None:
            return
        members = self.processes()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_for(lambda: not any(map(is_alive, members)), f"the end of {self.kind}")
        self.process = None

    def restart(self, clean: bool = True) -> None:
        if clean:
            self.stop()
        else:
            self.kill()
        self.start()

    def close(self) -> None:
        """Stops the broker, checks its log and removes its folder."""
        try:
            self.stop()
            self.check_log()
        finally:
            self._discard()

    def processes(self) -> list[psutil.Process]:
        """Every live process of the broker, found by process group so that orphans count."""
        leader = self.process
        return process_group(leader.pid) if leader else []

    def claim_port(self) -> int:
        """A free port, which is the broker's until it is closed."""
        self._ports.append(free_port())
        return self._ports[-1]

    def address(self, tls: bool = False) -> str:
        return f"{self.host}:{self.tls_port if tls else self.port}"

    def advertised(self, node: int, tls: bool = False) -> tuple[str, int]:
        """The host and port that clients are told for one of `nodes`."""
        return self.host, self.tls_port if tls else self.port

    def connect(
        self, tls: bool = False, server_name: str | None = None, timeout: float = 30
    ) -> Connection:
        """A connection that is ready for any request."""
        return self.dial(tls, server_name, timeout)

    def dial(
        self, tls: bool = False, server_name: str | None = None, timeout: float = 30
    ) -> Connection:
        """A connection on which nothing has been sent."""
        if not tls:
            return Connection(self.host, self.port, timeout=timeout)
        context = ssl.create_default_context(cafile=self.certificate)
        return Connection(self.host, self.tls_port, context, server_name, timeout)

    def partition_folder(self, topic_name: str, partition: int = 0) -> Path:
        return self.data / f"{topic_name}-{partition}"

    def wait_until_ready(self, timeout: float = 60) -> None:
        """Waits until the broker lists itself in Metadata."""

        def ready() -> bool:
            self._check_running()
            try:
                with self.connect(timeout=2) as conn:
                    return bool(conn.call("Metadata", 4, topics=[]).brokers)
            except OSError:
                return False

        try:
            wait_for(ready, f"{self.kind} to answer", timeout)
        except TimeoutError as error:
            error.add_note(self.log()[-4000:])
            raise

    def _discard(self) -> None:
        self.kill()
        shutil.rmtree(self.prefix)
        for port in self._ports:
            release_port(port)

    def _spawn(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        assert self.process is None, f"{self.kind} is running already"
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                cwd=self.prefix,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _check_running(self) -> None:
        assert self.process, f"{self.kind} was not started"
        status = self.process.poll()
        assert status is None, f"{self.kind} exited with {status}:\n{self.log()[-4000:]}"


def process_group(group: int) -> list[psutil.Process]:
    """Its live members."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getpgid(pid) == group:
                members.append(psutil.Process(pid))
    return list(filter(is_alive, members))


def is_alive(process: psutil.Process) -> bool:
    """A zombie counts as gone once its other threads are, since they hold its files."""
    try:
        dead = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return process.is_running() and not dead
    except psutil.NoSuchProcess:
        return False
