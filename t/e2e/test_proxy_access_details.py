"""The tests of test_authorization_details.py, with the authorizer at the proxy."""

import pytest

from access_cases import TOPIC
from rig import api
from test_authorization_details import *  # noqa: F403
from test_proxy_access import check_proxy_logs, kafka, secured  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.nginx_only]

del test_replica_fetch_needs_cluster_action_alone  # noqa: F821


@pytest.mark.parametrize("version", [4, 18])
def test_no_right_lets_a_replica_fetch(admin, topic, version):
    replica = {"replica_id": 5} if version < 15 else {"replica_state": {"replica_id": 5}}

    reply = admin.call("Fetch", version, topics=[api.fetch_topic(topic, {0: 0})], **replica)

    assert reply.responses[0].partitions[0].error_code == TOPIC
