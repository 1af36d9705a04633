"""MirrorMaker 2, set up as the manual says, moves from Apache Kafka to this broker and back."""

import contextlib
import dataclasses
import fnmatch
import re

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewTopic,
)

from rig import api
from rig.applications import Application, read_committed
from rig.host import KAFKA_3, KAFKA_4, REPO, now_ms, wait_for
from rig.kafka import Kafka
from rig.nginx import Nginx
from rig.nodes import Nodes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PAGE = (REPO / "docs/migrating.md").read_text()
MAIN = "org.apache.kafka.connect.mirror.MirrorMaker"
GROUP = "billing"

ORDERS, PRICES = api.Topic("orders"), api.Topic("prices")
PARTITIONS = {ORDERS: 3, PRICES: 1}
COPIED = {
    ORDERS: {"retention.ms": "86400000", "compression.type": "zstd", "preallocate": "false"},
    PRICES: {"cleanup.policy": "compact", "min.compaction.lag.ms": "3600000"},
}
EXCLUDED = {
    "message.timestamp.type": "LogAppendTime",
    "min.insync.replicas": "1",
    "remote.storage.enable": "false",
    "local.retention.ms": "60000",
}
ONLY_IN_KAFKA_3 = {
    "message.format.version": "3.0",
    "message.downconversion.enable": "false",
    "message.timestamp.difference.max.ms": "86400000",
}


