"""Logins, ACLs and quotas on three nodes, and the proxy in front of them."""

import pytest
from confluent_kafka import Producer

from rig import access, api, records
from rig.clustered import SecuredNodes
from rig.errors import Error
from rig.gateway import PORT, Gateway
from rig.nodes import Nodes


def write(node, user, topic):
    request = api.produce_request(topic, records.batch([bytes(50000)]))
    with node.connect(user=user) as conn:
        reply = conn.call("Produce", 11, **request)
    return reply.responses[0].partition_responses[0].error_code, reply.throttle_time_ms > 0


def test_what_one_node_is_told_holds_on_all_and_on_one_that_was_wiped():
    with SecuredNodes() as nodes:
        topics = {each: nodes.create_topic(each.node_id, each.node_id % 3 + 1) for each in nodes}
        user = nodes[1].new_user()
        right = access.allow(user, "write", "topic", "*")

        def wait_until_all_answer(*wanted):
            for node, topic in topics.items():
                nodes.wait_for(lambda node=node: node.accepts(user), "the user to be let in")
                leader = nodes.leader(topic)
                nodes.wait_for(
                    lambda it=(leader, user, topic): write(*it) == wanted, f"the answer {wanted}"
                )

        wait_until_all_answer(Error.TOPIC_AUTHORIZATION_FAILED, False)
        nodes[2].grant(right)
        wait_until_all_answer(Error.NONE, False)
        with nodes[3].connect() as conn:
            access.set_quotas(conn, {"user": user.name}, producer_byte_rate=1000)
        wait_until_all_answer(Error.NONE, True)

        nodes[1].stop()
        nodes[1].wipe()
        nodes[2].revoke(right)
        nodes.start()

        topic = nodes.create_topic(1)
        assert write(nodes[1], user, topic)[0] == Error.TOPIC_AUTHORIZATION_FAILED
        with nodes[1].connect() as conn:
            assert access.quotas(conn, {"user": user.name}) == {"producer_byte_rate": 1000}


@pytest.mark.slow
def test_a_producer_behind_the_proxy_follows_a_leader_that_stops():
    with (
        Nodes() as nodes,
        Gateway([each.address() for each in nodes], nodes=nodes.nodes, routing=PORT) as gateway,
    ):
        topic = nodes.create_topic(1, 2, 3)
        producer = Producer({"bootstrap.servers": gateway.address(), "enable.idempotence": True})
        values = []

        for node in nodes:
            node.stop()
            values.append(b"without %d" % node.node_id)
            producer.produce(topic.name, values[-1])
            assert producer.flush(30) == 0
            nodes.start()
            nodes.wait_for_isr(topic, nodes.nodes)

        listed = {each.port for each in producer.list_topics(timeout=10).brokers.values()}
        assert listed and not listed & {each.port for each in nodes}
        with nodes.leader(topic).connect() as conn:
            assert records.values_of(api.read_log(conn, topic)) == values
