"""A flush that fails is never silent and loses nothing."""

import contextlib
import errno
import os
import signal

import pytest

from tests.safety.devices import MIB, fill
from tests.safety.files import names, save_and_flush, set_aside
from tests.support.mounts import is_mounted, run, wait_until
from tests.support.writers import noise

NEW = noise(32 * MIB, 1)


@contextlib.contextmanager
def full(disk):
    filler = fill(disk.root, leave=8 * MIB)
    yield
    filler.unlink()
    disk.sync()


FAULTS = {
    errno.ENOSPC: full,
    errno.EIO: lambda disk: disk.failing_beyond(24 * MIB),
    errno.EROFS: lambda disk: disk.read_only(),
}
each_fault = pytest.mark.parametrize("code", FAULTS, ids=errno.errorcode.get)


@pytest.fixture
def mount(on_disk, tmp_path):
    """A small model is on disk, and a large one is waiting to replace it."""
    on_disk.mount(f"log={tmp_path / 'log'}")
    save_and_flush(on_disk, "model.bin", b"old")
    (on_disk.path / "model.bin").write_bytes(NEW)
    return on_disk


def has_new_model(folder):
    return (folder / "model.bin").read_bytes() == NEW


@each_fault
def test_a_failed_flush_is_reported_harms_nothing_and_is_retried(mount, disk, code, tmp_path):
    cause = os.strerror(code).lower()
    with FAULTS[code](disk):
        failed = mount.flush(check=False)
        errors = " ".join(mount.status()["errors"])
        assert (mount.disk / "model.bin").read_bytes() == b"old"
        assert has_new_model(mount.path)
    wait_until(lambda: not mount.status()["errors"], "the flush is retried")
    assert has_new_model(mount.disk)
    assert failed.returncode != 0
    for report in (failed.stderr, errors, (tmp_path / "log").read_text()):
        assert "model.bin" in report and cause in report.lower()


@each_fault
def test_unmount_refuses_while_the_flush_fails(mount, disk, code):
    with FAULTS[code](disk):
        refused = mount.unmount(check=False)
        assert refused.returncode != 0
        assert os.strerror(code).lower() in refused.stderr.lower()
        assert "stays mounted" in refused.stderr and is_mounted(mount.path)
    mount.unmount()
    assert has_new_model(mount.path)


@pytest.mark.parametrize("ending", ["SIGTERM", "umount"])
def test_a_failed_last_flush_leaves_the_ram_tier_for_the_next_mount(mount, disk, ending, tmp_path):
    tier = mount.status()["ram_path"]
    with full(disk):
        if ending == "SIGTERM":
            mount.signal(signal.SIGTERM)
        else:
            run("umount", mount.path)
        mount.wait_for_exit()
        assert (mount.path / "model.bin").read_bytes() == b"old"
    assert tier in (tmp_path / "log").read_text()
    mount.mount()
    mount.unmount()
    assert has_new_model(mount.path)
    assert not os.path.exists(tier)


def test_a_removal_waits_while_what_replaces_it_cannot_be_written(mount, disk):
    (mount.path / "model.bin").rename(mount.path / "next.bin")
    with full(disk):
        assert mount.flush(check=False).returncode != 0
        assert names(mount.disk) == ["model.bin"]


@pytest.mark.parametrize("old", ["dataset.tar", "model-1.bin"])
def test_deleting_empties_a_full_disk_and_the_last_checkpoint_takes_force(on_disk, disk, old):
    (on_disk.path / old).write_bytes(noise(40 * MIB, 2))
    disk.sync()
    on_disk.mount()
    (on_disk.path / "model-2.bin").write_bytes(NEW)
    (on_disk.path / old).unlink()
    if old == "model-1.bin":
        assert on_disk.flush(check=False).returncode != 0
        on_disk.flush("--force")
    on_disk.flush()
    assert names(on_disk.disk) == ["model-2.bin"]
    assert (on_disk.disk / "model-2.bin").read_bytes() == NEW


def test_kept_versions_go_when_the_disk_is_short(on_disk):
    on_disk.mount()
    versions = [noise(22 * MIB, seed) for seed in range(2)]
    save_and_flush(on_disk, "model.bin", *versions)
    assert len(set_aside(on_disk, "kept")) == 1
    save_and_flush(on_disk, "other.bin", versions[0])
    assert set_aside(on_disk, "kept") == []
    assert (on_disk.disk / "model.bin").read_bytes() == versions[1]
    assert (on_disk.disk / "other.bin").read_bytes() == versions[0]


def test_a_save_that_fits_neither_ram_nor_disk_fails_and_displaces_nothing(on_disk, disk):
    on_disk.mount("ram=8M")
    save_and_flush(on_disk, "model.bin", b"old")
    with full(disk), pytest.raises(OSError) as failure:
        (on_disk.path / "model.bin").write_bytes(NEW)
    assert failure.value.errno == errno.ENOSPC
    on_disk.unmount()
    assert (on_disk.path / "model.bin").read_bytes() == b"old"
