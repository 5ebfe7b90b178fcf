"""libtierfs through ctypes, so that nothing here depends on PyTorch's C++ ABI."""

import contextlib
import ctypes
import enum
import functools
import logging
import os
import sys
import warnings
from array import array
from collections.abc import Iterable, Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

FilePath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# The copy that `tierfs run` brings is in LIBDIR/tierfs/hooks.zip.
_FILE = os.environ.get("TIERFS_LIBRARY") or str(
    Path(__file__).parents[3] / "libtierfs.so.0"
    if __package__ == "_tierfs"
    else Path(__file__).with_name("libtierfs.so")
)
_SLOW = ctypes.CDLL(_FILE)
# These calls keep the GIL. There is one for each tensor, and a thread that gives the GIL up may
# wait 5 ms to get it back.
_QUICK = ctypes.PyDLL(_FILE)


class SlowPathWarning(UserWarning):
    """The file is right, but it did not go straight into the RAM tier."""


class Format(enum.IntEnum):
    SAFETENSORS = 1
    ZIP = 2
    ZIP_SERIES = 4


class Counters(NamedTuple):
    """Of this process. The fields are in the order of `tierfs_counter`."""

    pinned_bytes: int
    mapped_bytes: int
    registrations: int
    direct_saves: int
    snapshots: int
    gpu_checked_bytes: int


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[f"tierfs_{name}"]
    function.restype, function.argtypes = result, arguments
    return function


_error = _declare(_QUICK, "error", c_char_p)
_create = _declare(_QUICK, "save_create", c_int, c_char_p, c_int, POINTER(c_void_p))
_BUFFER = (c_void_p, c_char_p, c_void_p, c_size_t)
_add = _declare(_QUICK, "save_add", c_int, *_BUFFER)
_add_all = _declare(_QUICK, "save_add_all", c_int, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p)
_add_tensor = _declare(_QUICK, "save_add_tensor", c_int, *_BUFFER, c_char_p, c_void_p, c_size_t)
_set_metadata = _declare(_QUICK, "save_set_metadata", c_int, c_void_p, c_char_p, c_char_p)
_set_stream = _declare(_QUICK, "save_set_stream", c_int, c_void_p, c_int, c_void_p)
_set_snapshot = _declare(
    _QUICK, "save_set_snapshot", c_int, c_void_p, c_int, c_void_p, c_size_t, c_void_p
)
_snapshot_size = _declare(_SLOW, "save_snapshot_size", c_int, c_void_p, c_int, POINTER(c_size_t))
_offset = _declare(_QUICK, "save_offset", c_int, c_void_p, c_size_t, POINTER(c_uint64))
_stand_in = _declare(_SLOW, "save_stand_in", c_int, c_void_p, c_int)
_start = _declare(_SLOW, "save_start", c_int, c_void_p)
_wait = _declare(_SLOW, "save_wait", c_int, c_void_p)
_warning = _declare(_QUICK, "save_warning", c_char_p, c_void_p)
_free = _declare(_SLOW, "save_free", None, c_void_p)
_saving_begin = _declare(_SLOW, "saving_begin", c_int, c_char_p, POINTER(c_void_p))
_part_begin = _declare(_SLOW, "saving_begin_part", c_int, c_char_p, POINTER(c_void_p))
_saving_warning = _declare(_QUICK, "saving_warning", c_char_p, c_void_p)
_saving_finish = _declare(_SLOW, "saving_finish", c_int, c_void_p)
_saving_free = _declare(_SLOW, "saving_free", None, c_void_p)
_is_on_mount = _declare(_SLOW, "is_on_mount", c_int, c_char_p)
_expect = _declare(_SLOW, "expect", c_int, c_char_p, c_size_t, c_void_p)
_open = _declare(_SLOW, "load_open", c_int, c_char_p, POINTER(c_void_p))
_size = _declare(_QUICK, "load_size", c_uint64, c_void_p)
_is_direct = _declare(_QUICK, "load_is_direct", c_int, c_void_p)
_read = _declare(_SLOW, "load_read", c_int, c_void_p, c_uint64, c_void_p, c_size_t, c_void_p)
_close = _declare(_SLOW, "load_close", None, c_void_p)
_flush = _declare(_SLOW, "flush", c_int, c_char_p, POINTER(c_char_p))
_release = _declare(_SLOW, "release", None)
_count = _declare(_QUICK, "count", c_uint64, c_int)

_warned: set[str] = set()


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).partition(".")[0] == __package__


def warn_once(message: str) -> None:
    """The warning points at the line that called into this package."""
    if message in _warned:
        return
    _warned.add(message)
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and _is_ours(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"tierfs: {message}", SlowPathWarning, stacklevel=level)


def _check(code: int) -> None:
    if code != 0:
        raise OSError(code, _error().decode(errors="replace"))


def _c_string(text: bytes) -> bytes:
    if b"\0" in text:
        raise ValueError(f"embedded null byte in {text!r}")
    return text


@functools.lru_cache(maxsize=8)
def _numbered(prefix: bytes, count: int) -> ctypes.Array[c_char_p]:
    return (c_char_p * count)(*(b"%s%d" % (prefix, number) for number in range(count)))


