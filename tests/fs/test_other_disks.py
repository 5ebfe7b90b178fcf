"""On any disk, a call is carried out or refused as the disk would, and every flush works."""

import contextlib
import errno
import fnmatch
import os
import shutil
import sqlite3
import stat

import pytest

from tests.fs.filesystems import KINDS, OVERLAYS, contents, error_of, put
from tests.support.mounts import run, wait_until
from tests.support.tiers import exchange
from tests.support.users import ALICE, ROOT, Sandbox
from tests.support.writers import MIB, noise, stop

A, B, C, D = (noise(20_000, seed) for seed in range(4))
FIRST = {"model": A, "log": b"1\n", "old/a": A, "old/deep/b": B, "gone/c": C, "loose": D}


def workspace_on(disks, kind, files=FIRST):
    filesystem = disks.filesystem(kind, lambda root: put(root / "work", files))
    return filesystem, disks.workspace(filesystem.root / "work")


def await_closes(mount):
    """bindfs keeps a removed file under another name until it hears of its last close."""

    def names():  # Unlike rglob, it passes over a folder that a flush has just moved.
        return [name for _, _, files in os.walk(mount.disk) for name in files]

    wait_until(lambda: not fnmatch.filter(names(), ".fuse_hidden*"), "removed files are closed")


def assert_flushes(mount, expected=None):
    await_closes(mount)
    seen = contents(mount.path)
    assert expected is None or seen == expected
    mount.flush()
    assert mount.status()["errors"] == []
    await_closes(mount)
    assert contents(mount.disk) == seen


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def first_half(root):
    put(root, {"model": noise(3 * MIB), "run/step-1/w": A, "run/step-2/w": B, "best": C})
    append(root / "log", b"2\n")
    (root / "loose").rename(root / "run/loose")
    shutil.rmtree(root / "gone")
    put(root, {"gone/again": D})
    with contextlib.closing(sqlite3.connect(root / "db")) as database, database:
        database.execute("create table t as select 1")


def second_half(root):
    put(root, {"model.tmp": B, "best": D, "run/step-3/w": C})
    (root / "model.tmp").replace(root / "model")
    for source, target in ("1", "x"), ("2", "1"), ("x", "2"):
        (root / f"run/step-{source}").rename(root / f"run/step-{target}")
    shutil.move(root / "old", root / "archive")
    (root / "run/loose").unlink()
    append(root / "log", b"3\n")


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_survives_a_killed_daemon_and_new_inode_numbers(disks, tmp_path, kind):
    plain = tmp_path / "plain"
    put(plain, FIRST)
    filesystem, mount = workspace_on(disks, kind)
    mount.mount()
    for root in plain, mount.path:
        first_half(root)
    assert_flushes(mount, contents(plain))
    for root in plain, mount.path:
        second_half(root)

    mount.close()
    if kind not in ("tmpfs", "ramfs"):
        filesystem.plug_in_again()
        assert contents(filesystem.root)  # Now the numbers are given out in another order.
    mount = disks.workspace(mount.path)
    mount.mount()
    assert_flushes(mount, contents(plain))


@pytest.mark.parametrize("kind", ["exfat", "overlay-of-two"])
def test_a_file_that_the_kernel_has_renumbered_is_no_stranger(disks, kind):
    filesystem, mount = workspace_on(disks, kind)
    mount.mount()
    put(mount.path, {"model": B, "run/a": A})
    mount.flush()
    put(mount.path, {"model": C})
    (mount.path / "run").rename(mount.path / "done")
    shutil.rmtree(mount.path / "old")
    # A remount drops this one filesystem's unused names from the kernel's cache.
    run("mount", "-i", "--options-mode=ignore", "-o", "remount,rw", filesystem.root)
    assert_flushes(mount)


