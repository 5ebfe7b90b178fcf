"""What the GPU rows share."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..results import Samples


class Places(NamedTuple):
    mount: Path
    tmpfs: Path
    programs: Path


def milliseconds(work: Callable[[], object]) -> float:
    """From an idle GPU until the work has returned and the current stream is idle again."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.current_stream().synchronize()
    return (time.perf_counter() - start) * 1000


def time_blocked(start: Callable[[], Any]) -> float:
    futures: list[Future[None]] = []
    taken = milliseconds(lambda: futures.append(start()))
    futures[0].result()
    return taken


def take_turns(
    sides: Mapping[str, Callable[[], float]], rounds: int, repeats: Mapping[str, int]
) -> Samples:
    """In each round, a side runs once, or as often as `repeats` says. A first round is dropped."""
    samples: Samples = {name: [] for name in sides}
    for index in range(-1, rounds):
        for name, side in sides.items():
            taken = [side() for _ in range(repeats.get(name, 1))]
            if index >= 0:
                samples[name] += taken
    return samples
