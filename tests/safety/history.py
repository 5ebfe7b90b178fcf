"""What a trainer had in its folder after each action, and where tierfs could see it pause."""

import itertools
from typing import NamedTuple

from tests.safety import trainer

# tierfs takes a pause of about 0.25 s to be the end of a set.
LONGEST_GAP_IN_A_SET = 0.2


class Moment(NamedTuple):
    step: int
    tree: dict
    ends_set: bool
    # At most how long the trainer seemed idle here, in seconds.
    lull: float
    # After a stall inside a set, tierfs may take the next sets to begin in their middle.
    follows_stall: bool

    @property
    def is_stall(self):
        """A busy machine can put a pause where the trainer meant none."""
        return not self.ends_set and self.lull > LONGEST_GAP_IN_A_SET

    @property
    def may_pass_for_end(self):
        return self.is_stall or self.follows_stall


def lulls(marks, before):
    """For each action, the time from the last sign of work before it until it had returned.

    Only a large file breaks a pause, and tierfs counts from its close. So does this, from the
    report inside that file: the one that says it is saved can come late.
    """
    latest = since = before
    for kind, _, at in marks:
        at = min(at, before)
        if kind == "began":
            latest = since = at
        elif kind == "writing":
            latest = at
        elif kind == "did":
            yield at - since
            since = latest
    # The action that was under way may have happened or not.
    yield before - since
    yield before - latest


def history(marks, plan, before):
    """From the end of step 0 to the action that was under way when the blow fell, at `before`."""
    moments, first_stall = [], float("inf")
    pairs = itertools.pairwise(trainer.expected_trees(plan))
    for lull, ((step, tree), (then, _)) in zip(lulls(marks, before), pairs, strict=False):
        moments.append(Moment(step, tree, then > step, lull, first_stall < step))
        if moments[-1].is_stall:
            first_stall = min(first_stall, step)
    return moments
