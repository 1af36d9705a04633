"""DeleteTopics."""

import pytest

from rig import api
from rig.api import Topic
from rig.cases import versions
from rig.errors import Error
from rig.expect import MAYBE_TEXT, expect
from rig.host import wait_for
from rig.records import batch
from rig.schema import ZERO_ID


def delete(conn, *entries, version=6):
    names = [each.get("name") for each in entries]
    return conn.call("DeleteTopics", version, topics=entries, topic_names=names, timeout_ms=30000)


def expect_result(reply, name, topic_id, error=Error.NONE):
    result = {"name": name, "topic_id": topic_id, "error_code": error}
    result["error_message"] = None if error == Error.NONE else MAYBE_TEXT
    expect(reply, throttle_time_ms=0, responses=[result])


@versions("DeleteTopics")
def test_topic_is_deleted_by_name(conn, topic, version):
    api.append(conn, topic, batch([b"a"]))
    expect_result(delete(conn, {"name": topic.name}, version=version), topic.name, topic.id)

    api.wait_until_gone(conn, topic)
    assert api.produce(conn, topic, batch([b"a"])).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert api.fetch(conn, topic).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION

    again = delete(conn, {"name": topic.name}, version=version)
    expect_result(again, topic.name, ZERO_ID, Error.UNKNOWN_TOPIC_OR_PARTITION)


def test_topic_is_deleted_by_id_and_its_successor_is_not(conn, topic):
    expect_result(delete(conn, {"topic_id": topic.id}), topic.name, topic.id)
    api.wait_until_gone(conn, topic)

    again = api.create_topic(conn, name=topic.name)
    expect_result(delete(conn, {"topic_id": topic.id}), None, topic.id, Error.UNKNOWN_TOPIC_ID)
    assert api.describe(conn, again).topic_id == again.id


def test_folders_go_with_the_topic(broker, conn):
    topic = api.create_topic(conn, partitions=2)
    folders = [broker.partition_folder(topic.name, index) for index in (0, 1)]
    for index, folder in enumerate(folders):
        api.append(conn, topic, batch([b"a"]), index)
        assert folder.is_dir()

    api.delete_topic(conn, topic)
    wait_for(lambda: not any(each.exists() for each in folders), "the folders to go")


@pytest.mark.parametrize("name", ["", "..", "a b"])
def test_illegal_name_is_just_unknown(conn, name):
    expect_result(delete(conn, {"name": name}), name, ZERO_ID, Error.UNKNOWN_TOPIC_OR_PARTITION)


def test_topic_must_be_named_exactly_once(conn, topic):
    name, topic_id = {"name": topic.name}, {"topic_id": topic.id}
    error = Error.INVALID_REQUEST

    expect_result(delete(conn, {}), None, ZERO_ID, error)
    expect_result(delete(conn, name | topic_id), topic.name, topic.id, error)
    expect_result(delete(conn, name, name), topic.name, ZERO_ID, error)
    expect_result(delete(conn, name, name, version=5), topic.name, ZERO_ID, error)
    expect_result(delete(conn, topic_id, topic_id), None, topic.id, error)
    expect_result(delete(conn, name, topic_id), topic.name, topic.id, error)
    assert api.append(conn, topic, batch([b"still here"])) == 0


def test_topics_of_one_request_succeed_and_fail_alone(conn):
    first, second, kept = (api.create_topic(conn) for _ in range(3))
    missing = api.missing_topic()
    entries = [{"name": first.name}, {"name": missing.name}, {"topic_id": second.id}]
    reply = delete(conn, *entries, {"topic_id": missing.id})

    assert {Topic(each.name, each.topic_id): each.error_code for each in reply.responses} == {
        first: Error.NONE,
        second: Error.NONE,
        Topic(missing.name): Error.UNKNOWN_TOPIC_OR_PARTITION,
        Topic(None, missing.id): Error.UNKNOWN_TOPIC_ID,
    }
    api.wait_until_gone(conn, first)
    api.wait_until_gone(conn, second)
    assert api.describe(conn, kept).error_code == Error.NONE


def test_request_with_no_topics_gets_an_empty_reply(conn):
    expect(delete(conn), throttle_time_ms=0, responses=[])
