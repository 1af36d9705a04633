"""Puts a case of access_cases.py to the test: with no rights, the needed ones, and a near miss."""

import contextlib
import functools
import uuid

import pytest

from access_cases import Item, new_acl, old_acl
from rig import access, api, groups, records, schema, transactions
from rig.access import allow, deny
from rig.cases import writes_markers
from rig.errors import Error
from rig.expect import expect

EVERYTHING = tuple(f"all {each}" for each in ("topic", "group", "transactional_id", "cluster"))


class Cast:
    """One user for each set of rights, which are granted on the names that begin with `mine`."""

    def __init__(self, broker):
        self.broker = broker
        self.mine = f"mine-{uuid.uuid4().hex[:6]}-"
        self.user = functools.cache(self._user)

    def _user(self, on_mine, on_all, but):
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
        return user

    def prepare(self, case):
        """Makes the case's users now, and not when they are first needed."""
        for rights in (without(case), near_miss(case), *with_just(case)):
            self.user(*rights)


def without(case):
    return (), case.needs[:-1], ()


def near_miss(case):
    return (), EVERYTHING, (case.needs[-1], *case.instead)


def with_just(case):
    return [((each,), case.needs[:-1], ()) for each in (case.needs[-1], *case.instead)]


class Stage(contextlib.ExitStack):
    def __init__(self, cast):
        super().__init__()
        self.cast = cast
        self.admin = self.enter_context(cast.broker.connect())
        self.client = functools.cache(self._client)
        transactions.wait_for_coordinators(cast.broker)
        self.own = self.item(cast.mine)
        self.foreign = self.item("other-")
        access.create_acls(self.admin, old_acl(self.own), old_acl(self.foreign))

    def item(self, prefix):
        topic = api.create_topic(self.admin, name=prefix + api.unique_name())
        item = Item(topic, prefix + groups.unique_group(), prefix + api.unique_name())
        api.append(self.admin, topic, records.batch([b"first"]))
        assert groups.commit(self.admin, item.group, topic, 1) == Error.NONE
        return item

    def _client(self, rights):
        return self.enter_context(self.cast.broker.connect(user=self.cast.user(*rights)))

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
            groups.listing(conn, item.new),
            transactions.describe(conn, item.new),
            [access.has_acl(conn, each) for each in (new_acl(item), old_acl(item))],
            access.quotas(conn, {"user": item.new}),
            conn.call("DescribeUserScramCredentials", 0, users=[{"name": item.new}]),
        ]


def api_of(name):
    return name.partition("-")[0]


def versions_of(name, case):
    served = schema.stable_versions(api_of(name))
    return range(case.first, served.stop if case.last is None else case.last + 1)


def every_version(cases):
    """Those between a case's first and last are slow, for their number."""
    for name, case in cases.items():
        for version in (every := versions_of(name, case)):
            marks = [] if version in schema.stable_versions(api_of(name)) else [pytest.mark.dropped]
            marks += [] if version in (every[0], every[-1]) else [pytest.mark.slow]
            if name == "WriteTxnMarkers":
                marks.append(writes_markers)
            yield pytest.param(Trial(name, case, version), id=f"{name}-v{version}", marks=marks)


def divisible(parameters):
    cases = [(each, each.values[0].case) for each in parameters]
    return [each for each, case in cases if case.listed and not case.needs[-1].endswith("cluster")]


def errors_in(value):
    if isinstance(value, list):
        return {code for each in value for code in errors_in(each)}
    if isinstance(value, dict):
        own = {value.get(f"{kind}error_code", 0) for kind in ("", "partition_", "acknowledge_")}
        return (own | errors_in(list(value.values()))) - {Error.NONE}
    return set()


class Trial:
    """One version of one case."""

    def __init__(self, name, case, version):
        self.api, self.case, self.version = api_of(name), case, version

    def ask(self, conn, *items):
        return conn.call(self.api, self.version, **self.case.request(self.version, *items))

    def own_item(self, stage):
        return stage.item(stage.cast.mine) if self.case.alters else stage.own

    def assert_refused(self, conn, item):
        refusal = self.case.refusal(item, self.version)
        reply = self.case.rest | {self.case.listed: [refusal]} if self.case.listed else refusal
        expect(self.ask(conn, item), throttle_time_ms=0, **reply)

    def check_denied(self, stage):
        before = stage.state(stage.own), stage.state(stage.foreign)

        self.assert_refused(stage.client(without(self.case)), stage.own)
        self.assert_refused(stage.client(near_miss(self.case)), stage.own)
        if not self.case.needs[-1].endswith("cluster"):
            self.assert_refused(stage.client(with_just(self.case)[0]), stage.foreign)

        assert (stage.state(stage.own), stage.state(stage.foreign)) == before

    def check_allowed(self, stage):
        for rights in with_just(self.case):
            reply = self.ask(stage.client(rights), self.own_item(stage))

            assert errors_in(reply) <= set(self.case.allowed), reply
            assert not self.case.listed or len(reply[self.case.listed]) == 1, reply

    def check_partly_allowed(self, stage):
        case, own = self.case, self.own_item(stage)
        before = stage.state(stage.foreign)

        reply = self.ask(stage.client(with_just(case)[0]), stage.foreign, own)

        results = reply[case.listed]
        served, refused = sorted(results, key=lambda each: bool(errors_in(each) - {*case.allowed}))
        expect(refused, **case.refusal(stage.foreign, self.version))
        assert errors_in(served) <= set(case.allowed), reply
        assert stage.state(stage.foreign) == before
