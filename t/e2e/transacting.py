"""Fixtures for the tests of transactions."""

import functools

import pytest

from rig import api, transactions
from rig.errors import Error
from rig.transactions import ABORT, Producer

HIGH_COORDINATOR_EPOCH = 1000

ready = functools.cache(transactions.wait_for_coordinators)


@pytest.fixture(scope="session")
def transacting(shared_broker):
    """Returns a shared broker that serves transactions, with optional settings."""

    def get(settings=None):
        found = shared_broker(transactions.SETTINGS | (settings or {}))
        ready(found)
        return found

    return get


@pytest.fixture
def producer(request, conn):
    """With a new id, under the test's `bumping` parameter or else the classic protocol."""
    parameters = getattr(request.node, "callspec", None)
    return Producer(conn, parameters is not None and parameters.params.get("bumping", False)).init()


@pytest.fixture
def blocked(conn, producer):
    """A topic that refuses `producer`'s markers, so that its transaction stays prepared."""
    topic = api.create_topic(conn)
    assert producer.try_mark(ABORT, topic, coordinator_epoch=HIGH_COORDINATOR_EPOCH) == Error.NONE
    yield topic
    api.delete_topic(conn, topic)
