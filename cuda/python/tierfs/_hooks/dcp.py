"""The writer of torch.distributed.checkpoint."""

import functools
import os
import queue
from types import ModuleType
from typing import Any

from .._folders import sync_folder
from .attempt import path_in, try_save
from .pytorch import check_settings
from .stand_ins import Unusual, save_shard
from .wrapping import Function, release_of, unknown_release, wrap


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
            # As good as a sync of the file, without the opening that has its checksum checked.
            sync_folder(os.path.dirname(os.path.realpath(path)))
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
