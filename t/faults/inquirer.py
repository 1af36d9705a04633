"""Asks every node for the groups' offsets, as a client with outdated metadata would."""

import contextlib
import itertools
import time

from rig import api, groups
from rig.errors import Error
from rig.nodes import Nodes
from rig.wire import Connection

from .history import GROUPS, PARTITIONS, PLAIN, SHARDS, Entry, Pen

TOPIC = api.Topic(PLAIN)


class Inquirer:
    """A deposed coordinator is silent where a write waits, so it also has quiet groups of its own.

    Each is alone in its partition, and gets a commit only when another node answers for it.
    """

    def __init__(self, nodes: Nodes, pen: Pen) -> None:
        self.nodes = nodes
        self.pen = pen
        self.offsets = itertools.count(1)
        by_shard = {groups.partition_of(it, SHARDS): it for it in map(str, range(10 * SHARDS))}
        busy = {groups.partition_of(each, SHARDS) for each in GROUPS}
        self.coordinators = {name: 0 for shard, name in by_shard.items() if shard not in busy}

    def make_round(self) -> None:
        for node in self.nodes.running():
            with contextlib.suppress(OSError), node.connect(timeout=0.3) as conn:
                for group in *self.coordinators, *GROUPS:
                    last = self.coordinators.get(group, node.node_id)
                    moved = self._recall(conn, group, node.node_id) and last != node.node_id
                    if moved and self._commit(conn, group):
                        self.coordinators[group] = node.node_id
        time.sleep(0.1)

    def _recall(self, conn: Connection, group: str, node_id: int) -> bool:
        began = time.monotonic()
        reply = groups.fetch_offsets(conn, group, {TOPIC: [*range(PARTITIONS)]})
        entries = [
            Entry(each.partition_index, each.committed_offset)
            for topic in reply.topics
            for each in topic.partitions
            if reply.error_code == each.error_code == Error.NONE
        ]
        about = {"topic": PLAIN, "group": group, "text": f"node {node_id}", "entries": entries}
        if entries:
            self.pen.write("recall", began=began, may_lag=group == "copier", **about)
        return bool(entries)

    def _commit(self, conn: Connection, group: str) -> bool:
        entry, done = Entry(0, next(self.offsets)), False
        try:
            done = groups.commit(conn, group, TOPIC, entry.offset) == Error.NONE
        finally:
            about = {"topic": PLAIN, "group": group, "entries": [entry]}
            self.pen.write("commit", committed=done, may_repeat=not done, **about)
        return done