class Save:
    """A `tierfs_save`. The caller keeps what it adds alive until it has started."""

    def __init__(self, path: FilePath, file_format: Format) -> None:
        self._handle = c_void_p()
        _check(_create(_c_string(os.fsencode(path)), file_format, byref(self._handle)))

    def add(self, name: bytes, contents: bytes) -> None:
        _check(_add(self._handle, name, contents, len(contents)))

    def add_numbered(self, prefix: bytes, data: Iterable[int], sizes: Iterable[int]) -> None:
        """Names the buffers with the prefix and 0, 1 and so on."""
        addresses, lengths = array("L", data), array("L", sizes)
        names = _numbered(prefix, len(addresses))
        arrays = addresses.buffer_info()[0], lengths.buffer_info()[0]
        _check(_add_all(self._handle, len(addresses), names, *arrays))

    def add_tensor(self, name: str, data: int, size: int, dtype: str, shape: Sequence[int]) -> None:
        sides = (c_uint64 * len(shape))(*shape)
        key = _c_string(name.encode())
        _check(_add_tensor(self._handle, key, data, size, dtype.encode(), sides, len(shape)))

    def set_metadata(self, key: str, value: str) -> None:
        _check(_set_metadata(self._handle, _c_string(key.encode()), _c_string(value.encode())))

    def set_stream(self, device: int, stream: int) -> None:
        _check(_set_stream(self._handle, device, stream))

    def snapshot_size(self, device: int) -> int:
        size = c_size_t()
        _check(_snapshot_size(self._handle, device, byref(size)))
        return size.value

    def set_snapshot(self, device: int, memory: int, size: int, side_stream: int) -> None:
        _check(_set_snapshot(self._handle, device, memory, size, side_stream))

    def offset(self, index: int) -> int:
        offset = c_uint64()
        _check(_offset(self._handle, index, byref(offset)))
        return offset.value

    def stand_in(self, in_place: bool) -> None:
        _check(_stand_in(self._handle, in_place))

    def start(self) -> None:
        _check(_start(self._handle))

    def wait(self) -> None:
        _check(_wait(self._handle))

    def warn_if_slow(self) -> None:
        if warning := _warning(self._handle):
            warn_once(warning.decode())

    def close(self) -> None:
        handle, self._handle = self._handle, c_void_p()
        _free(handle)


class Load:
    """A `tierfs_load`."""

    def __init__(self, path: FilePath) -> None:
        self._handle = c_void_p()
        _check(_open(_c_string(os.fsencode(path)), byref(self._handle)))
        self.size: int = _size(self._handle)
        self.is_direct = bool(_is_direct(self._handle))

    def read(self, offset: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.read_into(offset, ctypes.addressof(buffer), size)
        return buffer.raw

    def read_into(self, offset: int, data: int, size: int, stream: int = 0) -> None:
        _check(_read(self._handle, offset, data, size, stream))

    def close(self) -> None:
        handle, self._handle = self._handle, c_void_p()
        _close(handle)


@contextlib.contextmanager
def saving(path: FilePath | None = None) -> Iterator[None]:
    """Marks the block as one save: a flush takes all of it or none.

    It covers what this process and its descendants change on any mount; or, with `path`, what any
    process changes in that folder. An exception, or the death of this process, holds the save back.
    The block's end waits for non-blocking saves, and raises OSError if one of them has failed.
    """
    mark = c_void_p()
    try:
        _check(_saving_begin(None if path is None else _c_string(os.fsencode(path)), byref(mark)))
        # Not a Python warning, which a filter could turn into an exception and so stop the save.
        warning = (_saving_warning(mark) or b"").decode(errors="replace")
        if warning and warning not in _warned:
            _warned.add(warning)
            logging.getLogger("tierfs").warning("tierfs: %s", warning)
        yield
        _check(_saving_finish(mark))
    finally:
        _saving_free(mark)


@contextlib.contextmanager
def saving_part() -> Iterator[None]:
    """As `saving()`, for a block that may be only part of a save. It raises nothing of its own."""
    mark = c_void_p()
    try:
        _part_begin(None, byref(mark))
        yield
        _saving_finish(mark)
    finally:
        _saving_free(mark)


def is_on_mount(path: FilePath) -> bool:
    return bool(_is_on_mount(_c_string(os.fsencode(path))))


def expect(path: FilePath, sizes: Sequence[int]) -> None:
    _check(_expect(_c_string(os.fsencode(path)), len(sizes), (c_uint64 * len(sizes))(*sizes)))


def flush(path: FilePath) -> None:
    """Waits for this process's saves, and puts all that the mount of `path` holds on disk.

    Raises OSError if that fails, or if `path` or a file below it is held back, or if its last
    non-blocking save has failed.
    """
    warning = c_char_p()
    _check(_flush(_c_string(os.fsencode(path)), byref(warning)))
    if warning.value:
        warn_once(warning.value.decode())


def release() -> None:
    """Waits for this process's saves, and unpins and gives back its slots."""
    _release()


def counters() -> Counters:
    """Shows which paths this process's saves take, and how much memory it has pinned."""
    return Counters(*map(_count, range(len(Counters._fields))))
