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
from tests.support.mounts import TIMEOUT, Mount
from tests.support.watchdog import watchdog

# tierfs takes a pause of about 0.25 s to be the end of a set.
LONGEST_GAP_IN_A_SET = 0.2
# About as many as FlushWatch sees of one flush of one set.
STEPS_IN_A_FLUSH = 12


@dataclass
class Outcome:
    in_flush: bool = False
    in_renames: bool = False
    in_move: bool = False
    in_tidy: bool = False
    in_mirror: bool = False
    # Whether a save had been promised to be on disk, so that the blow could have lost it.
    at_stake: bool = False
    # Why a mixture would break no promise, and whether there was one.
    excuse: str = ""
    excused: bool = False
    # Each is ("torn" | "mixed" | "lost" | "untidy" | "failed", details).
    faults: list = field(default_factory=list)

    def require(self, condition, kind, details):
        if not condition:
            self.faults.append((kind, details))


class Trainer:
    """A running trainer.py, and what it has reported."""

    def __init__(self, folder, chance, plan, pause=0.3, has_database=True):
        self.pause = pause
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

    def slowest_action(self, before):
        """In seconds, of those inside a set, and the one that was under way."""
        marks = self.reports("began", "did", before=before)
        if len(self.reports("began", before=before)) > len(self.reports("saved", before=before)):
            marks.append((marks[-1][0], before))
        pairs = itertools.pairwise(marks)
        return max((then - at for (step, at), (same, then) in pairs if step == same), default=0)


class Training(Trainer):
    """A trainer that has the mount to itself, and a caller of flush-now."""

    def __init__(self, mount, chance, plan=trainer.actions):
        super().__init__(mount.path, chance, plan)
        self._mount, self._plan = mount, plan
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

    def cut_short(self):
        """The step that it was saving at the end, if any, and its plan."""
        step = len(self.reports("began"))
        return (step, self._plan) if step > len(self.reports("saved")) else None

    def stalled_in_a_set(self, before):
        """A busy machine can put a pause where the trainer meant none."""
        return longest_lull(self.marks, self._plan, before) > LONGEST_GAP_IN_A_SET


def longest_lull(marks, plan, before):
    """The longest time inside a set in which nothing broke a pause. Only a large file or a new
    folder does, so a lull can span several actions."""
    actions = (action for step in itertools.count(1) for action in plan(step))
    longest, since = 0, None
    for kind, _, at in itertools.takewhile(lambda mark: mark[2] < before, marks):
        if kind == "began":
            since = at
        elif kind == "saved":
            since = None
        elif kind == "did":
            longest = max(longest, at - since)
            verb, name, *_ = next(actions)
            if verb == "mkdir" or (verb == "save" and ".json" not in name):
                since = at
    return longest if since is None else max(longest, before - since)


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


def judge_held_back(folder, tree, plain, cut_short, outcome):
    """Each name is on the disk as it was recovered, or else as the last savepoint left it. What was
    written there since is set aside. Only with an excuse may that savepoint lie inside a set."""
    step, plan = cut_short
    aside = [trainer.read_tree(top) for top in folder.glob(".tierfs/held/*")]
    differing = {name for name in tree | plain if tree.get(name) != plain.get(name)}

    def is_back_at(savepoint, later_steps):
        written = [name for name in differing if tree.get(name) in later_steps]
        is_safe = all(any(files.get(name) == tree[name] for files in aside) for name in written)
        return is_safe and all(plain.get(name) == savepoint.get(name) for name in differing)

    if is_back_at(tree_after(step - 1, plan), [step]):
        return
    history = itertools.takewhile(lambda at: at[0] <= step, trainer.expected_trees(plan))
    is_excused = bool(outcome.excuse) and any(
        is_back_at(had, [at, step]) for at, had in history if at >= step - 1
    )
    outcome.excused |= is_excused
    outcome.require(is_excused, "lost", f"{tree} became {plain}, beside {aside}")


def recover_jobs(mount, committed, outcome, options="", expected_error=None, cut_short=None):
    """Mounts again, and judges what any blow must leave. `committed` has the commits that each
    job's database had acknowledged, by the job's folder. Returns the trees in the same way."""
    mount.mount(options)
    trees = {job: trainer.read_tree(mount.path / job) for job in committed}
    commits = {job: trainer.read_commits(mount.path / job) for job in committed}
    errors = mount.status()["errors"]
    errors = [error for error in errors if not (expected_error and expected_error in error)]
    is_held_back = cut_short and mount.status()["held_back"]
    mount.unmount(check=not is_held_back)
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


def note_forced_flush(mount, outcome):
    if any("did not pause" in warning for warning in mount.status()["warnings"]):
        outcome.excuse = "status announced a forced flush"


def wipe(ramdir):
    for tier in ramdir.iterdir():
        shutil.rmtree(tier)


def judge_cut(tree, flushed, outcome, plan=trainer.actions, where="after recovery"):
    """The tree must be as it was after one step, and that no earlier than `flushed`."""
    first, second = tree_after(0, plan), tree_after(1, plan)
    names = [name for name in first if second.get(name) == 1]
    steps = [tree.get(name) for name in names] + [max(checkpoints(tree), default=0)]
    steps = [step for step in steps if isinstance(step, int)]
    outcome.require(min(steps) >= flushed, "lost", f"{where}: step {flushed} was flushed: {tree}")
    if tree != tree_after(max(steps), plan):
        outcome.excused = bool(outcome.excuse)
        outcome.require(outcome.excused, "mixed", f"{where}: {tree}")


def judge_after_kill(tree, training, outcome, plan=trainer.actions):
    # The one action that was under way may or may not have happened.
    done = len(training.reports("did"))
    allowed = [tree for _, tree in itertools.islice(trainer.expected_trees(plan), done, done + 2)]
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
    return training


def kill_round(parent, seed):
    chance, outcome = random.Random(seed), Outcome()
    with scratch(parent) as (folder, ramdir), fresh_mount(folder, ramdir) as mount:
        mount.mount(f"flush=1s,ram={chance.choice(['4M', '64M', '64M'])}")
        training = train_until_killed(mount, chance, outcome)
        judge_bare_disk(mount.disk, outcome)
        tree = recover(
            mount, training.reports("committed"), outcome, cut_short=training.cut_short()
        )

    judge_after_kill(tree, training, outcome)
    return outcome
