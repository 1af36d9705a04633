"""Searches the memory of a test's own worker, as whoever gets its core dump could."""

from pathlib import Path

import pytest

from .nginx import Nginx

_STRETCH = 300


def remembers(nginx: Nginx, secret: bytes) -> bool:
    """Looks for stretches longer than what registers keep. `secret` must be a few times as long."""
    (pid,) = nginx.worker_pids()
    maps = Path(f"/proc/{pid}/maps").read_text()
    if "libasan" in maps:
        pytest.skip("ASan maps terabytes")
    stretches = [secret[at : at + _STRETCH] for at in range(0, len(secret) - _STRETCH, _STRETCH)]
    assert len(stretches) > 2

    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for span, rights, *_ in map(str.split, maps.splitlines()):
            start, end = (int(each, 16) for each in span.split("-"))
            if rights == "rw-p":
                memory.seek(start)
                data = memory.read(end - start)
                if any(each in data for each in stretches):
                    return True
    return False
