"""The memory of consumers that wait over TLS, each in a fetch session on ten partitions."""

import ssl

from contenders import Plan, pss_megabytes
from figures import Figure

from rig import api, records, strangers
from rig.nginx import Nginx
from rig.wire import Connection

CONSUMERS = 10_000
PARTITIONS = 10


def kib_each(count: int) -> float:
    """On a new nginx, since a worker keeps what it has freed."""
    nginx = Nginx(
        log_level="warn",
        main=f"worker_rlimit_nofile {count + 1024};",
        events=f"worker_connections {count + 512};",
        stream="ssl_protocols TLSv1.3;",
        server=f"kafka_max_connections {count + 64};",
    )

    with nginx, strangers.closing([]) as consumers:
        context = ssl.create_default_context(cafile=nginx.certificate)
        with nginx.connect() as conn:
            topic = api.create_topic(conn, PARTITIONS)
        opening = {
            "topics": [api.fetch_topic(topic, dict.fromkeys(range(PARTITIONS), 0))],
            "session_epoch": 0,
        }
        before = pss_megabytes(nginx)

        for _ in range(count):
            consumers.append(consumer := Connection(nginx.host, nginx.tls_port, context))
            session = consumer.call("Fetch", 16, **opening).session_id
            consumer.send(
                "Fetch", 16, session_id=session, session_epoch=1, min_bytes=1, max_wait_ms=600_000
            )
        grown = pss_megabytes(nginx) - before

        with nginx.connect() as conn:
            api.append(conn, topic, records.batch([b"wake up"]))
        assert all(b"wake up" in each.receive_frame() for each in consumers)
    return grown * 1e6 / 1024 / count


def measure(plan: Plan) -> list[Figure]:
    return [
        Figure(
            f"memory for each of {count:,} idle TLS consumers, KiB",
            40,
            [kib_each(count) for _ in range(plan.starts)],
        )
        for count in plan.sizes(CONSUMERS)
    ]
