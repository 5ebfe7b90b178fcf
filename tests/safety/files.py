"""Making, saving and reading back the files that these tests compare."""

import io
import os
import pickle
import zipfile

import numpy as np


def npy(step, size=64 * 1024):
    buffer = io.BytesIO()
    np.save(buffer, np.full(size // 4, step, dtype=np.int32))
    return buffer.getvalue()


class _Storage:
    def __init__(self, key):
        self.key = key


class _TorchPickler(pickle.Pickler):
    def persistent_id(self, value):
        return ("storage", float, value.key, "cpu", 1024) if isinstance(value, _Storage) else None


def torch_zip(step, tensors=6, written=6):
    """What torch.save leaves: a valid archive, even if it stopped after `written` tensors."""
    index = io.BytesIO()
    _TorchPickler(index, 2).dump({f"layer{key}": _Storage(str(key)) for key in range(tensors)})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model/data.pkl"), index.getvalue())
        for key in range(written):
            archive.writestr(zipfile.ZipInfo(f"model/data/{key}"), bytes([step]) * 4096)
        archive.writestr(zipfile.ZipInfo("model/version"), "3\n")
    return buffer.getvalue()


def save_and_flush(mount, name, *versions):
    for version in versions:
        (mount.path / name).write_bytes(version)
        mount.flush()


def set_aside(mount, place):
    """The files under .tierfs/PLACE/STAMP, oldest first, as (path below the stamp, bytes)."""
    return [
        (str(path.relative_to(stamp)), path.read_bytes())
        for stamp in sorted((mount.disk / ".tierfs" / place).glob("*"))
        for path in sorted(stamp.rglob("*"))
        if path.is_file()
    ]


def held_back(mount):
    return [held["path"] for held in mount.status()["held_back"]]


def names(folder):
    return sorted(set(os.listdir(folder)) - {".tierfs"})