def test_a_copy_at_the_same_path_on_another_disk_takes_nothing_of_the_originals(disks):
    _, original = workspace_on(disks, "overlay", {"model": A})
    other = disks.filesystem("overlay")
    put(other.root, {f"takes/number-{n}": A for n in range(5)})
    original.mount()
    put(original.path, {"model": B})
    original.kill()
    shutil.copytree(original.disk, other.root / "work")
    copy = disks.workspace(other.root / "work")
    copy.mount()
    assert contents(copy.path) == {"model": A}
    original.mount()
    assert contents(original.path) == {"model": B}


def test_a_newer_file_under_a_renamed_ones_old_name_is_not_removed(disks):
    _, mount = workspace_on(disks, "overlay", {})
    mount.mount()
    put(mount.path, {"last": A})
    mount.flush()
    (mount.path / "last").rename(mount.path / "best")
    put(mount.disk, {"new": b"newer"})
    (mount.disk / "new").rename(mount.disk / "last")
    assert "not removed" in mount.flush(check=False).stderr
    assert (mount.disk / "last").read_bytes() == b"newer"


def test_renaming_a_folder_moves_nothing_on_disk_even_without_the_own_folder(disks):
    _, mount = workspace_on(disks, "overlay", {})
    mount.mount()
    put(mount.path, {"run/a": A})
    mount.flush()
    shutil.rmtree(mount.disk / ".tierfs")
    (mount.path / "run").rename(mount.path / "done")
    assert os.listdir(mount.disk) == ["run"]


@pytest.mark.parametrize("kind", OVERLAYS)
def test_only_a_lower_folder_cannot_be_renamed(disks, kind):
    _, mount = workspace_on(disks, kind)
    mount.mount()
    root = mount.path
    put(root, {"old/new": A, "mine/a": A})
    for name in "mine", "flushed":
        assert error_of(os.rename, root / "old", root / "other") == errno.EXDEV
        assert error_of(exchange, root / name, root / "old") == errno.EXDEV
        (root / name).rename(root / ("flushed" if name == "mine" else "old/moved"))
        assert_flushes(mount)
    shutil.rmtree(root / "gone")
    (root / "old/moved").rename(root / "gone")
    assert_flushes(mount)
    (root / "gone").rename(root / "free")
    assert_flushes(mount)


def test_a_lower_folder_that_is_replaced_gives_up_a_strangers_file(disks):
    _, mount = workspace_on(disks, "overlay")
    mount.mount()
    shutil.rmtree(mount.path / "old")
    put(mount.path, {"old": D})
    put(mount.disk, {"old/deep/stranger": C})
    mount.flush(check=False)
    assert (mount.disk / "old").read_bytes() == D
    assert [data for data in contents(mount.disk / ".tierfs/rescued").values() if data] == [C]
    assert os.listdir(mount.disk / ".tierfs/parked") == []


@pytest.mark.parametrize("kind", OVERLAYS)
def test_lower_links_part_as_on_the_disk_and_upper_ones_hold(disks, kind):
    def fill(root):
        put(root / "work", {"a": b"1", "c": b"1"})
        os.link(root / "work/a", root / "work/b")
        os.link(root / "work/c", root / "work/d")

    mount = disks.workspace(disks.filesystem(kind, fill).root / "work")
    put(mount.path, {"e": b"1"})
    os.link(mount.path / "e", mount.path / "f")
    mount.mount()
    assert set(contents(mount.path).values()) == {b"1"}
    append(mount.path / "a", b"a")
    append(mount.path / "b", b"b")
    put(mount.path, {"d": b"d", "e": b"e"})
    assert_flushes(mount, {"a": b"1a", "b": b"1b", "c": b"1", "d": b"d", "e": b"e", "f": b"e"})
    stop(mount)
    assert (mount.path / "e").samefile(mount.path / "f")


def test_files_of_two_layers_never_share_a_number(disks):
    _, mount = workspace_on(disks, "overlay-of-two", {f"lower-{n}": A for n in range(20)})
    put(mount.path, {f"upper-{n}": B for n in range(20)})
    mount.mount()
    assert len({path.stat().st_ino for path in mount.path.iterdir()}) == 40


ODD_NAMES = ["a:b", "why?", "dot.", "space ", "tab\t", "aux.txt", "é😀", os.fsdecode(b"\xff")]


