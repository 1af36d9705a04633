"""Broker settings that change what clients see."""

import pytest

from rig import api
from rig.api import Topic, creatable, unique_name
from rig.cases import versions
from rig.errors import Error
from rig.records import LOG_APPEND_TIME, batch, parse

TOPIC_SOURCE, BROKER_FILE_SOURCE = 1, 4

SETTINGS = {
    "auto.create.topics.enable": "false",
    "delete.topic.enable": "false",
    "num.partitions": 3,
    "compression.type": "snappy",
    "message.max.bytes": 5000,
    "fetch.max.bytes": 2000,
    "log.message.timestamp.type": "LogAppendTime",
    "log.roll.ms": 7_200_000,
}


@pytest.fixture(scope="session")
def broker(shared_broker):
    return shared_broker(SETTINGS)


@pytest.mark.parametrize("version", [0, 12])
def test_auto_creation_can_be_turned_off(conn, version):
    """M3"""
    topic = Topic(unique_name())
    (entry,) = conn.call("Metadata", version, topics=[{"name": topic.name}]).topics
    assert entry.error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    api.create_topic(conn, name=topic.name)


@versions("DeleteTopics", first=1)
def test_deletion_can_be_turned_off(conn, topic, version):
    names = {"topic_names": [topic.name], "topics": [{"name": topic.name}]}
    (result,) = conn.call("DeleteTopics", version, timeout_ms=30000, **names).responses
    error = Error.TOPIC_DELETION_DISABLED if version >= 3 else Error.INVALID_REQUEST
    assert (result.name, result.error_code) == (topic.name, error)
    assert api.append(conn, topic, batch([b"still here"])) == 0


def test_new_topic_inherits_what_it_does_not_set(conn):
    entry = creatable(unique_name(), -1, {"max.message.bytes": 9000})
    (result,) = conn.call("CreateTopics", 7, topics=[entry]).topics

    assert result.num_partitions == 3
    assert {
        "compression.type": ("snappy", BROKER_FILE_SOURCE),
        "message.timestamp.type": ("LogAppendTime", BROKER_FILE_SOURCE),
        "segment.ms": ("7200000", BROKER_FILE_SOURCE),
        "max.message.bytes": ("9000", TOPIC_SOURCE),
    }.items() <= {each.name: (each.value, each.config_source) for each in result.configs}.items()


def test_inherited_settings_take_effect(conn, topic):
    assert api.produce(conn, topic, batch([bytes(5000)])).error_code == Error.MESSAGE_TOO_LARGE
    api.append(conn, topic, batch([b"a"]))
    (stored,) = api.read_log(conn, topic)
    assert stored.codec == "snappy"
    assert stored.attributes & LOG_APPEND_TIME


def test_topic_settings_win(conn):
    configs = {"max.message.bytes": 9000, "compression.type": "producer"}
    topic = api.create_topic(conn, configs=configs | {"message.timestamp.type": "CreateTime"})
    api.append(conn, topic, batch([bytes(5000)]))
    assert api.read_log(conn, topic)[0].attributes == 0


def test_fetch_max_bytes_caps_the_clients_limit(conn):
    topic = api.create_topic(conn, configs={"compression.type": "uncompressed"})
    for size in 3000, 800, 800, 800:
        api.append(conn, topic, batch([bytes(size)]))
    assert len(parse(api.fetch(conn, topic, 0).records)) == 1
    assert len(parse(api.fetch(conn, topic, 1).records)) == 2
