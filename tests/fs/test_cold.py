"""Cold files look the same through the mount, and are ordinary files on the cold disk."""

import contextlib
import errno
import json
import mmap
import os
import shutil
import sqlite3
import zipfile

import pytest

from tests.safety.files import torch_zip
from tests.support.mounts import run, wait_until
from tests.support.tiers import (
    RULES,
    Tiers,
    absent,
    assert_same,
    exchange,
    files,
    random_rounds,
    small_disk,
    without_folder_times,
)
from tests.support.users import ALICE, Sandbox
from tests.support.writers import MIB, describe, noise

A, B, C = (noise(20_000, seed) for seed in range(3))


@pytest.fixture
def cold(tiers):
    """Mounted, with run/a and run/b demoted."""
    tiers.save("run/a", A)
    tiers.save("run/b", B)
    tiers.start(rules=RULES, cold=True)
    tiers.tierfs("demote", "run")
    return tiers


def test_a_file_ruled_cold_goes_straight_to_the_cold_disk_even_if_it_spills(tiers):
    tiers.start("ram=8M", rules=RULES, cold=True)
    saves = {"cold/small": A, "cold/spilled": noise(20 * MIB)}
    for name, data in saves.items():
        tiers.save(name, data)
    tiers.mount.flush()
    status = tiers.mount.status()
    assert status["flushed_bytes"] == 0
    assert status["cold"]["written_bytes"] == sum(map(len, saves.values()))
    tiers.stop()
    tiers.assert_cold_is(*saves)
    assert files(tiers.path) == saves
    wear = json.loads(tiers.tierfs("wear --json", "").stdout)
    assert {disk["role"]: disk["flushed_bytes"] for disk in wear["disks"]} == {
        "main": 0,
        "cold": status["cold"]["written_bytes"],
    }


def test_a_log_ruled_cold_that_starts_empty_grows_on_the_cold_disk(cold):
    cold.save("cold/log", b"")
    cold.mount.flush()
    with open(cold.path / "cold/log", "ab") as log:
        log.write(noise(MIB))
    cold.mount.flush()
    assert cold.mount.status()["flushed_bytes"] < MIB // 100
    assert (cold.cold / "cold/log").read_bytes() == noise(MIB)


def test_a_spilled_save_takes_the_tier_of_its_final_name(tiers):
    tiers.start("ram=8M", rules=RULES, cold=True)
    saves = {"cold/x": "warm", "x": "cold/final", "ram/x": "cold/scratch"}
    for old, new in saves.items():
        tiers.save(old, noise(10 * MIB, new))
        (tiers.path / old).rename(tiers.path / new)
    tiers.stop()
    assert files(tiers.path) == {name: noise(10 * MIB, name) for name in saves.values()}
    tiers.assert_cold_is("cold/final", "cold/scratch")


def test_moving_between_disks_changes_nothing_that_programs_see(tiers):
    names = ["plain", "a b\n\\", os.fsdecode(b"\xff"), "-é", "x" * 255, "deep/.tierfs/kept"]
    for name in names:
        tiers.save(f"run/{name}", A)
        os.setxattr(tiers.path / "run" / name, "user.note", b"kept")
        os.chmod(tiers.path / "run" / name, 0o440)
    tiers.start(cold=True)

    def look():
        inodes = [(tiers.path / "run" / name).stat().st_ino for name in names]
        return describe(tiers.path), inodes

    before = look()
    tiers.tierfs("demote", "run")
    tiers.assert_cold_is(*(f"run/{name}" for name in names))
    assert look() == before
    assert not any(entry.is_symlink() for entry in os.scandir(tiers.path / "run"))
    tiers.stop()
    tiers.start(cold=True)
    before = before[0], look()[1]
    assert look() == before
    tiers.tierfs("promote", "run")
    assert look() == before
    tiers.stop()
    assert describe(tiers.path) == before[0]
    assert describe(tiers.cold) == {}


