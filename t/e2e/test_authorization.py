"""Every version of every API, with no rights, the needed rights, and a near miss.

The cases are in access_cases.py. test_authorization_details.py has what fits no table.
"""

import pytest

from access_cases import CASES, OPEN_TO_ALL
from access_stage import Cast, Stage, api_of, divisible, every_version
from rig import schema

EVERY_VERSION = list(every_version(CASES))


@pytest.fixture(scope="module")
def stage(secured):
    with Stage(Cast(secured)) as made:
        yield made


@pytest.mark.nginx_only
def test_every_api_has_a_case(admin):
    served = {each.api_key for each in admin.call("ApiVersions", 0).api_keys}

    assert served == {schema.api_key(api_of(each)) for each in [*CASES, *OPEN_TO_ALL]}


@pytest.mark.parametrize("trial", EVERY_VERSION)
def test_request_without_the_right_is_refused_and_changes_nothing(stage, trial):
    trial.check_denied(stage)


@pytest.mark.parametrize("trial", EVERY_VERSION)
def test_request_with_just_the_right_is_served(stage, trial):
    trial.check_allowed(stage)


@pytest.mark.parametrize("trial", divisible(EVERY_VERSION))
def test_request_that_is_partly_allowed_is_partly_served(stage, trial):
    trial.check_partly_allowed(stage)
