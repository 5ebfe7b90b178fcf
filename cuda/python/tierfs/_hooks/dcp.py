"""The writer of torch.distributed.checkpoint."""

import functools
import os
import queue
from types import ModuleType
from typing import Any

from .attempt import path_in, try_save
from .pytorch import check_settings
from .stand_ins import Unusual, save_shard
from .wrapping import Function, release_of, unknown_release, wrap


def _sync_folder(path: str) -> None:
    """Does what a sync of the file would, without the opening that has its checksum checked."""
    folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_files(original: Function, writer: Any, planner: Any, files: queue.Queue[Any], /) -> Any:
    """In place of `_write_data`, which gets the files that cannot go direct."""
    from torch.distributed.checkpoint import filesystem
    from torch.distributed.checkpoint.storage import WriteResult

    results = []
    left: queue.Queue[Any] = queue.Queue()

    def save(name: str, items: list[Any], path: str) -> None:
        check_settings()
        if getattr(getattr(writer, "transforms", None), "extensions", None):
            raise Unusual("the DCP writer has extensions")
        if (
            hasattr(writer, "serialization_format")
            and writer.serialization_format.value != "torch_save"
        ):
            raise Unusual("the DCP writer has another format")
        places = save_shard(map(planner.resolve_data, items), path)
        if writer.sync_files:
            _sync_folder(path)
        for item, place in zip(items, places, strict=True):
            stored = filesystem._StorageInfo(name, place.start, len(place))
            results.append(WriteResult(item.index, len(place), stored))

    def try_file(target: object, name: str, items: list[Any]) -> bool:
        path = path_in(target) if type(writer.fs) is filesystem.FileSystem else None
        # A rank that has nothing to save writes an empty file.
        return (
            bool(items)
            and path is not None
            and try_save(path, functools.partial(save, name, items))
        )

    while not files.empty():
        if not try_file(*(file := files.get())):
            left.put(file)
    return original(writer, planner, left).then(lambda rest: results + rest.value())


def hook_writer(module: ModuleType) -> None:
    if reason := unknown_release("torch"):
        raise Unusual(reason)
    if release_of("torch") >= (2, 7):
        wrap(module._FileSystemWriter, "_write_data", write_files)