def test_swaps_renames_removals_and_rewrites_leave_no_orphans(cold):
    exchange(cold.path / "run/a", cold.path / "run/b")
    (cold.path / "run").rename(cold.path / "old")
    cold.save("run/a", C)
    cold.mount.flush()
    cold.assert_cold_is("old/a", "old/b")
    assert files(cold.disk) == {"old/a": B, "old/b": A, "run/a": C}
    (cold.path / "old/a").unlink()
    cold.save("old/b", C)
    cold.stop()
    assert describe(cold.cold) == {}
    assert files(cold.path) == {"old/b": C, "run/a": C}


def test_a_cold_file_is_edited_where_it_is(cold):
    with open(cold.path / "run/a", "ab") as file:
        file.write(b"more")
    with open(cold.path / "run/b", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:4] = b"edit"
    os.chmod(cold.path / "run/a", 0o600)
    os.utime(cold.path / "run/a", (1, 1))
    os.setxattr(cold.path / "run/a", "user.note", b"new")
    seen = describe(cold.path)["run/a"]
    cold.stop()
    assert files(cold.cold) == {"run/a": A + b"more", "run/b": b"edit" + B[4:]}
    assert describe(cold.cold)["run/a"] == seen


@pytest.mark.parametrize(("command", "name"), [("demote", "warm"), ("promote", "run/a")])
def test_an_open_file_loses_no_edit_when_it_is_moved(cold, command, name):
    cold.save("warm", A)
    cold.mount.flush()
    with open(cold.path / name, "r+b", buffering=0) as file:
        cold.tierfs(command, name, check=False)
        file.write(b"edit")
    cold.stop()
    assert (cold.path / name).read_bytes() == b"edit" + A[4:]


def test_a_hard_link_to_a_cold_file_is_the_same_file_after_a_remount(cold):
    os.link(cold.path / "run/a", cold.path / "second")
    cold.stop()
    cold.start(cold=True)
    assert (cold.path / "second").samefile(cold.path / "run/a")
    (cold.path / "run/a").unlink()
    cold.stop()
    assert files(cold.path) == {"run/b": B, "second": A}
    assert sorted(files(cold.cold)) == sorted(cold.cold_links())


def test_demote_names_the_files_that_must_stay(tiers):
    for name in ("free", "linked", "disk/source"):
        tiers.save(name, A)
    os.link(tiers.path / "linked", tiers.path / "second")
    tiers.start(rules=RULES, cold=True)
    with contextlib.closing(sqlite3.connect(tiers.path / "study.db")) as database:
        database.execute("create table trials(loss)")
        done = tiers.tierfs("demote", "", check=False)
    assert done.returncode == 1
    for name in ("linked", "disk/source", "study.db"):
        assert name in done.stderr
    tiers.assert_cold_is("free")


def test_promote_leaves_what_a_rule_keeps_cold(cold):
    cold.save("cold/c", C)
    cold.mount.flush()
    done = cold.tierfs("promote", "", check=False)
    assert done.returncode == 1
    assert "cold/c" in done.stderr
    cold.assert_cold_is("cold/c")


def test_unused_files_are_demoted_and_small_or_used_ones_are_not(tiers):
    for name, data in {"unused": A, "used": B, "small": A[:4096]}.items():
        tiers.save(name, data)
    tiers.start("demote=1s", cold=True)

    def use_and_look():
        (tiers.path / "used").read_bytes()
        return (tiers.disk / "unused").is_symlink()

    wait_until(use_and_look, "the unused file is cold")
    tiers.stop()
    tiers.assert_cold_is("unused")


def test_kept_versions_move_with_their_file_and_can_be_restored(tiers):
    tiers.save("model", A)
    tiers.start(cold=True)
    tiers.save("model", B)
    tiers.mount.flush()
    tiers.tierfs("demote", "model")
    assert list(files(tiers.cold / ".tierfs/kept").values()) == [A]
    tiers.tierfs("restore", "model")
    assert (tiers.path / "model").read_bytes() == A
    tiers.stop()
    tiers.tierfs("restore", "model")
    assert (tiers.path / "model").read_bytes() == B


