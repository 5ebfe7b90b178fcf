"""One rank of a job on many machines."""

import shutil
import warnings
from collections.abc import Callable

import torch
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save

from tierfs.distributed import Checkpointer

from ..commands import BenchError
from ..results import Result, Samples, at_most, medians
from .saving import LARGE, random_state
from .timing import Places, milliseconds, time_blocked


def one_rank(places: Places) -> Result:
    """Twelve saves with `every=4`, of which the first three are left out, and a load. Shared
    storage is tmpfs, for DCP too, so no real storage would serve that better."""
    state = random_state(*LARGE)
    loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    samples: Samples = {}

    def measure(name: str, count: int, side: Callable[[int], float]) -> None:
        samples[name] = [side(step) for step in range(count)]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch.distributed")
        with Checkpointer(places.mount, places.tmpfs / "ours", every=4, keep=1) as saver:
            measure("tierfs", 12, lambda step: milliseconds(lambda: saver.save(state, step)))
            measure("tierfs load", 1, lambda _: milliseconds(lambda: saver.load(loaded)))
        if saver.shared_step != 11 or not all(map(torch.equal, loaded.values(), state.values())):
            raise BenchError("the checkpoint does not hold what was saved")
        shutil.rmtree(places.tmpfs / "ours")
        peer = places.tmpfs / "stock"
        measure("dcp.save", 3, lambda _: milliseconds(lambda: save(state, checkpoint_id=peer)))
        measure(
            "async_save", 3, lambda _: time_blocked(lambda: async_save(state, checkpoint_id=peer))
        )
        measure("dcp.load", 1, lambda _: milliseconds(lambda: load(loaded, checkpoint_id=peer)))
    note = f"The saves took {', '.join(f'{taken:,.0f}' for taken in samples['tierfs'])} ms."
    del samples["tierfs"][:3]
    figures = medians(samples)
    check = at_most(0.1, figures, figures["dcp.save"], "dcp.save")
    return Result("Stall in a Checkpointer's save of 4 GiB", "ms", figures, [check], samples, note)
