"""Runs Apache Kafka as a cluster of several brokers."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from .broker import Settings
from .host import LOOPBACK, wait_for
from .kafka import QUICK_JVM, Kafka, new_id
from .wire import Connection

NODES = (1, 2, 1001)

# Gives the context in which a node runs and is dialled, as `Network.entered` does.
Place = Callable[[], contextlib.AbstractContextManager[None]]


class Node(Kafka):
    """A broker of a cluster. The one made without a `controller` is the controller as well."""

    def __init__(
        self, node_id: int, host: str, controller: "Node | None", settings: Settings, place: Place
    ) -> None:
        super().__init__(settings, jvm_options=(*QUICK_JVM, "-Xms64m", "-Xmx384m"))
        self.place = place
        self.node_id = node_id
        self.host = host
        self.controller = controller or self
        self.cluster_id = self.controller.cluster_id

    def listeners(self) -> dict[str, int]:
        return {"PLAINTEXT": self.port}

    def properties(self) -> dict[str, object]:
        own = super().properties()
        if self.controller is self:
            return own
        return own | {
            "process.roles": "broker",
            "listeners": own["advertised.listeners"],
            "controller.quorum.voters": self.controller.properties()["controller.quorum.voters"],
        }

    def format(self) -> None:
        """A mere broker needs only to know who it is, which is not worth the start of a JVM."""
        if self.controller is self:
            super().format()
            return
        self.data.mkdir()
        identity = f"cluster.id={self.cluster_id}\nnode.id={self.node_id}\ndirectory.id={new_id()}"
        (self.data / "meta.properties").write_text(f"version=1\n{identity}\n")

    def dial(
        self, tls: bool = False, server_name: str | None = None, timeout: float = 30
    ) -> Connection:
        with self.place():
            return super().dial(tls, server_name, timeout)

    def _spawn(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        with self.place():
            super()._spawn(command, env)


class Cluster:
    """`with Cluster(...)` starts it and then closes it. `hosts` has each node's host, by id.

    The first node, `home`, is the only controller. With `cordoned`, Kafka puts no partition on the
    others, so that one connection to `home` reaches every leader and every coordinator.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        hosts: Mapping[int, str] | None = None,
        cordoned: bool = False,
        place: Place = contextlib.nullcontext,
    ) -> None:
        self.place = place
        self.settings = dict(settings or {})
        self.nodes: dict[int, Node] = {}
        self._stack = contextlib.ExitStack()
        for node_id, host in (hosts or dict.fromkeys(NODES, LOOPBACK)).items():
            node = self.add(node_id, host)
            if cordoned and node is not self.home:
                node.settings["cordoned.log.dirs"] = "*"

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def home(self) -> Node:
        return next(iter(self.nodes.values()))

    def add(self, node_id: int, host: str = LOOPBACK) -> Node:
        """Makes a node that is not yet started."""
        node = Node(node_id, host, self.home if self.nodes else None, self.settings, self.place)
        self._stack.callback(node.close)
        self.nodes[node_id] = node
        return node

    def start(self) -> None:
        for each in self.nodes.values():
            each.start(ready=False)
        for each in self.nodes.values():
            each.wait_until_ready(timeout=120)
        self.wait_until_agreed()

    def close(self) -> None:
        self._stack.close()

    def wait_until_agreed(self) -> None:
        """Waits until each running node lists exactly the running nodes, where they are now."""
        running = [each for each in self.nodes.values() if each.process]
        wanted = {each.node_id: (each.host, each.port) for each in running}
        for each in running:
            with each.connect() as conn:
                wait_for(lambda: listed_nodes(conn) == wanted, f"the nodes {wanted}", timeout=60)


def listed_nodes(conn: Connection) -> dict[int, tuple[str, int]]:
    """The host and port of each broker in Metadata."""
    brokers = conn.call("Metadata", 12, topics=[]).brokers
    return {each.node_id: (each.host, each.port) for each in brokers}
