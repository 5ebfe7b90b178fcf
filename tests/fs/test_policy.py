"""The options that decide when, and whether, saves reach the disk."""

import contextlib
import errno
import itertools
import json
import os

import pytest

from tests.support.mounts import is_mounted, run, wait_until
from tests.support.writers import describe, fingerprint, stop


def step_on_disk(mount):
    with contextlib.suppress(FileNotFoundError):
        return json.loads((mount.disk / "state.json").read_text())["step"]
    return 0


def save_step(mount, step):
    (mount.path / "state.json").write_text(json.dumps({"step": step}))


@pytest.mark.parametrize("options", ["flush=0.3s", "flush=0.3s,idle=1h"])
def test_flush_fires_again_and_again_under_non_stop_rewriting(workspace, options):
    workspace.mount(options)
    steps, seen = itertools.count(1), set()

    def save_and_look():
        save_step(workspace, next(steps))
        seen.add(step_on_disk(workspace))
        return len(seen - {0}) >= 2

    wait_until(save_and_look, "two different versions have reached the disk")
    status = workspace.status()
    assert status["flushes"] < status["saves"]


def test_idle_flushes_the_last_save_once_rewriting_stops(workspace):
    workspace.mount("flush=1h,idle=0.3s")
    for step in range(1, 201):
        save_step(workspace, step)
    wait_until(lambda: step_on_disk(workspace) == 200, "the last save is on disk")
    wait_until(lambda: workspace.status()["dirty_bytes"] == 0, "nothing is at risk")


def test_appends_to_a_log_do_not_put_off_the_idle_flush(workspace):
    (workspace.path / "events").touch()
    workspace.mount("idle=0.3s")
    save_step(workspace, 1)

    def log_and_look():
        with open(workspace.path / "events", "a") as events:
            events.write("loss\n")
        return step_on_disk(workspace) == 1

    wait_until(log_and_look, "the save is on disk")


def test_further_saves_do_not_postpone_the_next_flush(workspace):
    workspace.mount("flush=1h")
    save_step(workspace, 1)
    due_in = wait_until(
        lambda: (left := workspace.status()["next_flush_seconds"]) < 3599.8 and left,
        "the first save has aged",
    )
    save_step(workspace, 2)
    assert workspace.status()["next_flush_seconds"] <= due_in


@pytest.mark.parametrize("predecessor", [False, True])
def test_redirected_output_becomes_a_log_that_grows_on_disk(workspace, predecessor):
    if predecessor:
        (workspace.path / "train.log").write_text("an earlier run\n")
    workspace.mount("flush=0.3s")
    on_disk = workspace.disk / "train.log"
    with open(workspace.path / "train.log", "wb", buffering=0) as log:
        log.write(b"step 1\n")
        wait_until(lambda: on_disk.exists() and on_disk.read_text() == "step 1\n", "it is on disk")
        wait_until(lambda: not workspace.status()["flushing"], "the flush is over")
        log.write(b"step 2\n")
        assert on_disk.read_text() == "step 1\nstep 2\n"
        save_step(workspace, 2)
        wait_until(lambda: step_on_disk(workspace) == 2, "a save is flushed beside the open log")


def test_fsync_of_a_save_stays_in_ram_by_default(mount):
    before = fingerprint(mount.disk)
    with open(mount.path / "model", "wb", buffering=0) as file:
        file.write(b"weights")
        os.fsync(file.fileno())
    run("sync", mount.path)
    assert fingerprint(mount.disk) == before


def test_fsync_disk_makes_a_save_and_its_rename_durable(workspace):
    workspace.mount("fsync=disk")
    (workspace.path / "run").mkdir()
    with open(workspace.path / "run/tmp", "wb", buffering=0) as file:
        file.write(b"weights")
        os.fsync(file.fileno())
        assert (workspace.disk / "run/tmp").read_bytes() == b"weights"
    os.rename(workspace.path / "run/tmp", workspace.path / "run/model")
    run("sync", workspace.path / "run")
    assert os.listdir(workspace.disk / "run") == ["model"]


def test_fsync_of_an_edit_publishes_the_file_and_its_folders(mount):
    (mount.path / "a/b").mkdir(parents=True)
    with open(mount.path / "a/b/journal", "ab", buffering=0) as file:
        file.write(b"entry")
        os.fsync(file.fileno())
        assert (mount.disk / "a/b/journal").read_bytes() == b"entry"


def test_read_only_mount_serves_files_and_writes_nothing(workspace):
    model = workspace.path / "model"
    model.write_bytes(b"weights")
    before = fingerprint(workspace.disk)
    workspace.mount("ro")
    assert model.read_bytes() == b"weights"
    for change in (model.unlink, model.touch, (workspace.path / "new").mkdir):
        with pytest.raises(OSError) as raised:
            change()
        assert raised.value.errno == errno.EROFS
    workspace.unmount()
    assert fingerprint(workspace.disk) == before
    assert list(workspace.ramdir.iterdir()) == []


def test_source_is_served_on_another_directory(workspace, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "model").write_text("old")
    run("mount.tierfs", source, workspace.path, "-o", f"ram=64M,ramdir={workspace.ramdir}")
    workspace.watch_daemon()
    assert not is_mounted(source)
    assert workspace.status()["source"] == str(source)
    assert (workspace.path / "model").read_text() == "old"
    (workspace.path / "model").write_text("newer")
    assert (source / "model").read_text() == "old"
    seen = describe(workspace.path)
    stop(workspace)
    assert describe(source) == seen
    assert os.listdir(workspace.path) == []
