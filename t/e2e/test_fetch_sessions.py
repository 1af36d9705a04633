"""Incremental fetch sessions."""

import random
import time

import pytest

from rig import api
from rig.cases import differs, versions
from rig.errors import Error
from rig.expect import ANY, expect
from rig.observe import connection_per_worker, needs_root, worker_of
from rig.records import batch, parse
from rig.replies import fetch_reply, fetched, not_fetched, one_of
from rig.trace import tracing
from trimming import delete_before

OPEN, CLOSE = 0, -1
FOREVER = {"max_wait_ms": 120_000, "min_bytes": 1}  # outlasts the connection's timeout
NOT_FOUND = fetch_reply(error_code=Error.FETCH_SESSION_ID_NOT_FOUND)


class Session:
    def __init__(self, conn, topic, offsets, version=16):
        self.conn = conn
        self.topic = topic
        self.version = version
        self.id = 0
        self.epoch = OPEN
        self.first = self.fetch(offsets)
        self.id = self.first.session_id
        assert self.id != 0

    def send(self, offsets=None, forget=(), **fields):
        """Sends the next request, with the offsets that changed."""
        forgotten = {"topic": self.topic.name, "topic_id": self.topic.id, "partitions": forget}
        request = {
            "session_id": self.id,
            "session_epoch": self.epoch,
            "topics": [api.fetch_topic(self.topic, offsets)] if offsets else [],
            "forgotten_topics_data": [forgotten] if forget else [],
        }
        self.conn.send("Fetch", self.version, **request | fields)
        self.epoch += "session_epoch" not in fields

    def fetch(self, offsets=None, forget=(), **fields):
        self.send(offsets, forget, **fields)
        return self.conn.receive()

    def reply(self, *partitions):
        return fetch_reply(self.topic if partitions else None, *partitions, session_id=self.id)


@pytest.fixture
def topic(conn):
    return api.create_topic(conn, partitions=3)


@versions("Fetch", first=7)
def test_later_replies_hold_only_what_changed(conn, topic, version):
    session = Session(conn, topic, {0: 0, 1: 0}, version)
    expect(session.first, **session.reply(fetched([], 0), fetched([], 0, partition_index=1)))
    expect(session.fetch(), **session.reply())

    api.append(conn, topic, batch([b"a"]), 1)
    news = session.reply(fetched([b"a"], 1, partition_index=1))
    expect(session.fetch(), **news)

    # The broker does not move the offset: the client does.
    expect(session.fetch(), **news)
    expect(session.fetch({1: 1}), **session.reply())


@versions("Fetch", first=12, last=13)
def test_partitions_are_added_and_forgotten(conn, topic, version):
    session = Session(conn, topic, {0: 0}, version)
    expect(session.fetch({2: 0}), **session.reply(fetched([], 0, partition_index=2)))

    for index in range(3):
        api.append(conn, topic, batch([b"a"]), index)
    only_2 = session.reply(fetched([b"a"], 1, partition_index=2))
    expect(session.fetch(forget=[0, 1]), **only_2)
    expect(session.fetch(), **only_2)


def test_session_keeps_each_partitions_limit(conn, topic):
    session = Session(conn, topic, {0: 0})
    session.fetch(topics=[api.fetch_topic(topic, {0: 0}, partition_max_bytes=1)])
    for value in b"a", b"b":
        api.append(conn, topic, batch([value]))
    expect(session.fetch(), **session.reply(fetched([b"a"], 2)))


def test_moved_high_watermark_is_reported_even_without_records(conn, topic):
    session = Session(conn, topic, {0: 0, 1: 0})
    for index in 0, 1:
        api.append(conn, topic, batch([b"a"]), index)
    parts = fetched([b"a"], 1), fetched([], 1, partition_index=1)
    expect(session.fetch(max_bytes=1), **session.reply(*parts))


