"""JoinGroup, SyncGroup, Heartbeat and LeaveGroup: rebalances, timeouts and limits."""

import time

import pytest

from rig import groups
from rig.cases import versions
from rig.errors import Error
from rig.expect import Where, expect
from rig.groups import join_all, protocols, stabilize, wait_for_state
from rig.host import wait_for


@pytest.fixture(scope="session")
def broker(coordinator):
    return coordinator()


def expect_joined(reply, member, generation, leader, members=(), **fields):
    """Kafka lists the members in no order."""
    reply.members.sort(key=lambda each: each.member_id)
    listed = [
        {"member_id": each.id, "group_instance_id": each.instance, "metadata": b"plain"}
        for each in sorted(members, key=lambda each: each.id)
    ]
    usual = {"protocol_type": "work", "protocol_name": "plain", "skip_assignment": False}
    expect(
        reply,
        throttle_time_ms=0,
        error_code=Error.NONE,
        generation_id=generation,
        leader=leader,
        member_id=member.id,
        members=listed,
        **usual | fields,
    )


def expect_not_joined(reply, error, member_id=""):
    expect(
        reply,
        throttle_time_ms=0,
        error_code=error,
        generation_id=-1,
        protocol_type=None,
        protocol_name=None if "protocol_type" in reply else "",
        leader="",
        skip_assignment=False,
        member_id=member_id,
        members=[],
    )


def expect_synced(reply, share):
    names = {"protocol_type": "work", "protocol_name": "plain"}
    expect(reply, throttle_time_ms=0, error_code=Error.NONE, assignment=share, **names)


def expect_not_synced(reply, error):
    names = {"protocol_type": None, "protocol_name": None}
    expect(reply, throttle_time_ms=0, error_code=error, assignment=b"", **names)


@versions("JoinGroup")
def test_first_member_leads_generation_one(member, version):
    a = member()
    reply = a.try_join(version)
    if version >= 4:
        invited = Where("an id made from the client id", lambda value: value.startswith("rig-"))
        expect_not_joined(reply, Error.MEMBER_ID_REQUIRED, invited)
        reply = a.try_join(version)
    expect_joined(reply, a, 1, a.id, [a])


@versions("JoinGroup")
def test_newcomer_waits_until_the_others_rejoin(conn, group, member, version):
    a, b = member(), member()
    stabilize(a)
    b.start_join(version)
    a.wait_for_rebalance()
    assert b.conn.is_silent_for(0.02)

    leaders, followers = a.join(version), b.joined()
    expect_joined(leaders, a, 2, a.id, [a, b])
    expect_joined(followers, b, 2, a.id)
    wait_for_state(conn, group, "CompletingRebalance", 2)


