"""Saves PyTorch state straight into the RAM tier of a tierfs mount.

The files are ordinary ones: `torch.load` and safetensors read them without tierfs. PyTorch is
imported only for `save`, `save_file` and `load_file`, so any program can use the rest.
"""

# Every Python under `tierfs run` may import this, so each name is loaded only when it is used.
TYPE_CHECKING = False

__all__ = [
    "Counters",
    "SlowPathWarning",
    "counters",
    "flush",
    "load_file",
    "patch",
    "release",
    "save",
    "save_file",
    "saving",
]

if TYPE_CHECKING:
    from ._hooks import patch
    from ._library import Counters, SlowPathWarning, counters, flush, release, saving
    from ._safetensors import load_file, save_file
    from ._torch_save import save
else:
    _HOMES = dict.fromkeys(__all__, "_library") | {
        "load_file": "_safetensors",
        "patch": "_hooks",
        "save": "_torch_save",
        "save_file": "_safetensors",
    }

    def __getattr__(name):
        if name == "distributed":
            return __import__(name, globals(), None, ["Checkpointer"], 1)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(__import__(_HOMES[name], globals(), None, [name], 1), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
