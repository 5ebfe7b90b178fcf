"""The disk holds each job as it was at the end of a save, whatever the other jobs are doing.

A sleep here is a part of the history: a pause that the trainer makes.
"""

import itertools
import os
import shutil
import signal
import sys
import time

import pytest

from tests.safety import trainer
from tests.safety.beneath import (
    PATIENCE,
    await_later_flush,
    await_on_disk,
    repeating,
    save,
    save_set,
    set_of,
    slow_save,
    tree_on_disk,
)
from tests.safety.rounds import fresh_mount, wipe
from tests.support.mounts import run, wait_until

FLUSH = "flush=600ms"
# Longer than the first pause that ends a save.
PAUSE = 1.3
PRELUDE = f"""
import os, pathlib, sys
sys.path.insert(0, {os.path.dirname(trainer.__file__)!r})
import trainer
folder = pathlib.Path(sys.argv[1])
"""
# Saves step 2 in a folder, and stops inside its second file. No format check can tell.
DOOMED_WRITER = f"""{PRELUDE}
folder.mkdir(exist_ok=True)
trainer.perform(folder, 2, "save", "weights.bin")
trainer.perform(folder, 2, "save", "moments.bin", midway=lambda: input("ready\\n"))
"""
# Saves steps 1 and 2 in folders of their own, and is killed inside the second file of step 2.
DOOMED_TRAINER = f"""{PRELUDE}
trainer.save_step(folder, 1, trainer.rotating)
for action in trainer.rotating(2):
    last = action[1].endswith("moments.bin")
    trainer.perform(folder, 2, *action, midway=lambda: last and os.kill(os.getpid(), 9))
"""
# Finishes a numbered folder, makes "best" anew, and is killed inside a file beside them.
DOOMED_AFTER_FOLDERS = f"""{PRELUDE}
import shutil
trainer.save_step(folder, 1, trainer.rotating)
shutil.rmtree(folder / "best")
(folder / "best").mkdir()
trainer.save_step(folder / "best", 1, trainer.in_place)
trainer.perform(folder, 1, "save", "weights.bin", midway=lambda: os.kill(os.getpid(), 9))
"""


@pytest.mark.parametrize("pause", [PAUSE, 0])
def test_the_disk_gets_the_last_whole_set_while_the_next_is_being_saved(workspace, pause):
    job = workspace.path / "job"
    save_set(job, 0)
    workspace.mount("flush=2s" if pause else FLUSH)
    save_set(job, 1)
    time.sleep(pause)
    save(job / "weights.bin", 2)
    with slow_save(job / "moments.bin", 2):
        await_on_disk(workspace, "job", set_of(1), meanwhile=set_of(0))
        if not pause:
            await_later_flush(workspace)
            assert tree_on_disk(workspace, "job") == set_of(1)
    save(job / "state.json", 2)
    workspace.flush()
    assert tree_on_disk(workspace, "job") == set_of(2)


def test_a_small_file_that_is_rewritten_all_the_time_does_not_break_a_pause(workspace):
    job = workspace.path / "job"
    save_set(job, 0)
    workspace.mount("flush=1s")

    def chatter():
        (job / "status.json").write_text(f'{{"time": {time.time()}}}')

    def has_arrived(step):
        tree = tree_on_disk(workspace, "job")
        steps = {tree[name] for name in trainer.SET}
        assert steps in ({step - 1}, {step})
        return steps == {step}

    for step in (1, 2):
        chatter()
        save(job / "weights.bin", step)
        # The job's longest silence is inside its set, and the chatter starts over there too.
        time.sleep(0.08)
        chatter()
        save(job / "moments.bin", step)
        save(job / "state.json", step)
        with repeating(chatter, 0.02):
            wait_until(lambda: has_arrived(step), f"step {step} is on disk", PATIENCE)  # noqa: B023


