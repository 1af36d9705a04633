"""Records, delays or fails the system calls of a test's own nginx, with strace."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .host import wait_for
from .nginx import Nginx
from .wire import Connection

SYNCS = "fsync,fdatasync,syncfs,sync_file_range"
READS = "read,readv,pread64,preadv,preadv2,readahead"
WRITES = "write,writev,pwrite64,pwritev,pwritev2,sendto,sendmsg,sendfile"

_LINE = re.compile(r"([\d.]+) (\w+)\((.*)\) += (-?\d+).* <([\d.]+)>")


@dataclass(frozen=True)
class Call:
    """In `arguments`, each descriptor is followed by its path or its addresses."""

    thread: int
    name: str
    arguments: str
    result: int
    began: float
    ended: float

    def is_on(self, conn: Connection) -> bool:
        return f":{conn.socket.getsockname()[1]}]>" in self.arguments


class Trace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def calls(self, names: str, about: str = "") -> list[Call]:
        """The finished calls with one of these names and with `about` in their arguments."""
        found = []
        for file in self.folder.glob("thread.*"):
            for began, name, arguments, result, took in _LINE.findall(file.read_text()):
                if name in names.split(",") and about in arguments:
                    span = float(began), float(began) + float(took)
                    found.append(Call(int(file.suffix[1:]), name, arguments, int(result), *span))
        return sorted(found, key=lambda call: call.began)


@contextlib.contextmanager
def tracing(
    nginx: Nginx,
    names: str,
    inject: str | None = None,
    follow: bool = True,
    path: Path | str | None = None,
) -> Iterator[Trace]:
    """The trace outlives the block. `follow` adds the other threads, and later workers.

    With `path`, only calls that name that file, or a descriptor of it, are touched.
    """
    folder = Path(tempfile.mkdtemp(dir=nginx.prefix))
    pids = [nginx.master_pid, *nginx.worker_pids()]
    command = ["strace", "--output-separately", f"-o{folder}/thread", "-ttt", "-T", "-yy", "-s0"]
    command += [f"-etrace={names}"] + (["--follow-forks"] if follow else [])
    command += [f"-einject={inject}"] if inject else []
    command += [f"--trace-path={path}"] if path else []
    messages = folder / "messages"

    def attached() -> bool:
        assert strace.poll() is None, messages.read_text()
        return all(f"Process {pid} attached" in messages.read_text() for pid in pids)

    with messages.open("w") as output:
        strace = subprocess.Popen([*command, *(f"-p{pid}" for pid in pids)], stderr=output)
    try:
        wait_for(attached, "strace to attach")
        yield Trace(folder)
    finally:
        strace.terminate()
        strace.wait()
