"""Runs a save among PyTorch's streams and memory, blocking or not."""

import contextlib
import logging
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future

import torch

from ._library import FilePath, Format, Save

# What a snapshot leaves free on the card for those who do not use PyTorch's allocator, such as
# cuBLAS and NCCL: this much, or a tenth of the card if that is more.
_LEAST_MARGIN = 1 << 30
_MOST_SIDE_STREAMS = 2  # Each keeps a snapshot's memory in PyTorch's cache.

_side_streams: dict[int, list[torch.cuda.Stream]] = {}


def is_readable(device: torch.device) -> bool:
    """Whether libtierfs can read this device's memory. ROCm calls its devices "cuda" too."""
    return device.type == "cpu" or (device.type == "cuda" and torch.version.hip is None)


def _side_stream(gpu: int) -> torch.cuda.Stream:
    """One that is idle if possible, so that a snapshot does not wait for an earlier copy."""
    streams = _side_streams.setdefault(gpu, [])
    for stream in streams:
        if stream.query():
            return stream
    if len(streams) < _MOST_SIDE_STREAMS:
        streams.append(torch.cuda.Stream(gpu))
    return streams[-1]


def has_room(gpu: int, size: int, stream: torch.cuda.Stream) -> bool:
    """A failed allocation would empty PyTorch's cache and stall the GPU, so this looks first."""
    free, total = torch.cuda.mem_get_info(gpu)
    if free - size >= max(_LEAST_MARGIN, total // 10):
        return True
    return any(
        segment["device"] == gpu
        and segment["stream"] == stream.cuda_stream
        and segment["total_size"] - segment["active_size"] >= size
        for segment in torch.cuda.memory_snapshot()
    )


def _lend_snapshot(save: Save, gpu: int) -> torch.Tensor | None:
    """The memory belongs to the side stream, and goes back to PyTorch once the save has started.

    The trainer's streams never split such a block. If they run short, PyTorch waits for the copy
    and frees the block before it would raise an out-of-memory error.
    """
    size = save.snapshot_size(gpu)
    # Rounded up by at most an eighth, so that the block suits a larger save too.
    step = 1 << max(size.bit_length() - 4, 0)
    size += -size % step
    try:
        stream = _side_stream(gpu)
        if size == 0 or not has_room(gpu, size, stream):
            return None
        with torch.cuda.stream(stream):
            memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", gpu))
    except RuntimeError:
        # It is out of memory after all, or the GPU has failed, which the save will report.
        return None
    save.set_snapshot(gpu, memory.data_ptr(), size, stream.cuda_stream)
    return memory


def set_streams(save: Save, gpus: Collection[int]) -> None:
    # A copy into a pinned tensor may still be under way in the current stream.
    in_use = {torch.cuda.current_device()} if torch.cuda.is_initialized() else set()
    for gpu in gpus or in_use:
        save.set_stream(gpu, torch.cuda.current_stream(gpu).cuda_stream)


def _start(save: Save, on_gpus: Mapping[int, list[torch.Tensor]]) -> None:
    snapshots = [_lend_snapshot(save, gpu) for gpu in on_gpus]
    save.start()
    del snapshots
    # If a tensor is freed now, PyTorch must not give its memory to another stream before it's read.
    for gpu, tensors in on_gpus.items():
        stream = torch.cuda.current_stream(gpu)
        for tensor in tensors:
            tensor.record_stream(stream)


def _finish(save: Save, future: Future[None]) -> None:
    try:
        with contextlib.closing(save):
            save.wait()
    except OSError as error:
        # The trainer may never look at the future.
        logging.getLogger("tierfs").error("tierfs: a save failed: %s", error)
        future.set_exception(error)
    else:
        future.set_result(None)


def run(
    path: FilePath,
    file_format: Format,
    fill: Callable[[Save], None],
    on_gpus: Mapping[int, list[torch.Tensor]],
    non_blocking: bool,
) -> Future[None] | None:
    """Saves what `fill` adds, of which `on_gpus` has the tensors on each GPU."""
    save = Save(path, file_format)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(save.close)
        fill(save)
        on_gpus = on_gpus if torch.version.hip is None else {}
        set_streams(save, on_gpus)
        if non_blocking:
            _start(save, on_gpus)
        else:
            save.wait()
        save.warn_if_slow()
        if not non_blocking:
            return None
        cleanup.pop_all()

    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    # The interpreter waits for this thread before it exits. Once it is exiting, it waits for none.
    if threading.main_thread().is_alive():
        threading.Thread(target=_finish, args=(save, future), name="tierfs", daemon=False).start()
    else:
        _finish(save, future)
    return future