def commit_by_rename(job, step):
    """As Orbax does: it fills a folder, renames that, and removes the one before."""
    new = job / f"{step}.tmp"
    (new / "arrays").mkdir(parents=True)
    save(new / "arrays/moments.bin", step)
    for _ in range(2):
        save(new / "manifest.lock", step)
        (new / "manifest.lock").rename(new / "manifest")
    new.rename(job / str(step))
    if step > 0:
        shutil.rmtree(job / str(step - 1))


def test_a_folder_committed_by_a_job_that_never_pauses_has_its_data_after_a_cut(disk, ramdir):
    job = disk.root / "job"
    commit_by_rename(job, 0)
    disk.sync()
    with fresh_mount(job, ramdir) as mount:
        mount.mount(FLUSH)
        steps = itertools.count(1)
        with repeating(lambda: commit_by_rename(job, next(steps)), 0):
            wait_until(lambda: mount.status()["flushes"] >= 2, "two flushes are done", PATIENCE)
        disk.die()
    wipe(ramdir)
    disk.restart()

    with fresh_mount(job, ramdir) as mount:
        mount.mount()
        tree = trainer.read_tree(job)
    *older, newest = sorted(int(name) for name in tree if name.isdigit())
    assert newest > 0
    assert older in ([], [newest - 1])
    assert tree.get(f"{newest}/arrays/moments.bin") == tree.get(f"{newest}/manifest") == newest


def test_a_manifest_on_disk_names_only_tables_that_are_there(workspace):
    """LevelDB and RocksDB sync a table, and then add it to a manifest that stays open."""
    workspace.mount(FLUSH)

    def add(file, data):
        file.write(data)
        os.fsync(file.fileno())

    with open(workspace.path / "MANIFEST-000002", "wb", buffering=0) as manifest:
        with open(workspace.path / "CURRENT", "wb", buffering=0) as current:
            add(current, b"MANIFEST-000002\n")
        for name in ("000003.ldb", "000004.ldb", "000005.ldb"):
            with open(workspace.path / name, "wb", buffering=0) as table:
                add(table, trainer.contents(name, 1))
            add(manifest, f"{name}\n".encode())
            tables = (workspace.disk / "MANIFEST-000002").read_text().split()
            assert tables[-1] == name
            for table in tables:
                assert (workspace.disk / table).read_bytes() == trainer.contents(table, 1)


def test_a_job_that_deletes_and_then_writes_is_not_flushed_in_between(workspace):
    job = workspace.path / "job"
    save_set(job, 0)
    workspace.mount("flush=4s")
    save_set(job, 1)
    wait_until(
        lambda: any(job["savepoint_seconds"] is not None for job in workspace.status()["jobs"]),
        "it is sealed",
    )
    for name in trainer.SET:
        (job / name).unlink()
    # The flush comes after a long pause, but before the removals have waited out their grace.
    await_on_disk(workspace, "job", set_of(1), meanwhile=set_of(0))
    save_set(job, 2)
    workspace.flush()
    assert tree_on_disk(workspace, "job") == set_of(2)


@pytest.mark.parametrize(("busy", "other"), [("faces", "voices"), ("trial_0", "trial_1")])
def test_new_folders_side_by_side_are_separate_jobs(workspace, busy, other):
    workspace.mount(FLUSH)
    for job in (busy, other):
        (workspace.path / job).mkdir()
    save(workspace.path / busy / "weights.bin", 1)
    with slow_save(workspace.path / busy / "moments.bin", 1):
        save_set(workspace.path / other, 1)
        await_on_disk(workspace, other, set_of(1), meanwhile={})
        assert tree_on_disk(workspace, busy) == {}


