"""A storage writer for torch.distributed.checkpoint that saves straight into the RAM tier."""

import contextlib
import copy
import inspect
import queue
from typing import Any

import torch
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.planner import SavePlanner
from torch.distributed.checkpoint.storage import WriteResult
from torch.distributed.tensor import DTensor
from torch.futures import Future
from torch.utils._pytree import tree_leaves, tree_map

from ._hooks.dcp import write_files
from ._running import has_room, is_readable

__all__ = ["StorageWriter"]


def _bytes_on_gpus(state: dict[str, Any]) -> dict[int, int] | None:
    """None if it has a tensor that may not survive cloning."""
    sizes: dict[int, int] = {}
    for value in tree_leaves(state):
        if not isinstance(value, torch.Tensor):
            continue
        local = value.to_local() if type(value) is DTensor else value
        if type(local) not in (torch.Tensor, torch.nn.Parameter) or not is_readable(local.device):
            return None
        if local.is_cuda:
            sizes[local.get_device()] = sizes.get(local.get_device(), 0) + local.nbytes
    return sizes


def _clone(value: object) -> object:
    return value.detach().clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


class StorageWriter(FileSystemWriter):
    """Takes the arguments of `FileSystemWriter`, and writes what `FileSystemReader` reads.

    With `async_save`, the trainer waits only for a copy within the GPU, if that has room for one.
    A file that cannot go direct is written as `FileSystemWriter` would.
    """

    _staged: dict[int, torch.cuda.Event]

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        sizes = _bytes_on_gpus(state_dict)
        streams = {gpu: torch.cuda.current_stream(gpu) for gpu in sizes or ()}
        if not sizes or not all(has_room(gpu, sizes[gpu], streams[gpu]) for gpu in sizes):
            return super().stage(state_dict)
        staged: dict[str, Any] = tree_map(_clone, state_dict)
        self._staged = {gpu: stream.record_event() for gpu, stream in streams.items()}
        return staged

    def _write_data(
        self, planner: SavePlanner, file_queue: queue.Queue[Any]
    ) -> Future[list[WriteResult]]:
        with contextlib.ExitStack() as streams:
            # Not in the default stream, where the trainer would wait for the copy.
            for gpu, staged in vars(self).pop("_staged", {}).items():
                side = torch.cuda.Stream(gpu)
                side.wait_event(staged)
                streams.enter_context(torch.cuda.stream(side))
            plain = inspect.unwrap(FileSystemWriter._write_data)
            written: Future[list[WriteResult]] = write_files(plain, self, planner, file_queue)
            return written