class Side:
    """A cluster, as its applications and its operator use it."""

    def __init__(self, nodes):
        self.nodes = nodes
        self.bootstrap = ",".join(each.address() for each in nodes)
        self.settings = {"bootstrap.servers": self.bootstrap, "log_level": 0}
        self.admin = AdminClient(self.settings)

    def topics(self):
        listed = self.admin.list_topics(timeout=30).topics
        return {name: each.partitions for name, each in listed.items() if name[:2] != "__"}

    def create(self, topic, configs):
        wanted = NewTopic(topic.name, PARTITIONS[topic], config=configs)
        self.admin.create_topics([wanted])[topic.name].result()

    def delete(self, names):
        for each in self.admin.delete_topics(names).values():
            each.result()
        wait_for(lambda: not set(names) & set(self.topics()), "the topics to go")

    def configs(self, topic):
        (reply,) = self.admin.describe_configs([ConfigResource("topic", topic.name)]).values()
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {key: each.value for key, each in reply.result().items() if each.source == own}

    def alter(self, topic, key, value):
        operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
        entry = ConfigEntry(key, value, incremental_operation=operation)
        resource = ConfigResource("topic", topic.name, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()

    def write(self, label):
        """An aborted transaction and a committed one, so a copy's offsets differ from these."""
        producer = Producer(self.settings | {"transactional.id": "shop"})
        producer.init_transactions(60)
        for end in producer.abort_transaction, producer.commit_transaction:
            producer.begin_transaction()
            for topic, count in PARTITIONS.items():
                for number in range(60):
                    producer.produce(
                        topic.name,
                        f"{label} {end.__name__} {number}",
                        f"{label} {number}",
                        partition=number % count,
                        timestamp=now_ms() - 1000 * number,
                        headers={"label": label},
                    )
            assert producer.flush(60) == 0
            end(60)

    def content(self):
        """Every committed record, less its offset."""
        return {
            (topic.name, index): [dataclasses.replace(each, offset=None) for each in log]
            for topic, count in PARTITIONS.items()
            for index, log in enumerate(read_committed(self.bootstrap, topic, count))
        }

    def consumer(self):
        settings = {"group.id": GROUP, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        return contextlib.closing(Consumer(self.settings | settings))

    def expect_group_to_read(self, *labels):
        """The group resumes at its offsets, gets just what those writes committed, and commits."""
        wanted = [f"{each} commit_transaction {number}" for each in labels for number in range(60)]
        values = []

        def enough():
            values.extend(each.value().decode() for each in consumer.consume(1000, 0.2))
            return set(values) >= set(wanted)

        with self.consumer() as consumer:
            consumer.subscribe([ORDERS.name])
            wait_for(enough, "the group's records", timeout=60)
            consumer.commit(asynchronous=False)
        assert sorted(values) == sorted(wanted)

    def lags(self, tools):
        """The group's, as the page's command prints them."""
        (options,) = re.findall(r"kafka-consumer-groups.sh --bootstrap-server \S+ (.*)", PAGE)
        printed = tools.run(self.nodes[0], "consumer-groups", *options.split())
        return [row.split()[5] for row in printed.splitlines() if row.startswith(GROUP)]


def mirror_maker(source, target, folder):
    """The page's properties, with only the addresses changed."""
    (text,) = re.findall(r"```properties\n(.*?)```", PAGE, re.DOTALL)
    text = text.replace("kafka.example.com:9092", source.bootstrap)
    text = text.replace("nginx.example.com:9092", target.bootstrap)
    assert "example" not in text
    folder.mkdir()
    return Application(folder, "connect", MAIN, text, alone=True)


def move(source, target, tools, folder, unread, configs):
    """The page's steps. The group has yet to read the write `unread`; `configs` must arrive."""
    wanted = {each.name for each in PARTITIONS}
    with mirror_maker(source, target, folder) as mirror:
        mirror.wait_for(lambda: set(target.topics()) >= wanted, "the topics")
        for topic, count in PARTITIONS.items():
            replicas = [len(each.replicas) for each in target.topics()[topic.name].values()]
            assert replicas == [len(target.nodes)] * count
            assert target.configs(topic) == configs[topic]

        source.write(folder.name)
        source.expect_group_to_read(unread, folder.name)
        content = source.content()
        mirror.wait_for(lambda: target.content() == content, "the records")
        caught_up = ["1"] * PARTITIONS[ORDERS]
        mirror.wait_for(lambda: target.lags(tools) == caught_up, "the group's offsets")

        changed = configs[ORDERS] | {"segment.ms": str(now_ms())}
        dropped = next(iter(changed))
        del changed[dropped]
        source.alter(ORDERS, "segment.ms", changed["segment.ms"])
        source.alter(ORDERS, dropped, None)
        mirror.wait_for(lambda: target.configs(ORDERS) == changed, "the changed settings")
        assert " ERROR " not in mirror.log()

    assert target.content() == content
    assert set(source.topics()) == wanted
    patterns = re.findall(r"`(\S+)`", PAGE[PAGE.index("6. Delete") : PAGE.index("```")])
    target.delete([name for each in patterns for name in fnmatch.filter(target.topics(), each)])
    assert set(target.topics()) == wanted
    return configs | {ORDERS: changed}


@pytest.mark.parametrize(("version", "size"), [(KAFKA_4, 3), (KAFKA_3, 1)])
def test_topics_settings_and_groups_move_here_and_back(version, size, tools, tmp_path):
    settings = {"auto.create.topics.enable": "false"}
    with (
        Kafka(settings, version=version) as kafka,
        Nodes(settings=settings) if size > 1 else Nginx(settings) as ours,
    ):
        old, new = Side([kafka]), Side(list(ours) if size > 1 else [ours])
        old.create(ORDERS, COPIED[ORDERS] | (ONLY_IN_KAFKA_3 if version == KAFKA_3 else {}))
        old.create(PRICES, COPIED[PRICES] | EXCLUDED)
        old.write("first")
        configs = move(old, new, tools, tmp_path / "here", "first", COPIED)

        new.write("second")
        old.delete([each.name for each in PARTITIONS])
        move(new, old, tools, tmp_path / "back", "second", configs)

        old.write("third")
        old.expect_group_to_read("third")
        assert sum(map(len, old.content().values())) == 5 * 60 * len(PARTITIONS)
