"""Cuts the power to ext4 and XFS on loop devices, and kills the daemon, under trainers.

In the "cuts" rounds four trainers share the mount, and one of them never pauses.
The "tiers" rounds have a cold tier and a mirror, each on a device of its own.
"""

import argparse
import collections
import contextlib
import functools
import multiprocessing
import random
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tests.safety.devices import LoopDisk, three_disks, why_no_loop_disk
from tests.safety.job_rounds import power_cut_round
from tests.safety.rounds import Outcome, kill_round
from tests.safety.tier_rounds import BLOWS, tier_round

FILESYSTEMS = ("ext4", "xfs")
TIER_KINDS = tuple(f"{blow}-{filesystem}" for blow in BLOWS for filesystem in FILESYSTEMS)
GROUPS = {"cuts": FILESYSTEMS, "kills": ("kill",), "tiers": TIER_KINDS}
KINDS = (*FILESYSTEMS, "kill", *TIER_KINDS)
FAULTS = ("torn", "mixed", "lost", "untidy", "failed")
PLACES = ("in flush", "in renames", "in move", "in tidy", "in mirror")
COLUMNS = ("rounds", *PLACES, "at stake", "forced", "excused", *FAULTS)
LEGEND = """\
all, main, cold, mirror: which of three disks lost power; daemon: kill -9, with those three disks
in flush: the blow fell inside a running flush; in renames: while its intent record was in force
in move, tidy, mirror: inside a demotion or promotion, a tidy of the cold tier, a mirror update
at stake: in a cut of four trainers, `flush` or a flush-now had promised a save to be on disk
forced: in a round with tiers, the log had announced a flush that could not wait for a pause
excused: a savepoint lay just where the machine had stalled the trainer inside a set; or, under
  one trainer, inside a set after such a stall or a forced flush
mixed: not judged on the mirror if saves spill and the main or the cold disk dies alone
untidy: an orphan or a misplaced file was left on the cold tier or the mirror
failed: a command, a save or the round itself went wrong"""
ROUNDS_ON_ONE_DISK = 5


def start_worker(event):
    """Workers stop between rounds, so that they leave no mount behind."""
    global stopping
    stopping = event
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: event.set())


def run_rounds(kind, seeds):
    outcomes = {}
    seeds = list(seeds)
    while seeds and not stopping.is_set():
        with contextlib.ExitStack() as stack:
            place = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tierfs-soak-")))
            play = kill_round
            if kind in TIER_KINDS:
                blow, filesystem = kind.split("-")
                play = functools.partial(tier_round, blow)
                place = stack.enter_context(three_disks(place, filesystem))
            elif kind != "kill":
                play, place = power_cut_round, stack.enter_context(LoopDisk(place, kind))
            while seeds and not stopping.is_set():
                seed = seeds.pop(0)
                try:
                    outcomes[seed] = play(place, seed)
                except Exception:
                    outcomes[seed] = Outcome(faults=[("failed", traceback.format_exc())])
                    break  # The disk may be dead, so the rest get a new one.
    return kind, outcomes


def batches(options):
    """The kinds of a group share its rounds."""
    seeds = range(options.seed, options.seed + options.rounds)
    for start in range(0, options.rounds, ROUNDS_ON_ONE_DISK):
        for kinds in options.groups:
            for index, kind in enumerate(kinds):
                share = seeds[
                    index * len(seeds) // len(kinds) : (index + 1) * len(seeds) // len(kinds)
                ]
                if batch := share[start : start + ROUNDS_ON_ONE_DISK]:
                    yield kind, batch


def tally(counts, kind, seed, outcome):
    counts.update({"rounds", *(fault for fault, _ in outcome.faults)})
    places = [place for place in PLACES if getattr(outcome, place.replace(" ", "_"))]
    counts.update(places)
    counts["in tier work"] += outcome.in_move or outcome.in_tidy or outcome.in_mirror
    counts["at stake"] += outcome.at_stake
    counts["forced"] += outcome.forced
    counts["excused"] += outcome.excused
    for fault, details in outcome.faults:
        print(f"{fault} (--only {kind} --rounds 1 --seed {seed}): {details}", flush=True)


def parse_options():
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=500, help=f"of each: {', '.join(GROUPS)}")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of round 1")
    parser.add_argument("--workers", type=int, default=10, help="rounds that run at once")
    parser.add_argument("--only", choices=[*GROUPS, *KINDS], help="run these rounds alone")
    options = parser.parse_args()
    if options.rounds < 1 or options.workers < 1:
        parser.error("--rounds and --workers must be at least 1")
    only = options.only
    options.groups = [GROUPS.get(only, (only,))] if only else list(GROUPS.values())
    for filesystem in FILESYSTEMS:
        needed = any(kind.endswith(filesystem) for kinds in options.groups for kind in kinds)
        if needed and (reason := why_no_loop_disk(filesystem)):
            parser.error(reason)
    return options


def main():
    options = parse_options()
    print(f"seed {options.seed}", flush=True)
    started = time.monotonic()
    counts = collections.defaultdict(collections.Counter)
    start_worker(multiprocessing.Event())
    with ProcessPoolExecutor(options.workers, None, start_worker, (stopping,)) as pool:
        for done in as_completed([pool.submit(run_rounds, *batch) for batch in batches(options)]):
            kind, outcomes = done.result()
            for seed, outcome in outcomes.items():
                tally(counts[kind], kind, seed, outcome)

    total = sum(counts.values(), collections.Counter())
    print(" " * 11, *(f"{column:>10}" for column in COLUMNS))
    for name, row in [*sorted(counts.items()), ("total", total)]:
        print(f"{name:<11}", *(f"{row[column]:>10}" for column in COLUMNS))
    share = total["in flush"] / max(total["rounds"], 1)
    print(LEGEND)
    if tiered := sum(counts[kind]["rounds"] for kind in TIER_KINDS):
        inside = total["in tier work"] / tiered
        print(
            f"{inside:.0%} of the rounds with tiers fell inside a move, a tidy or a mirror update"
        )
    print(f"{share:.0%} fell inside a flush; took {time.monotonic() - started:.0f} s")
    return 1 if stopping.is_set() or any(total[fault] for fault in FAULTS) else 0


if __name__ == "__main__":
    sys.exit(main())
