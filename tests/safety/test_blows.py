"""A few rounds of what tools/soak does many times."""

import pytest

from tests.safety import trainer
from tests.safety.job_rounds import power_cut_round
from tests.safety.rounds import Outcome, judge_held_back, kill_round, longest_lull, tree_after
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


@pytest.mark.parametrize(
    ("times", "before", "lull"),
    [
        ([1, 2, 3, 4, 5, 6, 7], 7.5, 3),  # A rename, a small file and a new folder in a row.
        ([4, 8, 8, 8, 8, 8, 8], 50, 4),  # Two large files, and then the pause after the set.
        ([1, 2, 3], 9, 7),  # It has not come back from the small file.
        ([1, 2, 3, 4, 50], 4.5, 2.5),
    ],
)
def test_a_trainer_has_stalled_for_as_long_as_tierfs_sees_a_pause(times, before, lull):
    marks = [("began", 1, 0), *(("did", 1, at) for at in times)]
    if len(times) == len(list(trainer.actions(1))):
        marks.append(("saved", 1, times[-1]))
    assert longest_lull(marks, trainer.actions, before) == lull


@pytest.mark.parametrize(
    ("excuse", "aside", "on_disk", "is_sound"),
    [
        ("", ["weights.bin"], 2, True),
        ("", [], 2, False),
        ("", ["weights.bin", "huge.cold"], 1, False),
        ("a stall", ["weights.bin", "huge.cold"], 1, True),
        ("a stall", ["weights.bin"], 1, False),
        ("a stall", ["weights.bin", "huge.cold"], 0, False),
    ],
)
def test_only_a_stall_excuses_setting_aside_the_end_of_the_save_before(
    tmp_path, excuse, aside, on_disk, is_sound
):
    plan, outcome = trainer.spilling_actions, Outcome(excuse=excuse)
    whole = tree_after(2, plan)
    recovered = whole | {"weights.bin": 3}
    (held := tmp_path / ".tierfs/held/1").mkdir(parents=True)
    for name in aside:
        trainer.perform(held, recovered[name], "save", name)
    judge_held_back(tmp_path, recovered, whole | {"huge.cold": on_disk}, (3, plan), outcome)
    assert (not outcome.faults) == is_sound
