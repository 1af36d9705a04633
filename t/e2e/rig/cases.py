"""Parameters for behaviour tests, and the link to the documented differences from Kafka."""

import re
from typing import Any

import pytest

from . import schema
from .broker import Broker
from .host import REPO

COMPATIBILITY = REPO / "docs/compatibility.md"

writes_markers = pytest.mark.direct("the proxy refuses WriteTxnMarkers")


def versions(api: str, first: int = 0, last: int | None = None) -> pytest.MarkDecorator:
    """Runs a test with each `version` of an API; those that Kafka 4 dropped are marked so."""
    served = schema.stable_versions(api)
    cases: list[Any] = [
        pytest.param(n, id=f"v{n}", marks=[] if n in served else [pytest.mark.dropped])
        for n in range(first, served.stop if last is None else last + 1)
    ]
    return pytest.mark.parametrize("version", cases)


def differs(broker: Broker, row: str) -> bool:
    """Tells whether to expect our behaviour, which that row of the compatibility page states."""
    rows = re.findall(r"^\| `([a-z0-9-]+)` \|", COMPATIBILITY.read_text(), flags=re.MULTILINE)
    assert row in rows, f"{COMPATIBILITY} has no row {row}"
    return broker.kind == "nginx"
