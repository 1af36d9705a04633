"""What clients did and saw: one file of JSON lines for each, which all go by the same clock.

A value is "<writer>:<number>", where the numbers rise as the writer sends. A copy goes on with "="
and the value that it copies.
"""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO

PLAIN, TRANSACTED, COPIES = TOPICS = "plain", "transacted", "copies"
PARTITIONS = 3
GROUPS = "classic", "consumer", "copier"
SHARDS = 9  # of the offsets, so that each node has one that those leave alone

STRANDED = "librdkafka stayed with an old leader, and its reader was replaced"

Kind = Literal[
    "send",  # before the records leave; they have no offsets yet
    "ack",  # librdkafka has no offset for a batch that only the next one's success vouches for
    "end",  # of a transaction; one that has none may have ended either way
    "assign",  # a rebalance; the reader starts its entries afresh, where its group left off
    "read",
    "commit",
    "recall",  # the answer to a question about a group's offsets
    "log",  # a whole partition, once all is over
    "fault",
    "repair",
    "surrender",  # a client gives up on a call that has failed since `began`
    "note",
    "anomaly",  # one that a client or the harness has seen for itself
]


class Entry(NamedTuple):
    partition: int
    offset: int
    value: str = ""


@dataclass
class Event:
    kind: Kind
    client: str
    at: float
    began: float = 0
    topic: str = ""
    group: str = ""
    entries: list[Entry] = field(default_factory=list)
    transaction: str = ""
    text: str = ""

    # Of an end: its outcome. Of a read or a log: the isolation level. Of a commit: acknowledged.
    committed: bool = False

    # Of a send: the writer is not idempotent. Of a commit: a copy of it may still be on its way.
    may_repeat: bool = False

    # Of a recall: it does not wait for the markers of the last transaction.
    may_lag: bool = False


class Pen:
    def __init__(self, client: str, file: TextIO) -> None:
        self.client = client
        self.file = file

    def write(self, kind: Kind, **fields: Any) -> None:
        line = {"kind": kind, "client": self.client, "at": time.monotonic(), **fields}
        self.file.write(json.dumps(line) + "\n")
        self.file.flush()


class History:
    """Follows the files in a folder. The events of one client stay in their order."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events: list[Event] = []
        self._positions: dict[Path, int] = {}

    def catch_up(self) -> list[Event]:
        """The events since the last call."""
        news = []
        for path in sorted(self.folder.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._positions.setdefault(path, 0))
                text = file.read()
            whole = text[: text.rfind(b"\n") + 1]
            self._positions[path] += len(whole)
            for fields in map(json.loads, whole.splitlines()):
                entries = [Entry(*each) for each in fields.pop("entries", ())]
                news.append(Event(**fields, entries=entries))
        self.events += news
        return news
