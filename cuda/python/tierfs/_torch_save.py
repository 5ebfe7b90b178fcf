"""`save`: the archive that torch.save writes, with the storages copied by libtierfs."""

import io
import os
import pickle
import sys
from concurrent.futures import Future
from types import ModuleType
from typing import IO, Any, Literal, overload

import torch

from ._library import FilePath, Format, Save, warn_once
from ._running import is_readable, run

_STORAGES = (torch.storage.TypedStorage, torch.UntypedStorage)


class _Storages:
    """Gives each storage its member of the archive, and the id by which the pickle names it."""

    def __init__(self) -> None:
        self.found: list[torch.UntypedStorage] = []
        self._keys: dict[int, str] = {}
        self._dtypes: dict[int, torch.dtype] = {}

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if not isinstance(value, _STORAGES):
            return None
        if isinstance(value, torch.UntypedStorage):
            return self._identify(value, torch.UntypedStorage, torch.uint8)
        kind = getattr(torch, value._pickle_storage_type())
        return self._identify(value._untyped_storage, kind, value.dtype)

    def _identify(
        self, storage: torch.UntypedStorage, kind: type, dtype: torch.dtype
    ) -> tuple[Any, ...]:
        size = storage.nbytes()
        # torch.load gives a storage one type, however many tensors view it.
        if size > 0 and self._dtypes.setdefault(storage._cdata, dtype) != dtype:
            raise RuntimeError(
                "tierfs: cannot save tensors that view one storage as different types"
            )
        key = self._keys.setdefault(storage._cdata, str(len(self._keys)))
        if len(self._keys) > len(self.found):
            self.found.append(storage)
        location = torch.serialization.location_tag(storage)
        return ("storage", kind, key, location, size // dtype.itemsize)


def _pickle(
    obj: object, module: ModuleType, protocol: int
) -> tuple[bytes, list[torch.UntypedStorage]]:
    storages = _Storages()
    out = io.BytesIO()
    pickler = module.Pickler(out, protocol=protocol)
    pickler.persistent_id = storages.persistent_id
    pickler.dump(obj)
    return out.getvalue(), storages.found


@overload
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = ...,
    pickle_protocol: int = ...,
    *,
    non_blocking: Literal[False] = ...,
) -> None: ...
@overload
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = ...,
    pickle_protocol: int = ...,
    *,
    non_blocking: Literal[True],
) -> Future[None]: ...
@overload
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = ...,
    pickle_protocol: int = ...,
    *,
    non_blocking: bool,
) -> Future[None] | None: ...
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = pickle,
    pickle_protocol: int = 2,
    *,
    non_blocking: bool = False,
) -> Future[None] | None:
    """Replaces `torch.save`. The file at the path `f` is replaced atomically.

    With `non_blocking`, it returns a future as soon as `obj` may be changed again: on the CPU, and
    in the current stream of each GPU. A failure raises OSError and leaves the earlier file.
    """
    if not isinstance(f, str | bytes | os.PathLike):
        warn_once("an open file is written by torch.save; pass a path instead")
        torch.save(obj, f, pickle_module, pickle_protocol)
        done: Future[None] = Future()
        done.set_result(None)
        return done if non_blocking else None

    pickled, found = _pickle(obj, pickle_module, pickle_protocol)
    storages = [storage if is_readable(storage.device) else storage.cpu() for storage in found]
    # `.format_version` is left out: it would promise the very layout of PyTorch's own writer.
    records = {b"data.pkl": pickled, b"byteorder": sys.byteorder.encode(), b"version": b"3\n"}

    def fill(archive: Save) -> None:
        for name, contents in records.items():
            archive.add(b"archive/" + name, contents, len(contents))
        for key, storage in enumerate(storages):
            archive.add(b"archive/data/%d" % key, storage.data_ptr(), storage.nbytes())

    return run(f, Format.ZIP, fill, {storage.device for storage in storages}, non_blocking)
