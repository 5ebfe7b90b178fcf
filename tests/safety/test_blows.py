"""A few rounds of what tools/soak does many times."""

import pytest

from tests.safety.job_rounds import power_cut_round
from tests.safety.rounds import kill_round
from tests.safety.tier_rounds import tier_round

pytestmark = pytest.mark.usefixtures("make_mount")  # It skips where there is no FUSE.


# An even seed flushes the filesystem's log before the cut, and an odd one does not.
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_power_cut_leaves_each_of_four_trainers_a_whole_and_fresh_set(make_disk, kind, seed):
    assert power_cut_round(make_disk(kind), seed).faults == []


@pytest.mark.parametrize("seed", range(4))
def test_killing_the_daemon_under_a_trainer_loses_nothing_that_had_returned(tmp_path, seed):
    assert kill_round(tmp_path, seed).faults == []


@pytest.mark.parametrize(
    ("blow", "kind", "seed"),
    [
        ("all", "ext4", 0),
        ("all", "xfs", 1),
        ("main", "ext4", 2),
        ("cold", "xfs", 3),
        ("mirror", "ext4", 4),
        ("daemon", "xfs", 5),
    ],
)
def test_a_blow_leaves_every_file_whole_on_its_tier_and_one_cut_on_the_mirror(
    make_three_disks, blow, kind, seed
):
    assert tier_round(blow, make_three_disks(kind), seed).faults == []
