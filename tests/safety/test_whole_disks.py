"""The directory is the top of a filesystem of its own."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.safety.devices import LoopDisk
from tests.safety.preload import environment_with
from tests.support.mounts import BIN, TIMEOUT, run, wait_until
from tests.support.tiers import small_disk


def types_mounted_on(path):
    return run("findmnt", "-no", "FSTYPE", "--mountpoint", path, check=False).stdout.split()


def start(*words, **options):
    return subprocess.Popen([BIN / words[0], *words[1:]], stderr=subprocess.DEVNULL, **options)


@pytest.fixture
def mount(workspace):
    """Not yet mounted. Its disk comes last, so that the test's own descriptor does not hold it."""
    with small_disk(workspace.path, "8M"):
        yield workspace


def test_an_unmount_that_comes_second_leaves_the_disk_mounted(mount):
    mount.mount()
    with open(mount.path / "held", "a"), start("tierfs", "unmount", mount.path) as second:
        waits_in = Path(f"/proc/{second.pid}/wchan")
        wait_until(
            lambda: second.poll() is not None or "nanosleep" in waits_in.read_text(),
            "it has found the mount busy",
        )
        second.send_signal(signal.SIGSTOP)
        try:
            run("fusermount3", "-uz", mount.path)
            mount.kill()
        finally:
            second.send_signal(signal.SIGCONT)
    assert types_mounted_on(mount.path) == ["tmpfs"]


def test_rival_recoveries_clear_only_the_dead_mount(mount):
    mount.mount()
    for step in range(4):
        (mount.path / "model").write_text(str(step))
        mount.kill()
        options = f"flush=never,idle=never,ram=64M,ramdir={mount.ramdir}"
        rivals = [start("mount.tierfs", mount.path, "-o", options) for _ in range(4)]
        statuses = sorted(rival.wait(TIMEOUT) for rival in rivals)
        mount.watch_daemon()
        assert statuses == [0, 32, 32, 32]
        assert types_mounted_on(mount.path) == ["tmpfs", "fuse.tierfs"]
        assert (mount.path / "model").read_text() == str(step)
    mount.unmount()


@pytest.fixture(scope="module")
def stopping(tmp_path_factory):
    """The environment for a program that stops itself, but for STOP_AT."""
    return environment_with("stop_at_dead_mount.cc", tmp_path_factory.mktemp("preload"))


@pytest.mark.parametrize("look", [1, 2, 3])
def test_a_recovery_that_is_overtaken_leaves_the_winners_mount(mount, stopping, look):
    """It looks twice to tell that the mount is dead, and once more as it detaches it."""
    mount.mount()
    (mount.path / "model").write_text("1")
    mount.kill()
    words = ("mount.tierfs", mount.path, "-o", f"foreground,ram=64M,ramdir={mount.ramdir}")
    with start(*words, env=stopping | {"STOP_AT": str(look)}) as late:
        try:
            state = Path(f"/proc/{late.pid}/status")
            wait_until(lambda: "(stopped)" in state.read_text(), "it has seen the dead mount")
            mount.mount()
            late.send_signal(signal.SIGCONT)
            assert late.wait(TIMEOUT) == 32
        finally:
            late.kill()
    assert types_mounted_on(mount.path) == ["tmpfs", "fuse.tierfs"]
    assert mount.status()["pid"] == mount.pid
    assert (mount.path / "model").read_text() == "1"
    mount.unmount()


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_copy_on_another_disk_takes_neither_the_ram_tier_nor_the_mirror(
    make_disk, make_mount, cleanup, tmp_path, kind
):
    disk = make_disk(kind)
    for name in ("other", "mirror"):
        (tmp_path / name).mkdir()
    other = cleanup.enter_context(LoopDisk(tmp_path / "other", kind))
    original, copy = make_mount(disk.root), make_mount(other.root)
    (original.path / "model").write_text("old")
    mirrored = f"mirror={tmp_path}/mirror,ramdir={original.ramdir}"
    original.mount(mirrored)
    original.unmount()
    run("cp", "-a", f"{original.path}/.", copy.path)
    original.mount()
    (original.path / "model").write_text("new")
    original.kill()

    copy.mount()
    assert (copy.path / "model").read_text() == "old"
    copy.unmount()
    refused = run("tierfs", "run", copy.path, "-o", mirrored, "--", "true", check=False)
    assert "the mirror of another directory" in refused.stderr
    original.mount(mirrored)
    original.unmount()
    assert (original.path / "model").read_text() == "new"
    assert (tmp_path / "mirror/model").read_text() == "new"
