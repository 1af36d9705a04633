"""Client quotas.

A meter spans ten to eleven seconds, so `n` seconds' worth of bytes at once earn a wait of
`n - 10` seconds, less the part of a second that the meter has run.
"""

import contextlib
import signal
import time

import pytest

from rig import access, api, clients
from rig.api import SOFTWARE
from rig.cases import differs, versions
from rig.errors import Error
from rig.host import wait_for
from rig.observe import connection_per_worker, errors
from rig.records import batch, parse
from rig.secured import ALICE, BOB

RATE = 10_000


def worth(seconds):
    return batch([bytes(int(seconds * RATE))])


def produce(conn, topic, seconds, version=11):
    """Returns the wait, in seconds."""
    reply = conn.call("Produce", version, **api.produce_request(topic, worth(seconds)))
    assert reply.responses[0].partition_responses[0].error_code == Error.NONE
    return reply.throttle_time_ms / 1000


def about(seconds):
    """Headers add a little, and the meter's age takes up to two seconds."""
    return pytest.approx(seconds - 0.9, abs=1.1)


def produce_once(broker, topic, seconds, client_id="rig", **login):
    with broker.connect(**login) as conn:
        conn.client_id = client_id
        return produce(conn, topic, seconds)


def fetch(conn, topic, offset=0, **fields):
    return conn.call("Fetch", 12, topics=[api.fetch_topic(topic, {0: offset})], **fields)


def offsets_in(reply):
    return [each.base_offset for each in parse(reply.responses[0].partitions[0].records)]


@pytest.fixture(scope="module")
def secured(shared_broker):
    """Apart from the usual one: once other tests leave a quota there, Kafka meters every user."""
    return shared_broker({"num.partitions": 1}, secured=True)


@pytest.fixture
def topic(admin):
    return api.create_topic(admin)


@pytest.fixture
def new_user(secured, topic):
    def make():
        user = secured.new_user()
        secured.grant(access.allow(user, "all", "topic", topic.name))
        return user

    return make


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture
def conn(secured, user):
    with secured.connect(user=user) as connection:
        yield connection


@pytest.fixture
def limit(admin, user):
    """Sets quotas until the test ends, by default on `user`."""
    with contextlib.ExitStack() as stack:

        def set_quotas(entity=None, **rates):
            entity = entity or {"user": user.name}
            access.set_quotas(admin, entity, **rates)
            stack.callback(access.set_quotas, admin, entity, **dict.fromkeys(rates))

        yield set_quotas


@versions("Produce", 3)
def test_produce_over_quota_is_stored_and_told_to_wait(conn, admin, topic, limit, version):
    limit(producer_byte_rate=RATE)
    assert produce(conn, topic, 5, version) == 0
    assert produce(conn, topic, 45, version) == about(40)
    assert api.end_offset(admin, topic) == 2


def test_throttled_connection_is_served_after_its_wait(conn, topic, limit):
    limit(producer_byte_rate=RATE)
    before = time.monotonic()
    wait = produce(conn, topic, 11.2)
    assert wait > 0
    assert conn.call("Metadata", 12, topics=[]).throttle_time_ms == 0
    assert time.monotonic() - before > wait - 0.05


def test_acks_0_is_muted_without_a_word(conn, admin, topic, limit):
    limit(producer_byte_rate=RATE)
    conn.send("Produce", 11, **api.produce_request(topic, worth(50), acks=0))
    conn.send("Produce", 11, **api.produce_request(topic, worth(0)))
    wait_for(lambda: api.end_offset(admin, topic), "the first batch")
    assert conn.is_silent_for(0.5)
    assert api.end_offset(admin, topic) == 1


def test_acks_0_loses_nothing_when_the_client_leaves_muted(conn, admin, topic, limit):
    limit(producer_byte_rate=RATE)
    for seconds in 11, 0, 0:
        conn.send("Produce", 11, **api.produce_request(topic, worth(seconds), acks=0))
    conn.close()
    wait_for(lambda: api.end_offset(admin, topic) == 3, "every batch")


def test_changes_reach_a_live_connection(conn, topic, limit):
    assert produce(conn, topic, 50) == 0
    limit(producer_byte_rate=RATE)
    limit(producer_byte_rate=None)
    assert produce(conn, topic, 50) == 0
    limit(producer_byte_rate=RATE)
    assert produce(conn, topic, 50) == about(40)


def test_user_quota_covers_all_client_ids_and_no_other_user(secured, topic, user, new_user, limit):
    other = new_user()
    limit(producer_byte_rate=RATE)
    assert produce_once(secured, topic, 30, "a", user=user) == about(20)
    assert produce_once(secured, topic, 30, "b", user=user) == about(50)
    assert produce_once(secured, topic, 30, "a", user=other) == 0


def test_client_id_quota_covers_all_users(secured, topic, user, new_user, limit):
    other = new_user()
    limit({"client-id": topic.name}, producer_byte_rate=RATE)
    assert produce_once(secured, topic, 30, topic.name, user=user) == about(20)
    assert produce_once(secured, topic, 30, topic.name, user=other) == about(50)
    assert produce_once(secured, topic, 30, "another", user=user) == 0


