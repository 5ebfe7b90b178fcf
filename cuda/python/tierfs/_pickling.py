"""The pickle inside a torch.save archive, which names each storage and does not hold it."""

import copyreg
import functools
import io
import pickle
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._utils import _rebuild_tensor_v2

# What torch.load calls a storage of each common dtype.
_KINDS: dict[torch.dtype, type] = {
    torch.float32: torch.FloatStorage,
    torch.float16: torch.HalfStorage,
    torch.bfloat16: torch.BFloat16Storage,
    torch.float64: torch.DoubleStorage,
    torch.int64: torch.LongStorage,
    torch.int32: torch.IntStorage,
    torch.uint8: torch.ByteStorage,
    torch.bool: torch.BoolStorage,
}


class _StorageId(list[Any]):
    """Stands for a storage until the pickler asks for its persistent id, which has these items."""

    __slots__ = ()


_NAMES_EXIST = hasattr(torch.Tensor, "has_names")
# The pickler asks about a dozen of these for each tensor.
_NO_STORAGES = frozenset({str, int, bool, tuple, type, type(None), FunctionType, torch.Tensor})


class Storages:
    """Numbers the storages as it meets them. While it does, a trainer's GPU may stand idle."""

    def __init__(self) -> None:
        self.found: list[torch.UntypedStorage] = []  # The pickle calls them "0", "1" and so on.
        self.devices: set[torch.device] = set()
        self.on_gpus: dict[int, list[torch.Tensor]] = {}  # A tensor for each storage there.
        self._known: dict[int, tuple[str, torch.dtype]] = {}
        self._locations: dict[int, str] = {}  # By Tensor.get_device().

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if type(value) in _NO_STORAGES:
            return None
        if type(value) is _StorageId:
            return tuple(value)
        if isinstance(value, torch.UntypedStorage):
            storage, kind, dtype = value, torch.UntypedStorage, torch.uint8
        elif isinstance(value, torch.storage.TypedStorage):
            storage, dtype = value._untyped_storage, value.dtype
            kind = getattr(torch, value._pickle_storage_type())
        else:
            return None
        if storage.is_cuda:
            view = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            self.on_gpus.setdefault(view.get_device(), []).append(view)
        return (
            "storage",
            kind,
            self._key(storage, dtype),
            self._locate(storage),
            storage.nbytes() // dtype.itemsize,
        )

    def _locate(self, storage: torch.UntypedStorage) -> str:
        self.devices.add(storage.device)
        return str(torch.serialization.location_tag(storage))

    def _key(self, storage: torch.UntypedStorage, dtype: torch.dtype) -> str:
        new = (str(len(self.found)), dtype)
        known = self._known.setdefault(storage._cdata, new)
        if known is new:
            self.found.append(storage)
        elif known[1] != dtype and storage.nbytes() > 0:
            # torch.load gives a storage one type, however many tensors view it.
            raise RuntimeError("tierfs: cannot save tensors that view one storage as two types")
        return known[0]

    def reduce_tensor(self, protocol: int, tensor: torch.Tensor) -> Any:
        """What a plain tensor would say itself, in a third of the time."""
        dtype = tensor.dtype
        kind = _KINDS.get(dtype)
        if (
            kind is None
            or tensor.layout is not torch.strided
            or not (tensor.is_cuda or tensor.is_cpu)
            or tensor.is_nested
            or tensor.is_neg()
            or (_NAMES_EXIST and tensor.has_names())
            or tensor.__dict__
            or tensor._backward_hooks
        ):
            return tensor.__reduce_ex__(protocol)
        storage, gpu = tensor.untyped_storage(), tensor.get_device()
        if gpu not in self._locations:
            self._locations[gpu] = self._locate(storage)
        if gpu >= 0:
            self.on_gpus.setdefault(gpu, []).append(tensor)
        named = (
            "storage",
            kind,
            self._key(storage, dtype),
            self._locations[gpu],
            storage.nbytes() // dtype.itemsize,
        )
        hooks = None
        return _rebuild_tensor_v2, (
            _StorageId(named),
            tensor.storage_offset(),
            tuple(tensor.shape),
            tensor.stride(),
            tensor.requires_grad,
            hooks,
        )


def pickle_state(obj: object, module: ModuleType, protocol: int) -> tuple[bytes, Storages]:
    storages = Storages()
    out = io.BytesIO()
    pickler = module.Pickler(out, protocol=protocol)
    pickler.persistent_id = storages.persistent_id
    if module is pickle and torch.Tensor not in copyreg.dispatch_table:
        quick = {torch.Tensor: functools.partial(storages.reduce_tensor, protocol)}
        pickler.dispatch_table = copyreg.dispatch_table | quick
    pickler.dump(obj)
    return out.getvalue(), storages
