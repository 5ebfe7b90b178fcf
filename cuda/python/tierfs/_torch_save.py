"""`save`: the archive that torch.save writes, with the storages copied by libtierfs."""

import os
import pickle
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from types import ModuleType
from typing import IO, Any, Literal, cast, overload

import torch

# Not `torch.save`, which a program may have replaced with ours, or with a wrapper of it.
from torch.serialization import save as pytorch_save

from ._library import FilePath, Format, Save, warn_once
from ._pickling import pickle_state
from ._running import is_readable, run

# `.format_version` is left out: it would promise the very layout of PyTorch's own writer.
_FIXED_MEMBERS = {b"archive/byteorder": sys.byteorder.encode(), b"archive/version": b"3\n"}


def add_archive(save: Save, pickled: bytes, storages: Sequence[torch.UntypedStorage]) -> int:
    """Returns how many members that makes. The caller keeps the arguments alive."""
    save.add(b"archive/data.pkl", pickled)
    for name, contents in _FIXED_MEMBERS.items():
        save.add(name, contents)
    kind = torch.UntypedStorage
    save.add_numbered(b"archive/data/", map(kind.data_ptr, storages), map(kind.nbytes, storages))
    return 1 + len(_FIXED_MEMBERS) + len(storages)


@overload
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = ...,
    pickle_protocol: int = ...,
    _use_new_zipfile_serialization: bool = ...,
    _disable_byteorder_record: bool = ...,
    *,
    non_blocking: Literal[False] = ...,
) -> None: ...
@overload
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = ...,
    pickle_protocol: int = ...,
    _use_new_zipfile_serialization: bool = ...,
    _disable_byteorder_record: bool = ...,
    *,
    non_blocking: Literal[True],
) -> Future[None]: ...
@overload
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = ...,
    pickle_protocol: int = ...,
    _use_new_zipfile_serialization: bool = ...,
    _disable_byteorder_record: bool = ...,
    *,
    non_blocking: bool,
) -> Future[None] | None: ...
def save(
    obj: object,
    f: FilePath | IO[bytes],
    pickle_module: ModuleType = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
    *,
    non_blocking: bool = False,
) -> Future[None] | None:
    """Replaces `torch.save`. The file at the path `f` is replaced atomically.

    With `non_blocking`, it returns a future as soon as `obj` may be changed again: on the CPU, and
    in the current stream of each GPU. A failure raises OSError and leaves the earlier file.
    """
    is_path = isinstance(f, str | bytes | os.PathLike)
    if not is_path or f == os.devnull or not _use_new_zipfile_serialization:
        warn_once("only a zip archive with a path of its own is saved directly; this one is not")
        flags = (_use_new_zipfile_serialization, _disable_byteorder_record)
        pytorch_save(obj, cast(Any, f), pickle_module, pickle_protocol, *flags)
        done: Future[None] = Future()
        done.set_result(None)
        return done if non_blocking else None

    pickled, named = pickle_state(obj, pickle_module, pickle_protocol)
    storages = named.found
    if not all(map(is_readable, named.devices)):
        storages = [each if is_readable(each.device) else each.cpu() for each in storages]

    def fill(archive: Save) -> None:
        add_archive(archive, pickled, storages)

    return run(cast(FilePath, f), Format.ZIP, fill, named.on_gpus, non_blocking)
