"""Host names and networks that only the tests see. Making them needs root.

A namespace belongs to the calling thread, and to the threads and processes that it starts later.
"""

import contextlib
import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000
HOSTS = Path("/etc/hosts")

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int) -> None:
    if getattr(_libc, function)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}; these tests need root")


@functools.cache
def own_mounts() -> None:
    """From now on, no other process sees what this one mounts, or keeps it from going."""
    _call("unshare", CLONE_NEWNS)
    subprocess.run(["mount", "--make-rslave", "/"], check=True)


@functools.cache
def _own_hosts() -> Path:
    """Covers the machine's file with a copy, in a mount namespace."""
    own_mounts()
    with tempfile.NamedTemporaryFile("w") as copy:
        print(HOSTS.read_text(), file=copy, flush=True)
        os.chmod(copy.name, 0o644)
        subprocess.run(["mount", "--bind", copy.name, HOSTS], check=True)
    return HOSTS


@functools.cache
def add_name(name: str, address: str) -> None:
    """Makes the name resolve, in any language, for the rest of the run."""
    with _own_hosts().open("a") as file:
        file.write(f"{address} {name}\n")


def _current_network() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    before = _current_network()
    try:
        yield
    finally:
        _call("setns", before, CLONE_NEWNET)
        os.close(before)


class Network:
    """A network namespace with loopback, the given addresses, and no way out."""

    def __init__(self, *addresses: str) -> None:
        with _returning():
            _call("unshare", CLONE_NEWNET)
            self._file = _current_network()
            self.path = f"/proc/{os.getpid()}/fd/{self._file}"
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            for each in addresses:
                subprocess.run(["ip", "address", "add", f"{each}/32", "dev", "lo"], check=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """A socket that is made within the block stays in this network."""
        with _returning():
            _call("setns", self._file, CLONE_NEWNET)
            yield