def test_most_specific_quota_wins_for_each_rate(secured, topic, user, limit):
    limit(producer_byte_rate=RATE / 10)
    limit({"user": user.name, "client-id": None}, producer_byte_rate=RATE)
    limit({"user": user.name, "client-id": "fast"}, producer_byte_rate=RATE * 2)
    limit({"user": user.name, "client-id": "reader"}, consumer_byte_rate=RATE)
    assert produce_once(secured, topic, 60, "fast", user=user) == about(20)
    assert produce_once(secured, topic, 60, "reader", user=user) == about(50)
    assert produce_once(secured, topic, 60, "another", user=user) == about(50)


def test_empty_client_id_has_the_default_quota(secured, topic, user, limit):
    limit({"user": user.name, "client-id": None}, producer_byte_rate=RATE)
    expected = about(20) if differs(secured, "quota-empty-client-id") else 0
    assert produce_once(secured, topic, 30, "", user=user) == expected


def test_fetch_is_cut_to_what_the_quota_could_allow(conn, admin, topic, limit):
    for _ in range(5):
        api.append(admin, topic, worth(3))
    limit(consumer_byte_rate=RATE)
    reply = wait_for(lambda: (r := fetch(conn, topic, min_bytes=1)).responses and r, "records")
    assert offsets_in(reply) == [0, 1, 2]


def test_fetch_over_quota_is_empty_and_not_counted(secured, conn, admin, topic, user, limit):
    api.append(admin, topic, worth(8))
    limit(consumer_byte_rate=RATE)
    assert offsets_in(fetch(conn, topic)) == [0]

    for _ in range(3):
        with secured.connect(user=user) as another:
            reply = fetch(another, topic, session_epoch=0)
            assert (reply.error_code, reply.responses, reply.session_id) == (Error.NONE, [], 0)
            assert reply.throttle_time_ms / 1000 == about(6)
            another.send("Metadata", 12, topics=[])
            assert another.is_silent_for(0.1)


def test_fetch_session_tells_later_what_it_withheld(conn, admin, topic, limit):
    api.append(admin, topic, worth(6))
    limit(consumer_byte_rate=RATE)
    session = fetch(conn, topic, session_epoch=0).session_id
    api.append(admin, topic, worth(5.5))
    reply = fetch(conn, topic, 1, session_id=session, session_epoch=1)
    assert (reply.error_code, reply.responses, reply.session_id) == (Error.NONE, [], session)
    assert reply.throttle_time_ms > 0

    limit(consumer_byte_rate=None)
    reply = conn.call("Fetch", 12, session_id=session, session_epoch=2)
    assert (offsets_in(reply), reply.throttle_time_ms) == ([1], 0)


def test_batch_larger_than_the_window_can_be_fetched(secured, conn, admin, topic, limit):
    api.append(admin, topic, worth(50))
    limit(consumer_byte_rate=RATE)
    reply = fetch(conn, topic)
    assert reply.throttle_time_ms / 1000 == about(40)
    assert bool(reply.responses) == differs(secured, "quota-large-batch")


def test_request_time_costs_a_second_at_most_and_spares_logins(secured, conn, topic, user, limit):
    limit(request_percentage=0.00001)
    wait_for(lambda: conn.call("Metadata", 12, topics=[]).throttle_time_ms == 1000, "a wait")
    before = time.monotonic()
    assert conn.call("ApiVersions", 3, **SOFTWARE).throttle_time_ms == 1000
    assert time.monotonic() - before > 0.5

    with secured.connect(user=user) as another:
        reply = fetch(another, topic)
        assert (reply.responses, reply.throttle_time_ms) == ([], 1000)


def test_nothing_is_throttled_before_login(secured, topic, limit):
    limit({"client-id": topic.name}, request_percentage=0.00001)
    with secured.dial() as conn:
        conn.client_id = topic.name
        assert conn.call("ApiVersions", 3, **SOFTWARE).throttle_time_ms == 0
        conn.send("SaslHandshake", 1, mechanism="PLAIN")
        assert conn.receive().error_code == Error.NONE


@pytest.mark.slow
def test_real_client_under_quota_loses_nothing(secured, topic, limit):
    limit({"client-id": topic.name}, producer_byte_rate=RATE * 10, consumer_byte_rate=RATE * 11)
    text = "".join(f"{number:0999}\n" for number in range(1200))
    settings = {
        "client.id": topic.name,
        "batch.size": 20_000,
        "fetch.message.max.bytes": 20_000,
    }
    options = ["-t", topic.name, *(f"-X{key}={value}" for key, value in settings.items())]

    before = time.monotonic()
    clients.kcat(secured, "-P", "-Xenable.idempotence=true", *options, text=text)
    assert time.monotonic() - before > 1

    before = time.monotonic()
    assert clients.kcat(secured, "-C", "-e", "-q", *options) == text
    assert time.monotonic() - before > 0.5


