"""A round with a cold tier and a mirror, each on a disk of its own. See rounds.py."""

import contextlib
import functools
import random
import shutil
import signal
import tempfile
import threading
import time
from math import inf
from pathlib import Path

from tests.safety import rounds, trainer
from tests.safety.flush_watch import FlushWatch, Watch
from tests.safety.rounds import Outcome, fresh_mount
from tests.support.mounts import TIMEOUT, run

# The disks that each blow cuts the power to. The last is kill -9, which spares the RAM tier.
BLOWS = {
    "all": ("main", "cold", "mirror"),
    "main": ("main",),
    "cold": ("cold",),
    "mirror": ("mirror",),
    "daemon": (),
}
MOVED_BY_HAND = ("data", "data", "data/images.bin", "weights.bin", "optimizer.bin", ".")
MIRROR_WAS_AHEAD = "it had saves that the main disk never got"
ATTEMPTS_TO_AIM = 8


class MovingTraining(rounds.Training):
    """Meanwhile, someone demotes and promotes files."""

    def __init__(self, mount, chance, plan):
        super().__init__(mount, chance, plan)
        self._mover = threading.Thread(target=self._move, args=[random.Random(chance.random())])
        self._mover.start()

    def _move(self, chance):
        while not self._stop.wait(chance.uniform(0, 0.4)):
            path = self._mount.path / chance.choice(MOVED_BY_HAND)
            run("tierfs", chance.choice(["demote", "promote"]), path, check=False)

    def close(self):
        super().close()
        self._mover.join()


class Work:
    """What the daemon is in the middle of, by the names that it has made on each disk."""

    def __init__(self, main, cold, mirror):
        own = main / ".tierfs/cold"
        self.watches = {
            "flush": FlushWatch(main),
            "move": Watch(own / "moving/copy"),
            "relink": Watch(own / "moving/link-*"),
            "delete": Watch(own / "gone/*"),
            "new cold file": Watch(cold / ".tierfs/files/*"),
            "mirror": FlushWatch(mirror),
        }

    def close(self):
        for watch in self.watches.values():
            watch.close()

    def now(self):
        for watch in self.watches.values():
            watch.catch_up()
        busy = {name for name, watch in self.watches.items() if watch.busy}
        # A flush or a move leaves links in gone/, for the tidy that comes after it.
        return busy - {"delete"} if busy & {"flush", "move"} else busy


def freeze_in_work(mount, chance, training, work):
    """Stops the daemon, so that the disks lose power at one instant, and that one is known."""
    follow = functools.partial(rounds.follow_until, [*work.watches.values(), training])
    aim = chance.choice([*work.watches, "flush", "move", "relink", None])
    assert follow(lambda: training.reports("began"), TIMEOUT), "the trainer never began"
    follow(lambda: False, chance.uniform(0.3, 2))
    for _ in range(ATTEMPTS_TO_AIM if aim else 0):
        watch = work.watches[aim]
        target = watch.steps + chance.randint(1, 2 if aim == "move" else 30)
        follow(lambda: watch.steps >= target, 2)  # noqa: B023
        mount.signal(signal.SIGSTOP)
        if aim in work.now():
            break
        mount.signal(signal.SIGCONT)
    mount.signal(signal.SIGSTOP)
    return work.now()


def files_below(folder, own=False):
    """By their relative paths; with `own`, those in .tierfs too."""
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    return {
        name: path
        for name, path in paths.items()
        if not path.is_dir() and (own or not name.startswith(".tierfs"))
    }


def judge_whole(folder, plan, outcome, where):
    """No file is torn, and each of them is there, if only under a name that it has had."""
    tree = trainer.read_tree(folder)
    outcome.require(trainer.TORN not in tree.values(), "torn", f"{where}: {tree}")
    first, second = rounds.tree_after(0, plan), rounds.tree_after(9, plan)
    found = {trainer.stem(name) for name in tree}
    # Between its two renames, a file is parked, or inside a new folder that is still staged.
    for name, path in files_below(folder, own=True).items():
        if name.startswith((".tierfs/parked/", ".tierfs/stage/")) and path.exists():
            data = path.read_bytes()
            found |= {trainer.stem(old) for old in first if data == trainer.contents(old, 0)}
    missing = [
        name
        for name, step in first.items()
        if step != trainer.FOLDER
        and name not in tree
        and (trainer.stem(name) not in found or name in second and "history" not in name)
    ]
    outcome.require(not missing, "lost", f"{where}: {missing} are not in {tree}")
    return tree


