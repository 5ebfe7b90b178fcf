"""Tries the direct path in place of another library's function, and never fails."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator

import torch

from .._library import Load, is_on_mount
from . import report
from .stand_ins import Unusual


def path_in(target: object) -> str | None:
    path = os.fspath(target) if isinstance(target, os.PathLike) else target
    return path if isinstance(path, str) else None


# If so, torch.compile is reading the hook, and is to see only a call of the original. It knows
# these two functions by themselves, and PyTorch before 2.3 has only the second.
is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def _check_replaceable(path: str) -> None:
    """A direct save is a new file. The original writes into the old one, and keeps all of this."""
    if not is_on_mount(path):
        raise Unusual("the path is not on a tierfs mount")
    try:
        old = os.lstat(path)
    except FileNotFoundError:
        return
    # Some libraries write through a symlink, and others replace it.
    if not stat.S_ISREG(old.st_mode) or old.st_nlink > 1:
        raise Unusual("the file that it replaces has other names, or is a symlink or a device")
    folder = os.stat(os.path.dirname(os.path.realpath(path)))
    group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    if (old.st_uid, old.st_gid) != (os.geteuid(), group):
        raise Unusual("the file that it replaces has another owner or group")
    if set(os.listxattr(path)) - {"security.selinux"}:
        raise Unusual("the file that it replaces has extended attributes")


def _reason(error: Exception) -> str:
    if isinstance(error, Unusual):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.rpartition(": ")[2]  # Without the path, so that like cases add up.
    return f"{type(error).__name__}: {error}"


def try_save(path: str, save: Callable[[str], object]) -> bool:
    """If this returns False, the path is as it was, and the caller turns to the original."""
    try:
        _check_replaceable(path)
        save(path)
    except Exception as error:
        report.not_direct(_reason(error))
        return False
    report.direct()
    return True


@contextlib.contextmanager
def borrowed(target: object) -> Iterator[Load | None]:
    """The file, if it can be read straight from the RAM tier."""
    file = None
    with contextlib.suppress(Exception):
        # Opening a FIFO would let its writer go on.
        if (path := path_in(target)) and is_on_mount(path) and os.path.isfile(path):
            file = Load(path)
    try:
        yield file if file is not None and file.is_direct else None
    finally:
        if file is not None:
            file.close()
