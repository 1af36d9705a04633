"""Every version of every API, with no rights, the needed rights, and a near miss.

The cases are in access_cases.py. test_authorization_details.py has what fits no table.
"""

import functools
import uuid

import pytest

from access_cases import CASES, OPEN_TO_ALL, Item, new_acl, old_acl
from rig import access, api, groups, records, schema
from rig.access import allow, deny
from rig.errors import Error
from rig.expect import expect

RESOURCES = ("topic", "group", "transactional_id", "cluster")


class Stage:
    """Rights are granted on the names that begin with `mine`."""

    def __init__(self, broker, admin):
        self.broker = broker
        self.admin = admin
        self.mine = f"mine-{uuid.uuid4().hex[:6]}-"
        self.connections = []
        self.client = functools.cache(self._client)
        groups.wait_for_coordinator(broker)
        api.new_producer_id(admin)
        self.own = self.item(self.mine)
        self.foreign = self.item("other-")

    def item(self, prefix):
        topic = api.create_topic(self.admin, name=prefix + api.unique_name())
        item = Item(topic, prefix + groups.unique_group(), prefix + api.unique_name())
        api.append(self.admin, topic, records.batch([b"first"]))
        assert groups.commit(self.admin, item.group, topic, 1) == Error.NONE
        return item

    def _client(self, on_mine=(), on_all=(), but=()):
        user = self.broker.new_user()

        def acl(make, right, name, prefixed=False):
            operation, resource = right.split()
            if resource == "cluster":
                return make(user, operation, resource)
            return make(user, operation, resource, name, prefixed=prefixed)

        acls = [acl(allow, each, self.mine, prefixed=True) for each in on_mine]
        acls += [acl(allow, each, "*") for each in on_all]
        acls += [acl(deny, each, "*") for each in but]
        if acls:
            self.broker.grant(*acls)
        self.connections.append(self.broker.connect(user=user))
        return self.connections[-1]

    def state(self, item):
        """All that a request about the item could change."""
        conn, topic = self.admin, item.topic
        resource = {"resource_type": 2, "resource_name": topic.name, "configuration_keys": None}
        return [
            api.describe(conn, topic),
            api.describe(conn, api.Topic(item.new)),
            [api.list_offset(conn, topic, when) for when in (api.EARLIEST, api.LATEST)],
            conn.call("DescribeConfigs", 4, resources=[resource]),
            groups.committed(conn, item.group),
            [access.has_acl(conn, each) for each in (new_acl(item), old_acl(item))],
            access.quotas(conn, {"user": item.new}),
            conn.call("DescribeUserScramCredentials", 0, users=[{"name": item.new}]),
        ]


@pytest.fixture(scope="module")
def stage(secured):
    with secured.connect() as admin:
        made = Stage(secured, admin)
        access.create_acls(admin, old_acl(made.own), old_acl(made.foreign))
        yield made
        for each in made.connections:
            each.close()


def api_of(name):
    return name.partition("-")[0]


def every_version():
    """Those between a case's first and last are slow, for their number."""
    for name, case in CASES.items():
        served = schema.stable_versions(api_of(name))
        last = served.stop - 1 if case.last is None else case.last
        for version in range(case.first, last + 1):
            marks = [] if version in served else [pytest.mark.dropped]
            marks += [] if version in (case.first, last) else [pytest.mark.slow]
            yield pytest.param(name, version, id=f"{name}-v{version}", marks=marks)


EVERY_VERSION = list(every_version())


def errors_in(value):
    if isinstance(value, list):
        return {code for each in value for code in errors_in(each)}
    if isinstance(value, dict):
        return ({value.get("error_code", 0)} | errors_in(list(value.values()))) - {Error.NONE}
    return set()


def ask(conn, name, version, *items):
    return conn.call(api_of(name), version, **CASES[name].request(version, *items))


def assert_refused(conn, name, version, item):
    case = CASES[name]
    refusal = case.refusal(item, version)
    reply = case.rest | {case.listed: [refusal]} if case.listed else refusal
    expect(ask(conn, name, version, item), throttle_time_ms=0, **reply)


@pytest.mark.nginx_only
def test_every_api_has_a_case(admin):
    served = {each.api_key for each in admin.call("ApiVersions", 0).api_keys}

    assert served == {schema.api_key(api_of(each)) for each in [*CASES, *OPEN_TO_ALL]}


@pytest.mark.parametrize(("name", "version"), EVERY_VERSION)
def test_request_without_the_right_is_refused_and_changes_nothing(stage, name, version):
    case = CASES[name]
    *others, right = case.needs
    everything = tuple(f"all {each}" for each in RESOURCES)
    before = stage.state(stage.own), stage.state(stage.foreign)

    assert_refused(stage.client(on_all=tuple(others)), name, version, stage.own)
    near_miss = stage.client(on_all=everything, but=(right, *case.instead))
    assert_refused(near_miss, name, version, stage.own)
    if not right.endswith("cluster"):
        assert_refused(stage.client((right,), tuple(others)), name, version, stage.foreign)

    assert (stage.state(stage.own), stage.state(stage.foreign)) == before


@pytest.mark.parametrize(("name", "version"), EVERY_VERSION)
def test_request_with_just_the_right_is_served(stage, name, version):
    case = CASES[name]
    *others, right = case.needs

    for each in (right, *case.instead):
        item = stage.item(stage.mine) if case.alters else stage.own
        reply = ask(stage.client((each,), tuple(others)), name, version, item)

        assert errors_in(reply) <= set(case.allowed), reply
        assert not case.listed or len(reply[case.listed]) == 1, reply


def is_divisible(case):
    return case.listed and not case.needs[-1].endswith("cluster")


@pytest.mark.parametrize(
    ("name", "version"), [each for each in EVERY_VERSION if is_divisible(CASES[each.values[0]])]
)
def test_request_that_is_partly_allowed_is_partly_served(stage, name, version):
    case = CASES[name]
    *others, right = case.needs
    own = stage.item(stage.mine) if case.alters else stage.own
    before = stage.state(stage.foreign)

    reply = ask(stage.client((right,), tuple(others)), name, version, stage.foreign, own)

    served, refused = sorted(reply[case.listed], key=lambda e: bool(errors_in(e) - {*case.allowed}))
    expect(refused, **case.refusal(stage.foreign, version))
    assert errors_in(served) <= set(case.allowed), reply
    assert stage.state(stage.foreign) == before
