"""What a node stores: `KIND/step-STEP-STAMP/`, with a DCP data file and an index for each shard."""

import base64
import contextlib
import dataclasses
import json
import os
import pickle
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan

from .._folders import sync_folder

OWN, REPLICAS = "shards", "replicas"
_VERSION = 1


class Name(NamedTuple):
    """Of one save. The later of two has the higher step, or else the higher stamp."""

    step: int
    stamp: int  # When its run began, in microseconds, plus a count. No two saves have the same.

    def __str__(self) -> str:
        return f"step-{self.step}-{self.stamp}"

    @classmethod
    def among(cls, texts: Iterable[str]) -> list["Name"]:
        """Oldest first. Whatever else is in a folder is not ours, and is left alone."""
        matches = (re.fullmatch(r"step-(0|[1-9][0-9]*)-([1-9][0-9]*)", text) for text in texts)
        return sorted(cls(int(match[1]), int(match[2])) for match in matches if match)


def data_name(shard: int) -> str:
    return f"__{shard}_0.distcp"


def index_name(shard: int) -> str:
    return f"__{shard}_0.json"


class NewerFormat(RuntimeError):
    """To pass over such a save would mean to resume from an older one."""


@dataclasses.dataclass(frozen=True)
class Index:
    """It is written once its data file is safe, so a shard that has one is whole."""

    job: str
    ranks: int
    number: int  # Among the job's saves, through its restarts.
    due_step: int  # The last one that was to go to shared storage, or -1.
    size: int  # Of the data file.
    places: list[tuple[int, int]]  # The offset and length of each item of the plan.
    plan: str
    version: int = _VERSION

    @staticmethod
    def encode_plan(plan: SavePlan) -> str:
        return base64.b64encode(zlib.compress(pickle.dumps(plan))).decode()

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def from_bytes(cls, text: bytes) -> "Index":
        fields = dict(json.loads(text))
        if fields.get("version", 0) > _VERSION:
            raise NewerFormat("a newer tierfs has saved here; upgrade the Python package")
        return cls(**fields)


def merge(indexes: Sequence[Index]) -> Metadata:
    """What `dcp.save` would have written as `.metadata`, given every shard's index in order."""
    plans = [pickle.loads(zlib.decompress(base64.b64decode(index.plan))) for index in indexes]
    plans, metadata = DefaultSavePlanner().create_global_plan(plans)
    metadata.storage_data = {
        item.index: _StorageInfo(data_name(shard), offset, length)
        for shard, (plan, index) in enumerate(zip(plans, indexes, strict=True))
        for item, (offset, length) in zip(plan.items, index.places, strict=True)
    }
    return metadata


def write_file(path: Path, pieces: Iterable[bytes | bytearray | memoryview]) -> None:
    """On a mount the sync is free. On a plain disk, it keeps an index behind its data."""
    with open(path, "wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


class Store:
    """A node's folder. Its own shards and the replicas are two jobs to tierfs, so that a replica
    that is cut short holds no shard back."""

    def __init__(self, root: Path) -> None:
        self.root = root
        for kind in (OWN, REPLICAS):
            (root / kind).mkdir(parents=True, exist_ok=True)

    def folder(self, kind: str, name: Name) -> Path:
        return self.root / kind / str(name)

    def _names(self, kind: str) -> list[Name]:
        return Name.among(os.listdir(self.root / kind))

    def read_index(self, kind: str, name: Name, shard: int) -> Index:
        return Index.from_bytes((self.folder(kind, name) / index_name(shard)).read_bytes())

    def finish(self, kind: str, name: Name, shard: int, index: bytes) -> None:
        folder = self.folder(kind, name)
        write_file(folder / index_name(shard), [index])
        sync_folder(folder)
        sync_folder(folder.parent)

    def whole_shards(self) -> Iterator[tuple[str, Name, int, Index]]:
        for kind in (OWN, REPLICAS):
            for name in self._names(kind):
                for data in self.folder(kind, name).glob("__*_0.distcp"):
                    with contextlib.suppress(OSError, ValueError, TypeError):
                        shard = int(data.name[2:].partition("_")[0])
                        index = self.read_index(kind, name, shard)
                        if index.size == data.stat().st_size:
                            yield kind, name, shard, index

    def remove_shard(self, shard: int, is_old: Callable[[Name], bool]) -> None:
        for name in filter(is_old, self._names(OWN)):
            with contextlib.suppress(OSError):
                (self.folder(OWN, name) / data_name(shard)).unlink()

    def remove(self, is_old: Callable[[Name], bool]) -> None:
        """What stays is tried again the next time."""
        for kind in (OWN, REPLICAS):
            for name in filter(is_old, self._names(kind)):
                shutil.rmtree(self.folder(kind, name), ignore_errors=True)
