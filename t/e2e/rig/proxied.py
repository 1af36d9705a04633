"""The proxy and what it fronts, as one more kind of broker for the behaviour tests.

Those tests send everything on one connection, so the rig's connections go through the proxy to
node 1, by its advertised name or port, and a cluster keeps its partitions there. Real clients
bootstrap, which leads them to the other nodes.
"""

import ssl
from collections.abc import Sequence
from typing import Any

from .broker import Broker, Settings
from .cluster import Cluster
from .gateway import PORT, SNI, Gateway
from .kafka import Kafka
from .nginx import Nginx
from .secured import Secured, SecuredKafka, SecuredNginx
from .wire import Connection


class Proxied(Gateway):
    """Starts and closes `behind` too. `kind`, `data` and `settings` are those of its node 1.

    Under SNI routing the rig's connections use TLS whatever a test asks for, so that they carry a
    name. A real client in plaintext has none to send, and is routed by port.
    """

    def __init__(self, behind: Broker | Cluster, routing: str) -> None:
        self.behind = behind
        self.brokers: Sequence[Broker] = (
            list(behind.nodes.values()) if isinstance(behind, Cluster) else [behind]
        )
        home, *others = self.brokers

        # A connection to node 1 that was taken for a bootstrap one would reach another node.
        bootstrap = [each.address() for each in others or [home]]
        super().__init__(bootstrap, nodes=[each.node_id for each in self.brokers], routing=routing)
        self.kind, self.data, self.settings = home.kind, home.data, home.settings
        if routing == SNI:
            self.publish_names()

    def start(self, ready: bool = True) -> None:
        self.behind.start()
        super().start(ready)

    def restart(self, clean: bool = True) -> None:
        """Restarts node 1, and leaves the proxy running."""
        self.brokers[0].restart(clean)
        self.wait_until_ready()

    def dial(
        self, tls: bool = False, server_name: str | None = None, timeout: float = 30
    ) -> Connection:
        tls = tls or self.routing == SNI
        name, port = self.advertised(self.node_id, tls)
        context = ssl.create_default_context(cafile=self.certificate) if tls else None
        return Connection(self.host, port, context, server_name or name, timeout)

    def log(self) -> str:
        """Node 1's, and then the proxy's."""
        return self.brokers[0].log() + super().log()

    def check_log(self) -> None:
        super().check_log()
        for each in self.brokers:
            each.check_log()

    def _discard(self) -> None:
        try:
            super()._discard()
        finally:
            self.behind.close()


class SecuredProxied(Secured, Proxied):
    """Logins pass through, and the ACLs are the upstream's."""


def front_cluster(routing: str, settings: Settings) -> Broker:
    return Proxied(Cluster(settings, cordoned=True), routing)


def front_kafka(
    routing: str, settings: Settings | None, secured: bool = False, **options: Any
) -> Broker:
    if secured:
        return SecuredProxied(SecuredKafka(settings, **options), routing, **options)
    return Proxied(Kafka(settings), routing)


def front_nginx(settings: Settings | None, secured: bool = False, **options: Any) -> Broker:
    """Routes by port, which needs no host names and so no root."""
    if secured:
        return SecuredProxied(SecuredNginx(settings, **options), PORT, **options)
    return Proxied(Nginx(settings), PORT)
