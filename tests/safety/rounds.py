"""One round: train on a real mount, strike at a seeded instant, and judge what is left.

The seed fixes the workload and the aim. The scheduler still has a say in where the blow lands.
"""

import contextlib
import functools
import itertools
import os
import random
import select
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.safety import trainer
from tests.safety.flush_watch import FlushWatch
from tests.safety.flusher import Flusher
from tests.safety.history import history
from tests.support.mounts import TIMEOUT, Mount
from tests.support.watchdog import watchdog

# About as many as FlushWatch sees of one flush of one set.
STEPS_IN_A_FLUSH = 12
HELD_REMOVAL = "its removal waits, since the save that follows it is held back"


@dataclass
class Outcome:
    in_flush: bool = False
    in_renames: bool = False
    in_move: bool = False
    in_tidy: bool = False
    in_mirror: bool = False
    # Whether a save had been promised to be on disk, so that the blow could have lost it.
    at_stake: bool = False
    # Whether tierfs announced a flush that could not wait for a pause.
    forced: bool = False
    # Whether a savepoint lay inside a set, and broke no promise by it.
    excused: bool = False
    # Each is ("torn" | "mixed" | "lost" | "untidy" | "failed", details).
    faults: list = field(default_factory=list)

    def require(self, condition, kind, details):
        if not condition:
            self.faults.append((kind, details))

    def add_timing(self, run, struck):
        """The seed does not fix it, and it tells whether the trainer had stalled."""
        times = [(kind, round(at - struck, 3)) for kind, _, at in run.marks]
        self.faults = [(kind, f"{details}; the trainer: {times}") for kind, details in self.faults]


