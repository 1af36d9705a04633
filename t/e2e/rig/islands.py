"""A cluster whose nodes have a network namespace each, so that nftables can part them."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .namespaces import Network
from .nodes import Node, Nodes

CLIENT_SUBNET = "10.6.0"

# The last two stop only the connections that one side has dialled.
WAYS = {
    "in": ("input", "ip saddr"),
    "out": ("postrouting", "ip daddr"),
    "dialled": ("input", "tcp dport {own} ip saddr"),
    "dialling": ("postrouting", "tcp sport != {own} ip daddr"),
}
BOTH = "in", "out"


def _run(network: Network, command: str, script: str) -> None:
    with network.entered():
        subprocess.run(command.split(), input=script, text=True, check=True)


class Island(Node):
    """Clients and peers reach it at different addresses."""

    def __init__(self, cluster: "Islands", node_id: int, rack: str | None, **options: Any) -> None:
        super().__init__(cluster, node_id, rack, **options)
        self.host = f"{CLIENT_SUBNET}.{node_id % 250 + 1}"
        self.cluster_hub = cluster.hub
        self.network = cluster.networks.enter_context(Network())
        cable = f"link add name node{node_id} master hub up type veth peer name eth0"
        cable += f" address 02:00:00:00:00:{node_id:02x}"  # a successor takes it over
        _run(cluster.hub, "ip -batch -", f"{cable} netns {self.network.path}\n")
        addresses = [f"address add {each}/24 dev eth0\n" for each in (self.host, self.peer_host)]
        _run(self.network, "ip -batch -", "".join([*addresses, "link set eth0 up\n"]))

    def cut_off(
        self, *others: Node, ways: Sequence[str] = BOTH
    ) -> contextlib.AbstractContextManager[None]:
        """Drops its packets to and from those peers, by default all. Clients still reach it."""
        peers = others or [each for each in self.cluster if each is not self]
        return self._dropping(", ".join(each.peer_host for each in peers), ways)

    def unplugged(self) -> contextlib.AbstractContextManager[None]:
        return self._dropping("10.6.0.0/16", BOTH)

    @contextlib.contextmanager
    def _dropping(self, hosts: str, ways: Sequence[str]) -> Iterator[None]:
        chains = [
            f"chain {hook} {{ type filter hook {hook} priority 0;"
            f" {match.format(own=self.peer_port)} {{ {hosts} }} drop; }}"
            for hook, match in map(WAYS.__getitem__, ways)
        ]
        _run(self.network, "nft -f -", "\n".join(["table ip cut {", *chains, "}\n"]))
        try:
            yield
        finally:
            _run(self.network, "nft -f -", "delete table ip cut\n")

    def _discard(self) -> None:
        _run(self.cluster_hub, "ip -batch -", f"link delete node{self.node_id}\n")
        super()._discard()

    def _spawn(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        with self.network.entered():
            super()._spawn(command, env)


class Islands(Nodes):
    """Until it is closed, the calling thread is in the network that joins them."""

    node_class: Callable[..., Node] = Island
    peer_subnet = "10.6.1"

    def __init__(self, **options: Any) -> None:
        self.networks = contextlib.ExitStack()
        self.hub = self.networks.enter_context(Network())
        bridge = f"link add name hub up type bridge\naddress add {CLIENT_SUBNET}.1/24 dev hub\n"
        _run(self.hub, "ip -batch -", bridge)
        super().__init__(**options)
        self.networks.enter_context(self.hub.entered())

    def close(self) -> None:
        with self.networks:
            super().close()
