"""Sends the saves of unmodified trainers to the direct path.

Every Python under `tierfs run` imports this file, so it only watches for other libraries' modules.
The rest of the package is loaded with the first of them, and so after PyTorch, which must be the
one to choose the process's C++ library.
"""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# `tierfs run` uses an installed package in place of its own if this is the number that it knows.
# It stands for patch() and for what report.py writes.
INTERFACE = 1

# For each module, the file here and the function in it that puts the hooks in.
_SEAMS = {
    "torch": ("pytorch", "hook_torch"),
    "safetensors.torch": ("safetensors", "hook_safetensors"),
    "torch.distributed.checkpoint.filesystem": ("dcp", "hook_writer"),
    "torch.distributed.checkpoint.state_dict_saver": ("marks", "mark_dcp"),
    "transformers.trainer": ("transformers", "hook_trainer"),
    "accelerate.accelerator": ("marks", "mark_accelerate"),
    "lightning.fabric.plugins.io.torch_io": ("lightning", "hook_io"),
    "lightning_fabric.plugins.io.torch_io": ("lightning", "hook_io"),
    "lightning.fabric.fabric": ("marks", "mark_fabric"),
    "lightning_fabric.fabric": ("marks", "mark_fabric"),
    "lightning.pytorch.trainer.trainer": ("marks", "mark_lightning"),
    "pytorch_lightning.trainer.trainer": ("marks", "mark_lightning"),
    "lightning.pytorch.callbacks.model_checkpoint": ("marks", "mark_model_checkpoint"),
    "pytorch_lightning.callbacks.model_checkpoint": ("marks", "mark_model_checkpoint"),
}


def _hook(name: str, module: ModuleType) -> None:
    file, function = _SEAMS[name]
    try:
        getattr(__import__(file, globals(), None, [function], 1), function)(module)
    except Exception as error:
        import contextlib

        # An upgrade may have replaced the archive that this package is loaded from.
        with contextlib.suppress(Exception):
            from . import report

            report.not_hooked(name, error)


class _Finder:
    """Lets the other finders find a module, and hooks it before its importer can use it."""

    hooks_for_tierfs = True

    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()  # Another such finder may ask this one in turn.

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SEAMS or (question := (_thread.get_ident(), name)) in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._asking.discard(question)
        # A loader that has no name may serve other modules too.
        if spec is not None and (loader := spec.loader) and getattr(loader, "name", "") == name:
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                _hook(name, module)

            loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def patch() -> None:
    """Turns on the hooks of `tierfs run` in this process, before or after it imports PyTorch.

    From then on, PyTorch's and safetensors' saves to a mount go direct where they can, and those of
    Hugging Face, Lightning and torch.distributed.checkpoint too. A second call does nothing.
    """
    if any(hasattr(finder, "hooks_for_tierfs") for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    loaded = {name: sys.modules[name] for name in _SEAMS if sys.modules.get(name)}
    for name, module in loaded.items():
        _hook(name, module)
    if loaded:
        from .wrapping import rebind

        rebind()