def test_partitions_take_turns_under_a_tight_limit(conn, topic):
    session = Session(conn, topic, {0: 0, 1: 0, 2: 0})
    for index in range(3):
        api.append(conn, topic, batch([b"a"]), index)

    served = []
    for _ in range(6):
        parts = session.fetch(max_bytes=1).responses[0].partitions
        served += [each.partition_index for each in parts if parse(each.records)]
    assert served == [0, 1, 2, 0, 1, 2]


def test_error_is_repeated_until_it_clears(conn, topic):
    session = Session(conn, topic, {0: 1, 1: 0})
    for _ in range(2):
        expect(session.fetch(), **session.reply(not_fetched(Error.OFFSET_OUT_OF_RANGE)))

    api.append(conn, topic, batch([b"a"]))
    expect(session.fetch(), **session.reply(fetched([], 1)))
    expect(session.fetch(), **session.reply())


def test_empty_request_waits_on_the_sessions_partitions(broker, conn, topic):
    """F3"""
    session = Session(conn, topic, {0: 0, 1: 0})
    start = time.monotonic()
    expect(session.fetch(min_bytes=1, max_wait_ms=500), **session.reply())
    assert time.monotonic() - start >= 0.45

    session.send(min_bytes=1, max_wait_ms=120_000)
    assert conn.is_silent_for(0.1)
    with broker.connect() as other:
        api.append(other, topic, batch([b"a"]), 1)
    expect(conn.receive(), **session.reply(fetched([b"a"], 1, partition_index=1)))


@versions("Fetch", first=7)
def test_unknown_session_is_refused(conn, topic, version):
    for session_id in 0, 12345:
        fields = {"session_id": session_id, "session_epoch": 1, "max_wait_ms": 120_000}
        topics = [api.fetch_topic(topic, {0: 0})]
        expect(conn.call("Fetch", version, topics=topics, min_bytes=1, **fields), **NOT_FOUND)


@pytest.mark.parametrize("epoch", [1, 3, -2])
def test_wrong_epoch_is_refused_and_changes_nothing(conn, topic, epoch):
    session = Session(conn, topic, {0: 0})
    session.fetch()
    reply = session.fetch({1: 0}, session_epoch=epoch)
    expect(reply, **fetch_reply(error_code=Error.INVALID_FETCH_SESSION_EPOCH))
    expect(session.fetch(), **session.reply())


def test_closing_request_is_a_full_fetch(conn, topic):
    session = Session(conn, topic, {0: 0})
    reply = session.fetch({1: 0}, session_epoch=CLOSE)
    expect(reply, **fetch_reply(topic, fetched([], 0, partition_index=1)))
    expect(session.fetch(), **NOT_FOUND)


def test_opening_again_replaces_the_session(conn, topic):
    session = Session(conn, topic, {0: 0})
    session.fetch()
    reply = session.fetch({1: 0}, session_epoch=OPEN)
    expect(reply, **fetch_reply(topic, fetched([], 0, partition_index=1), session_id=ANY))

    session.id, session.epoch = reply.session_id, 1
    api.append(conn, topic, batch([b"a"]), 0)
    expect(session.fetch(), **session.reply())


def test_forgetting_the_last_partition_ends_the_session(conn, topic):
    session = Session(conn, topic, {0: 0})
    expect(session.fetch(forget=[0]), **fetch_reply())
    expect(session.fetch(), **NOT_FOUND)


@pytest.mark.parametrize(("opened", "continued"), [(12, 13), (13, 12)])
def test_session_uses_names_or_ids_but_not_both(conn, topic, opened, continued):
    session = Session(conn, topic, {0: 0}, opened)
    session.version = continued
    expect(session.fetch(), **fetch_reply(error_code=Error.FETCH_SESSION_TOPIC_ID_ERROR))