@versions("JoinGroup")
def test_malformed_join_is_refused(member, version):
    for fields, error in [
        ({"group_id": "", "session_timeout_ms": 1}, Error.INVALID_GROUP_ID),
        ({"session_timeout_ms": 99, "member_id": "x"}, Error.INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": 1_800_001}, Error.INVALID_SESSION_TIMEOUT),
        ({"member_id": "x"}, Error.UNKNOWN_MEMBER_ID),
        ({"protocol_type": ""}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocols": []}, Error.INCONSISTENT_GROUP_PROTOCOL),
    ]:
        expect_not_joined(member().try_join(version, **fields), error, fields.get("member_id", ""))


@versions("JoinGroup")
def test_misfit_does_not_disturb_the_group(member, version):
    a = member()
    stabilize(a)
    for misfit in member(protocol_type="connect"), member(protocols=protocols("other")):
        expect_not_joined(misfit.try_join(version), Error.INCONSISTENT_GROUP_PROTOCOL)
    expect_not_joined(member().try_join(version, member_id="x"), Error.UNKNOWN_MEMBER_ID, "x")
    assert a.heartbeat() == Error.NONE


@pytest.mark.parametrize(
    ("offers", "chosen"),
    [(["xy", "yx", "yx"], "y"), (["xyz", "zx", "xz"], "x"), (["xz", "xyz", "yz"], "z")],
)
def test_members_vote_among_the_protocols_that_all_have(member, offers, chosen):
    replies = join_all(*(member(protocols=protocols(*names)) for names in offers))
    assert {each.protocol_name for each in replies} == {chosen}
    assert [each.metadata for each in replies[0].members] == [chosen.encode()] * 3


@pytest.mark.parametrize("kind", ["connect", "sr", "consumer"])
def test_metadata_and_assignments_are_opaque(conn, group, member, kind):
    blob = bytes(range(256)) * 400
    a = member(protocol_type=kind, protocols=protocols("sessioned", metadata=blob))
    stabilize(a, shares=[blob[::-1]])
    found = groups.describe(conn, group)
    assert (found.protocol_type, found.protocol_data) == (kind, "sessioned")
    assert [(m.member_metadata, m.member_assignment) for m in found.members] == [(blob, blob[::-1])]


def test_emptied_group_takes_another_protocol_type_and_keeps_counting(member):
    a = member()
    stabilize(a)
    a.leave()
    reply = member(protocol_type="connect").join()
    assert (reply.protocol_type, reply.generation_id) == ("connect", 3)


def test_follower_that_rejoins_unchanged_causes_no_rebalance(member):
    a, b = member(), member()
    stabilize(a, b)
    expect_joined(b.join(), b, 2, a.id)
    assert a.heartbeat() == Error.NONE
    expect_synced(b.sync(), b"1")


@pytest.mark.parametrize("who", ["leader", "changed follower"])
def test_rejoin_starts_a_rebalance(member, who):
    a, b = member(), member()
    stabilize(a, b)
    first, second = (a, b) if who == "leader" else (b, a)
    first.send_join(protocols=protocols("plain", metadata=None if first is a else b"new"))
    second.wait_for_rebalance()
    assert second.join().generation_id == first.joined().generation_id == 3


def test_join_is_answered_again_while_the_assignment_is_awaited(member):
    a, b = member(), member()
    join_all(a, b)
    expect_joined(a.join(), a, 2, a.id, [a, b])
    expect_joined(b.join(), b, 2, a.id)


def test_member_that_was_given_an_id_holds_up_the_rebalance(member):
    a, b = member(), member()
    stabilize(a)
    assert b.try_join().error_code == Error.MEMBER_ID_REQUIRED
    assert a.heartbeat() == Error.NONE
    a.send_join()
    assert a.conn.is_silent_for(0.1)
    assert b.join().generation_id == 2
    expect_joined(a.joined(), a, 2, a.id, [a, b])


def test_unused_id_expires(member):
    a, b = member(), member(session_timeout_ms=300)
    stabilize(a)
    b.try_join()
    expect_joined(a.join(), a, 2, a.id, [a])
    expect_not_joined(b.try_join(), Error.UNKNOWN_MEMBER_ID, b.id)


def test_waiting_join_holds_up_only_its_own_connection(conn, group, member):
    a, b = member(), member()
    stabilize(a)
    b.start_join()
    b.conn.send("Metadata", 4, topics=[])
    wait_for_state(conn, group, "PreparingRebalance", 2)
    assert b.conn.is_silent_for(0.05)
    a.join()
    assert b.joined().generation_id == 2
    assert b.conn.receive().brokers


def test_member_outlives_its_connection(broker, conn, group, member):
    a, b = member(), member()
    stabilize(a)
    b.start_join()
    wait_for_state(conn, group, "PreparingRebalance", 2)
    b.conn.close()
    expect_joined(a.join(), a, 2, a.id, [a, b])
    with broker.connect() as b.conn:
        expect_joined(b.join(), b, 2, a.id)


@versions("SyncGroup")
def test_followers_wait_for_the_leaders_assignment(member, version):
    a, b, c = member(), member(), member()
    join_all(a, b, c)
    b.send_sync({b: b"only the leader assigns"}, version)
    assert b.conn.is_silent_for(0.02)

    expect_synced(a.sync({a: b"a", b: b"b", member(): b"no member"}, version), b"a")
    expect_synced(b.conn.receive(), b"b")
    expect_synced(c.sync(None, version), b"")
    expect_synced(a.sync({a: b"too late"}, version), b"a")


STRANGERS = [
    ({"group_id": ""}, Error.INVALID_GROUP_ID),
    ({"group_id": "never joined"}, Error.UNKNOWN_MEMBER_ID),
    ({"member_id": "x", "generation_id": 7}, Error.UNKNOWN_MEMBER_ID),
    ({"generation_id": 0}, Error.ILLEGAL_GENERATION),
    ({"generation_id": 2}, Error.ILLEGAL_GENERATION),
]


@versions("SyncGroup")
def test_sync_must_name_a_member_and_its_generation(member, version):
    a = member()
    a.join()
    for fields, error in STRANGERS:
        expect_not_synced(a.sync(None, version, **fields), error)


@pytest.mark.parametrize("field", ["protocol_type", "protocol_name"])
@pytest.mark.parametrize("value", ["other", None])
def test_sync_must_name_the_protocol(member, field, value):
    a = member()
    a.join()
    expect_not_synced(a.sync(**{field: value}), Error.INCONSISTENT_GROUP_PROTOCOL)


def test_rebalance_ends_the_wait_for_an_assignment(member):
    a, b = member(), member()
    join_all(a, b)
    b.send_sync()
    member().start_join()
    expect_not_synced(b.conn.receive(), Error.REBALANCE_IN_PROGRESS)
    expect_not_synced(a.sync({a: b"a"}), Error.REBALANCE_IN_PROGRESS)


@versions("Heartbeat")
def test_heartbeat_tells_the_state(conn, group, member, version):
    a = member()
    a.join()
    reply = conn.call("Heartbeat", version, generation_id=1, **a.names())
    expect(reply, throttle_time_ms=0, error_code=Error.NONE)

    a.sync()
    assert a.heartbeat(version) == Error.NONE
    for fields, error in STRANGERS:
        assert a.heartbeat(version, **fields) == error

    member().start_join()
    wait_for_state(conn, group, "PreparingRebalance", 2)
    assert a.heartbeat(version) == Error.REBALANCE_IN_PROGRESS


def expect_left(reply, member, error):
    """Before version 3 the one member's error is the request's."""
    entry = {"member_id": member.id, "group_instance_id": member.instance, "error_code": error}
    overall = Error.NONE if "members" in reply else error
    expect(reply, throttle_time_ms=0, error_code=overall, members=[entry])


@versions("LeaveGroup")
def test_leader_leaves_and_another_takes_over(conn, group, member, version):
    a, b = member(), member()
    stabilize(a, b)
    expect_left(a.leave(version), a, Error.NONE)
    expect_left(a.leave(version), a, Error.UNKNOWN_MEMBER_ID)
    assert (a.heartbeat(), b.heartbeat()) == (Error.UNKNOWN_MEMBER_ID, Error.REBALANCE_IN_PROGRESS)
    expect_joined(b.join(), b, 3, b.id, [b])
    expect_left(b.leave(version), b, Error.NONE)
    assert groups.describe(conn, group).group_state == "Empty"


@versions("LeaveGroup")
def test_leaving_no_group(member, version):
    a = member()
    a.id = "x"
    expect_left(a.leave(version), a, Error.UNKNOWN_MEMBER_ID)
    a.group = ""
    expect(a.leave(version), throttle_time_ms=0, error_code=Error.INVALID_GROUP_ID, members=[])


def test_leave_completes_a_rebalance_that_waited_for_the_member(conn, group, member):
    a, b = member(), member()
    stabilize(a)
    b.start_join()
    wait_for_state(conn, group, "PreparingRebalance", 2)
    a.leave()
    expect_joined(b.joined(), b, 2, b.id, [b])


def test_removed_member_stops_waiting(conn, group, member):
    a, b = member(), member()
    stabilize(a)
    b.start_join()
    wait_for_state(conn, group, "PreparingRebalance", 2)
    conn.call("LeaveGroup", 5, group_id=group, members=[{"member_id": b.id}])
    assert b.joined().error_code == Error.UNKNOWN_MEMBER_ID


def test_silent_member_is_removed_and_a_heartbeating_one_is_not(member):
    a, b = member(session_timeout_ms=700), member(session_timeout_ms=1200)
    began = time.monotonic()
    stabilize(a, b)
    a.wait_for_rebalance()
    assert time.monotonic() - began > 1.1
    assert b.heartbeat() == Error.UNKNOWN_MEMBER_ID
    expect_joined(a.join(), a, 3, a.id, [a])


def test_session_does_not_run_out_while_a_join_waits(member):
    a, b = member(), member(session_timeout_ms=400)
    stabilize(a)
    b.start_join()
    assert b.conn.is_silent_for(0.6)
    expect_joined(a.join(), a, 2, a.id, [a, b])


def test_member_that_heartbeats_but_does_not_rejoin_is_removed(member):
    a, b = (member(rebalance_timeout_ms=500) for _ in "ab")
    stabilize(a)
    b.start_join()
    wait_for(lambda: a.heartbeat() == Error.UNKNOWN_MEMBER_ID, "the rebalance timeout")
    expect_joined(b.joined(), b, 2, b.id, [b])


def test_leader_that_heartbeats_but_does_not_assign_is_removed(member):
    a, b = (member(rebalance_timeout_ms=500) for _ in "ab")
    join_all(a, b)
    b.send_sync()
    wait_for(lambda: a.heartbeat() == Error.UNKNOWN_MEMBER_ID, "the rebalance timeout")
    expect_not_synced(b.conn.receive(), Error.REBALANCE_IN_PROGRESS)
    expect_joined(b.join(), b, 3, b.id, [b])


def test_first_rebalance_waits_for_more_members(coordinator, member):
    a, b = (member(on=coordinator(groups.STRICT)) for _ in "ab")
    a.start_join()
    assert a.conn.is_silent_for(0.05)
    b.start_join()
    assert a.joined().generation_id == b.joined().generation_id == 1


def test_full_group_refuses_a_newcomer(coordinator, member):
    a, b, c = (member(on=coordinator(groups.STRICT)) for _ in "abc")
    stabilize(a, b)
    expect_not_joined(c.try_join(), Error.GROUP_MAX_SIZE_REACHED)
    expect_not_joined(c.try_join(session_timeout_ms=60001), Error.INVALID_SESSION_TIMEOUT)
    assert a.heartbeat() == b.heartbeat() == Error.NONE


@versions("JoinGroup", first=5)
def test_static_leader_restarts_without_a_rebalance(member, version):
    """G1"""
    old, b, new = member("a"), member("b"), member("a")
    stabilize(old, b)

    reply = new.try_join(version)
    assert new.id.startswith("a-") and new.id != old.id
    if version >= 9:
        expect_joined(reply, new, 2, new.id, [new, b], skip_assignment=True)
    else:
        expect_joined(reply, new, 2, old.id)
    expect_synced(new.sync(), b"0")
    assert new.heartbeat() == b.heartbeat() == Error.NONE


def test_replaced_static_member_is_fenced(member, topic):
    """G1"""
    a, old, new = member("a"), member("b"), member("b")
    stabilize(a, old)
    expect_joined(new.try_join(), new, 2, a.id)

    assert old.heartbeat() == old.commit(topic, 1) == Error.FENCED_INSTANCE_ID
    expect_not_joined(old.try_join(), Error.FENCED_INSTANCE_ID, old.id)
    expect_not_synced(old.sync(), Error.FENCED_INSTANCE_ID)
    expect_left(old.leave(), old, Error.FENCED_INSTANCE_ID)
    assert new.heartbeat(group_instance_id="c") == Error.UNKNOWN_MEMBER_ID
    assert new.heartbeat() == Error.NONE


def test_static_restart_while_the_assignment_is_awaited_rebalances(member):
    """G1"""
    a, old, new = member("a"), member("b"), member("b")
    join_all(a, old)
    old.send_sync()
    assert old.conn.is_silent_for(0.05)
    new.send_join()
    expect_not_synced(old.conn.receive(), Error.FENCED_INSTANCE_ID)
    a.wait_for_rebalance()
    assert a.join().generation_id == new.joined().generation_id == 3


def test_static_restart_that_changes_the_protocol_rebalances(member):
    stabilize(member("a", protocols=protocols("x", "y")))
    reply = member("a", protocols=protocols("y", "x")).join()
    assert (reply.generation_id, reply.protocol_name) == (2, "y")


def test_static_member_that_misses_a_rebalance_stays(member):
    a, b = (member(name, rebalance_timeout_ms=400) for name in "ab")
    stabilize(a, b)
    expect_joined(a.join(), a, 3, a.id, [a, b])


@versions("LeaveGroup", first=3)
def test_static_members_are_removed_by_instance_id(conn, group, member, version):
    a, b, c = (member(name) for name in "abc")
    stabilize(a, b, c)
    cases = [
        ("", "b", Error.NONE),
        (c.id, "a", Error.FENCED_INSTANCE_ID),
        ("", "d", Error.UNKNOWN_MEMBER_ID),
        (c.id, None, Error.NONE),
    ]
    named = [{"member_id": id_, "group_instance_id": instance} for id_, instance, _ in cases]
    results = [each | {"error_code": case[2]} for each, case in zip(named, cases, strict=True)]
    reply = conn.call("LeaveGroup", version, group_id=group, members=named)
    expect(reply, throttle_time_ms=0, error_code=Error.NONE, members=results)
    expect_joined(a.join(), a, 3, a.id, [a])
