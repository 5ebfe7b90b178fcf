"""Files made by the real libraries: a good one reaches the disk however it is copied, and a cut one
does not."""

import io
import json
import pickle
import shutil
import warnings
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy

from tests.support.mounts import run
from tests.support.writers import KIB, MIB, noise

# Zeros in the middle and at the end, so that a sparse copy has holes in both places.
ARRAYS = {
    name: np.frombuffer(noise(24 * KIB) if name in "ac" else bytes(48 * KIB), np.int32).copy()
    for name in "abcd"
}
STATE = {"step": 7, "losses": [0.5, float("nan")], "name": 'é "quoted" \\', "more": [{}, []]}


def written(save, *arguments, **options):
    """What save(file, ...) writes."""
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def zipped(file, mode="w", comment=b"", **options):
    with zipfile.ZipFile(file, mode) as archive:
        archive.comment = comment
        for name, array in ARRAYS.items():
            with archive.open(mode + name, "w", **options) as member:
                member.write(array.tobytes())


class Unseekable:
    def __init__(self, file):
        self.write, self.flush = file.write, file.flush


def appended(file, before):
    file.write(before)
    zipped(file, "a")


def hdf5(path, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(ARRAYS)
    return path.read_bytes()


def open_hdf5(path, flush=True, swmr=False, **options):
    """What a writer that is killed leaves."""
    with h5py.File(path, "w", **options) as file:
        file.update(ARRAYS)
        if swmr:
            file.swmr_mode = True
        if flush:
            file.flush()
        return path.read_bytes()


def keras(file, weights):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("metadata.json", "{}")
        archive.writestr("config.json", "{}")
        archive.writestr(*weights)


def torch_files(scratch):
    import torch
    import torch.distributed.checkpoint
    import torch.package

    def saved(value, **options):
        return written(lambda file: torch.save(value, file, **options))

    def packaged(file):
        with torch.package.PackageExporter(file) as exporter:
            exporter.extern("**")
            exporter.save_pickle("model", "data.pkl", state)

    state = {name: torch.from_numpy(array) for name, array in ARRAYS.items()}
    odd = {
        "tied": [state["a"], state["a"][5:]],
        "empty": torch.zeros(0),
        "sparse": torch.eye(3).to_sparse(),
        "meta": torch.empty(9, device="meta"),
        "types": [torch.ones(99).to(kind) for kind in (torch.bfloat16, torch.bool, torch.cdouble)],
        "untyped": torch.ones(99).to(torch.float8_e5m2),
    }
    before_zip = {"_use_new_zipfile_serialization": False}
    script = torch.jit.trace(torch.nn.Linear(64, 64), torch.ones(64))
    torch.distributed.checkpoint.save({**state, "step": 7}, checkpoint_id=scratch, no_dist=True)
    return {
        "state.pt": saved(state),
        "odd.pt": saved(odd),
        "protocol5.pt": saved(state, pickle_protocol=5),
        "module.bin": saved(torch.nn.Linear(64, 64)),
        "before_zip.pt": saved(state, **before_zip),
        "before_zip_odd.pt": saved(odd, **before_zip),
        "before_zip_protocol4.pt": saved(state, pickle_protocol=4, **before_zip),
        "script.pt": written(lambda file: torch.jit.save(script, file)),
        "package.pt": written(packaged),
        "__0_0.distcp": (scratch / "__0_0.distcp").read_bytes(),
        ".metadata": (scratch / ".metadata").read_bytes(),
    }


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """Files in which a cut can be seen, by name."""
    scratch = tmp_path_factory.mktemp("scratch")
    h5 = scratch / "scratch.h5"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        files = torch_files(scratch / "distributed")
    plain = {name: array.tobytes() for name, array in ARRAYS.items()}
    return files | {
        "array.npy": written(np.save, np.concatenate(list(ARRAYS.values()))),
        "fields.npy": written(np.save, np.zeros(999, [("a", "f4", (2, 3)), ("b", [("c", "U3")])])),
        "objects.npy": written(np.save, ARRAYS),
        "arrays.npz": written(np.savez, **ARRAYS),
        "compressed.npz": written(np.savez_compressed, **ARRAYS),
        "earliest.h5": hdf5(h5),
        "v108.h5": hdf5(h5, libver="v108"),
        "latest.h5": hdf5(h5, libver="latest"),
        "paged.h5": hdf5(h5, fs_strategy="page", fs_persist=True),
        "user_block.h5": hdf5(h5, userblock_size=4096),
        "flushed.h5": open_hdf5(h5),
        "h5.keras": written(keras, ("model.weights.h5", hdf5(h5))),
        "npz.keras": written(keras, ("model.weights.npz", written(np.savez, **ARRAYS))),
        "model.safetensors": safetensors.numpy.save(ARRAYS, {"format": "np"}),
        "plain.zip": written(zipped),
        "wide.zip": written(zipped, force_zip64=True),
        "streamed.zip": written(lambda file: zipped(Unseekable(file))),
        "appended.zip": written(appended, written(zipped)),
        "state.json": json.dumps([STATE] * 99, indent=2, ensure_ascii=False).encode(),
        **{f"protocol{number}.pkl": pickle.dumps(plain, number) for number in range(6)},
    }


@pytest.fixture(scope="module")
def good(checked, tmp_path_factory):
    """A folder of sparse files: those, and others that their own loaders open."""
    scratch = tmp_path_factory.mktemp("scratch")
    h5 = scratch / "scratch.h5"
    archive, shard = checked["plain.zip"], checked["__0_0.distcp"]
    files = checked | {
        "commented.zip": written(zipped, comment=b"PK\5\6 is no end record here" * 99),
        "signed.zip": archive + b"a signature",
        "signed.pt": checked["state.pt"] + b"a signature",
        "long_trailer.zip": archive + noise(200 * KIB),
        "after_a_script.zip": b"#!/bin/sh\n" + archive,
        "after_zeros.zip": bytes(8 * KIB) + archive,
        "appended_to_zeros.zip": written(appended, bytes(8 * KIB)),
        "twice.pt": checked["state.pt"] * 2,
        "mixed.distcp": shard + noise(100 * KIB) + shard + noise(100 * KIB),
        "bytes_first.distcp": pickle.dumps(STATE) + shard,
        "two.npy": checked["array.npy"] * 2,
        "raw_memmap.npy": bytes(8 * KIB) + noise(KIB),
        "signed.h5": checked["earliest.h5"] + b"a signature",
        "swmr.h5": open_hdf5(h5, swmr=True, libver="latest"),
        "keras2.keras": checked["earliest.h5"],
        "series.pkl": checked["protocol4.pkl"] * 3,
        "then_raw.pkl": pickle.dumps(STATE) + noise(KIB),
        "lines.json": (json.dumps(STATE) + "\n").encode() * 9,
        "utf16.json": json.dumps(STATE).encode("utf-16"),
        "utf32.json": json.dumps(STATE).encode("utf-32-be"),
        "pointer.safetensors": b"version https://git-lfs.github.com/spec/v1\n",
        "safetensors.ckpt": checked["model.safetensors"],
        "torch.pkl": checked["state.pt"],
        "digits.pkl": b"1201201201",
    }
    (scratch / "dense").mkdir()
    write_all(scratch / "dense", files)
    run("cp", "-r", "--sparse=always", scratch / "dense", scratch / "sparse")
    return scratch / "sparse"


def write_all(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def differing(folder, files):
    return [name for name, content in files.items() if (folder / name).read_bytes() != content]


def held_back(mount):
    return sorted(held["path"] for held in mount.status()["held_back"])


def each_with_dd(options):
    return f'cd "$0" && ls -A | xargs -I@ dd status=none if=@ of="$1"/@ {options}'


COPIES = {
    "shutil.copy": None,
    "cp": 'cp -r --sparse=never "$0"/. "$1"',
    "cp --sparse=always": 'cp -r --sparse=always "$0"/. "$1"',
    "rsync": 'rsync -rI "$0"/ "$1"',
    "rsync -S": 'rsync -rIS "$0"/ "$1"',
    "rsync --preallocate": 'rsync -rI --preallocate "$0"/ "$1"',
    "rsync -S --preallocate": 'rsync -rIS --preallocate "$0"/ "$1"',
    "rsync --inplace": 'rsync -rI --inplace "$0"/ "$1"',
    "tar -S": 'tar -cS -C "$0" . | tar -x -C "$1"',
    "dd conv=sparse": each_with_dd("bs=4K conv=sparse"),
    "dd conv=sync": each_with_dd("bs=256K conv=sync"),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_good_file_displaces_a_whole_one_however_it_is_copied(workspace, good, how):
    if how.startswith("rsync") and shutil.which("rsync") is None:
        pytest.skip("rsync is not installed")
    files = {path.name: path.read_bytes() for path in good.iterdir()}
    # Content decides the format, so this is complete under any name.
    write_all(workspace.path, dict.fromkeys(files, written(np.save, np.ones(9))))
    workspace.mount()
    if COPIES[how]:
        run("sh", "-c", COPIES[how], good, workspace.path)
    else:
        for name in files:
            shutil.copy(good / name, workspace.path)
    if how == "dd conv=sync":
        files = {name: data + bytes(-len(data) % (256 * KIB)) for name, data in files.items()}
    workspace.flush()
    assert held_back(workspace) == []
    assert differing(workspace.disk, files) == []


def assert_none_displaces(workspace, whole, broken):
    write_all(workspace.path, whole)
    workspace.mount()
    write_all(workspace.path, broken)
    workspace.flush()
    assert differing(workspace.disk, whole) == []
    assert held_back(workspace) == sorted(whole)


@pytest.mark.parametrize("kept", [0.1, 0.6, 0.9999])
def test_a_cut_file_does_not_displace_the_whole_one(workspace, checked, kept):
    cut = {name: content[: int(len(content) * kept)] for name, content in checked.items()}
    assert_none_displaces(workspace, checked, cut)


def test_a_large_file_that_is_cut_does_not_displace_the_whole_one(workspace):
    numbers = list(range(1_200_000))
    whole = {
        "large.json": json.dumps([numbers[:400_000]]).encode(),
        "unframed.pkl": pickle.dumps(numbers, 2),
        "framed.pkl": pickle.dumps(numbers, 4),
        "many.safetensors": safetensors.numpy.save({f"{i:999}": np.ones(1) for i in range(1500)}),
    }
    assert all(len(content) > MIB for content in whole.values())
    assert_none_displaces(workspace, whole, {name: data[:-1] for name, data in whole.items()})


def test_an_hdf5_file_that_cannot_be_opened_does_not_displace_a_whole_one(workspace, tmp_path):
    h5 = tmp_path / "scratch.h5"
    killed = {
        "earliest.h5": open_hdf5(h5, flush=False),
        "v108.h5": open_hdf5(h5, flush=False, libver="v108"),
        "latest.h5": open_hdf5(h5, libver="latest"),
    }
    for content in killed.values():
        h5.write_bytes(content)
        with pytest.raises((OSError, RuntimeError)), h5py.File(h5) as file:
            list(file)
    assert_none_displaces(workspace, dict.fromkeys(killed, hdf5(h5)), killed)


def test_a_file_whose_start_is_zeros_does_not_displace_the_whole_one(workspace, checked):
    names = ["state.pt", "npz.keras", "arrays.npz", "model.safetensors", "state.json"]
    whole = {name: checked[name] for name in [*names, "protocol4.pkl"]}
    holed = {name: bytes(512) + content[512:] for name, content in whole.items()}
    assert_none_displaces(workspace, whole, holed)
