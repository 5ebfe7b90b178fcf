"""What the judges of a round excuse, and what they do not."""

import pytest

from tests.safety import trainer
from tests.safety.history import history
from tests.safety.rounds import Outcome, judge_cut, judge_held_back, tree_after

TIERED, SPILLING = trainer.tiered_actions, trainer.spilling_actions
SMALL, LARGE = "checkpoint-2/state.json", "checkpoint-2/model.bin"


def train(plan, delays):
    """Into step 3. `delays` has the seconds that pass after files are closed, by step and name."""
    marks, now, large = [], 0, trainer.large_stems(plan)
    for step in (1, 2, 3):
        now += 0.3
        marks.append(("began", step, now))
        for verb, name, *_ in list(plan(step))[: 1 if step == 3 else None]:
            if verb == "save" and trainer.stem(name) in large:
                marks.append(("writing", step, now))
            now += delays.get((step, name), 0) if verb == "save" else 0
            marks.append(("did", step, now))
    return history(marks, plan, now)


def faults_of(tree, plan, delays, forced=False):
    outcome = Outcome(forced=forced)
    judge_cut(tree, 0, train(plan, delays), plan, outcome, "")
    return [kind for kind, _ in outcome.faults]


@pytest.mark.parametrize(
    ("plan", "delays", "is_sound"),
    [
        (TIERED, {}, False),
        (TIERED, {(2, SMALL): 0.15}, False),
        (TIERED, {(2, SMALL): 0.25}, True),
        (TIERED, {(2, LARGE): 0.15, (2, SMALL): 0.15}, True),
        (TIERED, {(2, "state.json"): 0.25}, False),  # A large file has broken that pause.
        (SPILLING, {(2, "state.json"): 0.25}, True),  # Here that file counts as small.
        (TIERED, {(2, "best.tmp"): 0.25}, False),
        (TIERED, {(1, "best.tmp"): 0.25}, True),
    ],
)
def test_a_cut_inside_a_set_needs_a_stall_just_there_or_in_an_earlier_set(plan, delays, is_sound):
    tree = next(tree for _, tree in trainer.expected_trees(plan) if SMALL in tree)
    assert faults_of(tree, plan, delays) == ([] if is_sound else ["mixed"])


def test_nothing_excuses_a_tree_that_the_trainer_never_had():
    tree = tree_after(2, TIERED) | {"optimizer.bin": 1}
    assert faults_of(tree, TIERED, {(1, "best.tmp"): 0.25}, forced=True) == ["mixed"]


@pytest.mark.parametrize(
    ("stall", "aside", "on_disk", "is_sound"),
    [
        (0, ["weights.bin"], 2, True),
        (0, [], 2, False),
        (0, ["weights.bin", "huge.cold"], 1, False),
        (0.25, ["weights.bin", "huge.cold"], 1, True),
        (0.25, ["weights.bin"], 1, False),
        (0.25, ["weights.bin", "huge.cold"], 0, False),
    ],
)
def test_only_a_stall_excuses_setting_aside_the_end_of_the_save_before(
    tmp_path, stall, aside, on_disk, is_sound
):
    whole, outcome = tree_after(2, SPILLING), Outcome()
    recovered = whole | {"weights.bin": 3}
    (held := tmp_path / ".tierfs/held/1").mkdir(parents=True)
    for name in aside:
        trainer.perform(held, recovered[name], "save", name)
    moments = train(SPILLING, {(2, "history.0.cold"): stall})
    judge_held_back(tmp_path, recovered, whole | {"huge.cold": on_disk}, moments, outcome)
    assert (not outcome.faults) == is_sound


@pytest.mark.parametrize(("stall", "is_sound"), [(0, False), (0.25, True)])
def test_only_a_stall_excuses_holding_back_what_the_save_before_removed(tmp_path, stall, is_sound):
    plan, outcome = trainer.actions, Outcome()
    recovered = tree_after(2, plan)
    on_disk = tree_after(1, plan) | recovered
    judge_held_back(tmp_path, recovered, on_disk, train(plan, {(2, LARGE): stall}), outcome)
    assert (not outcome.faults) == is_sound
