"""nginx as a daemon, since a master that is still its starter's child ignores USR2."""

import os
import signal

import psutil

from .broker import process_group
from .host import wait_for
from .nginx import Nginx


class Daemon(Nginx):
    """The first master leads a process group, which masters of later binaries stay in."""

    _group: int | None = None

    def preamble(self) -> str:
        return super().preamble().replace("daemon off;", "env LD_PRELOAD;")

    def start(self, ready: bool = True) -> None:
        self.write_config()
        self.pid_file.unlink(missing_ok=True)
        self._spawn(self.command(), self.environment())
        assert self.process and self.process.wait() == 0, self.log()
        self.process = None
        self._group = wait_for(self._written_pid, "the pid file")
        # Debian's nginx writes the file before the daemon has made its group.
        wait_for(self.processes, "the daemon's process group")
        if ready:
            self.wait_until_ready(timeout=20)
        self._wait_for_workers(besides=set())

    def start_new_binary(self) -> int:
        """Sends USR2, waits for the new master's workers, and returns the old master."""
        old = self.master_pid
        self.send_signal(signal.SIGUSR2)
        wait_for(lambda: self._written_pid() not in (None, old), "a new master")
        self._wait_for_workers(besides=set())
        return old

    def stop(self) -> None:
        if self.processes():
            self.send_signal(signal.SIGQUIT)
            wait_for(lambda: not self.processes(), "nginx to exit after QUIT", timeout=20)
        self._group = None

    def kill(self) -> None:
        if self._group and self.processes():
            os.killpg(self._group, signal.SIGKILL)
            wait_for(lambda: not self.processes(), "the end of nginx")
        self._group = None

    @property
    def is_started(self) -> bool:
        return self._group is not None

    @property
    def master_pid(self) -> int:
        return wait_for(self._written_pid, "the pid file")

    def processes(self) -> list[psutil.Process]:
        return process_group(self._group) if self._group else []

    def _written_pid(self) -> int | None:
        try:
            return int(self.pid_file.read_text())
        except (FileNotFoundError, ValueError):
            return None

    def _check_running(self) -> None:
        assert self.processes(), f"nginx has exited:\n{self.log()[-4000:]}"
