"""Retention by time, by size and below the log start."""

import pytest

from rig import api
from rig.errors import Error
from rig.expect import expect
from rig.host import now_ms, wait_for
from rig.observe import open_paths, stop_and_verify
from rig.records import Record, batch, values_of
from rig.replies import fetched, not_fetched
from trimming import EAGER, delete_before, log_start, wait_for_start

HOUR = 3_600_000
VALUE = bytes(1000)
ONE_BATCH = {"internal.segment.bytes": 1500}


@pytest.fixture
def broker(shared_broker):
    return shared_broker(EAGER)


def aged(hours, **fields):
    return batch([Record(VALUE, b"k", timestamp=now_ms() - hours * HOUR)], **fields)


def let_retention_run(conn):
    """Two topics expire in turn, so every other has been looked at."""
    for _ in range(2):
        topic = api.create_topic(conn, configs={"retention.ms": HOUR})
        api.append(conn, topic, aged(2))
        wait_for_start(conn, topic, 1)


def test_old_segments_go_up_to_the_first_young_one(conn):
    topic = api.create_topic(conn, configs=ONE_BATCH | {"retention.ms": 2 * HOUR})
    for hours in 4, 3, 1, 5, 0:
        api.append(conn, topic, aged(hours))

    wait_for_start(conn, topic, 2)
    let_retention_run(conn)

    assert log_start(conn, topic) == 2
    expect(api.fetch(conn, topic, 1), **not_fetched(Error.OFFSET_OUT_OF_RANGE))
    assert values_of(api.read_log(conn, topic, offset=2)) == [VALUE] * 3


def test_size_limit_leaves_at_least_that_much(conn):
    topic = api.create_topic(conn, configs=ONE_BATCH | {"retention.bytes": len(aged(0)) * 2 + 1})
    for _ in range(7):
        api.append(conn, topic, aged(0))

    wait_for_start(conn, topic, 4)
    let_retention_run(conn)
    assert log_start(conn, topic) == 4


@pytest.mark.parametrize(
    ("configs", "start"),
    [
        ({"retention.ms": -1}, 0),
        ({"cleanup.policy": "compact"}, 0),
        ({"cleanup.policy": ""}, 0),
        ({"cleanup.policy": "compact,delete"}, 1),
        ({"retention.ms": -1, "retention.bytes": 0}, 1),
    ],
)
def test_policy_decides(conn, configs, start):
    topic = api.create_topic(conn, configs={"retention.ms": HOUR} | configs)
    api.append(conn, topic, aged(2))
    let_retention_run(conn)
    wait_for_start(conn, topic, start)


def test_idle_partition_ends_up_empty_and_goes_on(conn):
    topic = api.create_topic(conn, configs={"retention.ms": HOUR})
    api.append(conn, topic, aged(2))

    wait_for_start(conn, topic, 1)

    expect(api.fetch(conn, topic, 1), **fetched([], 1, log_start_offset=1))
    assert api.append(conn, topic, batch([b"a"])) == 1


def test_deleted_records_free_their_segments(broker, conn):
    topic = api.create_topic(conn, configs=ONE_BATCH)
    for _ in range(4):
        api.append(conn, topic, aged(0))

    delete_before(conn, topic, 2)

    def bases():
        return sorted(int(each.stem) for each in broker.partition_folder(topic.name).glob("*.log"))

    wait_for(lambda: bases() == [2, 3], "the segments to go")


def test_files_go_and_producers_stay(make_nginx):
    nginx = make_nginx(EAGER)
    nginx.start()
    with nginx.connect() as conn:
        topic = api.create_topic(conn, configs=ONE_BATCH | {"retention.bytes": 1})
        producer = {"producer_id": api.new_producer_id(conn), "producer_epoch": 0}
        first = aged(0, base_sequence=0, **producer)
        api.append(conn, topic, first)
        api.read_log(conn, topic)
        api.append(conn, topic, aged(0))
        wait_for_start(conn, topic, 1)

    folder = nginx.partition_folder(topic.name)

    def remains():
        held = [path for pid in nginx.worker_pids() for path in open_paths(pid, folder)]
        return [path for path in [*held, *map(str, folder.iterdir())] if f"{0:020}" in path]

    wait_for(lambda: not remains(), "the first segment's files to be removed and closed")
    nginx.restart(clean=False)

    with nginx.connect() as conn:
        assert log_start(conn, topic) == 1
        assert api.append(conn, topic, first) == 0
        assert api.end_offset(conn, topic) == 2
    stop_and_verify(nginx)
