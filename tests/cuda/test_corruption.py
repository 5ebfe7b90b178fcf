"""A save that does not match its checksum is held back, and the disk gets the one before."""

import io

import pytest

import tierfs
from tests.cuda.raw_client import RawClient
from tests.cuda.states import LARGE, SMALL, step_in, torch_bytes, version
from tests.safety.files import held_back, names, set_aside
from tests.support.mounts import run


@pytest.fixture
def size():
    return LARGE


@pytest.fixture
def save_flipped(mount, size):
    """Flips one bit of a tensor in the slot, which no format check sees. Returns the bytes."""

    def save(path, step=9):
        contents = torch_bytes(version(step, size))
        flipped = bytearray(contents)
        flipped[contents.index(bytes([step]) * 1024) + 100] ^= 1
        with RawClient(mount) as client:
            client.commit(client.fill(flipped), contents, path)
        return bytes(flipped)

    return save


def assert_holds_back(mount, name):
    flush = mount.flush(check=False)
    assert name in flush.stdout + flush.stderr
    (held,) = mount.status()["held_back"]
    assert held["path"] == name and "checksum" in held["reason"]


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("earlier", ["flushed", "in_ram", "written_through_fuse"])
def test_the_disk_has_the_version_before(mount, model, save_flipped, size, earlier):
    if earlier == "written_through_fuse":
        model.write_bytes(torch_bytes(version(1, size)))
    else:
        tierfs.save(version(1, size), model)
    if earlier == "flushed":
        mount.flush()
    save_flipped(model)
    assert_holds_back(mount, model.name)
    assert step_in(mount.disk / model.name) == 1


def test_with_no_version_before_the_disk_gets_only_the_other_saves(mount, model, save_flipped):
    save_flipped(model)
    tierfs.save(version(1), mount.path / "of-its-set.pt")
    assert_holds_back(mount, model.name)
    tierfs.save(version(1), mount.path / "other.pt")
    mount.flush(check=False)
    assert names(mount.disk) == ["other.pt"]


def test_two_corrupt_saves_in_a_row_leave_the_flushed_version(mount, model, save_flipped):
    tierfs.save(version(1), model)
    mount.flush()
    for step in (8, 9):
        save_flipped(model, step)
    assert_holds_back(mount, model.name)
    assert step_in(mount.disk / model.name) == 1


def test_a_rotation_does_not_take_the_last_good_checkpoint_off_the_disk(mount, save_flipped):
    tierfs.save(version(1), mount.path / "step-1.pt")
    mount.flush()
    save_flipped(mount.path / "step-2.pt")
    (mount.path / "step-1.pt").unlink()
    assert_holds_back(mount, "step-2.pt")
    assert names(mount.disk) == ["step-1.pt"] and step_in(mount.disk / "step-1.pt") == 1

    tierfs.save(version(3), mount.path / "step-3.pt")
    (mount.path / "step-2.pt").unlink()
    mount.flush()
    assert names(mount.disk) == ["step-3.pt"]


def test_a_corrupt_save_renamed_over_a_file_is_held_back(mount, model, save_flipped):
    tierfs.save(version(1), model)
    save_flipped(mount.path / "temp")
    (mount.path / "temp").rename(model)
    assert_holds_back(mount, model.name)
    assert names(mount.disk) == [model.name] and step_in(mount.disk / model.name) == 1


@pytest.mark.parametrize("noticed", [False, True], ids=["unnoticed", "noticed"])
def test_it_is_still_held_back_after_a_killed_daemon(mount, model, save_flipped, noticed):
    tierfs.save(version(1), model)
    save_flipped(model)
    if noticed:
        mount.flush(check=False)
    mount.kill()
    mount.mount()
    assert_holds_back(mount, model.name)
    assert step_in(mount.disk / model.name) == 1


def test_flush_raises_for_the_file_and_its_folder_until_a_good_save(mount, model, save_flipped):
    with tierfs.saving():
        tierfs.save(version(1), mount.path / "other.pt")
    save_flipped(model)
    for path in (model, mount.path):
        with pytest.raises(OSError, match="model.pt is held back.*checksum"):
            tierfs.flush(path)
    tierfs.flush(mount.path / "other.pt")
    tierfs.save(version(2), model)
    tierfs.flush(mount.path)
    assert held_back(mount) == [] and step_in(mount.disk / model.name) == 2


@pytest.mark.parametrize("flags", [(), ("--force",)], ids=["plain", "forced"])
def test_force_publishes_it_only_once_a_flush_has_reported_it(mount, model, save_flipped, flags):
    flipped = save_flipped(model)
    mount.flush(*flags, check=False)
    assert held_back(mount) == [model.name] and names(mount.disk) == []
    mount.flush("--force")
    assert (mount.disk / model.name).read_bytes() == flipped and held_back(mount) == []


def test_restore_brings_back_the_version_before(mount, model, save_flipped):
    tierfs.save(version(1), model)
    save_flipped(model)
    mount.flush(check=False)
    run("tierfs", "restore", model)
    assert step_in(io.BytesIO(model.read_bytes())) == 1 and held_back(mount) == []


def test_an_unmount_sets_it_aside(mount, model, save_flipped):
    tierfs.save(version(1), model)
    flipped = save_flipped(model)
    mount.unmount(check=False)
    assert step_in(model) == 1
    assert set_aside(mount, "held") == [(model.name, flipped)]


def test_no_run_resumes_from_it(mount, model, save_flipped):
    tierfs.save(version(1), model)
    save_flipped(model)
    for load in (step_in, tierfs.load_file):
        with pytest.raises(OSError, match="Input/output error"):
            load(model)
    assert_holds_back(mount, model.name)
    run("tierfs", "restore", model)
    assert step_in(model) == 1
