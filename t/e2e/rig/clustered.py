"""Three nodes as one more kind of broker for the behaviour tests.

Those tests send everything on one connection, so the rig has node 1 lead what they use, and the
other two follow. Real clients and topics that a test makes itself use all three.
"""

from typing import Any

from . import api
from .broker import Settings
from .nodes import Node, Nodes
from .secured import SecuredNginx
from .wire import Connection


class Home(Node):
    """Node 1, which starts and closes the others too."""

    def start(self, ready: bool = True) -> None:
        super().start(ready=False)
        self.cluster.start()
        with self.connect() as conn:
            conn.call("FindCoordinator", 4, coordinator_keys=["any"])
            conn.call("FindCoordinator", 4, coordinator_keys=["any"], key_type=1)
            for each in conn.call("Metadata", 12, topics=None).topics:
                api.gather(conn, api.Topic(each.name, each.topic_id))

    def dial(
        self, tls: bool = False, server_name: str | None = None, timeout: float = 30
    ) -> Connection:
        conn = super().dial(tls, server_name, timeout)
        conn.replicas = list(self.replicas)
        return conn

    def check_log(self) -> None:
        for each in self.cluster:
            Node.check_log(each)

    def _discard(self) -> None:
        try:
            super()._discard()
        finally:
            del self.cluster.nodes[self.node_id]
            self.cluster.close()


class SecuredNode(SecuredNginx, Node):
    """The plugins stand at the level of `stream`, and the peer port needs no login."""

    def listens(self) -> list[str]:
        return [f"{self.port}", f"{self.tls_port} ssl", f"{self.certificate_port} ssl"]

    def server_block(self, ports: list[str], directives: str = "") -> str:
        """A server for each port, which advertises the same one of every node."""
        blocks = []
        for listen in ports:
            which = self.listens().index(listen)
            advertised = "".join(
                f"kafka_advertise {each.host}:{each.listens()[which].split()[0]} node={node_id}; "
                for node_id, each in self.cluster.nodes.items()
                if isinstance(each, SecuredNode)
            )
            blocks.append(super().server_block([listen], advertised + directives))
        return "\n".join(blocks)

    def servers(self) -> str:
        return f"{super().servers()}\n{self.peer_server()}"


class SecuredNodes(Nodes):
    node_class = SecuredNode


class SecuredHome(Home, SecuredNode):
    pass


def three_nodes(settings: Settings | None = None, secured: bool = False, **options: Any) -> Home:
    cluster = (SecuredNodes if secured else Nodes)((), settings, **options)
    home = cluster.nodes[1] = (SecuredHome if secured else Home)(cluster, 1, None, **options)
    for node_id in 2, 3:
        other = cluster.add(node_id)
        other.certificate, other.key = home.certificate, home.key
    home.nodes = home.replicas = tuple(cluster.nodes)
    return home
