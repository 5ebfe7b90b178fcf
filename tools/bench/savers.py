"""Times a real library's saves of 364 MB in several folders, taking turns. Prints JSON.

It runs in the project's own Python environment, which has the libraries.
usage: savers.py KIND BYTES FOLDER...
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import h5py  # type: ignore[import-untyped]
import numpy
import safetensors.torch
import torch

State = dict[str, torch.Tensor]
# Given the state, a folder and the save's number, it returns what is to be timed.
Saver = Callable[[State, Path, int], Callable[[], object]]

_WARM_UP, _TIMED = 3, 12


def _torch(state: State, folder: Path, _: int) -> Callable[[], object]:
    return lambda: torch.save(state, folder / "model.pt")


def _safetensors(state: State, folder: Path, _: int) -> Callable[[], object]:
    return lambda: safetensors.torch.save_file(state, folder / "model.safetensors")


def _rotating(state: State, folder: Path, number: int) -> Callable[[], object]:
    def save() -> None:
        (new := folder / f"checkpoint-{number}").mkdir()
        safetensors.torch.save_file(state, new / "model.safetensors")
        shutil.rmtree(folder / f"checkpoint-{number - 1}", ignore_errors=number == 0)

    return save


def _h5py(state: State, folder: Path, _: int) -> Callable[[], object]:
    def save() -> None:
        with h5py.File(folder / "model.h5", "w") as file:
            for name, tensor in state.items():
                file[name] = tensor.numpy()

    return save


def _numpy(state: State, folder: Path, _: int) -> Callable[[], object]:
    arrays = [tensor.numpy() for tensor in state.values()]
    return lambda: numpy.savez(folder / "model.npz", *arrays)


def _load(state: State, folder: Path, number: int) -> Callable[[], object]:
    _safetensors(state, folder, number)()

    def load() -> None:
        for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
            state[name].copy_(tensor)

    return load


# Each with its number of tensors.
KINDS: dict[str, tuple[Saver, int]] = {
    "torch": (_torch, 100),
    "torch-small": (_torch, 3000),
    "safetensors": (_safetensors, 100),
    "h5py": (_h5py, 100),
    "rotating": (_rotating, 100),
    "numpy": (_numpy, 100),
    "load": (_load, 100),
}


def main() -> None:
    (saver, count), size = KINDS[sys.argv[1]], int(sys.argv[2])
    state = {f"layer{index}": torch.randn(size // count // 4) for index in range(count)}
    seconds: dict[str, list[float]] = {folder: [] for folder in sys.argv[3:]}
    order = list(seconds)
    for number in range(_WARM_UP + _TIMED):
        order[:2] = reversed(order[:2])  # A turn can depend on whose came before it.
        for folder in order:
            work = saver(state, Path(folder), number)
            start = time.perf_counter()
            work()
            seconds[folder].append(time.perf_counter() - start)
    print(json.dumps([taken[_WARM_UP:] for taken in seconds.values()]))


if __name__ == "__main__":
    main()
