"""The files of other libraries, saved direct. After any exception, the path is as it was."""

import contextlib
import io
import pickle
from collections.abc import Iterable, Iterator, Mapping

import torch

from .._library import Format, Save
from .._pickling import pickle_state
from .._running import is_readable, set_streams
from .._safetensors import add_tensors, packed_form
from .._torch_save import add_archive


class Unusual(Exception):
    """The save is left to the other library. The message says why, and names no file."""


def _check_readable(devices: Iterable[torch.device]) -> None:
    for device in devices:
        if not is_readable(device):
            kind = "ROCm" if device.type == "cuda" else device.type
            raise Unusual(f"it has tensors on the {kind} device")


@contextlib.contextmanager
def _opened(path: str, file_format: Format, in_place: bool) -> Iterator[Save]:
    """Before any pickling, which must not pass for a pause between two saves."""
    with contextlib.closing(Save(path, file_format)) as file:
        file.stand_in(in_place)
        yield file


def _finish(file: Save, devices: Iterable[torch.device]) -> None:
    _check_readable(devices := set(devices))
    if torch.version.hip is None:
        set_streams(file, [device.index for device in devices if device.type == "cuda"])
    file.wait()


def save_archive(obj: object, path: str, protocol: int, in_place: bool) -> None:
    with _opened(path, Format.ZIP, in_place) as file:
        pickled, named = pickle_state(obj, pickle, protocol)
        _check_readable(named.devices)
        add_archive(file, pickled, named.found)
        _finish(file, named.devices)


def save_tensors(
    tensors: Mapping[str, torch.Tensor],
    path: str,
    metadata: Mapping[str, str] | None,
    in_place: bool,
) -> None:
    _check_readable(devices := {tensor.device for tensor in tensors.values()})
    with _opened(path, Format.SAFETENSORS, in_place) as file:
        packed = {name: packed_form(name, tensor) for name, tensor in tensors.items()}
        add_tensors(file, packed, metadata)
        _finish(file, devices)


def _alone(tensor: torch.Tensor) -> torch.Tensor:
    """Its values, in a storage that has no others. The caller keeps the tensor alive."""
    _check_readable([tensor.device])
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


def save_shard(items: Iterable[torch.Tensor | io.BytesIO], path: str) -> list[range]:
    """A file of torch.distributed.checkpoint: pickled objects and archives, end to end. Returns
    where in it each item is."""
    kept: list[object] = []
    devices: set[torch.device] = set()
    ends, count = [], 0
    with _opened(path, Format.ZIP_SERIES, in_place=True) as file:
        for item in items:
            if isinstance(item, io.BytesIO):
                kept.append(contents := item.getvalue())
                file.add(b"", contents)
                count += 1
            else:
                pickled, named = pickle_state(_alone(item), pickle, 2)
                kept.append((item, pickled, named))
                devices |= named.devices
                count += add_archive(file, pickled, named.found)
            file.add(b"", b"")  # Its offset is the item's end.
            ends.append(count)
            count += 1
        offsets = [0, *map(file.offset, ends)]
        _finish(file, devices)
    return list(map(range, offsets, offsets[1:]))
