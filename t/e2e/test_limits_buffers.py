"""What connections can make a worker keep, under a memory cap. docs/limits.md has the limits."""

import pytest

from capped import MIB, capped, logged_once
from rig import api, records, schema
from rig.errors import Error
from rig.host import wait_for
from rig.strangers import closing, is_dropped

CROWDED = "partitions get no session and no wait, .*half of kafka_max_buffered"
NO_SESSION = -1


def fetch_body(topic, partitions, **fields):
    """Partitions that do not exist take as much memory as those that do."""
    wanted = [api.fetch_topic(topic, dict.fromkeys(range(partitions), 0))]
    return schema.encode("FetchRequest", 12, {"topics": wanted, "session_epoch": 0} | fields)


def open_session(conn, body):
    """Gives its id, without the work of decoding the partitions."""
    conn.send("Fetch", 12, body)
    reply = conn.discard_reply()
    assert int.from_bytes(reply[9:11]) == Error.NONE
    return int.from_bytes(reply[11:15])


@pytest.mark.parametrize("logins", [False, True], ids=["open", "authorized"])
def test_fetch_sessions(logins):
    """With no bound, these would take 200 MB."""
    with (
        capped(logins=logins, stream="kafka_max_buffered 20m;") as nginx,
        closing([nginx.connect() for _ in range(50)]) as conns,
    ):
        topic = api.create_topic(conns[0])
        api.append(conns[0], topic, records.batch([b"x"]))
        large = fetch_body(topic, 20_000)
        ids = [open_session(each, large) for each in conns]
        assert [bool(each) for each in ids] == [True] * 2 + [False] * 48
        logged_once(nginx, f"its 20000 {CROWDED}")

        # One without a session still gets its records, and a small one gets a session.
        reply = conns[2].call("Fetch", 12, large)
        assert records.values_of(records.parse(reply.responses[0].partitions[0].records)) == [b"x"]
        small = open_session(conns[2], fetch_body(topic, 300))
        assert small != 0

        grown = conns[2].call(
            "Fetch", 12, fetch_body(topic, 20_000, session_id=small, session_epoch=1)
        )
        assert grown.error_code == Error.FETCH_SESSION_ID_NOT_FOUND
        kept = conns[0].call("Fetch", 12, session_id=ids[0], session_epoch=1)
        assert (kept.error_code, kept.session_id) == (Error.NONE, ids[0])
        nginx.bystander.goes_on()

        conns[0].close()
        wait_for(lambda: open_session(conns[3], large), "room")


@pytest.mark.parametrize("logins", [False, True], ids=["open", "authorized"])
def test_fetches_that_wait(logins):
    with (
        capped(logins=logins, stream="kafka_max_buffered 1m;") as nginx,
        closing([nginx.connect() for _ in range(10)]) as conns,
    ):
        topic = api.create_topic(conns[0], 1000)
        waiting = {"session_epoch": NO_SESSION, "min_bytes": 1, "max_wait_ms": 600_000}
        body = fetch_body(topic, 1000, **waiting)

        for each in conns[:2]:
            each.send("Fetch", 12, body)
            assert each.is_silent_for(0.2)
        for each in conns[2:]:
            assert open_session(each, body) == 0
        logged_once(nginx, f"its 1000 {CROWDED}")

        api.append(conns[2], topic, records.batch([b"x"]))
        for each in conns[:2]:
            assert records.parse(each.receive().responses[0].partitions[0].records)

        conns[2].send("Fetch", 12, fetch_body(api.create_topic(conns[0], 1000), 1000, **waiting))
        assert conns[2].is_silent_for(0.3)


def test_replies_that_nobody_reads():
    """Each request is too small to wait for memory, and together their replies take 450 MB."""
    with (
        capped(cap=256 * MIB, stream="kafka_max_buffered 1m;") as nginx,
        closing([nginx.connect() for _ in range(50)]) as conns,
    ):
        setting = "leader.replication.throttled.replicas"
        topic = api.create_topic(conns[0], configs={setting: ",".join(["0:1"] * 8000)})
        wanted = [{"resource_type": 2, "resource_name": topic.name, "configuration_keys": None}]

        for each in conns:
            each.send("DescribeConfigs", 4, resources=wanted * 250)
        wait_for(lambda: len(nginx.log_lines("longest behind")) >= 40, "most to be closed")
        assert is_dropped(conns[0], within=10)
        nginx.bystander.goes_on()

        with nginx.connect() as conn:
            conn.send("DescribeConfigs", 4, resources=wanted * 250)
            assert len(conn.discard_reply()) > 250 * 32000
