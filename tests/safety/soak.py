"""Cuts the power to ext4 and XFS on loop devices, and kills the daemon, under a trainer."""

import argparse
import collections
import contextlib
import multiprocessing
import random
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tests.safety.devices import LoopDisk, why_no_loop_disk
from tests.safety.rounds import Outcome, kill_round, power_cut_round

KINDS = ("ext4", "xfs", "kill")
FAULTS = ("torn", "mixed", "lost", "failed")
COLUMNS = ("rounds", "in flush", "in renames", "forced", "excused", *FAULTS)
LEGEND = """\
in flush: the blow fell inside a running flush; in renames: while its intent record was in force
forced: status had announced a flush that could not wait for a pause
excused: a mixed set after such a flush, or after the trainer itself stalled inside a set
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
            if kind != "kill":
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
    counts = {"ext4": (options.rounds + 1) // 2, "xfs": options.rounds // 2, "kill": options.rounds}
    if options.only:
        counts = {options.only: options.rounds}
    for start in range(0, options.rounds, ROUNDS_ON_ONE_DISK):
        for kind, count in counts.items():
            seeds = range(options.seed, options.seed + count)[start : start + ROUNDS_ON_ONE_DISK]
            if seeds:
                yield kind, seeds


def tally(counts, kind, seed, outcome):
    counts.update({"rounds", *(fault for fault, _ in outcome.faults)})
    counts["in flush"] += outcome.in_flush
    counts["in renames"] += outcome.in_renames
    counts["forced"] += "forced" in outcome.excuse
    counts["excused"] += outcome.excused
    for fault, details in outcome.faults:
        print(f"{fault} (--only {kind} --rounds 1 --seed {seed}): {details}", flush=True)


def parse_options():
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=500, help="power cuts, and as many kills")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of round 1")
    parser.add_argument("--workers", type=int, default=10, help="rounds that run at once")
    parser.add_argument("--only", choices=KINDS, help="run rounds of this kind alone")
    options = parser.parse_args()
    if options.rounds < 1 or options.workers < 1:
        parser.error("--rounds and --workers must be at least 1")
    for kind in ("ext4", "xfs"):
        if options.only in (None, kind) and (reason := why_no_loop_disk(kind)):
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
    print(" " * 5, *(f"{column:>10}" for column in COLUMNS))
    for name, row in [*sorted(counts.items()), ("all", total)]:
        print(f"{name:<5}", *(f"{row[column]:>10}" for column in COLUMNS))
    share = total["in flush"] / max(total["rounds"], 1)
    print(f"{LEGEND}\n{share:.0%} fell inside a flush; took {time.monotonic() - started:.0f} s")
    return 1 if stopping.is_set() or any(total[fault] for fault in FAULTS) else 0


if __name__ == "__main__":
    sys.exit(main())
