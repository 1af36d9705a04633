"""Runs the system's nginx with the module under test."""

import functools
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import psutil

from .broker import Broker, Settings
from .host import MODULE, wait_for

_TROUBLE = re.compile(r"\[(alert|crit|emerg)\]|Sanitizer|runtime error:")


@functools.cache
def binary() -> str:
    found = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    if found is None:
        raise FileNotFoundError("nginx is not installed; run `make deps`")
    return found


@functools.cache
def stream_module() -> Path:
    options = subprocess.run([binary(), "-V"], check=True, capture_output=True, text=True).stderr
    (folder,) = re.findall(r"--modules-path=(\S+)", options)
    return Path(folder) / "ngx_stream_module.so"


class Nginx(Broker):
    """nginx with one broker, `main`, behind a plaintext and a TLS listener.

    `main`, `events`, `stream`, `broker` and `server` are extra directives for those blocks.
    `config` replaces the whole file: text, or a function from this object to text, which should
    begin with `preamble()`. Each is an attribute too, and `start`, `reload` and `test_config`
    write the file anew. Under a root master the workers run as nginx's default user.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        workers: int = 2,
        reuseport: bool = True,
        log_level: str = "info",
        main: str = "",
        events: str = "worker_connections 1024;",
        stream: str = "",
        broker: str = "",
        server: str = "",
        config: "str | Callable[[Nginx], str] | None" = None,
    ) -> None:
        super().__init__("nginx", settings)
        self.workers = workers
        self.reuseport = reuseport
        self.log_level = log_level
        self.main = main
        self.events = events
        self.stream = stream
        self.broker = broker
        self.server = server
        self.config = config
        self.config_file = self.prefix / "nginx.conf"
        self.pid_file = self.prefix / "nginx.pid"

        # One file takes the error log and stderr, where sanitizers report.
        self.error_log = self.output
        self.error_log.touch()
        self._allowed: list[str] = []
        self._checked = 0

    def preamble(self) -> str:
        """The top level of a configuration: modules, processes, log and `events`."""
        return f"""\
load_module {stream_module()};
load_module {MODULE};
daemon off;
worker_processes {self.workers};
pid {self.pid_file};
error_log {self.error_log} {self.log_level};
env ASAN_OPTIONS;
env UBSAN_OPTIONS;
{self.main}
events {{ {self.events} }}
"""

    def stream_block(self) -> str:
        settings = "".join(f'config {key} "{value}"; ' for key, value in self.settings.items())
        return f"""\
stream {{
    {self.stream}
    kafka_broker main {{
        path {self.data};
        {settings}
        {self.broker}
    }}
{self.servers()}
}}
"""

    def servers(self) -> str:
        return self.server_block([f"{self.port}", f"{self.tls_port} ssl"])

    def server_block(self, ports: list[str], directives: str = "") -> str:
        """A server of `main`. Each of `ports` may go on with parameters of `listen`."""
        reuseport = "reuseport" if self.reuseport else ""
        listens = "\n        ".join(f"listen {self.host}:{each} {reuseport};" for each in ports)
        return f"""\
    server {{
        {listens}
        ssl_certificate {self.certificate};
        ssl_certificate_key {self.key};
        kafka main;
        {self.server}
        {directives}
    }}"""

    def write_config(self) -> None:
        text = self.config(self) if callable(self.config) else self.config
        self.config_file.write_text(text or self.preamble() + self.stream_block())

    def command(self, *arguments: str) -> list[str]:
        paths = ["-p", f"{self.prefix}/", "-c", str(self.config_file), "-e", "stderr"]
        return [binary(), *paths, *arguments]

    def environment(self) -> dict[str, str]:
        preload = os.environ.get("KAFKA_PRELOAD")
        return dict(os.environ) | ({"LD_PRELOAD": preload} if preload else {})

    def test_config(self) -> subprocess.CompletedProcess[str]:
        """Runs `nginx -t`; its messages are in `stderr`."""
        self.write_config()
        command = self.command("-t")
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True)

    def start(self, ready: bool = True) -> None:
        """With `ready` false, waits only for the workers and not for a broker on `port`."""
        self.write_config()
        self._spawn(self.command(), self.environment())
        if ready:
            self.wait_until_ready(timeout=20)
        self._wait_for_workers(besides=set())

    def reload(self, wait: bool = True) -> list[int]:
        """Waits until the new workers run and the old accept no more; returns the old ones."""
        old = self.worker_pids()
        self.write_config()
        self.send_signal(signal.SIGHUP)
        if wait:
            self._wait_for_workers(besides=set(old))
            wait_for(lambda: not set(old) & set(self.worker_pids()), "old workers to stand down")
        return old

    def stop(self) -> None:
        if self.process is None:
            return
        if self.process.poll() is None:
            self.send_signal(signal.SIGQUIT)
        try:
            wait_for(lambda: not self.processes(), "nginx to exit after QUIT", timeout=20)
        except TimeoutError as error:
            error.add_note(self.log()[-4000:])
            raise
        status = self.process.wait()
        self.process = None
        assert status == 0, f"nginx exited with {status}:\n{self.log()[-4000:]}"

    @property
    def is_started(self) -> bool:
        return self.process is not None

    @property
    def master_pid(self) -> int:
        assert self.process, "nginx is not running"
        return self.process.pid

    def send_signal(self, number: int) -> None:
        os.kill(self.master_pid, number)

    def worker_pids(self) -> list[int]:
        """The workers that accept connections, without those that are shutting down."""
        pids = []
        for child in psutil.Process(self.master_pid).children():
            try:
                if " ".join(child.cmdline()).strip() == "nginx: worker process":
                    pids.append(child.pid)
            except psutil.NoSuchProcess:
                continue
        return sorted(pids)

    def kill_worker(self, pid: int) -> None:
        """Ends a worker with SIGKILL and waits for its replacement."""
        self.allow_log(rf"worker process {pid} exited on signal 9")
        os.kill(pid, signal.SIGKILL)
        self._wait_for_workers(besides={pid})

    def kill_workers(self) -> None:
        """Kills each present worker in turn, and so whichever holds a duty at the start."""
        for pid in self.worker_pids():
            self.kill_worker(pid)

    def log(self) -> str:
        return self.error_log.read_text(errors="replace")

    def log_lines(self, pattern: str) -> list[str]:
        return [line for line in self.log().splitlines() if re.search(pattern, line)]

    def wait_for_log(self, pattern: str, timeout: float = 10) -> list[str]:
        return wait_for(lambda: self.log_lines(pattern), f"a log line like {pattern!r}", timeout)

    def allow_log(self, pattern: str) -> None:
        """Lets matching lines through `check_log`."""
        self._allowed.append(pattern)

    def check_log(self) -> None:
        with self.error_log.open("rb") as file:
            file.seek(self._checked)
            lines = file.read().decode(errors="replace").splitlines()
            self._checked = file.tell()

        for number, line in enumerate(lines):
            if _TROUBLE.search(line) and not any(re.search(p, line) for p in self._allowed):
                report = "\n".join(lines[max(number - 5, 0) : number + 60])
                raise AssertionError(f"nginx logged trouble: {line}\n\n{report}")

    def _wait_for_workers(self, besides: set[int]) -> None:
        def running() -> bool:
            self._check_running()
            return len(set(self.worker_pids()) - besides) >= self.workers

        wait_for(running, f"{self.workers} workers", timeout=20)
