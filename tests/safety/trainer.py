"""A stand-in for a trainer, and the model of what it has done.

Run: FOLDER SEED JOURNAL_MODE PLAN PAUSE. Each step saves one set of files, commits a row to SQLite
unless the mode is "none", and pauses for about PAUSE seconds. With a PAUSE of 0 it spends its time
inside its large files. It prints a line, `KIND STEP TIME`, inside each file that breaks a pause and
once an action has returned.
"""

import contextlib
import hashlib
import itertools
import json
import os
import random
import sqlite3
import sys
import time
from pathlib import Path

DATABASE = "study.db"
FOLDER = "folder"
TORN = "torn"
# Large and small files take different ways to the disk.
SIZES = {"weights": 1_100_000, "moments": 1_100_000, "average": 1_100_000, "huge": 4_500_000}
SET = ("weights.bin", "moments.bin", "state.json")
# Seconds. Until tierfs knows a job's rhythm, it takes one second for a pause.
FIRST_PAUSE = 1.1
COLD_RULES = ("*.cold", "snapshot-*/")


def stem(name):
    """What a file's name keeps through every rename."""
    return Path(name).name.partition(".")[0]


def large_stems(plan):
    """Of the files that break a pause, which have at least a sixteenth of the largest's size."""
    names = [name for verb, name, *_ in plan(1) if verb == "save"]
    sizes = {stem(name): len(contents(name, 0)) for name in names}
    return {name for name, size in sizes.items() if size >= max(sizes.values()) // 16}


def contents(name, step):
    """JSON, or bytes in no known format, so that no format check hides a torn file."""
    if ".json" in name:
        return json.dumps({"step": step, "sum": hashlib.sha256(b"%d" % step).hexdigest()}).encode()
    size = SIZES.get(stem(name), 70_000 + 5_000 * (step % 3))
    digest = hashlib.sha256(f"{stem(name)} {step}".encode()).digest()
    return b"step %d\n" % step + digest * (size // len(digest))


def step_of(name, data):
    try:
        step = json.loads(data)["step"] if ".json" in name else int(data.split(None, 2)[1])
    except (ValueError, LookupError, TypeError):
        return TORN
    return step if data == contents(name, step) else TORN


def in_place(step):
    for name in SET:
        yield "save", name


def by_rename(step):
    for name in SET:
        yield "save", f"{name}.tmp"
        yield "rename", f"{name}.tmp", name


def rotating(step):
    """Keeps two numbered folders."""
    yield "mkdir", f"checkpoint-{step}"
    for name in SET:
        yield "save", f"checkpoint-{step}/{name}"
    if step >= 2:
        for name in SET:
            yield "unlink", f"checkpoint-{step - 2}/{name}"
        yield "rmdir", f"checkpoint-{step - 2}"


def actions(step):
    """All three ways in one set."""
    new, old = f"checkpoint-{step}", f"checkpoint-{step - 2}"
    yield "save", "weights.bin"
    yield "save", "optimizer.tmp"
    yield "rename", "optimizer.tmp", "optimizer.bin"
    yield "save", "state.json"
    yield "mkdir", new
    yield "save", f"{new}/model.bin"
    yield "save", f"{new}/state.json"
    if step >= 2:
        yield "unlink", f"{old}/model.bin"
        yield "unlink", f"{old}/state.json"
        yield "rmdir", old


def tiered_actions(step):
    """Those, and all that can happen to a file under COLD_RULES."""

    def roamer(step):
        return f"roamer.{step}.{'cold' if step // 3 % 2 else 'bin'}"

    yield from actions(step)
    yield "save", "average.cold"
    yield "save", "best.tmp"
    yield "rename", "best.tmp", "best.cold"
    yield "mkdir", "unfinished"
    yield "save", "unfinished/shot.bin"
    yield "rename", "unfinished", f"snapshot-{step}"
    if step >= 4:
        yield "unlink", f"snapshot-{step - 4}/shot.bin"
        yield "rmdir", f"snapshot-{step - 4}"
    # Each takes the name that another had, on the cold tier too.
    for age in reversed(range(min(step, 4))):
        yield "rename", f"history.{age}.cold", f"history.{age + 1}.cold"
    yield "save", "history.0.cold"
    if step == 0:
        for folder in ("data", "archive-0", "archive-0/deep"):
            yield "mkdir", folder
        for name in ("data/images.bin", "data/labels.bin", "relic.0.cold", roamer(0)):
            yield "save", name
        yield "save", "archive-0/deep/ancient.cold"
        yield "save", "archive-0/notes.bin"
    else:
        yield "rename", f"archive-{step - 1}", f"archive-{step}"
        yield "rename", f"relic.{step - 1}.cold", f"relic.{step}.cold"
        yield "rename", roamer(step - 1), roamer(step)


def spilling_actions(step):
    """Those, and a save that is larger than `ram=4M`."""
    yield from tiered_actions(step)
    yield "save", "huge.cold"


def perform(folder, step, verb, *names, midway=lambda: None):
    """Calls `midway` between the two writes of a file."""
    if verb != "save":
        getattr(os, verb)(*(folder / name for name in names))
        return
    data = contents(names[0], step)
    with open(folder / names[0], "wb") as file:
        file.write(data[: len(data) // 2])
        midway()
        file.write(data[len(data) // 2 :])


def save_step(folder, step, plan):
    for action in plan(step):
        perform(folder, step, *action)


def expected_trees(plan=actions):
    """What `read_tree` should find after each action, with its step, from the end of step 0."""
    tree = {}
    for step in itertools.count():
        for verb, name, *target in plan(step):
            if verb == "rename":
                for path in [path for path in tree if f"{path}/".startswith(f"{name}/")]:
                    tree[target[0] + path.removeprefix(name)] = tree.pop(path)
            elif verb in ("save", "mkdir"):
                tree[name] = step if verb == "save" else FOLDER
            else:
                del tree[name]
            if step > 0:
                yield step, dict(tree)
        if step == 0:
            yield step, dict(tree)


def read_tree(folder):
    """Maps each path to its step, FOLDER or TORN. A link that leads nowhere is torn."""
    tree = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if name.startswith((".tierfs", DATABASE)):
            continue
        if path.is_dir():
            tree[name] = FOLDER
        else:
            tree[name] = step_of(name, path.read_bytes()) if path.exists() else TORN
    return tree


def read_commits(folder):
    """The committed steps, or TORN."""
    if not (folder / DATABASE).exists():
        return []
    with contextlib.closing(sqlite3.connect(folder / DATABASE)) as database:
        try:
            if database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                return TORN
            if not database.execute("SELECT name FROM sqlite_master").fetchall():
                return []
            return [step for (step,) in database.execute("SELECT step FROM trials")]
        except sqlite3.DatabaseError:
            return TORN


def report(kind, step):
    os.write(sys.stdout.fileno(), f"{kind} {step} {time.monotonic()}\n".encode())


def create_database(folder, journal_mode):
    database = sqlite3.connect(folder / DATABASE, isolation_level=None)
    # With less, SQLite itself may lose a commit by not syncing the removal of its journal.
    database.execute("PRAGMA synchronous = EXTRA")
    database.execute(f"PRAGMA journal_mode = {journal_mode}")
    database.execute("CREATE TABLE trials (step, notes)")
    # On a busy machine this takes as long as the rounds' `flush`. Without a pause here, it and the
    # first set would be a job that never pauses.
    time.sleep(FIRST_PAUSE)
    return database


def train(folder, seed, journal_mode, plan, pause):
    chance = random.Random(seed)
    database = None if journal_mode == "none" else create_database(folder, journal_mode)

    large = large_stems(plan)

    def midway():
        if not pause and stem(action[1]) in SIZES:
            time.sleep(chance.uniform(0.01, 0.08))
        if stem(action[1]) in large:
            report("writing", step)

    for step in itertools.count(1):
        report("began", step)
        for action in plan(step):
            perform(folder, step, *action, midway=midway)
            report("did", step)
        report("saved", step)
        if database:
            database.execute("INSERT INTO trials VALUES (?, randomblob(6000))", (step,))
            report("committed", step)
        if pause:
            time.sleep(pause * chance.uniform(1, 1.5))


if __name__ == "__main__":
    _, folder, seed, journal_mode, plan, pause = sys.argv
    try:
        train(Path(folder), int(seed), journal_mode, globals()[plan], float(pause))
    except (OSError, sqlite3.Error) as error:
        print(repr(error), file=sys.stderr)
        report("failed", 0)
        os._exit(1)
