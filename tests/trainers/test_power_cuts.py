"""Each trainer loses power several times in one run, and must learn what an uncut run learns.

The seed fixes the aim of each cut. The scheduler still has a say in where it lands.
"""

import contextlib
import os
import random
import sqlite3
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.safety.flush_watch import FlushWatch
from tests.safety.flusher import Flusher
from tests.safety.rounds import follow_until, wipe
from tests.support.mounts import TIMEOUT, wait_until
from tests.trainers.disks import LargeTrainingDisk, TrainingDisk
from tests.trainers.jobs import HOOKED, TRAINERS, Job, open_run
from tests.trainers.progress import STEPS_PER_SAVE

FIRST_SEED = int(os.environ.get("TIERFS_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("TIERFS_SEEDS", 1)))
AIMS = ["a flush", "its renames", "just after flush-now", "a save"]
POLICY = "flush=1s"
# Leaves a pause between two saves, by which tierfs tells that a set is whole.
SECONDS_PER_STEP = 0.15


@dataclass
class Promised:
    """What no power cut may take any more."""

    step: int = 0
    logged_steps: set = field(default_factory=set)
    trials: dict = field(default_factory=dict)


def await_instant(aim, chance, watch, flusher, trainer):
    follow_until([watch], lambda: False, chance.uniform(0, 2.5))
    if aim == "a flush":
        target = watch.steps + chance.randint(1, 4)
        reached = follow_until([watch], lambda: watch.steps >= target and watch.busy, TIMEOUT)
        assert reached, "no flush came"
    elif aim == "its renames":
        assert follow_until([watch], lambda: watch.renaming, TIMEOUT), "no flush came"
        time.sleep(chance.uniform(0, 0.002))
    elif aim == "just after flush-now":
        wait_until(flusher.flush_now, "flush-now has succeeded")
    elif aim == "a save":
        step = max(trainer.reports("saved")) + 2 * STEPS_PER_SAVE
        wait_until(lambda: trainer.check() or step in trainer.reports("trained"), "a save is due")
        time.sleep(SECONDS_PER_STEP + chance.uniform(0, 0.02))


def check_events(folder, promised):
    # Imported here, so that the tests can be collected without it.
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = set()
    for path in folder.rglob("*.tfevents.*"):
        events = EventAccumulator(str(path)).Reload()
        for tag in {"loss", "train/loss"}.intersection(events.Tags()["scalars"]):
            logged.update(scalar.step for scalar in events.Scalars(tag))
    assert not promised.logged_steps - logged, "flushed events are missing"


def check_study(folder, promised):
    with contextlib.closing(sqlite3.connect(folder / "optuna.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        trials = database.execute(
            "SELECT number, value FROM trials JOIN trial_values USING (trial_id)"
            " WHERE state = 'COMPLETE'"
        ).fetchall()
    assert not promised.trials.items() - set(trials), "committed trials are missing"


class Run:
    """One training run, over all its restarts."""

    def __init__(self, name, disk, ramdir, notes, hooks):
        self._name, self._disk, self._ramdir, self._notes = name, disk, ramdir, notes
        self._hooks = hooks
        self._promised = Promised()
        # For each start, the losses by step.
        self.losses = []

    def _resume(self, stack):
        """Mounts, checks what the last cut has left, and returns once all is running again."""
        mount, tmpdir = stack.enter_context(open_run(self._disk.workspace, self._ramdir, POLICY))
        assert not mount.status()["errors"]
        if self.losses:
            print("found", sorted(str(p.relative_to(mount.path)) for p in mount.path.rglob("*")))
            check_events(mount.path, self._promised)
            check_study(mount.path, self._promised)

        def start(name):
            job = Job(
                name,
                mount.path,
                tmpdir,
                self._notes,
                seconds_per_step=SECONDS_PER_STEP,
                hooks=self._hooks,
            )
            return stack.enter_context(contextlib.closing(job))

        study, board = start("study"), start("board")
        study.wait_for("committed")
        trainer = start(self._name)
        # The first loss depends on the weights and the step, and the next on the optimizer too.
        trainer.wait_for("saved")
        assert (mount.status()["direct_saves"] > 0) == self._hooks
        board.wait_for("served")
        resumed = min(trainer.reports("trained")) - 1
        print(f"resumed from step {resumed}, with {self._promised.step} promised")
        assert resumed >= self._promised.step, "a flushed checkpoint was lost"
        self._promised.step = resumed
        return mount, trainer, study, board

    def train_until_cut(self, aim, chance):
        """Returns whether the cut was in a flush, and whether in its renames."""
        with contextlib.ExitStack() as stack:
            mount, trainer, study, board = self._resume(stack)
            cut_power = stack.enter_context(self._disk.power_switch(chance.random() < 0.5))
            watch = stack.enter_context(contextlib.closing(FlushWatch(mount.disk)))
            flusher = stack.enter_context(contextlib.closing(Flusher(mount, chance, 4)))
            await_instant(aim, chance, watch, flusher, trainer)
            for job in (trainer, study, board):
                job.check()
            struck = time.monotonic()
            cut_power()
            print(f"cut at {aim}, with the warnings {mount.status()['warnings']}")
            mount.kill()
            watch.catch_up()
        wipe(self._ramdir)
        self._disk.restart()

        self.losses.append(trainer.reports("trained", before=struck))
        flushed = max(trainer.reports("saved", before=flusher.last_acknowledged(struck)), default=0)
        self._promised.step = max(self._promised.step, flushed)
        self._promised.logged_steps.update(step for step in self.losses[-1] if step <= flushed)
        self._promised.trials.update(study.reports("committed", before=struck))
        return watch.busy, watch.renaming

    def train_a_little(self):
        with contextlib.ExitStack() as stack:
            _, trainer, *_ = self._resume(stack)
        self.losses.append(trainer.reports("trained"))
        assert self._promised.logged_steps and self._promised.trials, "nothing was at stake"


def uncut_losses(name, steps, notes):
    whole_saves = steps + -steps % STEPS_PER_SAVE
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm", prefix="tierfs-test-") as workspace,
        contextlib.closing(Job(name, Path(workspace), workspace, notes, whole_saves)) as job,
    ):
        job.finish()
    return job.reports("trained")


@pytest.mark.parametrize(
    ("name", "hooks"), [(name, False) for name in TRAINERS] + [(name, True) for name in HOOKED]
)
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.parametrize("seed", SEEDS)
def test_training_resumes_as_if_never_cut(
    name, hooks, kind, seed, tmp_path, ramdir, record_property
):
    chance = random.Random(f"{name} {kind} {seed}")
    label = f"{name}, hooked" if hooks else name
    if name == "pretrained" and "PRETRAINED" not in os.environ:
        pytest.skip("distilgpt2 could not be downloaded")
    with (LargeTrainingDisk if name == "pretrained" else TrainingDisk)(tmp_path, kind) as disk:
        run = Run(name, disk, ramdir, tmp_path, hooks)
        for aim in chance.sample(AIMS, len(AIMS)):
            record_property("cut", (label, *run.train_until_cut(aim, chance)))
        run.train_a_little()

    uncut = uncut_losses(name, max(map(max, run.losses)), tmp_path)
    for losses in run.losses:
        assert losses == {step: uncut[step] for step in losses}, "a checkpoint was not whole"