def read_commits_aside(folder):
    """Opening a database may write to it, and a mirror that was written to is refused."""
    with tempfile.TemporaryDirectory() as aside:
        for path in folder.glob(f"{trainer.DATABASE}*"):
            shutil.copy(path, aside)
        return trainer.read_commits(Path(aside))


def mount_in_place(mirror, ramdir, plan, outcome):
    with fresh_mount(mirror, ramdir) as mount:
        mount.mount()
        tree = judge_whole(mount.path, plan, outcome, "on the mounted mirror")
        commits, errors = read_commits_aside(mount.path), mount.status()["errors"]
        mount.unmount()
    outcome.require(commits != trainer.TORN, "torn", "the mirror's database is corrupt")
    outcome.require(not errors, "failed", f"mounting the mirror reported {errors}")
    return tree


def judge_cold_tier(folder, cold, outcome, when):
    """Each link leads to its own path, and the cold tier has nothing else."""
    links = {
        name: path for name, path in files_below(folder, own=True).items() if path.is_symlink()
    }
    # One with several names keeps the path that it has.
    places = {
        name: path.readlink().relative_to(cold) if path.lstat().st_nlink > 1 else Path(name)
        for name, path in links.items()
    }
    targets = {name: path.readlink() for name, path in links.items()}
    astray = {name: target for name, target in targets.items() if target != cold / places[name]}
    outcome.require(not astray, "untidy", f"{when}, links lead to other paths: {astray}")
    broken = [name for name, path in links.items() if not path.exists()]
    outcome.require(not broken, "lost", f"{when}, links lead nowhere: {broken}")

    wanted = {*places.values(), Path(".tierfs/cold-of"), Path(".tierfs/files")}
    wanted |= {parent for path in wanted for parent in path.parents}
    orphans = sorted(map(str, {path.relative_to(cold) for path in cold.rglob("*")} - wanted))
    outcome.require(not orphans, "untidy", f"{when}, the cold tier has orphans: {orphans}")


def judge_removal(folder, ramdir, options, cold, outcome):
    """Nothing that the blow left behind may keep a cold file from being deleted later."""
    with fresh_mount(folder, ramdir) as mount:
        mount.mount(options)
        for path in files_below(folder).values():
            if path.name != "state.json":
                path.unlink()
        mount.unmount()
    judge_cold_tier(folder, cold, outcome, "after removing the files")
    links = len({path.lstat().st_ino for path in folder.rglob("*") if path.is_symlink()})
    records = [path.name for path in folder.glob(".tierfs/cold/links/*")]
    outcome.require(len(records) == links, "untidy", f"{links} links have the records {records}")


def judge_caught_up(folder, mirror, outcome):
    def describe(top):
        files = {
            name: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
            for name, path in files_below(top).items()
            if path.exists()
        }
        return {*trainer.read_tree(top).items(), *files.items()}

    differing = sorted({name for name, _ in describe(folder) ^ describe(mirror)})
    outcome.require(not differing, "lost", f"the mirror did not catch up with {differing}")
    left = [name for name, path in files_below(mirror, own=True).items() if path.is_symlink()]
    left += [*mirror.glob(".tierfs/stage/*"), *mirror.glob(".tierfs/parked/*")]
    outcome.require(not left, "untidy", f"left on the mirror: {left}")


def judge_newer_saves_kept(ahead, tree, mirror, outcome):
    """What only the mirror had must still be somewhere on it."""
    newest = max(step for step in tree.values() if isinstance(step, int))
    kept = {path.read_bytes() for path in files_below(mirror, own=True).values()}
    lost = [
        name
        for name, step in ahead.items()
        if isinstance(step, int) and step > newest and trainer.contents(name, step) not in kept
    ]
    outcome.require(not lost, "lost", f"only the mirror had {lost}")


def write_config(path, cold, mirror):
    rules = "".join(f'[[rule]]\nmatch = "{rule}"\ntier = "cold"\n' for rule in trainer.COLD_RULES)
    path.write_text(f'cold = "{cold}"\nmirror = "{mirror}"\n{rules}')
    return f"config={path}"