@pytest.mark.parametrize("kind", ["exfat", "ntfs", "xfs", "overlay"])
def test_what_the_disk_refuses_is_refused_at_the_call(disks, kind):
    def outcomes(root):
        put(root, {"file": A, "in/file": A})
        seen = {
            "symlink": error_of(os.symlink, "file", root / "symlink"),
            "long symlink": error_of(os.symlink, "x/" * 1000, root / "long"),
            "link": error_of(os.link, root / "file", root / "link"),
            "fifo": error_of(os.mkfifo, root / "fifo"),
            "whiteout": error_of(os.mknod, root / "whiteout", stat.S_IFCHR, 0),
        }
        for number, name in enumerate(ODD_NAMES):
            put(root, {f"{number}/source": B})
            seen[name] = [
                error_of((root / name).write_bytes, A),
                error_of((root / "in" / name).mkdir),
                error_of(os.rename, root / f"{number}/source", root / f"{number}/{name}"),
            ]
        return seen

    filesystem, mount = workspace_on(disks, kind)
    expected = outcomes(filesystem.root / "bare")
    if expected["symlink"] == errno.ENOSYS:
        expected["symlink"] = expected["long symlink"] = errno.EPERM
    mount.mount()
    assert outcomes(mount.path) == expected
    assert_flushes(mount)


def test_names_that_differ_in_case_are_one_file_on_exfat(disks):
    _, mount = workspace_on(disks, "exfat", {"Model": A, "Data/Été": A, "Old": A, "Last": A})
    mount.mount()
    root = mount.path
    assert not (root / "NEW").exists()
    put(root, {"MODEL": B, "DATA/éTÉ": B, "Run/New": A, "run/new": C, "New": A, "tmp": D})
    assert (root / "NEW").read_bytes() == A
    (root / "tmp").rename(root / "LAST")
    (root / "new").unlink()
    assert not (root / "New").exists()
    assert error_of((root / "RUN").mkdir) == errno.EEXIST
    assert error_of((root / ".TIERFS").mkdir) == errno.EPERM
    assert not (root / ".TIERFS/format").exists()
    expected = {"Model": B, "Data": None, "Data/Été": B, "Run": None, "Run/New": C, "Last": D}
    assert_flushes(mount, expected | {"Old": A})

    (root / "Old").unlink()
    assert not (root / "old").exists()
    put(root, {"old": B})
    (root / "Run").rename(root / "between")
    (root / "between").rename(root / "run")
    del expected["Run"], expected["Run/New"]
    assert_flushes(mount, expected | {"old": B, "run": None, "run/New": C})


def test_a_mirror_on_exfat_keeps_one_of_two_names_and_says_so(disks, tmp_path):
    mirror = disks.filesystem("exfat").root
    mount = disks.workspace(tmp_path / "work")
    mount.mount(f"mirror={mirror}")
    root = mount.path
    put(root, {"model": A})
    mount.flush()
    put(root, {"Model": B, "Run/a": A, "run/b": B, "new/X": C, "new/x": D, "a:b": A})
    (root / "latest").symlink_to("model")
    os.mkfifo(root / "fifo")
    expected = {"model": A, "Run": None, "Run/a": A, "new": None, "new/X": C}
    for _ in range(2):
        assert "left Model: it is not on the mirror" in mount.flush().stderr
        assert contents(mirror) == expected
        status = mount.status()
        assert status["errors"] == []
        for name in "Model", "run", "new/x", "a:b", "latest", "fifo":
            assert any(f": {name} is left out" in warning for warning in status["warnings"])
        stop(mount)
        mount.mount(f"mirror={mirror}")

    put(root, {"Model": C, "run/a": D})
    (root / "new/x").unlink()
    mount.flush()
    assert contents(mirror) == expected
    (root / "model").unlink()
    shutil.rmtree(root / "Run")
    (root / "new").rename(root / "NEW")
    mount.flush()
    assert contents(mirror) == {
        **{"Model": C, "NEW": None, "NEW/X": C},
        **{"run": None, "run/a": D, "run/b": B},
    }
    assert not (mirror / ".tierfs/rescued").exists()


