"""A job that fits the bare disk fits here, and deleting frees a full one."""

import errno
import os
import shutil

import pytest

from tests.safety.devices import MIB, fill
from tests.safety.files import names
from tests.support.mounts import wait_until
from tests.support.writers import noise

FILES = ("weights.bin", "moments.bin")
CHECKPOINT = 10 * MIB
STEPS = 4


def contents(name, step):
    return noise(4096, f"{name} {step}") * (CHECKPOINT // len(FILES) // 4096)


def write(folder, step):
    folder.mkdir(exist_ok=True)
    for name in FILES:
        (folder / name).write_bytes(contents(name, step))


def has(folder, step):
    return all((folder / name).read_bytes() == contents(name, step) for name in FILES)


# Each of these saves a step, and returns the name of the folder that has it.
def in_place(job, step):
    write(job / "model", step)
    return "model"


def delete_then_write(job, step):
    if step > 0:
        shutil.rmtree(job / f"checkpoint-{step - 1}")
    write(job / f"checkpoint-{step}", step)
    return f"checkpoint-{step}"


def write_then_delete(job, step, keep=1):
    write(job / f"checkpoint-{step}", step)
    if step >= keep:
        shutil.rmtree(job / f"checkpoint-{step - keep}")
    return f"checkpoint-{step}"


def keep_two(job, step):
    return write_then_delete(job, step, keep=2)


def leave_room(disk, checkpoints):
    return fill(disk.root, leave=int(checkpoints * CHECKPOINT))


@pytest.mark.parametrize(
    ("way", "room", "options", "steps_to_a_flush"),
    [
        (in_place, 1.5, "", 1),
        (in_place, 1.5, "ram=4M", 1),
        (delete_then_write, 1.5, "", 1),
        (delete_then_write, 1.5, "ram=4M", 1),
        (write_then_delete, 2.5, "", 1),
        (write_then_delete, 2.5, "ram=4M", 2),
        (keep_two, 3.5, "", 2),
    ],
)
def test_a_job_that_fits_the_bare_disk_fits(disk, on_disk, way, room, options, steps_to_a_flush):
    job = on_disk.path
    leave_room(disk, room)
    for step in range(STEPS):
        way(job, step)
    disk.sync()

    on_disk.mount(options)
    for step in range(STEPS, 2 * STEPS):
        newest = way(job, step)
        if (step + 1) % steps_to_a_flush == 0:
            on_disk.flush()
            assert names(on_disk.disk) == names(job)
            assert has(on_disk.disk / newest, step)


def test_a_log_gets_the_room_of_a_file_that_was_just_removed(disk, on_disk):
    write(on_disk.path / "dataset", 0)
    (on_disk.path / "train.log").write_text("started\n")
    leave_room(disk, 0.1)
    on_disk.mount()
    lines = b"loss 0.25\n" * (CHECKPOINT // 20)
    with open(on_disk.path / "train.log", "ab", buffering=0) as log:
        shutil.rmtree(on_disk.path / "dataset")
        assert log.write(lines) == len(lines)
        os.fsync(log.fileno())
    assert (on_disk.disk / "train.log").read_bytes() == b"started\n" + lines


@pytest.mark.parametrize("dataset", ["model/dataset.tar", "data/dataset.tar"])
@pytest.mark.parametrize("asked", [True, False], ids=["by flush-now", "unasked"])
def test_deleting_frees_a_full_disk_without_force(disk, on_disk, dataset, asked):
    (on_disk.path / dataset).parent.mkdir()
    (on_disk.path / dataset).write_bytes(bytes(2 * CHECKPOINT))
    leave_room(disk, 0.3)
    on_disk.mount("" if asked else "flush=300ms")
    write(on_disk.path / "model", 1)
    if asked:
        assert os.strerror(errno.ENOSPC) in on_disk.flush(check=False).stderr
    else:
        wait_until(lambda: on_disk.status()["errors"], "a flush has failed")

    (on_disk.path / dataset).unlink()
    if asked:
        on_disk.flush()
    else:
        wait_until(lambda: not on_disk.status()["errors"], "a flush has worked", 15)
        wait_until(lambda: not on_disk.status()["dirty_files"], "all is flushed", 15)
    assert has(on_disk.disk / "model", 1)
    assert not (on_disk.disk / dataset).exists()


def test_a_full_disk_keeps_the_last_checkpoint_of_a_job_that_writes_and_then_deletes(disk, on_disk):
    """The new one would fit in the place of the old, but a power cut meanwhile would leave none."""
    write_then_delete(on_disk.path, 0)
    filler = leave_room(disk, 0.5)
    on_disk.mount()
    write_then_delete(on_disk.path, 1)
    for _ in range(2):
        assert on_disk.flush(check=False).returncode == 1
        assert names(on_disk.disk) == ["checkpoint-0"]
        assert has(on_disk.disk / "checkpoint-0", 0)

    filler.unlink()
    disk.sync()
    on_disk.flush()
    assert names(on_disk.disk) == ["checkpoint-1"]
    assert has(on_disk.disk / "checkpoint-1", 1)
