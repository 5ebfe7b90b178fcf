"""A file of torch.distributed.checkpoint: pickled objects and torch.save archives, end to end."""

import io
import pickle
from collections.abc import Sequence

import torch

from ._library import FilePath, Format, Save
from ._pickling import pickle_state
from ._running import Unusual, Way, check_readable, run
from ._torch_save import add_archive


def _alone(tensor: torch.Tensor) -> torch.Tensor:
    """Its values, in a storage that has no others. The caller keeps the tensor alive."""
    check_readable([tensor.device])
    tensor = tensor.detach()
    if (
        type(tensor) is not torch.Tensor
        or tensor.layout is not torch.strided
        or tensor.is_quantized
    ):
        raise Unusual(f"it has a {type(tensor).__name__} that is not plain and dense")
    storage, start = tensor.untyped_storage(), int(tensor.storage_offset()) * tensor.element_size()
    if storage.nbytes() == tensor.nbytes:
        return tensor
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg() or tensor.numel() == 0:
        return tensor.clone()
    # FSDP's tensors are views of one, and a GPU may have no room for copies of them all.
    part = storage[start : start + tensor.nbytes]
    if part.nbytes() != tensor.nbytes:
        raise Unusual("it has a tensor whose memory was freed")
    return tensor.new_empty(0).set_(part, 0, tensor.shape, tensor.stride())


def save_shard(path: FilePath, items: Sequence[torch.Tensor | io.BytesIO]) -> list[range]:
    """Stands in for PyTorch's writer. Returns where in the file each item is."""
    kept: list[object] = []
    on_gpus: dict[int, list[torch.Tensor]] = {}
    places: list[range] = []

    def fill(file: Save) -> None:
        # An empty buffer follows each item, so that its offset is the item's end.
        ends, count = [], 0
        for item in items:
            if isinstance(item, io.BytesIO):
                kept.append(contents := item.getvalue())
                file.add(b"", contents)
                count += 1
            else:
                pickled, named = pickle_state(_alone(item), pickle, 2)
                kept.append((pickled, named))
                on_gpus.update(named.on_gpus)  # A blocking save needs only to know the GPUs.
                count += add_archive(file, pickled, named.found)
            file.add(b"", b"")
            ends.append(count)
            count += 1
        offsets = [0, *map(file.offset, ends)]
        places.extend(map(range, offsets, offsets[1:]))

    run(path, Format.ZIP_SERIES, fill, on_gpus, Way.STAND_IN)
    return places
