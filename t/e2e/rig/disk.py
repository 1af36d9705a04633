"""States of the disk: a small file system to fill up, which needs root, and cold files."""

import contextlib
import errno
import os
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


def drop_from_page_cache(path: Path) -> None:
    kind = subprocess.run(["stat", "-f", "-c%T", path], check=True, capture_output=True).stdout
    if kind.strip() == b"tmpfs":
        pytest.skip("the temporary folder is in memory; point TMPDIR at a disk")
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