def test_versions_of_a_file_ruled_cold_are_restored_and_go_with_it(tiers):
    tiers.start(rules=RULES, cold=True)
    for data in (A, B, C):
        tiers.save("cold/model", data)
        tiers.mount.flush()
    tiers.stop()
    tiers.tierfs("restore", "cold/model")
    assert (tiers.path / "cold/model").read_bytes() == B
    tiers.start(rules=RULES, cold=True)
    assert not (tiers.path / "cold/model").is_symlink()
    tiers.tierfs("restore", "cold/model")
    assert (tiers.path / "cold/model").read_bytes() == C

    def left_on_cold():
        return {A, B, C} & {*files(tiers.cold).values(), *files(tiers.cold / ".tierfs").values()}

    # The removed file is now its one kept version, on whichever disk it had reached.
    (tiers.path / "cold/model").unlink()
    tiers.stop()
    assert left_on_cold() <= {C}
    tiers.start("keep=0", rules=RULES, cold=True)
    tiers.tierfs("restore", "cold/model")
    assert (tiers.path / "cold/model").read_bytes() == C
    (tiers.path / "cold/model").unlink()
    tiers.stop()
    assert not left_on_cold()


@pytest.mark.parametrize("at_mount", [False, True])
def test_without_the_cold_disk_the_rest_works_and_all_is_settled_on_its_return(cold, at_mount):
    for name in ("removed", "saved"):
        cold.save(name, A)
    cold.tierfs("demote", "removed", "saved")
    if at_mount:
        cold.stop()
    with absent(cold.cold):
        if at_mount:
            cold.start(rules=RULES, cold=True)
        assert (cold.path / "run/a").stat().st_size == len(A)
        with pytest.raises(OSError) as failure:
            (cold.path / "run/a").read_bytes()
        assert failure.value.errno == errno.ENOMEDIUM
        (cold.path / "run").rename(cold.path / "renamed")
        (cold.path / "removed").unlink()
        cold.save("saved", C)
        cold.save("cold/new", C)
        cold.mount.flush()
        assert (cold.disk / "cold/new").read_bytes() == C
        status = cold.mount.status()
        assert status["errors"] and not status["cold"]["present"]
        assert cold.tierfs("demote", "saved", check=False).returncode == 1
        assert cold.tierfs("promote", "renamed/a", check=False).returncode == 1
        if at_mount:
            cold.stop()
    if at_mount:
        cold.start(rules=RULES, cold=True)
    expected = {"renamed/a": A, "renamed/b": B, "saved": C, "cold/new": C}
    assert files(cold.path) == expected
    cold.mount.flush()
    wait_until(lambda: (cold.disk / "cold/new").is_symlink(), "the new file is cold")
    wait_until(lambda: cold.mount.status()["errors"] == [], "the error is gone")
    cold.stop()
    cold.assert_cold_is("renamed/a", "renamed/b", "cold/new")
    assert files(cold.path) == expected


def test_a_file_renamed_out_of_its_rule_comes_back_with_the_cold_disk(tiers):
    tiers.start(rules=RULES, cold=True)
    tiers.save("cold/a", A)
    tiers.mount.flush()
    with absent(tiers.cold):
        (tiers.path / "cold/a").rename(tiers.path / "warm")
        tiers.mount.flush()
    tiers.mount.flush()
    wait_until(lambda: not (tiers.disk / "warm").is_symlink(), "it is on the main disk", 3)
    tiers.stop()
    tiers.assert_cold_is()


def test_a_fragment_displaces_neither_the_cold_file_nor_its_mirrored_copy(tiers):
    tiers.start(rules=RULES, cold=True, mirror=True)
    for data in (torch_zip(1), torch_zip(2)[:9000]):
        tiers.save("cold/model.pt", data)
        tiers.mount.flush()
    assert tiers.explain("cold/model.pt")["held_back"]
    tiers.stop()
    assert files(tiers.cold) == files(tiers.mirror) == {"cold/model.pt": torch_zip(1)}


def test_the_cold_disk_can_be_unmounted_while_tierfs_runs(tiers):
    with small_disk(tiers.cold, "8M"):
        tiers.start(rules=RULES, cold=True)
        tiers.save("cold/a", A)
        tiers.mount.flush()
        assert (tiers.path / "cold/a").read_bytes() == A
        wait_until(lambda: run("umount", tiers.cold, check=False).returncode == 0, "it is free", 5)
    tiers.save("cold/b", B)
    tiers.stop()
    assert os.listdir(tiers.cold) == []
    assert (tiers.path / "cold/b").read_bytes() == B


