"""Real writers: their saves cost the disk nothing until a flush, and then only the last one."""

import contextlib
import json
import os
import select
import shutil
import sqlite3
import subprocess
import sys
import textwrap
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy

from tests.support import writers
from tests.support.mounts import run
from tests.support.writers import assert_unmount_keeps_all, describe, fingerprint, stop, weights


@contextlib.contextmanager
def absorbed(mount):
    before = fingerprint(mount.disk)
    yield
    assert fingerprint(mount.disk) == before, "the disk was written before the flush"


def require(program):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed")


def save_hdf5(root, step):
    with h5py.File(root / "model.weights.h5", "w") as file:
        file.update(weights(step))


def save_faceswap(root, step):
    writers.faceswap_save(root / "model", step)
    if step % 2 == 0:
        writers.faceswap_backup(root / "model")


def save_lightning_with_tmpdir_inside(root, step):
    (root / "tmp").mkdir(exist_ok=True)
    writers.lightning_save(root, step, root / "tmp")


SAVERS = {
    "np.save": lambda root, step: np.save(root / "w.npy", weights(step)["layer0"]),
    "np.savez": lambda root, step: np.savez(root / "w.npz", **weights(step)),
    "h5py": save_hdf5,
    "safetensors": lambda root, step: safetensors.numpy.save_file(
        weights(step), root / "model.safetensors"
    ),
    "safetensors, renamed before close": lambda root, step: writers.safetensors_save(
        root / "model.safetensors", step
    ),
    "faceswap": save_faceswap,
    "torch.save": lambda root, step: writers.torch_save(root / "model.pt", step),
    "HF Trainer": writers.trainer_save,
    "Lightning, TMPDIR outside": lambda root, step: writers.lightning_save(root, step, root.parent),
    "Lightning, TMPDIR inside": save_lightning_with_tmpdir_inside,
    "distributed checkpoint": writers.distributed_checkpoint_save,
}


def contents(root):
    return {name: entry.content for name, entry in describe(root).items()}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_saves_are_absorbed_and_only_the_last_is_flushed(mount, tmp_path, save):
    plain = tmp_path / "plain"
    plain.mkdir()
    flushed = 0
    # The first round finds an empty directory, and the second replaces files on disk.
    for steps in (range(1, 5), range(5, 9)):
        with absorbed(mount):
            for step in steps:
                save(mount.path, step)
                save(plain, step)
            assert contents(mount.path) == contents(plain)
        mount.flush()
        assert contents(mount.disk) == contents(plain)
        status = mount.status()
        one_version = sum(path.stat().st_size for path in plain.rglob("*") if path.is_file())
        assert 0 < status["flushed_bytes"] - flushed <= 1.1 * one_version
        assert (status["dirty_bytes"], status["held_back"], status["errors"]) == (0, [], [])
        flushed = status["flushed_bytes"]


def test_libraries_load_what_is_still_in_ram(mount):
    for name in ("np.save", "np.savez", "h5py", "safetensors"):
        SAVERS[name](mount.path, 7)
    with (
        absorbed(mount),
        np.load(mount.path / "w.npz") as npz,
        h5py.File(mount.path / "model.weights.h5") as hdf5,
    ):
        assert (np.load(mount.path / "w.npy", mmap_mode="r") == 7).all()
        for loaded in (npz, hdf5, safetensors.numpy.load_file(mount.path / "model.safetensors")):
            assert (loaded["layer0"][:] == 7).all()


@pytest.mark.parametrize("flushed_first", [False, True])
def test_faceswap_exit_save_is_absorbed(mount, flushed_first):
    writers.faceswap_save(mount.path / "model", 1)
    if flushed_first:
        mount.flush()
    with absorbed(mount):
        writers.faceswap_add_optimizer(mount.path / "model")
    assert_unmount_keeps_all(mount)
    with zipfile.ZipFile(mount.path / "model/original.keras") as archive:
        assert archive.testzip() is None
        assert {"model.weights.h5", "optimizer.pt"} <= set(archive.namelist())


