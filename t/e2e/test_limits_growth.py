"""What a coordinator has admitted cannot grow, or change hands, without being counted."""

import psutil
import pytest

from capped import capped, fill_with_groups, fill_with_ids, long, until_refused
from rig import api, groups, schema, transactions
from rig.errors import Error
from rig.groups import Consumer, Member, commit, committed, protocols
from rig.host import wait_for
from rig.secured import ALICE, BOB
from rig.strangers import closing
from rig.transactions import COMMIT, Producer

SMALL = "coordinator_size 1m;"


def test_each_member_counts_the_names_of_its_protocols():
    """They share one copy, but each could come to have its own."""

    def join(number):
        Member(conns[number], "g", f"i{number}", protocols=named).send_join()
        wait_for(lambda: size() == number + 2 or nginx.log_lines("take up"), "a verdict")
        return size() < number + 2 and conns[number].receive().error_code

    def size():
        return len(groups.describe(conns[-1], "g").members)

    with capped(broker=SMALL) as nginx, closing([nginx.connect() for _ in range(9)]) as conns:
        named = protocols("plain", *(long(n, 5000) for n in range(60)), metadata=b"")
        groups.stabilize(Member(conns[-1], "g"))
        assert until_refused(join, most=8) == (4, Error.GROUP_MAX_SIZE_REACHED)


def take_a_longer_id(member):
    assert member.heartbeat(member_epoch=-2).error_code == Error.NONE
    return member.join(member_id=long(member.id, 30_000)).error_code


def trade_the_rack_for_short_names(member):
    names = [f"{n:03x}" for n in range(2500)]
    return member.heartbeat(rack_id="r", subscribed_topic_names=names).error_code


@pytest.mark.parametrize("grow", [take_a_longer_id, trade_the_rack_for_short_names])
def test_members_of_a_full_coordinator_cannot_swell(grow):
    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        topic, rack = api.create_topic(conn), long(0, 20_000)
        members = [Consumer(conn, "g", topic, instance_id=f"i{n}", rack_id=rack) for n in range(99)]
        admitted, _ = until_refused(lambda n: members[n].join().error_code)
        count, error = until_refused(lambda n: grow(members[n]), most=admitted)
        assert error == Error.GROUP_MAX_SIZE_REACHED
        assert count < 9

        for each in members[:count]:
            assert each.heartbeat(member_epoch=-1).error_code == Error.NONE


def test_a_classic_group_is_upgraded_only_if_there_is_room():
    names = {"topics": [f"{n:04x}" for n in range(60_000)]}
    subscription = b"\0\0" + schema.encode("ConsumerProtocolSubscription", 0, names)

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        offered = protocols("range", metadata=subscription)
        member = Member(conn, "g", protocol_type="consumer", protocols=offered)
        groups.stabilize(member, shares=[b""])

        refusal = Consumer(conn, "g", nginx.bystander.topic).join()
        assert refusal.error_code == Error.GROUP_MAX_SIZE_REACHED
        assert "raise coordinator_size" in refusal.error_message
        assert groups.listing(conn, "g").group_type == "classic"
        assert member.heartbeat() == Error.NONE


def test_a_static_member_restarts_where_no_other_may_join():
    def ask_for_id(_):
        error = Member(conn, "crowd", session_timeout_ms=600_000).try_join().error_code
        return Error.NONE if error == Error.MEMBER_ID_REQUIRED else error

    with capped(broker=SMALL) as nginx, nginx.connect() as conn:
        conn.client_id = long(0)
        groups.stabilize(Member(conn, "g", "known"))
        until_refused(ask_for_id)
        assert Member(conn, "g", "other").join().error_code == Error.GROUP_MAX_SIZE_REACHED
        assert Member(conn, "g", "known").join().error_code == Error.NONE

        def grown(number):
            offered = protocols("plain", metadata=bytes(300_000 + number))
            return Member(conn, "g", "known", protocols=offered).join().error_code

        assert until_refused(grown, most=2) == (1, Error.GROUP_MAX_SIZE_REACHED)
        assert Member(conn, "g", "known").join().error_code == Error.NONE


def test_offsets_stay_their_principals_when_the_transaction_ends():
    def send(number):
        entry = groups.commit_topic(topic, {0: 1}, committed_metadata="m" * 4000)
        error = producer.try_offset(long(number), topic, 1, topics=[entry])
        producer.end(COMMIT)
        return error

    with (
        capped(logins=True, broker=SMALL) as nginx,
        nginx.connect(user=ALICE) as alice,
        nginx.connect(user=BOB) as bob,
    ):
        topic, producer = api.create_topic(alice), Producer(alice, bumping=True).init()
        count, error = until_refused(send)
        assert error == Error.POLICY_VIOLATION
        assert 55 < count < 66
        assert commit(bob, "new", topic, 1) == Error.NONE


def test_state_far_over_the_size_loads_whole_and_can_be_wound_up(make_nginx):
    nginx = make_nginx(transactions.SETTINGS, broker="coordinator_size 2m;")
    nginx.start()
    transactions.wait_for_coordinators(nginx)
    with nginx.connect() as conn:
        topic, producer = api.create_topic(conn), Producer(conn).init()
        groups.stabilize(member := Member(conn, "classic"))
        groups.settle(consumer := Consumer(conn, "modern", topic), partitions=1)
        producer.write(topic, b"x")
        producer.send_offset("pending", topic, 7)
        group_count, id_count = fill_with_groups(conn, topic), fill_with_ids(conn)

    nginx.broker = SMALL
    old = nginx.reload()
    wait_for(lambda: not any(map(psutil.pid_exists, old)), "the old workers' end")
    transactions.wait_for_coordinators(nginx)
    with nginx.connect() as conn:
        member.conn = consumer.conn = producer.conn = conn
        assert len(conn.call("ListGroups", 5).groups) == group_count + 3
        assert len(conn.call("ListTransactions", 0).transaction_states) == id_count + 1
        assert member.heartbeat() == consumer.acknowledge().error_code == Error.NONE
        assert consumer.partitions == {0}
        assert commit(conn, long("g0"), topic, 2) == Error.NONE
        assert commit(conn, "new", topic, 1) == Error.POLICY_VIOLATION

        producer.end(COMMIT)
        assert transactions.read_committed(conn, topic) == [b"x"]
        assert committed(conn, "pending") == {(topic.name, 0): 7}

        doomed = [long(f"g{n}") for n in range(group_count)]
        results = conn.call("DeleteGroups", 2, groups_names=doomed).results
        assert {each.error_code for each in results} == {Error.NONE}
        assert commit(conn, "new", topic, 1) == Error.NONE