def started(nginx):
    nginx.start()
    with nginx.connect() as conn:
        return nginx, api.create_topic(conn)


def test_workers_share_a_meter_through_reloads_and_kills(make_nginx):
    nginx, topic = started(make_nginx(stream=f"kafka_quota client_id=app produce={RATE};"))
    with connection_per_worker(nginx) as (first, second):
        first.client_id = second.client_id = "app"
        assert produce(first, topic, 30) == about(20)
        assert produce(second, topic, 30) == about(50)

    nginx.stream += "kafka_quota nonsense;"
    nginx.allow_log("nonsense")
    nginx.write_config()
    nginx.send_signal(signal.SIGHUP)
    nginx.wait_for_log("nonsense")
    assert produce_once(nginx, topic, 30, "app") == about(80)

    nginx.stream = f"kafka_quota client_id=app produce={RATE * 2};"
    nginx.reload()
    nginx.kill_worker(nginx.worker_pids()[0])
    assert produce_once(nginx, topic, 30, "app") == about(50)


def test_server_replaces_inherited_quotas_and_stored_ones_win(make_nginx):
    nginx, topic = started(
        make_nginx(
            stream="kafka_quota client_id=a produce=1;",
            server=f"kafka_quota user=ANONYMOUS client_id=b produce={RATE} fetch=1g request=50%;",
        )
    )
    assert produce_once(nginx, topic, 30, "a") == 0
    assert produce_once(nginx, topic, 30, "b") == about(20)
    with nginx.connect() as conn:
        entity = {"user": "ANONYMOUS", "client-id": "b"}
        assert access.quotas(conn, entity) == {}
        access.set_quotas(conn, entity, producer_byte_rate=RATE / 2)
    assert produce_once(nginx, topic, 30, "b") == about(110)


def test_throttled_client_is_not_idle_and_holds_up_no_stop(make_nginx):
    server = f"kafka_idle_timeout 1s; kafka_quota client_id=* produce={RATE};"
    nginx, topic = started(make_nginx(server=server))
    with nginx.connect() as conn:
        assert produce(conn, topic, 50) > 30
        assert conn.is_silent_for(1.5)
        nginx.stop()
        assert conn.is_closed()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("produce=1m", "needs user= or client_id="),
        ("user=a", "needs produce=, fetch= or request="),
        ("user= produce=1m", 'give a name, or "*"'),
        ("user=User:a produce=1m", 'without "User:"'),
        ("user=a user=b produce=1m", "given twice"),
        ("user=a fetch=1m fetch=2m", "given twice"),
        ("user=a produce=0", "above zero"),
        ("user=a produce=", "above zero"),
        ("user=a fetch=1mb", '"fetch=1mb" of "kafka_quota": give the bytes per second'),
        ("user=a request=-1", "give a percentage"),
        ("user=a request=%", "give a percentage"),
        ("client-id=a produce=1m", "use user=, client_id=, produce="),
        ("alice produce=1m", "use user=, client_id=, produce="),
        ("user=* produce=1m; kafka_quota user=* fetch=1m", "is duplicate"),
    ],
)
def test_wrong_directive_is_named(make_nginx, arguments, message):
    result = make_nginx(server=f"kafka_quota {arguments};").test_config()
    assert result.returncode != 0
    assert message in result.stderr


def take_producers(conn, topic):
    """Writes with one new producer after another, and returns how many were taken on."""
    for count in range(10_000):
        result = api.produce(conn, topic, idempotent(count))
        if result.error_code != Error.NONE:
            assert result.error_code == Error.POLICY_VIOLATION
            return count
    raise AssertionError("no producer was refused")


def idempotent(producer_id):
    return batch([b"x"], producer_id=producer_id, producer_epoch=0, base_sequence=0)


def test_one_user_cannot_take_every_producer(make_nginx):
    nginx, topic = started(make_nginx(secured=True, broker="zone_size 1m;"))
    nginx.grant(access.allow("User:*", "all", "topic", "*"))

    with nginx.connect(user=ALICE) as alice, nginx.connect(user=BOB) as bob:
        share = take_producers(alice, topic)
        (line,) = errors(nginx)
        assert f'"User:alice" has {share}, ' in line
        assert "zone_size" in line
        assert api.append(alice, topic, idempotent(0)) == 0

        other = api.create_topic(bob)
        assert api.produce(alice, other, idempotent(0)).error_code == Error.POLICY_VIOLATION
        assert take_producers(bob, other) == share

        api.delete_topic(alice, topic)
        wait_for(lambda: not api.produce(alice, other, idempotent(share)).error_code, "room")


def test_anonymous_clients_may_take_the_whole_pool(make_nginx):
    taken = []
    for secured in True, False:
        nginx, topic = started(make_nginx(secured=secured, broker="zone_size 1m;"))
        with nginx.connect() as conn:
            taken.append(take_producers(conn, topic))

    # A quarter, against all but the eighth that recovery keeps.
    assert taken[1] == pytest.approx(3.5 * taken[0], abs=4)
    assert not nginx.log_lines("principal")
