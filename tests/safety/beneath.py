"""What the disk holds of a job, read beneath a live mount. The files are those of trainer.py."""

import contextlib
import itertools
import threading
import time

from tests.safety import trainer
from tests.safety.devices import MIB
from tests.support.mounts import wait_until

# Far more than any `flush` in these tests.
PATIENCE = 15
_numbers = itertools.count(1)


def set_of(step, folder=None):
    """The tree of one set, in place or in a folder."""
    if folder is None:
        return dict.fromkeys(trainer.SET, step)
    return {folder: trainer.FOLDER} | {f"{folder}/{name}": step for name in trainer.SET}


def save(path, step):
    path.write_bytes(trainer.contents(path.name, step))


def save_set(folder, step):
    folder.mkdir(exist_ok=True)
    trainer.save_step(folder, step, trainer.in_place)


def tree_on_disk(mount, job):
    """Never one from the middle of a flush's renames: those would still have their record
    between the two readings, or would make them differ."""

    def settled():
        with contextlib.suppress(FileNotFoundError):
            tree = trainer.read_tree(mount.disk / job)
            renaming = (mount.disk / ".tierfs/intent").exists()
            return not renaming and tree == trainer.read_tree(mount.disk / job) and [tree]

    return wait_until(settled, "no flush is renaming", PATIENCE)[0]


def await_on_disk(mount, job, wanted, meanwhile):
    """Waits until the disk has the tree `wanted`. Until then it may only have `meanwhile`."""
    deadline = time.monotonic() + PATIENCE
    while (tree := tree_on_disk(mount, job)) != wanted:
        assert tree == meanwhile, f"{job} went from {meanwhile} to {tree}, not to {wanted}"
        assert time.monotonic() < deadline, f"{job} stays at {tree}, and never gets to {wanted}"
        time.sleep(0.05)


def await_later_flush(mount):
    """Returns once the schedule has flushed a save that another job makes now."""
    job = f"witness{'s' * next(_numbers)}"
    save_set(mount.path / job, 1)
    await_on_disk(mount, job, set_of(1), meanwhile={})


@contextlib.contextmanager
def repeating(action, seconds):
    """Calls `action` at that interval, in another thread, while the block runs."""
    stop, errors = threading.Event(), []

    def repeat():
        try:
            while not stop.wait(seconds):
                action()
        except OSError as error:
            errors.append(error)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not errors


@contextlib.contextmanager
def slow_save(path, step):
    """A save that keeps writing while the block runs, and is finished after it. It is past
    1 MiB, or tierfs would soon take it for a log."""
    data = trainer.contents(path.name, step)
    with open(path, "wb", buffering=0) as file:
        file.write(data[: MIB + 1])
        with repeating(lambda: file.write(data[file.tell() :][:50]), 0.05):
            yield
        file.write(data[file.tell() :])
