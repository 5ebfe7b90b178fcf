"""Where no slot is to be had, a save is still right and atomic, and warns once."""

import fcntl
import os
import resource
import signal
import zipfile
from pathlib import Path

import pytest
import safetensors.torch

import tierfs
from tests.cuda.children import in_child
from tests.cuda.states import LARGE, MIB, save_and_wait, step_in, step_of, version
from tests.safety.files import names


def assert_saves_slowly(folder, size, device, non_blocking, cause):
    model, other = folder / "model.pt", folder / "model.safetensors"
    direct_saves = tierfs.counters().direct_saves
    with pytest.warns(tierfs.SlowPathWarning, match=cause) as caught:
        save_and_wait(version(1, size, device), model, non_blocking)
        with model.open("rb") as earlier:
            save_and_wait(version(2, size + 2, device), model, non_blocking)
            assert step_in(earlier) == 1
        save_and_wait(version(3, size, device), other, non_blocking, tierfs.save_file)
    assert [warning.filename for warning in caught] == [save_and_wait.__code__.co_filename]
    assert tierfs.counters().direct_saves == direct_saves
    assert names(folder) == [model.name, other.name]
    assert (step_in(model), step_of(safetensors.torch.load_file(other))) == (2, 3)
    with zipfile.ZipFile(model) as archive:
        assert archive.testzip() is None


def test_a_save_off_a_mount_is_an_ordinary_file(plain_folder, device, non_blocking):
    assert_saves_slowly(plain_folder, 17 * MIB, device, non_blocking, "not on a tierfs mount")


def test_a_save_larger_than_ram_is_an_ordinary_file(workspace, device, non_blocking):
    workspace.mount("ram=16M")
    assert_saves_slowly(workspace.path, 20 * MIB, device, non_blocking, "ram=16")
    assert workspace.status()["ram_bytes"] <= 16 * MIB
    workspace.unmount()
    assert step_in(workspace.path / "model.pt") == 2


@pytest.mark.filterwarnings("ignore::tierfs.SlowPathWarning")
def test_saves_that_together_exceed_ram_all_arrive_within_it(workspace):
    workspace.mount("ram=16M")
    for step in range(10):
        tierfs.save(version(step), workspace.path / f"{step}.pt")
        assert workspace.status()["ram_bytes"] <= 16 * MIB
    workspace.unmount()
    assert [step_in(workspace.path / name) for name in names(workspace.path)] == list(range(10))


@pytest.mark.filterwarnings("ignore::tierfs.SlowPathWarning")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("killed", [False, True], ids=["error", "killed"])
def test_a_write_that_stops_half_way_leaves_only_the_earlier_file(plain_folder, killed):
    model = plain_folder / "model.pt"

    def trainer():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (LARGE // 2, LARGE // 2))
        with pytest.raises(OSError, match="model.pt.*too large"):
            tierfs.save(version(2), model)

    tierfs.save(version(1), model)
    assert in_child(trainer) == (-signal.SIGXFSZ if killed else 0)
    assert names(plain_folder) == [model.name] and step_in(model) == 1


def test_a_flush_off_a_mount_warns_once_and_needs_a_path_that_exists(plain_folder):
    (plain_folder / "model.pt").touch()
    with pytest.warns(tierfs.SlowPathWarning, match="not on a tierfs mount") as caught:
        for _ in range(2):
            tierfs.flush(plain_folder / "model.pt")
    assert len(caught) == 1
    with pytest.raises(FileNotFoundError, match="absent"):
        tierfs.flush(plain_folder / "absent")


@pytest.mark.filterwarnings("ignore::tierfs.SlowPathWarning")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_the_next_save_removes_what_a_killed_one_left_but_not_what_a_live_one_holds(workspace):
    workspace.mount("ram=16M")
    model, state = workspace.path / "model.pt", version(1, 20 * MIB)

    def trainer():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        tierfs.save(state, model)

    assert in_child(trainer) == -signal.SIGXFSZ
    (left,) = workspace.path.iterdir()
    with left.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        tierfs.save(state, model)
        assert names(workspace.path) == [left.name, model.name]
        fcntl.flock(holder, fcntl.LOCK_UN)
    left.with_name(left.name.replace("-0.tmp", "-3.tmp")).touch()
    tierfs.save(state, model)
    assert names(workspace.path) == [model.name] and step_in(model) == 1


def test_a_flush_above_a_mount_flushes_it(mount, model):
    tierfs.save(version(1), model)
    tierfs.flush(mount.path.parent)
    assert step_in(mount.disk / model.name) == 1


def test_what_only_torch_save_can_write_is_left_to_it(model):
    with pytest.warns(tierfs.SlowPathWarning):
        tierfs.save(version(1), os.devnull)
        tierfs.save(version(1), model, _use_new_zipfile_serialization=False)
    assert Path(os.devnull).is_char_device()
    assert not zipfile.is_zipfile(model) and step_in(model) == 1
