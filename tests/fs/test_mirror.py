"""The mirror is a plain copy of the workspace, never in the way, and never wiped."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests.safety.devices import LoopDisk, why_no_loop_disk
from tests.support.mounts import run, wait_until
from tests.support.tiers import RULES, Tiers, absent, exchange, files, small_disk
from tests.support.writers import MIB, describe, fingerprint, noise

A, B, C = (noise(20_000, seed) for seed in range(3))


@pytest.fixture
def mirrored(tiers):
    """Mounted, with run/a and run/b in the mirror."""
    tiers.save("run/a", A)
    tiers.save("run/b", B)
    tiers.start(rules=RULES, cold=True, mirror=True)
    wait_for_mirror(tiers, "run/b", B)
    tiers.mount.flush()
    return tiers


def holds(path, data):
    with contextlib.suppress(FileNotFoundError):
        return path.read_bytes() == data


def wait_for_mirror(tiers, name, data):
    wait_until(lambda: holds(tiers.mirror / name, data), f"the mirror has {name}")


def written(tiers):
    return tiers.mount.status()["mirror"]["written_bytes"]


def test_existing_files_of_every_kind_are_copied_once(tiers):
    for name in ("a b\n\\", os.fsdecode(b"\xff"), "x" * 255, "deep/.tierfs/kept", "noted"):
        tiers.save(name, A)
    os.setxattr(tiers.path / "noted", "user.note", b"kept")
    os.chown(tiers.path / "noted", 1, 2)
    os.chmod(tiers.path / "noted", 0o440)
    os.link(tiers.path / "noted", tiers.path / "second")
    (tiers.path / "empty").mkdir(0o700)
    (tiers.path / "dangling").symlink_to("nowhere")
    tiers.save("sparse", A)
    os.truncate(tiers.path / "sparse", 32 * MIB)
    tiers.start(mirror=True)
    tiers.mount.flush()
    tiers.assert_mirrored()
    assert (tiers.mirror / "sparse").stat().st_blocks * 512 < 4 * MIB
    tiers.stop()
    tiers.start(mirror=True)
    tiers.mount.flush()
    assert written(tiers) == 0


def test_renames_new_attributes_and_demotions_copy_nothing(mirrored):
    before = written(mirrored)
    (mirrored.path / "run").rename(mirrored.path / "old")
    os.chmod(mirrored.path / "old/a", 0o600)
    mirrored.tierfs("demote", "old")
    mirrored.mount.flush()
    mirrored.assert_mirrored()
    assert written(mirrored) == before


@pytest.mark.parametrize("name", ["log", "disk/log", "cold/log"])
def test_a_log_is_extended_and_an_edit_of_its_start_is_not_missed(tiers, name):
    tiers.start(rules=RULES, cold=True, mirror=True)
    tiers.save(name, noise(4 * MIB))
    tiers.mount.flush()
    before = written(tiers)
    with open(tiers.path / name, "ab", buffering=0) as log:
        log.write(b"step 1\n")
        tiers.mount.flush()
        tiers.assert_mirrored()
        assert written(tiers) - before < MIB // 8
        with open(tiers.path / name, "r+b") as file:
            file.seek(MIB)
            file.write(b"edit")
        log.write(b"step 2\n")
    tiers.mount.flush()
    tiers.assert_mirrored()


@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_a_change_that_keeps_size_and_time_is_mirrored(mirrored, mode):
    old = (mirrored.path / "run/a").stat()
    with open(mirrored.path / "run/a", mode) as file:
        file.write(C)
    os.utime(mirrored.path / "run/a", ns=(old.st_atime_ns, old.st_mtime_ns))
    mirrored.mount.flush()
    mirrored.assert_mirrored()


def test_a_swap_of_files_of_one_size_and_time_is_mirrored(mirrored):
    for name in ("run/a", "run/b"):
        os.utime(mirrored.path / name, (1, 1))
    mirrored.mount.flush()
    exchange(mirrored.path / "run/a", mirrored.path / "run/b")
    mirrored.stop()
    assert files(mirrored.mirror) == {"run/a": B, "run/b": A}


def test_an_edit_reaches_the_mirror_unasked(mirrored):
    run("tierfs", "set", mirrored.path, "flush=0.3s")
    with open(mirrored.path / "run/a", "ab") as log:
        log.write(b"more")
    wait_until(lambda: holds(mirrored.mirror / "run/a", A + b"more"), "it is mirrored", 10)
    mirrored.save("disk/source", C)
    wait_until(lambda: holds(mirrored.mirror / "disk/source", C), "it is mirrored", 10)


def test_scratch_and_unfinished_saves_are_left_out(mirrored):
    mirrored.save("ram/scratch", C)
    with open(mirrored.path / "run/a", "wb", buffering=0) as unfinished:
        unfinished.write(b"half")
        mirrored.save("run/b", C)
        mirrored.mount.flush()
        assert files(mirrored.mirror) == {"run/a": A, "run/b": C}


def files_at_rest(mirror):
    """It catches up by itself, one rename at a time, and has an intent until the last of them."""

    def look():
        with contextlib.suppress(FileNotFoundError):
            seen = files(mirror)
            return not (mirror / ".tierfs/intent").exists() and files(mirror) == seen and seen

    return wait_until(look, "the mirror is at rest")


def sum_of_balances(mirrored_files, scratch):
    """Opening a database may write to it, so this opens a copy."""
    copy = Path(tempfile.mkdtemp(dir=scratch))
    for name, data in mirrored_files.items():
        (copy / name).write_bytes(data)
    with contextlib.closing(sqlite3.connect(copy / "study.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        return database.execute("select sum(balance) from accounts").fetchone()[0]


@contextlib.contextmanager
def accounts(folder, pragmas):
    """A database of 200 accounts, all empty."""
    with contextlib.closing(sqlite3.connect(folder / "study.db")) as database:
        database.executescript(f"{pragmas}; create table accounts(balance, padding);")
        with database:
            database.executemany("insert into accounts values(0, ?)", [(A[:3000],)] * 200)
        yield database


def test_a_database_in_mid_transaction_is_mirrored_with_its_journal(tiers, tmp_path):
    tiers.start(mirror=True)
    # With so small a cache, SQLite writes to the database before it commits.
    with accounts(tiers.path, "pragma cache_size=10") as database:
        with database:
            database.execute("update accounts set balance = 1")
            tiers.mount.flush()
            during = files_at_rest(tiers.mirror)
        tiers.mount.flush()
        after = files_at_rest(tiers.mirror)

    assert sum_of_balances(during, tmp_path) == 0
    del during["study.db-journal"]
    assert 0 < sum_of_balances(during, tmp_path) < 200
    assert list(after) == ["study.db"]
    assert sum_of_balances(after, tmp_path) == 200


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_busy_database_is_mirrored_as_it_was_at_one_instant(tiers, tmp_path, journal):
    tiers.start(mirror=True)
    ready, done = threading.Event(), threading.Event()
    pause = 0.02

    def transfer():
        pragmas = f"pragma journal_mode={journal}; pragma wal_autocheckpoint=20"
        with accounts(tiers.path, pragmas) as database:
            ready.set()
            while not done.wait(pause):
                with database:
                    database.execute("update accounts set balance = balance + 1 where rowid = 1")
                    database.execute("update accounts set balance = balance - 1 where rowid = 200")

    writer = threading.Thread(target=transfer)
    writer.start()
    try:
        assert ready.wait(30)
        copies = 0
        while copies < 3:
            flushed = tiers.mount.flush()
            if "the database changed during each copy" in flushed.stdout + flushed.stderr:
                pause *= 2  # This machine cannot copy it between two commits.
                assert pause < 10
            else:
                copies += 1
            if copies:
                assert sum_of_balances(files_at_rest(tiers.mirror), tmp_path) == 0
    finally:
        done.set()
        writer.join()
    tiers.mount.flush()
    tiers.assert_mirrored()


@pytest.mark.parametrize("at_mount", [False, True])
def test_an_absent_mirror_is_reported_and_catches_up(mirrored, at_mount):
    if at_mount:
        mirrored.stop()
    with absent(mirrored.mirror):
        if at_mount:
            mirrored.start(mirror=True)
        (mirrored.path / "run").rename(mirrored.path / "old")
        mirrored.save("new", C)
        done = mirrored.mount.flush(check=False)
        assert done.returncode == 1
        assert "mirror" in done.stderr
        assert (mirrored.disk / "new").read_bytes() == C
        status = mirrored.mount.status()
        assert status["errors"] and not status["mirror"]["present"]
        assert status["mirror"]["behind_seconds"] is not None
    mirrored.mount.flush()
    mirrored.assert_mirrored()
    assert mirrored.mount.status()["errors"] == []


def test_an_absent_cold_disk_costs_the_mirror_nothing(mirrored):
    mirrored.tierfs("demote", "run")
    mirrored.stop()
    with absent(mirrored.cold):
        mirrored.start(cold=True, mirror=True)
        (mirrored.path / "run/a").rename(mirrored.path / "renamed")
        mirrored.save("new", C)
        mirrored.mount.flush(check=False)
        assert set(files(mirrored.mirror).values()) == {A, B, C}
    mirrored.mount.flush()
    mirrored.assert_mirrored()


def test_a_full_mirror_keeps_its_last_cut_and_catches_up(tiers):
    with small_disk(tiers.mirror, "2M"):
        tiers.save("model", A)
        tiers.save("state", A)
        tiers.start(mirror=True)
        tiers.mount.flush()
        tiers.save("model", noise(3 * MIB))
        tiers.save("state", B)
        done = tiers.mount.flush(check=False)
        assert done.returncode == 1
        assert "space" in done.stderr
        assert files(tiers.disk) == files(tiers.path)
        assert files(tiers.mirror) == {"model": A, "state": A}
        tiers.save("model", noise(MIB))
        tiers.mount.flush()
        tiers.assert_mirrored()
        tiers.stop()


def test_a_full_mirror_makes_room_by_following_removals(tiers):
    with small_disk(tiers.mirror, "4M"):
        tiers.save("checkpoint-1", noise(3 * MIB, 1))
        tiers.start(mirror=True)
        tiers.mount.flush()
        (tiers.path / "checkpoint-1").unlink()
        tiers.save("checkpoint-2", noise(3 * MIB, 2))
        tiers.mount.flush(check=False)
        tiers.mount.flush("--force")
        tiers.assert_mirrored()
        tiers.stop()


def test_a_frozen_mirror_delays_neither_saves_nor_the_main_flush(tiers, tmp_path):
    if reason := why_no_loop_disk("ext4"):
        pytest.skip(reason)
    with LoopDisk(tmp_path, "ext4") as disk:
        tiers.mirror = disk.root  # It has a lost+found.
        tiers.start("flush=0.2s", rules=RULES, cold=True, mirror=True)
        tiers.mount.flush()
        run("fsfreeze", "--freeze", disk.root)
        thaw = threading.Timer(30, run, ["fsfreeze", "--unfreeze", disk.root])
        thaw.start()
        try:
            for data in (A, B, C):
                tiers.save("model", data)
                wait_until(lambda data=data: holds(tiers.disk / "model", data), "it is flushed", 10)
            tiers.save("disk/source", A)
            (tiers.path / "disk/source").rename(tiers.path / "disk/renamed")
            tiers.tierfs("demote", "model")
            assert tiers.mount.status()["mirror"]["behind_seconds"] > 0
            with pytest.raises(subprocess.TimeoutExpired):
                run("tierfs", "flush-now", tiers.path, timeout=0.6)
            assert thaw.is_alive()
        finally:
            thaw.cancel()
            run("fsfreeze", "--unfreeze", disk.root, check=False)
        tiers.mount.flush()
        assert files(tiers.mirror) == {"model": C, "disk/renamed": A}
        tiers.stop()


def test_a_folder_with_other_files_is_refused(tiers):
    (tiers.mirror / "photo").write_bytes(A)
    before = fingerprint(tiers.mirror)
    assert str(tiers.mirror) in tiers.refusal(f"mirror={tiers.mirror}")
    assert fingerprint(tiers.mirror) == before


@pytest.mark.parametrize("option", ["mirror", "cold"])
@pytest.mark.parametrize("place", ["workspace", "workspace/inside", ".", "missing"])
def test_a_folder_that_overlaps_the_workspace_or_is_missing_is_refused(
    tiers, tmp_path, option, place
):
    (tiers.path / "inside").mkdir()
    assert option in tiers.refusal(f"{option}={tmp_path / place}")


def test_one_folder_is_not_both_mirror_and_cold_tier(tiers):
    assert "mirror" in tiers.refusal(f"mirror={tiers.cold},cold={tiers.cold}")


def test_a_wrong_or_empty_workspace_does_not_wipe_the_mirror(mirrored, tmp_path, make_mount):
    mirrored.stop()
    (tmp_path / "other").mkdir()
    other = Tiers(make_mount(tmp_path / "other"), tmp_path)
    other.save("file", C)
    assert "mirror" in other.refusal(f"mirror={mirrored.mirror}")
    shutil.rmtree(mirrored.path / "run")
    assert "mirror" in mirrored.refusal(f"mirror={mirrored.mirror}")
    assert files(mirrored.mirror) == {"run/a": A, "run/b": B}


def test_what_vanished_outside_the_mount_is_rescued(mirrored):
    mirrored.stop()
    shutil.rmtree(mirrored.path / "run")
    mirrored.save("left", b"over")
    mirrored.start(mirror=True)
    mirrored.stop()
    assert files(mirrored.mirror) == {"left": b"over"}
    assert set(files(mirrored.mirror / ".tierfs/rescued").values()) == {A, B}


def test_a_mirror_can_be_mounted_and_is_refused_only_once_written_to(mirrored, make_mount):
    expected = files(mirrored.path)
    mirrored.stop()
    stand_in = make_mount(mirrored.mirror)
    stand_in.mount()
    assert files(stand_in.path) == expected
    stand_in.unmount()
    mirrored.start(mirror=True)
    mirrored.stop()
    stand_in.mount()
    (stand_in.path / "run/a").write_bytes(C)
    stand_in.unmount()
    assert "mirror" in mirrored.refusal(f"mirror={mirrored.mirror}")
    assert (mirrored.mirror / "run/a").read_bytes() == C


def test_a_new_disk_takes_the_place_of_an_old_one_only_when_marked(mirrored):
    shutil.rmtree(mirrored.mirror)
    mirrored.mirror.mkdir()
    mirrored.save("new", C)
    assert mirrored.mount.flush(check=False).returncode == 1
    assert describe(mirrored.mirror) == {}
    (mirrored.mirror / ".tierfs").mkdir()
    mirrored.mount.flush()
    mirrored.assert_mirrored()


def test_an_older_mirror_disk_that_comes_back_is_brought_up_to_date(mirrored, tmp_path):
    older = mirrored.mirror.rename(tmp_path / "older")
    (mirrored.mirror / ".tierfs").mkdir(parents=True)
    mirrored.save("second", C)
    mirrored.mount.flush()
    mirrored.mirror.rename(tmp_path / "newer")
    older.rename(mirrored.mirror)
    mirrored.save("third", C)
    mirrored.mount.flush()
    mirrored.assert_mirrored()
