"""Saves PyTorch state straight into the RAM tier of a tierfs mount.

The files are ordinary ones: `torch.load` and safetensors read them without tierfs. PyTorch is
imported only for `save`, `save_file` and `load_file`, so any program can use the rest.
"""

import importlib
from typing import TYPE_CHECKING

from ._library import Counters, SlowPathWarning, counters, flush, release, saving

__all__ = [
    "Counters",
    "SlowPathWarning",
    "counters",
    "flush",
    "load_file",
    "release",
    "save",
    "save_file",
    "saving",
]

if TYPE_CHECKING:
    from ._safetensors import load_file, save_file
    from ._torch_save import save
else:
    _NEED_TORCH = {
        "load_file": "._safetensors",
        "save": "._torch_save",
        "save_file": "._safetensors",
    }

    def __getattr__(name):
        if name not in _NEED_TORCH:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_NEED_TORCH[name], __name__), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