class Trainer:
    """A running trainer.py, and what it has reported."""

    def __init__(self, folder, chance, plan, pause=0.3, has_database=True):
        self.plan, self.pause = plan, pause
        # Each is (kind, step, time).
        self.marks = []
        self._unfinished_line = b""
        mode = chance.choice(["delete", "truncate", "wal"]) if has_database else "none"
        arguments = folder, str(chance.getrandbits(32)), mode, plan.__name__, str(pause)
        self._process = subprocess.Popen(
            [sys.executable, "-S", trainer.__file__, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def fileno(self):
        return self._process.stdout.fileno()

    def run_first(self):
        """Ahead of the other work on the machine. It needs root."""
        os.setpriority(os.PRIO_PROCESS, self._process.pid, -20)

    def _take(self, output):
        *lines, self._unfinished_line = (self._unfinished_line + output).split(b"\n")
        for line in lines:
            kind, step, at = line.decode().split()
            self.marks.append((kind, int(step), float(at)))

    def catch_up(self):
        more = os.read(self.fileno(), 1 << 16)
        assert more, f"the trainer ended early: {self._process.stderr.read()}"
        self._take(more)

    def close(self):
        self._process.kill()
        self._take(self._process.communicate(timeout=TIMEOUT)[0])

    def reports(self, *kinds, before=float("inf")):
        return [(step, at) for kind, step, at in self.marks if kind in kinds and at < before]

    def history(self, before):
        return history(self.marks, self.plan, before)


class Training(Trainer):
    """A trainer that has the mount to itself, and a caller of flush-now."""

    def __init__(self, mount, chance, plan=trainer.actions):
        super().__init__(mount.path, chance, plan)
        self._mount = mount
        # In some rounds the schedule is nearly alone.
        self._flusher = Flusher(mount, chance, longest_wait=chance.choice([0.5, 1, 5]))
        self._stop = self._flusher.stop
        self.flush_now = self._flusher.flush_now

    def close(self):
        self._stop.set()
        super().close()
        self._flusher.close()

    def flushed_step(self, before):
        asked = self._flusher.last_acknowledged(before)
        return max((step for step, _ in self.reports("saved", before=asked)), default=0)

    def is_in_a_set(self):
        return len(self.reports("began")) > len(self.reports("saved"))


def follow_until(sources, reached, seconds):
    deadline = time.monotonic() + seconds
    while not reached() and (left := deadline - time.monotonic()) > 0:
        for source in select.select(sources, [], [], left)[0]:
            source.catch_up()
    return reached()


def await_instant(chance, trainers, watch, longest_wait):
    """Returns at some step of a flush, in some set, or at any time at all."""
    follow = functools.partial(follow_until, [watch, *trainers])
    assert follow(lambda: all(run.marks for run in trainers), TIMEOUT), "a trainer never began"
    follow(lambda: False, chance.uniform(0, longest_wait))
    training = chance.choice(trainers)
    aim = chance.random()
    if aim < 0.7:
        target = watch.steps + chance.randint(1, STEPS_IN_A_FLUSH)
        assert follow(lambda: watch.steps >= target, TIMEOUT), "no flush came"
    elif aim < 0.85:
        target = len(training.reports("did")) + chance.randint(1, 10)
        assert follow(lambda: len(training.reports("did")) >= target, TIMEOUT), "saving stopped"


@contextlib.contextmanager
def fresh_mount(folder, ramdir):
    with contextlib.closing(Mount(folder, ramdir)) as mount, watchdog(mount):
        yield mount


@contextlib.contextmanager
def scratch(parent, plan=trainer.actions):
    """A workspace that holds the set of step 0, and a ramdir."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    trainer.save_step(folder, 0, plan)
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="tierfs-test-") as ramdir:
        yield folder, Path(ramdir)
    shutil.rmtree(folder)


def judge_bare_disk(folder, outcome, plan=trainer.actions):
    """Even in the middle of a flush's renames, each file is there and whole."""
    tree, first = trainer.read_tree(folder), tree_after(0, plan)
    outcome.require(trainer.TORN not in tree.values(), "torn", f"on the bare disk: {tree}")
    there = all(name in tree for name in first if not name.startswith("checkpoint-"))
    there = there and bool(checkpoints(tree)) == bool(checkpoints(first))
    outcome.require(there, "lost", f"on the bare disk: {tree}")


def checkpoints(tree):
    """The steps of the checkpoint folders that have their first file and their last."""
    return [
        int(name.removeprefix("checkpoint-"))
        for name in tree
        if {f"{name}/model.bin", f"{name}/weights.bin"} & tree.keys()
        and f"{name}/state.json" in tree
    ]


def judge_held_back(folder, tree, plain, moments, outcome):
    """Each name is on the disk as it was recovered, or else as the last savepoint left it. What was
    written there since is set aside. Only with an excuse may that savepoint lie inside a set."""
    step = moments[-1].step
    aside = [trainer.read_tree(top) for top in folder.glob(".tierfs/held/*")]
    differing = {name for name in tree | plain if tree.get(name) != plain.get(name)}
    # A folder must not come without its files.
    differing |= {str(above) for name in differing for above in Path(name).parents}

    def is_back_at(moment):
        since = range(moment.step + moment.ends_set, step + 1)
        written = [name for name in differing if tree.get(name) in since]
        is_safe = all(any(files.get(name) == tree[name] for files in aside) for name in written)
        return is_safe and all(plain.get(name) == moment.tree.get(name) for name in differing)

    found = [moment for moment in moments if moment.step >= step - 1 and is_back_at(moment)]
    judge_savepoint(found, outcome, "lost", f"{tree} became {plain}, beside {aside}")


def judge_savepoint(moments, outcome, kind, details):
    """It lies at one of these moments. That must be the end of a set, or have passed for one."""
    if not any(moment.ends_set for moment in moments):
        is_excused = any(outcome.forced or moment.may_pass_for_end for moment in moments)
        outcome.excused |= is_excused
        lulls = [round(moment.lull, 3) for moment in moments]
        outcome.require(is_excused, kind, f"{details}, after lulls of {lulls} s")


def recover_jobs(mount, committed, outcome, options="", expected_error=None, cut_short=None):
    """Mounts again, and judges what any blow must leave. `committed` has the commits that each
    job's database had acknowledged, by the job's folder. Returns the trees in the same way.
    `cut_short` is the history of a trainer that was killed inside a set."""
    mount.mount(options)
    trees = {job: trainer.read_tree(mount.path / job) for job in committed}
    commits = {job: trainer.read_commits(mount.path / job) for job in committed}
    errors = mount.status()["errors"]
    errors = [error for error in errors if not (expected_error and expected_error in error)]
    holds_files = cut_short and mount.status()["held_back"]
    unmounted = mount.unmount(check=not holds_files)
    # The status does not list removals.
    is_held_back = holds_files or (cut_short and HELD_REMOVAL in unmounted.stderr)
    outcome.require(not errors, "failed", f"recovery reported {errors}")
    for job, tree in trees.items():
        outcome.require(trainer.TORN not in tree.values(), "torn", f"after recovery: {tree}")
        outcome.require(commits[job] != trainer.TORN, "torn", "the database is corrupt")
        if commits[job] != trainer.TORN:
            missing = {step for step, _ in committed[job]} - set(commits[job])
            outcome.require(not missing, "lost", f"the commits of steps {missing}")
        plain = trainer.read_tree(mount.path / job)
        if is_held_back:
            judge_held_back(mount.path, tree, plain, cut_short, outcome)
        else:
            outcome.require(plain == tree, "lost", f"{tree} became {plain} at unmount")
    return trees


def recover(mount, committed, outcome, options="", expected_error=None, cut_short=None):
    """The same for one job, at the top."""
    return recover_jobs(mount, {".": committed}, outcome, options, expected_error, cut_short)["."]


def tree_after(step, plan=trainer.actions):
    trees = itertools.takewhile(lambda at: at[0] <= step, trainer.expected_trees(plan))
    return [tree for _, tree in trees][-1]


def wipe(ramdir):
    for tier in ramdir.iterdir():
        shutil.rmtree(tier)


def judge_cut(tree, flushed, moments, plan, outcome, where, view=dict):
    """The tree must be as it was after one step, and that no earlier than `flushed`. Only what
    `view` shows of it is compared."""
    first, second = tree_after(0, plan), tree_after(1, plan)
    names = [name for name in first if second.get(name) == 1]
    steps = [tree.get(name) for name in names] + [max(checkpoints(tree), default=0)]
    steps = [step for step in steps if isinstance(step, int)]
    outcome.require(min(steps) >= flushed, "lost", f"{where}: step {flushed} was flushed: {tree}")
    found = [moment for moment in moments if view(moment.tree) == view(tree)]
    judge_savepoint(found, outcome, "mixed", f"{where}: {tree}")


def judge_after_kill(tree, moments, outcome):
    # The one action that was under way may or may not have happened.
    allowed = [moment.tree for moment in moments[-2:]]
    outcome.require(tree in allowed, "lost", f"found {tree}, not {allowed[0]}")


def train_until_killed(mount, chance, outcome):
    with (
        contextlib.closing(FlushWatch(mount.disk)) as watch,
        contextlib.closing(Training(mount, chance)) as training,
    ):
        await_instant(chance, [training], watch, longest_wait=1.5)
        struck = time.monotonic()
        mount.kill()
        watch.catch_up()
        outcome.in_flush, outcome.in_renames = watch.busy, watch.renaming
    outcome.require(not training.reports("failed", before=struck), "failed", "a save got an error")
    return training, struck


def kill_round(parent, seed):
    chance, outcome = random.Random(seed), Outcome()
    with scratch(parent) as (folder, ramdir), fresh_mount(folder, ramdir) as mount:
        mount.mount(f"flush=1s,ram={chance.choice(['4M', '64M', '64M'])}")
        training, struck = train_until_killed(mount, chance, outcome)
        moments = training.history(before=struck)
        judge_bare_disk(mount.disk, outcome)
        cut_short = moments if training.is_in_a_set() else None
        tree = recover(mount, training.reports("committed"), outcome, cut_short=cut_short)

    judge_after_kill(tree, moments, outcome)
    outcome.add_timing(training, struck)
    return outcome
