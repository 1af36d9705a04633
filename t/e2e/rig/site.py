"""A Kafka cluster on a private network, which clients reach through the proxy or not at all.

The brokers and the proxy share one network namespace. The test and its clients are in another,
where a `Tap` stands in for the proxy's addresses. The rig's connections to a node go straight in.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import api
from .broker import Settings
from .clients import librdkafka_settings
from .cluster import Cluster, Node
from .errors import Error
from .gateway import SNI, Gateway
from .host import wait_for
from .namespaces import Network, add_name
from .schema import Struct
from .tap import Tap
from .wire import Connection

# Brokers advertise names and bare addresses alike. The spare ones are for nodes that come or move.
NAMES = {"k1.corp.test": "10.77.0.1", "k3.corp.test": "10.77.0.3", "spare.corp.test": "10.77.0.4"}
HOSTS = {1: "k1.corp.test", 2: "10.77.0.2", 1001: "k3.corp.test"}
SPARE_NAME, SPARE_ADDRESS, SPARE_NODE = "spare.corp.test", "10.77.0.5", 3
INTERNAL = re.compile(rb"corp\.test|10\.77\.0\.")

REPLICATED = {
    "offsets.topic.num.partitions": 3,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "share.coordinator.state.topic.num.partitions": 3,
    "auto.leader.rebalance.enable": "false",
}


class Site(Cluster):
    """Within `with Site()`, the calling thread is in the clients' network."""

    def __init__(self, settings: Settings | None = None) -> None:
        for name, address in NAMES.items():
            add_name(name, address)
        self.inside = Network(*NAMES.values(), HOSTS[2], SPARE_ADDRESS)
        super().__init__({**REPLICATED, **(settings or {})}, hosts=HOSTS, place=self.inside.entered)
        self._stack.enter_context(self.inside)

    def start(self) -> None:
        outside = self._stack.enter_context(Network())
        self._stack.enter_context(outside.entered())
        super().start()
        for node in self.nodes.values():
            self._wait_for_coordinators(node)

    @staticmethod
    def _wait_for_coordinators(node: Node) -> None:
        with node.connect() as conn:
            wait_for(lambda: conn.call("FindCoordinator", 3).node_id >= 0, "the offsets topic")
            wait_for(lambda: conn.call("ListGroups", 0).error_code == Error.NONE, "the groups")
            api.new_producer_id(conn)

    @contextlib.contextmanager
    def front(self, routing: str) -> Iterator["Front"]:
        """Runs a new proxy, and fails in the end if any reply held an internal address."""
        bootstrap = [each.address() for each in self.nodes.values()]
        gateway = Gateway(bootstrap, nodes=(*HOSTS, SPARE_NODE))
        with contextlib.closing(gateway):
            gateway.publish_names()
            with self.inside.entered():
                gateway.start()
            with Tap(gateway, self.inside, INTERNAL) as tap:
                yield Front(gateway, tap, tls=routing == SNI)
        assert not tap.found[:10]

    def create_topic(
        self, replicas: Sequence[Sequence[int]], configs: Mapping[str, object] | None = None
    ) -> api.Topic:
        """Creates a topic with a partition for each list of replicas, of which the first leads."""
        layout = [{"partition_index": i, "broker_ids": ids} for i, ids in enumerate(replicas)]
        entry = api.creatable(api.unique_name(), -1, configs, replication_factor=-1)
        with self.home.connect() as conn:
            (made,) = conn.call("CreateTopics", 7, topics=[entry | {"assignments": layout}]).topics
        assert made.error_code == Error.NONE, made
        topic = api.Topic(made.name, made.topic_id)
        self.wait_for_layout(topic, replicas)
        return topic

    def partitions(self, topic: api.Topic, node: int = 1) -> list[Struct]:
        """The topic's partitions in order, as one node sees them."""
        with self.nodes[node].connect() as conn:
            found = api.describe(conn, topic).partitions
        return sorted(found, key=lambda each: each.partition_index)

    def reassign(self, topic: api.Topic, replicas: Sequence[Sequence[int]]) -> None:
        """Moves each partition to these replicas, and waits until the first of them leads."""
        moves = [{"partition_index": i, "replicas": ids} for i, ids in enumerate(replicas)]
        with self.home.connect() as conn:
            topics = [{"name": topic.name, "partitions": moves}]
            (moved,) = conn.call("AlterPartitionReassignments", 0, topics=topics).responses
            assert {each.error_code for each in moved.partitions} == {Error.NONE}, moved

            def in_sync() -> bool:
                found = [(p.replica_nodes, set(p.isr_nodes)) for p in self.partitions(topic)]
                return found == [(list(ids), set(ids)) for ids in replicas]

            wait_for(in_sync, f"the replicas {replicas} to be in sync", timeout=90)
            wanted = [{"topic": topic.name, "partitions": list(range(len(replicas)))}]
            conn.call("ElectLeaders", 2, topic_partitions=wanted)
        self.wait_for_layout(topic, replicas)

    def wait_for_layout(self, topic: api.Topic, replicas: Sequence[Sequence[int]]) -> None:
        """Waits until every running node knows the leaders, and these serve."""
        leaders = [each[0] for each in replicas]

        def known() -> bool:
            running = (node for node, each in self.nodes.items() if each.process)
            return all([p.leader_id for p in self.partitions(topic, n)] == leaders for n in running)

        def served() -> bool:
            for index, leader in enumerate(leaders):
                with self.nodes[leader].connect() as conn:
                    if api.list_offset(conn, topic, api.LATEST, index).error_code != Error.NONE:
                        return False
            return True

        wait_for(lambda: known() and served(), f"the leaders {leaders}", timeout=60)


class Front:
    """The proxy as a client sees it: routing by SNI over TLS, or by port in plaintext."""

    def __init__(self, gateway: Gateway, tap: Tap, tls: bool) -> None:
        self.gateway = gateway
        self.tap = tap
        self.tls = tls
        self.librdkafka = librdkafka_settings(gateway, tls)

        # For Java programs, and for `--command-config`.
        self.properties: Path = gateway.prefix / "client.properties"
        self.properties.write_text(f"""\
bootstrap.servers={self.address()}
security.protocol={"SSL" if tls else "PLAINTEXT"}
ssl.truststore.type=PEM
ssl.truststore.location={gateway.certificate}
""")

    def address(self) -> str:
        return self.gateway.address(self.tls)

    def advertised(self, node: int) -> tuple[str, int]:
        return self.gateway.advertised(node, self.tls)

    def connect(self, node: int | None = None) -> Connection:
        """Connects to a node's advertised address, or else to the bootstrap one."""
        if node is None:
            return self.gateway.dial(self.tls)
        return self.gateway.dial_node(node, self.tls)

    def restart(self, clean: bool) -> None:
        with self.tap.network.entered():
            self.gateway.restart(clean)
