"""safetensors.torch.save_file and load_file."""

import contextlib
from types import ModuleType
from typing import Any

import torch

from .._safetensors import read_header, read_tensors
from .attempt import borrowed, is_compiling, path_in, try_save
from .stand_ins import Unusual, save_tensors
from .wrapping import Function, release_of, unknown_release, wrap


def _check_accepted(module: ModuleType, tensors: Any, metadata: Any) -> None:
    """What the original refuses, it is to refuse still: callers catch its errors."""
    if reason := unknown_release("safetensors") or unknown_release("torch"):
        raise Unusual(reason)
    if not isinstance(tensors, dict) or not isinstance(metadata, dict | None):
        raise Unusual("save_file was given something other than a dict")
    if metadata == {} or "__metadata__" in tensors:
        raise Unusual("save_file was given empty metadata, or a tensor with its name")
    for tensor in tensors.values():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise Unusual(f"save_file was given a {type(tensor).__name__}")
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            raise Unusual("save_file was given a tensor that is not packed")
        if tensor.dtype not in module._SIZE:
            raise Unusual(f"safetensors does not know {tensor.dtype}")
    if any(len(names) > 1 for names in module._find_shared_tensors(tensors)):
        raise Unusual("save_file was given tensors that share memory")


def hook_safetensors(module: ModuleType) -> None:
    in_place = release_of("safetensors") < (0, 8)  # From then on, it renames a temporary file.

    def try_save_file(tensors: Any, filename: object, metadata: Any = None) -> bool:
        def save(path: str) -> None:
            _check_accepted(module, tensors, metadata)
            save_tensors(tensors, path, metadata, in_place)

        return (path := path_in(filename)) is not None and try_save(path, save)

    def save_file(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(TypeError):  # The arguments are not those that it knows.
            if not is_compiling() and try_save_file(*args, **kwargs):
                return None
        return original(*args, **kwargs)

    def try_load_file(filename: object, device: str | int = "cpu") -> dict[str, Any] | None:
        if unknown_release("safetensors") or not isinstance(device, str | int):
            return None
        with borrowed(filename) as file:
            return None if file is None else read_tensors(file, read_header(file), device)

    def load_file(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            if not is_compiling() and (tensors := try_load_file(*args, **kwargs)) is not None:
                return tensors
        return original(*args, **kwargs)

    wrap(module, "save_file", save_file)
    wrap(module, "load_file", load_file)