def test_a_full_cold_disk_loses_nothing_and_does_not_stop_other_flushes(tiers):
    saves = {"cold/big": noise(3 * MIB), "warm": noise(2 * MIB)}
    with small_disk(tiers.cold, "1M"):
        tiers.start(rules=RULES, cold=True)
        for name, data in saves.items():
            tiers.save(name, data)
        tiers.mount.flush(check=False)
        assert files(tiers.disk) == saves
        done = tiers.tierfs("demote", "warm", check=False)
        assert done.returncode == 1
        assert "space" in done.stderr
        tiers.stop()
        assert shutil.disk_usage(tiers.cold).used < MIB // 2
    assert files(tiers.path) == saves


def test_a_main_disk_that_runs_short_sheds_its_longest_unused_files(tmp_path, make_mount):
    with small_disk(tmp_path / "ssd", "32M") as ssd:
        (ssd / "workspace").mkdir()
        tiers = Tiers(make_mount(ssd / "workspace"), tmp_path)
        saves = {f"old{age}": noise(3 * MIB, age) for age in range(10)}
        for age, (name, data) in enumerate(saves.items()):
            tiers.save(name, data)
            os.utime(tiers.path / name, (1e9 - age * 1e5, 1e9 - age * 1e5))
        tiers.start(cold=True)
        wait_until((tiers.disk / "old9").is_symlink, "the oldest file is cold")
        saves["larger than the disk"] = noise(40 * MIB)
        tiers.save("larger than the disk", saves["larger than the disk"])
        tiers.mount.flush()
        tiers.stop()
        assert "old0" not in tiers.cold_links()
        assert files(tiers.path) == saves


def test_a_moved_cold_folder_is_found_and_its_links_are_mended(cold, tmp_path):
    cold.stop()
    cold.cold = cold.cold.rename(tmp_path / "moved")
    cold.start(cold=True)
    assert files(cold.path) == {"run/a": A, "run/b": B}
    cold.stop()
    cold.assert_cold_is("run/a", "run/b")


def test_a_mount_without_the_option_finds_cold_files_even_if_renamed_meanwhile(cold):
    cold.stop()
    (cold.path / "run/a").rename(cold.path / "renamed")
    (cold.path / "run/b").write_bytes(C + C)
    cold.start()
    assert not (cold.path / "renamed").is_symlink()
    assert (cold.path / "run/b").stat().st_size == 2 * len(C)
    assert files(cold.path) == {"renamed": A, "run/b": C + C}
    (cold.path / "renamed").unlink()
    cold.stop()
    cold.assert_cold_is("run/b")


def test_a_strangers_file_in_the_cold_folder_is_left_alone(cold):
    (cold.cold / "taken").write_bytes(C)
    cold.save("taken", A)
    cold.tierfs("demote", "taken")
    assert cold.cold_links()["taken"].startswith(".tierfs/files/")
    assert (cold.path / "taken").read_bytes() == A
    (cold.path / "taken").unlink()
    cold.stop()
    assert (cold.cold / "taken").read_bytes() == C
    assert files(cold.cold / ".tierfs/files") == {}


def test_a_copy_of_the_workspace_does_not_own_the_cold_files(cold, tmp_path, make_mount):
    cold.stop()
    run("cp", "-a", cold.path, tmp_path / "copy")
    copy = make_mount(tmp_path / "copy")
    copy.mount()
    shutil.rmtree(copy.path / "run")
    copy.unmount()
    assert files(cold.path) == {"run/a": A, "run/b": B}


def spills_on(cold):
    return [path for path in cold.glob(".tierfs/files/*") if path.stat().st_size > 10 * MIB]


