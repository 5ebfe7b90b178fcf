"""The savers that people use, through the ordinary file path."""

import json

from ..commands import BenchError, run
from ..filesystems import BOTH, TMPFS
from ..results import Result, at_most, medians, times
from ..rig import MODEL_BYTES, PYTHON, ROOT, Settings, new_rig

_SCRIPT = ROOT / "tools/bench/savers.py"

# The kinds of savers.py, each with its work and its target.
_KINDS = {
    "torch": ("`torch.save`", 0.7),
    "torch-small": ("`torch.save` in 3,000 tensors", 1.0),
    "safetensors": ("safetensors' `save_file`", 1.0),
    "h5py": ("h5py", 1.0),
    "rotating": ("safetensors into a new `checkpoint-N`, removing the last", 1.1),
    "numpy": ("`np.savez`", 1.0),
    "load": ("safetensors' `load_file` into a model, right after the save", 3.0),
}


def real_savers(settings: Settings) -> list[Result]:
    """364 MB in 100 tensors on the CPU, with no hooks. Twelve saves in turns, after three of
    warm-up, each kind on a new mount. The other peers are left out."""
    if not PYTHON.exists():
        raise BenchError("the libraries are not installed; run tools/benchmark")
    peers = settings.among(*BOTH, TMPFS)
    results = []
    for kind, (work, target) in _KINDS.items():
        with (
            new_rig(settings, disk_mib=1024) as rig,
            rig.mount_all({peer: rig.new_backing(peer) for peer in peers}) as paths,
        ):
            size = settings.scaled(MODEL_BYTES)
            output = run(PYTHON, "-I", _SCRIPT, kind, size, *paths.values())
        samples = times(dict(zip(paths, json.loads(output), strict=True)), 1e3)
        figures = medians(samples)
        checks = [at_most(target, figures, figures.get(TMPFS.name), TMPFS.name)]
        results.append(Result(work, "ms", figures, checks, samples))
    return results
