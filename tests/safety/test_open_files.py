"""Files that stay open, or come and go, around flushes."""

import shutil
import sys

import h5py
import pytest

from tests.safety.devices import MIB
from tests.safety.files import names
from tests.support.mounts import run, wait_until
from tests.support.writers import noise

READ_HDF5 = "import h5py, sys; print(list(h5py.File(sys.argv[1], 'r')))"


def test_a_folder_born_renamed_and_deleted_between_flushes_never_reaches_the_disk(on_disk, disk):
    on_disk.mount()
    before = disk.written_bytes()
    (on_disk.path / "temp/deep").mkdir(parents=True)
    (on_disk.path / "temp/deep/model").write_bytes(noise(8 * MIB, 1))
    (on_disk.path / "temp").rename(on_disk.path / "checkpoint")
    shutil.rmtree(on_disk.path / "checkpoint")
    assert disk.written_bytes() == before
    on_disk.flush()
    assert on_disk.status()["flushed_bytes"] == 0
    on_disk.unmount()
    on_disk.mount()
    assert names(on_disk.path) == names(on_disk.disk) == []
    assert disk.written_bytes() - before < MIB


# With a short grace the file is put on disk while open; with a long one it waits in RAM.
@pytest.mark.parametrize("flush", ["1s", "never"])
def test_a_file_open_past_flushes_and_renamed_is_always_listed_and_ends_whole(workspace, flush):
    workspace.mount(f"flush={flush}")
    parts = [noise(100_000, seed) for seed in range(3)]
    name = "draft"
    with open(workspace.path / name, "wb", buffering=0) as file:
        for index, part in enumerate(parts):
            file.write(part)
            if index == 1:
                name = (workspace.path / name).rename(workspace.path / "final").name
            workspace.flush()
            assert names(workspace.path) == [name]
        file.write(b"end")
    assert (workspace.path / "final").read_bytes() == b"".join(parts) + b"end"
    workspace.unmount()
    assert names(workspace.path) == ["final"]
    assert (workspace.path / "final").read_bytes() == b"".join(parts) + b"end"


@pytest.mark.parametrize("flush", ["1s", "never"])
def test_an_hdf5_writer_keeps_its_lock_across_a_flush_and_frees_it_at_close(workspace, flush):
    workspace.mount(f"flush={flush}")
    path = workspace.path / "history.h5"
    with h5py.File(path, "w") as file:
        file["before"] = range(1000)
        file.flush()
        workspace.flush()
        if flush != "never":
            wait_until((workspace.disk / path.name).exists, "the open file is put on disk")
        refused = run(sys.executable, "-c", READ_HDF5, path, check=False)
        assert refused.returncode != 0 and "lock" in refused.stderr
        file["after"] = range(1000)
    assert run(sys.executable, "-c", READ_HDF5, path).stdout == "['after', 'before']\n"
    workspace.unmount()
    with h5py.File(path) as file:
        assert list(file["before"]) == list(file["after"]) == list(range(1000))