def train_until_struck(mount, tiers, switches, plan, chance, outcome):
    """Returns the training, when the blow began, and its history. The daemon is dead by then."""
    with (
        contextlib.closing(Work(mount.disk, *tiers)) as work,
        contextlib.closing(MovingTraining(mount, chance, plan)) as training,
    ):
        try:
            busy = freeze_in_work(mount, chance, training, work)
            outcome.in_flush, outcome.in_renames = "flush" in busy, work.watches["flush"].renaming
            outcome.in_move, outcome.in_mirror = "move" in busy, "mirror" in busy
            outcome.in_tidy = bool(busy & {"relink", "delete"})
            struck = time.monotonic()
            for cut_power in switches:
                cut_power()
            if switches:
                # It lives on with the disks that are left, and must not promise what they lack.
                mount.signal(signal.SIGCONT)
                for _ in range(chance.randint(0, 2)):
                    training.flush_now()
        finally:
            ended = time.monotonic()
            mount.kill()
    outcome.require(not training.reports("failed", before=struck), "failed", "a save got an error")
    return training, struck, training.history(before=ended)


def tier_round(blow, disks, seed):
    chance, outcome = random.Random(seed), Outcome()
    spills, demotes = chance.random() < 0.2, chance.random() < 0.3
    plan = trainer.spilling_actions if spills else trainer.tiered_actions
    victims = [disks[role] for role in BLOWS[blow]]
    chance.shuffle(victims)
    with (
        rounds.scratch(disks["main"].root, plan) as (folder, ramdir),
        tempfile.NamedTemporaryFile(suffix=".toml") as config,
        tempfile.NamedTemporaryFile("r") as log,
    ):
        tiers = cold, mirror = [disks[role].root / folder.name for role in ("cold", "mirror")]
        for tier in tiers:
            tier.mkdir()
        options = write_config(Path(config.name), cold, mirror)
        for disk in disks.values():
            disk.sync()

        with fresh_mount(folder, ramdir) as mount, contextlib.ExitStack() as stack:
            switches = [stack.enter_context(disk.power_switch(seed % 2 == 0)) for disk in victims]
            policy = f"flush=1s{',ram=4M' * spills}{',demote=1s' * demotes}"
            mount.mount(f"{options},{policy},log={log.name}")
            run("tierfs", "demote", folder / "archive-0")
            mount.flush()
            training, struck, moments = train_until_struck(
                mount, tiers, switches, plan, chance, outcome
            )
        outcome.forced = "did not pause" in log.read()
        if victims:
            rounds.wipe(ramdir)
        for disk in victims:
            disk.restart()
        flushed = training.flushed_step(before=inf)

        judge_whole(folder, plan, outcome, "on the bare disk")
        on_mirror = judge_whole(mirror, plan, outcome, "on the bare mirror")
        is_ahead = (mirror / ".tierfs/ahead").exists()
        # In the other rounds, it is for the workspace's daemon to finish the mirror's renames.
        if seed % 4 != 3:
            on_mirror = mount_in_place(mirror, ramdir, plan, outcome)
            view = mirror_view(blow, is_ahead, plan)
            rounds.judge_cut(on_mirror, flushed, moments, plan, outcome, "on the mirror", view)

        committed = training.reports("committed", before=struck if "main" in BLOWS[blow] else inf)
        with fresh_mount(folder, ramdir) as mount:
            expected_error = MIRROR_WAS_AHEAD if is_ahead else None
            cut_short = moments if training.is_in_a_set() and not victims else None
            tree = rounds.recover(mount, committed, outcome, options, expected_error, cut_short)
        if victims:
            rounds.judge_cut(tree, flushed, moments, plan, outcome, "after recovery")
        else:
            rounds.judge_after_kill(tree, moments, outcome)
        judge_whole(folder, plan, outcome, "after recovery")
        judge_cold_tier(folder, cold, outcome, "after recovery")
        judge_caught_up(folder, mirror, outcome)
        if is_ahead:
            judge_newer_saves_kept(on_mirror, tree, mirror, outcome)
        judge_removal(folder, ramdir, options, cold, outcome)
        for tier in tiers:
            shutil.rmtree(tier)
    outcome.add_timing(training, struck)
    return outcome


def mirror_view(blow, is_ahead, plan):
    """What of the mirror's tree must be as the trainer once had it."""
    if plan is trainer.spilling_actions and blow in ("main", "cold"):
        return lambda _: {}  # It gets what is left of a save that had spilled to the dead disk.
    return functools.partial(newest_saves, plan) if is_ahead or blow == "cold" else dict


def newest_saves(plan, tree):
    """The saves alone, since renames and removals of files on a dead disk miss the mirror."""
    step = tree.get("weights.bin")
    wanted = rounds.tree_after(step, plan) if isinstance(step, int) else {}
    return {name: step for name, saved in wanted.items() if saved == step == tree.get(name)}
