"""The system calls with which training software saves, and ways to compare what they leave."""

import hashlib
import io
import json
import os
import pickle
import random
import shutil
import stat
import zipfile
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from tests.support.mounts import run

KIB = 1024
MIB = 1024 * KIB


class Entry(NamedTuple):
    mode: int
    owner: tuple
    content: str | None
    xattrs: dict
    first_name: str  # Hard links share it.
    links: int | None
    mtime: int | None


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def _walk(root, prefix=""):
    for name in sorted(os.listdir(root / prefix)):
        info = os.lstat(root / prefix / name)
        yield prefix + name, info
        if stat.S_ISDIR(info.st_mode):
            yield from _walk(root, f"{prefix}{name}/")


def _content(path, info):
    if stat.S_ISREG(info.st_mode):
        return f"{info.st_size} bytes, {hashlib.sha1(path.read_bytes()).hexdigest()}"
    return os.readlink(path) if stat.S_ISLNK(info.st_mode) else None


def describe(root, times=True):
    """All that programs can see beneath `root` and that a flush must preserve, by path."""
    entries, first_names = {}, {}
    for name, info in _walk(root):
        if name.split("/")[0] == ".tierfs":
            continue
        path = root / name
        keys = os.listxattr(path, follow_symlinks=False)
        entries[name] = Entry(
            mode=info.st_mode,
            owner=(info.st_uid, info.st_gid),
            content=_content(path, info),
            xattrs={key: os.getxattr(path, key, follow_symlinks=False) for key in keys},
            first_name=first_names.setdefault(info.st_ino, name),
            links=None if stat.S_ISDIR(info.st_mode) else info.st_nlink,
            mtime=info.st_mtime_ns if times else None,
        )
    return entries


def fingerprint(root):
    """Changes with any write beneath `root`, even to metadata or under .tierfs."""
    return {
        name: (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        for name, info in [(".", root.stat()), *_walk(root)]
    }


def stop(mount):
    """Unmounts without the moment of quiet that `tierfs unmount` waits for."""
    run("fusermount3", "-u", mount.path)
    mount.wait_for_exit()


def assert_unmount_keeps_all(mount):
    seen = describe(mount.path)
    assert mount.status()["errors"] == []
    stop(mount)
    plain = describe(mount.path)
    differing = [name for name in seen | plain if seen.get(name) != plain.get(name)]
    assert not differing, [(name, seen.get(name), plain.get(name)) for name in differing[:3]]


def weights(step):
    return {f"layer{i}": np.full(100_000, step + i / 8, dtype=np.float32) for i in range(3)}


def _write_zip(path, members):
    """Write-only and in place, seeking back to patch each member's header."""
    with open(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def tensorboard_record(path, record):
    with open(path, "ab", buffering=0) as events:
        events.write(record)


def faceswap_save(folder, step):
    folder.mkdir(exist_ok=True)
    hdf5 = io.BytesIO()
    with h5py.File(hdf5, "w") as file:
        file.update(weights(step))
    members = {"metadata.json": "{}", "config.json": "{}", "model.weights.h5": hdf5.getvalue()}
    _write_zip(folder / "original.keras", members)
    (folder / "original_state.json").write_text(json.dumps({"iterations": step}))


def faceswap_backup(folder):
    for name in ("original.keras", "original_state.json"):
        (folder / f"{name}.bk").unlink(missing_ok=True)
        shutil.copyfile(folder / name, folder / f"{name}.bk")


def faceswap_snapshot(folder, step):
    shutil.copytree(folder, folder.with_name(f"{folder.name}_snapshot_{step}_iters"))


def faceswap_add_optimizer(folder):
    """The exit save: reopens the model, and overwrites the zip's directory with a new member."""
    with zipfile.ZipFile(folder / "original.keras", "a") as archive:
        archive.writestr(zipfile.ZipInfo("optimizer.pt"), noise(2 * MIB))


def torch_save(path, step):
    tensors = weights(step)
    storages = {f"archive/data/{i}": tensor.tobytes() for i, tensor in enumerate(tensors.values())}
    index = pickle.dumps({"step": step, "names": list(tensors)}, protocol=2)
    _write_zip(path, {"archive/data.pkl": index, **storages, "archive/version": "3\n"})


def safetensors_save(path, step):
    """Sizes a temporary file first, and renames it before closing it."""
    data = weights(step)["layer0"].tobytes()
    tensor = {"dtype": "F32", "shape": [len(data) // 4], "data_offsets": [0, len(data)]}
    header = json.dumps({"layer0": tensor}).encode()
    temporary = path.with_name(f".tmp{step:06}")
    with open(temporary, "xb", buffering=0) as file:
        file.truncate(8 + len(header) + len(data))
        file.write(len(header).to_bytes(8, "little") + header)
        file.write(data)
        temporary.rename(path)


def trainer_save(root, step):
    """Hugging Face's Trainer, keeping two checkpoints."""
    folder = root / f"checkpoint-{step}"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    safetensors_save(folder / "model.safetensors", step)
    for name in ("training_args.bin", "optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state.pth"):
        torch_save(folder / name, step)
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    if (oldest := root / f"checkpoint-{step - 2}").exists():
        shutil.rmtree(oldest)


def lightning_save(root, step, tmpdir):
    """Across filesystems the move becomes O_TRUNC, sendfile, utimensat and chmod."""
    for name in (f"step={step}.ckpt", "last.ckpt"):
        torch_save(Path(tmpdir) / "tmpckpt", step)
        shutil.move(Path(tmpdir) / "tmpckpt", root / name)
    (root / f"step={step - 1}.ckpt").unlink(missing_ok=True)


def distributed_checkpoint_save(root, step):
    with open(root / "__0_0.distcp", "wb", buffering=0) as shard:
        for tensor in weights(step).values():
            shard.write(tensor.tobytes())
        os.fsync(shard.fileno())
    with open(root / ".metadata.tmp", "wb") as metadata:
        pickle.dump({"step": step}, metadata)
        os.fsync(metadata.fileno())  # Before Python's buffer is written, as torch does it.
    (root / ".metadata").unlink(missing_ok=True)
    (root / ".metadata.tmp").rename(root / ".metadata")
