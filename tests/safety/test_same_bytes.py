"""Bytes that a real disk already has are not written again, by its own counter."""

import shutil

import pytest

from tests.support.writers import MIB, noise

WEIGHTS = noise(8 * MIB, 1)


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.parametrize("renamed", [False, True], ids=["in_place", "renamed"])
def test_an_identical_rewrite_costs_no_data_writes(make_disk, make_mount, kind, renamed):
    disk = make_disk(kind)
    (disk.root / "workspace").mkdir()
    mount = make_mount(disk.root / "workspace")
    model = mount.path / "model"
    model.write_bytes(WEIGHTS)
    mount.mount()
    before = disk.written_bytes()
    written = model.with_name("temporary") if renamed else model
    written.write_bytes(WEIGHTS)
    written.replace(model)
    saved_at = model.stat().st_mtime_ns
    mount.unmount()
    assert disk.written_bytes() - before < len(WEIGHTS) / 20
    assert (model.read_bytes(), model.stat().st_mtime_ns) == (WEIGHTS, saved_at)


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.parametrize("original", ["in_the_same_flush", "on_disk"])
def test_a_copy_shares_blocks_where_the_disk_can(make_disk, make_mount, kind, original):
    disk = make_disk(kind)
    (disk.root / "workspace").mkdir()
    mount = make_mount(disk.root / "workspace")
    mount.mount()
    before = disk.written_bytes()
    model, backup = mount.path / "model", mount.path / "model.bk"
    model.write_bytes(WEIGHTS)
    if original == "on_disk":
        mount.flush()
    shutil.copyfile(model, backup)
    mount.unmount()
    assert round((disk.written_bytes() - before) / len(WEIGHTS)) == (1 if kind == "xfs" else 2)
    with model.open("r+b") as file:
        file.write(b"edited")
    assert backup.read_bytes() == WEIGHTS
