"""Saving and loading a dict of random float32 tensors of equal size."""

import warnings
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.state_dict_saver import async_save
from torch.utils.serialization import config

import tierfs

from ..commands import BenchError
from ..results import Result, at_most, medians, times_less
from .timing import Places, milliseconds, take_turns, time_blocked

LARGE = (4 << 30, 300)
_MEDIUM = (364_000_000, 100)

State = dict[str, torch.Tensor]


def random_state(size: int, count: int) -> State:
    return {
        f"layer{i}.weight": torch.randn(size // count // 4, device="cuda") for i in range(count)
    }


def _check_equal(loaded: State, state: State) -> None:
    if not all(torch.equal(loaded[name].cuda(), tensor) for name, tensor in state.items()):
        raise BenchError("the file does not hold what was saved")


def _time_tuned_torch_save(state: State, path: Path) -> float:
    config.save.use_pinned_memory_for_d2h, config.save.compute_crc32 = True, False
    taken = milliseconds(lambda: torch.save(state, path))
    config.save.use_pinned_memory_for_d2h, config.save.compute_crc32 = False, True
    return taken


def _complete(places: Places, shape: tuple[int, int], rounds: int, work: str) -> Result:
    state = random_state(*shape)
    whole = torch.randn(shape[0] // 4, device="cuda")
    pinned = torch.empty(whole.shape, pin_memory=True)
    path, peer = places.mount / "model.pt", places.tmpfs / "model.pt"
    first = [milliseconds(lambda: tierfs.save(state, path)) for _ in range(2)]
    sides: dict[str, Callable[[], float]] = {
        "tierfs": lambda: milliseconds(lambda: tierfs.save(state, path)),
        "pinned copy": lambda: milliseconds(lambda: pinned.copy_(whole, non_blocking=True)),
        "torch.save": lambda: milliseconds(lambda: torch.save(state, peer)),
        "torch.save, pinned and no CRC": lambda: _time_tuned_torch_save(state, peer),
    }
    samples = take_turns(sides, rounds, {"tierfs": 7, "pinned copy": 7})
    _check_equal(torch.load(path, mmap=True, weights_only=True), state)
    note = f"The first two saves took {first[0]:,.0f} and {first[1]:,.0f} ms."
    return Result(work, "ms", medians(samples), [], samples, note)


def large(places: Places) -> Result:
    """Until the file is complete. torch.save writes to tmpfs."""
    result = _complete(places, LARGE, 2, "Save 4 GiB in 300 tensors")
    result.checks.append(
        at_most(1.25, result.figures, result.figures["pinned copy"], "pinned copy")
    )
    return result


def medium(places: Places) -> Result:
    """As `large`."""
    result = _complete(places, _MEDIUM, 5, "Save 364 MB in 100 tensors")
    figures = result.figures
    result.checks.append(at_most(2, figures, figures["pinned copy"], "pinned copy"))
    result.checks.append(times_less(20, figures, figures["torch.save"], "the speed of torch.save"))
    return result


def blocked(places: Places) -> Result:
    """Until the call has returned and the trainer's stream is free. async_save writes to tmpfs,
    with `cache_staged_state_dict=True`."""
    state = random_state(*LARGE)
    path = places.mount / "model.pt"
    writer = FileSystemWriter(places.tmpfs, cache_staged_state_dict=True)
    sides: dict[str, Callable[[], float]] = {
        "tierfs": lambda: time_blocked(lambda: tierfs.save(state, path, non_blocking=True)),
        "async_save": lambda: time_blocked(
            lambda: async_save(state, storage_writer=writer, no_dist=True)
        ),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch.distributed")
        samples = take_turns(sides, 3, {"tierfs": 7})
    _check_equal(torch.load(path, mmap=True, weights_only=True), state)
    figures = medians(samples)
    check = at_most(0.2, figures, figures["async_save"], "async_save")
    return Result(
        "Trainer blocked by a non-blocking save of 4 GiB", "ms", figures, [check], samples
    )


def load(places: Places) -> Result:
    """By the process that saved it, whose slot is pinned, and then with that slot unmapped, as
    another process would. safetensors reads from tmpfs."""
    state = random_state(*LARGE)
    path, peer = places.mount / "model.safetensors", places.tmpfs / "model.safetensors"
    tierfs.save_file(state, path)
    safetensors.torch.save_file(state, peer)

    def ours() -> float:
        return milliseconds(lambda: tierfs.load_file(path, "cuda"))

    def theirs() -> float:
        return milliseconds(lambda: safetensors.torch.load_file(peer, "cuda"))

    samples = take_turns({"tierfs": ours, "safetensors": theirs}, 3, {})
    tierfs.release()
    samples |= take_turns({"tierfs, not pinned": ours}, 3, {})
    _check_equal(tierfs.load_file(path, "cuda"), state)
    return Result("Load 4 GiB in 300 tensors to the GPU", "ms", medians(samples), [], samples)
