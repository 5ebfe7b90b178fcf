"""A few rounds of what tools/soak does many times."""

import pytest

from tests.safety.rounds import kill_round, power_cut_round

pytestmark = pytest.mark.usefixtures("make_mount")  # It skips where there is no FUSE.


# An even seed flushes the filesystem's log before the cut, and an odd one does not.
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_power_cut_leaves_one_whole_set_and_all_that_was_acknowledged(make_disk, kind, seed):
    assert power_cut_round(make_disk(kind), seed).faults == []


@pytest.mark.parametrize("seed", range(4))
def test_killing_the_daemon_under_a_trainer_loses_nothing_that_had_returned(tmp_path, seed):
    assert kill_round(tmp_path, seed).faults == []
