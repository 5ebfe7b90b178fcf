"""`save_file` and `load_file`: safetensors' functions, with the tensors copied by libtierfs."""

import contextlib
import json
import math
import os
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Literal, NamedTuple, overload

import torch

from ._library import FilePath, Format, Load, Save
from ._running import is_readable, run

_LENGTH_SIZE = 8
_LONGEST_HEADER = 100_000_000  # The format's own limit.

_TORCH_NAMES = {
    "F4": "float4_e2m1fn_x2",  # The header counts its values, and PyTorch pairs of them.
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
}
# An older PyTorch lacks some of them.
_DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, known) for name, known in _TORCH_NAMES.items() if hasattr(torch, known)
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def _has_memory(tensor: torch.Tensor) -> bool:
    """A wrapper subclass has none, and FSDP frees a storage under its tensors."""
    if tensor.numel() == 0:
        return True
    reach = sum((side - 1) * step for side, step in zip(tensor.shape, tensor.stride(), strict=True))
    end = (tensor.storage_offset() + reach + 1) * tensor.element_size()
    return tensor.data_ptr() != 0 and end <= tensor.untyped_storage().nbytes()


def packed_form(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy of it, with its values in order in memory that libtierfs can read."""
    if not isinstance(name, str) or not isinstance(tensor, torch.Tensor):
        raise ValueError(f"tierfs: expected names and tensors, not {name!r} and {type(tensor)}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.dtype not in _NAMES:
        raise ValueError(
            f"tierfs: safetensors cannot hold {name!r}: {tensor.dtype}, {tensor.layout}"
        )
    if tensor.is_meta or not _has_memory(tensor):
        raise ValueError(f"tierfs: {name!r} has no memory of its own to save")
    if not is_readable(tensor.device):
        tensor = tensor.cpu()
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    try:
        return tensor.detach().resolve_conj().resolve_neg().contiguous()
    except torch.cuda.OutOfMemoryError:
        # Even Tensor.cpu() would pack it on the GPU first.
        moved = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(
            tensor.untyped_storage().cpu(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        moved = moved.conj() if tensor.is_conj() else moved
        return packed_form(name, -moved if tensor.is_neg() else moved)


def add_tensors(
    file: Save, packed: Mapping[str, torch.Tensor], metadata: Mapping[str, str] | None
) -> None:
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"tierfs: metadata must be text, not {key!r}: {value!r}")
        file.set_metadata(key, value)
    for name, tensor in packed.items():
        dtype, shape = _NAMES[tensor.dtype], list(tensor.shape)
        if dtype == "F4":
            shape[-1:] = [2 * math.prod(shape[-1:])]
        file.add_tensor(name, tensor.data_ptr(), tensor.nbytes, dtype, shape)


@overload
def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: FilePath,
    metadata: Mapping[str, str] | None = ...,
    *,
    non_blocking: Literal[False] = ...,
) -> None: ...
@overload
def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: FilePath,
    metadata: Mapping[str, str] | None = ...,
    *,
    non_blocking: Literal[True],
) -> Future[None]: ...
@overload
def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: FilePath,
    metadata: Mapping[str, str] | None = ...,
    *,
    non_blocking: bool,
) -> Future[None] | None: ...
def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: FilePath,
    metadata: Mapping[str, str] | None = None,
    *,
    non_blocking: bool = False,
) -> Future[None] | None:
    """Replaces `safetensors.torch.save_file`, and is otherwise like `save`.

    It also takes tensors that are not contiguous, and tied ones, which it stores for each name.
    """
    if not isinstance(tensors, Mapping):
        raise ValueError(f"tierfs: expected a dict of tensors, not {type(tensors)}")
    packed = {name: packed_form(name, tensor) for name, tensor in tensors.items()}

    on_gpus: dict[int, list[torch.Tensor]] = {}
    for tensor in packed.values():
        if tensor.is_cuda:
            on_gpus.setdefault(tensor.get_device(), []).append(tensor)
    return run(
        filename,
        Format.SAFETENSORS,
        lambda file: add_tensors(file, packed, metadata),
        on_gpus,
        non_blocking,
    )


class _Entry(NamedTuple):
    offset: int  # In the file.
    size: int
    name: str
    dtype: torch.dtype
    shape: list[int]


def read_header(file: Load) -> list[_Entry]:
    """Checks all that a copy relies on. Raises ValueError with the cause."""
    length = int.from_bytes(file.read(0, min(file.size, _LENGTH_SIZE)), "little")
    start = _LENGTH_SIZE + length
    if length > _LONGEST_HEADER or start > file.size:
        raise ValueError("its header is cut short or too long")
    entries = []
    try:
        for name, fields in json.loads(file.read(_LENGTH_SIZE, length).decode()).items():
            if name == "__metadata__":
                continue
            shape, (begin, end) = list(fields["shape"]), fields["data_offsets"]
            if not all(
                type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)
            ):
                raise ValueError(f"{name!r} has an invalid shape or offset")
            if fields["dtype"] not in _DTYPES:
                raise ValueError(f"{name!r} has the unknown dtype {fields['dtype']!r}")
            dtype = _DTYPES[fields["dtype"]]
            if fields["dtype"] == "F4":
                if not shape or shape[-1] % 2 != 0:
                    raise ValueError(f"a row of {name!r} ends inside a byte")
                shape[-1] //= 2
            if len(shape) > 64 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
                raise ValueError(f"the shape of {name!r} is too large")
            if math.prod(shape) * dtype.itemsize != end - begin:
                raise ValueError(f"the size of {name!r} does not suit its shape")
            entries.append(_Entry(start + begin, end - begin, name, dtype, shape))
    except (AttributeError, KeyError, RecursionError, TypeError) as error:
        raise ValueError("its header is not a table of tensors") from error

    entries.sort(key=lambda entry: entry[:3])
    for entry in entries:
        if entry.offset != start:
            raise ValueError(f"{entry.name!r} overlaps another tensor or follows a gap")
        start += entry.size
    if start != file.size:
        raise ValueError(f"it has {file.size} bytes, and its header says {start}")
    return entries


def load_file(
    filename: FilePath, device: str | int | torch.device = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    """Replaces `safetensors.torch.load_file`. The tensors are copies: no save changes them.

    `backend` is taken for the sake of existing calls, and makes no difference.
    """
    with contextlib.closing(Load(filename)) as file:
        try:
            entries = read_header(file)
        except ValueError as error:
            name = os.fsdecode(filename)
            raise ValueError(
                f"tierfs: {name!r} is not a valid safetensors file: {error}"
            ) from error
        return read_tensors(file, entries, device)


def read_tensors(
    file: Load, entries: list[_Entry], device: str | int | torch.device
) -> dict[str, torch.Tensor]:
    wanted = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    target = wanted if is_readable(wanted) else torch.device("cpu")
    stream = torch.cuda.current_stream(target).cuda_stream if target.type == "cuda" else 0
    tensors = {}
    for entry in entries:
        tensor = torch.empty(entry.shape, dtype=entry.dtype, device=target)
        file.read_into(entry.offset, tensor.data_ptr(), entry.size, stream)
        tensors[entry.name] = tensor.to(wanted)
    return tensors
