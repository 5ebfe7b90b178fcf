"""Closed is not complete: what a failed save leaves must not displace a good version."""

import io
import json
import pickle

import h5py
import numpy as np
import pytest
import safetensors.numpy

from tests.safety.files import held_back, npy, save_and_flush, set_aside, torch_zip
from tests.support.mounts import run, wait_until

HALF_A_SAVE = """
import sys
file = open(sys.argv[1], "wb", buffering=0)
file.write(open(sys.argv[2], "rb").read())
print("ready", flush=True)
sys.stdin.read()
"""


def npz(step, arrays=8):
    buffer = io.BytesIO()
    np.savez(buffer, *(np.full(100_000, step, dtype=np.int32) for _ in range(arrays)))
    return buffer.getvalue()


def hdf5(step):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file["weights"] = np.full(10_000, step)
    return buffer.getvalue()


def tensors(step):
    return safetensors.numpy.save({name: np.full(50_000, step) for name in "abcd"})


FORMATS = {
    "model.pt": torch_zip,
    "model.npy": npy,
    "model.npz": npz,
    "model.h5": hdf5,
    "model.safetensors": tensors,
    "model.pkl": lambda step: pickle.dumps([step] * 1000),
    "state.json": lambda step: json.dumps({"losses": [step] * 100}).encode(),
}


@pytest.fixture
def killed_in_third_save(mount, start_python, tmp_path):
    """Version 1 is on disk, 2 is in RAM, and half of 3 is what programs see."""
    model = mount.path / "model.pt"
    save_and_flush(mount, "model.pt", torch_zip(1))
    model.write_bytes(torch_zip(2))
    (tmp_path / "half").write_bytes(torch_zip(3)[:12_000])
    trainer = start_python(HALF_A_SAVE, model, tmp_path / "half")
    trainer.kill()
    trainer.wait()
    wait_until(lambda: not mount.status()["being_written"], "the file is released")
    return mount


@pytest.fixture
def holding(mount):
    save_and_flush(mount, "model.pt", torch_zip(1), torch_zip(2, written=2))
    return mount


def test_a_trainer_killed_in_mid_save_leaves_the_save_before_on_disk(killed_in_third_save):
    mount = killed_in_third_save
    assert "model.pt" in mount.flush().stderr
    assert (mount.disk / "model.pt").read_bytes() == torch_zip(2)
    assert (mount.path / "model.pt").read_bytes() == torch_zip(3)[:12_000]
    assert held_back(mount) == ["model.pt"]
    assert "model.pt" in run("tierfs", "status", mount.path).stdout


@pytest.mark.parametrize("flushed", [True, False], ids=["flushed", "still in RAM"])
def test_restore_replaces_a_fragment_with_the_last_complete_save(killed_in_third_save, flushed):
    mount = killed_in_third_save
    if flushed:
        mount.flush()
    run("tierfs", "restore", mount.path / "model.pt")
    assert (mount.path / "model.pt").read_bytes() == torch_zip(2)
    assert held_back(mount) == []
    mount.unmount()
    assert (mount.path / "model.pt").read_bytes() == torch_zip(2)


@pytest.mark.parametrize("name", FORMATS)
def test_a_save_cut_short_is_held_back_until_a_complete_one_follows(mount, name):
    make = FORMATS[name]
    save_and_flush(mount, name, make(1), make(2)[: len(make(2)) // 2])
    assert (mount.disk / name).read_bytes() == make(1)
    assert held_back(mount) == [name]

    save_and_flush(mount, name, make(3))
    assert (mount.disk / name).read_bytes() == make(3)
    assert held_back(mount) == []


def test_a_valid_zip_that_lacks_tensors_displaces_nothing(holding):
    assert (holding.disk / "model.pt").read_bytes() == torch_zip(1)
    assert (holding.path / "model.pt").read_bytes() == torch_zip(2, written=2)
    assert held_back(holding) == ["model.pt"]


@pytest.mark.parametrize("written_as", ["model.safetensors", ".tmpA1b2C3"])
def test_a_safetensors_file_sized_but_half_written_displaces_nothing(mount, written_as):
    model = mount.path / "model.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load(tensors(1)), model)
    mount.flush()
    with open(mount.path / written_as, "wb") as file:
        file.truncate(len(tensors(2)))
        file.write(tensors(2)[: len(tensors(2)) // 2])
    (mount.path / written_as).rename(model)
    mount.flush()
    assert (mount.disk / model.name).read_bytes() == tensors(1)
    assert held_back(mount) == [model.name]


def test_a_fragment_with_no_complete_predecessor_is_flushed(mount):
    save_and_flush(mount, "model.pt", torch_zip(1)[:5000])
    assert (mount.disk / "model.pt").read_bytes() == torch_zip(1)[:5000]
    assert held_back(mount) == []


def test_a_file_that_was_there_before_the_mount_is_protected_too(workspace):
    (workspace.path / "model.npy").write_bytes(npy(1))
    workspace.mount()
    save_and_flush(workspace, "model.npy", b"")
    assert (workspace.disk / "model.npy").read_bytes() == npy(1)
    assert held_back(workspace) == ["model.npy"]


def test_force_publishes_a_held_version_and_keeps_the_complete_one(holding):
    holding.flush("--force")
    assert (holding.disk / "model.pt").read_bytes() == torch_zip(2, written=2)
    assert held_back(holding) == []
    assert set_aside(holding, "kept") == [("model.pt", torch_zip(1))]


def test_unmount_sets_a_held_version_aside_and_says_where(holding):
    message = holding.unmount().stderr
    assert "model.pt" in message and ".tierfs/held" in message
    assert (holding.path / "model.pt").read_bytes() == torch_zip(1)
    assert set_aside(holding, "held") == [("model.pt", torch_zip(2, written=2))]


def test_a_version_is_still_held_back_after_the_daemon_is_killed(holding):
    holding.kill()
    holding.mount()
    holding.flush()
    assert (holding.disk / "model.pt").read_bytes() == torch_zip(1)
    assert held_back(holding) == ["model.pt"]


@pytest.mark.parametrize(("arrays", "warned"), [(2, True), (7, False)])
def test_only_a_sharp_shrink_is_warned_of_and_it_is_still_flushed(mount, arrays, warned):
    smaller = npz(2, arrays)
    save_and_flush(mount, "model.npz", npz(1), smaller)
    warnings = mount.status()["warnings"]
    assert any("model.npz" in warning and "shrunk" in warning for warning in warnings) == warned
    assert (mount.disk / "model.npz").read_bytes() == smaller
