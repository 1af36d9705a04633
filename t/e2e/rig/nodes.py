"""Runs several nginx servers as one cluster, with mutual TLS between them."""

import contextlib
import shutil
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from . import api, records
from .authority import Authority
from .broker import Settings, is_alive
from .host import temp_folder, wait_for
from .nginx import Nginx

T = TypeVar("T")


class Node(Nginx):
    """Its peer port has a loopback address of its own, which its certificate names.

    `listed` are the nodes in its `peer` lines; None is all that the cluster has.
    """

    def __init__(self, cluster: "Nodes", node_id: int, rack: str | None, **options: Any) -> None:
        super().__init__(cluster.settings, **options)
        self.cluster = cluster
        self.node_id = node_id
        self.rack = rack
        self.listed: Iterable[int] | None = None
        self.peer_host = f"{cluster.peer_subnet}.{node_id % 250 + 1}"
        self.peer_port = self.claim_port()
        self.identity = cluster.authority.issue(
            f"/CN=node{node_id}", "-addext", f"subjectAltName=IP:{self.peer_host}"
        )

    def peers(self) -> list["Node"]:
        listed = self.cluster.nodes if self.listed is None else self.listed
        return [self.cluster.nodes[each] for each in listed]

    def stream_block(self) -> str:
        own, self.broker = self.broker, self.broker + self.peer_lines()
        try:
            return super().stream_block()
        finally:
            self.broker = own

    def peer_lines(self) -> str:
        lines = [f"node_id {self.node_id};"]
        for each in self.peers():
            rack = f" rack={each.rack}" if each.rack else ""
            lines.append(f"peer {each.node_id} {each.peer_host}:{each.peer_port}{rack};")
        if self.cluster.insecure:
            lines.append("peer_insecure on;")
        elif self.peers():
            lines.append(f"peer_ssl_certificate {self.identity.certificate};")
            lines.append(f"peer_ssl_certificate_key {self.identity.key};")
            lines.append(f"peer_ssl_trusted_certificate {self.cluster.authority.certificate};")
        return "\n        ".join(lines)

    def servers(self) -> str:
        if not self.peers():
            return super().servers()

        blocks = [
            self.server_block([listen], self.advertise_lines(tls))
            for tls, listen in ((False, f"{self.port}"), (True, f"{self.tls_port} ssl"))
        ]
        return "\n".join([*blocks, self.peer_server()])

    def advertise_lines(self, tls: bool) -> str:
        return " ".join(
            f"kafka_advertise {each.address(tls)} node={each.node_id};" for each in self.peers()
        )

    def peer_server(self) -> str:
        options = f"{'' if self.cluster.insecure else 'ssl'} {'reuseport' * self.reuseport}"
        return f"""\
    server {{
        listen {self.peer_host}:{self.peer_port} {options};
        ssl_certificate {self.identity.certificate};
        ssl_certificate_key {self.identity.key};
        ssl_client_certificate {self.cluster.authority.certificate};
        ssl_verify_client on;
        kafka_peer main;
    }}"""

    def advertised(self, node: int, tls: bool = False) -> tuple[str, int]:
        other = self.cluster.nodes[node]
        return other.host, other.tls_port if tls else other.port

    def wipe(self) -> None:
        shutil.rmtree(self.data)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Stops every process with SIGSTOP."""
        members = self.processes()
        for each in members:
            each.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for each in filter(is_alive, members):
                each.send_signal(signal.SIGCONT)


class Nodes:
    """`with Nodes(...)` starts all and waits until they vote. `options` are `Nginx`'s."""

    node_class: Callable[..., Node] = Node
    peer_subnet = "127.0.6"

    def __init__(
        self,
        ids: Iterable[int] = (1, 2, 3),
        settings: Settings | None = None,
        racks: Mapping[int, str] | None = None,
        insecure: bool = False,
        **options: Any,
    ) -> None:
        self.settings = settings
        self.insecure = insecure
        self.options = options
        self.folder = temp_folder("nodes")
        self.authority = Authority(self.folder)
        self.nodes: dict[int, Node] = {}
        for each in ids:
            self.add(each, (racks or {}).get(each))

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, node_id: int) -> Node:
        return self.nodes[node_id]

    def __iter__(self) -> Iterator[Node]:
        return iter(list(self.nodes.values()))

    def add(self, node_id: int, rack: str | None = None) -> Node:
        """It is not started, and the others list it from their next start or reload."""
        self.nodes[node_id] = self.node_class(self, node_id, rack, **self.options)
        return self.nodes[node_id]

    def remove(self, node: Node) -> None:
        """Closes it. The others list it until their next start or reload."""
        del self.nodes[node.node_id]
        node.close()

    def running(self) -> list[Node]:
        return [each for each in self if each.is_started]

    def start(self) -> None:
        for each in self:
            if not each.is_started:
                each.start(ready=False)
        self.wait_until_whole()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder)
            for each in self:
                stack.callback(each.close)
            for each in self.running():
                each.send_signal(signal.SIGQUIT)

    def bootstrap(self, tls: bool = False) -> str:
        return ",".join(each.address(tls) for each in self)

    def wait_for(self, condition: Callable[[], T], what: str, timeout: float = 30) -> T:
        """A node that does not answer counts as not yet; a timeout shows the logs."""

        def attempt() -> Any:
            with contextlib.suppress(OSError):
                return condition()

        try:
            return wait_for(attempt, what, timeout)
        except TimeoutError as error:
            for each in self:
                lines = each.log_lines(r"kafka: |\[(alert|crit|emerg)\]")[-25:]
                error.add_note("\n".join([f"node {each.node_id}:", *lines]))
            raise

    def call(self, api_name: str, version: int, via: Node | None = None, **fields: Any) -> Any:
        with (via or self.running()[0]).connect(timeout=10) as conn:
            return conn.call(api_name, version, **fields)

    def quorum(self, via: Node | None = None) -> Any:
        log = {"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}
        return self.call("DescribeQuorum", 2, via, topics=[log]).topics[0].partitions[0]

    def controller(self) -> Node:
        found = self.wait_for(lambda: (it := self.quorum()).error_code == 0 and it, "a controller")
        return self[found.leader_id]

    def wait_until_whole(self) -> None:
        """Until each running node lists all that run, and as many vote as will."""
        ids = {each.node_id for each in self.running()}

        def whole() -> bool:
            views = [self.call("DescribeCluster", 2, each) for each in self.running()]
            voters = self.quorum().current_voters
            listed = all({each.broker_id for each in view.brokers} == ids for view in views)
            return listed and len(voters) >= min(len(ids), 5)

        self.wait_for(whole, "the cluster to be whole")

    def partition(self, topic: api.Topic, index: int = 0, via: Node | None = None) -> Any:
        """As Metadata has it, or None."""
        wanted = {"topics": [{"name": topic.name}], "allow_auto_topic_creation": False}
        found = self.call("Metadata", 12, via, **wanted).topics[0].partitions
        return next((each for each in found if each.partition_index == index), None)

    def wait_for_partition(
        self, topic: api.Topic, holds: Callable[[Any], object], what: str, index: int = 0
    ) -> Any:
        """Until it holds on every running node."""

        def agreed() -> Any:
            views = [self.partition(topic, index, each) for each in self.running()]
            return all(view and holds(view) for view in views) and views[0]

        return self.wait_for(agreed, what)

    def leader(self, topic: api.Topic, index: int = 0) -> Node:
        """Waits for one that runs."""
        ids = {each.node_id for each in self.running()}
        found = self.wait_for_partition(topic, lambda it: it.leader_id in ids, "a leader", index)
        return self[found.leader_id]

    def wait_for_isr(self, topic: api.Topic, ids: Iterable[int], index: int = 0) -> None:
        wanted = set(ids)
        self.wait_for_partition(
            topic, lambda it: set(it.isr_nodes) == wanted, f"the ISR {wanted}", index
        )

    def create_topic(self, *replicas: int, **configs: object) -> api.Topic:
        """One partition on those nodes, the first of which leads; or by default on three.

        `configs` have underscores for dots.
        """
        placed = {"partition_index": 0, "broker_ids": list(replicas or list(self.nodes)[:3])}
        dotted = {key.replace("_", "."): value for key, value in configs.items()}
        entry = api.creatable(
            api.unique_name(), -1, dotted, replication_factor=-1, assignments=[placed]
        )
        (made,) = self.call("CreateTopics", 7, topics=[entry]).topics
        assert made.error_code == 0, made
        topic = api.Topic(made.name, made.topic_id)
        self.leader(topic)
        return topic

    def stored(self, node: Node, topic: api.Topic, index: int = 0) -> bytes:
        """The bytes of a replica's segments."""
        segments = sorted(node.partition_folder(topic.name, index).glob("*.log"))
        return b"".join(each.read_bytes() for each in segments)

    def latest(self, node: Node, topic: api.Topic, index: int = 0) -> frozenset[records.Record]:
        """Each key's last record in a replica."""
        log = records.records_of(records.parse(self.stored(node, topic, index)))
        return frozenset({each.key: each for each in log}.values())

    def wait_until_alike(self, topic: api.Topic, index: int = 0, compacted: bool = False) -> None:
        """Until the running replicas hold the same bytes, or the same after compaction."""
        content = self.latest if compacted else self.stored

        def alike() -> bool:
            replicas = self.partition(topic, index).replica_nodes
            held = {content(it, topic, index) for it in self.running() if it.node_id in replicas}
            return len(held) == 1

        self.wait_for(alike, f"the replicas of {topic.name}-{index} to be alike")
