"""What the proxy costs, beside stock `proxy_pass` and Kroxylicious before the same broker.

All three stay up and take turns, so that a change in the machine's speed falls on each. TLS is
between client and proxy. The load is that of `transfer`.
"""

import contextlib
import json
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

from contenders import NORMAL_JVM, Plan, pss_megabytes, wait_until_emptied
from figures import NO_TARGET, Figure, in_rounds
from transfer import RECORD_BYTES, TRANSPORTS, run_round, write_records

from rig import api, records
from rig.broker import Broker
from rig.gateway import PORT, Gateway
from rig.host import REPO
from rig.nginx import Nginx
from rig.wire import Connection

OURS, STOCK, RIVAL = "kafka_pass", "proxy_pass", "Kroxylicious"
ROUND_TRIPS = 2000
FETCH_BYTES = 50 << 20


class Kroxylicious(Broker):
    """It has no filters, and a port for the one node."""

    def __init__(self, upstream: Broker) -> None:
        super().__init__("kroxylicious", None)
        key = {"privateKeyFile": str(self.key), "certificateFile": str(self.certificate)}
        gateways = [self._gateway(self.port), self._gateway(self.tls_port) | {"tls": {"key": key}}]
        target = {"bootstrapServers": upstream.address()}
        cluster = {"name": "bench", "targetCluster": target, "gateways": gateways}
        (self.prefix / "config.yaml").write_text(json.dumps({"virtualClusters": [cluster]}))

    def _gateway(self, port: int) -> dict[str, object]:
        routing = {
            "bootstrapAddress": f"{self.host}:{port}",
            "nodeStartPort": self.claim_port(),
            "nodeIdRanges": [{"name": "one", "start": self.node_id, "end": self.node_id}],
        }
        return {"name": f"port{port}", "portIdentifiesNode": routing}

    def start(self) -> None:
        program = [str(REPO / "t/java/Kroxylicious.java"), "config.yaml"]
        self._spawn(["java", *NORMAL_JVM, "-cp", f"{REPO}/build/kroxylicious/*", *program])
        self.wait_until_ready()

    def stop(self) -> None:
        self.kill()

    def log(self) -> str:
        return self.output.read_text(errors="replace")

    def check_log(self) -> None:
        assert "Exception" not in self.log(), self.log()[-4000:]


def stock_proxy(broker: Nginx) -> Nginx:
    """It rewrites nothing, so the broker gets listeners that advertise it."""
    stock = Nginx(log_level="warn")
    servers = ""
    for port, tls in (stock.port, ""), (stock.tls_port, "ssl"):
        behind = f"{broker.host}:{broker.claim_port()}"
        advertise = f"kafka_advertise {stock.host}:{port};"
        broker.stream += f"server {{ listen {behind}; kafka main; {advertise} }}"
        servers += f"server {{ listen {stock.host}:{port} {tls} reuseport; proxy_pass {behind}; }}"
    stock.config = f"""{stock.preamble()} stream {{
        ssl_certificate {stock.certificate};
        ssl_certificate_key {stock.key};
        proxy_buffer_size 256k;
        {servers}
    }}"""
    return stock


def our_proxy(broker: Broker) -> Gateway:
    return Gateway(broker.address(), routing=PORT, log_level="warn")


def compared(name: str, proxies: Iterable[str], limit: float) -> dict[str, Figure]:
    return {who: Figure(f"{name}, {who}", limit if who == OURS else NO_TARGET) for who in proxies}


def cpu_figures(plan: Plan, broker: Broker, proxies: dict[str, Broker]) -> Iterator[Figure]:
    count = (plan.round_mib << 20) // RECORD_BYTES
    names = {
        transport: [f"{way}, {transport.name}" for way in ("produce", "fetch")]
        for transport in TRANSPORTS
    }
    costs = {
        name: compared(f"{name}, CPU s per GiB", proxies, NO_TARGET)
        for pair in names.values()
        for name in pair
    }
    figures = [figure for each in costs.values() for figure in each.values()]

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "records")
        write_records(source, count)
        for number in in_rounds(plan, figures, 2 * plan.rounds):
            for transport in TRANSPORTS:
                for who in list(proxies)[:: 1 if number % 2 else -1]:
                    spent = run_round(proxies[who], transport, source, count)
                    wait_until_emptied(broker)
                    for name, cost in zip(names[transport], spent, strict=True):
                        costs[name][who].ours.append(cost.cpu_seconds * 1024 / plan.round_mib)

    for name, each in costs.items():
        yield from each.values()
        ratios = [
            ours / stock for ours, stock in zip(each[OURS].ours, each[STOCK].ours, strict=True)
        ]
        yield Figure(f"{name}, {OURS} / {STOCK}", 1.2, ratios)


def round_trip_ms(conn: Connection, topic: api.Topic) -> float:
    """The median for a Produce of one small record, without the rig's encoding and decoding."""
    fields = api.produce_request(topic, records.batch([bytes(100)]))
    frames, times = [conn.request("Produce", 11, **fields) for _ in range(ROUND_TRIPS)], []
    for each in frames:
        began = time.perf_counter()
        conn.send_raw(each)
        conn.discard_reply()
        times.append(time.perf_counter() - began)
    return median(times) * 1000


def latency_figures(plan: Plan, broker: Broker, proxies: dict[str, Broker]) -> Iterator[Figure]:
    added = compared("added to a round trip, microseconds", proxies, 200)

    with broker.connect() as direct:
        topic = api.create_topic(direct)
        for _ in in_rounds(plan, added.values()):
            for who, proxy in proxies.items():
                with proxy.connect() as conn:
                    more = round_trip_ms(conn, topic) - round_trip_ms(direct, topic)
                added[who].ours.append(more * 1000)
        rounds = plan.warm_rounds + plan.rounds
        assert api.end_offset(direct, topic) == 2 * ROUND_TRIPS * rounds * len(proxies)

    yield from added.values()


def slow_reader_kib(broker: Broker, topic: api.Topic, tls: bool) -> float:
    """On a new proxy, since a worker keeps what it has freed."""
    wanted = [api.fetch_topic(topic, {0: 0}, partition_max_bytes=FETCH_BYTES)]

    with our_proxy(broker) as proxy, proxy.connect(tls) as conn:
        conn.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        api.end_offset(conn, topic)
        before = most = pss_megabytes(proxy)
        for _ in range(4):
            conn.send("Fetch", 16, topics=wanted, max_bytes=FETCH_BYTES)
        for _ in range(4):
            time.sleep(0.25)
            most = max(most, pss_megabytes(proxy))
            assert len(conn.receive_frame()) > FETCH_BYTES * 0.95
    return (most - before) * 1e6 / 1024


def memory_figures(plan: Plan, broker: Broker) -> Iterator[Figure]:
    with broker.connect() as conn:
        topic, batch = api.create_topic(conn), records.batch([bytes(1_000_000)])
        for _ in range(FETCH_BYTES // len(batch) + 1):
            api.append(conn, topic, batch)

    for transport in TRANSPORTS:
        samples = [slow_reader_kib(broker, topic, transport.tls) for _ in range(plan.starts)]
        yield Figure(f"a slow reader of 50 MiB fetches, {transport.name}, KiB", 1024, samples)


def measure(plan: Plan) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        broker = Nginx(log_level="warn")
        proxies = {OURS: our_proxy(broker), STOCK: stock_proxy(broker), RIVAL: Kroxylicious(broker)}
        for each in broker, *proxies.values():
            stack.enter_context(each)

        return [
            *cpu_figures(plan, broker, proxies),
            *latency_figures(plan, broker, proxies),
            *memory_figures(plan, broker),
        ]
