"""The tests of test_authorization_details.py, with the authorizer at the proxy."""

import pytest

from test_authorization_details import *  # noqa: F403
from test_proxy_access import check_proxy_logs, kafka, secured  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.nginx_only]


@pytest.fixture(autouse=True)
def skip_dropped_versions(request):
    if request.node.get_closest_marker("dropped"):
        pytest.skip("the Kafka behind the proxy has dropped this version")
