"""The pickle inside a torch.save archive, which names each storage and does not hold it."""

import copyreg
import functools
import io
import pickle
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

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


class _StorageId(NamedTuple):
    """Stands for a storage until the pickler asks for its persistent id."""

    fields: tuple[Any, ...]


_NAMES_EXIST = hasattr(torch.Tensor, "has_names")
# The pickler asks about a dozen of these for each tensor.
_NO_STORAGES = frozenset({str, int, bool, tuple, type, type(None), FunctionType, torch.Tensor})


class Storages:
    """Numbers the storages as it meets them."""

    def __init__(self) -> None:
        self.found: list[torch.UntypedStorage] = []  # The pickle calls them "0", "1" and so on.
        self.holders: list[torch.Tensor | torch.UntypedStorage] = []  # Of each, a tensor if known.
        self._known: dict[int, tuple[str, torch.dtype]] = {}
        self.locations: dict[torch.device, str] = {}

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if type(value) in _NO_STORAGES:
            return None
        if isinstance(value, _StorageId):
            return value.fields
        if isinstance(value, torch.UntypedStorage):
            return self._identify(value, torch.UntypedStorage, torch.uint8)
        if not isinstance(value, torch.storage.TypedStorage):
            return None
        kind = getattr(torch, value._pickle_storage_type())
        return self._identify(value._untyped_storage, kind, value.dtype)

    def _identify(
        self,
        storage: torch.UntypedStorage,
        kind: type,
        dtype: torch.dtype,
        tensor: torch.Tensor | None = None,
    ) -> tuple[Any, ...]:
        new = (str(len(self.found)), dtype)
        key, first_dtype = known = self._known.setdefault(storage._cdata, new)
        size, device = storage.nbytes(), storage.device
        if known is new:
            self.found.append(storage)
            self.holders.append(storage if tensor is None else tensor)
        elif first_dtype != dtype and size > 0:
            # torch.load gives a storage one type, however many tensors view it.
            raise RuntimeError("tierfs: cannot save tensors that view one storage as two types")
        if device not in self.locations:
            self.locations[device] = torch.serialization.location_tag(storage)
        return ("storage", kind, key, self.locations[device], size // dtype.itemsize)

    def reduce_tensor(self, tensor: torch.Tensor, protocol: int) -> Any:
        """What the tensor would say itself, which takes it about as long as copying 1 MiB."""
        kind = _KINDS.get(tensor.dtype)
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
        storage = _StorageId(self._identify(tensor.untyped_storage(), kind, tensor.dtype, tensor))
        geometry = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        hooks = None
        return torch._utils._rebuild_tensor_v2, (storage, *geometry, tensor.requires_grad, hooks)


def pickle_state(obj: object, module: ModuleType, protocol: int) -> tuple[bytes, Storages]:
    storages = Storages()
    out = io.BytesIO()
    pickler = module.Pickler(out, protocol=protocol)
    pickler.persistent_id = storages.persistent_id
    if module is pickle and torch.Tensor not in copyreg.dispatch_table:
        quick = {torch.Tensor: functools.partial(storages.reduce_tensor, protocol=protocol)}
        pickler.dispatch_table = copyreg.dispatch_table | quick
    pickler.dump(obj)
    return out.getvalue(), storages
