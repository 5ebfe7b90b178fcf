"""A round in which four trainers share a mount, and the power is cut. See rounds.py.

Each has a folder, a style of saving and a rhythm of its own, and one of them never pauses.
"""

import contextlib
import random
import time

from tests.safety import rounds, trainer
from tests.safety.flush_watch import FlushWatch
from tests.safety.flusher import Flusher
from tests.safety.rounds import Outcome, Trainer, fresh_mount

PLANS = {
    "in-place": trainer.in_place,
    "by-rename": trainer.by_rename,
    "rotating": trainer.rotating,
    "every-way": trainer.actions,
}
# Seconds between two saves. tierfs takes only the last two for pauses.
PAUSES = (0, 0.1, 0.35, 1)
FLUSH = 1
# A save ends within `flush`, and its savepoint starts for the disk within `flush` again. The rest
# is for the disk to finish the flush that is running and the one that takes the savepoint.
SECONDS_TO_DISK = 2 * FLUSH + 1.5
LONGEST_ROUND = 2 * SECONDS_TO_DISK


def start_trainers(stack, top, chance):
    trainers = {}
    for (job, plan), pause in zip(PLANS.items(), chance.sample(PAUSES, len(PAUSES)), strict=True):
        # The wait for a commit would be a pause.
        started = Trainer(top / job, chance, plan, pause, has_database=pause > 0.3)
        trainers[job] = stack.enter_context(contextlib.closing(started))
        # A stall would be the only pause of one that has none, and its sets would begin there.
        started.run_first()
    return trainers


def train_until_cut(mount, cut_power, chance, outcome):
    """Returns the trainers, when the power was cut, and before when all was promised to be safe."""
    with contextlib.ExitStack() as stack:
        watch = stack.enter_context(contextlib.closing(FlushWatch(mount.disk)))
        trainers = start_trainers(stack, mount.path, chance)
        # In half of the rounds the schedule is alone.
        longest_wait = chance.choice([1, 4, 1e6, 1e6])
        flusher = stack.enter_context(contextlib.closing(Flusher(mount, chance, longest_wait)))
        try:
            rounds.await_instant(chance, list(trainers.values()), watch, LONGEST_ROUND)
            struck = time.monotonic()
            cut_power()
        finally:
            mount.kill()
        watch.catch_up()
        outcome.in_flush, outcome.in_renames = watch.busy, watch.renaming
    return trainers, struck, max(flusher.last_acknowledged(struck), struck - SECONDS_TO_DISK)


def judge_job(job, tree, run, struck, promised, outcome):
    """The tree must be as the job had it at the end of a step, and no older than was promised.
    A busy machine can stall a trainer inside a set: then the tree may be as it was just there."""
    moment = next((moment for moment in run.history(struck) if moment.tree == tree), None)
    if moment is None:
        outcome.require(False, "mixed", f"{job} never had {tree}")
        return
    step = moment.step
    if not moment.ends_set:
        outcome.excused |= moment.is_stall
        details = f"{job}, with pauses of {run.pause} s, stopped for only {moment.lull:.3f} s"
        outcome.require(moment.is_stall, "mixed", f"{details} at {tree}")
        step -= 1
    safe = max((step for step, _ in run.reports("saved", before=promised)), default=0)
    outcome.at_stake |= safe > 0
    details = f"{job}, with pauses of {run.pause} s, had step {safe} {struck - promised:.1f} s"
    outcome.require(step >= safe, "lost", f"{details} before the cut, and is left with {tree}")


def power_cut_round(disk, seed):
    chance, outcome = random.Random(seed), Outcome()
    with rounds.scratch(disk.root, lambda _: ()) as (top, ramdir):
        for job, plan in PLANS.items():
            (top / job).mkdir()
            trainer.save_step(top / job, 0, plan)
        disk.sync()
        with fresh_mount(top, ramdir) as mount, disk.power_switch(seed % 2 == 0) as cut_power:
            mount.mount(f"flush={FLUSH}s")
            trainers, struck, promised = train_until_cut(mount, cut_power, chance, outcome)
        rounds.wipe(ramdir)
        disk.restart()

        for job, plan in PLANS.items():
            rounds.judge_bare_disk(top / job, outcome, plan)
        commits = {job: run.reports("committed", before=struck) for job, run in trainers.items()}
        with fresh_mount(top, ramdir) as mount:
            trees = rounds.recover_jobs(mount, commits, outcome)

    for job, run in trainers.items():
        outcome.require(not run.reports("failed", before=struck), "failed", f"{job} got an error")
        judge_job(job, trees[job], run, struck, promised, outcome)
    return outcome
