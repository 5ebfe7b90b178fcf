"""Lightning's saver and loader, which give torch.save and torch.load no path."""

import functools
import os
from types import ModuleType
from typing import Any

from .attempt import path_in, try_save
from .pytorch import check_settings, quick_source
from .stand_ins import Unusual, save_archive
from .wrapping import Function, unknown_release, wrap


def local_path(target: object) -> str | None:
    """None for what fsspec may take for a URL."""
    path = path_in(target)
    return (
        None
        if path is None or ":" in path.partition("/")[0] or "::" in path
        else os.path.expanduser(path)
    )


def hook_io(module: ModuleType) -> None:
    package = module.__name__.partition(".")[0]

    def save(checkpoint: object, path: str) -> None:
        check_settings()
        if reason := unknown_release(package):
            raise Unusual(reason)
        save_archive(checkpoint, path, protocol=2, in_place=False)

    def atomic_save(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        path = local_path(args[1]) if len(args) == 2 and not kwargs else None
        if path is not None and try_save(path, functools.partial(save, args[0])):
            return None
        return original(*args, **kwargs)

    def load(original: Function, target: object, /, *args: Any, **kwargs: Any) -> Any:
        path = None if unknown_release(package) else local_path(target)
        with quick_source(path) as source:
            return original(target if source is path else source, *args, **kwargs)

    wrap(module, "_atomic_save", atomic_save)
    wrap(module, "pl_load", load)
