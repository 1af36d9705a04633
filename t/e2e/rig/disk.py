"""A small file system of a test's own, to fill up. Mounting it needs root."""

import contextlib
import errno
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from .host import temp_folder


@contextlib.contextmanager
def mounted() -> Iterator[Path]:
    folder = temp_folder("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m,mode=755", "small", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
    folder.rmdir()


def fill(path: Path) -> None:
    with path.open("ab", buffering=0) as file, pytest.raises(OSError) as failure:
        while True:
            file.write(bytes(1 << 16))
    assert failure.value.errno == errno.ENOSPC