def test_faceswap_snapshot_is_independent_of_later_saves(mount):
    with absorbed(mount):
        writers.faceswap_save(mount.path / "model", 1)
        first = describe(mount.path / "model")
        writers.faceswap_snapshot(mount.path / "model", 1)
        writers.faceswap_save(mount.path / "model", 2)
    assert_unmount_keeps_all(mount)
    assert describe(mount.path / "model_snapshot_1_iters") == first


def test_faceswap_restores_its_backup_over_files_on_disk(workspace):
    model = workspace.path / "model"
    save_faceswap(workspace.path, 2)
    save_faceswap(workspace.path, 3)
    workspace.mount()
    with absorbed(workspace):
        (model / "archive").mkdir()
        for name in ("original.keras", "original_state.json"):
            (model / name).rename(model / "archive" / name)
            shutil.copyfile(model / f"{name}.bk", model / name)
    assert_unmount_keeps_all(workspace)
    assert json.loads((model / "original_state.json").read_text()) == {"iterations": 2}
    assert json.loads((model / "archive/original_state.json").read_text()) == {"iterations": 3}


def test_file_born_and_deleted_between_flushes_never_reaches_the_disk(mount):
    with absorbed(mount):
        save_hdf5(mount.path, 1)
        (mount.path / "model.weights.h5").unlink()
    mount.flush()
    assert mount.status()["flushed_bytes"] == 0
    assert describe(mount.disk) == {}


def test_open_that_writes_nothing_changes_nothing(workspace):
    writers.torch_save(workspace.path / "model.pt", 1)
    workspace.mount()
    with absorbed(workspace):
        for mode in ("r+b", "ab"):
            open(workspace.path / "model.pt", mode).close()
    assert workspace.status()["dirty_files"] == 0


def test_tensorboard_events_start_in_ram_and_then_grow_on_disk(mount):
    records = [writers.noise(55, seed) for seed in range(200)]
    with absorbed(mount):
        for record in records[:100]:
            writers.tensorboard_record(mount.path / "events", record)
    mount.flush()
    inode = (mount.disk / "events").stat().st_ino
    for index in range(100, 200):
        writers.tensorboard_record(mount.path / "events", records[index])
        with open(mount.path / "events", "rb") as tail:
            tail.seek(55 * index)
            assert tail.read() == records[index]
    assert (mount.disk / "events").read_bytes() == b"".join(records)
    assert (mount.disk / "events").stat().st_ino == inode


def test_log_can_be_appended_to_and_tailed_without_a_pause(workspace):
    """Each close follows its read so closely that the daemon may still be serving the read."""
    script = textwrap.dedent("""
        import sys
        for count in range(5000):
            with open(sys.argv[1], "ab", buffering=0) as events:
                events.write(b"x")
            with open(sys.argv[1], "rb", buffering=0) as tail:
                tail.seek(count)
                assert tail.read(1) == b"x"
            if count % 100 == 0:
                print(flush=True)
    """)
    (workspace.path / "events").touch()
    workspace.mount()
    command = [sys.executable, "-c", script, workspace.path / "events"]
    # Nothing but the daemon's end frees a process that waits for a write to be answered.
    writer = subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0)
    try:
        with writer.stdout as progress:
            while select.select([progress], [], [], 30)[0] and progress.read(1):
                pass
        assert writer.wait(30) == 0
    finally:
        if writer.poll() is None:
            workspace.kill()
            writer.wait(30)
    assert (workspace.disk / "events").read_bytes() == b"x" * 5000


def test_numpy_memmap_reaches_the_disk_with_its_last_stores(mount):
    with absorbed(mount):
        array = np.lib.format.open_memmap(mount.path / "map.npy", "w+", np.int32, (100_000,))
        array[:] = 1
    array.flush()
    assert (np.load(mount.disk / "map.npy") == 1).all(), "msync did not publish it"
    array[:] = 2
    del array
    assert_unmount_keeps_all(mount)
    assert (np.load(mount.path / "map.npy") == 2).all()