def test_session_by_id_does_not_read_the_topics_successor(conn, topic):
    """M5"""
    session = Session(conn, topic, {0: 0})
    api.delete_topic(conn, topic)
    api.append(conn, api.create_topic(conn, name=topic.name), batch([b"new"]))

    # Clients refresh their metadata on either.
    stale = one_of(Error.UNKNOWN_TOPIC_ID, Error.INCONSISTENT_TOPIC_ID)
    expect(session.fetch(), **session.reply(not_fetched(stale)))


def test_session_by_name_picks_up_a_topic_created_later(conn):
    missing = api.missing_topic()
    session = Session(conn, missing, {0: 0}, version=12)
    expect(session.fetch(), **session.reply(not_fetched(Error.UNKNOWN_TOPIC_OR_PARTITION)))

    api.append(conn, api.create_topic(conn, name=missing.name), batch([b"a"]))
    expect(session.fetch(), **session.reply(fetched([b"a"], 1)))


def test_session_on_another_connection(broker, conn, topic):
    session = Session(conn, topic, {0: 0})
    with broker.connect() as session.conn:
        expect(
            session.fetch(), **NOT_FOUND if differs(broker, "fetch-sessions") else session.reply()
        )


def test_moved_log_start_of_a_quiet_partition_is_reported(conn, topic):
    """F4"""
    api.append(conn, topic, batch([b"a", b"b"]))
    session = Session(conn, topic, {0: 2, 1: 0})
    expect(session.fetch(), **session.reply())

    delete_before(conn, topic, 1)

    expect(session.fetch(), **session.reply(fetched([], 2, log_start_offset=1)))
    expect(session.fetch(), **session.reply())


def test_min_bytes_adds_up_over_partitions_that_were_quiet(broker, conn):
    topic, value = api.create_topic(conn, partitions=40), bytes(1000)

    with broker.connect() as waiter:
        session = Session(waiter, topic, dict.fromkeys(range(40), 0))
        session.send(**FOREVER | {"min_bytes": 10_000})
        for index in range(10, 0, -1):
            assert waiter.is_silent_for(0.01)
            api.append(conn, topic, batch([value]), index)

        news = (fetched([value], 1, partition_index=index) for index in range(1, 11))
        expect(waiter.receive(), **session.reply(*news))


def test_no_append_is_missed_wherever_it_falls_between_fetches(make_nginx):
    """Partitions 4,096 apart share their wake-ups."""
    nginx = make_nginx()
    nginx.start()
    source, used = random.Random(1), [0, 1, 2, 4096, 4097, 4098]

    with connection_per_worker(nginx) as writers, nginx.connect() as reader:
        topic = api.create_topic(writers[0], partitions=4100)
        session = Session(reader, topic, dict.fromkeys(range(4100), 0))
        ends, moved = dict.fromkeys(used, 0), {}

        for _ in range(300):
            index, writer = source.choice(used), source.choice(writers)
            steps = [
                lambda moved=moved: session.send(moved, **FOREVER),
                lambda writer=writer, index=index: writer.send(
                    "Produce", 11, **api.produce_request(topic, batch([b"x"]), index)
                ),
            ]
            for step in source.sample(steps, 2):
                step()
            ends[index] += 1
            news = fetched([b"x"], ends[index], partition_index=index)
            expect(reader.receive(), **session.reply(news))
            writer.receive()
            moved = {index: ends[index]}


@needs_root
def test_append_of_a_worker_that_dies_before_it_wakes_the_reader_is_delivered(nginx):
    with connection_per_worker(nginx) as (reader, writer):
        topic = api.create_topic(writer)
        api.append(writer, topic, batch([b"a"]))
        session = Session(reader, topic, {0: 1})
        session.send(**FOREVER)
        assert reader.is_silent_for(0.1)
        doomed = worker_of(nginx, writer)

        # Its one write to an eventfd fails, as if it had not come that far.
        with tracing(nginx, "write", "write:error=EAGAIN", follow=False):
            api.append(writer, topic, batch([b"b"]))
        nginx.kill_worker(doomed)

        expect(reader.receive(), **session.reply(fetched([b"b"], 2)))