def test_a_workspace_on_exfat_keeps_its_mirror_and_the_spellings_there(disks, tmp_path):
    filesystem, mount = workspace_on(disks, "exfat", {"Model": A})
    mirror = tmp_path / "mirror"
    mirror.mkdir()
    mount.mount(f"mirror={mirror}")
    mount.flush()
    (mount.path / "Model").unlink()
    put(mount.path, {"model": B})
    mount.flush()
    assert contents(mirror) == {"model": B}
    stop(mount)
    mount.close()
    filesystem.plug_in_again()
    put(filesystem.root, {"takes/the/number": A})
    mount = disks.workspace(mount.path)
    mount.mount(f"mirror={mirror}")
    put(mount.path, {"model": C})
    mount.flush()
    assert contents(mirror) == {"model": C}


@pytest.mark.parametrize("kind", ["ntfs", "overlay-of-two", "bindfs"])
def test_a_cold_tier_and_a_mirror_work_there(disks, kind):
    filesystem, mount = workspace_on(disks, kind)
    cold, mirror = filesystem.root / "cold", filesystem.root / "mirror"
    cold.mkdir()
    mirror.mkdir()
    mount.mount(f"cold={cold},mirror={mirror}")
    run("tierfs", "demote", mount.path / "model", mount.path / "old")
    assert contents(cold)["old/deep/b"] == B
    first_half(mount.path)
    second_half(mount.path)
    assert_flushes(mount)
    assert contents(mirror) == contents(mount.path)


def test_exfat_is_refused_as_a_cold_tier_and_beneath_one(disks, tmp_path):
    exfat = disks.filesystem("exfat").root
    for main, cold in (tmp_path / "a", exfat / "a"), (exfat / "b", tmp_path / "b"):
        cold.mkdir()
        disks.workspace(main)
        done = run("mount.tierfs", main, "-o", f"ramdir={disks.ramdir},cold={cold}", check=False)
        assert done.returncode != 0 and "hard links" in done.stderr


def used_bytes(root):
    run("sync", "--file-system", root)
    return shutil.disk_usage(root).used


@pytest.mark.parametrize("by", ["mount option", "folder", "file"])
def test_btrfs_compresses_a_flush_as_it_would_a_write(disks, by):
    name = "run/model" if by == "file" else "run/new/model"
    filesystem, mount = workspace_on(
        disks, "btrfs-zstd" if by == "mount option" else "btrfs", {"run/model": b""}
    )
    if by != "mount option":
        run("chattr", "+c", mount.path / ("run" if by == "folder" else name))
    mount.mount()
    before = used_bytes(filesystem.root)
    for letter in b"a", b"b":  # The second goes where the first flush has left the flag.
        put(mount.path, {name: letter * 16 * MIB})
        assert_flushes(mount)
        assert used_bytes(filesystem.root) - before < 4 * MIB
        if by == "folder":
            (mount.path / name).unlink()


def test_a_user_is_told_why_fusermount_refuses_and_what_works(ramdir):
    with contextlib.closing(Sandbox(ramdir)) as sandbox:
        sandbox.shell(ROOT, f"mkdir odd; mount -t ramfs none odd; chown {ALICE} odd")
        done = sandbox.shell(ALICE, 'mount.tierfs odd -o "$OPTIONS"', check=False)
        if done.returncode == 0:
            sandbox.adopt(ALICE, "odd")
            pytest.skip("this fusermount3 mounts over ramfs")
        assert "it is on ramfs" in done.stderr
        assert f"mount.tierfs {sandbox.home}/odd FOLDER" in done.stderr
        sandbox.shell(ALICE, 'mount.tierfs odd workspace -o "$OPTIONS"')
        sandbox.adopt(ALICE, "workspace")
        sandbox.shell(ALICE, "echo 1 >workspace/a; tierfs unmount workspace; test -s odd/a")
