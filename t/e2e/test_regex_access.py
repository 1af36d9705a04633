"""A subscription by regex reaches only the topics that its member may describe."""

import subprocess
from contextlib import ExitStack

import pytest

from rig import api, groups
from rig.access import allow
from rig.cases import differs
from rig.errors import Error
from rig.groups import Consumer, describe_consumers, settle
from rig.host import wait_for
from rig.kafka import java
from rig.plugins import Plugged, shipped
from rig.secured import ALICE
from rig.service import Service, reply

SETTINGS = {**groups.QUICK, "group.consumer.regex.refresh.interval.ms": 10000}


@pytest.fixture(scope="session")
def secured(shared_broker):
    broker = shared_broker(SETTINGS, secured=True)
    groups.wait_for_coordinator(broker)
    return broker


@pytest.fixture
def stem():
    return api.unique_name()


@pytest.fixture
def topics(admin, group, stem):
    """Two that match, and that the coordinator knows."""
    made = [api.create_topic(admin, name=f"{stem}-{n}") for n in range(2)]
    settle(Consumer(admin, f"{group}-scout", *made), partitions=2)
    return made


@pytest.fixture
def reader(secured, group, stem):
    """Makes a member, of a new user who may describe those topics, that has not joined yet."""
    with ExitStack() as stack:

        def make(*visible, **fields):
            user = secured.new_user()
            rights = [allow(user, "describe", "topic", each.name) for each in visible]
            secured.grant(allow(user, "read", "group", group), *rights)
            conn = stack.enter_context(secured.connect(user=user))
            return user, Consumer(conn, group, subscribed_topic_regex=f"{stem}.*", **fields)

        yield make


def held(member):
    """The ids of its topics after one more heartbeat."""
    answer = member.acknowledge() if member.epoch > 0 else member.join()
    assert answer.error_code == Error.NONE, answer
    return {topic_id for topic_id, _ in member.assigned}


def reach(member, *wanted, never=()):
    def reached():
        ids = held(member)
        assert ids.isdisjoint(each.id for each in never)
        return ids == {each.id for each in wanted}

    wait_for(reached, f"an assignment of {[each.name for each in wanted]}")


def test_regex_passes_over_a_hidden_topic(admin, group, topics, reader):
    _, member = reader(topics[0])
    reach(member, topics[0], never=topics[1:])
    (described,) = describe_consumers(admin, group).members
    target = described.target_assignment.topic_partitions
    assert [each.topic_name for each in target] == [topics[0].name]


def test_new_topic_is_reached_only_with_the_right(secured, admin, stem, topics, reader):
    user, member = reader(topics[0])
    secured.grant(allow(user, "read", "topic", f"{stem}-open"))
    reach(member, topics[0])
    hidden, shown = (api.create_topic(admin, name=f"{stem}-{end}") for end in ("closed", "open"))
    reach(member, topics[0], shown, never=[hidden, topics[1]])


def test_grants_and_revocations_take_effect(secured, topics, reader):
    user, member = reader(topics[0])
    reach(member, topics[0])
    secured.grant(allow(user, "describe", "topic", topics[1].name))
    secured.revoke(allow(user, "describe", "topic", topics[0].name))
    reach(member, topics[1])


def test_wrong_regex_is_refused(reader):
    _, member = reader()
    answer = member.join(subscribed_topic_regex="(")
    assert answer.error_code == Error.INVALID_REGULAR_EXPRESSION


def test_member_gains_nothing_from_the_rights_of_another(secured, topics, reader):
    (_, strong), (_, weak) = reader(*topics), reader()
    reach(strong, *topics)
    held(weak)
    if differs(secured, "regex-rights"):
        settle(strong, weak, partitions=2)
        assert weak.assigned == set()
    else:
        wait_for(lambda: held(strong) is not None and held(weak), "a share of hidden topics")


def test_reload_keeps_the_filter_and_applies_new_rules(make_nginx, group):
    nginx = make_nginx(groups.QUICK, secured=True)
    nginx.start()
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as admin:
        first, second, hidden = (api.create_topic(admin, name=f"t{n}") for n in range(3))
    nginx.grant(allow(ALICE, "read", "group", group), allow(ALICE, "describe", "topic", "t0"))
    with nginx.connect(user=ALICE) as conn:
        reach(member := Consumer(conn, group, subscribed_topic_regex="t."), first)
    epoch = member.epoch

    nginx.reload()
    groups.wait_for_coordinator(nginx)
    with nginx.connect() as admin:
        api.create_topic(admin, name="t3")
        assert describe_consumers(admin, group).group_epoch == epoch

    nginx.acls = "allow User:alice Describe Topic=t1\n"
    nginx.reload()
    groups.wait_for_coordinator(nginx)
    with nginx.connect(user=ALICE) as member.conn:
        reach(member, first, second, never=[hidden])


def test_authorizer_that_answers_later_or_fails(group):
    """A failure denies, but only until the next heartbeat."""
    statuses = {"t0": 204, "t1": 500}

    def answer(request):
        asked = request.input
        return reply(statuses.get(asked["name"], 403) if asked["resource"] == "Topic" else 204)

    with Service() as service:
        service.answer = answer
        options, uses = f"authorize={service.url}/allow", "kafka_authorize it;"
        with Plugged(shipped("http"), options, uses, settings=groups.QUICK) as nginx:
            nginx.allow_log('plugin "it" failed')
            groups.wait_for_coordinator(nginx)
            with nginx.connect() as admin, nginx.dial() as conn:
                first, second, *rest = (api.create_topic(admin, name=f"t{n}") for n in range(40))
                member = Consumer(conn, group, subscribed_topic_regex="t.*")
                reach(member, first, never=[second, *rest])
                statuses["t1"] = 204
                reach(member, first, second, never=rest)


@pytest.mark.slow
@pytest.mark.nginx_only
def test_kafkas_decoder_reads_the_record_of_a_guarded_member(secured, group, stem, topics, reader):
    _, member = reader(topics[0])
    reach(member, topics[0])
    folder = secured.partition_folder("__consumer_offsets", groups.partition_of(group))
    (segment,) = folder.glob("*.log")
    command = java(
        "org.apache.kafka.tools.DumpLogSegments", "--offsets-decoder", "--files", segment
    )
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f'"subscribedTopicRegex":"{stem}.*"' in text
