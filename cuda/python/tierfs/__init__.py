"""Saves PyTorch state straight into the RAM tier of a tierfs mount.

The files are ordinary ones: `torch.load` and safetensors read them without tierfs.
"""

from ._library import Counters, SlowPathWarning, counters, flush, release
from ._safetensors import load_file, save_file
from ._torch_save import save

__all__ = [
    "Counters",
    "SlowPathWarning",
    "counters",
    "flush",
    "load_file",
    "release",
    "save",
    "save_file",
]
