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
from . import report
from .attempt import borrowed, is_compiling, path_in, try_save
from .stand_ins import Unusual, save_archive
from .wrapping import Function, replace, unknown_release, wrap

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
        save_archive(given["obj"], path, given.get("pickle_protocol", 2), in_place=True)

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


def _hook_load(owner: ModuleType) -> Function:
    original, unsaid = owner.load, object()

    # Programs look for `weights_only` among these names, and load unsafely without it.
    def load(
        f: object,
        map_location: object = None,
        pickle_module: object = None,
        *,
        weights_only: object = unsaid,
        mmap: object = None,
        **more: Any,
    ) -> Any:
        if weights_only is not unsaid:
            more["weights_only"] = weights_only
        if is_compiling() or mmap:
            return original(f, map_location, pickle_module, mmap=mmap, **more)
        with quick_source(f) as source:
            return original(source, map_location, pickle_module, mmap=mmap, **more)

    return replace(owner, "load", load)


def hook_torch(module: ModuleType) -> None:
    wrappers = [wrap(module.serialization, "save", _save)]
    if not unknown_release("torch"):
        wrappers.append(_hook_load(module.serialization))
    for wrapper in wrappers:
        original = wrapper.__wrapped__  # type: ignore[attr-defined]
        if getattr(module, wrapper.__name__) is original:
            setattr(module, wrapper.__name__, wrapper)
        # TorchScript knows its own operations by their functions.
        if operation := module.jit._builtins._find_builtin(original):
            module.jit._builtins._register_builtin(wrapper, operation)
