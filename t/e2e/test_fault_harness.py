"""The fault harness passes the module as it is, and fails it with each planted bug."""

import pytest

from faults.checker import report
from faults.era import Era
from faults.plants import PLANTS
from faults.schedule import FAULTS
from rig.observe import needs_root

pytestmark = [needs_root, pytest.mark.slow, pytest.mark.timeout(400)]

SEED = 1  # its first fault lasts until the clients go on


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_leaves_no_anomaly(tmp_path, name):
    era = Era(SEED, tmp_path / "run", most_rounds=1, faults=[name])

    era.run()

    assert not era.found, "\n".join(report(era.found))
    assert era.rounds == 1 and era.acknowledged > 1000


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_bug_is_found(tmp_path, name):
    plant = PLANTS[name]
    era = Era(SEED, tmp_path / "run", 2, faults=[plant.fault], module=plant.build(tmp_path))

    era.run()

    assert plant.anomaly in era.found, "\n".join(report(era.found))