@pytest.mark.parametrize("earlier", ["flushed", "flushed, and renamed over", "in RAM"])
@pytest.mark.parametrize("kept_bytes", [None, MIB])
def test_a_recovery_loses_only_the_spill_that_the_cold_disk_lost(tiers, kept_bytes, earlier):
    tiers.start("ram=8M", rules=RULES, cold=True)
    whole, model = torch_zip(1), tiers.path / "cold/model.zip"
    tiers.save(model, whole)
    if earlier != "in RAM":
        tiers.mount.flush()
    tiers.save("notes", B)
    written = model.with_name("new") if "renamed" in earlier else model
    written.write_bytes(whole[:100] + noise(20 * MIB))
    written.rename(model)
    assert model.read_bytes() != whole
    tiers.mount.kill()
    (spill,) = spills_on(tiers.cold)
    os.truncate(spill, kept_bytes) if kept_bytes else spill.unlink()

    told = tiers.start("ram=8M", rules=RULES, cold=True).stderr
    assert "journal" not in told
    # A file that is missing may yet come back, so that save waits.
    assert ("held back cold/model.zip" in tiers.mount.flush().stderr) == (kept_bytes is None)
    assert files(tiers.disk) == {"cold/model.zip": whole, "notes": B}
    if kept_bytes:
        assert "lost a save of cold/model.zip" in told
        assert model.read_bytes() == whole and model.stat().st_size == len(whole)


@pytest.mark.parametrize("noticed", [False, True])
def test_an_edit_does_not_pad_a_spill_that_the_cold_disk_lost(tiers, noticed):
    tiers.start("ram=8M", rules=RULES, cold=True)
    tiers.save("cold/model.zip", torch_zip(1))
    tiers.mount.flush()
    with zipfile.ZipFile(tiers.path / "cold/model.zip", "w") as archive:
        archive.writestr("weights", noise(20 * MIB))
    assert zipfile.is_zipfile(tiers.path / "cold/model.zip")
    os.truncate(*spills_on(tiers.cold), MIB)
    if noticed:
        assert tiers.mount.flush(check=False).returncode == 1
    with pytest.raises(OSError), open(tiers.path / "cold/model.zip", "r+b", buffering=0) as file:
        file.write(b"P")
    assert "not every file is safe" in tiers.mount.unmount(check=False).stderr
    assert files(tiers.path) == {"cold/model.zip": torch_zip(1)}


def test_a_name_in_brackets_is_not_a_list(cold):
    for name in ("[a,b]", "a", "b"):
        cold.save(name, C)
    run("tierfs", "demote", "[a,b]", cwd=cold.path)
    cold.assert_cold_is("[a,b]", "run/a", "run/b")


def test_a_normal_user_moves_read_only_files_and_mirrors_them(make_mount, ramdir):
    with contextlib.closing(Sandbox(ramdir)) as sandbox:
        for name in ("cold", "mirror"):
            (sandbox.home / name).mkdir()
            os.chown(sandbox.home / name, ALICE, ALICE)
        sandbox.mount(ALICE, "cold=$HOME/cold,mirror=$HOME/mirror")
        sandbox.shell(
            ALICE,
            "cd workspace; mkdir run locked; seq 9999 | tee run/a run/b > locked/c;"
            "chmod 444 run/*; chmod 555 locked; tierfs flush-now; tierfs demote run;"
            "mv run old; tierfs promote old/b; chmod 755 locked; mv locked/c locked/d;"
            "chmod 555 locked; cd; tierfs unmount workspace",
        )
        assert list(files(sandbox.home / "cold")) == ["old/a"]
        assert list(files(sandbox.workspace)) == ["locked/d", "old/a", "old/b"]
        assert files(sandbox.home / "mirror") == files(sandbox.workspace)


def test_random_work_across_tiers_gives_what_a_plain_folder_does(tiers, tmp_path):
    tiers.start(rules=RULES, cold=True, mirror=True)
    rounds = random_rounds(0, tiers.path, tmp_path / "plain", ["auto", "cold", "disk"], 4)
    for number, _ in enumerate(rounds):
        before = without_folder_times(tiers.path)
        tiers.tierfs("promote" if number % 2 else "demote", "auto", check=False)
        tiers.mount.flush()
        assert_same(before, without_folder_times(tiers.path))
        tiers.assert_cold_is(*tiers.cold_links())
        tiers.assert_mirrored()
    assert tiers.mount.status()["errors"] == []
    tiers.stop()
    assert files(tiers.path) == files(tmp_path / "plain")