def test_git_commits_repacks_and_checks_out(mount):
    require("git")
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*words):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        return run("git", "-C", mount.path, *identity, *words, env=environment).stdout

    def commit(step):
        (mount.path / "notes").write_text(f"step {step}")
        git("add", "notes")
        git("commit", "-m", f"step {step}")

    git("init")
    commit(1)
    commit(2)
    assert run("git", "-C", mount.disk, "rev-list", "--all", "--count").stdout == "2\n"
    assert not (mount.disk / "notes").exists()
    mount.flush()
    commit(3)
    git("gc", "--prune=now")
    git("checkout", "HEAD~2")
    assert_unmount_keeps_all(mount)
    git("fsck", "--full", "--strict")
    assert git("rev-list", "--all", "--count") == "3\n"
    assert (mount.path / "notes").read_text() == "step 1"


def test_rsync_mirrors_a_changing_tree(mount, tmp_path):
    require("rsync")
    source = tmp_path / "source"
    source.mkdir()
    (source / "best").symlink_to("checkpoint-1")
    for steps in ((1, 2), (3,)):
        for step in steps:
            writers.trainer_save(source, step)
            writers.torch_save(source / "last.pt", step)
            os.link(source / f"checkpoint-{step}/config.json", source / f"config-{step}.json")
        with absorbed(mount):
            run("rsync", "-aHX", "--modify-window=-1", "--delete", f"{source}/", mount.path)
        mount.flush()
        assert describe(mount.disk) == describe(source)


def rows_on_disk(mount, scratch):
    """Reads a copy, since SQLite would resolve the disk's path back into the mount."""
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(mount.disk / "study", scratch)
    with contextlib.closing(sqlite3.connect(scratch / "trials.db")) as copy:
        assert copy.execute("pragma integrity_check").fetchall() == [("ok",)]
        return copy.execute("select count(*) from trials").fetchone()[0]


@pytest.mark.parametrize("journal", ["delete", "truncate", "persist", "memory", "wal", "off"])
def test_sqlite_commits_are_on_disk_without_a_flush(mount, tmp_path, journal):
    (mount.path / "study").mkdir()
    path = mount.path / "study/trials.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        assert database.execute(f"pragma journal_mode={journal}").fetchone() == (journal,)
        database.execute("pragma synchronous=full")
        database.execute("create table trials (result)")
        for count in range(1, 4):
            database.execute("insert into trials values (randomblob(20000))")
            assert rows_on_disk(mount, tmp_path / "copy") == count
    assert sorted(os.listdir(mount.disk / "study")) == sorted(os.listdir(path.parent))
    stop(mount)
    assert rows_on_disk(mount, tmp_path / "copy") == 3


def test_sqlite_folder_keeps_its_time_through_an_unmount(mount):
    (mount.path / "study").mkdir()
    with contextlib.closing(sqlite3.connect(mount.path / "study/trials.db")) as database:
        database.execute("create table trials (result)")
    assert_unmount_keeps_all(mount)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_transaction_under_way_can_be_rolled_back_from_disk(mount, tmp_path, journal):
    (mount.path / "study").mkdir()
    path = mount.path / "study/trials.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            f"pragma journal_mode={journal}; pragma cache_size=2; create table trials (result);"
            "insert into trials values (1); begin"
        )
        for _ in range(20):  # More than its cache holds, so uncommitted pages are written.
            database.execute("insert into trials values (randomblob(20000))")
        assert rows_on_disk(mount, tmp_path / "copy") == 1
        database.execute("commit")
        assert rows_on_disk(mount, tmp_path / "copy") == 21


def test_a_file_that_is_sized_first_is_whole_only_once_it_is_filled(mount):
    contents = safetensors.numpy.save({"a": np.random.default_rng(0).random(700_001)})
    path = mount.path / "model.safetensors"

    def save(length):
        with path.open("w+b", buffering=0) as file:
            file.truncate(len(contents))
            for at in range(0, length, 300_000):
                file.write(contents[at : min(at + 300_000, length)])
            assert os.pread(file.fileno(), 2 * len(contents), 0) == contents[:length].ljust(
                len(contents), b"\0"
            )

    save(len(contents))
    mount.flush()
    save(3 << 20)
    mount.flush(check=False)
    assert (mount.disk / path.name).read_bytes() == contents