def test_a_busy_job_holds_up_neither_the_saves_nor_the_removals_of_another(workspace):
    save_set(workspace.path / "busy", 0)
    job = workspace.path / "job"
    job.mkdir()
    save_set(job / "checkpoint-0", 0)
    workspace.mount(FLUSH)
    first, second = set_of(0, "checkpoint-0"), set_of(1, "checkpoint-1")
    save(workspace.path / "busy/weights.bin", 1)
    with slow_save(workspace.path / "busy/moments.bin", 1):
        save_set(job / "checkpoint-1", 1)
        shutil.rmtree(job / "checkpoint-0")
        await_on_disk(workspace, "job", second, meanwhile=first)
        shutil.rmtree(job / "checkpoint-1")
        await_on_disk(workspace, "job", {}, meanwhile=second)
        assert tree_on_disk(workspace, "busy") == set_of(0)


@pytest.mark.parametrize("immutable", ["refused/moments.bin", "refused"])
def test_a_name_that_the_disk_refuses_holds_up_only_its_own_job(on_disk, immutable):
    for job in ("refused", "other"):
        save_set(on_disk.path / job, 0)
    on_disk.mount()
    for job in ("refused", "other"):
        save_set(on_disk.path / job, 1)
    run("chattr", "+i", on_disk.disk / immutable)
    run("tierfs", "set", on_disk.path, FLUSH)
    await_on_disk(on_disk, "other", set_of(1), meanwhile=set_of(0))
    save_set(on_disk.path / "other", 2)
    await_on_disk(on_disk, "other", set_of(2), meanwhile=set_of(1))
    assert tree_on_disk(on_disk, "refused") == set_of(0)
    failed = on_disk.flush(check=False)
    assert failed.returncode == 1 and "refused" in failed.stderr

    run("chattr", "-i", on_disk.disk / immutable)
    on_disk.flush()
    assert tree_on_disk(on_disk, "refused") == set_of(1)


@pytest.mark.parametrize("numbered", [False, True], ids=["in place", "in a new folder"])
def test_a_killed_writers_save_is_held_back_whole_and_a_file_beside_it_is_not(
    workspace, start_python, numbered
):
    def place(step):
        return f"checkpoint-{step}" if numbered else None

    job = workspace.path / "job"
    job.mkdir()
    save_set(job / (place(1) or ""), 1)
    workspace.mount()  # With a short grace, a slow start would make a log of the open file.
    writer = start_python(DOOMED_WRITER, job / (place(2) or ""))
    writer.kill()
    writer.wait()
    run("tierfs", "set", workspace.path, FLUSH)
    save(job / "average.bin", 7)
    survivors = set_of(1, place(1)) | {"average.bin": 7}
    await_on_disk(workspace, "job", survivors, meanwhile=set_of(1, place(1)))
    workspace.flush(check=False)
    assert tree_on_disk(workspace, "job") == survivors

    save_set(job / (place(2) or ""), 3)
    workspace.flush()
    assert tree_on_disk(workspace, "job") == survivors | set_of(3, place(2))


def test_a_run_that_is_killed_in_mid_save_leaves_no_half_filled_folder(workspace):
    """Hugging Face's Trainer resumes from the highest number, and tries no other."""
    command = sys.executable, "-c", DOOMED_TRAINER, workspace.path
    options = f"ramdir={workspace.ramdir}"
    killed = run("tierfs", "run", workspace.path, "-o", options, "--", *command, check=False)
    assert killed.returncode == 128 + signal.SIGKILL, killed.stderr
    assert trainer.read_tree(workspace.path) == set_of(1, "checkpoint-1")


def test_a_writer_that_is_killed_after_its_folders_leaves_none_of_them_empty(workspace):
    save_set(workspace.path / "best", 0)
    save(workspace.path / "weights.bin", 0)
    before = trainer.read_tree(workspace.path)
    workspace.mount()
    run(sys.executable, "-c", DOOMED_AFTER_FOLDERS, workspace.path, check=False)
    assert "held back best/weights.bin" in workspace.flush(check=False).stderr
    workspace.unmount(check=False)
    assert trainer.read_tree(workspace.path) == before
