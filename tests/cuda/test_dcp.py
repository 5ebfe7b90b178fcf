"""torch.distributed.checkpoint, hooked or with our writer, writes what its own reader reads."""

import io
import os
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp

import tierfs
from tests.cuda.hooked import DIRECT, reports_of
from tests.cuda.states import LARGE, assert_same_values, noise, version
from tierfs.dcp import StorageWriter

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
    pytest.mark.filterwarnings("ignore:Detected an existing checkpoint"),
]


def tensors(device="cpu"):
    flat = noise(LARGE, device=device).float()
    return {
        "whole": flat,
        "view": flat[1000:3000].view(40, 50),
        "strided": flat[:64].view(8, 8).T[1:],
        "transposed": flat[:64].clone().view(8, 8).T,
        "empty": flat[:0],
        "scalar": flat[7],
        "on the host": torch.arange(5).bfloat16(),
        "parameter": torch.nn.Parameter(flat[:9].clone()),
    }


def loaded(folder, like):
    state = {name: torch.zeros_like(tensor, device="cpu") for name, tensor in like.items()}
    dcp.load(state, checkpoint_id=folder)
    return state


@pytest.mark.parametrize(
    ("options", "files"), [({}, 1), ({"thread_count": 2}, 2), ({"single_file_per_rank": False}, 9)]
)
def test_a_hooked_save_has_the_files_and_values_of_a_plain_one(mount, plain_folder, options, files):
    def save(folder):
        writer = dcp.FileSystemWriter(folder, **options)
        dcp.save(tensors() | {"note": "text"}, storage_writer=writer)

    save(plain_folder)
    assert reports_of(save, mount.path / "new") == [DIRECT] * files
    mount.flush()
    assert sorted(os.listdir(mount.disk / "new")) == sorted(os.listdir(plain_folder))
    assert_same_values(loaded(mount.disk / "new", tensors()), tensors())
    note = {"note": ""}
    dcp.load(note, checkpoint_id=mount.path / "new")
    assert note == {"note": "text"}


def test_each_tensor_is_a_sound_archive_that_holds_no_more_than_its_values(mount, device):
    state = tensors(device)
    dcp.save(state, storage_writer=StorageWriter(mount.path))
    metadata = dcp.FileSystemReader(mount.path).read_metadata()
    assert mount.status()["direct_saves"] == 1
    for index, stored in metadata.storage_data.items():
        part = (mount.path / stored.relative_path).read_bytes()[stored.offset :][: stored.length]
        with zipfile.ZipFile(io.BytesIO(part)) as archive:
            assert archive.testzip() is None
            assert archive.getinfo("archive/data/0").file_size == state[index.fqn].nbytes
    assert_same_values(loaded(mount.path, state), state)


def test_async_save_takes_the_values_from_before_it(mount, device):
    state, writer = version(1, device=device), StorageWriter(mount.path)
    for step in 1, 2:
        saving = dcp.async_save(state, storage_writer=writer)
        for tensor in state.values():
            tensor += 1
        saving.result(60)
        assert_same_values(loaded(mount.path, state), version(step))
    assert mount.status()["direct_saves"] == 2
    tierfs.flush(mount.path)


def test_off_a_mount_the_writer_is_the_plain_one(plain_folder):
    dcp.save(tensors(), storage_writer=StorageWriter(plain_folder))
    assert_same_values(loaded(plain_folder, tensors()), tensors())


def test_with_fsync_disk_a_shard_is_on_disk_when_it_has_been_synced(workspace):
    workspace.mount("fsync=disk")
    assert reports_of(lambda: dcp.save(version(1), checkpoint_id=workspace.path / "new")) == [
        DIRECT
    ]
    shard = "new/__0_0.distcp"
    assert (workspace.disk / shard).read_bytes() == (workspace.path / shard).read_bytes()


def test_a_save_that_fails_after_its_shards_never_displaces_the_one_before(mount):
    class Interrupted(dcp.FileSystemWriter):
        def finish(self, metadata, results):
            mount.flush(check=False)
            raise KeyboardInterrupt

    def work():
        dcp.save(version(1), checkpoint_id=mount.path)
        mount.flush()
        with pytest.raises(BaseException, match="KeyboardInterrupt"):
            dcp.save(version(2), storage_writer=Interrupted(mount.path))

    assert reports_of(work) == [DIRECT] * 2
    mount.flush(check=False)
    assert_same_values(loaded(mount.disk, version(1)), version(1))


def test_a_failure_that_is_caught_holds_back_no_earlier_save(mount):
    class Failing(dcp.FileSystemWriter):
        def finish(self, metadata, results):
            raise KeyError

    def work():
        dcp.save(version(1), checkpoint_id=mount.path / "run/last")
        torch.save(version(1), mount.path / "run/final.pt")
        with pytest.raises(dcp.CheckpointException):
            dcp.save(version(2), storage_writer=Failing(mount.path / "run/best"))

    assert reports_of(work) == [DIRECT] * 3
    mount.flush(check=False)
    assert sorted(os.listdir(mount.disk / "run")) == ["final.pt", "last"]
    assert_same_values(loaded(mount.disk / "run/last", version(1)), version(1))


def test_a_checkpointer_saves_direct_and_loads_from_the_node_and_from_shared(
    mount, plain_folder, device
):
    state, before = tensors(device), tierfs.counters().direct_saves
    with tierfs.distributed.Checkpointer(mount.path / "here", plain_folder) as saver:
        saver.save(state, 1)
    assert tierfs.counters().direct_saves == before + 1
    for local, shared in [("here", plain_folder / "none"), ("elsewhere", plain_folder)]:
        found = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
        assert tierfs.distributed.Checkpointer(mount.path / local, shared).load(found) == 1
        torch.testing.assert_close(found, state, rtol=0, atol=0)
