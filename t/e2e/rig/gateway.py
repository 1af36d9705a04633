"""Runs the system's nginx as a proxy for any Kafka addresses.

`port` is a plaintext bootstrap address, with a port for each node. `tls_port` is a TLS one, whose
nodes are told apart by SNI or, with `routing="port"`, by ports of their own.
"""

import contextlib
import random
import ssl
from collections.abc import Iterable, Sequence
from typing import Any

from .authority import Authority
from .host import LOOPBACK, claim
from .namespaces import add_name
from .nginx import Nginx
from .secured import SecuredNginx
from .wire import Connection

SNI = "sni"
PORT = "port"


class Gateway(Nginx):
    """`upstream` is one address for `kafka_pass`, or the `server` lines of an `upstream` block.

    `nodes` are the ids that get a port. By SNI, node 7 is "b7." and `domain`, a name that no
    resolver knows: `dial_node` needs none. `stream` and `server` are extra directives, and the
    other options are `Nginx`'s too. Starting it sends nothing upstream.
    """

    def __init__(
        self,
        upstream: str | Sequence[str],
        *,
        nodes: Iterable[int] = (1,),
        routing: str = SNI,
        domain: str = "kafka.test",
        **options: Any,
    ) -> None:
        self._claims = contextlib.ExitStack()
        super().__init__(**options)
        self.upstream = upstream
        self.nodes = tuple(nodes)
        self.routing = routing
        self.domain = domain
        self._bases: dict[int, int] = {}

        # `certificate` is what clients trust, and `identity` what the listeners present.
        issuer = Authority(self.prefix)
        names = f"subjectAltName=DNS:localhost,IP:{LOOPBACK},DNS:{domain},DNS:*.{domain}"
        self.identity = issuer.issue("/CN=localhost", "-addext", names)
        self.certificate = issuer.certificate

    def claim_port(self) -> int:
        """Its neighbours stay unused, so that it is never taken for one of a range of nodes."""
        return self._claim_ports((0, 1, 2)) + 1

    def _claim_ports(self, offsets: Sequence[int]) -> int:
        """Claims a base plus each offset, as `host.free_port` claims one port."""
        for base in random.SystemRandom().sample(range(12000, 32000 - max(offsets)), 200):
            with contextlib.suppress(OSError), contextlib.ExitStack() as claims:
                for each in offsets:
                    claims.enter_context(claim(base + each))
                self._claims.push(claims.pop_all())
                return base
        raise OSError(f"no free ports at offsets {offsets}")

    def _discard(self) -> None:
        with self._claims:
            super()._discard()

    def base_port(self, listener: int) -> int:
        """The port of node 0 among those that go with a bootstrap port."""
        if listener not in self._bases:
            self._bases[listener] = self._claim_ports(self.nodes)
        return self._bases[listener]

    def advertised(self, node: int, tls: bool = False) -> tuple[str, int]:
        """The host and port that clients are told."""
        listener = self.tls_port if tls else self.port
        if tls and self.routing == SNI:
            return f"b{node}.{self.domain}", listener
        return self.host, self.base_port(listener) + node

    def publish_names(self) -> None:
        """Makes the nodes' names resolve, for real clients. It needs root."""
        for node in self.nodes:
            add_name(f"b{node}.{self.domain}", self.host)

    def dial_node(self, node: int, tls: bool = False, timeout: float = 30) -> Connection:
        """A connection to a node's advertised address, on which nothing has been sent."""
        name, port = self.advertised(node, tls)
        context = ssl.create_default_context(cafile=self.certificate) if tls else None
        return Connection(self.host, port, context, name, timeout)

    def start(self, ready: bool = False) -> None:
        super().start(ready)

    def stream_block(self) -> str:
        block = ""
        if not isinstance(self.upstream, str):
            block = f"upstream cluster {{ {''.join(f'server {each}; ' for each in self.upstream)}}}"
        return f"stream {{\n    {self.stream}\n    {block}\n{self.servers()}\n}}\n"

    def server_block(self, ports: list[str], directives: str = "") -> str:
        """One server for each of `ports`, since each advertises addresses of its own."""
        return "\n".join(self._server(each, directives) for each in ports)

    def _server(self, listen: str, directives: str) -> str:
        first, *parameters = listen.split()
        ports = [int(first)]
        if "ssl" in parameters and self.routing == SNI:
            pattern = f"b$kafka_node_id.{self.domain}:{first}"
        else:
            base = self.base_port(ports[0])
            pattern = f"{self.host}:{base}+$kafka_node_id"
            ports += [base + node for node in self.nodes]

        rest = " ".join([*parameters, "reuseport" if self.reuseport else ""])
        listens = "\n        ".join(f"listen {self.host}:{port} {rest};" for port in ports)
        return f"""\
    server {{
        {listens}
        ssl_certificate {self.identity.certificate};
        ssl_certificate_key {self.identity.key};
        kafka_pass {self.upstream if isinstance(self.upstream, str) else "cluster"};
        kafka_advertise {pattern};
        {self.server}
        {directives}
    }}"""


class SecuredGateway(Gateway, SecuredNginx):
    """Ends SASL and enforces ACLs itself, with the users and options of a `SecuredNginx`.

    To enforce them on logins that pass through, give `sasl_lines=" "`.
    """
