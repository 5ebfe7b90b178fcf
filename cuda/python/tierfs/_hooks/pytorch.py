"""torch.save and torch.load."""

import contextlib
import ctypes
import io
import pickle
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from .._library import Load, is_on_mount
from .._running import Unusual, Way
from .._torch_save import save_archive
from . import report
from .attempt import borrowed, is_compiling, path_in, try_save
from .wrapping import Function, unknown_release, wrap

_USUAL = {
    "pickle_module": pickle,
    "_use_new_zipfile_serialization": True,
    "_disable_byteorder_record": False,
}
_PARAMETERS = ("obj", "f", "pickle_module", "pickle_protocol", *list(_USUAL)[1:])


def _setting(group: str, name: str, default: object) -> Any:
    """Of torch.utils.serialization.config, which has its defaults unless it has been imported."""
    config = sys.modules.get("torch.utils.serialization.config")
    return getattr(getattr(config, group, None), name, default)


def check_settings() -> None:
    if reason := unknown_release("torch"):
        raise Unusual(reason)
    if getattr(getattr(torch.serialization, "_serialization_tls", None), "skip_data", False):
        raise Unusual("torch.serialization.skip_data is on")
    if 64 % _setting("save", "storage_alignment", 64) != 0:
        raise Unusual("PyTorch is set to align storages to more than 64 bytes")


def _save(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if is_compiling():
        return original(*args, **kwargs)
    given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    is_valid = len(given) == len(args) + len(kwargs) and {"obj", "f"} <= set(given) <= {
        *_PARAMETERS
    }

    def save(path: str) -> None:
        check_settings()
        if any(given.get(name, usual) is not usual for name, usual in _USUAL.items()):
            raise Unusual("torch.save was given another pickle module or format")
        save_archive(given["obj"], path, Way.STAND_IN, pickle, given.get("pickle_protocol", 2))

    if is_valid and (path := path_in(given["f"])) is not None:
        if try_save(path, save):
            return None
    else:
        # PyTorch itself often saves to a buffer in memory, which is no save to count.
        with contextlib.suppress(Exception):
            if is_on_mount(given["f"].name):
                report.not_direct("torch.save was given an open file, and not its path")
    return original(*args, **kwargs)


class _BorrowedFile(io.RawIOBase):
    def __init__(self, file: Load) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        count = max(0, min(memoryview(buffer).nbytes, self._file.size - self._position))
        if count > 0:
            address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
            self._file.read_into(self._position, address, count)
            self._position += count
        return count


@contextlib.contextmanager
def quick_source(target: object) -> Iterator[object]:
    """What to give torch.load in place of `target`."""
    is_usual = not unknown_release("torch") and not _setting("load", "mmap", False)
    # Newer releases tell a safetensors file by its name.
    is_usual = is_usual and not (path_in(target) or "").endswith(".safetensors")
    with borrowed(target if is_usual else None) as file:
        is_archive = file is not None and file.read(0, min(file.size, 4)) == b"PK\3\4"
        yield _BorrowedFile(file) if file is not None and is_archive else target


def _load(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if is_compiling() or not args or kwargs.get("mmap"):
        return original(*args, **kwargs)
    with quick_source(args[0]) as source:
        return original(source, *args[1:], **kwargs)


def hook_torch(module: ModuleType) -> None:
    for name, around in ("save", _save), ("load", _load):
        is_plain = getattr(module, name) is getattr(module.serialization, name)
        wrapper = wrap(module.serialization, name, around)
        if is_plain:
            setattr(module, name, wrapper)
