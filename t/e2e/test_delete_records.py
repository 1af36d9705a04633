"""DeleteRecords, and how the other APIs respect the log start."""

import json

import pytest

from rig import api
from rig.cases import versions
from rig.errors import Error
from rig.expect import expect
from rig.host import now_ms
from rig.observe import stop_and_verify
from rig.records import Record, batch
from rig.replies import fetch_reply, fetched, listed, not_fetched, not_listed, produced
from trimming import delete_before, delete_records, log_start


def trimmed(index, low_watermark=-1, error=Error.NONE):
    return {"partition_index": index, "low_watermark": low_watermark, "error_code": error}


def expect_results(reply, topic, *results):
    reply.topics[0].partitions.sort(key=lambda each: each.partition_index)
    expect(reply, throttle_time_ms=0, topics=[{"name": topic.name, "partitions": list(results)}])


@versions("DeleteRecords")
def test_each_partition_gets_its_own_result(conn, version):
    topic = api.create_topic(conn, 6)
    for index in range(5):
        api.append(conn, topic, batch([b"a", b"b", b"c"]), index)

    reply = delete_records(conn, topic, {0: 2, 1: -1, 2: 4, 3: -2, 4: 0, 5: -1, 6: 0}, version)

    expect_results(
        reply,
        topic,
        trimmed(0, 2),
        trimmed(1, 3),
        trimmed(2, error=Error.OFFSET_OUT_OF_RANGE),
        trimmed(3, error=Error.OFFSET_OUT_OF_RANGE),
        trimmed(4, 0),
        trimmed(5, 0),
        trimmed(6, error=Error.UNKNOWN_TOPIC_OR_PARTITION),
    )


def test_unknown_topic(conn):
    topic = api.missing_topic()
    reply = delete_records(conn, topic, {0: 0})
    expect_results(reply, topic, trimmed(0, error=Error.UNKNOWN_TOPIC_OR_PARTITION))


@pytest.mark.parametrize(
    ("policy", "result"),
    [
        ("compact", trimmed(0, error=Error.POLICY_VIOLATION)),
        ("compact,delete", trimmed(0, 1)),
        ("", trimmed(0, 1)),
    ],
)
def test_only_compaction_alone_forbids_it(conn, policy, result):
    topic = api.create_topic(conn, configs={"cleanup.policy": policy})
    api.append(conn, topic, batch([Record(b"a", b"k")]))
    expect_results(delete_records(conn, topic, {0: 1}), topic, result)


def test_other_apis_respect_the_log_start(conn, topic):
    now = now_ms()
    api.append(conn, topic, batch([Record(b"a", timestamp=now - 9)]))
    api.append(conn, topic, batch([Record(v, timestamp=now - 5) for v in (b"b", b"c")]))

    assert delete_before(conn, topic, 2) == 2
    assert delete_before(conn, topic, 1) == 2

    expect(api.fetch(conn, topic, 1), **not_fetched(Error.OFFSET_OUT_OF_RANGE))
    expect(api.fetch(conn, topic, 2), **fetched([b"b", b"c"], 3, log_start_offset=2))
    expect(api.list_offset(conn, topic, api.EARLIEST), **listed(2))
    expect(api.list_offset(conn, topic, 0), **listed(2, now - 5))
    expect(api.produce(conn, topic, batch([b"d"])), **produced(3, log_start_offset=2))

    assert delete_before(conn, topic, -1) == 4
    expect(api.fetch(conn, topic, 4), **fetched([], 4, log_start_offset=4))
    expect(api.list_offset(conn, topic, 0), **not_listed())


def test_waiting_session_hears_of_the_new_log_start(broker, conn, topic):
    """F4"""
    api.append(conn, topic, batch([b"a", b"b"]))
    wanted = [api.fetch_topic(topic, {0: 2})]
    session = {"session_id": conn.call("Fetch", 16, session_epoch=0, topics=wanted).session_id}

    conn.send("Fetch", 16, session_epoch=1, max_wait_ms=1000, min_bytes=1, **session)
    with broker.connect() as other:
        delete_before(other, topic, 1)
    replies = [conn.receive()]
    replies += [conn.call("Fetch", 16, session_epoch=epoch, **session) for epoch in (2, 3)]

    # The deletion may outlast the wait, on a slow disk.
    (news,) = (each for each in replies if each.responses)
    expect(news, **fetch_reply(topic, fetched([], 2, log_start_offset=1), **session))
    assert not replies[-1].responses


def test_log_start_survives_kills(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn)
        api.append(conn, topic, batch([b"a", b"b", b"c"]))
        delete_before(conn, topic, 2)

    nginx.restart(clean=False)

    with nginx.connect() as conn:
        assert log_start(conn, topic) == 2
    stop_and_verify(nginx)


@pytest.mark.slow
def test_kafkas_tool(broker, conn, topic, tools, tmp_path):
    api.append(conn, topic, batch([b"a", b"b", b"c"]))
    wanted = {"version": 1, "partitions": [{"topic": topic.name, "partition": 0, "offset": 2}]}
    (tmp_path / "offsets.json").write_text(json.dumps(wanted))

    out = tools.run(broker, "delete-records", "--offset-json-file", tmp_path / "offsets.json")

    assert out.splitlines()[-1] == f"partition: {topic.name}-0\tlow_watermark: 2"
